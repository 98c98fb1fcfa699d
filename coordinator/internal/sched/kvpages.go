package sched

import (
	"fmt"
	"sort"

	"github.com/lockstep/lockstep/coordinator/internal/pages"
	"github.com/lockstep/lockstep/internal/arch"
	"github.com/lockstep/lockstep/internal/wire"
)

// kvPages is the class of attention's keys and values. A draft model's pages have the same numbers.
type kvPages struct {
	cfg  *Config
	pool *pages.Pool
	// coming has the keys of pages that steps in flight, or the stores, will bring.
	coming map[pages.Key]struct{}
	// saves are for the next step.
	saves []Save
}

func newKVPages(cfg *Config) *kvPages {
	return &kvPages{cfg: cfg, pool: pages.New(cfg.Pages, cfg.KeepPages), coming: map[pages.Key]struct{}{}}
}

func (k *kvPages) resumable(q *Sequence, limit int) (hits int) {
	for hits < limit && k.pool.Has(q.key(hits)) {
		hits++
	}
	return hits
}

// estimate relies on the pool giving up the tails of prefixes first.
func (k *kvPages) estimate(q *Sequence, limit int) int {
	return sort.Search(limit, func(page int) bool { return !k.pool.Has(q.key(page)) })
}

// admit shares the pages of the hit, and adds fresh ones for the rest of the sequence's tokens.
func (k *kvPages) admit(q *Sequence, h hit, _ *Step) bool {
	needed := arch.PagesFor(q.len())
	if needed-h.resume > k.cfg.Pages-k.pool.InUse() {
		return false
	}
	list := make([]int32, h.resume, needed)
	for page := range list {
		list[page] = k.pool.Share(q.key(page))
	}
	// A checkpoint from the stores may yet make these of use, so the fresh pages should not be taken from them.
	for page := h.reach - 1; page >= h.resume; page-- {
		k.pool.Touch(q.key(page))
	}
	list, ok := k.pool.Grow(list, needed-h.resume)
	if !ok {
		k.pool.Release(list)
		return false
	}
	q.pages = list
	return true
}

// skipCached moves a sequence that is in no step past the cached pages that follow, up to a number of pages in all.
func (k *kvPages) skipCached(q *Sequence, limit int) {
	page := q.planned / arch.PageTokens
	for ; page < limit && k.pool.Has(q.key(page)); page++ {
		k.pool.Release(q.pages[page : page+1])
		q.pages[page] = k.pool.Share(q.key(page))
	}
	q.planned = page * arch.PageTokens
	q.computed = q.planned
}

func (k *kvPages) grow(q *Sequence, tokens int) (ok bool) {
	q.pages, ok = k.pool.Grow(q.pages, max(0, arch.PagesFor(tokens)-len(q.pages)))
	return ok
}

// expect notes the pages that a sequence's next n tokens will fill.
func (k *kvPages) expect(q *Sequence, n int) {
	for page := q.planned / arch.PageTokens; k.cfg.PrefixCache && page < (q.planned+n)/arch.PageTokens; page++ {
		k.coming[q.key(page)] = struct{}{}
	}
}

func (k *kvPages) describe(q *Sequence, c *wire.Chunk) {
	c.Pages = q.pages[:arch.PagesFor(q.pagedEnd(c))]
}

// commit publishes only pages below q.computed, so none of them holds a rejected guess.
func (k *kvPages) commit(q *Sequence, from int, c *wire.Chunk) {
	for page := from / arch.PageTokens; k.cfg.PrefixCache && page < q.computed/arch.PageTokens; page++ {
		key := q.key(page)
		delete(k.coming, key)
		isNew := k.pool.Publish(q.pages[page], key)
		if isNew && k.cfg.Saves && c != nil {
			k.saves = append(k.saves, Save{q.page(page), key, page})
			if k.cfg.HasMTP {
				k.saves = append(k.saves, Save{wire.Page{Number: q.pages[page], Draft: true}, key, page})
			}
		}
	}
}

// page names one of a sequence's pages to the ranks.
func (q *Sequence) page(index int) wire.Page {
	page := wire.Page{Number: q.pages[index]}
	if q.window.pages != nil {
		page.Window = q.window.pages[index]
	}
	return page
}

func (k *kvPages) release(q *Sequence) { k.pool.Release(q.pages) }

func (k *kvPages) check(running []*Sequence) error {
	holders := map[int32]int{}
	for _, q := range running {
		if q.planned > len(q.pages)*arch.PageTokens {
			return fmt.Errorf("sequence %v has %d pages for %d tokens", q.rank, len(q.pages), q.planned)
		}
		for _, page := range q.pages {
			holders[page]++
		}
	}
	return k.pool.Check(holders)
}
