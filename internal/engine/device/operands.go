package device

import (
	"cmp"
	"math"

	"github.com/lockstep/lockstep/internal/arch"
	"github.com/lockstep/lockstep/internal/layout"
)

// Norm is an RMSNorm or, with a bias, a LayerNorm. Its vectors are padded with zeros to whole blocks.
type Norm struct {
	Size         int // Size does not count the padding.
	Epsilon      float32
	Weight, Bias Tensor
}

// Tree is the order in which the terms of a sum are added.
type Tree struct {
	// Merges climbs the tree. Each adds its second term to its first, in place.
	Merges [][2]Term
	// Root is the term that holds the sum after the last merge.
	Root Term
}

// Term names one of the terms that lie side by side in one part of a sum.
type Term struct{ Part, Index int }

// Activation is an MLP's activation function, together with the arrangement of the weights that feed it.
type Activation uint8

const (
	// GELU has no gate.
	GELU Activation = iota
	// InterleavedGate has one view, in which each block of the gate's rows comes before a block of the up projection's.
	InterleavedGate
	// SplitGate has two views, the gate's and the up projection's, because the two are of different types.
	SplitGate
	// ExactGELU has no gate. It is the erf form, where GELU is the tanh form.
	ExactGELU
)

// MLP is down(activation(up(x) + bias)) over a run of an MLP's inner dimensions.
type MLP struct {
	Up         Weights
	Activation Activation
	// Gating is the function of an Activation that has a gate.
	Gating arch.Gating
	// Biases has the bias of each of Up's views, if there are any. A bias covers all rows of its view's matrix.
	Biases [2]Tensor
	Down   Weights
	// DownBias is added to an expert's result. Any other MLP leaves its bias to AddSum.
	DownBias Tensor
}

// Experts is the part of a mixture of experts that one rank computes.
type Experts struct {
	// Router scores all Count experts. A token goes to the Active ones with the highest scores.
	Router        Weights
	Count, Active int
	// RouterNorm, unless it is nil, makes the router's input in place of the experts' norm.
	RouterNorm *Norm
	// RouterBias is added to the scores, and Scales multiplies each expert's weight. Either may be the zero Tensor.
	RouterBias, Scales Tensor
	// NormalizeRouting takes the softmax over the active experts' scores alone, instead of over all.
	NormalizeRouting bool
	// Owned is the experts that MLPs holds, and Subtrees is the same run as whole subtrees of the sum over experts.
	Owned    layout.Span
	Subtrees []layout.Span
	MLPs     []MLP
	// Shared is nil, or an expert to which every token goes. Its weight is the sigmoid of the router's output that follows
	// the padded scores. Its result joins that of the token's best expert, so ranks share its work as they do the others'.
	Shared *MLP
}

// Rope describes rotary position embedding.
type Rope struct {
	// Frequencies has each pair's angle per position.
	Frequencies []float32
	// Magnitude multiplies the cosines and sines, unless it is zero.
	Magnitude float32
}

// Heads describes a row of projected heads: so many queries, then so many keys, then as many values as keys.
// Each head has the size of the cache's, padded to whole blocks.
type Heads struct {
	Queries, Keys int
	// Gates is the number of heads between the queries and the keys. They are left as they are.
	Gates int
	// Bias is the zero Tensor, and the norms are nil, in a model that has none.
	Bias               Tensor
	QueryNorm, KeyNorm *Norm
	// NormalizesValues applies KeyNorm without its weights to the values.
	NormalizesValues bool
	// Keys and values go to this layer of the cache.
	Cache Cache
	Layer int
}

// Slot is one token's place in its sequence and in the cache.
type Slot struct {
	// Row is the token's number among all of its step's, which is its row of the angles.
	Row            int32
	Page, Position int32
}

// Attention describes one layer's attention on one rank.
type Attention struct {
	Cache   Cache
	Layer   int
	HeadDim int // HeadDim does not count the padding.
	// Groups has the query heads that attend with each of the cache's heads.
	Groups []layout.Span
	// Window is how many positions a query sees, its own included. Zero means all of them.
	Window int
	// Gated multiplies each output by the sigmoid of its gate.
	Gated bool
	// Scale multiplies the scores. Zero means 1/√HeadDim.
	Scale float32
	// Sinks is the zero Tensor, or has for each query head a scaled score that joins only the sum of the weights.
	Sinks Tensor
}

// ScoreScale is what multiplies the scores.
func (a *Attention) ScoreScale() float32 {
	return cmp.Or(a.Scale, 1/float32(math.Sqrt(float64(a.HeadDim))))
}

// FullAttention describes one layer's attention in an encoder, on one rank. Each head has keys and values of its own.
type FullAttention struct {
	Heads   int
	HeadDim int // HeadDim does not count the padding.
	// Bias is added to a row's queries, keys and values.
	Bias Tensor
}

// Run is consecutive tokens of one sequence that attend.
type Run struct {
	// Pages lists the sequence's pages from position 0.
	Pages            []int32
	Position, Tokens int
	// QueryRow and OutRow are the first token's rows among the queries and in the result.
	QueryRow, OutRow int
	// Length counts the tokens of the whole input, for AttendToAll.
	Length int
}

// SpeculatorNorm is an RMSNorm that also adds a bias. Unlike LayerNorm it removes no mean. Its vectors have no padding.
type SpeculatorNorm struct{ Weight, Bias Tensor }

// Gates holds the projections of an LSTM's state.
type Gates struct{ Forget, Input, Output, Cell Tensor }

// LSTM describes the recurrence of an LSTM speculator.
type LSTM struct {
	// TokenWeight multiplies the embedded token, which is then added to every gate.
	TokenWeight         float32
	CellNorm, StateNorm *SpeculatorNorm
}
