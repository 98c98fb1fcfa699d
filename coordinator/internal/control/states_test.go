package control_test

import (
	"errors"
	"time"

	"github.com/lockstep/lockstep/coordinator/internal/dispatch"
	"github.com/lockstep/lockstep/coordinator/internal/pages"
	"github.com/lockstep/lockstep/coordinator/internal/sched/statetest"
	"github.com/lockstep/lockstep/internal/wire"
)

const stateBytes, stateDrafts, windowTokens = 1 << 10, 6, 20

// rankStates is a rank's recurrent state. Its transfers take several steps, during which a slot that loads holds garbage.
type rankStates struct {
	rank  *rank
	slots *statetest.Slots
	// open has the transfers that have neither ended nor been abandoned.
	open map[uint64]bool
}

func newRankStates(r *rank) *rankStates {
	return &rankStates{rank: r, slots: r.memory.slots, open: map[uint64]bool{}}
}

// run returns the tokens that each chunk's state had before it, or nil for a model without one.
func (s *rankStates) run(step *wire.Step) [][]int32 {
	w := s.rank.sim
	if w.states == 0 {
		return nil
	}
	for _, id := range step.Abandon {
		delete(s.open, id)
	}
	s.slots.Copy(step.Copies)
	w.tally["checkpoints resumed from"] += len(step.Copies)
	for _, t := range step.Transfers {
		s.open[t.ID] = true
		s.between(t, func() { s.move(t) })
	}
	inState, err := s.slots.Forward(step.Chunks)
	if err != nil {
		w.violate("step %d: %v", step.Number, err)
	}
	return inState
}

// between does part of a transfer some time later, if it still goes on.
func (s *rankStates) between(t wire.Transfer, do func()) {
	s.rank.after(s.rank.sim.between(0, 150*time.Millisecond), func() {
		if s.open[t.ID] && !s.rank.isOver {
			do()
		}
	})
}

func (s *rankStates) move(t wire.Transfer) {
	r, slot := s.rank, t.Checkpoint.Slot
	store, name := r.sim.coordinator.checkpoints, transferName{r.assignment.Epoch, t.ID}
	tell := func(do func()) { r.sim.nats.send(pieceFrame, r.worker, &r.sim.coordinator.process, do) }
	if !t.IsLoad {
		tokens := s.slots.Get(slot)
		tell(func() { store.save(name, tokens) })
		return
	}
	s.slots.Set(slot, nil)
	tokens := store.load(name)
	s.between(t, func() {
		s.slots.Set(slot, tokens)
		tell(func() { store.end(name, nil) })
	})
}

type transferName struct{ epoch, id uint64 }

// checkpointStore does what package paging does, over a store in which checkpoints get damaged.
type checkpointStore struct {
	coordinator *coordinator
	stored      map[pages.Key][]int32
	open        map[transferName]dispatch.Transfer
}

func newCheckpointStore(c *coordinator) *checkpointStore {
	return &checkpointStore{coordinator: c, stored: c.sim.storedStates, open: map[transferName]dispatch.Transfer{}}
}

func (s *checkpointStore) expect(step dispatch.SendStep) {
	for _, t := range step.Transfers {
		name := transferName{step.Frame.Epoch, t.ID}
		s.open[name] = t
		s.coordinator.after(min(t.Patience, 3*time.Second), func() { s.end(name, errors.New("it took too long")) })
	}
}

func (s *checkpointStore) end(name transferName, err error) {
	t, isOpen := s.open[name]
	if !isOpen {
		return
	}
	delete(s.open, name)
	if t.IsLoad && err == nil {
		s.coordinator.sim.tally["checkpoints restored"]++
	}
	s.coordinator.later(0, dispatch.Transferred{Epoch: name.epoch, ID: name.id, IsLoad: t.IsLoad, Err: err})
}

func (s *checkpointStore) save(name transferName, tokens []int32) {
	if t, isOpen := s.open[name]; isOpen {
		s.stored[t.Key] = tokens
		s.end(name, nil)
	}
}

func (s *checkpointStore) load(name transferName) []int32 {
	w, key := s.coordinator.sim, s.open[name].Key
	if w.IntN(6) == 0 {
		w.tally["checkpoints damaged"]++
		delete(s.stored, key)
	}
	if s.stored[key] == nil {
		s.end(name, errors.New("a piece is missing"))
	}
	return s.stored[key]
}

func (s *checkpointStore) search(e dispatch.Search) {
	c := s.coordinator
	found := dispatch.Searched{Search: e, Reach: e.Search.Present}
	for _, key := range e.Search.Absent() {
		if c.sim.store[key] == nil {
			break
		}
		found.Reach++
	}
	for depth, key := range e.Search.Candidates(found.Reach) {
		if s.stored[key] != nil {
			found.Depth = depth
			break
		}
	}
	c.later(c.sim.between(0, 100*time.Millisecond), found)
}
