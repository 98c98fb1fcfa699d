package arch

import (
	"fmt"
	"slices"

	"github.com/lockstep/lockstep/internal/layout"
)

// Role names a tensor by what the decoder uses it for.
type Role string

// Matrices are [outputs, inputs] whatever the file's orientation; vectors are [n, 1].
// A role's bias, where Config says there is one, is Tensor.Bias.
const (
	Embedding     Role = "embedding" // [Vocab, Hidden]
	Positions     Role = "positions" // [Context, Hidden], without RoPE only
	FinalNorm     Role = "final_norm"
	Head          Role = "head" // [Vocab, Hidden]; reads the embedding where that is tied
	AttentionNorm Role = "attention_norm"
	Query         Role = "query"
	Key           Role = "key"
	Value         Role = "value"
	Output        Role = "output"
	MLPNorm       Role = "mlp_norm"
	Gate          Role = "gate" // with GatedMLP only
	Up            Role = "up"
	Down          Role = "down"
	QueryNorm     Role = "query_norm" // [HeadDim, 1], with HeadNorm only
	KeyNorm       Role = "key_norm"
	LateNorm      Role = "late_norm" // of the input of the late layers' keys and values
	// A layer with experts has these in place of Gate, Up and Down.
	Router     Role = "router" // [Experts, Hidden]
	ExpertGate Role = "expert_gate"
	ExpertUp   Role = "expert_up"
	ExpertDown Role = "expert_down"
)

// Tensor names one tensor. Layer is zero for those outside the layers, and Expert for all but an expert's.
type Tensor struct {
	Role   Role `json:"role"`
	Layer  int  `json:"layer"`
	Bias   bool `json:"bias"`
	Expert int  `json:"expert,omitempty"`
}

// Region is a rectangle of a tensor.
type Region struct {
	Tensor Tensor      `json:"tensor"`
	Rows   layout.Span `json:"rows"`
	Cols   layout.Span `json:"cols"`
}

var (
	outerRoles = []Role{Embedding, Positions, LateNorm, FinalNorm, Head}
	layerRoles = []Role{
		AttentionNorm, Query, Key, Value, QueryNorm, KeyNorm, Output, MLPNorm, Gate, Up, Down,
		Router, ExpertGate, ExpertUp, ExpertDown,
	}
	normRoles = []Role{AttentionNorm, MLPNorm, FinalNorm, QueryNorm, KeyNorm, LateNorm}
)

// InLayer reports whether each layer has a tensor of its own in this role.
func (r Role) InLayer() bool { return !slices.Contains(outerRoles, r) }

// IsNorm reports whether the role is that of a norm's weights.
func (r Role) IsNorm() bool { return slices.Contains(normRoles, r) }

// OfExpert reports whether each expert has a tensor of its own in this role.
func (r Role) OfExpert() bool { return r == ExpertGate || r == ExpertUp || r == ExpertDown }

// IsVector reports whether the tensor has one column.
func (t Tensor) IsVector() bool { return t.Bias || t.Role.IsNorm() }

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
	if late := t.Layer - c.EarlyLayers(); (t.Role == Key || t.Role == Value) && late > 0 && c.LateGroup > 1 {
		t.Layer -= late % c.LateGroup
	}
	return t
}
