package httpx

import (
	"bytes"
	"encoding/json"
	"strings"
	"unicode/utf8"
)

const (
	// spillBytes is how much of an answer is encoded before it is written.
	spillBytes = 64 << 10
	// A longer string is escaped a piece at a time, since that can make it six times as long.
	stringPieceBytes = 8 << 10
)

// Object is a JSON object whose members keep their order, and may be Objects or Lists themselves.
type Object []member

type member struct {
	name  string
	value any
}

// NewObject returns an object with no members.
func NewObject() Object { return make(Object, 0, 8) }

// With appends a member, whose name must need no escapes.
func (o Object) With(name string, value any) Object { return append(o, member{name, value}) }

// Get returns the value of a member, or nil.
func (o Object) Get(name string) any {
	for _, member := range o {
		if member.name == name {
			return member.value
		}
	}
	return nil
}

// List is a JSON list whose items are made one at a time as it is written, so that it is never in memory whole.
type List struct {
	Len  int
	Item func(index int) any
}

// Verbatim is written as it is.
type Verbatim string

// EscapedLen bounds the length of a text once it has been escaped for JSON.
func EscapedLen(text string) int64 {
	length := int64(len(text))
	for _, r := range text {
		if r < ' ' || strings.ContainsRune("<>&\u2028\u2029", r) {
			length += int64(len(`\u0000`) - 1)
		}
	}
	return length
}

// encoder writes the same bytes as encoding/json, but calls spill whenever its buffer has filled.
type encoder struct {
	buffer bytes.Buffer
	leaves *json.Encoder
	spill  func() error
	// err is the first failure to encode or to write. Nothing is encoded after it.
	err error
}

func (e *encoder) init(spill func() error) {
	e.leaves = json.NewEncoder(&e.buffer)
	e.spill = spill
}

func (e *encoder) reset() {
	e.buffer.Reset()
	e.err = nil
}

func (e *encoder) encode(value any) {
	if e.err == nil && e.buffer.Len() >= spillBytes {
		e.err = e.spill()
	}
	if e.err != nil {
		return
	}
	switch value := value.(type) {
	case Object:
		e.encodeObject(value)
	case List:
		e.encodeList(value)
	case Verbatim:
		e.buffer.WriteString(string(value))
	case string:
		e.encodeString(value)
	default:
		e.encodeLeaf(value)
	}
}

func (e *encoder) encodeObject(object Object) {
	e.buffer.WriteByte('{')
	for i, member := range object {
		if i > 0 {
			e.buffer.WriteByte(',')
		}
		e.buffer.WriteByte('"')
		e.buffer.WriteString(member.name)
		e.buffer.WriteString(`":`)
		e.encode(member.value)
	}
	e.buffer.WriteByte('}')
}

func (e *encoder) encodeList(list List) {
	e.buffer.WriteByte('[')
	for i := 0; i < list.Len && e.err == nil; i++ {
		if i > 0 {
			e.buffer.WriteByte(',')
		}
		e.encode(list.Item(i))
	}
	e.buffer.WriteByte(']')
}

func (e *encoder) encodeString(text string) {
	if len(text) <= stringPieceBytes {
		e.encodeLeaf(text)
		return
	}
	e.buffer.WriteByte('"')
	for text != "" && e.err == nil {
		end := min(len(text), stringPieceBytes)
		for end < len(text) && !utf8.RuneStart(text[end]) {
			end++
		}
		quoted, _ := json.Marshal(text[:end]) // A string always encodes.
		e.encode(Verbatim(quoted[1 : len(quoted)-1]))
		text = text[end:]
	}
	e.buffer.WriteByte('"')
}

func (e *encoder) encodeLeaf(value any) {
	e.err = e.leaves.Encode(value)
	if e.err == nil {
		// The standard encoder ends each value with a newline.
		e.buffer.Truncate(e.buffer.Len() - 1)
	}
}
