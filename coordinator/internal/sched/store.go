package sched

import (
	"github.com/lockstep/lockstep/coordinator/internal/pages"
	"github.com/lockstep/lockstep/internal/arch"
	"github.com/lockstep/lockstep/internal/wire"
)

// Pages move to and from the stores inside steps, which every rank runs in order. So a page that a step saves
// needs no pin, since only a later step can overwrite it, and a page that a step loads is on every rank or the step fails.

// Save is a page that has just become full.
type Save struct {
	wire.Page
	Key   pages.Key // of the model's page, also for a draft model's
	Depth int
}

// Restore is a sequence that has its pages and waits for Restored.
type Restore struct {
	Sequence *Sequence
	Keys     []pages.Key // of its pages from the first
	Present  int         // how many of those the group has

	admission int
}

type load struct {
	sequence *Sequence
	tokens   int
}

// CachedKeys are those of the pages that it found computed.
func (q *Sequence) CachedKeys() []pages.Key { return q.keys[1 : 1+q.cached/arch.PageTokens] }

// wantsRestore reports whether a sequence that was just admitted should look in the stores before it computes.
func (p *planner) wantsRestore(q *Sequence, present int) bool {
	missing := q.reusablePages() - present
	return p.left.Loads > 0 && missing > 0 && (q.HandedOver || missing >= p.left.MinRestore)
}

func (p *planner) startRestore(q *Sequence, present int) {
	q.key(q.reusablePages() - 1)
	q.restoring, p.coming[q.key(present)] = true, struct{}{}
	p.step.Restores = append(p.step.Restores, Restore{q, q.keys[1 : 1+q.reusablePages()], present, q.admissions})
}

func (s *Scheduler) endRestore(q *Sequence) {
	if q.restoring {
		q.restoring = false
		delete(s.coming, q.key(q.computed/arch.PageTokens))
	}
}

// Restored ends a sequence's wait with what the stores had: pages that follow those present, and a draft model's from the first.
func (s *Scheduler) Restored(r Restore, found, draft [][]byte) {
	q := r.Sequence
	if !q.restoring || q.admissions != r.admission {
		return
	}
	s.endRestore(q)
	for i, data := range draft {
		q.stored = append(q.stored, wire.Page{Number: q.pages[i], Draft: true, Data: data})
	}
	for i, data := range found {
		q.stored = append(q.stored, wire.Page{Number: q.pages[r.Present+i], Data: data})
	}
}

// movePages starts a step with all the saves that are due, and as many loads as its budget has room for.
func (p *planner) movePages() {
	p.step.Saves, p.saves = p.saves, nil
	for _, q := range p.running {
		start := q.planned
		for ; len(q.stored) > 0 && len(p.step.Loads) < p.left.Loads && !q.finished; q.stored[0], q.stored = (wire.Page{}), q.stored[1:] {
			if p.step.Loads = append(p.step.Loads, q.stored[0]); q.stored[0].Draft {
				q.seen += arch.PageTokens
			} else {
				p.coming[q.key(q.planned/arch.PageTokens)] = struct{}{}
				q.planned += arch.PageTokens
			}
		}
		if q.planned > start {
			p.step.loaded = append(p.step.loaded, load{q, q.planned - start})
		}
	}
}

// commitLoads counts the step's restored tokens as computed, and as cached where they save a request's first computing.
func (s *Scheduler) commitLoads(step *Step) {
	for _, l := range step.loaded {
		q := l.sequence
		if q.admissions == 1 {
			q.cached, step.CachedTokens = q.cached+l.tokens, step.CachedTokens+l.tokens
		}
		s.computed(q, l.tokens, false)
	}
}

// drafted notes that a draft model has computed a sequence up to a position.
func (s *Scheduler) drafted(q *Sequence, position int) {
	first := q.seen / arch.PageTokens
	q.seen = position
	for page := first; s.cfg.Saves && page < position/arch.PageTokens; page++ {
		s.saves = append(s.saves, Save{wire.Page{Number: q.pages[page], Draft: true}, q.key(page), page})
	}
}
