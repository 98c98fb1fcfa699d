// Package field reads a JSON request field by field, so that whatever is wrong with it is reported by name.
// The first mistake is kept and later reads go on harmlessly, so a caller checks Err once, after reading.
package field

import (
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"unicode/utf8"

	"github.com/tidwall/gjson"
)

// MaxDepth is how deep a body's objects and lists may nest.
const MaxDepth = 128

// maxMembers bounds an object whose members are looked up by name.
const maxMembers = 1024

// Error is a mistake in a request. Its message may quote the request, so it is not for logs.
type Error struct {
	Param   string // such as messages[2].content; empty where the whole body is at fault
	Message string
}

func (e *Error) Error() string { return e.Message }

// InvalidField makes the error a client's mistake, with a status of 400.
func (e *Error) InvalidField() string { return e.Param }

// Object is a JSON object within a request.
type Object struct {
	Value
	members map[string]gjson.Result
}

// Parse checks that a body is one JSON object.
func Parse(body string) (Object, error) {
	text := strings.TrimPrefix(body, "\ufeff")
	if !utf8.ValidString(text) {
		return Object{}, &Error{Message: "the body is not valid UTF-8; send JSON in that encoding"}
	}
	if at := tooDeepAt(text); at >= 0 {
		name := memberAt(text, at)
		return Object{}, &Error{name, fmt.Sprintf("%s nests deeper than the limit of %d levels", describe(name), MaxDepth)}
	}
	if !gjson.Valid(text) {
		return Object{}, syntaxError([]byte(text))
	}
	root := Value{json: gjson.Parse(text), first: new(error)}
	if !root.json.IsObject() {
		root.mistyped("a JSON object")
	}
	return root.Object(), root.Err()
}

// IsObject reports whether text is one JSON object within MaxDepth.
func IsObject(text string) bool {
	return tooDeepAt(text) < 0 && gjson.Valid(text) && gjson.Parse(text).IsObject()
}

// Get returns a member, which may be absent. Of two with one name, the last counts.
func (o Object) Get(name string) Value { return o.member(name, o.members[name]) }

// tooDeepAt returns the offset at which text passes MaxDepth, or -1. It runs before any parser that recurses.
func tooDeepAt(text string) int {
	depth := 0
	for i := 0; i < len(text); i++ {
		switch text[i] {
		case '"':
			i = endOfString(text, i)
		case '{', '[':
			if depth++; depth > MaxDepth {
				return i
			}
		case '}', ']':
			depth--
		}
	}
	return -1
}

// endOfString returns the offset of the quote that closes the one at start, or the text's length.
func endOfString(text string, start int) int {
	for end := start; ; {
		next := strings.IndexByte(text[end+1:], '"')
		if next < 0 {
			return len(text)
		}
		end += next + 1
		if backslashes := end - len(strings.TrimRight(text[:end], `\`)); backslashes%2 == 0 {
			return end
		}
	}
}

// memberAt names the top-level member that is open at an offset.
func memberAt(text string, offset int) (name string) {
	if root := gjson.Parse(text[:offset]); root.IsObject() {
		root.ForEach(func(key, _ gjson.Result) bool {
			name = key.Str
			return true
		})
	}
	return Shorten(name)
}

func syntaxError(body []byte) error {
	message := "the body is not valid JSON"
	if cause, ok := errors.AsType[*json.SyntaxError](json.Unmarshal(body, new(struct{}))); ok {
		message = fmt.Sprintf("%s: %v, at byte %d", message, cause, cause.Offset)
	}
	return &Error{Message: message}
}

func describe(path string) string {
	if path == "" {
		return "the body"
	}
	return path
}

// Shorten cuts a client's text to a length that an error message can quote.
func Shorten(text string) string {
	const limit = 64
	if len(text) <= limit {
		return text
	}
	return strings.ToValidUTF8(text[:limit], "") + "…"
}
