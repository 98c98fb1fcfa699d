package jinja

import (
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"
)

func applyFilter(name string, v any, a arguments) any {
	if result, ok := textFilter(name, v, a); ok {
		return result
	}
	if result, ok := listFilter(name, v, a); ok {
		return result
	}
	switch name {
	case "default", "d":
		if is[undefined](v) || truthy(a.optional(1, "boolean", false)) && !truthy(v) {
			return a.optional(0, "default_value", "")
		}
		return v
	case "int":
		if f, ok := toNumber(v); ok && math.Abs(f) < 1<<63 {
			return int(f)
		}
		return a.optional(0, "default", 0)
	case "float":
		if f, ok := toNumber(v); ok {
			return f
		}
		return a.optional(0, "default", 0.0)
	case "abs":
		return arithmetic("*", v, int(math.Copysign(1, needFloat(v))))
	case "round":
		return round(v, a)
	}
	panic(fail("the filter %q is not supported", name))
}

var titleWord = regexp.MustCompile(`[^-\s({\[<]+`)

func textFilter(name string, v any, a arguments) (any, bool) {
	switch name {
	case "upper", "lower", "capitalize":
		return stringMethods[name](str(v), a), true
	case "replace":
		a.positional = slices.Concat(anys(mapped(a.positional[:min(2, len(a.positional))], str)), a.from(2).positional)
		return stringMethods[name](str(v), a), true
	case "trim":
		return stringMethods["strip"](str(v), a), true
	case "title":
		return titleWord.ReplaceAllStringFunc(str(v), capitalize), true
	case "string":
		if is[markup](v) {
			return v, true
		}
		return str(v), true
	case "safe":
		return markup(str(v)), true
	case "escape", "e":
		return escape(v), true
	case "format":
		return percentFormat(str(v), tuple(a.positional)), true
	case "indent":
		return indent(needString(v), a), true
	case "tojson":
		return toJSON(v, a), true
	}
	return nil, false
}

func listFilter(name string, v any, a arguments) (any, bool) {
	switch name {
	case "length", "count":
		if text, ok := asString(v); ok {
			return utf8.RuneCountInString(text), true
		}
		return len(iterate(v)), true
	case "list":
		return iterate(v), true
	case "first":
		return getItem(iterate(v), 0), true
	case "last":
		return getItem(iterate(v), -1), true
	case "reverse":
		if text, ok := asString(v); ok {
			return reverse(text), true
		}
		return generator(slice(iterate(v), nil, nil, -1)), true
	case "items":
		if is[undefined](v) {
			return generator{}, true
		}
		return generator(needDict(v).pairs()), true
	case "join":
		items := mapped(iterate(v), getter(a.optional(1, "attribute", nil)))
		return strings.Join(mapped(items, str), str(a.optional(0, "d", ""))), true
	case "map":
		return mapFilter(v, a), true
	case "select", "reject":
		return pick(v, nil, a, name == "select"), true
	case "selectattr", "rejectattr":
		return pick(v, a.required(0, "attribute"), a.from(1), name == "selectattr"), true
	case "sort":
		key := sortKey(a.optional(1, "case_sensitive", false), a.optional(2, "attribute", nil))
		return sorted(iterate(v), key, truthy(a.optional(0, "reverse", false))), true
	case "dictsort":
		key := sortKey(a.optional(0, "case_sensitive", false), a.optional(1, "by", "key") == "value")
		return sorted(needDict(v).pairs(), key, truthy(a.optional(2, "reverse", false))), true
	case "min", "max":
		key := sortKey(a.optional(0, "case_sensitive", false), a.optional(1, "attribute", nil))
		return getItem(sorted(iterate(v), key, name == "max"), 0), true
	case "unique":
		return unique(v, sortKey(a.optional(0, "case_sensitive", false), a.optional(1, "attribute", nil))), true
	case "sum":
		total := a.optional(1, "start", 0)
		for _, item := range mapped(iterate(v), getter(a.optional(0, "attribute", nil))) {
			total = operate("+", total, item)
		}
		return total, true
	}
	return nil, false
}

var htmlEscaper = strings.NewReplacer("&", "&amp;", "<", "&lt;", ">", "&gt;", `"`, "&#34;", "'", "&#39;")

func escape(v any) markup {
	if m, ok := v.(markup); ok {
		return m
	}
	return markup(htmlEscaper.Replace(str(v)))
}

func toNumber(v any) (float64, bool) {
	if text, ok := asString(v); ok {
		f, err := strconv.ParseFloat(strings.TrimSpace(text), 64)
		return f, err == nil
	}
	if is[undefined](v) {
		panic(wrongType("", v))
	}
	return asFloat(v)
}

func round(v any, a arguments) any {
	digits := max(needInt(a.optional(0, "precision", 0)), 0)
	f, scale := needFloat(v), math.Pow10(digits)
	switch how := a.optional(1, "method", "common"); {
	case how == "ceil":
		return math.Ceil(f*scale) / scale
	case how == "floor":
		return math.Floor(f*scale) / scale
	case !is[float64](v):
		return v
	}
	f, _ = strconv.ParseFloat(strconv.FormatFloat(f, 'f', min(digits, 30), 64), 64)
	return f
}

// padding reads an indent, which is a string or a number of spaces.
func padding(width any) string {
	if text, ok := asString(width); ok {
		return text
	}
	return needString(operate("*", " ", width))
}

func indent(text string, a arguments) string {
	pad := padding(a.optional(0, "width", 4))
	first, blank := truthy(a.optional(1, "first", false)), truthy(a.optional(2, "blank", false))
	lines := splitLines(text + "\n")
	for i, line := range lines {
		if i == 0 && first || i > 0 && (line != "" || blank) {
			lines[i] = pad + line
		}
	}
	return strings.Join(lines, "\n")
}

// getter follows a path such as "function.name", or an index. Without one it returns the item.
func getter(path any) func(any) any {
	var steps []any
	if text, ok := asString(path); ok {
		steps = mapped(strings.Split(text, "."), func(step string) any {
			if index, err := strconv.Atoi(step); err == nil {
				return index
			}
			return step
		})
	} else if path != nil {
		steps = []any{path}
	}
	return func(item any) any {
		for _, step := range steps {
			item = getItem(item, step)
		}
		return item
	}
}

func mapFilter(v any, a arguments) generator {
	if !truthy(v) {
		return nil
	}
	if len(a.positional) > 0 {
		return mapped(iterate(v), func(item any) any { return applyFilter(needString(a.positional[0]), item, a.from(1)) })
	}
	get, fallback := getter(a.required(0, "attribute")), a.optional(0, "default", nil)
	return mapped(iterate(v), func(item any) any {
		if item = get(item); is[undefined](item) && fallback != nil {
			return fallback
		}
		return item
	})
}

func pick(v, path any, a arguments, wanted bool) generator {
	if !truthy(v) {
		return nil
	}
	get := getter(path)
	return slices.DeleteFunc(slices.Clone(iterate(v)), func(item any) bool {
		if len(a.positional) == 0 {
			return truthy(get(item)) != wanted
		}
		return applyTest(needString(a.positional[0]), get(item), a.from(1)) != wanted
	})
}

func sortKey(caseSensitive, path any) func(any) any {
	get := getter(path)
	return func(item any) any {
		item = get(item)
		if text, ok := asString(item); ok && !truthy(caseSensitive) {
			return strings.ToLower(text)
		}
		return item
	}
}

func sorted(items []any, key func(any) any, descending bool) []any {
	return slices.SortedStableFunc(slices.Values(items), func(a, b any) int {
		if descending {
			a, b = b, a
		}
		return compare(key(a), key(b))
	})
}

func unique(v any, key func(any) any) generator {
	var seen Dict
	return slices.DeleteFunc(slices.Clone(iterate(v)), func(item any) bool {
		_, repeated := seen.Get(key(item))
		seen.Set(key(item), nil)
		return repeated
	})
}

var comparisonTests = map[string]string{
	"eq": "==", "equalto": "==", "==": "==", "ne": "!=", "!=": "!=", "in": "in",
	"lt": "<", "lessthan": "<", "<": "<", "le": "<=", "<=": "<=",
	"gt": ">", "greaterthan": ">", ">": ">", "ge": ">=", ">=": ">=",
}

func applyTest(name string, v any, a arguments) bool {
	if operator, ok := comparisonTests[name]; ok {
		return holds(operator, v, a.required(0, "other"))
	}
	_, isText := asString(v)
	_, isNumber := asFloat(v)
	switch name {
	case "defined", "undefined":
		return is[undefined](v) == (name == "undefined")
	case "none":
		return v == nil
	case "true", "false":
		return v == (name == "true")
	case "boolean":
		return is[bool](v)
	case "integer":
		return is[int](v) || is[bigInt](v)
	case "float":
		return is[float64](v)
	case "number":
		return isNumber
	case "string":
		return isText
	case "mapping":
		return is[*Dict](v)
	case "sequence", "iterable":
		return isText || is[[]any](v) || is[tuple](v) || is[*Dict](v) || is[undefined](v) ||
			name == "iterable" && is[generator](v)
	case "callable":
		return is[function](v) || is[undefined](v)
	case "sameas":
		other := a.required(0, "other")
		return typeName(v) == typeName(other) && equal(v, other)
	case "odd", "even":
		return equal(arithmetic("%", v, 2), 0) == (name == "even")
	case "divisibleby":
		return equal(arithmetic("%", v, a.required(0, "num")), 0)
	case "lower":
		return str(v) == lower(str(v)) && str(v) != upper(str(v))
	case "upper":
		return str(v) == upper(str(v)) && str(v) != lower(str(v))
	}
	panic(fail("the test %q is not supported", name))
}
