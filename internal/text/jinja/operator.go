package jinja

import (
	"cmp"
	"math"
	"slices"
	"strings"
)

func operate(b *Budget, operator string, left, right any) any {
	text, isText := asString(left)
	items, isSequence := asSequence(left)
	switch {
	case operator == "~":
		return concatenate(b, str(b, left), str(b, right))
	case operator == "+" && isText:
		if more := needString(right); !is[markup](left) && !is[markup](right) {
			return concatenate(b, text, more)
		}
		return markup(concatenate(b, string(escape(b, left)), string(escape(b, right))))
	case operator == "+" && is[[]any](left) && is[[]any](right):
		return concatenateLists(b, items, iterate(b, right))
	case operator == "+" && is[tuple](left) && is[tuple](right):
		return tuple(concatenateLists(b, items, iterate(b, right)))
	case operator == "*" && isText:
		return strings.Repeat(text, repeatCount(b, right, len(text)))
	case operator == "*" && isSequence:
		return slices.Repeat(items, repeatCount(b, right, len(items)*itemBytes))
	case operator == "*" && is[int](left) && (is[string](right) || is[[]any](right)):
		return operate(b, "*", right, left)
	case operator == "%" && isText:
		return percentFormat(b, text, right)
	}
	return arithmetic(b, operator, left, right)
}

func concatenate(b *Budget, left, right string) string {
	b.reserve(boxBytes + len(left) + len(right))
	return left + right
}

func concatenateLists(b *Budget, left, right []any) []any {
	list := newList(b, len(left)+len(right))
	copy(list, left)
	copy(list[len(left):], right)
	return list
}

// repeatCount reads a number of copies, and pays for them. The cap only keeps the product from overflowing.
func repeatCount(b *Budget, count any, bytesEach int) int {
	n := min(max(needInt(count), 0), b.memoryLimit/max(bytesEach, 1)+1)
	b.reserve(listBytes + n*bytesEach)
	return n
}

func arithmetic(b *Budget, operator string, left, right any) any {
	b.reserve(boxBytes)
	x, y := needFloat(left), needFloat(right)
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
		b.spend(1 + max(math.Ilogb(x), 0)%2048/2) // Mod takes a round for each bit of the quotient.
		if result = math.Mod(x, y); result != 0 && (result < 0) != (y < 0) {
			result += y
		}
	case "**":
		result = math.Pow(x, y)
	}
	if is[float64](left) || is[float64](right) || operator == "**" && y < 0 {
		return result
	}
	if max(math.Abs(x), math.Abs(y), math.Abs(result)) >= 1<<53 {
		panic(fail("arithmetic on integers of over 53 bits is not supported"))
	}
	return int(result)
}

func holds(b *Budget, operator string, left, right any) bool {
	switch operator {
	case "==":
		return equal(b, left, right)
	case "!=":
		return !equal(b, left, right)
	case "in":
		return contains(b, right, left)
	case "not in":
		return !contains(b, right, left)
	case "<":
		return compare(b, left, right) < 0
	case "<=":
		return compare(b, left, right) <= 0
	case ">":
		return compare(b, left, right) > 0
	}
	return compare(b, left, right) >= 0
}

func equal(b *Budget, left, right any) bool {
	b.spend(1)
	switch left := left.(type) {
	case undefined:
		return is[undefined](right)
	case string, markup:
		text := needString(left)
		other, ok := asString(right)
		if !ok || len(text) != len(other) {
			return false
		}
		b.touch(text)
		return text == other
	case bool, int, bigInt, float64:
		other, ok := asFloat(right)
		return ok && needFloat(left) == other
	case []any, tuple:
		other, ok := asSequence(right)
		return ok && is[tuple](left) == is[tuple](right) && equalLists(b, iterate(b, left), other)
	case *Dict:
		other, ok := right.(*Dict)
		return ok && equalDicts(b, left, other)
	case *function, generator:
		return false
	}
	return left == right
}

func equalLists(b *Budget, left, right []any) bool {
	b.descend()
	defer b.ascend()
	return slices.EqualFunc(left, right, func(x, y any) bool { return equal(b, x, y) })
}

func equalDicts(b *Budget, left, right *Dict) bool {
	b.descend()
	defer b.ascend()
	if len(left.keys) != len(right.keys) {
		return false
	}
	for key, value := range left.All {
		if other, found := right.get(b, key); !found || !equal(b, value, other) {
			return false
		}
	}
	return true
}

func compare(b *Budget, left, right any) int {
	b.descend()
	defer b.ascend()
	if text, ok := asString(left); ok {
		b.touch(text)
		return strings.Compare(text, needString(right))
	}
	if items, ok := asSequence(left); ok {
		return slices.CompareFunc(items, iterate(b, right), func(x, y any) int { return compare(b, x, y) })
	}
	return cmp.Compare(needFloat(left), needFloat(right))
}

func contains(b *Budget, container, item any) bool {
	if text, ok := asString(container); ok {
		b.scan(text)
		return strings.Contains(text, needString(item))
	}
	if d, ok := container.(*Dict); ok {
		_, found := d.get(b, item)
		return found
	}
	return slices.ContainsFunc(iterate(b, container), func(other any) bool { return equal(b, item, other) })
}
