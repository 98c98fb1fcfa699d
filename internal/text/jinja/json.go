package jinja

import (
	"bytes"
	"encoding/json"
	"fmt"
	"strings"
	"unicode/utf16"
	"unicode/utf8"
)

const maxJSONDepth = 256

// FromJSON returns a template value, as Python's json.loads would: objects keep their order, and 1.0 stays a float.
// The value counts against the budget.
func FromJSON(b *Budget, data []byte) (value any, err error) {
	defer catch(&err)
	if !json.Valid(data) {
		return nil, json.Unmarshal(data, new(any))
	}
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.UseNumber()
	outer := b.enter()
	b.reserve(2 * len(data)) // The decoder's buffer can grow to this.
	value = decode(b, decoder, 0)
	b.leave(outer)
	b.hold(value)
	return value, nil
}

func nextToken(b *Budget, decoder *json.Decoder) any {
	const stepsPerToken = 16
	t, err := decoder.Token()
	if err != nil {
		panic(failure{err})
	}
	b.spend(stepsPerToken)
	switch t := t.(type) {
	case string:
		b.reserve(boxBytes + len(t))
	case json.Number:
		b.reserve(boxBytes + len(t))
		return parseNumber(string(t))
	}
	return t
}

func decode(b *Budget, decoder *json.Decoder, depth int) any {
	if depth > maxJSONDepth {
		panic(fail("nested over %d deep", maxJSONDepth))
	}
	t := nextToken(b, decoder)
	switch t {
	case json.Delim('['):
		list := newList(b, 0)
		for decoder.More() {
			b.reserve(2 * itemBytes)
			list = append(list, decode(b, decoder, depth+1))
		}
		nextToken(b, decoder)
		return list
	case json.Delim('{'):
		d := emptyDict(b)
		for decoder.More() {
			d.put(b, nextToken(b, decoder), decode(b, decoder, depth+1))
		}
		nextToken(b, decoder)
		return d
	}
	return t
}

// encoder is Python's json.dumps.
type encoder struct {
	buffer
	ascii, sortKeys, multiline bool
	indent, comma, colon       string
}

func toJSON(b *Budget, v any, a arguments) string {
	e := encoder{
		buffer:   buffer{budget: b},
		ascii:    truthy(a.optional(0, "ensure_ascii", false)),
		sortKeys: truthy(a.optional(3, "sort_keys", false)),
		comma:    ", ",
		colon:    ": ",
	}
	if width := a.optional(1, "indent", nil); width != nil {
		e.multiline, e.indent, e.comma = true, padding(b, width), ","
	}
	if separators := a.optional(2, "separators", nil); separators != nil {
		e.comma, e.colon = needString(getItem(b, separators, 0)), needString(getItem(b, separators, 1))
	}
	e.value(v, 0)
	return e.String()
}

var jsonConstants = strings.NewReplacer("None", "null", "True", "true", "False", "false", "inf", "Infinity", "nan", "NaN")

func (e *encoder) value(v any, depth int) {
	b := e.budget
	b.descend()
	defer b.ascend()
	switch v := v.(type) {
	case bigInt:
		e.write(v.digits)
	case nil, bool, int, float64:
		b.spend(stepsPerFormat)
		e.write(jsonConstants.Replace(formatScalar(v)))
	case string, markup:
		e.text(needString(v))
	case []any, tuple:
		e.container("[]", iterate(b, v), depth, func(item any) { e.value(item, depth+1) })
	case *Dict:
		keys := v.keys
		if e.sortKeys {
			keys = sorted(b, keys, getter(b, nil), false)
		}
		e.container("{}", keys, depth, func(key any) {
			name, ok := asString(key)
			if !ok {
				name = toJSON(b, key, arguments{})
			}
			e.text(name)
			e.write(e.colon)
			value, _ := v.get(b, key)
			e.value(value, depth+1)
		})
	default:
		panic(wrongType("a value for tojson", v))
	}
}

func (e *encoder) container(brackets string, items []any, depth int, write func(any)) {
	newline := func(depth int) {
		if e.multiline && len(items) > 0 {
			e.write("\n")
			for range depth {
				e.write(e.indent)
			}
		}
	}
	e.write(brackets[:1])
	for i, item := range items {
		if i > 0 {
			e.write(e.comma)
		}
		newline(depth + 1)
		write(item)
	}
	newline(depth)
	e.write(brackets[1:])
}

func (e *encoder) text(s string) {
	e.budget.spend(len(s) / 4)
	e.write(`"`)
	for {
		at := strings.IndexFunc(s, e.escapes)
		if at < 0 {
			break
		}
		r, size := utf8.DecodeRuneInString(s[at:])
		e.write(s[:at])
		e.escape(r)
		s = s[at+size:]
	}
	e.write(s)
	e.write(`"`)
}

// escapes is also true of the replacement character, which is written in place of invalid UTF-8.
func (e *encoder) escapes(r rune) bool {
	return r < ' ' || r == '"' || r == '\\' || r == utf8.RuneError || e.ascii && r > '~'
}

func (e *encoder) escape(r rune) {
	switch i := strings.IndexRune("\"\\\b\f\n\r\t", r); {
	case i >= 0:
		e.write(`\` + `"\bfnrt`[i:i+1])
	case r == utf8.RuneError && !e.ascii:
		e.write(string(r))
	default:
		for _, unit := range utf16.AppendRune(nil, r) {
			e.budget.spend(stepsPerFormat)
			fmt.Fprintf(e, `\u%04x`, unit)
		}
	}
}
