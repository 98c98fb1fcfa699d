package tokenizer

import "unicode/utf8"

// bpe merges the characters of a word into tokens.
type bpe struct {
	vocab        *vocabTable
	merges       *mergeTable
	byteLevel    bool       // a word starts as its bytes, not as its characters
	byteIDs      [256]int32 // the token for each byte, where bytes have tokens
	unknown      int32
	fuseUnknown  bool
	ignoreMerges bool // a word that is a token stays whole
}

type merge struct{ rank, id int32 }

type (
	vocabTable = table[string, int32]
	vocabEntry = entry[string, int32]
	mergeTable = table[[2]int32, merge]
	mergeEntry = entry[[2]int32, merge]
)

// appendMerge passes over a pair that is not in the vocabulary.
func (b *bpe) appendMerge(merges []mergeEntry, left, right string, m merge) []mergeEntry {
	if leftID, ok := b.vocab.get(left); ok {
		if rightID, ok := b.vocab.get(right); ok {
			return append(merges, mergeEntry{[2]int32{leftID, rightID}, m})
		}
	}
	return merges
}

// encode appends the tokens of a word to out.
func (b *bpe) encode(out []int32, word string, m *merger) []int32 {
	if b.ignoreMerges {
		m.piece = m.piece[:0]
		if b.byteLevel {
			m.piece = appendByteLevel(m.piece, word)
		} else {
			m.piece = append(m.piece, word...)
		}
		if id, ok := b.vocab.get(string(m.piece)); ok {
			return append(out, id)
		}
	}
	m.symbols = m.symbols[:0]
	if b.byteLevel {
		for i := range len(word) {
			b.addSymbol(m, b.byteIDs[word[i]])
		}
	} else {
		for i, r := range word {
			b.addCharacter(m, word[i:i+utf8.RuneLen(r)])
		}
	}
	return m.merge(out, b.merges)
}

func (b *bpe) addCharacter(m *merger, character string) {
	if id, ok := b.vocab.get(character); ok {
		b.addSymbol(m, id)
		return
	}
	for i := range len(character) {
		if b.byteIDs[character[i]] == noToken {
			b.addSymbol(m, noToken)
			return
		}
	}
	for i := range len(character) {
		b.addSymbol(m, b.byteIDs[character[i]])
	}
}

// addSymbol adds a token to the word. What has no token becomes the unknown token, or is dropped if there is none.
func (b *bpe) addSymbol(m *merger, id int32) {
	n := int32(len(m.symbols))
	if id == noToken {
		id = b.unknown
		if id == noToken || b.fuseUnknown && n > 0 && m.symbols[n-1].id == id {
			return
		}
	}
	m.symbols = append(m.symbols, symbol{id: id, prev: n - 1, next: n + 1})
}

// merger is scratch memory: a word as a linked list, and a heap of the merges that it allows. With the heap,
// a word of n characters takes n log n steps, and a word can be a whole prompt.
type merger struct {
	symbols []symbol
	heap    []uint64 // rank<<32 | position of the left symbol, so that the leftmost of equals goes first
	piece   []byte
}

type symbol struct {
	id         int32
	prev, next int32
	withNext   merge // its id is noToken if the two do not merge
}

func (m *merger) merge(out []int32, merges *mergeTable) []int32 {
	symbols, end := m.symbols, int32(len(m.symbols))
	offer := func(at int32) {
		s := &symbols[at]
		s.withNext.id = noToken
		if s.next == end {
			return
		}
		if found, ok := merges.get([2]int32{s.id, symbols[s.next].id}); ok {
			s.withNext = found
			m.push(uint64(found.rank)<<32 | uint64(at))
		}
	}
	for at := range end {
		offer(at)
	}
	for len(m.heap) > 0 {
		top := m.pop()
		at := int32(uint32(top))
		left := &symbols[at]
		if left.withNext.id == noToken || left.withNext.rank != int32(top>>32) {
			continue // one of the pair has been merged since
		}
		right := &symbols[left.next]
		left.id, left.next, right.withNext.id = left.withNext.id, right.next, noToken
		if left.next != end {
			symbols[left.next].prev = at
		}
		offer(at)
		if left.prev >= 0 {
			offer(left.prev)
		}
	}
	for at := int32(0); at != end; at = symbols[at].next {
		out = append(out, symbols[at].id)
	}
	return out
}

// push and pop are written out because container/heap would allocate for each entry.
func (m *merger) push(entry uint64) {
	m.heap = append(m.heap, entry)
	i := len(m.heap) - 1
	for ; i > 0 && m.heap[(i-1)/2] > entry; i = (i - 1) / 2 {
		m.heap[i] = m.heap[(i-1)/2]
	}
	m.heap[i] = entry
}

func (m *merger) pop() uint64 {
	heap, n := m.heap, len(m.heap)-1
	top, last := heap[0], heap[n]
	i := 0
	for child := 1; child < n; child = 2*i + 1 {
		if child+1 < n && heap[child+1] < heap[child] {
			child++
		}
		if last <= heap[child] {
			break
		}
		heap[i], i = heap[child], child
	}
	heap[i] = last
	m.heap = heap[:n]
	return top
}
