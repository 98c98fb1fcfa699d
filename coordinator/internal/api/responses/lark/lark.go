// Package lark turns a grammar in Lark's syntax, which clients give for a custom tool's input, into a regular
// expression. That is possible for every grammar in which no rule refers to itself.
package lark

import (
	"errors"
	"fmt"
	"regexp"
	"regexp/syntax"
	"strconv"
	"strings"
)

const (
	maxSourceBytes = 32 << 10
	// maxPatternBytes also bounds the work, since every step of it writes something.
	maxPatternBytes = 8 << 10
)

// Pattern returns an RE2 pattern that matches what the grammar's rule "start" does.
func Pattern(source string) (string, error) {
	if len(source) > maxSourceBytes {
		return "", fmt.Errorf("it is over the limit of %d KiB", maxSourceBytes>>10)
	}
	rules, err := readRules(source)
	if err != nil {
		return "", err
	}
	e := &expander{rules: rules, isOpen: map[string]bool{}}
	if err := e.rule("start"); err != nil {
		return "", err
	}
	if _, err := syntax.Parse(e.out.String(), syntax.Perl); err != nil {
		return "", fmt.Errorf("%.100w", err)
	}
	return e.out.String(), nil
}

// expander writes each rule out in the place of its name. The two syntaxes have the same operators and precedence.
type expander struct {
	rules map[string][]string
	// isOpen marks the rules that are being written.
	isOpen map[string]bool
	out    strings.Builder
}

func (e *expander) rule(name string) error {
	tokens, isDefined := e.rules[name]
	switch {
	case !isDefined:
		return fmt.Errorf("%.40s is not defined", name)
	case e.isOpen[name]:
		return fmt.Errorf("%.40s refers to itself; write repetition with * or +", name)
	}
	e.isOpen[name] = true
	defer delete(e.isOpen, name)
	e.out.WriteString("(?:")
	for _, token := range tokens {
		if e.out.Len() > maxPatternBytes {
			return fmt.Errorf("with its rules written out, it is over the limit of %d KiB", maxPatternBytes>>10)
		}
		if err := e.token(token); err != nil {
			return err
		}
	}
	e.out.WriteString(")")
	return nil
}

var operators = map[string]string{"(": "(?:", ")": ")", "[": "(?:", "]": ")?", "|": "|", "?": "?", "*": "*", "+": "+"}

func (e *expander) token(token string) (err error) {
	pattern := operators[token]
	switch {
	case pattern != "":
	case len(token) == 1 && !isName(token):
		return fmt.Errorf("%q is out of place", token)
	case token[0] == '"':
		pattern, err = literal(token)
	case token[0] == '/':
		pattern, err = embedded(token)
	case token[0] == '~':
		pattern = "{" + strings.NewReplacer(" ", "", "..", ",").Replace(token[1:]) + "}"
	case token[0] == '{':
		pattern = strings.NewReplacer(" ", "", "{,", "{0,").Replace(token)
	case isName(token):
		return e.rule(token)
	default:
		return fmt.Errorf("%.40q is not supported within a rule", token)
	}
	e.out.WriteString(pattern)
	return err
}

// literal takes a string, a string followed by i, or a range such as "a".."z".
func literal(token string) (string, error) {
	first := stringPattern.FindString(token)
	text, err := strconv.Unquote(first)
	if err != nil {
		return "", fmt.Errorf("the string %.40s has an unknown escape", first)
	}
	rest := token[len(first):]
	if rest == "" || rest == "i" {
		return "(?" + rest + ":" + regexp.QuoteMeta(text) + ")", nil
	}
	last, err := strconv.Unquote(strings.TrimPrefix(rest, ".."))
	low, high := []rune(text), []rune(last)
	if err != nil || len(low) != 1 || len(high) != 1 {
		return "", errors.New("a range must be from one character to another")
	}
	return fmt.Sprintf(`[\x{%x}-\x{%x}]`, low[0], high[0]), nil
}

// embedded takes a pattern between slashes, and its flags.
func embedded(token string) (string, error) {
	end := strings.LastIndexByte(token, '/')
	pattern, flags := token[1:end], strings.ReplaceAll(token[end+1:], "u", "")
	if _, err := syntax.Parse(pattern, syntax.Perl); err != nil {
		return "", fmt.Errorf("%.100w", err)
	}
	return "(?" + flags + ":" + pattern + ")", nil
}
