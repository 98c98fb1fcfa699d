package jinja

var comparisonTests = map[string]string{
	"eq": "==", "equalto": "==", "==": "==", "ne": "!=", "!=": "!=", "in": "in",
	"lt": "<", "lessthan": "<", "<": "<", "le": "<=", "<=": "<=",
	"gt": ">", "greaterthan": ">", ">": ">", "ge": ">=", ">=": ">=",
}

func applyTest(b *Budget, name string, v any, a arguments) bool {
	b.touch(name)
	if operator, ok := comparisonTests[name]; ok {
		return holds(b, operator, v, a.required(0, "other"))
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
		return is[*function](v) || is[undefined](v)
	case "sameas":
		other := a.required(0, "other")
		return typeName(v) == typeName(other) && equal(b, v, other)
	case "odd", "even":
		return equal(b, arithmetic(b, "%", v, 2), 0) == (name == "even")
	case "divisibleby":
		return equal(b, arithmetic(b, "%", v, a.required(0, "num")), 0)
	case "lower":
		return str(b, v) == lower(b, str(b, v)) && str(b, v) != upper(b, str(b, v))
	case "upper":
		return str(b, v) == upper(b, str(b, v)) && str(b, v) != lower(b, str(b, v))
	}
	panic(fail("the test %.100q is not supported", name))
}
