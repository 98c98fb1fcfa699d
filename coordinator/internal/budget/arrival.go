package budget

import (
	"cmp"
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

	// held includes base, which is what was added first.
	held, base int64
	heardAt    time.Time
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

// arrivals has queues, each with the one that has been silent longest in front.
type arrivals struct {
	small, large, refused list.List
	// largest is the large one that is furthest along, or nil.
	largest *Arrival
	// jammedAt is when the first large one was refused since the last one finished, or zero.
	jammedAt time.Time
}

// mayBreakJam lets the largest evict any other once none has finished for a while. It does not do so sooner,
// because a client that is evicted may see a broken connection, where one that is refused reads why.
func (all *arrivals) mayBreakJam(a *Arrival) bool {
	return a == all.largest && !all.jammedAt.IsZero() && a.heardAt.Sub(all.jammedAt) >= stalledAfter
}

// victim spares a small arrival that has not stalled, for as long as there is any other. It may be the connection
// on which an ordinary client is about to send its next request. Of the others, the largest goes last unless it has
// stalled, and before it go the refused ones, whose clients then may not get to read why.
func (all *arrivals) victim(now time.Time) *Arrival {
	small, large := front(&all.small), front(&all.large)
	if small != nil && small.hasStalled(now) && (large == nil || small.heardAt.Before(large.heardAt)) {
		return small
	}
	if large != nil && (large != all.largest || large.hasStalled(now)) {
		return large
	}
	if all.large.Len() > 1 {
		return large.place.Next().Value.(*Arrival)
	}
	return cmp.Or(front(&all.refused), large, small)
}

func (a *Arrival) hasStalled(now time.Time) bool { return now.Sub(a.heardAt) >= stalledAfter }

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
// It returns a *Refusal if there is no room, or if the arrival has been evicted. The holder must then drop all but what it
// added first, which stays charged until it is closed or evicted.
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
	if a.place == nil || a.queue == &b.arrivals.refused {
		return nil, b.refuse(a.purpose, 0, 0)
	}
	a.heardAt = time.Now()
	a.queue.MoveToBack(a.place)
	needed, most := a.held+bytes, b.capacity/4
	// Even an overdrawn budget takes some connections, so that health checks and refusals are answered.
	room := min(most, max(b.capacity-b.admitted, b.capacity/16))
	for bytes > 0 && b.arriving+bytes > room {
		silent := b.arrivals.victim(a.heardAt)
		mayEvict := needed <= smallArrivalBytes || b.arrivals.mayBreakJam(a) || silent.hasStalled(a.heardAt)
		if silent == a || needed > room || !mayEvict {
			a.giveWay()
			return evicted, b.refuse(a.purpose, needed, most)
		}
		silent.remove()
		evicted = append(evicted, silent)
	}
	a.grow(bytes)
	return evicted, nil
}

func (a *Arrival) grow(bytes int64) {
	b := a.budget
	if a.held == 0 {
		a.base = bytes
	}
	a.held += bytes
	b.arriving += bytes
	b.notePeak()
	if a.held <= smallArrivalBytes {
		return
	}
	if a.queue != &b.arrivals.large {
		a.enqueue(&b.arrivals.large)
	}
	if b.arrivals.largest == nil || a.held > b.arrivals.largest.held {
		b.arrivals.largest = a
	}
}

// giveWay frees a refused arrival's room at once, so that the next one is not refused for it too.
func (a *Arrival) giveWay() {
	b := a.budget
	if a.queue == &b.arrivals.large && b.arrivals.jammedAt.IsZero() {
		b.arrivals.jammedAt = a.heardAt
	}
	a.remove()
	a.held = a.base
	b.arriving += a.held
	a.enqueue(&b.arrivals.refused)
}

// Close gives everything back. It may be called again.
func (a *Arrival) Close() {
	a.budget.mu.Lock()
	defer a.budget.mu.Unlock()
	if a.place == nil {
		return
	}
	if a.queue == &a.budget.arrivals.large {
		a.budget.arrivals.jammedAt = time.Time{}
	}
	a.remove()
}

func (a *Arrival) remove() {
	a.queue.Remove(a.place)
	a.budget.arriving -= a.held
	a.place = nil
	if a.budget.arrivals.largest == a {
		a.budget.arrivals.largest = nil
	}
}
