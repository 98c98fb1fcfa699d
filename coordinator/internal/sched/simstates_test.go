package sched

import (
	"slices"

	"github.com/lockstep/lockstep/coordinator/internal/pages"
	"github.com/lockstep/lockstep/coordinator/internal/sched/statetest"
	"github.com/lockstep/lockstep/internal/wire"
)

// simStates is the simulation's recurrent state: a rank's slots, and a store that is slow and loses checkpoints.
type simStates struct {
	sim   *sim
	slots *statetest.Slots
	store map[pages.Key][]int32
	// due has the answers to searches and transfers, which come in any order.
	due []func()
	// loading has the loads that the rank still works on, whatever the scheduler was told.
	loading []wire.Transfer
	counts  *stateCounts
}

type stateCounts struct{ resumed, saved, loaded, abandoned int }

func newSimStates(w *sim) *simStates {
	s := &simStates{sim: w, store: map[pages.Key][]int32{}, counts: new(stateCounts)}
	s.forgetGroup()
	return s
}

func (s *simStates) forgetGroup() {
	cfg := s.sim.cfg.States
	s.slots = statetest.New(cfg.Sequences+cfg.Checkpoints, cfg.Drafts)
	s.due, s.loading = nil, nil
}

func (s *simStates) run(step *Step) (inState [][]int32, _ error) {
	if s.sim.cfg.States.Sequences == 0 {
		return nil, nil
	}
	for _, search := range step.Searches {
		s.due = append(s.due, func() { s.search(search) })
	}
	s.counts.abandoned += len(step.Abandon)
	s.counts.resumed += len(step.Copies)
	s.loading = slices.DeleteFunc(s.loading, func(t wire.Transfer) bool { return slices.Contains(step.Abandon, t.ID) })
	s.slots.Copy(step.Copies)
	for _, t := range step.Transfers {
		if t.IsLoad {
			s.loading = append(s.loading, t.Transfer)
		}
		s.due = append(s.due, func() { s.transfer(t) })
	}
	inState, err := s.slots.Forward(step.Chunks)
	for _, t := range s.loading {
		s.slots.Set(t.Checkpoint.Slot, nil)
	}
	return inState, err
}

func (s *simStates) answer() {
	i := s.sim.IntN(len(s.due))
	do := s.due[i]
	s.due = slices.Delete(s.due, i, i+1)
	do()
}

func (s *simStates) search(search Search) {
	reach := search.Present
	for _, key := range search.Absent() {
		if s.sim.store[key] == nil {
			break
		}
		reach++
	}
	for depth, key := range search.Candidates(reach) {
		if s.store[key] != nil {
			s.sim.sched.Finder.Searched(search, reach, depth)
			return
		}
	}
	s.sim.sched.Finder.Searched(search, reach, 0)
}

func (s *simStates) transfer(t Transfer) {
	isDone := s.sim.IntN(5) > 0
	switch {
	case !isDone:
	case t.IsLoad:
		s.loading = slices.DeleteFunc(s.loading, func(other wire.Transfer) bool { return other.ID == t.ID })
		s.slots.Set(t.Checkpoint.Slot, s.store[t.Key])
		s.counts.loaded++
	default:
		s.store[t.Key] = s.slots.Get(t.Checkpoint.Slot)
		s.counts.saved++
	}
	s.sim.sched.Finder.Transferred(t.ID, isDone)
}
