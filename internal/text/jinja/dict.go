package jinja

import "slices"

// Dict is a map that keeps the order of its keys. The zero value is empty.
type Dict struct {
	keys, values []any
	// index is nil while the keys are a few plain strings, as in nearly all of a conversation. That saves most memory.
	index     map[any]int
	hashBytes int // hashBytes is the memory of the texts that stand for tuples in index.
}

const smallDict = 8

// Get returns the value of a key.
func (d *Dict) Get(key string) (any, bool) { return d.lookup(key) }

// Set adds a key at the end, or changes its value in place.
func (d *Dict) Set(key string, value any) { d.store(key, key, value) }

// All yields the keys and values in order.
func (d *Dict) All(yield func(key, value any) bool) {
	for i, key := range d.keys {
		if !yield(key, d.values[i]) {
			return
		}
	}
}

func (d *Dict) find(hash any) (at int, ok bool) {
	if d.index != nil {
		at, ok = d.index[hash]
		return at, ok
	}
	at = slices.Index(d.keys, hash)
	return at, at >= 0
}

func (d *Dict) lookup(hash any) (any, bool) {
	if at, ok := d.find(hash); ok {
		return d.values[at], true
	}
	return nil, false
}

func (d *Dict) store(hash, key, value any) {
	if at, ok := d.find(hash); ok {
		d.values[at] = value
		return
	}
	if d.index == nil && (len(d.keys) == smallDict || !is[string](key)) {
		d.index = map[any]int{}
		for at, earlier := range d.keys {
			d.index[earlier] = at
		}
	}
	if d.index != nil {
		d.index[hash] = len(d.keys)
	}
	if text, ok := hash.(tupleHash); ok {
		d.hashBytes += len(text)
	}
	d.keys = append(d.keys, key)
	d.values = append(d.values, value)
}

// get is Get for a template, whose keys have any type.
func (d *Dict) get(b *Budget, key any) (any, bool) { return d.lookup(hashable(b, key)) }

// put is Set for a template.
func (d *Dict) put(b *Budget, key, value any) {
	b.reserve(4 * itemBytes)
	if d.index != nil {
		b.reserve(entryBytes)
	}
	d.store(hashable(b, key), key, value)
}

func (d *Dict) pairs(b *Budget) []any {
	pairs := newList(b, len(d.keys))
	for i, key := range d.keys {
		b.reserve(listBytes + 2*itemBytes)
		pairs[i] = tuple{key, d.values[i]}
	}
	return pairs
}

func emptyDict(b *Budget) *Dict {
	b.reserve(dictBytes)
	return new(Dict)
}

type tupleHash string

// hashable returns what stands for a key in Go's maps.
func hashable(b *Budget, key any) any {
	switch typed := key.(type) {
	case string:
		b.touch(typed)
	case markup:
		b.touch(string(typed))
		return string(typed)
	case bigInt:
		b.touch(typed.digits)
	case tuple:
		return tupleHash(repr(b, key))
	case []any, generator, *Dict, *function:
		panic(fail("a %s cannot be a key", typeName(key)))
	}
	return key
}
