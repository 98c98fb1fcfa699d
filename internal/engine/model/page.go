package model

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/lockstep/lockstep/internal/arch"
	"github.com/lockstep/lockstep/internal/engine/device"
	"github.com/lockstep/lockstep/internal/layout"
)

// pages is this rank's part of the KV cache. A stored page has all layers, whichever of the two pools holds them.
type pages struct {
	full pagePool
	// windowed has no cache unless some layers are apart. Without windowed pages it goes by the numbers of the others.
	windowed       pagePool
	hasWindowPages bool
	wholeBytes     int
	// exported is memory for the parts of a page before they are put in order.
	exported []byte
}

// pagePool holds some of the rank's layers.
type pagePool struct {
	cache  device.Cache
	count  int
	layers []int
	// runs says where each layer lies in a stored page, and places where it lies in this rank's part of one.
	runs, places []layout.Span
}

func newPages(spec arch.Spec, memory device.Memory) pages {
	full, windowed := spec.Caches()
	p := pages{
		full:           pagePool{count: spec.Pages, layers: full.Layers},
		windowed:       pagePool{count: cmp.Or(spec.WindowPages, spec.Pages), layers: windowed.Layers},
		hasWindowPages: spec.WindowPages > 0, wholeBytes: spec.WholePageBytes(),
	}
	runs, place := spec.PageRuns(), layout.Span{}
	for i, layer := range slices.Sorted(slices.Values(slices.Concat(full.Layers, windowed.Layers))) {
		pool, _ := p.find(layer)
		place = first(runs[i].Len()).Plus(place.To)
		pool.runs = append(pool.runs, runs[i])
		pool.places = append(pool.places, place)
	}
	p.full.cache = memory.Cache(spec.KVFormat, p.full.count, len(full.Layers), full.Heads, full.HeadDim)
	if len(windowed.Layers) > 0 {
		p.windowed.cache = memory.Cache(spec.KVFormat, p.windowed.count, len(windowed.Layers), windowed.Heads, windowed.HeadDim)
	}
	return p
}

// find returns the pool that holds a layer's keys and values, and the layer's number within it.
func (p *pages) find(layer int) (*pagePool, int) {
	if i := slices.Index(p.windowed.layers, layer); i >= 0 {
		return &p.windowed, i
	}
	return &p.full, slices.Index(p.full.layers, layer)
}

// ExportPage copies this rank's part of a page, which is its PageRuns joined. It reuses dst's memory.
// The windowed page is that of the same tokens, and is ignored by a model without such pages.
func (p *pages) ExportPage(dst []byte, page, windowed int32) (_ []byte, err error) {
	if windowed, err = p.check(page, windowed); err != nil {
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
	windowed, err := p.check(page, windowed)
	if err != nil {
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

// check returns the page of the windowed pool.
func (p *pages) check(page, windowed int32) (int32, error) {
	switch {
	case page < 0 || int(page) >= p.full.count:
		return 0, fmt.Errorf("page %d is outside the cache of %d", page, p.full.count)
	case !p.hasWindowPages:
		return page, nil
	case windowed < 0 || int(windowed) >= p.windowed.count:
		return 0, fmt.Errorf("windowed page %d is outside the cache of %d", windowed, p.windowed.count)
	}
	return windowed, nil
}
