package paging

import (
	"slices"
	"sync"

	"github.com/lockstep/lockstep/coordinator/internal/dispatch"
	"github.com/lockstep/lockstep/coordinator/internal/sched"
	"github.com/lockstep/lockstep/coordinator/internal/served"
	"github.com/lockstep/lockstep/internal/wire"
)

// Copier passes pages from a group's ranks to their successors. Both sides take it for a store, so either may be of
// the first release.
type Copier struct {
	Model *served.Model

	mu sync.Mutex
	// rounds has at most one for each group.
	rounds []*round
}

type round struct {
	assembly
	group int
	load  *wire.Step
}

// Expect must be called before a step with a Copy is sent.
func (c *Copier) Expect(step dispatch.SendStep) {
	r := &round{assembly{epoch: step.Frame.Epoch, step: step.Frame.Number, layout: step.Layout}, step.Group, step.Copy}
	for _, page := range step.Frame.Save {
		r.saves = append(r.saves, sched.Save{Page: page})
	}
	c.Forget(step.Group)
	c.mu.Lock()
	defer c.mu.Unlock()
	c.rounds = append(c.rounds, r)
}

// Forget gives up a group's round, if it has one.
func (c *Copier) Forget(group int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.rounds = slices.DeleteFunc(c.rounds, func(r *round) bool { return r.group == group })
}

// Add takes one rank's part of a step's pages. It returns the successors' step once that is whole. Calls must not overlap.
func (c *Copier) Add(part *wire.Saved) *wire.Step {
	r := c.find(part)
	if r == nil {
		return nil
	}
	if !r.add(c.Model, part) {
		c.Forget(r.group)
		return nil
	}
	if !r.isComplete() {
		return nil
	}
	c.Forget(r.group)
	for i, data := range r.pages {
		r.load.Load[i].Data = data
	}
	r.load.Load = slices.DeleteFunc(r.load.Load, func(page wire.Page) bool { return page.Data == nil })
	return r.load
}

func (c *Copier) find(part *wire.Saved) *round {
	c.mu.Lock()
	defer c.mu.Unlock()
	if i := slices.IndexFunc(c.rounds, func(r *round) bool { return r.epoch == part.Epoch && r.step == part.Step }); i >= 0 {
		return c.rounds[i]
	}
	return nil
}
