package grammar

const (
	nodeBytes    = 128
	pointerBytes = 8

	// MaskBytes is the most memory that computing one mask takes. It is free again when the mask is done.
	MaskBytes = 32 << 20

	// Counting one node of a state costs this much of an Allowance.
	countWork = 8
	// A state is not counted again until this much has been made.
	recountBytes = 4 << 10
)

// Room returns the memory to set aside for the states of one request's sequences, under the grammar of s.
// A state grows with each level that its text nests, and with each reading that stays open. This lets one sequence
// nest JSON some hundreds deep, and all of them keep as many readings open as their grammar's size allows.
// Nothing bounds the nesting, so what states take beyond this must be paid for as they grow.
func (s State) Room(sequences int) int {
	// A reading has up to six nodes of its own, and Bytes may be half as much again as was last counted.
	const bytesPerWork, widestBytes = 64, maxThreads * 6 * nodeBytes * 3 / 2
	readings := bytesPerWork * s.at.memory.grammarWork
	shared := 192<<10 + min(readings, 1<<20)
	each := 2*recountBytes + min(readings, widestBytes)
	return shared + sequences*each
}

// Bytes returns at least the memory that a state holds beyond its grammar and its mask.
func (s State) Bytes() int { return s.at.memory.counted + s.at.memory.made }

// bytes leaves out a literal's text, which belongs to the grammar.
func (n *node) bytes() int {
	switch n.kind {
	case entryNode, sequelNode:
		return nodeBytes + len(n.text)
	case itemNode:
		return nodeBytes + len(n.text) + n.rule.(*distinct).bytes
	}
	return nodeBytes + pointerBytes*cap(n.options)
}

// footprint is the memory of a state as of its last count, and what was made since, most of which is garbage.
type footprint struct {
	counted, made int
	grammarWork   int
}

// after returns the footprint of the next state. It counts again only when enough was made to pay for that,
// and does not know if the allowance may not cover the count.
func (f footprint) after(made int, rest *node, allowance *Allowance) (_ footprint, known bool) {
	f.made += made
	if f.made < recountBytes+f.counted/2 {
		return f, true
	}
	if !allowance.covers(countWork * f.counted / nodeBytes) {
		return f, false
	}
	counted := 0
	seen := map[*node]bool{}
	for todo := []*node{rest}; len(todo) > 0; {
		n := todo[len(todo)-1]
		todo = todo[:len(todo)-1]
		if n == nil || !n.derived || seen[n] {
			continue
		}
		seen[n] = true
		counted += n.bytes()
		todo = append(todo, n.left, n.right)
		todo = append(todo, n.options...)
	}
	allowance.spend(countWork * len(seen))
	return footprint{counted: counted, grammarWork: f.grammarWork}, true
}
