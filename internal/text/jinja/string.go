package jinja

import (
	"iter"
	"regexp"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"golang.org/x/text/cases"
	"golang.org/x/text/language"
)

type stringMethod func(b *Budget, s string, a arguments) any

var stringMethods = map[string]stringMethod{
	"strip":        stripper(strings.TrimFunc),
	"lstrip":       stripper(strings.TrimLeftFunc),
	"rstrip":       stripper(strings.TrimRightFunc),
	"removeprefix": affixRemover("prefix", strings.TrimPrefix),
	"removesuffix": affixRemover("suffix", strings.TrimSuffix),
	"startswith":   affixTest(strings.HasPrefix),
	"endswith":     affixTest(strings.HasSuffix),
	"isdigit":      classTest(unicode.IsDigit),
	"isalpha":      classTest(unicode.IsLetter),
	"isspace":      classTest(isSpace),
	"find":         func(b *Budget, s string, a arguments) any { return find(b, s, a, strings.Index) },
	"rfind":        func(b *Budget, s string, a arguments) any { return find(b, s, a, strings.LastIndex) },
	"index":        func(b *Budget, s string, a arguments) any { return found(find(b, s, a, strings.Index)) },
	"split":        func(b *Budget, s string, a arguments) any { return split(b, s, a.optional(0, "sep", nil), a) },
	"splitlines":   func(b *Budget, s string, _ arguments) any { return copyParts(b, s, splitLines(b, s)) },
	"upper":        func(b *Budget, s string, _ arguments) any { return upper(b, s) },
	"lower":        func(b *Budget, s string, _ arguments) any { return lower(b, s) },
	"capitalize":   func(b *Budget, s string, _ arguments) any { return capitalize(b, s) },
	"title":        func(b *Budget, s string, _ arguments) any { return capitalizeWords(b, casedRun, s) },
	"count":        countText,
	"rsplit":       splitFromRight,
	"format":       braceFormat,
	"replace":      replace,
	"partition":    partition,
	"join": func(b *Budget, s string, a arguments) any {
		return join(b, iterate(b, a.required(0, "iterable")), s, needString)
	},
}

var casedRun = regexp.MustCompile(`[\p{Lu}\p{Ll}\p{Lt}]+`)

func upper(b *Budget, s string) string { return changeCase(b, cases.Upper(language.Und), s) }
func lower(b *Budget, s string) string { return changeCase(b, cases.Lower(language.Und), s) }

// changeCase reserves for the worst case, in which each character becomes three.
func changeCase(b *Budget, caser cases.Caser, s string) string {
	b.spend(stepsPerFormat + len(s))
	b.reserve(boxBytes + 3*len(s))
	return caser.String(s)
}

func capitalize(b *Budget, s string) string {
	_, size := utf8.DecodeRuneInString(s)
	return concatenate(b, strings.ToTitle(s[:size]), lower(b, s[size:]))
}

func capitalizeWords(b *Budget, word *regexp.Regexp, s string) string {
	return replaceMatches(b, word, s, func(match string) string { return capitalize(b, match) })
}

func classTest(class func(rune) bool) stringMethod {
	return func(b *Budget, s string, _ arguments) any {
		rest := strings.TrimLeftFunc(s, class)
		b.spend(len(s) - len(rest))
		return s != "" && rest == ""
	}
}

func stripper(trim func(string, func(rune) bool) string) stringMethod {
	return func(b *Budget, s string, a arguments) any {
		chars := a.optional(0, "chars", nil)
		return copyPart(b, s, trim(s, func(r rune) bool {
			if chars == nil {
				b.spend(1)
				return isSpace(r)
			}
			b.scan(needString(chars))
			return strings.ContainsRune(needString(chars), r)
		}))
	}
}

func affixRemover(name string, remove func(s, affix string) string) stringMethod {
	return func(b *Budget, s string, a arguments) any {
		affix := needString(a.required(0, name))
		b.touch(affix)
		return copyPart(b, s, remove(s, affix))
	}
}

// window applies the start and end that follow a search's first argument.
func window(b *Budget, s string, a arguments) string {
	if len(a.positional) < 2 {
		return s
	}
	return sliceText(b, s, a.positional[1], a.optional(2, "end", nil), nil)
}

func affixTest(has func(s, affix string) bool) stringMethod {
	return func(b *Budget, s string, a arguments) any {
		wanted := a.required(0, "affix")
		affixes, ok := wanted.(tuple)
		if !ok {
			affixes = tuple{wanted}
		}
		part := window(b, s, a)
		return slices.ContainsFunc(affixes, func(affix any) bool {
			b.touch(needString(affix))
			return has(part, needString(affix))
		})
	}
}

func find(b *Budget, s string, a arguments, index func(s, sub string) int) int {
	part := window(b, s, a)
	b.scan(part)
	at := index(part, needString(a.required(0, "sub")))
	if at < 0 {
		return -1
	}
	skipped := ""
	if start := a.optional(1, "start", 0); start != 0 {
		skipped = sliceText(b, s, nil, start, nil)
	}
	return utf8.RuneCountInString(skipped) + utf8.RuneCountInString(part[:at])
}

func countText(b *Budget, s string, a arguments) any {
	return occurrences(b, window(b, s, a), needString(a.required(0, "sub")))
}

func occurrences(b *Budget, s, sub string) int {
	b.scan(s)
	n := strings.Count(s, sub)
	b.spend(n)
	return n
}

func replace(b *Budget, s string, a arguments) any {
	from := needString(a.required(0, "old"))
	to := needString(a.required(1, "new"))
	n := occurrences(b, s, from)
	if most := needInt(a.optional(2, "count", -1)); most >= 0 {
		n = min(n, most)
	}
	if n == 0 {
		return s
	}
	b.reserve(boxBytes + len(s) + n*(len(to)-len(from)))
	return strings.Replace(s, from, to, n)
}

func partition(b *Budget, s string, a arguments) any {
	b.scan(s)
	b.reserve(listBytes + 3*itemBytes)
	before, after, _ := strings.Cut(s, needString(a.required(0, "sep")))
	separator := s[len(before) : len(s)-len(after)]
	return tuple{copyPart(b, s, before), copyPart(b, s, separator), copyPart(b, s, after)}
}

func join(b *Budget, items []any, separator string, text func(any) string) string {
	out := buffer{budget: b}
	for i, item := range items {
		if i > 0 {
			out.write(separator)
		}
		out.write(text(item))
	}
	return out.String()
}

func split(b *Budget, s string, separator any, a arguments) []any {
	limit := needInt(a.optional(1, "maxsplit", -1))
	if limit < 0 || limit > len(s) {
		limit = len(s)
	}
	if separator == nil {
		return copyParts(b, s, splitAtSpaces(b, s, limit))
	}
	count := min(occurrences(b, s, needString(separator)), limit) + 1
	b.reserve(count * itemBytes)
	return copyParts(b, s, slices.Values(strings.SplitN(s, needString(separator), count)))
}

func splitAtSpaces(b *Budget, s string, limit int) iter.Seq[string] {
	b.spend(len(s) / 4)
	return func(yield func(string) bool) {
		rest := strings.TrimLeftFunc(s, isSpace)
		for cuts := 0; rest != ""; cuts++ {
			end := strings.IndexFunc(rest, isSpace)
			if end < 0 || cuts == limit {
				end = len(rest)
			}
			if !yield(rest[:end]) {
				return
			}
			rest = strings.TrimLeftFunc(rest[end:], isSpace)
		}
	}
}

func splitFromRight(b *Budget, s string, a arguments) any {
	separator := a.optional(0, "sep", nil)
	if separator != nil {
		separator = reverse(b, needString(separator))
	}
	parts := split(b, reverse(b, s), separator, a)
	for i, part := range parts {
		parts[i] = reverse(b, needString(part))
	}
	slices.Reverse(parts)
	return parts
}

func reverse(b *Budget, s string) string {
	b.spend(len(s) / 4)
	b.reserve(boxBytes + 2*len(s))
	reversed := make([]byte, len(s))
	for at := 0; at < len(s); {
		_, size := utf8.DecodeRuneInString(s[at:])
		copy(reversed[len(s)-at-size:], s[at:at+size])
		at += size
	}
	return string(reversed)
}

func isLineBreak(r rune) bool {
	return r >= '\n' && r <= '\r' || r >= 0x1C && r <= 0x1E || r == 0x85 || r == 0x2028 || r == 0x2029
}

// splitLines is Python's str.splitlines.
func splitLines(b *Budget, s string) iter.Seq[string] {
	b.spend(len(s) / 4)
	return func(yield func(string) bool) {
		for rest := s; rest != ""; {
			end := strings.IndexFunc(rest, isLineBreak)
			if end < 0 {
				end = len(rest)
			}
			if !yield(rest[:end]) {
				return
			}
			_, size := utf8.DecodeRuneInString(rest[end:])
			if strings.HasPrefix(rest[end:], "\r\n") {
				size = 2
			}
			rest = rest[end+size:]
		}
	}
}
