package ledger

import (
	"cmp"
	"slices"
	"time"

	"github.com/lockstep/lockstep/internal/report"
)

// Query selects ledgers: those with an id, or else the slowest, or else the last. Open ones are included.
type Query struct {
	ID            string
	Slowest, Last int
}

// candidate is a ledger that is either open or done.
type candidate struct {
	open          *Ledger
	done          *report.Ledger
	arrived, took report.Micros
}

// Find answers a query with no more ledgers than the book keeps of recent requests.
// Open ledgers can be read only on the step loop, so onLoop must run a function there, or say why it cannot.
func (b *Book) Find(q Query, onLoop func(func()) error) (report.Ledgers, error) {
	chosen := q.choose(b.candidates(q.ID != ""))
	found := report.Ledgers{Now: report.At(time.Now()), Requests: make([]report.Ledger, len(chosen))}
	peek := func() {
		now := b.pauses.read(time.Now())
		for i, c := range chosen {
			if c.open != nil {
				found.Requests[i] = c.open.peek(now)
			}
		}
	}
	if slices.ContainsFunc(chosen, func(c candidate) bool { return c.open != nil }) {
		if err := onLoop(peek); err != nil {
			return report.Ledgers{}, err
		}
	}
	for i, c := range chosen {
		if c.open != nil {
			found.Requests[i].Conclude()
		} else {
			found.Requests[i] = *c.done
		}
	}
	return found, nil
}

// candidates lists the open and the recent ledgers, and if asked the older ones that were kept for being slow.
func (b *Book) candidates(withOlder bool) (all []candidate) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for l := range b.open {
		all = append(all, candidate{open: l, arrived: report.At(l.arrived), took: micros(time.Since(l.arrived))})
	}
	recent := b.recent[:min(b.filed, keptRecent)]
	for _, done := range recent {
		all = append(all, candidate{done: done, arrived: done.Arrived, took: done.Took})
	}
	for _, done := range b.slowest {
		if withOlder && !slices.Contains(recent, done) {
			all = append(all, candidate{done: done, arrived: done.Arrived, took: done.Took})
		}
	}
	return all
}

// choose returns its choice in order of arrival.
func (q Query) choose(all []candidate) []candidate {
	most := q.Last
	switch {
	case q.ID != "":
		all = slices.DeleteFunc(all, func(c candidate) bool { return !c.isNamedBy(q.ID) })
	case q.Slowest > 0:
		slices.SortFunc(all, func(a, b candidate) int { return cmp.Compare(b.took, a.took) })
		most = q.Slowest
		all = all[:min(len(all), most, keptRecent)]
	}
	slices.SortFunc(all, func(a, b candidate) int { return cmp.Compare(a.arrived, b.arrived) })
	return all[max(0, len(all)-min(most, keptRecent)):]
}

func (c candidate) isNamedBy(text string) bool {
	if c.open != nil {
		return c.open.isNamedBy(text)
	}
	return report.Names(text, c.done.ID)
}
