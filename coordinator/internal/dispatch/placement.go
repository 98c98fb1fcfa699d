package dispatch

import "slices"

const (
	// Sharing a group with one more sequence costs about as much as computing this many prompt tokens again.
	tokensPerPlace = 12
	// One turn weighs about this many groups for sequences, and leaves the other sequences to the next.
	placementsPerTurn = 8192
)

// placer gives each sequence to a group.
type placer struct {
	fleet            *fleet
	prefillThreshold int

	// parked is in order of arrival. A sequence that finishes while parked is skipped when its turn comes.
	parked    []*sequence
	handovers []handover
	// unplaced counts the unfinished sequences in both.
	unplaced int
}

// handover is a sequence that has left its prefill group, and waits for the step that saves its last pages.
type handover struct {
	*sequence
	epoch, step uint64
}

func (p *placer) park(q *sequence) {
	q.state = parked
	p.parked = append(p.parked, q)
	p.unplaced++
}

// remove takes a sequence out of wherever it is.
func (p *placer) remove(q *sequence) {
	switch q.state {
	case placed:
		q.replica.scheduler.Cancel(q.Sequence)
		p.fleet.markChanged(q.replica)
	case parked, handingOver:
		p.unplaced--
	case accused, finished:
	}
}

// firstParked is nil if no sequence is parked.
func (p *placer) firstParked() *sequence {
	for len(p.parked) > 0 && p.parked[0].state != parked {
		p.parked[0] = nil
		p.parked = p.parked[1:]
	}
	if len(p.parked) == 0 {
		return nil
	}
	return p.parked[0]
}

func (p *placer) allParked(yield func(*sequence) bool) {
	for _, q := range p.parked {
		if q.state == parked && !yield(q) {
			return
		}
	}
}

// placeParked reports whether it has placed all that can be placed now.
func (p *placer) placeParked() (done bool) {
	if p.fleet.decoders[serving] == 0 {
		// Clients may come and go for as long as no group serves, and their sequences must not pile up.
		if len(p.parked) > 2*p.unplaced {
			p.parked = slices.DeleteFunc(p.parked, func(q *sequence) bool { return q.state != parked })
		}
		return true
	}
	for left := placementsPerTurn; left > 0; left -= len(p.fleet.replicas) {
		q := p.firstParked()
		if q == nil {
			return true
		}
		p.place(q)
	}
	return false
}

// place sends a long prompt to a prefill group first.
func (p *placer) place(q *sequence) {
	r := p.best(q, false)
	hasPrefill := p.fleet.replicas[len(p.fleet.replicas)-1].isPrefill
	if hasPrefill && q.Generated() == 0 && q.PromptLen()-r.scheduler.CachedTokens(q.Sequence) >= p.prefillThreshold {
		if prefill := p.best(q, true); prefill != nil {
			r = prefill
		}
	}
	q.state = placed
	q.replica = r
	p.unplaced--
	r.scheduler.Add(q.Sequence)
	p.fleet.markChanged(r)
}

// best is the group that has the most of a sequence cached, unless that one is much the busier.
func (p *placer) best(q *sequence, isPrefill bool) (best *replica) {
	perPlace := tokensPerPlace
	if isPrefill {
		perPlace = p.prefillThreshold
	}
	var bestCost int
	for _, r := range p.fleet.replicas {
		if r.state != serving || r.isPrefill != isPrefill {
			continue
		}
		load := r.scheduler.Load()
		cost := (load.Running + load.Waiting) * perPlace
		if len(p.fleet.replicas) > 1 {
			cost -= r.scheduler.CachedTokens(q.Sequence)
		}
		if best == nil || cost < bestCost {
			best, bestCost = r, cost
		}
	}
	return best
}

// startHandover takes a sequence that has its first token out of a prefill group.
func (p *placer) startHandover(q *sequence) {
	r := q.replica
	r.scheduler.HandOver(q.Sequence)
	q.state = handingOver
	q.replica = nil
	p.unplaced++
	p.handovers = append(p.handovers, handover{q, r.epoch, r.lastStep + 1})
}

// finishHandovers parks those whose pages and checkpoint have reached the cache, or never will. The next group computes what it does not find.
func (p *placer) finishHandovers() {
	p.handovers = slices.DeleteFunc(p.handovers, func(h handover) bool {
		if h.state != handingOver {
			return true
		}
		if r := p.fleet.byEpoch[h.epoch]; r != nil && (r.isSaving(h.step) || r.scheduler.IsSavingFor(h.Sequence)) {
			return false
		}
		p.unplaced--
		p.park(h.sequence)
		return true
	})
}
