package jinja

import (
	"cmp"
	"math"
	"reflect"
	"strconv"
	"strings"
	"unicode/utf8"
)

// getAttribute is object.name, which prefers a method to an item: schema.items is the dict's method.
func getAttribute(b *Budget, object any, name string) any {
	if m := method(b, object, name); m != nil {
		return m
	}
	return getItem(b, object, name)
}

// getItem is object[key], which prefers an item.
func getItem(b *Budget, object, key any) any {
	b.spend(1)
	name, named := asString(key)
	index, indexed := asInt(key)
	switch object := object.(type) {
	case undefined:
		panic(wrongType("", object))
	case *namespace:
		if value, ok := object.fields.get(b, name); ok {
			return value
		}
	case *loopState:
		return object.attribute(name)
	case *Dict:
		if !is[[]any](key) && !is[*Dict](key) {
			if value, ok := object.get(b, key); ok {
				return value
			}
		}
	case string, markup:
		if indexed {
			return characterAt(b, needString(object), index)
		}
	case []any, tuple:
		items := iterate(b, object)
		if indexed && index >= -len(items) && index < len(items) {
			return items[(index+len(items))%len(items)]
		}
	}
	if named {
		if m := method(b, object, name); m != nil {
			return m
		}
	}
	return missing(b, str(b, key))
}

// missing returns the value of a name that was not found. Only an error message shows the name, so its start is enough.
func missing(b *Budget, name string) undefined {
	name = name[:min(len(name), maxNameBytes)]
	b.reserve(boxBytes + len(name))
	return undefined(strings.Clone(name))
}

func characterAt(b *Budget, text string, index int) any {
	b.scan(text)
	skip := index
	if index < 0 {
		skip += utf8.RuneCountInString(text)
	}
	for character := range strings.SplitSeq(text, "") {
		if skip == 0 {
			return copyPart(b, text, character)
		}
		if skip < 0 {
			break
		}
		b.spend(1)
		skip--
	}
	return missing(b, strconv.Itoa(index))
}

func getSlice(b *Budget, object, start, stop, step any) any {
	if text, ok := asString(object); ok {
		return sliceText(b, text, start, stop, step)
	}
	items, ok := asSequence(object)
	if !ok {
		panic(wrongType("a list or a string to slice", object))
	}
	if is[tuple](object) {
		return tuple(slice(b, items, start, stop, step))
	}
	return slice(b, items, start, stop, step)
}

func sliceText(b *Budget, text string, start, stop, step any) string {
	b.scan(text)
	b.reserve(5 * len(text))
	return string(slice(b, []rune(text), start, stop, step))
}

func slice[T any](b *Budget, items []T, start, stop, step any) []T {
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
	count := 0
	if (to-from)*stride > 0 {
		count = (to-from-cmp.Compare(stride, 0))/stride + 1
	}
	b.reserve(listBytes + count*int(reflect.TypeFor[T]().Size()))
	picked := make([]T, count)
	for i := range picked {
		picked[i] = items[from+i*stride]
	}
	return picked
}
