package sched

import (
	"fmt"
	"slices"

	"github.com/lockstep/lockstep/coordinator/internal/pages"
	"github.com/lockstep/lockstep/internal/arch"
	"github.com/lockstep/lockstep/internal/wire"
)

// Windows bounds the pages of the layers with a sliding window. It is zero if the other pages hold those layers too.
type Windows struct {
	// Tokens is how many positions a query sees, its own included.
	Tokens int
	// Pages must be at least arch.WindowSpan, or hold the longest sequence.
	Pages int
	// KeepsPassed lets the pool grow to keep any page that a window has passed, and not only those before forks.
	KeepsPassed bool
}

// windows is the class of windowed pages. A sequence holds only those that its next tokens see, so it can resume only
// where a whole window is cached. It leaves one behind at each of its forks, and at its end.
type windows struct {
	cfg      *Config
	pool     *pages.Pool
	promised promises
}

// window is a running sequence's part of the class.
type window struct {
	// pages lists them from position 0, but those before first are no longer the sequence's.
	pages []int32
	first int
	// kept has the depths before which a window is to stay cached.
	kept []int
}

func newWindows(cfg *Config, promised promises) *windows {
	return &windows{cfg: cfg, pool: pages.New(cfg.Windows.Pages, cfg.KeepPages), promised: promised}
}

// firstSeen is the first page that the token at a depth sees.
func (w *windows) firstSeen(depth int) int {
	return max(0, depth*arch.PageTokens-w.cfg.Windows.Tokens+1) / arch.PageTokens
}

func (w *windows) resumable(q *Sequence, limit int) int {
	for page := limit - 1; page >= w.firstSeen(limit); page-- {
		if !w.pool.Has(q.key(page)) {
			limit = page
		}
	}
	return limit
}

// estimate tries only the limit and the forks, and only the two ends of each one's window.
func (w *windows) estimate(q *Sequence, limit int) (deepest int) {
	depths := []int{limit}
	for _, fork := range q.spec.Forks {
		depths = append(depths, min(limit, fork/arch.PageTokens))
	}
	for _, depth := range depths {
		if depth > deepest && w.pool.Has(q.key(depth-1)) && w.pool.Has(q.key(min(w.firstSeen(depth), depth-1))) {
			deepest = depth
		}
	}
	return deepest
}

// admit shares the window of the hit, and adds fresh pages up to the fewest with which a sequence gets on.
func (w *windows) admit(q *Sequence, h hit, _ *Step) bool {
	first := w.firstSeen(h.resume)
	list := make([]int32, h.resume, arch.PagesFor(q.len()))
	for page := first; page < h.resume; page++ {
		list[page] = w.pool.Share(q.key(page))
	}
	q.window = window{pages: list, first: first}
	if w.cfg.PrefixCache {
		w.mark(q, h)
	}
	if !w.grow(q, min(q.len(), (first+arch.WindowSpan(w.cfg.Windows.Tokens))*arch.PageTokens)) {
		w.release(q)
		return false
	}
	return true
}

// mark decides which windows a sequence leaves cached. Those of its earlier forks count as used.
func (w *windows) mark(q *Sequence, h hit) {
	kept := []int{h.resume, q.depthBefore(h.reach * arch.PageTokens)}
	for _, fork := range q.forks() {
		kept = append(kept, q.depthBefore(fork))
	}
	slices.Sort(kept)
	q.window.kept = slices.Compact(kept)
	resumed := slices.Index(q.window.kept, h.resume)
	for _, depth := range q.window.kept[:resumed] {
		for page := depth - 1; page >= w.firstSeen(depth); page-- {
			w.pool.Touch(q.key(page))
		}
	}
	w.promised.make(q, q.window.kept[resumed+1:])
}

func (w *windows) grow(q *Sequence, tokens int) (ok bool) {
	q.window.pages, ok = w.pool.Grow(q.window.pages, max(0, arch.PagesFor(tokens)-len(q.window.pages)))
	return ok
}

// longestChunk keeps a long chunk to the pages that are free, so that a sequence preempts others for one page at most.
// While its own steps are about to free pages, it preempts nobody.
func (w *windows) longestChunk(q *Sequence) int {
	free := w.cfg.Windows.Pages - w.pool.InUse()
	room := (len(q.window.pages)+free)*arch.PageTokens - q.planned
	if room == 0 && !q.InFlight() {
		return arch.PageTokens
	}
	return room
}

func (w *windows) describe(q *Sequence, c *wire.Chunk) {
	c.WindowPages = q.window.pages[:arch.PagesFor(c.Start+len(c.Tokens))]
}

// commit releases the pages that the window has passed. It holds one more, so that a prompt which repeats all but the
// last few tokens of this sequence finds its window too.
func (w *windows) commit(q *Sequence, from int, _ *wire.Chunk) {
	own, depth := &q.window, q.computed/arch.PageTokens
	for page := from / arch.PageTokens; w.cfg.PrefixCache && page < depth; page++ {
		w.pool.Publish(own.pages[page], q.key(page))
	}
	for ; own.first < w.firstSeen(depth-1); own.first++ {
		isNeeded := func(kept int) bool { return w.firstSeen(kept) <= own.first && own.first < kept }
		if slices.ContainsFunc(own.kept, isNeeded) {
			w.pool.Release(own.pages[own.first : own.first+1])
		} else {
			w.pool.Pass(own.pages[own.first], w.cfg.Windows.KeepsPassed)
		}
	}
	w.promised.pass(q)
}

func (w *windows) release(q *Sequence) {
	w.pool.Release(q.window.pages[q.window.first:])
	w.promised.make(q, nil)
	q.window = window{}
}

func (w *windows) check(running []*Sequence) error {
	holders := map[int32]int{}
	for _, q := range running {
		own := q.window
		if q.planned > len(own.pages)*arch.PageTokens || own.first > w.firstSeen(q.computed/arch.PageTokens) {
			return fmt.Errorf("sequence %v has the windowed pages from %d to %d, and is at %d", q.rank, own.first, len(own.pages), q.computed)
		}
		for _, page := range own.pages[own.first:] {
			holders[page]++
		}
	}
	if err := w.pool.Check(holders); err != nil {
		return fmt.Errorf("windowed pages: %w", err)
	}
	return nil
}
