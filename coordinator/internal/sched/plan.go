package sched

import (
	"slices"

	"github.com/lockstep/lockstep/internal/arch"
	"github.com/lockstep/lockstep/internal/wire"
)

// Budget bounds one step.
type Budget struct {
	Tokens  int
	Streams int // sequences that lack only their newest token
	// Work is what the step may cost beyond its streams' next tokens. A token costs 1, and PerPosition
	// more for each position that it attends to.
	Work, PerPosition float64
	// Loads is how many stored pages the step may load. A sequence that lacks fewer than MinRestore looks for none.
	Loads, MinRestore int
}

// minChunk is planned whatever the Work, because a smaller chunk would cost nearly as much.
const minChunk = 16

// planner is the state of one Plan.
type planner struct {
	*Scheduler
	step      *Step
	left      Budget
	prefilled bool
	replays   bool // the step computes again what a paused stream had
}

// Plan chooses the next step, which IsEmpty if nothing can run. Steps may be planned while
// others are in flight, and must be committed in order.
func (s *Scheduler) Plan(budget Budget) *Step {
	p := planner{Scheduler: s, step: &Step{}, left: budget}
	p.movePages()
	if suspect := s.firstAlone(); suspect != nil {
		p.advance(suspect, false)
		if len(p.step.Chunks) > 0 || suspect.inFlight() {
			return p.step
		}
	}
	// Streams come first, so that no prompt can freeze them. Advancing one may preempt those after it.
	var behind []*Sequence
	for i := 0; i < len(s.running); i++ {
		if q := s.running[i]; q.Alone {
			continue
		} else if q.gap() == 1 {
			p.advance(q, false)
		} else if q.gap() > 1 {
			behind = append(behind, q)
		}
	}
	for i, q := range behind {
		if q.pages != nil {
			p.advance(q, i < len(behind)-1 || p.canAdmit())
		}
	}
	for i := 0; i < len(s.waiting) && p.canAdmit() && p.hasRoom(); {
		q := s.waiting[i]
		if q.Alone || s.awaitsTwin(q) {
			i++
		} else if p.advance(q, i < len(s.waiting)-1); q.pages == nil {
			break // no pages: those behind it must not starve it
		}
	}
	for i, q := range p.step.Sequences {
		p.addDraft(q, &p.step.Chunks[i])
	}
	return p.step
}

// addDraft comes last, and takes only tokens and pages that nothing else wants: a guess preempts nobody.
// Nor does it lengthen a step that a paused stream waits for.
func (p *planner) addDraft(q *Sequence, c *wire.Chunk) {
	d := q.Draft
	q.Draft, d.Tokens = Draft{}, d.Tokens[:min(len(d.Tokens), p.left.Tokens)]
	if len(d.Tokens)+d.Ahead == 0 || p.replays {
		return
	}
	var ok bool
	if q.pages, ok = p.pool.Grow(q.pages, max(0, pagesFor(d.end(q))-len(q.pages))); ok {
		q.extend(c, d)
		p.step.Tokens, p.step.Rows, p.left.Tokens = p.step.Tokens+len(d.Tokens), p.step.Rows+len(d.Tokens), p.left.Tokens-len(d.Tokens)
	}
}

// firstAlone is the sequence that gets a step to itself now, if any.
func (s *Scheduler) firstAlone() *Sequence {
	alone := func(q *Sequence) bool { return q.Alone && !q.finished }
	if i := slices.IndexFunc(s.running, alone); i >= 0 {
		return s.running[i]
	}
	if i := slices.IndexFunc(s.waiting, alone); i >= 0 && len(s.running) < s.cfg.MaxSequences {
		return s.waiting[i]
	}
	return nil
}

func (p *planner) canAdmit() bool {
	return len(p.waiting) > 0 && len(p.running) < p.cfg.MaxSequences && p.step.Preempted == 0
}

func (p *planner) hasRoom() bool {
	return p.left.Tokens > 0 && (p.left.Work >= 1 || !p.prefilled)
}

// awaitsTwin reports whether another sequence is computing the next page that q needs, as the choices of one request do.
func (s *Scheduler) awaitsTwin(q *Sequence) bool {
	if len(s.coming) == 0 {
		return false
	}
	next := s.cachedPages(q)
	if next == q.reusablePages() {
		return false
	}
	_, coming := s.coming[q.key(next)]
	return coming
}

// advance adds a chunk of q to the step if there is room. A long prompt leaves some to others that want it.
func (p *planner) advance(q *Sequence, othersWant bool) {
	isStream := q.pages != nil && q.gap() == 1
	if p.left.Tokens == 0 || isStream && p.left.Streams == 0 || !isStream && !p.hasRoom() || q.pages == nil && !p.admit(q) {
		return
	}
	n := min(q.gap(), p.left.Tokens)
	if !isStream {
		room := min(p.left.Tokens, p.affordable(q.planned))
		if othersWant && q.gap() > 2*room {
			room -= room / 4
		}
		n = min(n, room)
	}
	if n <= 0 || !p.reserve(q, q.planned+n) {
		return
	}
	if isStream {
		p.left.Streams--
	} else {
		p.left.Work -= work(q.planned, n, p.left.PerPosition)
		p.prefilled, p.replays = true, p.replays || q.Generated() > 0
	}
	chunk := q.chunk(n)
	p.step.Chunks, p.step.Sequences = append(p.step.Chunks, chunk), append(p.step.Sequences, q)
	p.step.Tokens, p.step.Rows = p.step.Tokens+n, p.step.Rows+chunk.Rows()
	p.left.Tokens -= n
	for page := q.planned / arch.PageTokens; p.cfg.PrefixCache && page < (q.planned+n)/arch.PageTokens; page++ {
		p.coming[q.key(page)] = struct{}{}
	}
	q.planned += n
}

// affordable is how many tokens from a position the work left pays for.
func (p *planner) affordable(start int) int {
	n := max(0, p.left.Work) / work(start, 1, p.left.PerPosition)
	n = max(0, p.left.Work) / work(start+int(min(n, float64(p.left.Tokens))/2), 1, p.left.PerPosition)
	return max(minChunk, int(min(n, float64(p.left.Tokens))))
}

func work(start, n int, perPosition float64) float64 {
	return float64(n) * (1 + perPosition*float64(start+(n+1)/2))
}

// Work is what a step costs in the units of Budget.
func (step *Step) Work(perPosition float64) (total float64) {
	for i := range step.Chunks {
		total += work(step.Chunks[i].Start, len(step.Chunks[i].Tokens), perPosition)
	}
	return total
}

// admit gives a waiting sequence pages for all its known tokens, or none, so that a prompt is not preempted by its own growth.
func (p *planner) admit(q *Sequence) bool {
	hits := p.cachedPages(q)
	list := make([]int32, hits, pagesFor(len(q.tokens)))
	for page := range list {
		list[page] = p.pool.Share(q.key(page))
	}
	list, ok := p.pool.Grow(list, cap(list)-hits)
	if !ok {
		p.pool.Release(list)
		return false
	}
	q.pages, q.planned, q.computed = list, hits*arch.PageTokens, hits*arch.PageTokens
	p.waiting, p.running = remove(p.waiting, q), insert(p.running, q)
	if q.admissions++; q.admissions == 1 {
		q.cached, p.step.Started = q.computed, append(p.step.Started, q)
	}
	if p.wantsRestore(q, hits) {
		p.startRestore(q, hits)
	}
	return true
}

// reserve finds pages for q's first tokens, preempting from the back of the running sequences.
// With steps in flight q may have to wait for them, but the first sequence always gets its pages in the end.
func (p *planner) reserve(q *Sequence, tokens int) (ok bool) {
	for {
		if q.pages, ok = p.pool.Grow(q.pages, max(0, pagesFor(tokens)-len(q.pages))); ok {
			return true
		}
		victim := p.running[len(p.running)-1]
		if victim == q {
			return false
		}
		if victim.inFlight() {
			p.left.Tokens = 0 // planning it again would keep it in flight for ever
			return false
		}
		p.release(victim)
		p.waiting = insert(p.waiting, victim)
		p.step.Preempted++
	}
}

// Backlog counts the streams, which want one token a step, and the tokens that all other sequences could be given now.
func (s *Scheduler) Backlog() (streams, tokens int) {
	for _, q := range s.running {
		if q.Generated() > 0 && q.computed == len(q.tokens)-1 {
			streams++
		} else {
			tokens += q.gap()
		}
	}
	for _, q := range s.waiting[:min(len(s.waiting), max(0, s.cfg.MaxSequences-len(s.running)))] {
		tokens += q.gap()
	}
	return streams, tokens
}
