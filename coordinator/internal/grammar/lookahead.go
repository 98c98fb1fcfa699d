package grammar

import (
	"fmt"
	"regexp/syntax"
	"slices"
)

// Go's parser knows no look-ahead, so each is handed to it as a group with one of these names.
const (
	aheadName    = "__ahead"
	notAheadName = "__notAhead"
)

const maxLookAheads = 32

// lookAheads is a pattern's look-aheads as one deterministic automaton, which has a start for each of them. A text
// that has passed a look-ahead owes it a final state, and the states that it owes are part of the pattern's own.
type lookAheads struct {
	*budget
	states automaton
	// starts has two states for each look-ahead: the first is for the start of the text, where ^ matches.
	starts [][2]int32
	// checks has the bit of each look-ahead, by the number of its group.
	checks map[uint32]uint64
}

// extract compiles the look-aheads in re, and leaves each as an empty group.
func (l *lookAheads) extract(re *syntax.Regexp) (*syntax.Regexp, error) {
	if len(re.Sub) == 0 {
		return re, nil
	}
	copied := *re
	if re.Op == syntax.OpCapture && (re.Name == aheadName || re.Name == notAheadName) {
		copied.Sub = []*syntax.Regexp{{Op: syntax.OpEmptyMatch}}
		return &copied, l.add(re)
	}
	copied.Sub = slices.Clone(re.Sub)
	for i, sub := range re.Sub {
		var err error
		if copied.Sub[i], err = l.extract(sub); err != nil {
			return nil, err
		}
	}
	return &copied, nil
}

func (l *lookAheads) add(group *syntax.Regexp) error {
	if len(l.starts) == maxLookAheads {
		return fmt.Errorf("it has over %d look-aheads", maxLookAheads)
	}
	var starts [2]int32
	for i := range starts {
		a, err := fromSyntax(l.budget, &syntax.Regexp{Op: syntax.OpConcat, Sub: []*syntax.Regexp{group.Sub[0], anyText}}, i == 0)
		if err != nil {
			return err
		}
		starts[i] = int32(len(l.states))
		for _, state := range determinize(l.budget, a) {
			state.final = state.final != (group.Name == notAheadName)
			for j := range state.edges {
				state.edges[j].to += starts[i]
			}
			l.states = append(l.states, state)
		}
	}
	l.checks[uint32(group.Cap)] = 1 << len(l.starts)
	l.starts = append(l.starts, starts)
	return l.err
}

// A stateSet is sorted, and has no state twice.
type stateSet []int32

func (s stateSet) with(state int32) stateSet {
	at, has := slices.BinarySearch(s, state)
	if has {
		return s
	}
	return slices.Insert(slices.Clone(s), at, state)
}

func (s stateSet) key() string { return fmt.Sprint([]int32(s)) }

// A fan is the states that some characters all lead to.
type fan struct {
	runes runeSet
	to    stateSet
}

// split adds an edge's target to the fans of its characters, and cuts a fan in two where it has others too.
func split(cost *budget, fans []fan, e edge) (parts []fan) {
	for _, f := range fans {
		if !cost.spend(1 + (len(f.runes)+len(e.runes)+len(f.to))/16) {
			return nil
		}
		if both := f.runes.intersect(e.runes); len(both) > 0 {
			parts = append(parts, fan{both, f.to.with(e.to)})
			f.runes = f.runes.without(e.runes)
		}
		if len(f.runes) > 0 {
			parts = append(parts, f)
		}
	}
	return parts
}

// determinize returns an automaton with exactly one edge for each state and character.
func determinize(cost *budget, a automaton) (result automaton) {
	sets := []stateSet{{0}}
	index := map[string]int32{sets[0].key(): 0}
	for i := 0; i < len(sets) && cost.spend(4+len(sets[i])); i++ {
		var state automatonState
		fans := []fan{{runes: allRunes}}
		for _, member := range sets[i] {
			state.final = state.final || a[member].final
			for _, e := range a[member].edges {
				fans = split(cost, fans, e)
			}
		}
		for _, f := range fans {
			// Once a state takes every text, the others beside it make no difference.
			if at := slices.IndexFunc(f.to, a.takesAll); at >= 0 {
				f.to = f.to[at : at+1]
			}
			key := f.to.key()
			if _, ok := index[key]; !ok {
				index[key] = int32(len(sets))
				sets = append(sets, f.to)
			}
			state.edges = append(state.edges, edge{f.runes, index[key]})
		}
		result = append(result, state)
	}
	return result
}

// staysIn reports whether every character can lead from a state back to it.
func (a automaton) staysIn(state int32) bool {
	return slices.ContainsFunc(a[state].edges, func(e edge) bool { return e.to == state && slices.Equal(e.runes, allRunes) })
}

func (a automaton) takesAll(state int32) bool { return a[state].final && a.staysIn(state) }

// owing adds the starts of some look-aheads to what a text owes.
func (l *lookAheads) owing(owed stateSet, checks uint64, atStart bool) stateSet {
	for i, starts := range l.starts {
		switch {
		case checks&(1<<i) == 0:
		case atStart:
			owed = owed.with(starts[0])
		default:
			owed = owed.with(starts[1])
		}
	}
	return owed
}

// advance returns what is owed after each of some characters, and leaves out those that a look-ahead forbids for good.
func (l *lookAheads) advance(owed stateSet, runes runeSet) (open []fan) {
	fans := []fan{{runes: runes}}
	for _, state := range owed {
		for _, e := range l.states[state].edges {
			fans = split(l.budget, fans, e)
		}
	}
	for _, f := range fans {
		f.to = slices.DeleteFunc(slices.Clone(f.to), l.states.takesAll)
		if !slices.ContainsFunc(f.to, l.states.staysIn) {
			open = append(open, f)
		}
	}
	return open
}

// apply returns the texts of a pattern that satisfy its look-aheads.
func (l *lookAheads) apply(g guarded, atStart bool) (result automaton) {
	type debtor struct {
		state int32
		owed  stateSet
	}
	isUnpaid := func(state int32) bool { return !l.states[state].final }
	debtors := []debtor{{}}
	index := map[string]int32{}
	for i := 0; i < len(debtors) && l.spend(4); i++ {
		at := debtors[i]
		var state automatonState
		for _, checks := range g[at.state].endings {
			state.final = state.final || !slices.ContainsFunc(l.owing(at.owed, checks, atStart && i == 0), isUnpaid)
		}
		for _, e := range g[at.state].edges {
			for _, f := range l.advance(l.owing(at.owed, e.checks, atStart && i == 0), e.runes) {
				l.spend(3 + len(f.to)/4)
				key := fmt.Sprint(e.to, f.to)
				if index[key] == 0 {
					index[key] = int32(len(debtors))
					debtors = append(debtors, debtor{e.to, f.to})
				}
				state.edges = append(state.edges, edge{f.runes, index[key]})
			}
		}
		result = append(result, state)
	}
	return result
}
