package jinja

import (
	"iter"
	"reflect"
	"strings"
	"unicode"
)

type (
	undefined string // the name that was not found
	markup    string // marked safe: a string added to it is escaped for HTML
	tuple     []any
	generator []any // what map, select and their kin return: true even when empty, and not a sequence
	namespace struct{ fields Dict }
)

// A bigInt is an integer past 64 bits, which can be printed and compared but not computed with.
type bigInt struct {
	digits  string
	nearest float64
}

type function struct {
	call  func(*Budget, arguments) any
	bound any // bound is what call keeps in memory: a method's object, or a macro's scope.
}

func newFunction(b *Budget, bound any, call func(*Budget, arguments) any) *function {
	b.reserve(dictBytes)
	return &function{call, bound}
}

type arguments struct {
	positional []any
	named      Dict
}

func (a arguments) lookup(position int, name string) (any, bool) {
	if position < len(a.positional) {
		return a.positional[position], true
	}
	return a.named.Get(name)
}

func (a arguments) optional(position int, name string, fallback any) any {
	if value, ok := a.lookup(position, name); ok {
		return value
	}
	return fallback
}

func (a arguments) required(position int, name string) any {
	value, ok := a.lookup(position, name)
	if !ok {
		panic(fail("the argument %.100q is missing", name))
	}
	return value
}

// from drops the arguments before a position.
func (a arguments) from(position int) arguments {
	return arguments{a.positional[min(position, len(a.positional)):], a.named}
}

func call(b *Budget, callee any, a arguments) any {
	f, ok := callee.(*function)
	if !ok {
		panic(wrongType("something to call", callee))
	}
	return f.call(b, a)
}

func typeName(v any) string {
	switch v.(type) {
	case nil:
		return "None"
	case string, markup:
		return "string"
	case int, bigInt, float64:
		return "number"
	case []any:
		return "list"
	case *Dict:
		return "dict"
	}
	name := reflect.TypeOf(v).String()
	return name[strings.IndexByte(name, '.')+1:]
}

func wrongType(want string, v any) failure {
	if name, ok := v.(undefined); ok {
		return fail("%q is undefined", string(name))
	}
	return fail("expected %s, found %s", want, typeName(v))
}

func is[T any](v any) bool {
	_, ok := v.(T)
	return ok
}

func asString(v any) (string, bool) {
	if m, ok := v.(markup); ok {
		return string(m), true
	}
	s, ok := v.(string)
	return s, ok
}

func asInt(v any) (int, bool) {
	if b, ok := v.(bool); ok {
		if b {
			return 1, true
		}
		return 0, true
	}
	n, ok := v.(int)
	return n, ok
}

func asFloat(v any) (float64, bool) {
	switch v := v.(type) {
	case float64:
		return v, true
	case bigInt:
		return v.nearest, true
	}
	n, ok := asInt(v)
	return float64(n), ok
}

func asSequence(v any) ([]any, bool) {
	if t, ok := v.(tuple); ok {
		return t, true
	}
	list, ok := v.([]any)
	return list, ok
}

func needString(v any) string {
	s, ok := asString(v)
	if !ok {
		panic(wrongType("a string", v))
	}
	return s
}

func needInt(v any) int {
	n, ok := asInt(v)
	if !ok {
		panic(wrongType("an integer", v))
	}
	return n
}

func needFloat(v any) float64 {
	f, ok := asFloat(v)
	if !ok {
		panic(wrongType("a number", v))
	}
	return f
}

func needDict(v any) *Dict {
	d, ok := v.(*Dict)
	if !ok {
		panic(wrongType("a dict", v))
	}
	return d
}

func truthy(v any) bool {
	switch v := v.(type) {
	case nil, undefined:
		return false
	case bool:
		return v
	case int, float64:
		return needFloat(v) != 0
	case string, markup:
		return needString(v) != ""
	case []any, tuple, *Dict:
		items, _ := asItems(v)
		return len(items) > 0
	}
	return true
}

// asItems returns the items of a value that stores them. The caller must not change them.
func asItems(v any) ([]any, bool) {
	switch v := v.(type) {
	case undefined:
		return nil, true
	case []any:
		return v, true
	case tuple:
		return v, true
	case generator:
		return v, true
	case *Dict:
		return v.keys, true
	}
	return nil, false
}

// iterate returns the items that a loop sees. The caller must not change them.
func iterate(b *Budget, v any) []any {
	if items, ok := asItems(v); ok {
		return items
	}
	text, ok := asString(v)
	if !ok {
		panic(wrongType("a list", v))
	}
	return copyParts(b, text, strings.SplitSeq(text, ""))
}

// copyParts makes a list of the parts that were cut from a text.
func copyParts(b *Budget, whole string, parts iter.Seq[string]) (list []any) {
	for part := range parts {
		list = appendItem(b, list, copyPart(b, whole, part))
	}
	return list
}

// isSpace is Python's str.isspace.
func isSpace(r rune) bool { return unicode.IsSpace(r) || r >= 0x1C && r <= 0x1F }
