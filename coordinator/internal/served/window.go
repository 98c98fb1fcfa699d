package served

import (
	"github.com/lockstep/lockstep/internal/arch"
	"github.com/lockstep/lockstep/internal/layout"
)

// Window is the size of the model's sliding window, if windowed pages would free memory, and else zero.
func (m *Model) Window() int {
	c := m.Config
	spec := m.Spec(layout.Single(), 0)
	spec.WindowPages = 1
	if _, windowed := spec.Caches(); len(windowed.Layers) == 0 || arch.WindowSpan(c.Window) >= arch.PagesFor(c.Context) {
		return 0
	}
	// A pooled input may have to be computed in one step, and no model has both windows and recurrent state.
	if c.Pooling != "" || c.IsRecurrent() {
		return 0
	}
	return c.Window
}

// WindowBytes divides the page of Bytes, for a rank that keeps windowed pages.
func (m *Model) WindowBytes(l layout.Layout, rank int) (page, windowPage int64) {
	_, page = m.Bytes(l, rank)
	spec := m.Spec(l, rank)
	page -= spec.PageBytes()
	spec.WindowPages = 1
	return page + spec.PageBytes(), spec.WindowPageBytes()
}
