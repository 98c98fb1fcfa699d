// Package sched decides what each step of one group computes. It is a pure state machine: no clock, no I/O, no goroutine.
//
// There is no prefill or decode phase. A sequence has tokens known and tokens computed, and a step narrows
// the gap within a budget. Chunked prefill, prefix hits, preemption and replay are all that one rule.
//
// What a step has is divided between requests, not sequences, so a request with many choices cannot crowd out others.
package sched

import (
	"fmt"
	"slices"
	"sort"

	"github.com/lockstep/lockstep/coordinator/internal/pages"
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
	// Saves sends full pages to the stores.
	Saves bool
}

// Scheduler holds one group's sequences for one epoch.
type Scheduler struct {
	cfg  Config
	pool *pages.Pool
	shares
	// starved is the first request's sequence that found too few pages. Later ones must not take what it waits for.
	starved *Sequence
	// coming has the keys of pages that steps in flight, or the stores, will bring.
	coming map[pages.Key]struct{}
	// saves are for the next step.
	saves []Save
	plans uint64
}

// New makes an empty scheduler.
func New(cfg Config) *Scheduler {
	return &Scheduler{
		cfg:    cfg,
		pool:   pages.New(cfg.Pages, cfg.KeepPages),
		shares: shares{byRequest: map[uint64]*share{}},
		coming: map[pages.Key]struct{}{},
	}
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
	s.release(q)
	q.isHandedOver = true
}

// HasSaves reports whether the next step will save pages.
func (s *Scheduler) HasSaves() bool { return len(s.saves) > 0 }

func (s *Scheduler) release(q *Sequence) {
	s.endRestore(q)
	s.removeRunning(q)
	s.pool.Release(q.pages)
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
		if c.Ahead > 0 && q.isDraftPaged {
			s.drafted(q, q.planned)
		}
		s.computed(q, len(c.Tokens)-rejected, s.cfg.Saves)
	}
	return outputs
}

// computed moves a sequence on. Only pages below that point are published, so none of them holds a rejected guess.
func (s *Scheduler) computed(q *Sequence, tokens int, save bool) {
	first := q.computed / arch.PageTokens
	q.computed += tokens
	q.suspicion.acquit(q.computed)
	for page := first; s.cfg.PrefixCache && page < q.computed/arch.PageTokens; page++ {
		key := q.key(page)
		delete(s.coming, key)
		isNew := s.pool.Publish(q.pages[page], key)
		if isNew && save {
			s.saves = append(s.saves, Save{wire.Page{Number: q.pages[page]}, key, page})
		}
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

// CachedTokens estimates how much of a sequence this group would not have to compute. The pool gives up the tails of
// prefixes first, so a binary search nearly always finds the true end.
func (s *Scheduler) CachedTokens(q *Sequence) int {
	if !s.cfg.PrefixCache {
		return 0
	}
	return arch.PageTokens * sort.Search(q.reusablePages(), func(page int) bool { return !s.pool.Has(q.key(page)) })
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
type Load struct{ Running, Waiting, PagesInUse int }

// Load reads the gauges.
func (s *Scheduler) Load() Load { return Load{len(s.running), s.waiting, s.pool.InUse()} }

// Check verifies that no page is lost or held twice, and that every sequence is counted in its request's share.
func (s *Scheduler) Check() error {
	holders := map[int32]int{}
	places := map[*share]int{}
	for _, q := range s.running {
		if q.planned > len(q.pages)*arch.PageTokens || q.isFinished && !q.InFlight() {
			return fmt.Errorf("sequence %v (finished: %v) has %d pages for %d tokens", q.rank, q.isFinished, len(q.pages), q.planned)
		}
		places[s.of(q)]++
		for _, page := range q.pages {
			holders[page]++
		}
	}
	for _, sh := range s.byRequest {
		if sh.running != places[sh] || slices.Contains(s.queue, sh) != (len(sh.waiting) > 0) {
			return fmt.Errorf("request %d counts %d places and %d waiting, but has %d places", sh.rank.Request, sh.running, len(sh.waiting), places[sh])
		}
	}
	return s.pool.Check(holders)
}
