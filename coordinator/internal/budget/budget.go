// Package budget admits requests by the memory that they take.
//
// A connection that waits for a request, or a body that has not all come, is an Arrival. Arrivals share a quarter of
// the budget, and the one that has been silent longest is evicted to make room. A request whose body has come has an
// Account, and nothing that it has reserved is ever taken back. Costly accounts share half of the budget, so there is
// always room for small ones. No reservation is given the last eighth, which is for replies that grow.
//
// Nothing here waits for memory, so nothing can deadlock on it. Of requests that each fit alone, one always gets
// through: the last of a burst finds the room of those that were refused, and under a steady flood the largest upload
// and the requests that wait for a turn go before new ones.
package budget

import (
	"fmt"
	"sync"

	"github.com/lockstep/lockstep/internal/host"
)

const (
	// MinBytes is the least budget with which ordinary requests can be served.
	MinBytes = 16 << 20

	leastDefault = 64 << 20
	mostDefault  = 2 << 30

	// Go's collector lets the heap grow to twice what is live. Callers count live bytes, and the limit and all that
	// is reported are what the process may take for them.
	heapGrowth = 2

	// A request that holds no more than this many live bytes is small.
	smallBytes = 512 << 10
)

// Default is the budget for a host that has so many bytes to spare.
func Default(spareBytes int64) int64 { return min(max(spareBytes/4, leastDefault), mostDefault) }

// Budget is the memory of all requests together. It is safe for concurrent use.
type Budget struct {
	capacity int64 // in live bytes, as are the sums below

	mu        sync.Mutex
	admitted  int64 // by all accounts
	costly    int64 // by those that are not small
	leaving   int64 // by those of them whose reply was refused
	arriving  int64 // by all arrivals
	arrivals  arrivals
	turns     turnQueue
	peak      int64
	refusals  int64
	onRefusal func()
}

// New returns a budget of so many bytes of the process's memory.
func New(limit int64) *Budget { return &Budget{capacity: limit / heapGrowth, onRefusal: func() {}} }

// OnRefusal has count called for each refusal. It is set before the budget is used, and must not use the budget.
func (b *Budget) OnRefusal(count func()) { b.onRefusal = count }

// Usage is a budget's figures at one moment, in bytes of the process's memory.
type Usage struct {
	Limit    int64
	InUse    int64
	Arriving int64 // the part of InUse that waiting connections and unfinished uploads hold
	Peak     int64 // the most that was ever in use
	Refusals int64 // requests that did not fit, or whose upload was evicted
}

// Usage reads the figures.
func (b *Budget) Usage() Usage {
	b.mu.Lock()
	defer b.mu.Unlock()
	return Usage{
		Limit:    heapGrowth * b.capacity,
		InUse:    heapGrowth * (b.admitted + b.arriving),
		Arriving: heapGrowth * b.arriving,
		Peak:     heapGrowth * b.peak,
		Refusals: b.refusals,
	}
}

func (b *Budget) notePeak() { b.peak = max(b.peak, b.admitted+b.arriving) }

// Refusal says that memory was not given.
type Refusal struct {
	// Never is set if the request would not fit even on an idle server, so that a retry cannot help.
	Never bool

	purpose             string
	needed, most, limit int64
}

func (b *Budget) refuse(purpose string, needed, most int64) *Refusal {
	b.refusals++
	b.onRefusal()
	return &Refusal{
		Never:   needed > most,
		purpose: purpose,
		needed:  heapGrowth * needed,
		most:    heapGrowth * most,
		limit:   heapGrowth * b.capacity,
	}
}

func (r *Refusal) Error() string {
	if r.Never {
		return fmt.Sprintf("the request needs %s of memory for %s, over the limit of %s that one request may take of "+
			"the server's %s; ask for less, or raise --request-memory-bytes",
			host.Size(r.needed), r.purpose, host.Size(r.most), host.Size(r.limit))
	}
	return fmt.Sprintf("the server is overloaded: its %s of memory for requests (--request-memory-bytes) has no room for %s",
		host.Size(r.limit), r.purpose)
}
