package arch

import "github.com/lockstep/lockstep/internal/layout"

// PageTokens is the number of tokens whose keys and values make a page.
const PageTokens = 16

// PagesFor is the number of pages that hold so many tokens.
func PagesFor(tokens int) int { return ceilDiv(tokens, PageTokens) }

// WindowSpan is the fewest windowed pages with which a sequence of any length gets on: those that a window of so many
// tokens touches, the one that it has just passed, and one to write.
func WindowSpan(window int) int { return PagesFor(window) + 2 }

// HeadBytes is the size of one head's part of a page: its keys and its values, as float16.
func HeadBytes(headDim int) int { return 2 * PageTokens * Padded(headDim) * 2 }

// PageBytes is the memory that a page of so many layers and heads takes on a device.
func PageBytes(layers, heads, headDim int) int64 {
	// An odd number of 4 KiB keeps one head's part of successive pages out of each other's cache sets.
	const unit = 4 << 10
	return int64(ceilDiv(layers*heads*HeadBytes(headDim), unit)|1) * unit
}

// PageBytes is the memory of this rank's part of one page, without the layers that windowed pages have.
func (s Spec) PageBytes() int64 {
	owned := s.Owned()
	return PageBytes(s.Config.AttentionLayers(owned.Layers)-s.WindowedLayers(owned.Layers), owned.KVHeads.Len(), s.Config.HeadDim)
}

// IsWindowed reports whether a layer keeps its keys and values in windowed pages.
func (s Spec) IsWindowed(layer int) bool {
	l := s.Config.Layer(layer)
	return s.WindowPages > 0 && l.Window > 0 && l.Mixer != Recurrence
}

// WindowedLayers counts those of a run.
func (s Spec) WindowedLayers(layers layout.Span) (count int) {
	for layer := layers.From; layer < layers.To && s.WindowPages > 0; layer++ {
		if s.IsWindowed(layer) {
			count++
		}
	}
	return count
}

// WindowPageBytes is the memory of this rank's part of one windowed page.
func (s Spec) WindowPageBytes() int64 {
	owned := s.Owned()
	return PageBytes(s.WindowedLayers(owned.Layers), owned.KVHeads.Len(), s.Config.HeadDim)
}

// WholePageBytes is the size of a page as it is stored: every KV head of every layer of attention, whatever the layout.
func (s Spec) WholePageBytes() int {
	return s.Config.AttentionLayers(layout.Span{To: s.Config.Layers}) * s.Config.KVHeads * HeadBytes(s.Config.HeadDim)
}

// PageRuns is where this rank's part lies in a whole page: a run of bytes for each of its layers of attention.
func (s Spec) PageRuns() (runs []layout.Span) {
	owned := s.Owned()
	before := s.Config.AttentionLayers(layout.Span{To: owned.Layers.From})
	for layer := range s.Config.AttentionLayers(owned.Layers) {
		heads := owned.KVHeads.Plus((before + layer) * s.Config.KVHeads)
		runs = append(runs, heads.Times(HeadBytes(s.Config.HeadDim)))
	}
	return runs
}
