package grammar

import (
	"slices"
	"unicode"
	"unicode/utf8"
)

// An automaton is a set of strings: a nondeterministic one over characters, with no empty moves, that starts in
// state 0. Unlike nodes, two can be intersected, as a string with a pattern and a format needs.
type automaton []automatonState

type automatonState struct {
	final bool
	edges []edge
}

type edge struct {
	runes runeSet
	to    int32
}

var anyString = automaton{{final: true, edges: []edge{{allRunes, 0}}}}

func (c *compiler) intersect(a, b automaton) automaton {
	var product automaton
	pairs, index := [][2]int32{{0, 0}}, map[[2]int32]int32{{0, 0}: 0}
	for i := 0; i < len(pairs); i++ {
		x, y := a[pairs[i][0]], b[pairs[i][1]]
		state := automatonState{final: x.final && y.final}
		for _, e := range x.edges {
			for _, f := range y.edges {
				if !c.spend(2 + (len(e.runes)+len(f.runes))/16) {
					return automaton{{}}
				}
				runes, to := e.runes.intersect(f.runes), [2]int32{e.to, f.to}
				if len(runes) == 0 {
					continue
				}
				if _, ok := index[to]; !ok {
					index[to], pairs = int32(len(pairs)), append(pairs, to)
				}
				state.edges = append(state.edges, edge{runes, index[to]})
			}
		}
		product = append(product, state)
	}
	return product
}

func (c *compiler) intersectAll(automata []automaton) automaton {
	if len(automata) == 0 {
		return anyString
	}
	a := automata[0]
	for _, other := range automata[1:] {
		a = c.intersect(a, other)
	}
	return a
}

// allBut matches every string except some: it is their trie, with a way out of each state to one that takes anything.
func (c *compiler) allBut(names []string) automaton {
	const free = 1
	a := automaton{{final: true}, {final: true, edges: []edge{{allRunes, free}}}}
	for _, name := range names {
		at := int32(0)
		for _, r := range name {
			if !c.spend(3 + len(a[at].edges)/64) {
				return automaton{{}}
			}
			i := slices.IndexFunc(a[at].edges, func(e edge) bool { return e.runes[0] == r })
			if i < 0 {
				i, a[at].edges = len(a[at].edges), append(a[at].edges, edge{runeSet{r, r}, int32(len(a))})
				a = append(a, automatonState{final: true})
			}
			at = a[at].edges[i].to
		}
		a[at].final = false
	}
	for i := range a {
		var taken []rune
		for _, e := range a[i].edges {
			taken = append(taken, e.runes[0])
		}
		if i != free {
			a[i].edges = append(a[i].edges, edge{allRunes.without(runesOf(taken)), free})
		}
	}
	return a
}

// A machine is an automaton spelled in bytes. Its nodes are made as they are reached, with the bounds on the
// characters that remain, so a maxLength costs nothing to compile.
type machine struct {
	states   []machineState
	shortest [][]uint32 // [n][state]: the fewest characters, n or more, that lead to a final state
	hash     uint64
}

type machineState struct {
	final bool
	moves []move
}

type move struct {
	character *node
	anyPlain  bool // it takes every plain character; such moves come first
	to        int32
}

const never = Unbounded + 1

// text matches the strings of a that have from least to most characters.
func (c *compiler) text(a automaton, how spelling, least, most int) *node {
	m := &machine{states: make([]machineState, len(a))}
	size := len(a)
	for i, state := range a {
		var plain, others []move
		for _, e := range state.edges {
			next := c.move(e.runes, how)
			next.to = e.to
			if next.anyPlain {
				plain = append(plain, next)
			} else if next.character != nothing {
				others = append(others, next)
			}
			m.hash = mix(machineNode, m.hash, mix(machineNode, next.character.hash, uint64(e.to)))
		}
		m.states[i] = machineState{state.final, append(plain, others...)}
		m.hash = mix(machineNode, m.hash, hashOf(state.final))
		size += len(state.edges)
	}
	if least > most || !c.spend(size+least*(size/32+1)) {
		return nothing
	}
	if m.measure(least); !m.canFinish(0, least, most) {
		return nothing
	}
	return m.node(0, least, most)
}

func (c *compiler) move(runes runeSet, how spelling) move {
	if !c.spend(1 + len(runes)/32) {
		return move{character: nothing}
	}
	key := uint64(how)
	for i := 0; i < len(runes); i += 2 {
		key = mix(byteNode, key, uint64(runes[i])<<32|uint64(runes[i+1]))
	}
	spelled, ok := c.moves[key]
	if !ok {
		c.spend(60 + 5*len(runes))
		if isWide, _ := runes.overlap(utf8.RuneSelf, unicode.MaxRune); isWide && how == asJSON {
			c.spend(60 + 5*len(runes))
		}
		spelled = move{character: how.of(runes), anyPlain: len(plainRunes.without(runes)) == 0}
		c.moves[key] = spelled
	}
	return spelled
}

// measure fills in shortest, for n up to least.
func (m *machine) measure(least int) {
	row := slices.Repeat([]uint32{never}, len(m.states))
	sources := make([][]int, len(m.states))
	var queue []int
	for i, state := range m.states {
		for _, move := range state.moves {
			sources[move.to] = append(sources[move.to], i)
		}
		if state.final {
			row[i], queue = 0, append(queue, i)
		}
	}
	for ; len(queue) > 0; queue = queue[1:] {
		for _, source := range sources[queue[0]] {
			if row[source] == never {
				row[source], queue = row[queue[0]]+1, append(queue, source)
			}
		}
	}
	m.shortest = [][]uint32{row}
	for n := range least {
		row = slices.Repeat([]uint32{never}, len(m.states))
		for i, state := range m.states {
			for _, move := range state.moves {
				row[i] = min(row[i], m.shortest[n][move.to]+1)
			}
		}
		m.shortest = append(m.shortest, row)
	}
}

func (m *machine) canFinish(state int32, least, most int) bool {
	return int(m.shortest[least][state]) <= most
}

// node must be given only what canFinish.
func (m *machine) node(state int32, least, most int) *node {
	n := &node{
		kind: machineNode, rule: m, state: state, least: int32(least), most: int32(most),
		nullable: least == 0 && m.states[state].final,
		hash:     hashOf([4]uint64{m.hash, uint64(state), uint64(least), uint64(most)}),
	}
	least, most = fewer(least, most)
	for _, move := range m.states[state].moves {
		if m.canFinish(move.to, least, most) {
			n.first.addAll(&move.character.first)
		}
	}
	return n
}
