package field

import (
	"encoding/json"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/tidwall/gjson"
)

// Value is one place in a request. A null counts as absent, since clients send it for a field left unset.
type Value struct {
	path  string
	json  gjson.Result
	first *error // shared by the whole request
}

// Err is the first mistake found anywhere in the request, an *Error, or nil.
func (v Value) Err() error { return *v.first }

// Refuse records a mistake. The message continues a sentence that starts with the value's name.
func (v Value) Refuse(format string, args ...any) {
	if *v.first == nil {
		*v.first = &Error{v.path, describe(v.path) + " " + fmt.Sprintf(format, args...)}
	}
}

// Name is the value's path within the request.
func (v Value) Name() string { return v.path }

// Present reports whether the request gives the value.
func (v Value) Present() bool { return v.json.Type != gjson.Null }

// IsString reports whether the value is a string.
func (v Value) IsString() bool { return v.json.Type == gjson.String }

// IsList reports whether the value is a list.
func (v Value) IsList() bool { return v.json.IsArray() }

// IsNumberList reports whether the value is a list that starts with a number.
func (v Value) IsNumberList() bool { return v.IsList() && v.json.Get("0").Type == gjson.Number }

// IsEmpty reports whether the value is absent, false, zero, or a string, list or object with nothing in it.
func (v Value) IsEmpty() bool {
	switch v.json.Type {
	case gjson.True:
		return false
	case gjson.JSON:
		inner := strings.TrimSpace(v.json.Raw)
		return strings.TrimSpace(inner[1:len(inner)-1]) == ""
	default:
		return v.json.Str == "" && v.json.Num == 0
	}
}

// Equals reports whether the value is a given number.
func (v Value) Equals(number float64) bool {
	return v.json.Type == gjson.Number && v.json.Num == number
}

// Raw is the value as the client wrote it.
func (v Value) Raw() string { return v.json.Raw }

// Replace puts JSON from elsewhere, such as a stored item, in the value's place.
func (v Value) Replace(text string) Value {
	if tooDeepAt(text) >= 0 || !gjson.Valid(text) {
		v.Refuse("stands for something that is damaged")
		text = "null"
	}
	return Value{v.path, gjson.Parse(text), v.first}
}

// Required refuses an absent value.
func (v Value) Required() Value {
	if !v.Present() {
		v.Refuse("is required")
	}
	return v
}

// Or returns other if v is absent.
func (v Value) Or(other Value) Value {
	if v.Present() || !other.Present() {
		return v
	}
	return other
}

// Bool reads true or false.
func (v Value) Bool(fallback bool) bool {
	if v.json.IsBool() {
		return v.json.Bool()
	}
	if v.Present() {
		v.mistyped("true or false")
	}
	return fallback
}

// Text reads a string. An absent one is empty.
func (v Value) Text() string {
	if v.Present() && !v.IsString() {
		v.mistyped("a string")
	}
	return unquote(v.json)
}

// unquote leaves surrogates to encoding/json, since gjson drops the escape that follows a lone one.
func unquote(value gjson.Result) string {
	text := value.Str
	if value.Type == gjson.String && strings.ContainsRune(text, '\ufffd') {
		_ = json.Unmarshal([]byte(value.Raw), &text) // Parse has checked the syntax
	}
	return text
}

// OneOf reads a string from a fixed set. An absent one is empty.
func (v Value) OneOf(allowed ...string) string {
	if !v.Present() {
		return ""
	}
	if !v.IsString() || !slices.Contains(allowed, v.json.Str) {
		v.Refuse("must be one of %s, not %s", strings.Join(allowed, ", "), v.shown())
		return ""
	}
	return v.json.Str
}

// Float reads a number from low to high.
func (v Value) Float(fallback, low, high float64) float64 {
	if !v.Present() {
		return fallback
	}
	if v.json.Type != gjson.Number || v.json.Num < low || v.json.Num > high {
		v.mistyped(fmt.Sprintf("a number from %g to %g", low, high))
		return fallback
	}
	return v.json.Num
}

// Int reads a whole number from low to high.
func (v Value) Int(fallback, low, high int) int {
	return int(v.Int64(int64(fallback), int64(low), int64(high)))
}

// Int64 is Int for values that may need all 64 bits.
func (v Value) Int64(fallback, low, high int64) int64 {
	if !v.Present() {
		return fallback
	}
	number, ok := whole(v.json)
	if !ok || number < low || number > high {
		v.mistyped(fmt.Sprintf("a whole number from %d to %d", low, high))
		return fallback
	}
	return number
}

// whole also takes 16.0, which is how some languages write every number.
func whole(value gjson.Result) (int64, bool) {
	if value.Type != gjson.Number {
		return 0, false
	}
	if number, err := strconv.ParseInt(value.Raw, 10, 64); err == nil {
		return number, true
	}
	return int64(value.Num), value.Num == math.Trunc(value.Num) && math.Abs(value.Num) <= 1<<53
}

// Len is the number of items in a list.
func (v Value) Len() int {
	if raw := v.json.Raw; v.IsNumberList() && !strings.Contains(raw, `"`) && !strings.Contains(raw[1:], "[") {
		return 1 + strings.Count(raw, ",") // many times faster, for a prompt of a million ids
	}
	return int(v.json.Get("#").Int())
}

// List reads a list of at most limit items.
func (v Value) List(limit int) (items []Value) {
	v.eachItem(limit, func(i int, item gjson.Result) { items = append(items, v.item(i, item)) })
	if v.Err() != nil {
		return nil
	}
	return items
}

// Texts reads a list of at most limit strings.
func (v Value) Texts(limit int) (texts []string) {
	v.eachItem(limit, func(i int, item gjson.Result) { texts = append(texts, v.item(i, item).Required().Text()) })
	return texts
}

// Tokens reads a list of at most limit ids from a vocabulary of the given size.
func (v Value) Tokens(vocab, limit int) (ids []int32) {
	if v.IsNumberList() {
		ids = make([]int32, 0, min(v.Len(), limit))
	}
	v.eachItem(limit, func(i int, item gjson.Result) {
		id, ok := whole(item)
		if !ok || id < 0 || id >= int64(vocab) {
			v.item(i, item).mistyped(fmt.Sprintf("a token id from 0 to %d", vocab-1))
			return
		}
		ids = append(ids, int32(id))
	})
	return ids
}

func (v Value) eachItem(limit int, visit func(int, gjson.Result)) {
	if !v.IsList() {
		if v.Present() {
			v.mistyped("a list")
		}
		return
	}
	count := 0
	v.json.ForEach(func(_, item gjson.Result) bool {
		if count == limit {
			v.Refuse("has more than the limit of %d items", limit)
			return false
		}
		visit(count, item)
		count++
		return v.Err() == nil
	})
}

// Object reads an object. An absent one has no members.
func (v Value) Object() Object {
	members := map[string]gjson.Result{}
	v.eachMember(maxMembers, func(name string, member gjson.Result) { members[name] = member })
	return Object{v, members}
}

// Members visits, in order, the members of an object that has at most limit.
func (v Value) Members(limit int, visit func(name string, member Value)) {
	v.eachMember(limit, func(name string, member gjson.Result) { visit(name, v.member(Shorten(name), member)) })
}

func (v Value) eachMember(limit int, visit func(string, gjson.Result)) {
	if !v.json.IsObject() {
		if v.Present() {
			v.mistyped("an object")
		}
		return
	}
	count := 0
	v.json.ForEach(func(name, member gjson.Result) bool {
		if count++; count > limit {
			v.Refuse("has more than the limit of %d members", limit)
			return false
		}
		visit(name.Str, member)
		return v.Err() == nil
	})
}

func (v Value) item(i int, item gjson.Result) Value {
	return Value{v.path + "[" + strconv.Itoa(i) + "]", item, v.first}
}

func (v Value) member(name string, member gjson.Result) Value {
	if v.path != "" {
		name = v.path + "." + name
	}
	return Value{name, member, v.first}
}

func (v Value) mistyped(want string) { v.Refuse("must be %s, not %s", want, v.shown()) }

func (v Value) shown() string {
	switch {
	case v.json.IsArray():
		return "a list"
	case v.json.IsObject():
		return "an object"
	}
	return Shorten(v.json.Raw)
}
