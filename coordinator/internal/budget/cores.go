package budget

import (
	"context"

	"golang.org/x/sync/semaphore"
)

// Cores bounds the processor time of requests' costly work, such as tokenizing a book or walking a hard grammar.
// Such work takes turns on half of the cores, so that the step loop, the ranks and small requests always find one.
type Cores struct{ turns *semaphore.Weighted }

// NewCores shares out half of so many cores, or one.
func NewCores(cores int) *Cores { return &Cores{semaphore.NewWeighted(int64(max(1, cores/2)))} }

// Do runs work in its turn, unless ctx ends first.
func (c *Cores) Do(ctx context.Context, work func()) error {
	if err := c.turns.Acquire(ctx, 1); err != nil {
		return err
	}
	defer c.turns.Release(1)
	work()
	return nil
}
