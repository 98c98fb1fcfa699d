package sched

import (
	"cmp"
	"slices"
)

// Budget bounds one step. In its units of work a token costs 1, and PerPosition more for each position that it attends to.
type Budget struct {
	Tokens int
	// Streams bounds the sequences that lack only their newest token.
	Streams int
	// StreamWork is what those may cost. Each request gets one of its streams even beyond it.
	StreamWork float64
	// Work is what all other tokens may cost, except drafts.
	Work        float64
	PerPosition float64
	// PerScore is what a prompt's token costs more if its logprobs are wanted, since the others need no logits.
	PerScore float64

	// Loads is how many stored pages the step may load.
	Loads int
	// MinRestore is the fewest missing pages for which a sequence looks in the stores.
	MinRestore int
	// LookupPages is the most pages that one lookup asks for.
	LookupPages int
}

const (
	// minChunk is planned whatever the Work, because a smaller chunk would cost nearly as much.
	minChunk = 16

	// A step's draws may carry this many bytes of history, biases and masks, which each rank must decode.
	// A draw that carries no more than plainDrawBytes is not counted.
	maxDrawBytes   = 8 << 20
	plainDrawBytes = 32 << 10
	biasBytes      = 64
)

// stepBuilder adds chunks to a step, and keeps count of what is left of its budget.
type stepBuilder struct {
	step      *Step
	left      Budget
	drawBytes int
	// hasPrefill is set once the step has more than streams' next tokens.
	hasPrefill bool
	// hasReplay is set if the step computes again what a paused stream had.
	hasReplay bool
}

// planner is the state of one Plan.
type planner struct {
	*Scheduler
	stepBuilder
	admission
}

// Plan chooses the next step, which IsEmpty if nothing can run. Steps may be planned while others are in flight,
// and must be committed in order. Its work does not grow with the number or the length of the waiting sequences.
func (s *Scheduler) Plan(budget Budget) *Step {
	s.plans++
	p := planner{Scheduler: s, stepBuilder: stepBuilder{step: &Step{}, left: budget}, admission: newAdmission()}
	s.moveState(p.step, budget)
	if !p.planSuspect() {
		p.sharePlaces()
		p.planStreams()
		p.planPrompts()
		if len(p.step.Chunks) == 0 {
			p.planSuspect()
		}
	}
	for i, q := range p.step.Sequences {
		p.addDraft(i)
		for _, c := range s.classes {
			c.describe(q, &p.step.Chunks[i])
		}
	}
	for _, q := range s.running {
		q.draft = Draft{}
	}
	return p.step
}

// moveState starts a step with what moves to the stores and from them.
func (s *Scheduler) moveState(step *Step, budget Budget) {
	if s.states == nil {
		s.Loader.movePages(step, budget)
		return
	}
	s.Finder.moveCheckpoints(step)
	s.Loader.movePages(step, budget)
	for q := range s.Finder.finishRestores(step) {
		s.release(q)
		s.addWaiting(q)
	}
}

// planSuspect gives an isolated sequence the step to itself, and reports whether all others must wait for it.
func (p *planner) planSuspect() bool {
	for _, q := range p.running {
		if !q.IsIsolated() || q.gap() == 0 && !q.InFlight() {
			continue
		}
		// A failure strikes the sequences of every step in flight, so the steps of others must end first.
		if slices.ContainsFunc(p.running, func(other *Sequence) bool { return other != q && other.InFlight() }) {
			return true
		}
		p.addChunk(q, min(q.gap(), p.left.Tokens))
		return len(p.step.Chunks) > 0 || q.InFlight()
	}
	return false
}

// planStreams comes before any prompt, so that no prompt can freeze the streams.
func (p *planner) planStreams() {
	var streams []*Sequence
	var totalWork float64
	totalBytes := 0
	for _, q := range p.running {
		if q.gap() == 1 && !q.IsIsolated() {
			streams = append(streams, q)
			totalWork += work(q.planned, 1, p.left.PerPosition)
			totalBytes += q.drawBytes()
		}
	}
	firsts := len(streams)
	if totalWork > p.left.StreamWork || totalBytes > maxDrawBytes || len(streams) > p.left.Tokens {
		streams, firsts = takeTurns(streams)
	}
	for i, q := range streams {
		if p.left.Streams == 0 || i >= firsts && p.left.StreamWork <= 0 && len(p.step.Chunks) > 0 {
			return
		}
		// A stream that needed a page may have preempted this one.
		if q.isRunning() && p.addChunk(q, 1) {
			q.lastStream = p.plans
			p.left.Streams--
			p.left.StreamWork -= work(q.planned, 1, p.left.PerPosition)
		}
	}
}

// takeTurns orders streams that do not all fit a step. Each request's first comes before any request's second, and so on.
// Within that, the stream that has waited longest leads. It also returns the number of firsts.
func takeTurns(streams []*Sequence) (_ []*Sequence, firsts int) {
	slices.SortStableFunc(streams, func(a, b *Sequence) int { return cmp.Compare(a.lastStream, b.lastStream) })
	var rounds [][]*Sequence
	taken := map[uint64]int{}
	for _, q := range streams {
		round := taken[q.rank.Request]
		taken[q.rank.Request]++
		if round == len(rounds) {
			rounds = append(rounds, nil)
		}
		rounds[round] = append(rounds[round], q)
	}
	return slices.Concat(rounds...), len(taken)
}

// drawBytes is what a draw of this sequence counts against maxDrawBytes.
func (q *Sequence) drawBytes() int {
	bytes := biasBytes*len(q.spec.Params.Bias) + len(q.mask)
	if q.spec.Params.NeedsHistory() {
		bytes += 4 * q.len()
	}
	if bytes <= plainDrawBytes {
		return 0
	}
	return bytes
}

// addChunk adds up to n tokens of a running sequence to the step, and reports whether there was room for any.
func (p *planner) addChunk(q *Sequence, n int) bool {
	n = q.suspicion.longestChunk(q.planned, min(n, p.left.Tokens))
	if p.windows != nil {
		n = min(n, p.windows.longestChunk(q))
	}
	if q.isWhole() {
		n = q.gap()
	}
	if q.planned+n == q.len() && q.drawBytes() > 0 && p.drawBytes >= maxDrawBytes {
		n--
	}
	if n <= 0 || !p.fits(q) || !p.reserve(q, q.planned+n) {
		return false
	}
	chunk, earlier := q.chunk(n)
	p.step.Chunks = append(p.step.Chunks, chunk)
	p.step.contexts = append(p.step.contexts, earlier)
	p.step.Sequences = append(p.step.Sequences, q)
	p.step.Tokens += n
	p.step.Rows += chunk.Rows()
	p.step.scores += len(chunk.Given)
	p.left.Tokens = max(0, p.left.Tokens-n)
	p.drawBytes += chunk.Draws * q.drawBytes()
	p.kv.expect(q, n)
	q.planned += n
	return true
}

// addDraft comes last, and takes only tokens and pages that nothing else wants: a guess preempts nobody.
// Nor does it lengthen a step that a paused stream waits for, or one that had no room for all streams.
func (p *planner) addDraft(chunk int) {
	q := p.step.Sequences[chunk]
	d := q.draft
	d.Tokens = d.Tokens[:min(len(d.Tokens), p.left.Tokens)]
	if p.states != nil {
		d.Tokens = d.Tokens[:min(len(d.Tokens), p.cfg.States.Drafts)]
	}
	maskBytes := len(d.Tokens) * len(q.mask)
	if len(d.Tokens)+d.Ahead == 0 || p.hasReplay || p.left.StreamWork <= 0 || p.drawBytes+maskBytes > maxDrawBytes {
		return
	}
	if !p.grow(q, d.end(q)) {
		return
	}
	q.extend(&p.step.Chunks[chunk], &p.step.contexts[chunk], d)
	p.step.Tokens += len(d.Tokens)
	p.step.Rows += len(d.Tokens)
	p.left.Tokens -= len(d.Tokens)
	p.left.StreamWork -= work(q.planned, len(d.Tokens), p.left.PerPosition)
	p.drawBytes += maskBytes
}

func (b *stepBuilder) hasRoom() bool { return b.left.Tokens > 0 && (b.left.Work >= 1 || !b.hasPrefill) }

// affordable is how many of a sequence's next tokens the work left pays for.
func (b *stepBuilder) affordable(q *Sequence) int {
	var scoring float64
	if _, ok := q.unscored(); ok {
		scoring = b.left.PerScore
	}
	left, most := max(0, b.left.Work), float64(b.left.Tokens)
	atFirst := min(left/(scoring+work(q.planned, 1, b.left.PerPosition)), most)
	onAverage := min(left/(scoring+work(q.planned+int(atFirst/2), 1, b.left.PerPosition)), most)
	return min(max(minChunk, int(onAverage)), b.left.Tokens)
}
