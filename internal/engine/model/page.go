package model

import (
	"fmt"

	"github.com/lockstep/lockstep/internal/arch"
	"github.com/lockstep/lockstep/internal/engine/device"
	"github.com/lockstep/lockstep/internal/layout"
)

// pages is this rank's part of the KV cache.
type pages struct {
	cache device.Cache
	count int
	// A stored page has wholeBytes, in which runs says where each of this rank's layers lies.
	wholeBytes int
	runs       []layout.Span
}

func newPages(spec arch.Spec, memory device.Memory) pages {
	owned := spec.Owned()
	return pages{
		cache: memory.Cache(spec.Pages, spec.Config.AttentionLayers(owned.Layers), owned.KVHeads.Len(), spec.Config.HeadDim),
		count: spec.Pages, wholeBytes: spec.WholePageBytes(), runs: spec.PageRuns(),
	}
}

// ExportPage copies this rank's part of a page, which is its PageRuns joined. It reuses dst's memory.
func (p *pages) ExportPage(dst []byte, page int32) ([]byte, error) {
	if err := p.check(page); err != nil {
		return nil, err
	}
	return p.cache.Export(dst[:0], page)
}

// ImportPage takes this rank's part of a whole page.
func (p *pages) ImportPage(page int32, whole []byte) error {
	if err := p.check(page); err != nil {
		return err
	}
	if len(whole) != p.wholeBytes {
		return fmt.Errorf("a page of %d bytes is not one of this model's %d", len(whole), p.wholeBytes)
	}
	return p.cache.Import(page, whole, p.runs)
}

func (p *pages) check(page int32) error {
	if page < 0 || int(page) >= p.count {
		return fmt.Errorf("page %d is outside the cache of %d", page, p.count)
	}
	return nil
}
