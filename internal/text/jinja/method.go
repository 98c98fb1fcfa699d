package jinja

import (
	"slices"
)

// method returns a method bound to its object, or nil.
func method(b *Budget, object any, name string) *function {
	if len(name) > maxNameBytes {
		return nil
	}
	switch typed := object.(type) {
	case string, markup:
		if m := stringMethods[name]; m != nil {
			return newFunction(b, object, func(b *Budget, a arguments) any { return m(b, needString(object), a) })
		}
	case *Dict:
		if m := dictMethods[name]; m != nil {
			return newFunction(b, object, func(b *Budget, a arguments) any { return m(b, typed, a) })
		}
	case []any, tuple:
		if m := listMethods[name]; m != nil {
			return newFunction(b, object, func(b *Budget, a arguments) any {
				return m(b, iterate(b, object), a.required(0, "value"))
			})
		}
	}
	return nil
}

var dictMethods = map[string]func(*Budget, *Dict, arguments) any{
	"items":  func(b *Budget, d *Dict, _ arguments) any { return d.pairs(b) },
	"keys":   func(_ *Budget, d *Dict, _ arguments) any { return d.keys },
	"values": func(_ *Budget, d *Dict, _ arguments) any { return d.values },
	"copy":   func(_ *Budget, d *Dict, _ arguments) any { return d },
	"get": func(b *Budget, d *Dict, a arguments) any {
		if value, ok := d.get(b, a.required(0, "key")); ok {
			return value
		}
		return a.optional(1, "default", nil)
	},
}

var listMethods = map[string]func(b *Budget, items []any, value any) any{
	"count": func(b *Budget, items []any, value any) any {
		return len(keepItems(b, items, func(item any) bool { return equal(b, item, value) }))
	},
	"index": func(b *Budget, items []any, value any) any {
		return found(slices.IndexFunc(items, func(item any) bool { return equal(b, item, value) }))
	},
}

func found(index int) int {
	if index < 0 {
		panic(fail("index: the value is not there"))
	}
	return index
}
