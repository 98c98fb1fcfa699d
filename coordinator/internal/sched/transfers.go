package sched

import (
	"github.com/lockstep/lockstep/coordinator/internal/pages"
	"github.com/lockstep/lockstep/internal/arch"
	"github.com/lockstep/lockstep/internal/wire"
)

// Pages move to and from the stores inside steps, which every rank runs in order. So a page that a step saves
// needs no pin, since only a later step can overwrite it, and a page that a step loads is on every rank or the step fails.

// A group has no more than this many lookups' worth of pages on their way from the stores, which bounds their memory.
const maxOpenLookups = 4

// Save is a page that has just become full.
type Save struct {
	wire.Page
	// Key is that of the model's page, also where the page is a draft model's.
	Key   pages.Key
	Depth int
}

// Lookup asks the stores for a run of a sequence's pages. The sequence waits for Found.
type Lookup struct {
	Sequence *Sequence
	// Keys are those of the pages from the one numbered First.
	Keys  []pages.Key
	First int
	// DraftKeys are those of the first pages that a draft model lacks, from the one numbered FirstDraft. They are no more
	// than a lookup's worth, and end no later than Keys.
	DraftKeys  []pages.Key
	FirstDraft int
	// IsHandedOver says that the pages are worth waiting for, however fast they could be computed.
	IsHandedOver bool

	admission int
}

// restore is a sequence's progress in loading its pages from the stores, one lookup at a time.
type restore struct {
	// isDue is set while the stores may have more of its pages.
	isDue bool
	// awaited is the key that twins are told is coming, while isDue.
	awaited pages.Key
	// asked counts the pages of the lookup that is under way, if there is one.
	asked int
	// found holds what the stores had, and no step has loaded yet.
	found []wire.Page
	// end is the number of pages up to which it restores.
	end int

	// The rest is for recurrent state, and counts pages. The sequence has the state after resumed, knows of pages up to
	// reach, and wants no checkpoint before least. It holds the slot source while its stage is paging.
	stage                 restoreStage
	resumed, reach, least int
	source                int32
}

func (r *restore) isLoadingPages() bool { return r.isDue || len(r.found) > 0 }

func (r *restore) isUnderWay() bool { return r.isLoadingPages() || r.stage != notRestoring }

type load struct {
	sequence *Sequence
	tokens   int
}

// CachedKeys are those of the pages that it found computed.
func (q *Sequence) CachedKeys() []pages.Key { return q.keys(0, q.cached/arch.PageTokens) }

// PageLoader has running sequences look for their pages in the stores, and puts those that are found into steps.
type PageLoader struct {
	*classSet
	running *ordered
}

// considerRestore has a sequence that was just admitted look in the stores before it computes, if that is worth it.
func (l *PageLoader) considerRestore(q *Sequence, step *Step, budget Budget) {
	present := q.planned / arch.PageTokens
	q.restore.end = q.reusablePages()
	missing := q.restore.end - present
	if budget.Loads > 0 && missing > 0 && (q.isHandedOver || missing >= budget.MinRestore) {
		l.awaitPage(q, present)
		l.startLookups(step, budget)
	}
}

func (l *PageLoader) awaitPage(q *Sequence, page int) {
	q.restore.isDue = true
	q.restore.awaited = q.key(page)
	l.kv.coming[q.restore.awaited] = struct{}{}
}

func (l *PageLoader) endRestore(q *Sequence) {
	if q.restore.isDue {
		q.restore.isDue = false
		delete(l.kv.coming, q.restore.awaited)
	}
}

func (l *PageLoader) startLookups(step *Step, budget Budget) {
	room := maxOpenLookups * budget.LookupPages
	for _, q := range *l.running {
		room -= q.restore.asked + len(q.restore.found)
	}
	for _, q := range *l.running {
		r := &q.restore
		if !r.isDue || r.asked > 0 || len(r.found) > 0 || q.isFinished || room <= 0 {
			continue
		}
		first := q.planned / arch.PageTokens
		end := min(r.end, first+budget.LookupPages)
		if l.cfg.HasMTP {
			q.seen = q.planned
		}
		firstDraft := q.seen / arch.PageTokens
		r.asked = end - first
		room -= r.asked
		step.Lookups = append(step.Lookups, Lookup{
			Sequence: q, Keys: q.keys(first, end), First: first,
			DraftKeys: q.keys(firstDraft, min(end, firstDraft+budget.LookupPages)), FirstDraft: firstDraft,
			IsHandedOver: q.isHandedOver, admission: q.admissions,
		})
	}
}

// Found answers a lookup with the leading pages of its Keys and of its DraftKeys that the stores had.
func (l *PageLoader) Found(lookup Lookup, found, draft [][]byte) {
	q := lookup.Sequence
	if q.restore.asked == 0 || q.admissions != lookup.admission {
		return
	}
	l.endRestore(q)
	q.restore.asked = 0
	for i, data := range draft {
		q.restore.found = append(q.restore.found, wire.Page{Number: q.pages[q.seen/arch.PageTokens+i], Draft: true, Data: data})
	}
	for _, data := range found {
		q.restore.found = append(q.restore.found, wire.Page{Data: data})
	}
	if next := lookup.First + len(found); len(found) == len(lookup.Keys) && next < q.restore.end {
		l.awaitPage(q, next)
	}
}

// movePages starts a step with all the saves that are due, and as many loads as its budget has room for.
func (l *PageLoader) movePages(step *Step, budget Budget) {
	step.Saves = l.kv.saves
	l.kv.saves = nil
	if budget.Loads == 0 {
		return
	}
	for _, q := range *l.running {
		start := q.planned
		for len(q.restore.found) > 0 && len(step.Loads) < budget.Loads && !q.isFinished && !q.isYielding {
			if !q.restore.found[0].Draft && !l.grow(q, q.planned+arch.PageTokens) {
				l.pauseRestore(q)
				break
			}
			l.loadNext(q, step)
		}
		if q.planned > start {
			step.loaded = append(step.loaded, load{q, q.planned - start})
		}
	}
	l.startLookups(step, budget)
}

// pauseRestore follows a load that found no windowed page. If no step will free one, the sequence computes the rest,
// for which it may preempt others.
func (l *PageLoader) pauseRestore(q *Sequence) {
	if !q.InFlight() {
		l.endRestore(q)
		q.restore.found = nil
	}
}

func (l *PageLoader) loadNext(q *Sequence, step *Step) {
	page := q.restore.found[0]
	// Clearing the slot lets the page's bytes be collected once the step is sent.
	q.restore.found[0] = wire.Page{}
	q.restore.found = q.restore.found[1:]
	if page.Draft {
		step.Loads = append(step.Loads, page)
		q.seen += arch.PageTokens
		return
	}
	named := q.page(q.planned / arch.PageTokens)
	named.Data = page.Data
	step.Loads = append(step.Loads, named)
	l.kv.coming[q.key(q.planned/arch.PageTokens)] = struct{}{}
	q.planned += arch.PageTokens
}
