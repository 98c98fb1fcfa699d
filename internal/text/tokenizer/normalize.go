package tokenizer

import (
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"golang.org/x/text/unicode/norm"
)

type normalizer func(string) string

var normalForms = map[string]norm.Form{"NFC": norm.NFC, "NFD": norm.NFD, "NFKC": norm.NFKC, "NFKD": norm.NFKD}

func newNormalizer(s *stage) (normalizer, error) {
	if form, ok := normalForms[s.Type]; ok {
		return func(text string) string { return toNormalForm(form, text) }, nil
	}
	switch {
	case s.Type == "BertNormalizer":
		return newBertNormalizer(s).normalize, nil
	case s.Type == "Prepend":
		return func(text string) string {
			if text == "" {
				return ""
			}
			return s.Prepend + text
		}, nil
	case s.Type == "Lowercase":
		return Lowercase, nil
	case s.Type == "StripAccents":
		return func(text string) string { return dropRunes(text, unicode.M) }, nil
	case s.Type == "Strip":
		return s.strip, nil
	case s.Type == "Replace" && s.Pattern.String != "":
		return replacer(s.Pattern.String, s.Content), nil
	case s.Type == "Replace" && s.Pattern.Regex != "":
		return newRegexReplacer(s.Pattern.Regex, s.Content)
	}
	return nil, unsupported("normalizer", s.Type)
}

func (s *stage) strip(text string) string {
	if s.StripLeft {
		text = strings.TrimLeftFunc(text, unicode.IsSpace)
	}
	if s.StripRight {
		text = strings.TrimRightFunc(text, unicode.IsSpace)
	}
	return text
}

func newRegexReplacer(pattern, content string) (normalizer, error) {
	find, err := newRegexFinder(pattern)
	return func(text string) string {
		var out strings.Builder
		done := 0
		find(text, func(start, end int) {
			out.WriteString(text[done:start])
			out.WriteString(content)
			done = end
		})
		out.WriteString(text[done:])
		return out.String()
	}, err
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
	var out strings.Builder
	out.Grow(len(text))
	for text != "" {
		var classes []uint8
		end := 0
		for end < len(text) {
			mark := norm.NFD.PropertiesString(text[end:])
			if mark.CCC() == 0 {
				break
			}
			if !slices.Contains(classes, mark.CCC()) {
				classes = append(classes, mark.CCC())
			}
			end += mark.Size()
		}
		// There are few classes, so one pass for each is linear, where a stable sort of a huge run takes far longer.
		slices.Sort(classes)
		for _, class := range classes {
			writeMarks(&out, text[:end], class)
		}
		_, starter := utf8.DecodeRuneInString(text[end:])
		out.WriteString(text[end : end+starter])
		text = text[end+starter:]
	}
	return out.String()
}

func writeMarks(out *strings.Builder, run string, class uint8) {
	for run != "" {
		mark := norm.NFD.PropertiesString(run)
		if mark.CCC() == class {
			out.WriteString(run[:mark.Size()])
		}
		run = run[mark.Size():]
	}
}
