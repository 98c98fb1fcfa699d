package jinja

import (
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"
)

func applyFilter(b *Budget, name string, v any, a arguments) any {
	b.descend() // The filter "map" applies another.
	defer b.ascend()
	if result, ok := textFilter(b, name, v, a); ok {
		return result
	}
	if result, ok := listFilter(b, name, v, a); ok {
		return result
	}
	switch name {
	case "default", "d":
		if is[undefined](v) || truthy(a.optional(1, "boolean", false)) && !truthy(v) {
			return a.optional(0, "default_value", "")
		}
		return v
	case "int":
		if f, ok := toNumber(b, v); ok && math.Abs(f) < 1<<63 {
			return int(f)
		}
		return a.optional(0, "default", 0)
	case "float":
		if f, ok := toNumber(b, v); ok {
			return f
		}
		return a.optional(0, "default", 0.0)
	case "abs":
		return arithmetic(b, "*", v, int(math.Copysign(1, needFloat(v))))
	case "round":
		b.spend(8 * stepsPerFormat)
		return round(v, a)
	}
	panic(fail("the filter %.100q is not supported", name))
}

var titleWord = regexp.MustCompile(`[^-\s({\[<]+`)

func textFilter(b *Budget, name string, v any, a arguments) (any, bool) {
	switch name {
	case "upper", "lower", "capitalize":
		return stringMethods[name](b, str(b, v), a), true
	case "replace":
		a.positional = copyList(b, a.positional)
		for i := range min(2, len(a.positional)) {
			a.positional[i] = str(b, a.positional[i])
		}
		return stringMethods[name](b, str(b, v), a), true
	case "trim":
		return stringMethods["strip"](b, str(b, v), a), true
	case "title":
		return capitalizeWords(b, titleWord, str(b, v)), true
	case "string":
		if is[markup](v) {
			return v, true
		}
		return str(b, v), true
	case "safe":
		return markup(str(b, v)), true
	case "escape", "e":
		return escape(b, v), true
	case "format":
		return percentFormat(b, str(b, v), tuple(a.positional)), true
	case "indent":
		return indent(b, needString(v), a), true
	case "tojson":
		return toJSON(b, v, a), true
	}
	return nil, false
}

func listFilter(b *Budget, name string, v any, a arguments) (any, bool) {
	switch name {
	case "length", "count":
		if text, ok := asString(v); ok {
			b.scan(text)
			return utf8.RuneCountInString(text), true
		}
		return len(iterate(b, v)), true
	case "list":
		return iterate(b, v), true
	case "first":
		return getItem(b, indexable(b, v), 0), true
	case "last":
		return getItem(b, indexable(b, v), -1), true
	case "reverse":
		if text, ok := asString(v); ok {
			return reverse(b, text), true
		}
		return generator(slice(b, iterate(b, v), nil, nil, -1)), true
	case "items":
		if is[undefined](v) {
			return generator{}, true
		}
		return generator(needDict(v).pairs(b)), true
	case "join":
		items := mapItems(b, iterate(b, v), getter(b, a.optional(1, "attribute", nil)))
		return join(b, items, str(b, a.optional(0, "d", "")), func(item any) string { return str(b, item) }), true
	case "map":
		return mapFilter(b, v, a), true
	case "select", "reject":
		return pick(b, v, nil, a, name == "select"), true
	case "selectattr", "rejectattr":
		return pick(b, v, a.required(0, "attribute"), a.from(1), name == "selectattr"), true
	case "sort":
		key := sortKey(b, a.optional(1, "case_sensitive", false), a.optional(2, "attribute", nil))
		return sorted(b, iterate(b, v), key, truthy(a.optional(0, "reverse", false))), true
	case "dictsort":
		key := sortKey(b, a.optional(0, "case_sensitive", false), a.optional(1, "by", "key") == "value")
		return sorted(b, needDict(v).pairs(b), key, truthy(a.optional(2, "reverse", false))), true
	case "min", "max":
		key := sortKey(b, a.optional(0, "case_sensitive", false), a.optional(1, "attribute", nil))
		return getItem(b, sorted(b, iterate(b, v), key, name == "max"), 0), true
	case "unique":
		return unique(b, v, sortKey(b, a.optional(0, "case_sensitive", false), a.optional(1, "attribute", nil))), true
	case "sum":
		total := a.optional(1, "start", 0)
		for _, item := range mapItems(b, iterate(b, v), getter(b, a.optional(0, "attribute", nil))) {
			total = operate(b, "+", total, item)
		}
		return total, true
	}
	return nil, false
}

// indexable leaves a string whole, since a list of its characters takes many times its memory.
func indexable(b *Budget, v any) any {
	if text, ok := asString(v); ok {
		return text
	}
	return iterate(b, v)
}

var htmlEscaper = strings.NewReplacer("&", "&amp;", "<", "&lt;", ">", "&gt;", `"`, "&#34;", "'", "&#39;")

func escape(b *Budget, v any) markup {
	if m, ok := v.(markup); ok {
		return m
	}
	text := str(b, v)
	b.scan(text)
	out := buffer{budget: b}
	_, _ = htmlEscaper.WriteString(&out, text) // A buffer returns no error.
	return markup(out.String())
}

func toNumber(b *Budget, v any) (float64, bool) {
	if text, ok := asString(v); ok {
		b.spend(stepsPerFormat + len(text))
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
func padding(b *Budget, width any) string {
	if text, ok := asString(width); ok {
		return text
	}
	return needString(operate(b, "*", " ", width))
}

func indent(b *Budget, text string, a arguments) string {
	pad := padding(b, a.optional(0, "width", 4))
	first, blank := truthy(a.optional(1, "first", false)), truthy(a.optional(2, "blank", false))
	out := buffer{budget: b}
	started := false
	for line := range splitLines(b, concatenate(b, text, "\n")) {
		if started {
			out.write("\n")
		}
		if !started && first || started && (line != "" || blank) {
			out.write(pad)
		}
		out.write(line)
		started = true
	}
	return out.String()
}

// getter follows a path such as "function.name", or an index. Without one it returns the item.
func getter(b *Budget, path any) func(any) any {
	var steps []any
	if text, ok := asString(path); ok {
		b.scan(text)
		steps = copyParts(b, text, strings.SplitSeq(text, "."))
		for i, step := range steps {
			if index, err := strconv.Atoi(needString(step)); err == nil {
				steps[i] = index
			}
		}
	} else if path != nil {
		steps = []any{path}
	}
	return func(item any) any {
		for _, step := range steps {
			item = getItem(b, item, step)
		}
		return item
	}
}

func mapFilter(b *Budget, v any, a arguments) generator {
	if !truthy(v) {
		return nil
	}
	if len(a.positional) > 0 {
		return mapItems(b, iterate(b, v), func(item any) any { return applyFilter(b, needString(a.positional[0]), item, a.from(1)) })
	}
	get, fallback := getter(b, a.required(0, "attribute")), a.optional(0, "default", nil)
	return mapItems(b, iterate(b, v), func(item any) any {
		if item = get(item); is[undefined](item) && fallback != nil {
			return fallback
		}
		return item
	})
}

func pick(b *Budget, v, path any, a arguments, wanted bool) generator {
	if !truthy(v) {
		return nil
	}
	get := getter(b, path)
	return keepItems(b, iterate(b, v), func(item any) bool {
		defer b.leave(b.enter())
		if len(a.positional) == 0 {
			return truthy(get(item)) == wanted
		}
		return applyTest(b, needString(a.positional[0]), get(item), a.from(1)) == wanted
	})
}

func sortKey(b *Budget, caseSensitive, path any) func(any) any {
	get := getter(b, path)
	return func(item any) any {
		item = get(item)
		if text, ok := asString(item); ok && !truthy(caseSensitive) {
			b.scan(text)
			b.reserve(2 * len(text))
			return strings.ToLower(text)
		}
		return item
	}
}

func sorted(b *Budget, items []any, key func(any) any, descending bool) []any {
	if len(items) < 2 {
		return items
	}
	type keyed struct {
		key any
		at  int
	}
	b.reserve(2 * itemBytes * len(items))
	order := make([]keyed, len(items))
	for i, item := range items {
		order[i] = keyed{key(item), i}
	}
	slices.SortStableFunc(order, func(x, y keyed) int {
		b.spend(2)
		if descending {
			return compare(b, y.key, x.key)
		}
		return compare(b, x.key, y.key)
	})
	list := newList(b, len(items))
	for i, item := range order {
		list[i] = items[item.at]
	}
	return list
}

func unique(b *Budget, v any, key func(any) any) generator {
	var seen Dict
	return keepItems(b, iterate(b, v), func(item any) bool {
		k := key(item)
		if _, repeated := seen.get(b, k); repeated {
			return false
		}
		seen.put(b, k, nil)
		return true
	})
}
