package grammar

import (
	"errors"
	"regexp/syntax"
)

// A guarded automaton is a pattern before its look-aheads are worked in. Each bit of a mask stands for one of them.
type guarded []guardedState

type guardedState struct {
	// endings has a mask for each way in which the pattern can end here.
	endings []uint64
	edges   []guardedEdge
}

// A guardedEdge can be taken only if its look-aheads match at the place before its character.
type guardedEdge struct {
	edge
	checks uint64
}

// place is an instruction, as it is reached without a character.
type place struct {
	pc uint32
	// ended says that it comes after a $.
	ended  bool
	checks uint64
}

// programReader makes a state of the start and of each place that follows a character, and removes the empty moves.
type programReader struct {
	*budget
	program *syntax.Prog
	// checks has the bit of each capture that stands for a look-ahead.
	checks map[uint32]uint64

	starts  []uint32
	index   map[uint32]int32
	classes classCache
	seen    map[place]bool
}

// fromProgram reads a program that is matched from the start of a text if atStart, and else from within one.
func fromProgram(cost *budget, program *syntax.Prog, checks map[uint32]uint64, atStart bool) (guarded, error) {
	r := programReader{
		budget: cost, program: program, checks: checks,
		starts: []uint32{uint32(program.Start)}, index: map[uint32]int32{}, classes: classCache{}, seen: map[place]bool{},
	}
	var g guarded
	for i := 0; i < len(r.starts); i++ {
		state, err := r.state(r.starts[i], atStart && i == 0)
		if err != nil {
			return nil, err
		}
		g = append(g, state)
	}
	return g, cost.err
}

func (r *programReader) state(start uint32, atStart bool) (state guardedState, err error) {
	const cheapToClear = 64
	if len(r.seen) > cheapToClear {
		r.seen = map[place]bool{}
	}
	clear(r.seen)
	for todo := []place{{pc: start}}; len(todo) > 0; todo = todo[1:] {
		at := todo[0]
		inst := &r.program.Inst[at.pc]
		if !r.spend(1 + len(inst.Rune)/64) {
			return state, r.err
		}
		if r.seen[at] {
			continue
		}
		r.seen[at] = true
		next := place{inst.Out, at.ended, at.checks}
		switch inst.Op {
		case syntax.InstFail:
		case syntax.InstMatch:
			state.endings = append(state.endings, at.checks)
		case syntax.InstAlt, syntax.InstAltMatch:
			todo = append(todo, next, place{inst.Arg, at.ended, at.checks})
		case syntax.InstCapture:
			next.checks |= r.checks[inst.Arg/2]
			todo = append(todo, next)
		case syntax.InstNop:
			todo = append(todo, next)
		case syntax.InstEmptyWidth:
			assertion := syntax.EmptyOp(inst.Arg)
			if assertion != syntax.EmptyBeginText && assertion != syntax.EmptyEndText {
				return state, errors.New(`\b, \B and the m flag are not supported`)
			}
			next.ended = at.ended || assertion == syntax.EmptyEndText
			if assertion == syntax.EmptyEndText || atStart {
				todo = append(todo, next)
			}
		default:
			if !at.ended && r.spend(2) {
				state.edges = append(state.edges, guardedEdge{edge{r.classes.of(inst), r.stateAt(inst.Out)}, at.checks})
			}
		}
	}
	return state, nil
}

func (r *programReader) stateAt(pc uint32) int32 {
	if r.index[pc] == 0 {
		r.index[pc] = int32(len(r.starts))
		r.starts = append(r.starts, pc)
	}
	return r.index[pc]
}

// unguarded is for a pattern that has no look-ahead.
func (g guarded) unguarded() automaton {
	a := make(automaton, len(g))
	for i, state := range g {
		a[i].final = len(state.endings) > 0
		for _, e := range state.edges {
			a[i].edges = append(a[i].edges, e.edge)
		}
	}
	return a
}
