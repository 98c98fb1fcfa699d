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

// Limit returns the memory that the states of one request's sequences may hold together, under the grammar of s.
// A state grows with each level that its text nests, and with each reading that stays open. The limit lets one
// sequence nest JSON some hundreds deep. Only a large grammar can keep many readings open, so it gets more.
func (s State) Limit(sequences int) int {
	const bytesPerWork = 64
	readings := bytesPerWork * s.at.memory.grammarWork
	shared := 192<<10 + min(readings, 1<<20)
	each := 2*recountBytes + min(readings, 128<<10)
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

// after returns the footprint of the next state. It counts again only when enough was made to pay for that.
func (f footprint) after(made int, rest *node, allowance *Allowance) footprint {
	f.made += made
	if f.made < recountBytes+f.counted/2 {
		return f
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
	return footprint{counted: counted, grammarWork: f.grammarWork}
}
