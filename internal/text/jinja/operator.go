package jinja

import (
	"cmp"
	"fmt"
	"math"
	"regexp"
	"slices"
	"strings"
)

func operate(operator string, a, b any) any {
	text, isText := asString(a)
	items, isSequence := asSequence(a)
	switch {
	case operator == "~":
		return concatenate(str(a), str(b))
	case operator == "+" && isText:
		if right := needString(b); !is[markup](a) && !is[markup](b) {
			return concatenate(text, right)
		}
		return escape(a) + escape(b)
	case operator == "+" && is[[]any](a) && is[[]any](b):
		checkSize(len(items) + len(iterate(b)))
		return slices.Concat(items, iterate(b))
	case operator == "+" && is[tuple](a) && is[tuple](b):
		return tuple(slices.Concat(items, iterate(b)))
	case operator == "*" && (isText || isSequence):
		count := min(max(needInt(b), 0), maxTextBytes+1)
		if checkSize(count * (len(text) + len(items))); isText {
			return strings.Repeat(text, count)
		}
		return slices.Repeat(items, count)
	case operator == "*" && is[int](a) && (is[string](b) || is[[]any](b)):
		return operate("*", b, a)
	case operator == "%" && isText:
		return percentFormat(text, b)
	}
	return arithmetic(operator, a, b)
}

func concatenate(a, b string) string {
	checkSize(len(a) + len(b))
	return a + b
}

func arithmetic(operator string, a, b any) any {
	x, y := needFloat(a), needFloat(b)
	if y == 0 && (operator == "/" || operator == "//" || operator == "%") {
		panic(fail("division by zero"))
	}
	var result float64
	switch operator {
	case "+":
		result = x + y
	case "-":
		result = x - y
	case "*":
		result = x * y
	case "/":
		return x / y
	case "//":
		result = math.Floor(x / y)
	case "%":
		if result = math.Mod(x, y); result != 0 && (result < 0) != (y < 0) {
			result += y
		}
	case "**":
		result = math.Pow(x, y)
	}
	if is[float64](a) || is[float64](b) || operator == "**" && y < 0 {
		return result
	}
	if max(math.Abs(x), math.Abs(y), math.Abs(result)) >= 1<<53 {
		panic(fail("arithmetic on integers of over 53 bits is not supported"))
	}
	return int(result)
}

var percentField = regexp.MustCompile(`%[-+ 0#]*\d*(?:\.\d+)?.`)

func percentFormat(format string, operand any) string {
	values, ok := operand.(tuple)
	if !ok {
		values = tuple{operand}
	}
	return percentField.ReplaceAllStringFunc(format, func(field string) string {
		flags, verb := field[:len(field)-1], field[len(field)-1]
		if verb == '%' {
			return "%"
		}
		value := arguments{positional: values}.required(0, field)
		values = values[1:]
		switch verb {
		case 's':
			return fmt.Sprintf(field, str(value))
		case 'r':
			return fmt.Sprintf(flags+"s", repr(value))
		case 'd', 'x', 'X':
			return fmt.Sprintf(field, int(needFloat(value)))
		case 'f', 'e':
			return fmt.Sprintf(field, needFloat(value))
		}
		panic(fail("the format %q is not supported", field))
	})
}

func holds(operator string, a, b any) bool {
	switch operator {
	case "==":
		return equal(a, b)
	case "!=":
		return !equal(a, b)
	case "in":
		return contains(b, a)
	case "not in":
		return !contains(b, a)
	case "<":
		return compare(a, b) < 0
	case "<=":
		return compare(a, b) <= 0
	case ">":
		return compare(a, b) > 0
	}
	return compare(a, b) >= 0
}

func equal(a, b any) bool {
	switch a := a.(type) {
	case undefined:
		return is[undefined](b)
	case string, markup:
		y, ok := asString(b)
		return ok && needString(a) == y
	case bool, int, bigInt, float64:
		y, ok := asFloat(b)
		return ok && needFloat(a) == y
	case []any, tuple:
		y, ok := asSequence(b)
		return ok && is[tuple](a) == is[tuple](b) && slices.EqualFunc(iterate(a), y, equal)
	case *Dict:
		other, ok := b.(*Dict)
		return ok && len(a.keys) == len(other.keys) && !slices.ContainsFunc(a.keys, func(key any) bool {
			x, _ := a.Get(key)
			y, found := other.Get(key)
			return !found || !equal(x, y)
		})
	case function, generator:
		return false
	}
	return a == b
}

func compare(a, b any) int {
	if text, ok := asString(a); ok {
		return strings.Compare(text, needString(b))
	}
	if items, ok := asSequence(a); ok {
		return slices.CompareFunc(items, iterate(b), compare)
	}
	return cmp.Compare(needFloat(a), needFloat(b))
}

func contains(container, item any) bool {
	if text, ok := asString(container); ok {
		return strings.Contains(text, needString(item))
	}
	if d, ok := container.(*Dict); ok {
		_, found := d.Get(item)
		return found
	}
	return slices.ContainsFunc(iterate(container), func(other any) bool { return equal(item, other) })
}

// getAttribute is object.name, which prefers a method to an item: schema.items is the dict's method.
func getAttribute(object any, name string) any {
	if m := method(object, name); m != nil {
		return m
	}
	return getItem(object, name)
}

// getItem is object[key], which prefers an item.
func getItem(object, key any) any {
	name, named := asString(key)
	switch object := object.(type) {
	case undefined:
		panic(wrongType("", object))
	case *namespace:
		if value, ok := object.fields.Get(name); ok {
			return value
		}
	case *loopState:
		return object.attribute(name)
	case *Dict:
		if !is[[]any](key) && !is[*Dict](key) {
			if value, ok := object.Get(key); ok {
				return value
			}
		}
	case string, markup, []any, tuple:
		if index, ok := asInt(key); ok {
			items := iterate(object)
			if index < 0 {
				index += len(items)
			}
			if index >= 0 && index < len(items) {
				return items[index]
			}
		}
	}
	if m := method(object, name); named && m != nil {
		return m
	}
	return undefined(str(key))
}

// has reports whether the loop has n items. Its filter sees an item only then, so it can depend on what earlier passes set.
func (l *loopState) has(n int) bool {
	for len(l.items) < n && len(l.rest) > 0 {
		item := l.rest[0]
		if l.rest = l.rest[1:]; l.keep == nil || l.keep(item) {
			l.items = append(l.items, item)
		}
	}
	return len(l.items) >= n
}

func (l *loopState) attribute(name string) any {
	switch name {
	case "length", "revindex", "revindex0":
		l.has(len(l.items) + len(l.rest))
	case "last", "nextitem":
		l.has(l.index + 2)
	}
	left := len(l.items) - l.index
	switch {
	case name == "index0":
		return l.index
	case name == "index":
		return l.index + 1
	case name == "revindex0":
		return left - 1
	case name == "revindex":
		return left
	case name == "first":
		return l.index == 0
	case name == "last":
		return left == 1
	case name == "length":
		return len(l.items)
	case name == "previtem" && l.index > 0:
		return l.items[l.index-1]
	case name == "nextitem" && left > 1:
		return l.items[l.index+1]
	case name == "cycle":
		return function(func(a arguments) any { return a.required(l.index%max(len(a.positional), 1), "value") })
	}
	return undefined("loop." + name)
}

func getSlice(object, start, stop, step any) any {
	if text, ok := asString(object); ok {
		return string(slice([]rune(text), start, stop, step))
	}
	items, ok := asSequence(object)
	if !ok {
		panic(wrongType("a list or a string to slice", object))
	}
	if is[tuple](object) {
		return tuple(slice(items, start, stop, step))
	}
	return slice(items, start, stop, step)
}

func slice[T any](items []T, start, stop, step any) []T {
	stride := 1
	if step != nil {
		stride = max(min(needInt(step), math.MaxInt32), math.MinInt32)
	}
	if stride == 0 {
		panic(fail("a slice's step cannot be zero"))
	}
	first, last := 0, len(items)
	if stride < 0 {
		first, last = len(items)-1, -1
	}
	bound := func(given any, fallback int) int {
		if given == nil {
			return fallback
		}
		n := needInt(given)
		if n < 0 {
			n += len(items)
		}
		return min(max(n, min(first, last)), max(first, last))
	}
	from, to := bound(start, first), bound(stop, last)
	if stride == 1 {
		return items[from:max(from, to)]
	}
	var picked []T
	for i := from; (to-i)*stride > 0; i += stride {
		picked = append(picked, items[i])
	}
	return picked
}
