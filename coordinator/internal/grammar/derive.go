package grammar

import "slices"

// maxThreads bounds the readings of a text that stay open, and with them the work per byte. Later ones are dropped.
// That can forbid a valid text under an extremely ambiguous grammar, but never allows a wrong one or a dead end.
const maxThreads = 256

// A deriver takes derivatives. Each open reading, or thread, is a chain of pairs that serves as its parser's stack.
type deriver struct {
	next    byte
	alike   byteSet // the bytes that would have led to the same result
	threads []*node
	room    int // for more threads in this step
	work    int // nodes visited in all steps
	made    int // This is the memory of the nodes made in all steps.
	// Once work passes a limit other than zero, nothing more is entered, and the result must be thrown away.
	limit int
	// isMasking says that the results only decide a mask, and never become a state.
	isMasking bool
}

// step returns what may follow b in n.
func (d *deriver) step(n *node, b byte) *node {
	const all = ^uint64(0)
	d.next, d.alike, d.threads, d.room = b, byteSet{all, all, all, all}, d.threads[:0], maxThreads
	if d.enters(n) {
		d.derive(n, empty)
	}
	if len(d.threads) == 1 {
		return d.threads[0]
	}
	return d.union(slices.Clone(d.threads))
}

func (d *deriver) steps(n *node, text string) *node {
	for i := 0; i < len(text) && n != nothing; i++ {
		n = d.step(n, text[i])
	}
	return n
}

// enters is the only place where the byte is looked at. As first is exact, a node that is entered yields a thread.
func (d *deriver) enters(n *node) bool {
	d.work++
	has, flip := n.first.has(d.next), uint64(0)
	if !has {
		flip = ^flip
	}
	for i := range d.alike {
		d.alike[i] &= n.first[i] ^ flip
	}
	return has && d.room > 0 && !d.gaveUp()
}

func (d *deriver) gaveUp() bool { return d.limit > 0 && d.work > d.limit }

// derive adds the threads of n followed by rest.
func (d *deriver) derive(n, rest *node) {
	switch n.kind {
	case byteNode:
		d.add(rest)
	case literalNode:
		d.add(d.pair(d.own(hashedLiteral(n.text[1:], n.hash)), rest))
	case pairNode:
		if d.enters(n.left) {
			d.derive(n.left, d.pair(n.right, rest))
		}
		if n.left.nullable && d.enters(n.right) {
			d.derive(n.right, rest)
		}
	case eitherNode, threadsNode:
		for _, option := range n.options {
			if d.enters(option) {
				d.derive(option, rest)
			}
		}
	case repeatNode:
		least, most := fewer(int(n.least), int(n.most))
		d.derive(n.left, d.pair(d.own(repeat(n.left, least, most)), rest))
	case entryNode, sequelNode:
		d.deriveSelection(n, rest)
	case itemNode:
		d.deriveItem(n, rest)
	case machineNode:
		m := n.rule.(*machine)
		least, most := fewer(int(n.least), int(n.most))
		for _, move := range m.states[n.state].moves {
			if m.canFinish(move.to, least, most) && d.enters(move.character) {
				d.work += len(m.states[move.to].moves)
				d.derive(move.character, d.pair(d.own(m.node(move.to, least, most)), rest))
			}
		}
	case recursiveNode:
		d.derive(n.left, rest)
	}
}

// add joins threads that are in the middle of the same thing and differ in what follows it.
// Otherwise a recursive union whose branches begin alike would double its threads at each level.
func (d *deriver) add(thread *node) {
	d.room--
	d.work += 16 + len(d.threads)/4
	for i, other := range d.threads {
		if other.hash == thread.hash {
			return
		}
		if other.kind == pairNode && thread.kind == pairNode && other.left.hash == thread.left.hash {
			d.threads[i] = d.pair(other.left, d.join(other.right, thread.right))
			return
		}
	}
	d.threads = append(d.threads, thread)
}

func (d *deriver) join(a, b *node) *node {
	joined := slices.Clone(threadsOf(a))
	for _, thread := range threadsOf(b) {
		if d.room <= 0 || len(joined) == maxThreads {
			break
		}
		d.work += len(joined)
		if !slices.ContainsFunc(joined, func(n *node) bool { return n.hash == thread.hash }) {
			joined = append(joined, thread)
		}
	}
	d.room -= len(threadsOf(b)) / 8 // joining long lists is work too
	return d.union(joined)
}

func threadsOf(n *node) []*node {
	if n.kind == threadsNode {
		return n.options
	}
	return []*node{n}
}

// own marks a node that was just made. The leaves are shared by all, and stay as they are.
func (d *deriver) own(n *node) *node {
	if n.kind != leafNode {
		n.derived = true
		d.made += n.bytes()
	}
	return n
}

func (d *deriver) pair(left, right *node) *node {
	n := pair(left, right)
	if n == left || n == right {
		return n
	}
	return d.own(n)
}

func (d *deriver) union(threads []*node) *node {
	if len(threads) == 1 {
		return threads[0]
	}
	return d.own(union(threadsNode, threads))
}
