package grammar

import "slices"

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

func intersect(cost *budget, a, b automaton) automaton {
	var product automaton
	pairs, index := [][2]int32{{0, 0}}, map[[2]int32]int32{{0, 0}: 0}
	for i := 0; i < len(pairs); i++ {
		x, y := a[pairs[i][0]], b[pairs[i][1]]
		state := automatonState{final: x.final && y.final}
		for _, e := range x.edges {
			for _, f := range y.edges {
				if !cost.spend(2 + (len(e.runes)+len(f.runes))/16) {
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

func intersectAll(cost *budget, automata []automaton) automaton {
	if len(automata) == 0 {
		return anyString
	}
	a := automata[0]
	for _, other := range automata[1:] {
		a = intersect(cost, a, other)
	}
	return a
}

// allBut matches every string except some: it is their trie, with a way out of each state to one that takes anything.
func allBut(cost *budget, names []string) automaton {
	const free = 1
	a := automaton{{final: true}, {final: true, edges: []edge{{allRunes, free}}}}
	for _, name := range names {
		at := int32(0)
		for _, r := range name {
			if !cost.spend(3 + len(a[at].edges)/64) {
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
