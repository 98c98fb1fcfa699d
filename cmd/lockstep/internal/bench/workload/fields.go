package workload

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// fields hands out the values of a record one by one, so that what is left over can be named. It keeps the first error.
type fields struct {
	unread map[string]json.RawMessage
	err    error
}

// newFields leaves out the ignored keys and those that are null.
func newFields(values map[string]json.RawMessage, ignored []string) *fields {
	f := &fields{unread: make(map[string]json.RawMessage, len(values))}
	for key, value := range values {
		isIgnored := slices.ContainsFunc(ignored, func(other string) bool { return snakeCase(other) == snakeCase(key) })
		if !isIgnored && string(value) != "null" {
			f.unread[snakeCase(key)] = value
		}
	}
	return f
}

func (f *fields) fail(format string, args ...any) { f.err = cmp.Or(f.err, fmt.Errorf(format, args...)) }

// first returns the first of the keys that the record has, or nothing.
func (f *fields) first(keys ...string) string {
	if i := slices.IndexFunc(keys, func(key string) bool { return f.unread[key] != nil }); i >= 0 {
		return keys[i]
	}
	return ""
}

// take decodes the first of the keys that the record has, and reports whether there was one.
func (f *fields) take(target any, keys ...string) bool {
	key := f.first(keys...)
	if key == "" {
		return false
	}
	err := json.Unmarshal(f.unread[key], target)
	if mismatch, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		f.fail("%q cannot be a JSON %s", strings.TrimSuffix(key+"."+mismatch.Field, "."), mismatch.Value)
	} else if err != nil {
		f.fail("%w", err)
	}
	delete(f.unread, key)
	return true
}

// number keeps every digit, since a seed has more than a float.
func (f *fields) number(key string) (value json.Number, found bool) {
	text := f.unread[key]
	if text != nil && json.Unmarshal(text, &value) != nil {
		f.fail("%q is %.40s; write it as a number, such as 0.5", key, text)
	}
	delete(f.unread, key)
	return value, text != nil
}

// thousands matches a number such as 1.000, which is a thousand in much of the world.
var thousands = regexp.MustCompile(`[1-9]\d*\.000\b`)

// count reads a number of tokens, or returns -1. Data frames write 30 as 30.0, and spreadsheets as "30".
func (f *fields) count(keys ...string) int {
	key := f.first(keys...)
	var text json.RawMessage
	if !f.take(&text, key) {
		return -1
	}
	n, err := strconv.ParseFloat(strings.Trim(string(text), `" `), 64)
	if err != nil || !(n >= 0 && n <= MaxTokens) || n != float64(int(n)) || thousands.Match(text) {
		f.fail("a length of %.40s in %q; it must be a whole number from 0 to %d", text, key, MaxTokens)
		return -1
	}
	return int(n)
}

// leftOver returns the keys that are not sent. It fails for one that seems to be about the request.
func (f *fields) leftOver() (unsent []string) {
	for _, key := range slices.Sorted(maps.Keys(f.unread)) {
		isOutranked := slices.Contains(inputLenKeys, key) || slices.Contains(outputLenKeys, key) || slices.Contains(textKeys, key)
		switch {
		case isLabel(key) || key == "n" && string(f.unread[key]) == "1":
		case !isOutranked && requestWord.MatchString(key):
			f.fail("%q cannot be sent; rename it, put it under \"extra\" to send it as it is, or pass --ignore-keys %[1]s", key)
		default:
			unsent = append(unsent, key)
		}
	}
	return unsent
}
