package served

import (
	"github.com/lockstep/lockstep/internal/arch"
	"github.com/lockstep/lockstep/internal/layout"
)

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
