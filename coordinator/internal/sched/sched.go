// Package sched decides what each step of one group computes. It is a pure state machine: no clock, no I/O, no goroutine.
//
// There is no prefill or decode phase. A sequence has tokens known and tokens computed, and a step narrows
// the gap within a budget. Chunked prefill, prefix hits, preemption and replay are all that one rule.
package sched

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/lockstep/lockstep/coordinator/internal/pages"
	"github.com/lockstep/lockstep/coordinator/internal/request"
	"github.com/lockstep/lockstep/internal/arch"
	"github.com/lockstep/lockstep/internal/wire"
)

// Config bounds a scheduler. Pages must hold the longest sequence.
type Config struct {
	MaxSequences int
	Pages        int
	KeepPages    int // the prefix cache grows to this many
	PrefixCache  bool
	Saves        bool // full pages go to the stores
}

// Scheduler holds one group's sequences for one epoch.
type Scheduler struct {
	cfg  Config
	pool *pages.Pool
	// Both are in order of precedence: priority, then age. Running sequences hold pages.
	running, waiting []*Sequence
	// coming has the keys of pages that steps in flight will publish.
	coming map[pages.Key]struct{}
	saves  []Save // for the next step
}

// Step is a planned step.
type Step struct {
	Chunks    []wire.Chunk
	Sequences []*Sequence // one for each chunk
	Tokens    int
	Rows      int

	Started   []*Sequence // left the queue for this step
	Preempted int

	Saves        []Save
	Loads        []wire.Page
	Restores     []Restore // to be looked up now; they are no work for the ranks
	CachedTokens int       // among the Loads, once it is committed
	loaded       []load
}

// IsEmpty reports whether the ranks would have nothing to do.
func (step *Step) IsEmpty() bool { return len(step.Chunks)+len(step.Saves)+len(step.Loads) == 0 }

// Output is what a step added to one sequence.
type Output struct {
	Sequence *Sequence
	request.Event
	Drafted, Accepted int // guesses
}

// New makes an empty scheduler.
func New(cfg Config) *Scheduler {
	return &Scheduler{cfg: cfg, pool: pages.New(cfg.Pages, cfg.KeepPages), coming: map[pages.Key]struct{}{}}
}

func precedence(a, b *Sequence) int {
	return cmp.Or(cmp.Compare(a.priority, b.priority), cmp.Compare(a.ID, b.ID))
}

func insert(list []*Sequence, q *Sequence) []*Sequence {
	i, _ := slices.BinarySearchFunc(list, q, precedence)
	return slices.Insert(list, i, q)
}

func remove(list []*Sequence, q *Sequence) []*Sequence {
	if i, found := slices.BinarySearchFunc(list, q, precedence); found {
		return slices.Delete(list, i, i+1)
	}
	return list
}

// Add queues a sequence: a new one, or one that Drain returned.
func (s *Scheduler) Add(q *Sequence) { s.waiting = insert(s.waiting, q) }

// Cancel ends a sequence. Pages that a step in flight names are released when that step commits.
func (s *Scheduler) Cancel(q *Sequence) {
	q.finished = true
	if s.waiting = remove(s.waiting, q); !q.inFlight() {
		s.release(q)
	}
}

// Remove takes out a sequence that is in no step, for another scheduler to go on with.
func (s *Scheduler) Remove(q *Sequence) { s.release(q) }

// HasSaves reports whether the next step will save pages.
func (s *Scheduler) HasSaves() bool { return len(s.saves) > 0 }

func (s *Scheduler) release(q *Sequence) {
	s.endRestore(q)
	s.running = remove(s.running, q)
	s.pool.Release(q.pages)
	q.forget()
}

// Commit applies the result of the oldest step in flight, which must have step.Rows tokens.
func (s *Scheduler) Commit(step *Step, rows []wire.Token) []Output {
	outputs := make([]Output, 0, len(step.Chunks))
	s.commitLoads(step)
	for i, q := range step.Sequences {
		c := &step.Chunks[i]
		rejected := c.Drafted()
		if !q.finished {
			if out := q.accept(c, rows[:c.Rows()]); c.Draws > 0 {
				outputs, rejected = append(outputs, out), rejected-out.Accepted
			}
		}
		rows = rows[c.Rows():]
		if q.planned -= rejected; c.Ahead > 0 && q.paged {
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
	for page := first; s.cfg.PrefixCache && page < q.computed/arch.PageTokens; page++ {
		if delete(s.coming, q.key(page)); s.pool.Publish(q.pages[page], q.key(page)) && save {
			s.saves = append(s.saves, Save{wire.Page{Number: q.pages[page]}, q.key(page), page})
		}
	}
	if q.finished && !q.inFlight() {
		s.release(q)
	}
}

// Drain ends the scheduler, and returns its unfinished sequences with nothing computed.
func (s *Scheduler) Drain() []*Sequence {
	all := slices.Concat(s.running, s.waiting)
	for _, q := range all {
		q.forget()
	}
	*s = Scheduler{}
	return slices.DeleteFunc(all, func(q *Sequence) bool { return q.finished })
}

// Streams yields the sequences that are ready for their next token, and may be given a Draft.
func (s *Scheduler) Streams(yield func(*Sequence) bool) {
	for _, q := range s.running {
		if q.Generated() > 0 && q.gap() == 1 && !q.Held && !q.Alone && !q.inFlight() && !yield(q) {
			return
		}
	}
}

// CachedTokens is how much of a sequence this group would not have to compute.
func (s *Scheduler) CachedTokens(q *Sequence) int { return s.cachedPages(q) * arch.PageTokens }

func (s *Scheduler) cachedPages(q *Sequence) (n int) {
	for s.cfg.PrefixCache && n < q.reusablePages() && s.pool.Has(q.key(n)) {
		n++
	}
	return n
}

// Load is a scheduler's gauges.
type Load struct{ Running, Waiting, PagesInUse int }

// Load reads the gauges.
func (s *Scheduler) Load() Load { return Load{len(s.running), len(s.waiting), s.pool.InUse()} }

// Check verifies that no page is lost or held twice.
func (s *Scheduler) Check() error {
	holders := map[int32]int{}
	for _, q := range s.running {
		if q.planned > len(q.pages)*arch.PageTokens || q.finished && !q.inFlight() {
			return fmt.Errorf("sequence %d (finished: %v) has %d pages for %d tokens", q.ID, q.finished, len(q.pages), q.planned)
		}
		for _, page := range q.pages {
			holders[page]++
		}
	}
	return s.pool.Check(holders)
}
