package sched

import (
	"github.com/lockstep/lockstep/coordinator/internal/pages"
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

// classSet is the classes that a group's model has, which admit and grow a sequence together.
type classSet struct {
	cfg *Config
	// classes has kv first, and then those of states and windows that the model has. The others are nil.
	classes  []class
	kv       *kvPages
	states   *states
	windows  *windows
	promised promises
	// Inventory names what the classes have cached.
	Inventory Inventory
}

func newClassSet(cfg *Config) *classSet {
	s := &classSet{cfg: cfg, kv: newKVPages(cfg), promised: promises{}}
	s.classes = []class{s.kv}
	s.Inventory.add(wire.KVPage, s.kv.pool, 0)
	if cfg.States.Sequences > 0 {
		s.states = newStates(cfg, s.promised)
		s.classes = append(s.classes, s.states)
		s.Inventory.add(wire.CheckpointSlot, s.states.checkpoints.pool, s.states.checkpoints.first)
	}
	if cfg.Windows.Pages > 0 {
		s.windows = newWindows(cfg, s.promised)
		s.classes = append(s.classes, s.windows)
		s.Inventory.add(wire.WindowPage, s.windows.pool, 0)
	}
	s.Inventory.start(cfg)
	return s
}

// hit is what the prefix cache has of a sequence, in pages.
type hit struct {
	// resume is the deepest position from which every class can go on.
	resume int
	// reach is how far the KV pages alone go, and so where an earlier text parted from this one.
	reach int
}

// findHit asks the classes in turn, until all of them can resume from one position.
func (s *classSet) findHit(q *Sequence) hit {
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
func (s *classSet) estimateHit(q *Sequence) hit {
	reach := s.kv.estimate(q, q.reusablePages())
	resume := reach
	for _, c := range s.classes[1:] {
		resume = c.estimate(q, resume)
	}
	return hit{resume, reach}
}

// take admits a sequence to every class, or to none.
func (s *classSet) take(q *Sequence, h hit, step *Step) bool {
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
func (s *classSet) grow(q *Sequence, tokens int) bool {
	for _, c := range s.classes {
		if !c.grow(q, tokens) {
			return false
		}
	}
	return true
}

// isPrefixComing reports whether a waiting sequence's next page, or a place to resume from, is on its way.
func (s *classSet) isPrefixComing(q *Sequence) bool {
	next := s.kv.estimate(q, q.reusablePages())
	if len(s.promised) > 0 {
		if depth := s.promised.deepest(q, next); depth > 0 && s.estimateHit(q).resume < depth {
			return true
		}
	}
	if next == q.reusablePages() {
		return false
	}
	_, isComing := s.kv.coming[q.key(next)]
	return isComing
}

// IsSavingCheckpoints reports whether any is on its way to the stores.
func (s *classSet) IsSavingCheckpoints() bool {
	return s.states != nil && s.states.checkpoints.isSaving(func(pages.Key) bool { return true })
}

// IsSavingFor reports whether the checkpoint that a sequence needs after its HandOver is still on its way to the stores.
func (s *classSet) IsSavingFor(q *Sequence) bool {
	return s.states != nil && s.states.checkpoints.isSaving(func(key pages.Key) bool { return key == q.handedKey })
}
