package arch

import "slices"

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
	// With SharedMLP it also has these. The shared expert's weight is the sigmoid of its router's one output.
	SharedRouter Role = "shared_router"
	SharedGate   Role = "shared_gate"
	SharedUp     Role = "shared_up"
	SharedDown   Role = "shared_down"

	AttentionGate Role = "attention_gate" // with GatedAttention only
	Sinks         Role = "sinks"          // [Heads, 1], with Sinks only

	// With PostNorms, these two follow a layer's parts.
	MixerPostNorm       Role = "mixer_post_norm"
	FeedForwardPostNorm Role = "feed_forward_post_norm"
	LayerScale          Role = "layer_scale" // [1, 1], with ScaledLayers only
	// With ParallelMLP, a layer with experts also has these.
	MLPPostNorm     Role = "mlp_post_norm"
	ExpertsNorm     Role = "experts_norm"
	ExpertsPostNorm Role = "experts_post_norm"
	RouterNorm      Role = "router_norm"
	ExpertScales    Role = "expert_scales" // [Experts, 1]

	// With LayerInput, the first three make every layer's input, and the others add it to the stream.
	InputEmbedding  Role = "input_embedding"  // [Vocab, Layers·LayerInput]
	InputProjection Role = "input_projection" // [Layers·LayerInput, Hidden]
	InputNorm       Role = "input_norm"       // [LayerInput, 1]
	InputGate       Role = "input_gate"       // [LayerInput, Hidden]
	InputOutput     Role = "input_output"     // [Hidden, LayerInput]
	InputPostNorm   Role = "input_post_norm"

	// A recurrent layer has these in place of attention's tensors, and keeps AttentionNorm.
	DeltaGate     Role = "delta_gate"
	DeltaQuery    Role = "delta_query"
	DeltaKey      Role = "delta_key"
	DeltaValue    Role = "delta_value"
	DeltaDecay    Role = "delta_decay"    // [ValueHeads, Hidden]
	DeltaStrength Role = "delta_strength" // [ValueHeads, Hidden]
	DeltaOutput   Role = "delta_output"
	DeltaNorm     Role = "delta_norm" // [ValueDim, 1]
	// A head's decay is Exp(DecayRate·softplus(DeltaDecay·x + DecayBias)), so its rate is negative.
	DecayRate Role = "decay_rate"
	DecayBias Role = "decay_bias"
	// The convolution's weights are vectors in the order [channel][tap].
	QueryTaps Role = "query_taps"
	KeyTaps   Role = "key_taps"
	ValueTaps Role = "value_taps"

	TokenTypes Role = "token_types" // [TokenTypes, Hidden]
	Pooler     Role = "pooler"      // [Hidden, Hidden], between an encoder's pooled state and its classifier
	Classifier Role = "classifier"  // [Labels, Hidden]
)

var (
	inputRoles     = []Role{InputEmbedding, InputProjection, InputNorm}
	outerRoles     = append([]Role{Embedding, Positions, TokenNorm, StateNorm, Fusion, LateNorm, FinalNorm, Head, TokenTypes, Pooler, Classifier}, inputRoles...)
	attentionRoles = []Role{Query, AttentionGate, Key, Value, QueryNorm, KeyNorm, Sinks, Output}
	// These norms are as wide as the stream, and have no bias.
	extraNorms   = []Role{MixerPostNorm, FeedForwardPostNorm, MLPPostNorm, ExpertsNorm, ExpertsPostNorm, RouterNorm, InputPostNorm}
	deltaVectors = []Role{DecayRate, DecayBias, QueryTaps, KeyTaps, ValueTaps, DeltaNorm}
	deltaRoles   = slices.Concat([]Role{DeltaGate, DeltaQuery, DeltaKey, DeltaValue, DeltaDecay, DeltaStrength, DeltaOutput}, deltaVectors)
	layerRoles   = slices.Concat([]Role{AttentionNorm}, attentionRoles, deltaRoles, []Role{
		MLPNorm, Gate, Up, Down, Router, ExpertGate, ExpertUp, ExpertDown, SharedRouter, SharedGate, SharedUp, SharedDown,
		ExpertScales, InputGate, InputOutput, LayerScale,
	}, extraNorms)
	normRoles = append([]Role{AttentionNorm, MLPNorm, FinalNorm, QueryNorm, KeyNorm, LateNorm, DeltaNorm, TokenNorm, StateNorm, InputNorm}, extraNorms...)
)

// InLayer reports whether each layer has a tensor of its own in this role.
func (r Role) InLayer() bool { return !slices.Contains(outerRoles, r) }

// IsNorm reports whether the role is that of a norm's weights.
func (r Role) IsNorm() bool { return slices.Contains(normRoles, r) }

// OfExpert reports whether each expert has a tensor of its own in this role.
func (r Role) OfExpert() bool { return r == ExpertGate || r == ExpertUp || r == ExpertDown }

// Steers reports whether the role's few outputs scale whole experts or states. Such a matrix is never quantized at load.
func (r Role) Steers() bool {
	return r == Router || r == SharedRouter || r == DeltaDecay || r == DeltaStrength
}

// typedAs is the role whose type this one has, because every file keeps the two in one tensor.
func (r Role) typedAs() Role {
	switch r {
	case AttentionGate:
		return Query
	case DeltaKey, DeltaValue:
		return DeltaQuery
	}
	return r
}
