package tokenizer

import "slices"

// A word can be a whole prompt. A longer one than this is merged a window at a time, which keeps the time linear and
// the scratch memory small.
const windowSymbols = 2048

// merger is scratch memory for merging the symbols of one word after another.
type merger struct {
	word   []int32 // word has the ids of the bytes or characters, before any merge.
	starts []bool  // starts marks the places in a long word where its tokens so far begin.
	piece  []byte

	symbols []symbol // symbols is a part of the word, as a linked list.
	// heap has the merges that symbols allows, as rank<<32 | position of the left symbol, so that the leftmost of equals
	// goes first.
	heap []uint64
}

type symbol struct {
	id         int32
	prev, next int32
	withNext   merge // Its id is noToken if the two do not merge.
}

// mergeWord appends the tokens of m.word to out.
func (m *merger) mergeWord(out []int32, merges *mergeTable, window int) []int32 {
	if len(m.word) <= window {
		m.mergePart(m.word, merges)
		for id := range m.tokens {
			out = append(out, id)
		}
		return out
	}
	m.starts = slices.Grow(m.starts[:0], len(m.word))[:len(m.word)]
	for done := 0; done < len(m.word); done += window {
		end := min(done+window, len(m.word))
		from, replaced := m.mergeWindow(done, end, merges)
		out = out[:len(out)-replaced]
		clear(m.starts[from:end])
		for id, at := range m.tokens {
			out = append(out, id)
			m.starts[from+at] = true
		}
	}
	return out
}

// mergeWindow merges word[done:end] together with as many of the tokens before it as it can change. It returns where
// those tokens begin, and how many they are.
//
// A list of tokens is what BPE makes of their text exactly when that holds for each two neighbors: a merge that
// crossed their border in the whole text would cross it in the two alone. So if the first token that is merged again
// comes out as it was, all before it stay too. Otherwise more are taken.
func (m *merger) mergeWindow(done, end int, merges *mergeTable) (from, replaced int) {
	from = done
	for wanted := 4; ; wanted *= 4 {
		firstEnd := from
		for ; from > 0 && replaced < wanted; replaced++ {
			firstEnd = from
			from--
			for !m.starts[from] {
				from--
			}
		}
		m.mergePart(m.word[from:end], merges)
		if from == 0 || from+int(m.symbols[0].next) == firstEnd {
			return from, replaced
		}
	}
}

// tokens yields what mergePart left, each with its position in the part.
func (m *merger) tokens(yield func(id int32, at int) bool) {
	for at := 0; at < len(m.symbols); at = int(m.symbols[at].next) {
		if !yield(m.symbols[at].id, at) {
			return
		}
	}
}

// mergePart merges the pair with the lowest rank again and again, in n log n steps.
func (m *merger) mergePart(ids []int32, merges *mergeTable) {
	m.symbols = m.symbols[:0]
	for at, id := range ids {
		m.symbols = append(m.symbols, symbol{id: id, prev: int32(at - 1), next: int32(at + 1)})
	}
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
