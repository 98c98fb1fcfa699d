package sched

import (
	"fmt"
	"slices"

	"github.com/lockstep/lockstep/coordinator/internal/pages"
	"github.com/lockstep/lockstep/internal/arch"
	"github.com/lockstep/lockstep/internal/wire"
)

// A group moves no more than this many checkpoints at once in each direction, which bounds the memory of their pieces.
const maxTransfers = 4

// Transfer is a checkpoint on its way to the stores or from them. A step starts it, and it goes on beside later steps
// until Transferred. Its slot is held for that long.
type Transfer struct {
	wire.Transfer
	Key pages.Key
	// Saved counts the tokens that loading it saves computing. IsHandedOver is as in Lookup.
	Saved        int
	IsHandedOver bool
}

// checkpoints is the pool of slots for checkpoints, with their transfers.
type checkpoints struct {
	pool *pages.Pool
	// first is the slot of the pool's number zero.
	first    int32
	capacity int
	hasStore bool

	// unsaved wait for their turn, oldest first. They hold no slot, so a slow store takes none from the sequences.
	unsaved   []Transfer
	underWay  []Transfer
	abandoned []uint64
	lastID    uint64
}

func newCheckpoints(cfg *Config) *checkpoints {
	n := cfg.States.Checkpoints
	return &checkpoints{pool: pages.New(n, n), first: int32(cfg.States.Sequences), capacity: n, hasStore: cfg.Saves}
}

// take holds a slot that is free, or else that of the checkpoint that has been idle longest.
func (c *checkpoints) take() (slot int32, ok bool) {
	taken, ok := c.pool.Grow(nil, 1)
	if !ok {
		return 0, false
	}
	return c.first + taken[0], true
}

func (c *checkpoints) share(key pages.Key) int32 { return c.first + c.pool.Share(key) }

func (c *checkpoints) publish(slot int32, key pages.Key) (isNew bool) {
	return c.pool.Publish(slot-c.first, key)
}

func (c *checkpoints) release(slot int32) { c.pool.Release([]int32{slot - c.first}) }

// save queues a published checkpoint for the stores.
func (c *checkpoints) save(key pages.Key, depth int) {
	if !c.hasStore || c.isSaving(func(other pages.Key) bool { return other == key }) {
		return
	}
	t := Transfer{Key: key}
	t.Checkpoint.Position = depth * arch.PageTokens
	c.unsaved = append(c.unsaved[max(0, len(c.unsaved)+1-c.capacity):], t)
}

func (c *checkpoints) mayStart(isLoad bool) bool {
	n := 0
	for _, t := range c.underWay {
		if t.IsLoad == isLoad {
			n++
		}
	}
	return n < maxTransfers
}

func (c *checkpoints) start(t Transfer, slot int32, step *Step) {
	c.lastID++
	t.ID = c.lastID
	t.Checkpoint.Slot = slot
	c.underWay = append(c.underWay, t)
	step.Transfers = append(step.Transfers, t)
}

// plan has a step end the transfers that have failed, before it can reuse their slots, and start the saves that are due.
func (c *checkpoints) plan(step *Step) {
	step.Abandon = c.abandoned
	c.abandoned = nil
	for len(c.unsaved) > 0 && c.mayStart(false) {
		t := c.unsaved[0]
		c.unsaved = c.unsaved[1:]
		if c.pool.Has(t.Key) {
			c.start(t, c.share(t.Key), step)
		}
	}
}

// load starts to fetch a checkpoint, unless that is under way or must wait for others.
func (c *checkpoints) load(t Transfer, step *Step) {
	isSame := func(other Transfer) bool { return other.IsLoad && other.Key == t.Key }
	if slices.ContainsFunc(c.underWay, isSame) || !c.mayStart(true) {
		return
	}
	if slot, ok := c.take(); ok {
		t.IsLoad = true
		c.start(t, slot, step)
	}
}

// end takes the outcome of a transfer, and returns the transfer if it was under way.
func (c *checkpoints) end(id uint64, isDone bool) (t Transfer, ok bool) {
	i := slices.IndexFunc(c.underWay, func(t Transfer) bool { return t.ID == id })
	if i < 0 {
		return t, false
	}
	t = c.underWay[i]
	c.underWay = slices.Delete(c.underWay, i, i+1)
	if !isDone {
		c.abandoned = append(c.abandoned, id)
	} else if t.IsLoad {
		c.publish(t.Checkpoint.Slot, t.Key)
	}
	c.release(t.Checkpoint.Slot)
	return t, true
}

// isSaving reports whether a checkpoint whose key matches is still on its way to the stores.
func (c *checkpoints) isSaving(matches func(pages.Key) bool) bool {
	isOne := func(t Transfer) bool { return !t.IsLoad && matches(t.Key) }
	return slices.ContainsFunc(c.underWay, isOne) || slices.ContainsFunc(c.unsaved, isOne)
}

// check takes the slots that sequences hold.
func (c *checkpoints) check(held []int32) error {
	holders := map[int32]int{}
	for _, slot := range held {
		holders[slot-c.first]++
	}
	for _, t := range c.underWay {
		holders[t.Checkpoint.Slot-c.first]++
	}
	if err := c.pool.Check(holders); err != nil {
		return fmt.Errorf("checkpoints: %w", err)
	}
	return nil
}
