package model

import (
	"fmt"
	"slices"

	"github.com/lockstep/lockstep/internal/arch"
	"github.com/lockstep/lockstep/internal/engine/device"
	"github.com/lockstep/lockstep/internal/layout"
)

// pages is this rank's part of the KV cache. A stored page has all layers, whichever of the two pools holds them.
type pages struct {
	full pagePool
	// windowed has no cache unless the model has windowed pages.
	windowed   pagePool
	wholeBytes int
	// exported is memory for the parts of a page before they are put in order.
	exported []byte
}

// pagePool holds some of the rank's layers.
type pagePool struct {
	cache device.Cache
	count int
	// runs says where each layer lies in a stored page, and places where it lies in this rank's part of one.
	runs, places []layout.Span
}

func newPages(spec arch.Spec, memory device.Memory) pages {
	p := pages{full: pagePool{count: spec.Pages}, windowed: pagePool{count: spec.WindowPages}, wholeBytes: spec.WholePageBytes()}
	owned := spec.Owned()
	runs, place := spec.PageRuns(), layout.Span{}
	for layer := owned.Layers.From; layer < owned.Layers.To; layer++ {
		if spec.Config.AttentionLayers(layout.Span{From: layer, To: layer + 1}) == 0 {
			continue
		}
		pool := &p.full
		if spec.IsWindowed(layer) {
			pool = &p.windowed
		}
		place = layout.Span{From: place.To, To: place.To + runs[0].Len()}
		pool.runs, pool.places = append(pool.runs, runs[0]), append(pool.places, place)
		runs = runs[1:]
	}
	p.full.cache = memory.Cache(spec.Pages, len(p.full.runs), owned.KVHeads.Len(), spec.Config.HeadDim)
	if spec.WindowPages > 0 {
		p.windowed.cache = memory.Cache(spec.WindowPages, len(p.windowed.runs), owned.KVHeads.Len(), spec.Config.HeadDim)
	}
	return p
}

// ExportPage copies this rank's part of a page, which is its PageRuns joined. It reuses dst's memory.
// The windowed page is that of the same tokens, and is ignored by a model without such pages.
func (p *pages) ExportPage(dst []byte, page, windowed int32) (_ []byte, err error) {
	if err := p.check(page, windowed); err != nil {
		return nil, err
	}
	if p.windowed.cache == nil {
		return p.full.cache.Export(dst[:0], page)
	}
	if p.exported, err = p.full.cache.Export(p.exported[:0], page); err != nil {
		return nil, err
	}
	if p.exported, err = p.windowed.cache.Export(p.exported, windowed); err != nil {
		return nil, err
	}
	dst = slices.Grow(dst[:0], len(p.exported))[:len(p.exported)]
	left := p.exported
	for _, places := range [][]layout.Span{p.full.places, p.windowed.places} {
		for _, place := range places {
			left = left[copy(dst[place.From:place.To], left):]
		}
	}
	return dst, nil
}

// ImportPage takes this rank's part of a whole page. The windowed page is as for ExportPage.
func (p *pages) ImportPage(page, windowed int32, whole []byte) error {
	if err := p.check(page, windowed); err != nil {
		return err
	}
	if len(whole) != p.wholeBytes {
		return fmt.Errorf("a page of %d bytes is not one of this model's %d", len(whole), p.wholeBytes)
	}
	if err := p.full.cache.Import(page, whole, p.full.runs); err != nil || p.windowed.cache == nil {
		return err
	}
	return p.windowed.cache.Import(windowed, whole, p.windowed.runs)
}

func (p *pages) check(page, windowed int32) error {
	if page < 0 || int(page) >= p.full.count {
		return fmt.Errorf("page %d is outside the cache of %d", page, p.full.count)
	}
	if p.windowed.cache != nil && (windowed < 0 || int(windowed) >= p.windowed.count) {
		return fmt.Errorf("windowed page %d is outside the cache of %d", windowed, p.windowed.count)
	}
	return nil
}
