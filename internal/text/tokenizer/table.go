package tokenizer

import (
	"hash/maphash"
	"math/bits"
)

// table is a map that is built once. A vocabulary's load time goes to cache misses, and this has far fewer of them than
// Go's map: its slots are small, and its entries keep the file's order, in which the common tokens lie together.
type table[K comparable, V any] struct {
	entries []entry[K, V]
	// A slot has one more than an entry's index in its low bits, as many as index a slot, and part of the hash in the rest.
	slots []uint32
	seed  maphash.Seed
}

type entry[K comparable, V any] struct {
	key   K
	value V
}

// newTable takes over the entries. Of those with equal keys, the last counts.
func newTable[K comparable, V any](entries []entry[K, V]) *table[K, V] {
	t := &table[K, V]{entries: entries[:0], slots: make([]uint32, 1<<bits.Len(uint(len(entries)*3/2))), seed: maphash.MakeSeed()}
	for _, e := range entries {
		if slot, tag, found := t.find(e.key); found != nil {
			*found = e
		} else {
			t.entries = append(t.entries, e)
			t.slots[slot] = tag | uint32(len(t.entries))
		}
	}
	return t
}

// find gives the key's entry, or else the free slot for it.
func (t *table[K, V]) find(key K) (slot, tag uint32, found *entry[K, V]) {
	hash, mask := uint32(maphash.Comparable(t.seed, key)), uint32(len(t.slots)-1)
	for slot, tag = hash&mask, hash&^mask; t.slots[slot] != 0; slot = (slot + 1) & mask {
		if s := t.slots[slot]; s&^mask == tag && t.entries[s&mask-1].key == key {
			return slot, tag, &t.entries[s&mask-1]
		}
	}
	return slot, tag, nil
}

func (t *table[K, V]) get(key K) (value V, ok bool) {
	if _, _, found := t.find(key); found != nil {
		return found.value, true
	}
	return value, false
}
