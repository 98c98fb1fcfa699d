package served

import (
	"github.com/lockstep/lockstep/internal/arch"
	"github.com/lockstep/lockstep/internal/layout"
)

// Spec describes one rank's share of the model, with one page.
func (m *Model) Spec(l layout.Layout, rank int) arch.Spec {
	return arch.Spec{
		Config: m.Config, Quantization: m.Quantization, KVFormat: m.KVFormat,
		Layout: l, Rank: rank, Pages: 1, StateDrafts: m.StateDrafts(),
	}
}

// Bytes is the memory of a rank's weights and of its part of one page, the drafter's included.
func (m *Model) Bytes(l layout.Layout, rank int) (weights, page int64) {
	if d := m.DrafterFor(l, rank, false); d != nil {
		weights, page = d.Bytes()
	}
	spec := m.Spec(l, rank)
	return weights + spec.WeightBytes(), page + spec.PageBytes()
}

// AttentionCost is the cost of attending to one position, as a fraction of the cost of a token's matrices.
func (m *Model) AttentionCost() float64 { return m.Spec(layout.Single(), 0).AttentionCost() }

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

// A rank logs each drafted token of a model with recurrent state, in every slot, so its drafts are no longer than this.
const maxStateDrafts = 16

// StateDrafts is as in arch.Spec.
func (m *Model) StateDrafts() int {
	if !m.Config.IsRecurrent() {
		return 0
	}
	return min(max(m.Speculation.SuffixTokens, m.Speculation.NeuralTokens), maxStateDrafts)
}

// StateBytes is the memory of a rank's part of one slot for recurrent state.
func (m *Model) StateBytes(l layout.Layout, rank int) int64 { return m.Spec(l, rank).StateBytes() }

// LayerStateBytes is the part of that which one layer takes.
func (m *Model) LayerStateBytes(l layout.Layout, rank int) int64 {
	spec := m.Spec(l, rank)
	return spec.StateBytes() / int64(max(1, spec.OwnedPieces().Len()))
}

// LayerPageBytes is the most memory that one layer of one of a rank's pages takes, in the model or in a draft model.
func (m *Model) LayerPageBytes(l layout.Layout, rank int) int64 {
	bytes := layerBytes(m.Spec(l, rank))
	if m.HasDraftModel() {
		bytes = max(bytes, layerBytes(m.Drafter.Spec(1)))
	}
	return int64(bytes)
}

func layerBytes(spec arch.Spec) int {
	full, windowed := spec.Caches()
	return max(full.Heads*spec.KVFormat.HeadBytes(full.HeadDim), windowed.Heads*spec.KVFormat.HeadBytes(windowed.HeadDim))
}

// StepBytes estimates from above the memory that a GPU needs beside weights and pages, for steps of so many tokens.
func (m *Model) StepBytes(tokens int) int64 {
	const (
		// Attention's partial results, the driver's own needs and the ends of shared allocations take about this much.
		fixedBytes = 192 << 20
		logitRows  = 64
		// A mixture of experts works on this many choices at a time.
		expertRows = 4096
	)
	c := m.Config
	heads := (2*c.Heads + 2*c.KVHeads) * arch.Padded(max(c.HeadDim, c.Full.HeadDim))
	streams := 6
	if c.PostNorms {
		streams = 16
	}
	values := tokens*(streams*c.Hidden+heads+3*c.Inner()+3*c.Layers*c.LayerInput) + logitRows*c.Vocab + min(tokens*c.ActiveExperts, expertRows)*(c.Hidden+3*c.ExpertMLP)
	// A value has four bytes, and a buffer may have grown by half as much again.
	return fixedBytes + 6*int64(values)
}
