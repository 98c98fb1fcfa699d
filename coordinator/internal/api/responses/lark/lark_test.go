package lark

import (
	"regexp"
	"strings"
	"testing"
)

func TestAPatternMatchesWhatItsGrammarDoes(t *testing.T) {
	for _, c := range []struct {
		grammar   string
		good, bad []string
	}{
		{`// A comment.
			?start: head entry+ "end"i LF?  # Another.
			head: "(" /[a-z]+\/?/ ")" LF
			entry.2: "+" /(.*)/ LF -> added
				| "-" [INT] LF
			%import common.LF
			%import common (INT, WS)`,
			[]string{"(a/)\n+x y\n-\n-12\nEND", "(b)\n+\nend\n"}, []string{"(a)\nend", "(a)\n-x\nend", "()\n+\nend"}},
		{`start: ("a".."c")~2..3 "."{,2} "#"~1`, []string{"ab#", "cab..#"}, []string{"a#", "abd#", "abx#", "ab...#"}},
		{"start: SIGNED_NUMBER | ESCAPED_STRING | /a.b/s\n%import common (SIGNED_NUMBER, ESCAPED_STRING)",
			[]string{"-1.5e3", "7", `"a\"b"`, "a\nb"}, []string{"-", `"a"b"`}},
	} {
		pattern, err := Pattern(c.grammar)
		if err != nil {
			t.Fatalf("%s: %v", c.grammar, err)
		}
		whole := regexp.MustCompile("^" + pattern + "$")
		for i, text := range append(c.good, c.bad...) {
			if want := i < len(c.good); whole.MatchString(text) != want {
				t.Errorf("%s on %q: want %v", pattern, text, want)
			}
		}
	}
}

var refusals = map[string]string{
	``:                            "start is not defined",
	`start: "(" start ")" | "a"`:  "start refers to itself",
	"start: \"a\"\n%ignore \" \"": "neither a rule nor an import",
	`start: ("a"] `:               "brackets",
	`start: /a)|(b/`:              "unexpected )",
	`start: /(?=a)/`:              "unsupported",
	`start: "a`:                   "out of place",
	`start: "\q"`:                 "unknown escape",
	`start: "ab".."c"`:            "range",
	strings.Repeat(" ", 33<<10):   "limit of 32 KiB",
	"start: a a a a a a a a a\na: b b b b b b b b b\nb: c c c c c c c c c\nc: d d d d d d d d d\nd:": "limit of 8 KiB",
}

func TestWhatNoPatternCanMatchIsRefused(t *testing.T) {
	for grammar, want := range refusals {
		if _, err := Pattern(grammar); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.60q: got %v, want %q", grammar, err, want)
		}
	}
}

func FuzzPattern(f *testing.F) {
	for grammar := range refusals {
		f.Add(grammar)
	}
	f.Fuzz(func(t *testing.T, grammar string) {
		if pattern, err := Pattern(grammar); err == nil {
			if _, err := regexp.Compile(pattern); err != nil {
				t.Error(err)
			}
		}
	})
}
