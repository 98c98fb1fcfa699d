package served

import (
	"github.com/lockstep/lockstep/internal/arch"
	"github.com/lockstep/lockstep/internal/layout"
)

// LayerPageBytes is the most memory that one layer of one of a rank's pages takes, in the model or in a draft model.
func (m *Model) LayerPageBytes(l layout.Layout, rank int) int64 {
	bytes := m.Spec(l, rank).Owned().KVHeads.Len() * arch.HeadBytes(m.Config.HeadDim)
	if m.HasDraftModel() {
		draft := m.Drafter.Spec(1).Config
		bytes = max(bytes, draft.KVHeads*arch.HeadBytes(draft.HeadDim))
	}
	return int64(bytes)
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
	heads := (2*c.Heads + 2*c.KVHeads) * arch.Padded(c.HeadDim)
	values := tokens*(6*c.Hidden+heads+3*c.MLP) + logitRows*c.Vocab + min(tokens*c.ActiveExperts, expertRows)*(c.Hidden+3*c.ExpertMLP)
	// A value has four bytes, and a buffer may have grown by half as much again.
	return fixedBytes + 6*int64(values)
}
