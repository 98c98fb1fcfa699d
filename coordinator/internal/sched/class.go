package sched

import (
	"github.com/lockstep/lockstep/internal/wire"
)

// A class is one kind of state that the ranks keep for a sequence: KV pages, windowed pages or recurrent state. Each has its own
// pool, and the scheduler tells them all the same things. Positions between which a class can resume are counted in pages.
type class interface {
	// resumable is the most leading pages, up to limit, after which the class has what it needs to go on with q.
	resumable(q *Sequence, limit int) int
	// estimate is resumable at a bounded cost, and is nearly always right.
	estimate(q *Sequence, limit int) int
	// admit gives a waiting sequence what it needs to go on from a hit. If there is no room, it gives nothing.
	admit(q *Sequence, h hit, step *Step) bool
	// grow makes room for a running sequence's first tokens, or reports that there is none.
	grow(q *Sequence, tokens int) bool
	// describe completes a chunk whose tokens are final.
	describe(q *Sequence, c *wire.Chunk)
	// commit follows the step that has moved q.computed on from a position. The chunk is nil if the step loaded those tokens.
	commit(q *Sequence, from int, c *wire.Chunk)
	// release takes back all that a sequence holds.
	release(q *Sequence)
	// check verifies that nothing of the pool is lost or held twice.
	check(running []*Sequence) error
}

// hit is what the prefix cache has of a sequence, in pages.
type hit struct {
	// resume is the deepest position from which every class can go on.
	resume int
	// reach is how far the KV pages alone go, and so where an earlier text parted from this one.
	reach int
}

// findHit asks the classes in turn, until all of them can resume from one position.
func (s *Scheduler) findHit(q *Sequence) hit {
	if !s.cfg.PrefixCache {
		return hit{}
	}
	reach := s.kv.resumable(q, q.reusablePages())
	resume := reach
	// KV pages can resume from any earlier position too, so they need not be asked again.
	others := s.classes[1:]
	for i, agreed := 0, 0; agreed < len(others); i++ {
		if lower := others[i%len(others)].resumable(q, resume); lower < resume {
			resume = lower
			agreed = 0
		}
		agreed++
	}
	return hit{resume, reach}
}

// estimateHit is findHit at a bounded cost.
func (s *Scheduler) estimateHit(q *Sequence) hit {
	reach := s.kv.estimate(q, q.reusablePages())
	resume := reach
	for _, c := range s.classes[1:] {
		resume = c.estimate(q, resume)
	}
	return hit{resume, reach}
}

// take admits a sequence to every class, or to none.
func (s *Scheduler) take(q *Sequence, h hit, step *Step) bool {
	for i, c := range s.classes {
		if c.admit(q, h, step) {
			continue
		}
		for _, admitted := range s.classes[:i] {
			admitted.release(q)
		}
		q.residence = residence{}
		return false
	}
	return true
}

// grow makes room in every class for a running sequence's first tokens.
func (s *Scheduler) grow(q *Sequence, tokens int) bool {
	for _, c := range s.classes {
		if !c.grow(q, tokens) {
			return false
		}
	}
	return true
}
