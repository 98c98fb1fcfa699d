package jinja

import (
	"fmt"
	"regexp"
	"strings"
	"time"
)

var globals = map[string]any{
	"range":           function(numberRange),
	"dict":            function(func(a arguments) any { return newDict(a) }),
	"namespace":       function(func(a arguments) any { return &namespace{*newDict(a)} }),
	"joiner":          function(joiner),
	"raise_exception": function(func(a arguments) any { panic(failure(str(a.required(0, "message")))) }),
	"strftime_now":    function(func(a arguments) any { return strftime(time.Now(), needString(a.required(0, "format"))) }),
}

const maxRange = 100_000 // as in Jinja's sandbox

func numberRange(a arguments) any {
	start, stop, step := 0, needInt(a.required(0, "stop")), needInt(a.optional(2, "step", 1))
	if len(a.positional) > 1 {
		start, stop = stop, needInt(a.positional[1])
	}
	if step == 0 {
		panic(fail("a range's step cannot be zero"))
	}
	var numbers []any
	for n := start; step > 0 && n < stop || step < 0 && n > stop; n += step {
		if numbers = append(numbers, n); len(numbers) > maxRange {
			panic(fail("a range has over %d items", maxRange))
		}
	}
	return numbers
}

func newDict(a arguments) *Dict {
	source := a.optional(0, "", tuple{})
	if other, ok := source.(*Dict); ok {
		source = other.pairs()
	}
	d := new(Dict)
	for _, pair := range iterate(source) {
		d.Set(getItem(pair, 0), getItem(pair, 1))
	}
	for key, value := range a.named.All {
		d.Set(key, value)
	}
	return d
}

func joiner(a arguments) any {
	var next any = ""
	return function(func(arguments) any {
		separator := next
		next = a.optional(0, "sep", ", ")
		return separator
	})
}

var (
	timeField   = regexp.MustCompile(`%-?.`)
	timeLayouts = map[byte]string{
		'Y': "2006", 'y': "06", 'm': "01", 'B': "January", 'b': "Jan", 'd': "02", 'e': "_2", 'j': "002",
		'A': "Monday", 'a': "Mon", 'H': "15", 'I': "03", 'M': "04", 'S': "05", 'p': "PM",
		'F': time.DateOnly, 'T': time.TimeOnly, 'R': "15:04", 'D': "01/02/06", 'c': time.ANSIC,
		'%': "%", 'z': "", 'Z': "", // Python's now() has no zone
	}
)

func strftime(now time.Time, format string) string {
	return timeField.ReplaceAllStringFunc(format, func(field string) string {
		verb := field[len(field)-1]
		if verb == 'f' {
			return fmt.Sprintf("%06d", now.Nanosecond()/1000)
		}
		layout, ok := timeLayouts[verb]
		if !ok {
			panic(fail("strftime_now: %q is not supported", field))
		}
		text := now.Format(layout)
		if field[1] == '-' && len(text) > 1 {
			return strings.TrimLeft(text[:len(text)-1], "0 ") + text[len(text)-1:]
		}
		return text
	})
}
