package checkpoint

import (
	"fmt"
	"slices"

	"github.com/lockstep/lockstep/internal/layout"
)

var (
	outerRoles = []Role{Embedding, Positions, LateNorm, FinalNorm, Head}
	layerRoles = []Role{
		AttentionNorm, Query, Key, Value, QueryNorm, KeyNorm, Output, MLPNorm, Gate, Up, Down,
		Router, ExpertGate, ExpertUp, ExpertDown,
	}
	normRoles = []Role{AttentionNorm, MLPNorm, FinalNorm, QueryNorm, KeyNorm, LateNorm}
)

func (r Role) inLayer() bool { return !slices.Contains(outerRoles, r) }

func (r Role) isNorm() bool { return slices.Contains(normRoles, r) }

func (r Role) ofExpert() bool { return r == ExpertGate || r == ExpertUp || r == ExpertDown }

func (t Tensor) isVector() bool { return t.Bias || t.Role.isNorm() }

// copies is how many tensors of a role a layer can have.
func (c Config) copies(r Role) int {
	if r.ofExpert() {
		return c.Experts
	}
	return 1
}

// Tensors lists every tensor that a Source of this model has, tied ones included.
func (c Config) Tensors() []Tensor {
	var all []Tensor
	add := func(layer int, roles []Role) {
		for _, role := range roles {
			for expert := range c.copies(role) {
				for _, bias := range []bool{false, true} {
					if t := (Tensor{role, layer, bias, expert}); c.Whole(t).Rows.Len() > 0 {
						all = append(all, t)
					}
				}
			}
		}
	}
	add(0, outerRoles)
	for layer := range c.Layers {
		add(layer, layerRoles)
	}
	return all
}

// Whole is the region that covers a tensor. It is empty where the model has no such tensor.
func (c Config) Whole(t Tensor) Region {
	rows, cols, biased := c.size(t.Role)
	placed := 0 <= t.Layer && t.Layer < c.Layers && (t.Layer == 0 || t.Role.inLayer()) && 0 <= t.Expert && t.Expert < c.copies(t.Role)
	if !placed || !c.has(t.Role, t.Layer) || t.Bias && !biased {
		return Region{Tensor: t}
	}
	if t.Bias {
		cols = 1
	}
	return Region{Tensor: t, Rows: layout.Span{To: rows}, Cols: layout.Span{To: cols}}
}

func (c Config) has(r Role, layer int) bool {
	switch r {
	case Positions:
		return c.RopeTheta == 0
	case LateNorm:
		return c.LateLayers > 0
	case QueryNorm, KeyNorm:
		return c.HeadNorm
	case Gate, Up, Down:
		return !c.HasExperts(layer) && (r != Gate || c.GatedMLP)
	case Router, ExpertGate, ExpertUp, ExpertDown:
		return c.HasExperts(layer)
	}
	return true
}

func (c Config) size(r Role) (rows, cols int, biased bool) {
	switch r {
	case Embedding, Head:
		return c.Vocab, c.Hidden, false
	case Positions:
		return c.Context, c.Hidden, false
	case AttentionNorm, MLPNorm, FinalNorm, LateNorm:
		return c.Hidden, 1, c.LayerNorm
	case QueryNorm, KeyNorm:
		return c.HeadDim, 1, false
	case Query:
		return c.Heads * c.HeadDim, c.Hidden, c.QKVBias
	case Key, Value:
		return c.KVHeads * c.HeadDim, c.Hidden, c.QKVBias
	case Output:
		return c.Hidden, c.Heads * c.HeadDim, c.OutputBias
	case Gate, Up:
		return c.MLP, c.Hidden, c.MLPBias
	case Down:
		return c.Hidden, c.MLP, c.MLPBias
	case Router:
		return c.Experts, c.Hidden, false
	case ExpertGate, ExpertUp:
		return c.ExpertMLP, c.Hidden, false
	case ExpertDown:
		return c.Hidden, c.ExpertMLP, false
	}
	return 0, 0, false
}

// checkRegion trusts nothing, since a region can come from another process.
func (c Config) checkRegion(r Region) error {
	whole := c.Whole(r.Tensor)
	if whole.Rows.Len() == 0 {
		return fmt.Errorf("the model has no tensor %q of layer %d with bias %t", r.Tensor.Role, r.Tensor.Layer, r.Tensor.Bias)
	}
	within := func(s, whole layout.Span) bool { return 0 <= s.From && s.From <= s.To && s.To <= whole.To }
	if !within(r.Rows, whole.Rows) || !within(r.Cols, whole.Cols) {
		return fmt.Errorf("rows %d to %d and columns %d to %d are not within the %d × %d %s tensor",
			r.Rows.From, r.Rows.To, r.Cols.From, r.Cols.To, whole.Rows.To, whole.Cols.To, r.Tensor.Role)
	}
	return nil
}

// untie names the tensor that holds t's elements.
func (c Config) untie(t Tensor) Tensor {
	if t.Role == Head && c.TiedEmbedding {
		t.Role = Embedding
	}
	if late := t.Layer - c.EarlyLayers(); (t.Role == Key || t.Role == Value) && late > 0 && c.LateGroup > 1 {
		t.Layer -= late % c.LateGroup
	}
	return t
}

// buffer sizes buf for the region's blocks, reusing its memory where it can.
func (r Region) buffer(buf []byte, dtype DType) []byte {
	n := r.Rows.Len() * dtype.RowBytes(r.Cols)
	if cap(buf) < n {
		return make([]byte, n)
	}
	return buf[:n]
}
