package jinja

import (
	"bytes"
	"encoding/json"
	"fmt"
	"strings"
	"unicode/utf16"
)

const maxJSONDepth = 256

// FromJSON returns a template value, as Python's json.loads would: objects keep their order, and 1.0 stays a float.
func FromJSON(data []byte) (value any, err error) {
	defer catch(&err)
	if !json.Valid(data) {
		return nil, json.Unmarshal(data, new(any))
	}
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.UseNumber()
	return decode(decoder, 0), nil
}

func decode(decoder *json.Decoder, depth int) any {
	next := func() any {
		t, err := decoder.Token()
		if err != nil {
			panic(failure(err.Error()))
		}
		return t
	}
	if depth > maxJSONDepth {
		panic(fail("nested over %d deep", maxJSONDepth))
	}
	t := next()
	switch t {
	case json.Delim('['):
		list := []any{}
		for decoder.More() {
			list = append(list, decode(decoder, depth+1))
		}
		next()
		return list
	case json.Delim('{'):
		d := new(Dict)
		for decoder.More() {
			d.Set(next(), decode(decoder, depth+1))
		}
		next()
		return d
	}
	if number, ok := t.(json.Number); ok {
		return parseNumber(string(number))
	}
	return t
}

// encoder is Python's json.dumps.
type encoder struct {
	strings.Builder
	ascii, sortKeys, multiline bool
	indent, comma, colon       string
}

func toJSON(v any, a arguments) string {
	e := encoder{
		ascii:    truthy(a.optional(0, "ensure_ascii", false)),
		sortKeys: truthy(a.optional(3, "sort_keys", false)),
		comma:    ", ",
		colon:    ": ",
	}
	if width := a.optional(1, "indent", nil); width != nil {
		e.multiline, e.indent, e.comma = true, padding(width), ","
	}
	if separators := a.optional(2, "separators", nil); separators != nil {
		e.comma, e.colon = needString(getItem(separators, 0)), needString(getItem(separators, 1))
	}
	e.value(v, 0)
	return e.String()
}

var jsonConstants = strings.NewReplacer("None", "null", "True", "true", "False", "false", "inf", "Infinity", "nan", "NaN")

func (e *encoder) value(v any, depth int) {
	switch v := v.(type) {
	case nil, bool, int, bigInt, float64:
		e.WriteString(jsonConstants.Replace(repr(v)))
	case string, markup:
		e.text(needString(v))
	case []any, tuple:
		e.container("[]", iterate(v), depth, func(item any) { e.value(item, depth+1) })
	case *Dict:
		keys := v.keys
		if e.sortKeys {
			keys = sorted(keys, getter(nil), false)
		}
		e.container("{}", keys, depth, func(key any) {
			name, ok := asString(key)
			if !ok {
				name = toJSON(key, arguments{})
			}
			e.text(name)
			e.WriteString(e.colon)
			value, _ := v.Get(key)
			e.value(value, depth+1)
		})
	default:
		panic(wrongType("a value for tojson", v))
	}
}

func (e *encoder) container(brackets string, items []any, depth int, write func(any)) {
	newline := func(depth int) {
		if e.multiline && len(items) > 0 {
			e.WriteString("\n" + strings.Repeat(e.indent, depth))
		}
	}
	e.WriteByte(brackets[0])
	for i, item := range items {
		if i > 0 {
			e.WriteString(e.comma)
		}
		newline(depth + 1)
		write(item)
		checkSize(e.Len())
	}
	newline(depth)
	e.WriteByte(brackets[1])
}

func (e *encoder) text(s string) {
	e.WriteByte('"')
	for _, r := range s {
		if i := strings.IndexRune("\"\\\b\f\n\r\t", r); i >= 0 {
			e.Write([]byte{'\\', `"\bfnrt`[i]})
		} else if r < ' ' || e.ascii && r > '~' {
			for _, unit := range utf16.AppendRune(nil, r) {
				fmt.Fprintf(e, `\u%04x`, unit)
			}
		} else {
			e.WriteRune(r)
		}
	}
	e.WriteByte('"')
}
