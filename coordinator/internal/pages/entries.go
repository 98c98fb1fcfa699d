package pages

import (
	"cmp"
	"slices"
)

// Entry is a published page.
type Entry struct {
	ID      int32
	Key     Key
	IsInUse bool
}

// history orders a pool's publications.
type history struct {
	last uint64
	// Every rank is known to have the pages whose serials are up to settled.
	settled uint64
	// recent has the pages that TakeRecent has not returned yet, if isKept.
	recent []int32
	isKept bool
}

func (h *history) add(id int32) (serial uint64) {
	if h.isKept {
		h.recent = append(h.recent, id)
	}
	h.last++
	return h.last
}

// KeepRecent has the pool remember its publications for TakeRecent.
func (p *Pool) KeepRecent() { p.history.isKept = true }

// TakeRecent lists the pages that were published since the last call, and still are.
func (p *Pool) TakeRecent() []Entry {
	recent := slices.DeleteFunc(p.history.recent, func(id int32) bool { return !p.pages[id].published })
	p.history.recent = nil
	return p.entries(recent)
}

// Settle notes that every rank has all the pages that were published so far.
func (p *Pool) Settle() { p.history.settled = p.history.last }

// Settled lists those of them that are still published, oldest first. So a prefix's head comes before its tail.
func (p *Pool) Settled() []Entry {
	var ids []int32
	for id := range p.pages {
		if pg := &p.pages[id]; pg.published && pg.serial <= p.history.settled {
			ids = append(ids, int32(id))
		}
	}
	slices.SortFunc(ids, func(a, b int32) int { return cmp.Compare(p.pages[a].serial, p.pages[b].serial) })
	return p.entries(ids)
}

func (p *Pool) entries(ids []int32) []Entry {
	entries := make([]Entry, len(ids))
	for i, id := range ids {
		entries[i] = Entry{id, p.pages[id].key, p.pages[id].users > 0}
	}
	return entries
}

// Adopt fills a new pool with pages that the ranks hold already. The last are the first to be reused.
// It skips a page that is outside the pool, and a page or a key that comes twice.
func (p *Pool) Adopt(entries []Entry) {
	for _, e := range entries {
		if e.ID < 0 || int(e.ID) >= p.capacity || p.Has(e.Key) {
			continue
		}
		p.pages = append(p.pages, make([]page, max(0, int(e.ID)+1-len(p.pages)))...)
		if !p.pages[e.ID].published {
			p.Publish(e.ID, e.Key)
			p.linkAsOldest(e.ID)
		}
	}
	for id := range slices.Backward(p.pages) {
		if !p.pages[id].published {
			p.empty = append(p.empty, int32(id))
		}
	}
	p.Settle()
}
