package sched

import (
	"cmp"
	"slices"

	"github.com/lockstep/lockstep/internal/arch"
)

const (
	// A sequence that lacks no more than this many tokens is short, and need not wait for all longer ones.
	shortTokens = 256
	// One plan looks at no more than this many requests of the queue, and this many keys of the prefix cache.
	// It always finishes with the sequence that it is looking at.
	maxCandidates = 2048
	maxLookups    = 32 << 10
)

// admission is what one plan may still spend on waiting sequences.
type admission struct {
	lookups   int
	evictions int
	// isShortOfPages is set once a running sequence has had to preempt another, after which nothing is admitted.
	isShortOfPages bool
	// twinned is the prompt of the last sequence that was found to wait for its twin.
	twinned *Prompt
}

func newAdmission() admission { return admission{lookups: maxLookups, evictions: maxEvictions} }

// planPrompts gives the rest of the step to sequences that lack more than one token.
//
// The first by precedence always leads, so that nothing starves. Short ones come next, and then the others by
// precedence. A request that already runs gets further places only when no other request waits for its first.
func (p *planner) planPrompts() {
	var candidates []*Sequence
	for _, q := range p.running {
		if q.gap() > 1 && !q.IsIsolated() {
			candidates = append(candidates, q)
		}
	}
	queue := slices.Clone(p.queue[:min(len(p.queue), maxCandidates)])
	for _, sh := range queue {
		if sh.running == 0 && p.hasPlace() {
			candidates = append(candidates, sh.waiting[0])
		}
	}
	if len(candidates) > 0 {
		p.planInOrder(candidates)
	}
	p.planExtras(queue)
}

func (p *planner) planInOrder(candidates []*Sequence) {
	slices.SortFunc(candidates, func(a, b *Sequence) int { return precedence(a.rank, b.rank) })
	leader := candidates[0]
	var short, long []*Sequence
	for _, q := range candidates[1:] {
		if q.gap() <= shortTokens {
			short = append(short, q)
		} else {
			long = append(long, q)
		}
	}
	quarter := p.left.Work / 4
	isLong := leader.gap() > shortTokens
	p.advance(leader, len(candidates) > 1)
	if isLong && len(short) > 0 {
		p.left.Work = max(p.left.Work, quarter)
	}
	others := slices.Concat(short, long)
	for i, q := range others {
		if !p.hasRoom() {
			return
		}
		p.advance(q, i < len(others)-1)
	}
}

// planExtras gives places to requests that have some already: one to each in turn, starting with those that have fewest.
func (p *planner) planExtras(queue []*share) {
	type cursor struct {
		*share
		// skipped counts the waiting sequences that have been passed over.
		skipped int
	}
	var turns []cursor
	reserved := 0
	for _, sh := range queue {
		if sh.running > 0 {
			turns = append(turns, cursor{share: sh})
		} else if len(sh.waiting) > 0 {
			reserved++
		}
	}
	slices.SortStableFunc(turns, func(a, b cursor) int { return cmp.Compare(a.running, b.running) })
	for len(turns) > 0 && p.hasRoom() && p.mayAdmit() && len(p.running)+reserved < p.cfg.MaxSequences {
		turn := turns[0]
		turns = turns[1:]
		if turn.skipped >= len(turn.waiting) {
			continue
		}
		q := turn.waiting[turn.skipped]
		if p.awaitsTwin(q) {
			turn.skipped++
		} else if p.fits(q) && p.admit(q) {
			p.advance(q, len(turns) > 0)
		} else {
			continue
		}
		turns = append(turns, turn)
	}
}

// advance adds a chunk of a prompt to the step if there is room. A long prompt leaves some to others that want it.
func (p *planner) advance(q *Sequence, othersWant bool) {
	if !p.hasRoom() || !p.fits(q) {
		return
	}
	if !q.isRunning() && (!p.mayAdmit() || p.awaitsTwin(q) || !p.admit(q)) {
		return
	}
	if q.IsIsolated() {
		return
	}
	start, scores := q.planned, p.step.scores
	room := p.affordable(q)
	if othersWant && q.gap() > 2*room {
		room -= room / 4
	}
	if p.addChunk(q, min(q.gap(), room)) {
		p.left.Work -= work(start, q.planned-start, p.left.PerPosition)
		p.left.Work -= p.left.PerScore * float64(p.step.scores-scores)
		p.hasPrefill = true
		p.hasReplay = p.hasReplay || q.Generated() > 0
	}
}

func (p *planner) hasPlace() bool { return len(p.running) < p.cfg.MaxSequences }

func (p *planner) mayAdmit() bool { return p.hasPlace() && p.lookups > 0 && !p.isShortOfPages }

// awaitsTwin reports whether another sequence is computing what q needs next, as the choices of one request do.
func (p *planner) awaitsTwin(q *Sequence) bool {
	p.lookups--
	if len(p.kv.coming)+len(p.promised) == 0 || q.reusablePages() == 0 {
		return false
	}
	if q.prompt == p.twinned && q.Generated() == 0 {
		return true
	}
	p.lookups -= 16
	isComing := p.isPrefixComing(q)
	if isComing && q.Generated() == 0 {
		p.twinned = q.prompt
	}
	return isComing
}

// admit gives a waiting sequence pages for all its known tokens, or none, so that a prompt is not preempted by its own growth.
func (p *planner) admit(q *Sequence) bool {
	if !p.mayOvertakeStarved(q) {
		return false
	}
	h, ok := p.takeHit(q)
	for !ok && p.isLight(q) && p.evictHeavy(q) {
		h, ok = p.takeHit(q)
	}
	if !ok {
		if p.of(q).running == 0 && (p.starved == nil || q.precedes(p.starved)) {
			p.starved = q
		}
		return false
	}
	if p.starved != nil && p.starved.rank.Request == q.rank.Request {
		p.starved = nil
	}
	q.planned = h.resume * arch.PageTokens
	q.computed = q.planned
	q.suspicion.acquit(q.computed)
	p.start(q)
	q.admissions++
	if q.admissions == 1 {
		q.cached = q.computed
		p.step.Started = append(p.step.Started, q)
	}
	if p.states == nil {
		p.Loader.considerRestore(q, p.step, p.left)
	} else {
		p.Finder.considerSearch(q, h, p.step, p.left)
	}
	return true
}

// takeHit admits a sequence to every class from its hit on, and counts the keys that this has looked at.
func (p *planner) takeHit(q *Sequence) (h hit, ok bool) {
	h = p.findHit(q)
	p.lookups -= h.reach * len(p.classes)
	if ok = p.take(q, h, p.step); ok {
		p.lookups -= len(q.pages)
	}
	return h, ok
}
