package model

import (
	"fmt"
	"slices"
)

// ExportPage copies this rank's part of a page, which is its PageRuns joined. It reuses dst's memory.
func (m *Model) ExportPage(dst []byte, page int32) ([]byte, error) {
	if err := m.checkPage(page); err != nil {
		return nil, err
	}
	dst = slices.Grow(dst[:0], len(m.layers)*len(m.cache.Layer(page, 0)))
	for layer := range m.layers {
		dst = append(dst, m.cache.Layer(page, layer)...)
	}
	return dst, nil
}

// ImportPage takes this rank's part of a whole page.
func (m *Model) ImportPage(page int32, whole []byte) error {
	if err := m.checkPage(page); err != nil {
		return err
	} else if want := m.spec.WholePageBytes(); len(whole) != want {
		return fmt.Errorf("a page of %d bytes is not one of this model's %d", len(whole), want)
	}
	for layer, run := range m.spec.PageRuns() {
		copy(m.cache.Layer(page, layer), whole[run.From:run.To])
	}
	return nil
}

func (m *Model) checkPage(page int32) error {
	if page < 0 || int(page) >= m.spec.Pages {
		return fmt.Errorf("page %d is outside the cache of %d", page, m.spec.Pages)
	}
	return nil
}
