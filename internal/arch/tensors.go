package arch

import (
	"fmt"
	"slices"

	"github.com/lockstep/lockstep/internal/layout"
)

// Tensor names one tensor. Layer is zero for those outside the layers, and Expert for all but an expert's.
type Tensor struct {
	Role   Role `json:"role"`
	Layer  int  `json:"layer"`
	Bias   bool `json:"bias"`
	Expert int  `json:"expert,omitempty"`
	// MTP asks a model's source for the tensor of its MTP head.
	MTP bool `json:"mtp,omitempty"`
}

// Region is a rectangle of a tensor.
type Region struct {
	Tensor Tensor      `json:"tensor"`
	Rows   layout.Span `json:"rows"`
	Cols   layout.Span `json:"cols"`
}

// IsVector reports whether the tensor has one column.
func (t Tensor) IsVector() bool {
	return t.Bias || t.Role.IsNorm() || slices.Contains(deltaVectors, t.Role) || t.Role == Sinks || t.Role == LayerScale || t.Role == ExpertScales
}

// Copies is how many tensors of a role a layer can have.
func (c Config) Copies(r Role) int {
	if r.OfExpert() {
		return c.Experts
	}
	return 1
}

// Tensors lists every tensor that a Source of this model has, tied ones included.
func (c Config) Tensors() []Tensor {
	var all []Tensor
	add := func(layer int, roles []Role) {
		for _, role := range roles {
			for expert := range c.Copies(role) {
				for _, bias := range []bool{false, true} {
					if t := (Tensor{Role: role, Layer: layer, Bias: bias, Expert: expert}); c.Whole(t).Rows.Len() > 0 {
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
	rows, cols, biased := c.At(t.Layer).size(t.Role)
	placed := 0 <= t.Layer && t.Layer < c.Layers && (t.Layer == 0 || t.Role.InLayer()) && 0 <= t.Expert && t.Expert < c.Copies(t.Role)
	if !placed || !c.has(t.Role, t.Layer) || t.Bias && !biased {
		return Region{Tensor: t}
	}
	if t.Bias {
		cols = 1
	}
	return Region{Tensor: t, Rows: layout.Span{To: rows}, Cols: layout.Span{To: cols}}
}

func (c Config) has(r Role, layer int) bool {
	absent := deltaRoles
	if c.recurs(layer) {
		absent = attentionRoles
	}
	if slices.Contains(absent, r) {
		return false
	}
	switch r {
	case AttentionGate:
		return c.GatedAttention
	case SharedRouter, SharedGate, SharedUp, SharedDown:
		return c.HasExperts(layer) && c.SharedMLP > 0
	case TokenNorm, StateNorm, Fusion:
		return c.MTP
	case Positions:
		return c.RopeTheta == 0
	case Head:
		return !c.Pools()
	case TokenTypes:
		return c.TokenTypes > 0
	case Pooler, Classifier:
		return c.Labels > 0 && (r == Classifier || c.Encoder)
	case LateNorm:
		return c.LateLayers > 0
	case Key, Value:
		return !c.borrows(layer)
	case QueryNorm, KeyNorm:
		return c.HeadNorm && (r == QueryNorm || !c.borrows(layer))
	case Sinks:
		return c.Sinks
	case MixerPostNorm, FeedForwardPostNorm:
		return c.PostNorms
	case LayerScale:
		return c.ScaledLayers
	case MLPPostNorm, ExpertsNorm, ExpertsPostNorm, RouterNorm, ExpertScales:
		return c.HasExperts(layer) && c.ParallelMLP
	case InputEmbedding, InputProjection, InputNorm, InputGate, InputOutput, InputPostNorm:
		return c.LayerInput > 0
	case Gate, Up, Down:
		return (!c.HasExperts(layer) || c.ParallelMLP) && (r != Gate || c.GatedMLP)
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
	case TokenTypes:
		return c.TokenTypes, c.Hidden, false
	case Pooler:
		return c.Hidden, c.Hidden, true
	case Classifier:
		return c.Labels, c.Hidden, c.Encoder
	case AttentionNorm, MLPNorm, FinalNorm, LateNorm:
		return c.Hidden, 1, c.LayerNorm
	case TokenNorm, StateNorm:
		return c.Hidden, 1, false
	case Fusion:
		return c.Hidden, 2 * c.Hidden, false
	case QueryNorm, KeyNorm:
		return c.HeadDim, 1, false
	case Query, AttentionGate:
		return c.Heads * c.HeadDim, c.Hidden, c.QKVBias
	case Key, Value:
		return c.KVHeads * c.HeadDim, c.Hidden, c.QKVBias
	case Output:
		return c.Hidden, c.Heads * c.HeadDim, c.OutputBias
	case Gate, Up:
		return c.Inner(), c.Hidden, c.MLPBias
	case Down:
		return c.Hidden, c.Inner(), c.MLPBias
	case Router:
		return c.Experts, c.Hidden, c.ExpertBias
	case ExpertGate, ExpertUp:
		return c.ExpertMLP, c.Hidden, c.ExpertBias
	case ExpertDown:
		return c.Hidden, c.ExpertMLP, c.ExpertBias
	case SharedRouter:
		return 1, c.Hidden, false
	case SharedGate, SharedUp:
		return c.SharedMLP, c.Hidden, false
	case SharedDown:
		return c.Hidden, c.SharedMLP, false
	}
	rows, cols = c.unbiasedSize(r)
	return rows, cols, false
}

func (c Config) unbiasedSize(r Role) (rows, cols int) {
	switch r {
	case Sinks:
		return c.Heads, 1
	case LayerScale:
		return 1, 1
	case ExpertScales:
		return c.Experts, 1
	case InputEmbedding:
		return c.Vocab, c.Layers * c.LayerInput
	case InputProjection:
		return c.Layers * c.LayerInput, c.Hidden
	case InputNorm:
		return c.LayerInput, 1
	case InputGate:
		return c.LayerInput, c.Hidden
	case InputOutput:
		return c.Hidden, c.LayerInput
	}
	if slices.Contains(extraNorms, r) {
		return c.Hidden, 1
	}
	return c.Delta.size(r, c.Hidden)
}

func (d DeltaShape) size(r Role, hidden int) (rows, cols int) {
	keys, values := d.KeyHeads*d.KeyDim, d.ValueHeads*d.ValueDim
	switch r {
	case DeltaQuery, DeltaKey:
		return keys, hidden
	case DeltaValue, DeltaGate:
		return values, hidden
	case DeltaDecay, DeltaStrength:
		return d.ValueHeads, hidden
	case DeltaOutput:
		return hidden, values
	case DeltaNorm:
		return d.ValueDim, 1
	case DecayRate, DecayBias:
		return d.ValueHeads, 1
	case QueryTaps, KeyTaps:
		return keys * d.Taps, 1
	case ValueTaps:
		return values * d.Taps, 1
	}
	return 0, 0
}

// HeadsOf gives a share's heads among a mixer's rows in some role, or among the columns of its output projection,
// and the size of one. The decays and the strengths are too few to divide, so each counts as one head of every share.
func (c Config) HeadsOf(r Role, share layout.Share) (heads layout.Span, size int) {
	switch r {
	case Query, AttentionGate, Output:
		return share.Heads, c.HeadDim
	case Key, Value:
		return c.KVHeadsOf(share), c.HeadDim
	case DeltaQuery, DeltaKey, QueryTaps, KeyTaps:
		return share.KeyHeads, c.Delta.KeyDim
	case DeltaValue, DeltaGate, DeltaOutput, ValueTaps:
		return share.ValueHeads, c.Delta.ValueDim
	case DeltaDecay, DeltaStrength:
		return layout.Span{To: 1}, c.Delta.ValueHeads
	}
	return layout.Span{}, 0
}

// CheckRegion trusts nothing, since a region can come from another process.
func (c Config) CheckRegion(r Region) error {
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

// Untie names the tensor that holds t's elements.
func (c Config) Untie(t Tensor) Tensor {
	if t.Role == Head && c.TiedEmbedding {
		t.Role = Embedding
	}
	if t.Role == Value && c.Full.KeysAsValues && c.UsesFull(t.Layer) {
		t.Role = Key
	}
	if late := t.Layer - c.EarlyLayers(); (t.Role == Key || t.Role == Value) && late > 0 && c.LateGroup > 1 {
		t.Layer -= late % c.LateGroup
	}
	return t
}
