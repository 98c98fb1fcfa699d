package jinja

import (
	"regexp"
	"strings"
	"unsafe"
)

// These are the sizes of Go's own structures, rounded up.
const (
	itemBytes   = 16  // One place in a list.
	boxBytes    = 16  // The header of a string, or a number, behind an interface.
	listBytes   = 96  // The header of a list, and what measure needs to remember it.
	dictBytes   = 128 // The same for a dict.
	entryBytes  = 64  // One key of a map.
	scopeBytes  = 448 // A scope with its first few variables.
	frameBytes  = 512 // The stack of one level of depth.
	sharedBytes = 256 // A shorter string is counted each time it is met, which is cheaper than remembering it.
)

// A meter adds up the memory of values, and counts once what they share. It cannot see the rest of a string or a
// list that a part was cut from, so no value may be such a part: every operation that cuts also copies.
type meter struct {
	bytes, values int
	seen          map[any]struct{}
	todo          []any // Values nest without bound, so this takes the place of recursion.
}

// measure returns the memory that can be reached from roots, and the number of values that it looked at.
func measure(roots []any) (bytes, values int) {
	m := meter{seen: map[any]struct{}{}}
	m.addItems(roots)
	for len(m.todo) > 0 {
		last := len(m.todo) - 1
		next := m.todo[last]
		m.todo = m.todo[:last]
		m.open(next)
	}
	return m.bytes, m.values + 4*len(m.seen)
}

func (m *meter) isNew(identity any) bool {
	before := len(m.seen)
	m.seen[identity] = struct{}{}
	return len(m.seen) > before
}

func (m *meter) addItems(items []any) {
	m.bytes += itemBytes * cap(items)
	for _, item := range items {
		m.add(item)
	}
}

func (m *meter) addText(text string) {
	m.bytes += boxBytes
	if len(text) < sharedBytes || m.isNew(unsafe.StringData(text)) {
		m.bytes += len(text)
	}
}

func (m *meter) add(v any) {
	m.values++
	switch value := v.(type) {
	case nil, bool:
	case int, float64:
		m.bytes += boxBytes / 2
	case string, markup:
		m.addText(needString(v))
	case undefined:
		m.addText(string(value))
	case bigInt:
		m.addText(value.digits)
	case *buffer:
		m.bytes += value.text.Cap()
	case []any, tuple, generator:
		if items, _ := asItems(v); cap(items) == 0 {
			m.bytes += 2 * boxBytes
		} else if m.isNew(unsafe.SliceData(items)) {
			m.todo = append(m.todo, v)
		}
	default:
		if m.isNew(v) {
			m.todo = append(m.todo, v)
		}
	}
}

// open counts a value that holds others.
func (m *meter) open(v any) {
	switch value := v.(type) {
	case *Dict:
		m.bytes += dictBytes + entryBytes*len(value.index) + value.hashBytes
		m.addItems(value.keys)
		m.addItems(value.values)
	case *namespace:
		m.open(&value.fields)
	case *function:
		m.bytes += dictBytes
		m.add(value.bound)
	case *loopState:
		m.bytes += dictBytes
		m.add(value.source)
		m.add(value.items)
		m.add(value.scope)
	case *scope:
		m.bytes += scopeBytes + entryBytes*len(value.variables)
		for _, variable := range value.variables {
			m.add(variable)
		}
		if value.parent != nil {
			m.add(value.parent)
		}
	default:
		items, _ := asItems(v)
		m.bytes += listBytes
		m.addItems(items)
	}
}

// newList returns a list of n nils.
func newList(b *Budget, n int) []any {
	b.reserve(listBytes + n*itemBytes)
	return make([]any, n)
}

func copyList(b *Budget, items []any) []any {
	list := newList(b, len(items))
	copy(list, items)
	return list
}

func appendItem(b *Budget, list []any, item any) []any {
	if len(list) == cap(list) {
		longer := newList(b, max(2*len(list), 1))
		list = append(longer[:0], list...)
	}
	return append(list, item)
}

func mapItems(b *Budget, items []any, f func(any) any) []any {
	results := newList(b, len(items))
	for i, item := range items {
		b.reserve(boxBytes)
		results[i] = f(item)
	}
	return results
}

func keepItems(b *Budget, items []any, keep func(any) bool) (kept []any) {
	for _, item := range items {
		b.spend(1)
		if keep(item) {
			kept = appendItem(b, kept, item)
		}
	}
	return kept
}

// copyPart returns part, which was cut from whole, as a string that does not keep the rest of whole in memory.
func copyPart(b *Budget, whole, part string) string {
	if len(part) == len(whole) {
		return whole
	}
	b.reserve(boxBytes + len(part))
	return strings.Clone(part)
}

// A buffer builds a text, and pays as it grows.
type buffer struct {
	budget *Budget
	text   strings.Builder
}

func (w *buffer) write(text string) {
	if w.text.Len()+len(text) > w.text.Cap() {
		w.budget.reserve(2*w.text.Cap() + len(text))
		w.text.Grow(len(text))
	}
	w.budget.touch(text)
	w.text.WriteString(text)
}

// Write never returns an error, since a budget that runs out panics.
func (w *buffer) Write(text []byte) (int, error) {
	w.write(string(text))
	return len(text), nil
}

// String leaves the spare capacity behind.
func (w *buffer) String() string {
	w.budget.reserve(boxBytes + w.text.Len())
	return strings.Clone(w.text.String())
}

// replaceMatches is ReplaceAllStringFunc, whose result grows by appending, within a budget.
func replaceMatches(b *Budget, pattern *regexp.Regexp, text string, replace func(string) string) string {
	const stepsPerByte, stepsPerMatch = 3, 20
	b.spend(stepsPerByte * len(text))
	b.reserve(3 * len(text))
	return pattern.ReplaceAllStringFunc(text, func(match string) string {
		b.spend(stepsPerMatch)
		outer := b.enter()
		replacement := replace(match)
		b.leave(outer)
		b.reserve(3 * max(len(replacement)-len(match), 0))
		return replacement
	})
}
