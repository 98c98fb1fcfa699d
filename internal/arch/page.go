package arch

import "github.com/lockstep/lockstep/internal/layout"

// PageTokens is the number of tokens whose keys and values make a page.
const PageTokens = 16

// PagesFor is the number of pages that hold so many tokens.
func PagesFor(tokens int) int { return ceilDiv(tokens, PageTokens) }

// HeadBytes is the size of one head's part of a page: its keys and its values, as float16.
func HeadBytes(headDim int) int { return 2 * PageTokens * Padded(headDim) * 2 }

// PageBytes is the memory that a page of so many layers and heads takes on a device.
func PageBytes(layers, heads, headDim int) int64 {
	// An odd number of 4 KiB keeps one head's part of successive pages out of each other's cache sets.
	const unit = 4 << 10
	return int64(ceilDiv(layers*heads*HeadBytes(headDim), unit)|1) * unit
}

// PageBytes is the memory of this rank's part of one page.
func (s Spec) PageBytes() int64 {
	owned := s.Owned()
	return PageBytes(s.Config.AttentionLayers(owned.Layers), owned.KVHeads.Len(), s.Config.HeadDim)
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
