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

// Acquire waits for a turn, unless ctx ends first. Its holder must not wait for anything else before Release.
func (c *Cores) Acquire(ctx context.Context) error { return c.turns.Acquire(ctx, 1) }

// Release ends a turn.
func (c *Cores) Release() { c.turns.Release(1) }

// Do runs work in its turn, unless ctx ends first.
func (c *Cores) Do(ctx context.Context, work func()) error {
	if err := c.Acquire(ctx); err != nil {
		return err
	}
	defer c.Release()
	work()
	return nil
}

// Cost describes a piece of a request's work.
type Cost struct {
	// Purpose is a noun phrase for a refusal, as in "tokenizing its prompt".
	Purpose string
	// ScratchBytes is the memory that the work needs only while it runs.
	ScratchBytes int64
	// IsSlow makes the work wait for a turn. Other work runs at once.
	IsSlow bool
}

// Spend runs work at the expense of an account. The scratch memory is reserved only once the turn has come,
// so that work which waits holds none.
func (c *Cores) Spend(ctx context.Context, a *Account, cost Cost, work func() error) error {
	// Work that can never fit is refused without waiting.
	if cost.IsSlow && a.Held()+cost.ScratchBytes <= a.Most() {
		if err := c.Acquire(ctx); err != nil {
			return err
		}
		defer c.Release()
	}
	if err := a.Reserve(cost.ScratchBytes, cost.Purpose); err != nil {
		return err
	}
	defer a.Release(cost.ScratchBytes)
	return work()
}
