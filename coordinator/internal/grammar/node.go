package grammar

import (
	"hash/maphash"
	"math/bits"
	"slices"
)

type byteSet [4]uint64

func setOf(bytes string) (s byteSet) {
	for i := range len(bytes) {
		s.add(bytes[i])
	}
	return s
}

func (s *byteSet) add(b byte)      { s[b>>6] |= 1 << (b & 63) }
func (s *byteSet) remove(b byte)   { s[b>>6] &^= 1 << (b & 63) }
func (s *byteSet) has(b byte) bool { return s[b>>6]&(1<<(b&63)) != 0 }

func (s *byteSet) addAll(other *byteSet) {
	for i := range s {
		s[i] |= other[i]
	}
}

func (s *byteSet) keepOnly(other *byteSet) {
	for i := range s {
		s[i] &= other[i]
	}
}

func (s *byteSet) all(yield func(byte) bool) {
	for i, word := range s {
		for ; word != 0; word &= word - 1 {
			if !yield(byte(i<<6 | bits.TrailingZeros64(word))) {
				return
			}
		}
	}
}

type kind uint8

const (
	leafNode      kind = iota // empty or nothing
	byteNode                  // one byte of first
	literalNode               // text
	pairNode                  // left, then right
	eitherNode                // one of options
	threadsNode               // the same, for the readings of a text that are still open
	repeatNode                // left, least to most times
	machineNode               // least to most characters that take a machine from state to a final one
	recursiveNode             // left, which is set later and may contain this node
	entryNode                 // the next entry of a selection, and those after it
	sequelNode                // what may follow an entry of a selection
	itemNode                  // left, which ends an item that began with text, and the distinct items after it
)

// A node is an expression. It does not change once its grammar is compiled.
type node struct {
	kind     kind
	nullable bool // it matches the empty text
	derived  bool // A deriver made it, so it belongs to a state and not to a grammar.
	state    int32
	first    byteSet // exactly the bytes that its texts begin with
	hash     uint64  // equal for nodes that are built alike, in any grammar, and stands for them in caches

	left, right *node
	options     []*node
	text        string
	rule        any // This is the *machine, *selection or *distinct that makes the nodes which follow.
	least, most int32
}

// The seed is secret, so that no request can be made to share a hash, and so a mask, with another's.
var seed = maphash.MakeSeed()

func hashOf[T comparable](v T) uint64 { return maphash.Comparable(seed, v) }
func mix(k kind, a, b uint64) uint64  { return hashOf([3]uint64{uint64(k), a, b}) }

var (
	empty   = &node{nullable: true, hash: mix(leafNode, 1, 0)} // matches the empty text
	nothing = &node{hash: mix(leafNode, 0, 0)}                 // matches no text, and is never part of another node
)

func oneByte(set byteSet) *node {
	if set == (byteSet{}) {
		return nothing
	}
	return &node{kind: byteNode, first: set, hash: mix(byteNode, hashOf(set), 0)}
}

func literal(text string) *node { return hashedLiteral(text, hashOf(text)) }

func hashedLiteral(text string, hash uint64) *node {
	if text == "" {
		return empty
	}
	return &node{kind: literalNode, text: text, first: setOf(text[:1]), hash: mix(literalNode, hash, 0)}
}

func pair(left, right *node) *node {
	switch {
	case left == nothing || right == nothing:
		return nothing
	case left == empty:
		return right
	case right == empty:
		return left
	}
	n := &node{kind: pairNode, left: left, right: right, first: left.first, hash: mix(pairNode, left.hash, right.hash)}
	if left.nullable {
		n.nullable = right.nullable
		n.first.addAll(&right.first)
	}
	return n
}

func sequence(parts ...*node) *node {
	n := empty
	for _, part := range slices.Backward(parts) {
		n = pair(part, n)
	}
	return n
}

func either(options ...*node) *node {
	return union(eitherNode, slices.DeleteFunc(slices.Clone(options), func(n *node) bool { return n == nothing }))
}

func union(k kind, options []*node) *node {
	switch len(options) {
	case 0:
		return nothing
	case 1:
		return options[0]
	}
	n := &node{kind: k, options: options}
	for _, option := range options {
		n.nullable = n.nullable || option.nullable
		n.first.addAll(&option.first)
		n.hash = mix(k, n.hash, option.hash)
	}
	return n
}

func optional(n *node) *node { return either(n, empty) }

func repeat(body *node, least, most int) *node {
	if least = max(least, 0); body.nullable && least <= most {
		least = 0
	}
	switch {
	case least > most || least > 0 && body == nothing:
		return nothing
	case most == 0 || body == nothing || body == empty:
		return empty
	}
	return &node{
		kind: repeatNode, left: body, least: int32(least), most: int32(most), nullable: least == 0, first: body.first,
		hash: mix(repeatNode, body.hash, uint64(least)<<32|uint64(most)),
	}
}

// fewer returns the bounds on a count after one has been taken.
func fewer(least, most int) (int, int) {
	if most != Unbounded {
		most--
	}
	return max(least-1, 0), most
}

// literals is a trie, so that a long list keeps one reading open and not thousands. It sorts texts.
func literals(texts []string) *node {
	slices.Sort(texts)
	return sortedLiterals(slices.Compact(texts), 0)
}

// sortedLiterals matches the rest of texts that agree on their first skip bytes.
func sortedLiterals(texts []string, skip int) *node {
	if len(texts) == 0 {
		return nothing
	}
	end := skip + commonPrefix(texts[0][skip:], texts[len(texts)-1][skip:])
	prefix := literal(texts[0][skip:end])
	var options []*node
	if len(texts[0]) == end {
		options, texts = append(options, empty), texts[1:]
	}
	for len(texts) > 0 {
		n := 1
		for n < len(texts) && texts[n][end] == texts[0][end] {
			n++
		}
		options, texts = append(options, sortedLiterals(texts[:n], end)), texts[n:]
	}
	return pair(prefix, union(eitherNode, options))
}

func commonPrefix(a, b string) (n int) {
	for n < len(a) && n < len(b) && a[n] == b[n] {
		n++
	}
	return n
}

// dispatch matches a byte from low to high and then what follows that byte. Bytes with the same sequel share a node.
func dispatch(low, high int, sequel func(b int) *node) *node {
	var sequels []*node
	var sets []byteSet
	for b := low; b <= high; b++ {
		next := sequel(b)
		i := slices.IndexFunc(sequels, func(n *node) bool { return n.hash == next.hash })
		if i < 0 {
			i, sequels, sets = len(sequels), append(sequels, next), append(sets, byteSet{})
		}
		sets[i].add(byte(b))
	}
	for i, next := range sequels {
		sequels[i] = pair(oneByte(sets[i]), next)
	}
	return either(sequels...)
}
