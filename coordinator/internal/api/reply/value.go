package reply

import (
	"encoding/json"
	"fmt"
	"strings"
)

// words are the values that are spelled out, in JSON and in Python, as some templates write them.
var words = []struct {
	json, python string
	kind         types
}{{"true", "True", booleanType}, {"false", "False", booleanType}, {"null", "None", nullType}}

// valueScanner turns the content of one parameter into JSON. It streams a string from the point where the text can
// be nothing else. It holds any other value until it is whole, since one that is not valid JSON becomes a string.
type valueScanner struct {
	end   string
	types types

	hasBegun bool
	// isInline says that no line break followed the start tag.
	isInline bool
	isString bool
	held     strings.Builder
}

// read returns the JSON that is now certain, and the text that it has not consumed.
func (v *valueScanner) read(text string) (arguments, rest string, isWhole bool) {
	if !v.hasBegun && text != "" {
		v.hasBegun = true
		v.isInline = text[0] != '\n'
		text = strings.TrimPrefix(text, "\n")
	}
	content, rest, isWhole := v.cutEnd(text)
	if isWhole {
		return v.finish(content), rest, true
	}
	return v.add(content), rest, false
}

// cutEnd finds the end tag, or holds back what may become it. In the middle of a line the tag is part of the value.
func (v *valueScanner) cutEnd(text string) (content, rest string, found bool) {
	for at := range len(text) {
		if text[at] != '\n' && text[at] != v.end[0] {
			continue
		}
		tag, startsLine := strings.CutPrefix(text[at:], "\n")
		after, isTag := strings.CutPrefix(tag, v.end)
		if isTag && (startsLine || v.isInline || strings.HasPrefix(after, "\n")) {
			return text[:at], after, true
		}
		if strings.HasPrefix(v.end, tag) {
			return text[:at], text[at:], false
		}
	}
	return text, "", false
}

func (v *valueScanner) add(content string) (arguments string) {
	if v.isString {
		return escape(content)
	}
	v.held.WriteString(content)
	if v.types&stringType == 0 || v.types.mayBeOther(v.held.String()) {
		return ""
	}
	v.isString = true
	return `"` + escape(v.held.String())
}

func (v *valueScanner) flush(text string, isComplete bool) (arguments string) {
	if isComplete {
		// All that can have been held back is the end tag, or the start of it.
		return v.finish("")
	}
	arguments = v.add(text)
	if v.isString {
		return arguments
	}
	return v.held.String()
}

func (v *valueScanner) finish(content string) (arguments string) {
	arguments = v.add(content)
	if v.isString {
		return arguments + `"`
	}
	return v.types.toJSON(v.held.String())
}

// mayBeOther reports whether text may go on to be a value of one of the types other than string.
func (t types) mayBeOther(text string) bool {
	if text == "" {
		return t != stringType
	}
	for _, w := range words {
		if t&w.kind != 0 && (strings.HasPrefix(w.json, text) || strings.HasPrefix(w.python, text)) {
			return true
		}
	}
	switch first := text[0]; first {
	case '[':
		return t&arrayType != 0
	case '{':
		return t&objectType != 0
	default:
		return t&numberType != 0 && (first == '-' || '0' <= first && first <= '9')
	}
}

// toJSON spells a whole value that was held.
func (t types) toJSON(text string) string {
	trimmed := strings.Trim(text, space)
	for _, w := range words {
		// Where a string will do, a word counts only if the schema has its type.
		if (trimmed == w.json || trimmed == w.python) && (t&w.kind != 0 || t&stringType == 0) {
			return w.json
		}
	}
	if json.Valid([]byte(trimmed)) {
		return trimmed
	}
	return `"` + escape(text) + `"`
}

var escaper = func() *strings.Replacer {
	pairs := []string{`"`, `\"`, `\`, `\\`, "\n", `\n`, "\r", `\r`, "\t", `\t`}
	for b := range rune(' ') {
		pairs = append(pairs, string(b), fmt.Sprintf(`\u%04x`, b))
	}
	return strings.NewReplacer(pairs...)
}()

// escape spells a piece of a JSON string. It works on bytes, so the piece may be cut anywhere.
func escape(text string) string { return escaper.Replace(text) }
