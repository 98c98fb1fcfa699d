// Package sched decides what each step of one group computes. It is a pure state machine: no clock, no I/O, no goroutine.
//
// There is no prefill or decode phase. A sequence has tokens known and tokens computed, and a step narrows
// the gap within a budget. Chunked prefill, prefix hits, preemption and replay are all that one rule.
//
// What the ranks keep for a sequence comes in classes, each with its own pool. A prefix hit is the deepest position from
// which every class can resume.
//
// What a step has is divided between requests, not sequences, so a request with many choices cannot crowd out others.
package sched

import (
	"fmt"
	"slices"

	"github.com/lockstep/lockstep/internal/arch"
	"github.com/lockstep/lockstep/internal/wire"
)

// Config bounds a scheduler.
type Config struct {
	MaxSequences int
	// Pages must hold the longest sequence.
	Pages int
	// KeepPages is the size to which the prefix cache grows.
	KeepPages   int
	PrefixCache bool
	// Saves sends full pages and checkpoints to the stores.
	Saves   bool
	States  States
	Windows Windows
	// HasMTP says that the drafter computes every token with the model, so that its pages fill as the model's do.
	HasMTP bool
	// Held has what the ranks hold from an earlier epoch, oldest first.
	Held wire.Labels
	// TellsLabels keeps the labels of new pages for Inventory.TakeNew.
	TellsLabels bool
}

// Scheduler holds one group's sequences for one epoch.
type Scheduler struct {
	*classSet
	shares
	// Loader and Finder restore running sequences from the stores, and take the stores' answers.
	Loader *PageLoader
	Finder *CheckpointFinder
	// starved is the first request's sequence that found too few pages. Later ones must not take what it waits for.
	starved *Sequence
	plans   uint64
}

// New makes an empty scheduler.
func New(cfg Config) *Scheduler {
	if cfg.States.Sequences > 0 {
		cfg.MaxSequences = min(cfg.MaxSequences, cfg.States.Sequences)
		if !cfg.PrefixCache || cfg.States.PerSequence == 0 {
			cfg.States.Checkpoints = 0
		}
	}
	s := &Scheduler{classSet: newClassSet(&cfg), shares: shares{byRequest: map[uint64]*share{}}}
	s.Loader = &PageLoader{classSet: s.classSet, running: &s.running}
	s.Finder = &CheckpointFinder{classSet: s.classSet, running: &s.running, loader: s.Loader}
	return s
}

// Add queues a sequence: a new one, or one that Drain or HandOver gave back.
func (s *Scheduler) Add(q *Sequence) { s.addWaiting(q) }

// Cancel ends a sequence. Pages that a step in flight names are released when that step commits.
func (s *Scheduler) Cancel(q *Sequence) {
	q.isFinished = true
	s.removeWaiting(q)
	if s.starved == q {
		s.starved = nil
	}
	if !q.InFlight() {
		s.release(q)
	}
}

// HandOver takes out a sequence that is in no step, for another scheduler to restore and go on with.
func (s *Scheduler) HandOver(q *Sequence) {
	if trail := q.state.trail; len(trail) > 0 {
		q.handedKey = q.checkpointKey(trail[len(trail)-1])
	}
	s.release(q)
	q.isHandedOver = true
}

// HasSaves reports whether the next step will save pages.
func (s *Scheduler) HasSaves() bool { return len(s.kv.saves) > 0 }

func (s *Scheduler) release(q *Sequence) {
	s.Loader.endRestore(q)
	s.removeRunning(q)
	for _, c := range s.classes {
		c.release(q)
	}
	q.residence = residence{}
}

// Commit applies the result of the oldest step in flight, which must have step.Rows tokens.
func (s *Scheduler) Commit(step *Step, rows []wire.Token) []Output {
	outputs := make([]Output, 0, len(step.Chunks))
	s.commitLoads(step)
	for i, q := range step.Sequences {
		c := &step.Chunks[i]
		rejected := c.Drafted()
		if !q.isFinished {
			out := q.accept(c, rows[:c.Rows()])
			rejected -= out.Accepted
			if c.Draws > 0 {
				outputs = append(outputs, out)
			}
		}
		rows = rows[c.Rows():]
		q.planned -= rejected
		if s.cfg.HasMTP {
			q.seen = q.planned
		} else if c.Ahead > 0 && q.isDraftPaged {
			s.drafted(q, q.planned)
		}
		s.computed(q, len(c.Tokens)-rejected, c)
	}
	return outputs
}

// commitLoads counts the step's restored tokens as computed, and as cached where they save a request's first computing.
func (s *Scheduler) commitLoads(step *Step) {
	for _, l := range step.loaded {
		q := l.sequence
		// With recurrent state they save nothing before the sequence has resumed.
		if q.admissions == 1 && s.states == nil {
			q.cached += l.tokens
			step.CachedTokens += l.tokens
		}
		s.computed(q, l.tokens, nil)
	}
}

// drafted notes that a draft model has computed a sequence up to a position.
func (s *Scheduler) drafted(q *Sequence, position int) {
	first := q.seen / arch.PageTokens
	q.seen = position
	for page := first; s.cfg.Saves && page < position/arch.PageTokens; page++ {
		s.kv.saves = append(s.kv.saves, Save{wire.Page{Number: q.pages[page], Draft: true}, q.key(page), page})
	}
}

// computed moves a sequence on, by tokens that a chunk has computed or, without one, that a step has loaded.
func (s *Scheduler) computed(q *Sequence, tokens int, chunk *wire.Chunk) {
	from := q.computed
	q.computed += tokens
	q.suspicion.acquit(q.computed)
	for _, c := range s.classes {
		c.commit(q, from, chunk)
	}
	if q.isFinished && !q.InFlight() {
		s.release(q)
	}
}

// Drain ends the scheduler, and returns its unfinished sequences with nothing computed.
func (s *Scheduler) Drain() []*Sequence {
	all := make([]*Sequence, 0, len(s.running)+s.waiting)
	for _, q := range s.running {
		q.residence = residence{}
		if !q.isFinished {
			all = append(all, q)
		}
	}
	for _, sh := range s.queue {
		all = append(all, sh.waiting...)
	}
	*s = Scheduler{}
	return all
}

// Streams yields the sequences that are ready for their next token, and may be given a draft.
func (s *Scheduler) Streams(yield func(*Sequence) bool) {
	for _, q := range s.running {
		isReady := q.Generated() > 0 && q.gap() == 1 && !q.isHeld && !q.InFlight()
		if isReady && q.Strikes() == 0 && !yield(q) {
			return
		}
	}
}

// CachedTokens estimates how much of a sequence this group would not have to compute.
func (s *Scheduler) CachedTokens(q *Sequence) int {
	if !s.cfg.PrefixCache {
		return 0
	}
	return s.estimateHit(q).resume * arch.PageTokens
}

// Backlog counts the streams, which want one token a step, and the tokens that all other sequences could be given now.
func (s *Scheduler) Backlog() (streams, tokens int) {
	for _, q := range s.running {
		if q.Generated() > 0 && q.computed == q.len()-1 {
			streams++
		} else {
			tokens += q.gap()
		}
	}
	free := s.cfg.MaxSequences - len(s.running)
	for i := 0; i < len(s.queue) && free > 0; i++ {
		waiting := s.queue[i].waiting
		for _, q := range waiting[:min(len(waiting), free)] {
			tokens += q.gap()
		}
		free -= len(waiting)
	}
	return streams, tokens
}

// Load is a scheduler's gauges.
type Load struct{ Running, Waiting, PagesInUse, WindowPagesInUse int }

// Load reads the gauges.
func (s *Scheduler) Load() Load {
	load := Load{Running: len(s.running), Waiting: s.waiting, PagesInUse: s.kv.pool.InUse()}
	if s.windows != nil {
		load.WindowPagesInUse = s.windows.pool.InUse()
	}
	return load
}

// Places is the most sequences that run at once.
func (s *Scheduler) Places() int { return s.cfg.MaxSequences }

// Checkpoints counts those that the group holds.
func (s *Scheduler) Checkpoints() int {
	if s.states == nil {
		return 0
	}
	return s.states.checkpoints.pool.Published()
}

// Check verifies that no page or slot is lost or held twice, and that every sequence is counted in its request's share.
func (s *Scheduler) Check() error {
	places := map[*share]int{}
	for _, q := range s.running {
		if q.isFinished && !q.InFlight() {
			return fmt.Errorf("sequence %v has finished, and still has a place", q.rank)
		}
		places[s.of(q)]++
	}
	for _, sh := range s.byRequest {
		if sh.running != places[sh] || slices.Contains(s.queue, sh) != (len(sh.waiting) > 0) {
			return fmt.Errorf("request %d counts %d places and %d waiting, but has %d places", sh.rank.Request, sh.running, len(sh.waiting), places[sh])
		}
	}
	for _, c := range s.classes {
		if err := c.check(s.running); err != nil {
			return err
		}
	}
	return s.promised.check(s.running)
}
