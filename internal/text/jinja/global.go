package jinja

import (
	"errors"
	"fmt"
	"regexp"
	"strings"
	"time"
)

var globals = map[string]any{
	"range":           &function{call: numberRange},
	"dict":            &function{call: func(b *Budget, a arguments) any { return newDict(b, a) }},
	"namespace":       &function{call: func(b *Budget, a arguments) any { return &namespace{*newDict(b, a)} }},
	"joiner":          &function{call: joiner},
	"raise_exception": &function{call: raise},
	"strftime_now":    &function{call: strftimeNow},
}

func raise(b *Budget, a arguments) any { panic(failure{errors.New(str(b, a.required(0, "message")))}) }

const maxRange = 100_000 // Jinja's sandbox has the same limit.

func numberRange(b *Budget, a arguments) any {
	start, stop, step := 0, needInt(a.required(0, "stop")), needInt(a.optional(2, "step", 1))
	if len(a.positional) > 1 {
		start, stop = stop, needInt(a.positional[1])
	}
	if step == 0 {
		panic(fail("a range's step cannot be zero"))
	}
	count := 0
	for n := start; step > 0 && n < stop || step < 0 && n > stop; n += step {
		count++
		if count > maxRange {
			panic(fail("a range has over %d items", maxRange))
		}
	}
	b.spend(count / 2)
	b.reserve(count * boxBytes / 2)
	numbers := newList(b, count)
	for i := range numbers {
		numbers[i] = start + i*step
	}
	return numbers
}

func newDict(b *Budget, a arguments) *Dict {
	d := emptyDict(b)
	source := a.optional(0, "", tuple{})
	if other, ok := source.(*Dict); ok {
		source = other.pairs(b)
	}
	for _, pair := range iterate(b, source) {
		d.put(b, getItem(b, pair, 0), getItem(b, pair, 1))
	}
	for key, value := range a.named.All {
		d.put(b, key, value)
	}
	return d
}

func joiner(b *Budget, a arguments) any {
	separator := a.optional(0, "sep", ", ")
	var next any = ""
	return newFunction(b, separator, func(*Budget, arguments) any {
		current := next
		next = separator
		return current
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

func strftimeNow(b *Budget, a arguments) any {
	now := time.Now()
	return replaceMatches(b, timeField, needString(a.required(0, "format")), func(field string) string {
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
