package sched

import (
	"fmt"
	"slices"

	"github.com/lockstep/lockstep/coordinator/internal/pages"
	"github.com/lockstep/lockstep/internal/arch"
	"github.com/lockstep/lockstep/internal/wire"
)

// States bounds a model's recurrent state. It is zero for a model that has none.
type States struct {
	// Sequences counts the slots for running sequences, and Checkpoints those that follow them.
	Sequences, Checkpoints int
	// PerSequence is the most checkpoints that are kept along one sequence.
	PerSequence int
	// Drafts is the longest draft that ranks can take back.
	Drafts int
}

const (
	// Sequences keep a rolling checkpoint only while there are this many slots for each, since those of forks matter more.
	slotsToRoll = 3
	// Nor do they if the limit for one sequence is below this.
	leastToRoll = 4
)

// states is the class of recurrent state. A state cannot be rewound, so a sequence resumes only from a checkpoint:
// a copy of the state at the end of a page, which is published under that page's key.
type states struct {
	cfg States
	// live has a slot for each place, so a sequence that has a place never waits for one.
	live        *pages.Pool
	checkpoints *checkpoints
	promised    promises
}

// recurrence is a running sequence's part of the class.
type recurrence struct {
	slot int32
	// taking has the slots to which its steps in flight copy its state.
	taking []int32
	// trail has the depths, rising, of the checkpoints along it, except for the rolling one.
	trail []int
	// rolling is the depth of the one checkpoint that follows it, or zero.
	rolling int
}

func newStates(cfg *Config, promised promises) *states {
	return &states{
		cfg: cfg.States, live: pages.New(cfg.MaxSequences, cfg.MaxSequences),
		checkpoints: newCheckpoints(cfg), promised: promised,
	}
}

func (q *Sequence) checkpointKey(depth int) pages.Key { return q.key(depth - 1) }

func (s *states) has(q *Sequence, depth int) bool {
	return s.checkpoints.pool.Has(q.checkpointKey(depth))
}

func (s *states) resumable(q *Sequence, limit int) int {
	for limit > 0 && !s.has(q, limit) {
		limit--
	}
	return limit
}

func (s *states) estimate(q *Sequence, limit int) int {
	for depth := range likelyDepths(q.spec.Forks, 1, limit) {
		if s.has(q, depth) {
			return depth
		}
	}
	return 0
}

func (s *states) admit(q *Sequence, h hit, step *Step) bool {
	slot, ok := s.live.Grow(nil, 1)
	if !ok {
		return false
	}
	q.state.slot = slot[0]
	if h.resume > 0 {
		source := s.checkpoints.share(q.checkpointKey(h.resume))
		s.resume(q, h.resume, source, step)
	}
	s.mark(q, h)
	return true
}

// resume has a step give a sequence the state of a checkpoint, whose slot it releases. Only what comes later can overwrite that.
func (s *states) resume(q *Sequence, depth int, source int32, step *Step) {
	step.Copies = append(step.Copies, wire.StateCopy{From: source, To: q.state.slot})
	s.checkpoints.release(source)
	trail := q.state.trail[:0]
	for earlier := 1; earlier <= depth; earlier++ {
		if s.has(q, earlier) {
			trail = append(trail, earlier)
		}
	}
	q.state.trail = trail
	// A chat returns to its forks after many turns that resume further on, so those count as used too.
	for _, fork := range append(q.forks(), depth*arch.PageTokens) {
		if i := serving(trail, fork); i >= 0 && !slices.Contains(step.UsedCheckpoints, q.checkpointKey(trail[i])) {
			s.checkpoints.pool.Touch(q.checkpointKey(trail[i]))
			step.UsedCheckpoints = append(step.UsedCheckpoints, q.checkpointKey(trail[i]))
		}
	}
}

// mark decides anew where a sequence is to leave checkpoints.
func (s *states) mark(q *Sequence, h hit) {
	if s.cfg.Checkpoints > 0 {
		marks := q.chooseMarks(h)
		s.promised.make(q, marks[max(0, len(marks)-s.cfg.PerSequence):])
	}
}

func (s *states) grow(*Sequence, int) bool { return true }

func (s *states) mayRoll() bool { return s.cfg.PerSequence >= leastToRoll }

// describe has the chunk copy its state at each mark that it passes. Without a free slot, that costs a later request only time.
func (s *states) describe(q *Sequence, c *wire.Chunk) {
	c.State = q.state.slot
	end := c.Start + len(c.Tokens)
	var depths []int
	for _, depth := range q.marks {
		if position := depth * arch.PageTokens; c.Start < position && position <= end {
			depths = append(depths, depth)
		}
	}
	if depth := q.rollingDepth(c.Start, end); depth > 0 && s.mayRoll() && slotsToRoll*s.live.InUse() <= s.cfg.Checkpoints {
		depths = append(depths, depth)
	}
	slices.Sort(depths)
	for _, depth := range slices.Compact(depths) {
		if slot, ok := s.checkpoints.take(); ok {
			q.state.taking = append(q.state.taking, slot)
			c.Checkpoints = append(c.Checkpoints, wire.Checkpoint{Position: depth * arch.PageTokens, Slot: slot})
		}
	}
}

// commit publishes the chunk's checkpoints, except for one that follows a rejected guess.
func (s *states) commit(q *Sequence, _ int, c *wire.Chunk) {
	if c == nil {
		return
	}
	for _, taken := range c.Checkpoints {
		if taken.Position <= q.computed {
			s.publish(q, taken.Position/arch.PageTokens, taken.Slot)
		}
		s.checkpoints.release(taken.Slot)
	}
	q.state.taking = q.state.taking[len(c.Checkpoints):]
	s.promised.pass(q)
}

func (s *states) publish(q *Sequence, depth int, slot int32) {
	r := &q.state
	isNew := s.checkpoints.publish(slot, q.checkpointKey(depth))
	if r.rolling > 0 {
		s.checkpoints.pool.Withdraw(q.checkpointKey(r.rolling))
		r.rolling = 0
	}
	if !slices.Contains(q.marks, depth) {
		if isNew {
			r.rolling = depth
		}
		return
	}
	s.checkpoints.save(q.checkpointKey(depth), depth)
	r.trail = append(r.trail, depth)
	most := s.cfg.PerSequence
	if s.mayRoll() {
		most--
	}
	for len(r.trail) > most {
		i := leastNeeded(r.trail, q.spec.Forks)
		s.checkpoints.pool.Withdraw(q.checkpointKey(r.trail[i]))
		r.trail = slices.Delete(r.trail, i, i+1)
	}
}

// release stores the rolling checkpoint of a sequence that has ended, since it will move no further.
func (s *states) release(q *Sequence) {
	if !q.isRunning() {
		return
	}
	s.live.Release([]int32{q.state.slot})
	s.promised.make(q, nil)
	if q.isFinished && q.state.rolling > 0 {
		s.checkpoints.save(q.checkpointKey(q.state.rolling), q.state.rolling)
	}
	if q.restore.stage == paging {
		s.checkpoints.release(q.restore.source)
	}
}

func (s *states) check(running []*Sequence) error {
	live := map[int32]int{}
	var held []int32
	for _, q := range running {
		live[q.state.slot]++
		held = append(held, q.state.taking...)
		if q.restore.stage == paging {
			held = append(held, q.restore.source)
		}
	}
	if len(live) != len(running) {
		return fmt.Errorf("%d sequences have %d states", len(running), len(live))
	}
	if err := s.live.Check(live); err != nil {
		return fmt.Errorf("states: %w", err)
	}
	return s.checkpoints.check(held)
}
