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
	// place is in queue, and nil once it is closed or evicted.
	place *list.Element
	queue *list.List
}

// Arrive returns an empty arrival, which must be closed. If its memory is taken back, evict is called once,
// in another goroutine's Add. It must make the holder let go, and must not wait.
func (b *Budget) Arrive(purpose string, evict func()) *Arrival {
	a := &Arrival{budget: b, purpose: purpose, evict: evict, heardAt: time.Now()}
	b.mu.Lock()
	defer b.mu.Unlock()
	a.enqueue(&b.arrivals.small)
	return a
}

// arrivals has two queues, each with the one that has been silent longest in front.
type arrivals struct{ small, large list.List }

// victim spares a small arrival that has not stalled, for as long as there is a large one. It may be the connection
// on which an ordinary client is about to send its next request.
func (all *arrivals) victim(now time.Time) *Arrival {
	small, large := front(&all.small), front(&all.large)
	if large == nil || small != nil && now.Sub(small.heardAt) >= stalledAfter && small.heardAt.Before(large.heardAt) {
		return small
	}
	return large
}

func front(queue *list.List) *Arrival {
	if queue.Len() == 0 {
		return nil
	}
	return queue.Front().Value.(*Arrival)
}

func (a *Arrival) enqueue(queue *list.List) {
	if a.place != nil {
		a.queue.Remove(a.place)
	}
	a.queue, a.place = queue, queue.PushBack(a)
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
	a.queue.MoveToBack(a.place)
	needed, most := a.held+bytes, b.capacity/4
	// Even an overdrawn budget takes some connections, so that health checks and refusals are answered.
	room := min(most, max(b.capacity-b.admitted, b.capacity/16))
	for bytes > 0 && b.arriving+bytes > room {
		silent := b.arrivals.victim(a.heardAt)
		mayEvict := needed <= smallArrivalBytes || a.heardAt.Sub(silent.heardAt) >= stalledAfter
		if silent == a || needed > room || !mayEvict {
			return evicted, b.refuse(a.purpose, needed, most)
		}
		silent.remove()
		evicted = append(evicted, silent)
	}
	a.held = needed
	if needed > smallArrivalBytes && a.queue != &b.arrivals.large {
		a.enqueue(&b.arrivals.large)
	}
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
	a.queue.Remove(a.place)
	a.budget.arriving -= a.held
	a.place = nil
}
