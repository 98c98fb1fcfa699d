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
		leave := a.joinQueue()
		defer leave()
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

// turnQueue keeps new requests from taking the room that the costly ones need when their turn comes. Without it, a steady
// flood of large bodies would fill every gap, and each would be refused at the head of the queue.
type turnQueue struct {
	// members counts the costly accounts that wait for a turn or have one.
	members int
	// wanted is the most that a costly account was refused since the queue was last empty.
	wanted int64
}

func (q *turnQueue) noteRefused(bytes int64) {
	if q.members > 0 {
		q.wanted = max(q.wanted, bytes)
	}
}

func (a *Account) joinQueue() (leave func()) {
	b := a.budget
	b.mu.Lock()
	defer b.mu.Unlock()
	if costlyPart(a.held) == 0 {
		return func() {}
	}
	b.turns.members++
	return func() {
		b.mu.Lock()
		defer b.mu.Unlock()
		b.turns.members--
		if b.turns.members == 0 {
			b.turns.wanted = 0
		}
	}
}
