package sched

import (
	"slices"

	"github.com/lockstep/lockstep/internal/arch"
)

const (
	// One plan takes places or pages from no more than this many sequences for the sake of others' admission.
	maxEvictions = 16
	// A sequence is light if it is its request's only one, and needs no more than this fraction of the pages.
	lightShare = 32
)

// sharePlaces frees a place for each waiting request that has less than half as many as the request with the most.
func (p *planner) sharePlaces() {
	for _, q := range slices.Clone(p.running) {
		if q.isYielding && !q.InFlight() {
			p.preempt(q)
		}
	}
	if len(p.running)+p.waiting <= p.cfg.MaxSequences {
		return
	}
	victim, most := p.largest()
	free := p.cfg.MaxSequences - len(p.running)
	for _, sh := range slices.Clone(p.queue[:min(len(p.queue), maxCandidates)]) {
		outranked := victim != nil && sh.running > 0 && victim.rank.Priority < sh.rank.Priority
		if most < 2*sh.running+2 || outranked {
			continue
		}
		if free > 0 {
			free--
			continue
		}
		if victim.InFlight() {
			victim.isYielding = true
			return
		}
		p.preempt(victim)
		p.evictions--
		if p.evictions == 0 {
			return
		}
		victim, most = p.largest()
	}
}

func (p *planner) preempt(q *Sequence) {
	p.release(q)
	p.addWaiting(q)
	p.step.Preempted++
}

func (s *Scheduler) isLight(q *Sequence) bool {
	others := s.of(q).running
	if q.isRunning() {
		others--
	}
	return others == 0 && arch.PagesFor(q.len()) <= s.cfg.Pages/lightShare
}

// mayOvertakeStarved lets only light sequences pass one that waits for pages, and only while they leave it enough.
func (s *Scheduler) mayOvertakeStarved(q *Sequence) bool {
	if s.starved == nil || !s.starved.precedes(q) {
		return true
	}
	// Where windowed pages are the scarcer ones, being light says too little.
	if !s.isLight(q) || s.windows != nil && s.cfg.Windows.Pages < s.cfg.Pages {
		return false
	}
	needed := arch.PagesFor(s.starved.len()) + arch.PagesFor(q.len())
	for _, other := range s.running {
		if s.starved.precedes(other) && s.isLight(other) {
			needed += len(other.pages)
		}
	}
	return needed <= s.cfg.Pages
}

// heavyVictim is the youngest heavy sequence whose pages q may take, or nil. A light sequence may take those of an
// older one, but never those of the first, which therefore always gets on.
func (s *Scheduler) heavyVictim(q *Sequence) *Sequence {
	isLight := s.isLight(q)
	for i := len(s.running) - 1; i > 0; i-- {
		victim := s.running[i]
		if !isLight && !q.precedes(victim) {
			break
		}
		if victim != q && !victim.isFinished && !s.isLight(victim) {
			return victim
		}
	}
	return nil
}

// evictHeavy makes room for a light sequence that waits, and reports whether any pages were released.
func (p *planner) evictHeavy(q *Sequence) bool {
	victim := p.heavyVictim(q)
	if victim == nil || p.evictions == 0 {
		return false
	}
	p.evictions--
	if victim.InFlight() {
		victim.isYielding = true
		return false
	}
	p.preempt(victim)
	return true
}

// reserve finds pages for a running sequence's first tokens, and preempts others if it must.
// With steps in flight it may have to wait for them, but the first sequence always gets its pages in the end.
func (p *planner) reserve(q *Sequence, tokens int) bool {
	for {
		if p.grow(q, tokens) {
			return true
		}
		victim := p.heavyVictim(q)
		if victim == nil {
			victim = p.running[len(p.running)-1]
		}
		if victim == q {
			return false
		}
		p.isShortOfPages = true
		if victim.InFlight() {
			victim.isYielding = true
			return false
		}
		p.preempt(victim)
	}
}
