// Package paging moves KV pages and checkpoints between the ranks and the cache layer. All of it runs beside the step
// loop, except the two Expect methods.
package paging

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/lockstep/lockstep/coordinator/internal/dispatch"
	"github.com/lockstep/lockstep/coordinator/internal/pages"
	"github.com/lockstep/lockstep/coordinator/internal/served"
	"github.com/lockstep/lockstep/internal/wire"
	"github.com/lockstep/lockstep/kvcache"
)

// Past this many bytes of pages that are not whole yet, the oldest are given up.
const maxPendingBytes = 512 << 20

// Pager saves and finds one model's pages.
type Pager struct {
	Cache *kvcache.Cache
	Model *served.Model

	mu sync.Mutex
	// saving has the steps whose pages are on their way from the ranks, oldest first.
	saving []*assembly
}

// Expect must be called before a step that saves pages is sent.
func (p *Pager) Expect(step dispatch.SendStep) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.saving = slices.DeleteFunc(p.saving, func(a *assembly) bool { return time.Since(a.sentAt) > dispatch.SavePatience })
	p.saving = append(p.saving, &assembly{
		epoch: step.Frame.Epoch, step: step.Frame.Number, sentAt: time.Now(), layout: step.Layout, saves: step.Saves,
	})
	// A rank that falls behind skips saves, whose other parts would else pile up here.
	pending := 0
	for i, a := range slices.Backward(p.saving) {
		pending += len(a.saves) * p.Model.WholePageBytes
		if pending > maxPendingBytes && a.sentAt.Before(p.saving[len(p.saving)-1].sentAt) {
			p.saving = slices.Delete(p.saving, 0, i+1)
			return
		}
	}
}

// Save takes one rank's part of a step's pages, and stores the pages once all parts are there. It reports whether the step
// is done with, which it also is if the part is damaged. Calls must not overlap.
func (p *Pager) Save(part *wire.Saved) (isDone bool, err error) {
	a := p.find(part)
	if a == nil {
		return false, nil
	}
	if !a.add(p.Model, part) {
		p.forget(a)
		return true, errors.New("damaged frame: it is not a rank's part of the pages asked for")
	}
	if !a.isComplete() {
		return false, nil
	}
	p.forget(a)
	for i, save := range a.saves {
		if !save.Draft {
			p.Cache.Put(save.Key, a.pages[i], save.Depth)
		} else if a.pages[i] != nil {
			p.Cache.Put(p.Model.DraftKey(save.Key), a.pages[i], save.Depth)
		}
	}
	return true, nil
}

func (p *Pager) find(part *wire.Saved) *assembly {
	p.mu.Lock()
	defer p.mu.Unlock()
	if i := slices.IndexFunc(p.saving, func(a *assembly) bool { return a.epoch == part.Epoch && a.step == part.Step }); i >= 0 {
		return p.saving[i]
	}
	return nil
}

// forget also drops the earlier steps of the epoch. Ranks send their parts in order, so those will never be whole.
func (p *Pager) forget(done *assembly) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.saving = slices.DeleteFunc(p.saving, func(a *assembly) bool { return a.epoch == done.epoch && a.step <= done.step })
}

// LookUp fetches the leading pages that the stores have, and a draft model's pages for the same tokens.
func (p *Pager) LookUp(ctx context.Context, e dispatch.LookUp) dispatch.Found {
	ctx, cancel := context.WithTimeout(ctx, e.Patience)
	defer cancel()
	found := dispatch.Found{LookUp: e, Pages: p.Cache.Prefix(ctx, e.Lookup.Keys, p.Model.WholePageBytes)}
	if !p.Model.HasDraftModel() || len(found.Pages) == 0 {
		return found
	}
	useful := e.Lookup.First + len(found.Pages) - e.Lookup.FirstDraft
	keys := make([]pages.Key, max(0, min(useful, len(e.Lookup.DraftKeys))))
	for i := range keys {
		keys[i] = p.Model.DraftKey(e.Lookup.DraftKeys[i])
	}
	found.DraftPages = p.Cache.Prefix(ctx, keys, p.Model.Drafter.Spec(1).WholePageBytes())
	return found
}

// OpenJournal opens the records of speculation, and has recall called with each that was stored.
func (p *Pager) OpenJournal(recall func(record []byte)) *kvcache.Journal {
	// No page has this key, since every chain of pages starts with a salt.
	return p.Cache.Journal(pages.Next(p.Model.RootKey(), nil), recall)
}
