package served

import (
	"slices"

	"github.com/lockstep/lockstep/internal/arch"
	"github.com/lockstep/lockstep/internal/layout"
	"github.com/lockstep/lockstep/internal/wire"
)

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

// MissingCapabilities is what a worker must be able to do, and is not.
func (m *Model) MissingCapabilities(known []string) (missing []string) {
	c := m.Config
	if c.IsRecurrent() || c.GatedAttention || c.RotaryDim != 0 || c.SharedMLP != 0 {
		missing = append(missing, wire.RecurrentState)
	}
	if c.HasVariants() {
		missing = append(missing, wire.LayerVariants)
	}
	if c.Pools() {
		missing = append(missing, wire.Pooling)
	}
	if m.KVFormat != arch.Float16KV {
		missing = append(missing, wire.QuantizedKV)
	}
	return slices.DeleteFunc(missing, func(name string) bool { return slices.Contains(known, name) })
}
