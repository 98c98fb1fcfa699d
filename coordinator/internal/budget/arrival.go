package budget

import (
	"container/list"
	"time"
)

const (
	// An arrival of up to this many live bytes may evict any other. A larger one evicts only those that have
	// stalled, or large uploads would evict each other and none would finish.
	smallArrivalBytes = 128 << 10
	stalledAfter      = 2 * time.Second
)

// Arrival is the memory of a connection that waits for a request, or of a body that is being read.
// It is safe for concurrent use.
type Arrival struct {
	budget  *Budget
	purpose string
	evict   func()

	held    int64
	heardAt time.Time
	place   *list.Element // nil once it is closed or evicted
}

// Arrive returns an empty arrival, which must be closed. If its memory is taken back, evict is called once,
// in another goroutine's Add. It must make the holder let go, and must not wait.
func (b *Budget) Arrive(purpose string, evict func()) *Arrival {
	a := &Arrival{budget: b, purpose: purpose, evict: evict, heardAt: time.Now()}
	b.mu.Lock()
	defer b.mu.Unlock()
	a.place = b.arrivals.PushBack(a)
	return a
}

// Add notes that the client has sent something, which takes so many more live bytes.
// It returns a *Refusal if there is no room, or if the arrival has been evicted.
func (a *Arrival) Add(bytes int64) error {
	evicted, err := a.add(bytes)
	for _, other := range evicted {
		other.evict()
	}
	return err
}

func (a *Arrival) add(bytes int64) (evicted []*Arrival, err error) {
	b := a.budget
	b.mu.Lock()
	defer b.mu.Unlock()
	if a.place == nil {
		return nil, b.refuse(a.purpose, 0, 0)
	}
	a.heardAt = time.Now()
	b.arrivals.MoveToBack(a.place)
	needed, most := a.held+bytes, b.capacity/4
	// Even an overdrawn budget takes some connections, so that health checks and refusals are answered.
	room := min(most, max(b.capacity-b.admitted, b.capacity/16))
	for bytes > 0 && b.arriving+bytes > room {
		silent := b.arrivals.Front().Value.(*Arrival)
		mayEvict := needed <= smallArrivalBytes || a.heardAt.Sub(silent.heardAt) >= stalledAfter
		if silent == a || needed > room || !mayEvict {
			return evicted, b.refuse(a.purpose, needed, most)
		}
		silent.remove()
		evicted = append(evicted, silent)
	}
	a.held = needed
	b.arriving += bytes
	b.notePeak()
	return evicted, nil
}

// Release gives back a part of what was added.
func (a *Arrival) Release(bytes int64) {
	a.budget.mu.Lock()
	defer a.budget.mu.Unlock()
	if a.place != nil {
		a.held -= bytes
		a.budget.arriving -= bytes
	}
}

// Close gives everything back. It may be called again.
func (a *Arrival) Close() {
	a.budget.mu.Lock()
	defer a.budget.mu.Unlock()
	if a.place != nil {
		a.remove()
	}
}

func (a *Arrival) remove() {
	a.budget.arrivals.Remove(a.place)
	a.budget.arriving -= a.held
	a.place = nil
}
