package jinja

import (
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"unicode"
)

type (
	undefined string // the name that was not found
	markup    string // marked safe: a string added to it is escaped for HTML
	bigInt    string // the digits of an integer past 64 bits, which can be printed but not computed with
	tuple     []any
	generator []any // what map, select and their kin return: true even when empty, and not a sequence
	function  func(arguments) any
	namespace struct{ fields Dict }
	loopState struct {
		items []any // those taken so far
		index int
		rest  []any
		keep  func(item any) bool // nil keeps all
	}
)

// Dict is a map that keeps the order of its keys. The zero value is empty.
type Dict struct {
	keys   []any
	values map[any]any
}

// Get returns the value of a key.
func (d *Dict) Get(key any) (any, bool) {
	value, ok := d.values[hashable(key)]
	return value, ok
}

// Set adds a key at the end, or changes its value in place.
func (d *Dict) Set(key, value any) {
	if _, ok := d.Get(key); !ok {
		d.keys = append(d.keys, key)
	}
	if d.values == nil {
		d.values = map[any]any{}
	}
	d.values[hashable(key)] = value
}

// All yields the keys and values in order.
func (d *Dict) All(yield func(key, value any) bool) {
	for _, key := range d.keys {
		if !yield(key, d.values[hashable(key)]) {
			return
		}
	}
}

func (d *Dict) pairs() []any {
	pairs := make([]any, 0, len(d.keys))
	for key, value := range d.All {
		pairs = append(pairs, tuple{key, value})
	}
	return pairs
}

func hashable(key any) any {
	switch key := key.(type) {
	case markup:
		return string(key)
	case tuple:
		return [1]string{repr(key)}
	case []any, generator, *Dict, function:
		panic(fail("a %s cannot be a key", typeName(key)))
	}
	return key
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
		panic(fail("the argument %q is missing", name))
	}
	return value
}

// from drops the arguments before a position.
func (a arguments) from(position int) arguments {
	return arguments{a.positional[min(position, len(a.positional)):], a.named}
}

func call(callee any, a arguments) any {
	f, ok := callee.(function)
	if !ok {
		panic(wrongType("something to call", callee))
	}
	return f(a)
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
	name := fmt.Sprintf("%T", v)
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
		f, _ := strconv.ParseFloat(string(v), 64)
		return f, true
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
		return len(iterate(v)) > 0
	}
	return true
}

// iterate returns the items that a loop sees. The caller must not change them.
func iterate(v any) []any {
	switch v := v.(type) {
	case undefined:
		return nil
	case []any:
		return v
	case tuple:
		return v
	case generator:
		return v
	case *Dict:
		return v.keys
	case string, markup:
		return anys(strings.Split(needString(v), ""))
	}
	panic(wrongType("a list", v))
}

func anys(texts []string) []any {
	return mapped(texts, func(s string) any { return s })
}

func mapped[T, U any](items []T, f func(T) U) []U {
	results := make([]U, len(items))
	for i, item := range items {
		results[i] = f(item)
	}
	return results
}

// isSpace is Python's str.isspace.
func isSpace(r rune) bool { return unicode.IsSpace(r) || r >= 0x1C && r <= 0x1F }

// str is Python's str.
func str(v any) string {
	if s, ok := asString(v); ok || is[undefined](v) {
		return s
	}
	return repr(v)
}

// repr is Python's repr.
func repr(v any) string {
	switch v := v.(type) {
	case nil:
		return "None"
	case undefined:
		return "Undefined"
	case bool:
		if v {
			return "True"
		}
		return "False"
	case int, bigInt:
		return fmt.Sprint(v)
	case float64:
		return formatFloat(v)
	case string, markup:
		return quote(needString(v))
	case []any:
		return "[" + strings.Join(mapped(v, repr), ", ") + "]"
	case tuple:
		if len(v) == 1 {
			return "(" + repr(v[0]) + ",)"
		}
		return "(" + strings.Join(mapped(v, repr), ", ") + ")"
	case *Dict:
		var pairs []string
		for key, value := range v.All {
			pairs = append(pairs, repr(key)+": "+repr(value))
		}
		return "{" + strings.Join(pairs, ", ") + "}"
	}
	return "<" + typeName(v) + ">"
}

func formatFloat(f float64) string {
	size := math.Abs(f)
	switch {
	case math.IsInf(f, 0) || math.IsNaN(f):
		return strings.ToLower(strings.TrimPrefix(fmt.Sprint(f), "+"))
	case size >= 1e16 || size < 1e-4 && size != 0:
		return strconv.FormatFloat(f, 'e', -1, 64)
	case f == math.Trunc(f):
		return strconv.FormatFloat(f, 'f', 1, 64)
	}
	return strconv.FormatFloat(f, 'f', -1, 64)
}

func quote(s string) string {
	mark := '\''
	if strings.Contains(s, "'") && !strings.Contains(s, `"`) {
		mark = '"'
	}
	var out strings.Builder
	out.WriteRune(mark)
	for _, r := range s {
		switch {
		case r == mark || r == '\\':
			out.WriteString(`\` + string(r))
		case unicode.IsPrint(r):
			out.WriteRune(r)
		case r < 0x100 && !slices.Contains([]rune("\t\n\r"), r):
			fmt.Fprintf(&out, `\x%02x`, r)
		default:
			out.WriteString(strings.Trim(strconv.QuoteRuneToASCII(r), "'"))
		}
	}
	out.WriteRune(mark)
	return out.String()
}
