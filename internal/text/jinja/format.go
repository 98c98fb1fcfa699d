package jinja

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"
)

var (
	percentField = regexp.MustCompile(`%[-+ 0#]*\d*(?:\.\d+)?.`)
	braceField   = regexp.MustCompile(`\{\{|\}\}|\{[^{}]*\}`)
)

// percentFormat is Python's format % operand.
func percentFormat(b *Budget, format string, operand any) string {
	values, ok := operand.(tuple)
	if !ok {
		values = tuple{operand}
	}
	return replaceMatches(b, percentField, format, func(field string) string {
		flags, verb := field[:len(field)-1], field[len(field)-1]
		if verb == '%' {
			return "%"
		}
		value := arguments{positional: values}.required(0, field)
		values = values[1:]
		reservePadding(b, flags)
		switch verb {
		case 's':
			return formatText(b, flags, str(b, value))
		case 'r':
			return formatText(b, flags, repr(b, value))
		case 'd', 'x', 'X':
			return fmt.Sprintf(field, int(needFloat(value)))
		case 'f', 'e':
			b.spend(64 * stepsPerFormat) // A float can have hundreds of exact digits.
			return fmt.Sprintf(field, needFloat(value))
		}
		panic(fail("the format %.100q is not supported", field))
	})
}

// reservePadding pays for the width and the precision in a field's flags.
func reservePadding(b *Budget, flags string) {
	for digits := range strings.SplitSeq(strings.TrimLeft(flags, "%-+ 0#"), ".") {
		width, _ := strconv.ParseInt(digits, 10, 32) // No digits give 0, and too many give the largest value.
		b.reserve(3 * int(width))
		b.spend(int(width) / bytesScannedPerStep)
	}
}

func formatText(b *Budget, flags, text string) string {
	b.scan(text)
	b.reserve(2 * len(text))
	return fmt.Sprintf(flags+"s", text)
}

// braceFormat is Python's str.format.
func braceFormat(b *Budget, format string, a arguments) any {
	next := 0
	return replaceMatches(b, braceField, format, func(field string) string {
		if field == "{{" || field == "}}" {
			return field[:1]
		}
		name := field[1 : len(field)-1]
		if strings.ContainsAny(name, ":!.[") {
			panic(fail("the format %.100q is not supported", field))
		}
		position, err := strconv.ParseUint(name, 10, 16)
		switch {
		case name == "":
			next++
			return str(b, a.required(next-1, field))
		case err != nil:
			return str(b, a.required(len(a.positional), name))
		}
		return str(b, a.required(int(position), field))
	})
}
