package jinja

import (
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

	"golang.org/x/text/cases"
	"golang.org/x/text/language"
)

// method returns a method bound to its object, or nil.
func method(object any, name string) function {
	switch object := object.(type) {
	case string, markup:
		if m := stringMethods[name]; m != nil {
			return func(a arguments) any { return m(needString(object), a) }
		}
	case *Dict:
		if m := dictMethods[name]; m != nil {
			return func(a arguments) any { return m(object, a) }
		}
	case []any, tuple:
		if m := listMethods[name]; m != nil {
			return func(a arguments) any { return m(iterate(object), a.required(0, "value")) }
		}
	}
	return nil
}

var dictMethods = map[string]func(*Dict, arguments) any{
	"items":  func(d *Dict, _ arguments) any { return d.pairs() },
	"keys":   func(d *Dict, _ arguments) any { return d.keys },
	"values": func(d *Dict, _ arguments) any { return mapped(d.pairs(), func(p any) any { return p.(tuple)[1] }) },
	"copy":   func(d *Dict, _ arguments) any { return d },
	"get": func(d *Dict, a arguments) any {
		if value, ok := d.Get(a.required(0, "key")); ok {
			return value
		}
		return a.optional(1, "default", nil)
	},
}

var listMethods = map[string]func(items []any, value any) any{
	"count": func(items []any, value any) any {
		return len(slices.DeleteFunc(slices.Clone(items), func(item any) bool { return !equal(item, value) }))
	},
	"index": func(items []any, value any) any {
		return found(slices.IndexFunc(items, func(item any) bool { return equal(item, value) }))
	},
}

var stringMethods = map[string]func(string, arguments) any{
	"strip":        func(s string, a arguments) any { return strings.TrimFunc(s, stripped(a)) },
	"lstrip":       func(s string, a arguments) any { return strings.TrimLeftFunc(s, stripped(a)) },
	"rstrip":       func(s string, a arguments) any { return strings.TrimRightFunc(s, stripped(a)) },
	"removeprefix": func(s string, a arguments) any { return strings.TrimPrefix(s, needString(a.required(0, "prefix"))) },
	"removesuffix": func(s string, a arguments) any { return strings.TrimSuffix(s, needString(a.required(0, "suffix"))) },
	"startswith":   func(s string, a arguments) any { return hasAffix(s, a, strings.HasPrefix) },
	"endswith":     func(s string, a arguments) any { return hasAffix(s, a, strings.HasSuffix) },
	"find":         func(s string, a arguments) any { return find(s, a, strings.Index) },
	"rfind":        func(s string, a arguments) any { return find(s, a, strings.LastIndex) },
	"index":        func(s string, a arguments) any { return found(find(s, a, strings.Index)) },
	"count":        func(s string, a arguments) any { return strings.Count(window(s, a), needString(a.required(0, "sub"))) },
	"split":        func(s string, a arguments) any { return anys(split(s, a.optional(0, "sep", nil), a)) },
	"rsplit":       splitFromRight,
	"splitlines":   func(s string, _ arguments) any { return anys(splitLines(s)) },
	"upper":        func(s string, _ arguments) any { return upper(s) },
	"lower":        func(s string, _ arguments) any { return lower(s) },
	"capitalize":   func(s string, _ arguments) any { return capitalize(s) },
	"title":        func(s string, _ arguments) any { return casedRun.ReplaceAllStringFunc(s, capitalize) },
	"isdigit":      func(s string, _ arguments) any { return consistsOf(s, unicode.IsDigit) },
	"isalpha":      func(s string, _ arguments) any { return consistsOf(s, unicode.IsLetter) },
	"isspace":      func(s string, _ arguments) any { return consistsOf(s, isSpace) },
	"format":       braceFormat,
	"join": func(s string, a arguments) any {
		return strings.Join(mapped(iterate(a.required(0, "iterable")), needString), s)
	},
	"replace": func(s string, a arguments) any {
		from, to := needString(a.required(0, "old")), needString(a.required(1, "new"))
		return strings.Replace(s, from, to, needInt(a.optional(2, "count", -1)))
	},
	"partition": func(s string, a arguments) any {
		before, after, _ := strings.Cut(s, needString(a.required(0, "sep")))
		return tuple{before, s[len(before) : len(s)-len(after)], after}
	},
}

var (
	casedRun   = regexp.MustCompile(`[\p{Lu}\p{Ll}\p{Lt}]+`)
	lineBreak  = regexp.MustCompile(`\r\n|[\n\v\f\r\x1c-\x1e\x85\x{2028}\x{2029}]`)
	braceField = regexp.MustCompile(`\{\{|\}\}|\{[^{}]*\}`)
)

func upper(s string) string { return cases.Upper(language.Und).String(s) }
func lower(s string) string { return cases.Lower(language.Und).String(s) }

func capitalize(s string) string {
	_, size := utf8.DecodeRuneInString(s)
	return strings.ToTitle(s[:size]) + lower(s[size:])
}

func consistsOf(s string, class func(rune) bool) bool {
	return s != "" && strings.TrimLeftFunc(s, class) == ""
}

func stripped(a arguments) func(rune) bool {
	chars := a.optional(0, "chars", nil)
	if chars == nil {
		return isSpace
	}
	return func(r rune) bool { return strings.ContainsRune(needString(chars), r) }
}

// window applies the start and end that follow a search's first argument.
func window(s string, a arguments) string {
	if len(a.positional) < 2 {
		return s
	}
	return needString(getSlice(s, a.positional[1], a.optional(2, "end", nil), nil))
}

func hasAffix(s string, a arguments, has func(s, affix string) bool) bool {
	affixes, ok := a.required(0, "affix").(tuple)
	if !ok {
		affixes = a.positional[:1]
	}
	return slices.ContainsFunc(affixes, func(affix any) bool { return has(window(s, a), needString(affix)) })
}

func find(s string, a arguments, index func(s, sub string) int) int {
	part := window(s, a)
	at := index(part, needString(a.required(0, "sub")))
	if at < 0 {
		return -1
	}
	skipped := needString(getSlice(s, nil, a.optional(1, "start", 0), nil))
	return utf8.RuneCountInString(skipped + part[:at])
}

func found(index int) int {
	if index < 0 {
		panic(fail("index: the value is not there"))
	}
	return index
}

func split(s string, separator any, a arguments) []string {
	limit := needInt(a.optional(1, "maxsplit", -1))
	if limit < 0 || limit > len(s) {
		limit = len(s)
	}
	if separator != nil {
		return strings.SplitN(s, needString(separator), limit+1)
	}
	var parts []string
	for s = strings.TrimLeftFunc(s, isSpace); s != ""; s = strings.TrimLeftFunc(s, isSpace) {
		end := strings.IndexFunc(s, isSpace)
		if end < 0 || len(parts) == limit {
			end = len(s)
		}
		parts, s = append(parts, s[:end]), s[end:]
	}
	return parts
}

func splitFromRight(s string, a arguments) any {
	separator := a.optional(0, "sep", nil)
	if separator != nil {
		separator = reverse(needString(separator))
	}
	parts := mapped(split(reverse(s), separator, a), reverse)
	slices.Reverse(parts)
	return anys(parts)
}

func reverse(s string) string { return string(slice([]rune(s), nil, nil, -1)) }

func splitLines(s string) []string {
	lines := lineBreak.Split(s, -1)
	if lines[len(lines)-1] == "" {
		return lines[:len(lines)-1]
	}
	return lines
}

func braceFormat(format string, a arguments) any {
	next := 0
	return braceField.ReplaceAllStringFunc(format, func(field string) string {
		if field == "{{" || field == "}}" {
			return field[:1]
		}
		name := field[1 : len(field)-1]
		if strings.ContainsAny(name, ":!.[") {
			panic(fail("the format %q is not supported", field))
		}
		position, err := strconv.ParseUint(name, 10, 16)
		switch {
		case name == "":
			next++
			return str(a.required(next-1, field))
		case err != nil:
			return str(a.required(len(a.positional), name))
		}
		return str(a.required(int(position), field))
	})
}
