package grammar

import (
	"slices"
	"unicode"
	"unicode/utf8"
)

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

// A machineBuilder spells automata in bytes. It spells each set of characters only once.
type machineBuilder struct {
	*budget
	moves map[uint64]move
}

func newMachineBuilder(cost *budget) *machineBuilder {
	return &machineBuilder{budget: cost, moves: map[uint64]move{}}
}

// text matches the strings of a that have from least to most characters.
func (b *machineBuilder) text(a automaton, how spelling, least, most int) *node {
	m := &machine{states: make([]machineState, len(a))}
	size := len(a)
	for i, state := range a {
		var plain, others []move
		for _, e := range state.edges {
			next := b.move(e.runes, how)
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
	if least > most || !b.spend(size+least*(size/32+1)) {
		return nothing
	}
	if m.measure(least); !m.canFinish(0, least, most) {
		return nothing
	}
	return m.node(0, least, most)
}

func (b *machineBuilder) move(runes runeSet, how spelling) move {
	if !b.spend(1 + len(runes)/32) {
		return move{character: nothing}
	}
	key := uint64(how)
	for i := 0; i < len(runes); i += 2 {
		key = mix(byteNode, key, uint64(runes[i])<<32|uint64(runes[i+1]))
	}
	spelled, ok := b.moves[key]
	if !ok {
		b.spend(60 + 5*len(runes))
		if isWide, _ := runes.overlap(utf8.RuneSelf, unicode.MaxRune); isWide && how == asJSON {
			b.spend(60 + 5*len(runes))
		}
		spelled = move{character: how.of(runes), anyPlain: len(plainRunes.without(runes)) == 0}
		b.moves[key] = spelled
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
