package tokenizer

import (
	"slices"
	"strings"

	"golang.org/x/text/unicode/norm"
)

type normalizer func(string) string

var normalForms = map[string]norm.Form{"NFC": norm.NFC, "NFD": norm.NFD, "NFKC": norm.NFKC, "NFKD": norm.NFKD}

func newNormalizer(s *stage) (normalizer, error) {
	if form, ok := normalForms[s.Type]; ok {
		return func(text string) string { return toNormalForm(form, text) }, nil
	}
	switch {
	case s.Type == "Prepend":
		return func(text string) string { return s.Prepend + text }, nil
	case s.Type == "Replace" && s.Pattern.String != "":
		return replacer(s.Pattern.String, s.Content), nil
	case s.Type == "Replace":
		return nil, unsupported("normalizer", "Replace with a Regex")
	}
	return nil, unsupported("normalizer", s.Type)
}

func replacer(from, to string) func(string) string {
	return func(text string) string { return strings.ReplaceAll(text, from, to) }
}

// toNormalForm is form.String, except that norm breaks a run of over 30 combining marks with a grapheme joiner
// and orders each part by itself, which Hugging Face does not.
func toNormalForm(form norm.Form, text string) string {
	normal := form.String(text)
	if !strings.Contains(normal, norm.GraphemeJoiner) {
		return normal
	}
	decomposed := norm.NFD
	if form == norm.NFKC || form == norm.NFKD {
		decomposed = norm.NFKD
	}
	dropJoiners := replacer(norm.GraphemeJoiner, "")
	parts := strings.Split(text, norm.GraphemeJoiner)
	for i, part := range parts {
		parts[i] = dropJoiners(form.String(orderMarks(dropJoiners(decomposed.String(part)))))
	}
	return strings.Join(parts, norm.GraphemeJoiner)
}

// orderMarks sorts each run of combining marks by class.
func orderMarks(text string) string {
	class := func(r rune) int { return int(norm.NFD.PropertiesString(string(r)).CCC()) }
	runes := []rune(text)
	for start := 0; start < len(runes); start++ {
		end := start
		for end < len(runes) && class(runes[end]) != 0 {
			end++
		}
		slices.SortStableFunc(runes[start:end], func(a, b rune) int { return class(a) - class(b) })
		start = end
	}
	return string(runes)
}
