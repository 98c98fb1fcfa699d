// Package arch describes a model: its layers, its tensors, the share and the memory of each rank, and the identity
// under which its pages are stored. It reads no file and computes on no tensor, so every other package may import it.
package arch

import (
	"cmp"

	"github.com/lockstep/lockstep/internal/layout"
)

// Config describes the one decoder that every supported architecture is a configuration of.
// It holds all that shapes the forward pass, and travels to workers in frames.
type Config struct {
	Architecture string `json:"architecture"` // for messages only; nothing branches on it
	Layers       int    `json:"layers"`
	Hidden       int    `json:"hidden"`
	Heads        int    `json:"heads"`
	KVHeads      int    `json:"kv_heads"`
	HeadDim      int    `json:"head_dim"`
	MLP          int    `json:"mlp"`
	Vocab        int    `json:"vocab"`
	Context      int    `json:"context"`

	LayerNorm     bool    `json:"layer_norm"` // subtracts the mean and has a bias; otherwise RMSNorm
	NormEpsilon   float32 `json:"norm_epsilon"`
	GatedMLP      bool    `json:"gated_mlp"` // Gating joins a gate and up; otherwise GELU(up), in its tanh form
	QKVBias       bool    `json:"qkv_bias"`
	OutputBias    bool    `json:"output_bias"` // on the attention output projection
	MLPBias       bool    `json:"mlp_bias"`
	TiedEmbedding bool    `json:"tied_embedding"`
	HeadNorm      bool    `json:"head_norm,omitempty"` // an RMSNorm on each head of the queries and keys, before RoPE

	Gating Gating `json:"gating,omitempty"`
	// PostNorms applies a norm to the result of a layer's mixer and of its feed-forward part, before each joins the stream.
	PostNorms bool `json:"post_norms,omitempty"`
	// ScaledLayers multiplies the stream after each layer by a number of that layer's own.
	ScaledLayers bool `json:"scaled_layers,omitempty"`
	// EmbeddingScale multiplies the embedded tokens, unless it is zero.
	EmbeddingScale float32 `json:"embedding_scale,omitempty"`
	// LogitCap turns a logit x into LogitCap·tanh(x/LogitCap), unless it is zero.
	LogitCap float32 `json:"logit_cap,omitempty"`
	// LayerInput is the size of an embedding that each layer has of each token. It is zero if there is none.
	LayerInput int `json:"layer_input,omitempty"`

	// ScoreScale multiplies attention's scores. Zero means 1/√HeadDim.
	ScoreScale float32 `json:"score_scale,omitempty"`
	// ValueNorm applies an RMSNorm without weights to each head of the values. It needs HeadNorm.
	ValueNorm bool `json:"value_norm,omitempty"`
	// Sinks gives each head a learned score that joins only the denominator of its softmax.
	Sinks bool `json:"sinks,omitempty"`
	// The last BorrowingLayers layers attend to the keys and values of the last layer before them with the same window.
	// WideMLP doubles their MLPs.
	BorrowingLayers int  `json:"borrowing_layers,omitempty"`
	WideMLP         bool `json:"wide_mlp,omitempty"`

	// GatedAttention multiplies each head's result by the sigmoid of a projection of the layer's input.
	GatedAttention bool `json:"gated_attention,omitempty"`

	// RecurrentLayers lists, in rising order, the layers that have a Gated DeltaNet of the shape Delta in place of attention.
	RecurrentLayers []int      `json:"recurrent_layers,omitempty"`
	Delta           DeltaShape `json:"delta,omitzero"`

	// Window is how many positions a query sees, its own included. Zero means all, as it is for FullLayers.
	Window     int   `json:"window,omitempty"`
	FullLayers []int `json:"full_layers,omitempty"`
	// Full, unless it is the zero value, describes the layers without a window. See At.
	Full FullAttention `json:"full,omitzero"`

	// With Experts, every layer but DenseLayers sends a token to ActiveExperts gated MLPs of the size ExpertMLP.
	Experts          int   `json:"experts,omitempty"`
	ActiveExperts    int   `json:"active_experts,omitempty"`
	ExpertMLP        int   `json:"expert_mlp,omitempty"`
	NormalizeRouting bool  `json:"normalize_routing,omitempty"` // the chosen experts' weights add up to 1
	DenseLayers      []int `json:"dense_layers,omitempty"`
	// SharedMLP is the size of one more expert, to which every token goes. It is zero if there is none.
	SharedMLP int `json:"shared_mlp,omitempty"`
	// ExpertBias gives biases to the router and to the experts' matrices.
	ExpertBias bool `json:"expert_bias,omitempty"`
	// With ParallelMLP, a layer with experts keeps its MLP. The two have their own norms before and after, the router has
	// its own too, and each expert's weight has a factor. It needs PostNorms.
	ParallelMLP bool `json:"parallel_mlp,omitempty"`

	// The last LateLayers layers take their keys and values from the state before the first of them (SwiftKV).
	// With LateGroup above 1, each run of that many shares the key and value matrices of its first.
	LateLayers int `json:"late_layers,omitempty"`
	LateGroup  int `json:"late_group,omitempty"`

	// MTP marks the description of a head for multi-token prediction, which MTPHead gives.
	MTP bool `json:"mtp,omitempty"`

	// In an Encoder every token sees its whole input, and each norm's result replaces the residual stream. So BERT's
	// norm after a part is held as the norm before the next part, and the last of them as the final norm.
	Encoder    bool `json:"encoder,omitempty"`
	TokenTypes int  `json:"token_types,omitempty"` // rows of a table that tells the two texts of a pair apart
	ExactGELU  bool `json:"exact_gelu,omitempty"`  // an MLP without a gate uses the erf form
	// A model with Pooling has no head. With Labels, a classifier turns its vector into that many scores.
	Pooling Pooling `json:"pooling,omitempty"`
	Labels  int     `json:"labels,omitempty"`

	// RopeTheta is zero where positions are a learned table. Rotation pairs dimension i with i + Rotated()/2.
	RopeTheta   float64     `json:"rope_theta"`
	RopeScaling RopeScaling `json:"rope_scaling"`
	// RopeDivisors, if there are any, divide the frequencies before RopeScaling applies.
	RopeDivisors []float32 `json:"rope_divisors,omitempty"`
	// ShortDivisors take their place for a server whose context is at most ShortContext (LongRoPE). See ForContext.
	ShortDivisors []float32 `json:"short_divisors,omitempty"`
	ShortContext  int       `json:"short_context,omitempty"`
	// RotaryDim is how many of a head's first dimensions RoPE turns. Zero means all of them.
	RotaryDim int `json:"rotary_dim,omitempty"`
	// StillPairs is how many of the last pairs have a frequency of zero.
	StillPairs int `json:"still_pairs,omitempty"`
	// UnrotatedLayers have no RoPE.
	UnrotatedLayers []int `json:"unrotated_layers,omitempty"`

	// DType is the type in which the weight matrices are stored, but for those in Types. See TypeOf and SetType.
	DType DType            `json:"dtype"`
	Types map[string]DType `json:"types,omitempty"`
}

// Gating is how a gated MLP joins its gate g and its up projection u.
type Gating uint8

const (
	// SwiGLU is SiLU(g)·u.
	SwiGLU Gating = iota
	// GeGLU is GELU(g)·u, in the tanh form.
	GeGLU
	// ClampedSwiGLU is g·sigmoid(ClampedSlope·g)·(u + 1), with g at most ClampLimit and u within ±ClampLimit.
	ClampedSwiGLU
)

// These are the constants of ClampedSwiGLU. The shader has the same ones.
const (
	ClampLimit   = 7
	ClampedSlope = 1.702
)

// RopeScaling stretches the rotary frequencies. The zero value leaves them alone.
type RopeScaling struct {
	Factor float64 `json:"factor"`
	// With these three, Llama 3's scaling by wavelength; without, all frequencies are divided by Factor.
	LowFreqFactor   float64 `json:"low_freq_factor"`
	HighFreqFactor  float64 `json:"high_freq_factor"`
	OriginalContext int     `json:"original_context"`
	// With these and OriginalContext, YaRN: pairs that turn over FastTurns times in that context keep their
	// frequency, those under SlowTurns have it divided, and cosines and sines are multiplied by Magnitude.
	FastTurns float64 `json:"fast_turns,omitempty"`
	SlowTurns float64 `json:"slow_turns,omitempty"`
	Magnitude float64 `json:"magnitude,omitempty"`
	Unrounded bool    `json:"unrounded,omitempty"` // the ramp between the two need not start and end at whole pairs
}

// ForContext is the model for a server that limits the context to so many tokens, or leaves it alone with zero.
func (c Config) ForContext(tokens int) Config {
	if tokens = cmp.Or(tokens, c.Context); tokens <= c.ShortContext {
		c.RopeDivisors = c.ShortDivisors
		c.Context = min(c.Context, c.ShortContext)
	}
	c.ShortDivisors = nil
	c.ShortContext = 0
	return c
}

// EarlyLayers is the number of layers before the late ones.
func (c Config) EarlyLayers() int { return c.Layers - c.LateLayers }

// Rotated is the number of a head's dimensions that RoPE turns.
func (c Config) Rotated() int { return cmp.Or(c.RotaryDim, c.HeadDim) }

// The slice counts are part of the arithmetic: changing one changes the order of sums.
const (
	minMLPSlices   = 16
	maxVocabSlices = 64
)

// Shape counts what a layout divides.
func (c Config) Shape() layout.Shape {
	return layout.Shape{
		Layers: c.Layers, BoundLayers: c.boundLayers(), Heads: c.Heads,
		MLPSlices:   min(blocks(c.MLP), max(minMLPSlices, c.Heads)),
		VocabSlices: min(blocks(c.Vocab), maxVocabSlices),
		Experts:     c.Experts,
		ValueHeads:  c.Delta.ValueHeads, KeyHeads: c.Delta.KeyHeads,
	}
}

// KVHeadsOf gives the KV heads with which a share's heads attend.
func (c Config) KVHeadsOf(share layout.Share) layout.Span {
	return layout.SharedBy(share.Heads, c.Heads, c.KVHeads)
}

// Inner is the number of an MLP's inner dimensions.
func (c Config) Inner() int {
	if c.WideMLP {
		return 2 * c.MLP
	}
	return c.MLP
}

// MLPRun gives the MLP's inner dimensions that a run of slices covers.
func (c Config) MLPRun(slices layout.Span) layout.Span {
	return elements(c.Inner(), c.Shape().MLPSlices, slices)
}

// VocabRun gives the token ids that a run of slices covers.
func (c Config) VocabRun(slices layout.Span) layout.Span {
	return elements(c.Vocab, c.Shape().VocabSlices, slices)
}

func blocks(n int) int { return (n + Block - 1) / Block }

// elements cuts n into count slices of whole blocks; only the last block can be short.
func elements(n, count int, run layout.Span) layout.Span {
	edge := func(slice int) int { return min(n, slice*blocks(n)/count*Block) }
	return layout.Span{From: edge(run.From), To: edge(run.To)}
}
