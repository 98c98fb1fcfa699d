package jinja

import (
	"regexp"
	"strconv"
	"strings"
)

type tokenKind int

const (
	endOfTemplate tokenKind = iota
	textToken
	nameToken
	stringToken
	numberToken
	punctuation // operators, and the tags' own {{ }} {% %}
)

// maxNameBytes keeps the look-up of a name within a step or so.
const maxNameBytes = 256

type token struct {
	kind tokenKind
	text string
	line int
}

var (
	tagStart      = regexp.MustCompile(`\{[{%#][-+]?`)
	rawStart      = regexp.MustCompile(`^\s*raw\s*(?:-%\}\s*|%\})`)
	rawEnd        = regexp.MustCompile(`(\{%[-+]?)\s*endraw\s*([-+]?%\})`)
	commentEnd    = regexp.MustCompile(`[-+]?#\}`)
	tagEnd        = regexp.MustCompile(`^(?:[-+]?%\}|-?\}\})`)
	tokenPatterns = []*regexp.Regexp{
		nameToken:   regexp.MustCompile(`^[\pL_][\pL\pN_]*`),
		stringToken: regexp.MustCompile(`^(?s:'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*")`),
		numberToken: regexp.MustCompile(`^\d[\d_]*(?:\.\d+)?(?:[eE][-+]?\d+)?`),
		punctuation: regexp.MustCompile(`^(?:\*\*|//|[=!<>]=|[-+*/%~|.,:=<>()\[\]{}])`),
	}
)

type lexer struct {
	rest      string
	line      int
	lineStart bool // rest begins a line
	tokens    []token
}

// lex applies all white space control, so that the parser sees text as it is to be written.
func lex(source string) []token {
	source = strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(source)
	l := lexer{rest: strings.TrimSuffix(source, "\n"), line: 1, lineStart: true}
	for {
		at := tagStart.FindStringIndex(l.rest)
		if at == nil {
			l.emit(textToken, l.rest)
			l.emit(endOfTemplate, "the end of the template")
			return l.tokens
		}
		opener := l.rest[at[0]:at[1]]
		l.textBefore(opener, l.take(at[0]))
		l.take(len(opener))
		switch {
		case opener[1] == '#':
			end := l.find(commentEnd, "comment")
			l.take(end[0])
			l.close(l.take(end[1] - end[0]))
		case opener[1] == '%' && rawStart.MatchString(l.rest):
			l.lineStart = strings.HasSuffix(l.take(len(rawStart.FindString(l.rest))), "\n")
			end, raw := l.find(rawEnd, "raw block"), l.rest
			l.textBefore(raw[end[2]:end[3]], raw[:end[0]])
			l.take(end[1])
			l.close(raw[end[4]:end[5]])
		default:
			l.emit(punctuation, opener[:2])
			l.tag()
		}
	}
}

func (l *lexer) emit(kind tokenKind, text string) {
	l.tokens = append(l.tokens, token{kind, text, l.line})
}

func (l *lexer) take(n int) string {
	taken := l.rest[:n]
	l.rest = l.rest[n:]
	l.line += strings.Count(taken, "\n")
	return taken
}

func (l *lexer) skipSpace() string {
	return l.take(len(l.rest) - len(strings.TrimLeftFunc(l.rest, isSpace)))
}

func (l *lexer) find(end *regexp.Regexp, what string) []int {
	at := end.FindStringSubmatchIndex(l.rest)
	if at == nil {
		panic(fail("line %d: this %s never ends", l.line, what))
	}
	return at
}

func (l *lexer) textBefore(opener, text string) {
	lastLine := strings.LastIndexByte(text, '\n') + 1
	switch {
	case strings.HasSuffix(opener, "-"):
		text = strings.TrimRightFunc(text, isSpace)
	case opener != "{%" && opener != "{#":
	case (lastLine > 0 || l.lineStart) && strings.TrimLeftFunc(text[lastLine:], isSpace) == "":
		text = text[:lastLine]
	}
	l.emit(textToken, text)
}

func (l *lexer) close(closer string) {
	dropped := ""
	if closer[0] == '-' {
		dropped = l.skipSpace()
	} else if (closer == "%}" || closer == "#}") && strings.HasPrefix(l.rest, "\n") {
		dropped = l.take(1)
	}
	l.lineStart = strings.HasSuffix(dropped, "\n")
}

func (l *lexer) tag() {
	for braces := 0; ; {
		l.skipSpace()
		if closer := tagEnd.FindString(l.rest); closer != "" && braces == 0 {
			l.emit(punctuation, closer[len(closer)-2:])
			l.close(l.take(len(closer)))
			return
		}
		kind, text := l.next()
		switch {
		case kind == stringToken:
			text = unescape(text[1 : len(text)-1])
		case text == "{":
			braces++
		case text == "}":
			braces--
		}
		l.emit(kind, text)
	}
}

func (l *lexer) next() (tokenKind, string) {
	for kind := nameToken; kind <= punctuation; kind++ {
		if text := tokenPatterns[kind].FindString(l.rest); text != "" {
			if kind == numberToken && l.tokens[len(l.tokens)-1].text == "." {
				text, _, _ = strings.Cut(text, ".") // as in rows.0.1
			}
			if kind == nameToken && len(text) > maxNameBytes {
				panic(fail("line %d: a name has over %d bytes", l.line, maxNameBytes))
			}
			return kind, l.take(len(text))
		}
	}
	if l.rest == "" {
		panic(fail("line %d: a tag is not closed", l.line))
	}
	panic(fail("line %d: unexpected %.10q", l.line, l.rest))
}

// unescape reads a Python string literal, in which an unknown escape stands for itself.
func unescape(literal string) string {
	var text strings.Builder
	for {
		before, after, found := strings.Cut(literal, `\`)
		text.WriteString(before)
		if !found {
			return text.String()
		}
		r, _, tail, err := strconv.UnquoteChar(literal[len(before):], after[0])
		switch {
		case err == nil:
			text.WriteRune(r)
			literal = tail
		case after[0] == '\n':
			literal = after[1:]
		case after[0] == '0':
			text.WriteByte(0)
			literal = after[1:]
		default:
			text.WriteByte('\\')
			literal = after
		}
	}
}
