package lark

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
)

const quoted = `"(?:[^"\\\n]|\\.)*"`

var (
	stringPattern = regexp.MustCompile(`^` + quoted)
	namePattern   = regexp.MustCompile(`^[A-Za-z_]\w*$`)
	// A token that starts with white space or with a comment's mark is skipped. So is an alias, which only names a node.
	tokenPattern = regexp.MustCompile(`^(?:[ \t\r]+|(?://|#)[^\n]*|->[ \t]*\w+|\n|` + quoted + `(?:\.\.` + quoted + `|i\b)?|` +
		`/(?:[^/\\\n]|\\.)+/[imsu]*|~ *\d+(?:\.\.\d+)?|\{[\d, ]+\}|%?\w+|.)`)
)

// common has the terminals that a grammar can import.
var common = map[string]string{
	"DIGIT": `[0-9]`, "HEXDIGIT": `[0-9a-fA-F]`, "INT": `[0-9]+`, "SIGNED_INT": `[+-]?[0-9]+`,
	"DECIMAL": decimal, "FLOAT": float, "SIGNED_FLOAT": `[+-]?(?:` + float + `)`,
	"NUMBER": float + `|[0-9]+`, "SIGNED_NUMBER": `[+-]?(?:` + float + `|[0-9]+)`,
	"LCASE_LETTER": `[a-z]`, "UCASE_LETTER": `[A-Z]`, "LETTER": `[a-zA-Z]`, "WORD": `[a-zA-Z]+`, "CNAME": `[_a-zA-Z]\w*`,
	"ESCAPED_STRING": quoted, "WS_INLINE": `[ \t]+`, "WS": `[ \t\f\r\n]+`, "CR": `\r`, "LF": `\n`, "NEWLINE": `(?:\r?\n)+`,
}

const (
	decimal = `[0-9]+\.[0-9]*|\.[0-9]+`
	float   = `[0-9]+[eE][+-]?[0-9]+|(?:` + decimal + `)(?:[eE][+-]?[0-9]+)?`
)

func isName(token string) bool { return namePattern.MatchString(token) }

// readRules returns the tokens of each rule's and each terminal's definition.
func readRules(source string) (map[string][]string, error) {
	rules := map[string][]string{}
	for _, line := range readLines(source) {
		// These marks and a priority only shape the tree that a parser builds.
		if len(line) > 1 && (line[0] == "?" || line[0] == "!") {
			line = line[1:]
		}
		if len(line) > 3 && line[1] == "." && line[3] == ":" {
			line = slices.Delete(line, 1, 3)
		}
		switch {
		case len(line) > 3 && slices.Equal(line[:2], []string{"%import", "common"}):
			for _, name := range line[2:] {
				if pattern, isKnown := common[name]; isKnown {
					rules[name] = []string{"/" + pattern + "/"}
				}
			}
		case len(line) > 1 && isName(line[0]) && line[1] == ":":
			if !isBalanced(line) {
				return nil, fmt.Errorf("the brackets of %.40s do not match", line[0])
			}
			rules[line[0]] = line[2:]
		default:
			return nil, fmt.Errorf("%.40q is neither a rule nor an import from common", strings.Join(line, " "))
		}
	}
	return rules, nil
}

// readLines returns the tokens of each line that has any. A line that starts with | belongs to the one before.
func readLines(source string) (lines [][]string) {
	isNewLine := true
	for source != "" {
		token := tokenPattern.FindString(source)
		source = source[len(token):]
		switch {
		case token == "\n":
			isNewLine = true
		case strings.ContainsAny(token[:1], " \t\r#"), strings.HasPrefix(token, "//"), strings.HasPrefix(token, "->"):
		case isNewLine && (token != "|" || lines == nil):
			lines = append(lines, []string{token})
			isNewLine = false
		default:
			lines[len(lines)-1] = append(lines[len(lines)-1], token)
			isNewLine = false
		}
	}
	return lines
}

func isBalanced(tokens []string) bool {
	var closers []string
	for _, token := range tokens {
		switch token {
		case "(":
			closers = append(closers, ")")
		case "[":
			closers = append(closers, "]")
		case ")", "]":
			if len(closers) == 0 || closers[len(closers)-1] != token {
				return false
			}
			closers = closers[:len(closers)-1]
		}
	}
	return len(closers) == 0
}
