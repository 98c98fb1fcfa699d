package grammar

import (
	"slices"
	"sync"
)

// Bounds on making one mask. Past them, the tokens not yet checked are left out, except those of one byte: these
// need no derivative, and can still spell any text. The bounds count work and not time, so a mask never varies.
const (
	maxMaskStates = 4096
	maxMaskWork   = 1_000_000
)

// A walker runs the trie through a state. It builds a finite automaton as it goes, so that a derivative is taken
// once for all the tokens, and all the bytes, that need it.
type walker struct {
	deriver
	rows  []row // 0 is unused, and means "not yet known"
	index map[uint64]uint16
}

type row struct {
	first byteSet
	node  *node
	next  [256]uint16
}

var walkers = sync.Pool{New: func() any { return &walker{index: map[uint64]uint16{}} }}

// computeMask gives up, and returns nil, once the allowance is spent. A node of the trie counts as one unit of work.
func (v *Vocabulary) computeMask(n *node, allowance *Allowance) []byte {
	w := walkers.Get().(*walker)
	defer w.release()
	w.rows = append(w.rows, row{})
	w.deriver = allowance.deriver()
	w.isMasking = true
	visited := maskCopyWork
	defer func() { allowance.spend(visited + w.work*derivativeWork) }()

	known := plainRoom(n)
	mask := slices.Clone(v.plainMasks[known])
	path := make([]uint16, v.depth+1) // the row at each depth
	path[0] = w.rowOf(n)
	for i := int32(0); int(i) < len(v.trie); {
		visited++
		if !allowance.covers(visited + w.work*derivativeWork) {
			return nil
		}
		at := &v.trie[i]
		from := path[at.depth]
		if at.longest <= known || !w.rows[from].first.has(at.value) {
			i = at.end
			continue
		}
		if at.token != noToken {
			allow(mask, at.token)
		}
		if i++; i == at.end {
			continue
		}
		to := w.rows[from].next[at.value]
		if to == 0 {
			if to = w.extend(from, at.value); to == 0 {
				i = at.end
			}
		}
		path[at.depth+1] = to
	}
	if w.gaveUp() {
		return nil
	}
	if n.nullable || !slices.ContainsFunc(mask, func(bits byte) bool { return bits != 0 }) {
		for _, id := range v.eos {
			allow(mask, id)
		}
	}
	return mask
}

// release drops the nodes that the walker has seen, so that the pool keeps no request's grammar alive.
func (w *walker) release() {
	for i := range w.rows {
		w.rows[i].node = nil
	}
	w.rows = w.rows[:0]
	w.deriver = deriver{}
	clear(w.index)
	walkers.Put(w)
}

func (w *walker) rowOf(n *node) uint16 {
	i, ok := w.index[n.hash]
	if !ok {
		i = uint16(len(w.rows))
		w.rows, w.index[n.hash] = append(w.rows, row{first: n.first, node: n}), i
	}
	return i
}

// extend returns the row that follows a byte, or 0 if the mask has had its share of work.
func (w *walker) extend(from uint16, b byte) uint16 {
	if len(w.rows) > maxMaskStates || w.work > maxMaskWork {
		return 0
	}
	to := w.rowOf(w.step(w.rows[from].node, b))
	next := &w.rows[from].next
	for same := range w.alike.all {
		next[same] = to
	}
	return to
}

// plainRoom returns a count of plain characters that n is sure to take next, whichever they are.
// It looks only at the first thread, which is the one that is never dropped.
func plainRoom(n *node) (room uint8) {
	for n.kind != machineNode {
		switch n.kind {
		case pairNode:
			n = n.left
		case threadsNode, eitherNode:
			n = n.options[0]
		case itemNode:
			if !n.isUnlikeEarlierItems() {
				return 0
			}
			n = n.left
		default:
			return 0
		}
	}
	m := n.rule.(*machine)
	state, least, most := n.state, int(n.least), int(n.most)
	for ; room < maxPlainLength; room++ {
		moves := m.states[state].moves
		least, most = fewer(least, most)
		if len(moves) == 0 || !moves[0].anyPlain || !m.canFinish(moves[0].to, least, most) {
			break
		}
		state = moves[0].to
	}
	return room
}
