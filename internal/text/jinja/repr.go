package jinja

import (
	"fmt"
	"math"
	"strconv"
	"strings"
	"unicode"
)

// stepsPerFormat is the work of formatting one number or escape.
const stepsPerFormat = 8

// str is Python's str.
func str(b *Budget, v any) string {
	if s, ok := asString(v); ok || is[undefined](v) {
		return s
	}
	return repr(b, v)
}

// repr is Python's repr.
func repr(b *Budget, v any) string {
	out := buffer{budget: b}
	writeRepr(&out, v)
	return out.String()
}

func writeRepr(out *buffer, v any) {
	out.budget.descend()
	defer out.budget.ascend()
	switch v := v.(type) {
	case string, markup:
		writeQuoted(out, needString(v))
	case []any:
		writeReprs(out, "[", v, "]")
	case tuple:
		if len(v) == 1 {
			writeReprs(out, "(", v, ",)")
		} else {
			writeReprs(out, "(", v, ")")
		}
	case *Dict:
		out.write("{")
		for i, key := range v.keys {
			if i > 0 {
				out.write(", ")
			}
			writeRepr(out, key)
			out.write(": ")
			writeRepr(out, v.values[i])
		}
		out.write("}")
	default:
		out.budget.spend(stepsPerFormat)
		out.write(formatScalar(v))
	}
}

func writeReprs(out *buffer, opening string, items []any, closing string) {
	out.write(opening)
	for i, item := range items {
		if i > 0 {
			out.write(", ")
		}
		writeRepr(out, item)
	}
	out.write(closing)
}

func formatScalar(v any) string {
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
	case int:
		return strconv.Itoa(v)
	case bigInt:
		return v.digits
	case float64:
		return formatFloat(v)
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

func writeQuoted(out *buffer, s string) {
	mark := '\''
	if strings.Contains(s, "'") && !strings.Contains(s, `"`) {
		mark = '"'
	}
	out.write(string(mark))
	for _, r := range s {
		switch {
		case r == mark || r == '\\':
			out.write(`\` + string(r))
		case unicode.IsPrint(r):
			out.write(string(r))
		case r < 0x100 && !strings.ContainsRune("\t\n\r", r):
			out.budget.spend(stepsPerFormat)
			fmt.Fprintf(out, `\x%02x`, r)
		default:
			out.budget.spend(stepsPerFormat)
			out.write(strings.Trim(strconv.QuoteRuneToASCII(r), "'"))
		}
	}
	out.write(string(mark))
}
