// Package checkpoint reads model files. File formats and architectures' own tensor names end here.
package checkpoint

import (
	"context"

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

// Source gives a rank its share of the weights, from files, from a seed or over the network.
type Source interface {
	// Read returns, for each row of the region, the whole little-endian blocks of the stored type that cover its columns.
	// It reuses buf where that is large enough, and is safe for concurrent use.
	Read(ctx context.Context, region Region, buf []byte) (DType, []byte, error)
}
