package checkpoint

import (
	"cmp"
	"fmt"

	"github.com/lockstep/lockstep/internal/arch"
)

type llamaSettings struct {
	Layers        int     `json:"num_hidden_layers"`
	Hidden        int     `json:"hidden_size"`
	Heads         int     `json:"num_attention_heads"`
	KVHeads       int     `json:"num_key_value_heads"`
	HeadDim       int     `json:"head_dim"`
	MLP           int     `json:"intermediate_size"`
	Vocab         int     `json:"vocab_size"`
	Context       int     `json:"max_position_embeddings"`
	Epsilon       float32 `json:"rms_norm_eps"`
	Activation    string  `json:"hidden_act"`
	AttentionBias bool    `json:"attention_bias"`
	MLPBias       bool    `json:"mlp_bias"`
	Tied          bool    `json:"tie_word_embeddings"`

	Theta           float64      `json:"rope_theta"`
	RotatedFraction float64      `json:"partial_rotary_factor"`
	Interleaved     bool         `json:"rope_interleaved"`
	OriginalContext int          `json:"original_max_position_embeddings"`
	Scaling         ropeSettings `json:"rope_scaling"`
	Parameters      ropeSettings `json:"rope_parameters"` // transformers 5's name for rope_scaling
}

type ropeSettings struct {
	Type            string  `json:"rope_type"`
	OldType         string  `json:"type"`
	Theta           float64 `json:"rope_theta"`
	RotatedFraction float64 `json:"partial_rotary_factor"`
	Factor          float64 `json:"factor"`
	LowFreqFactor   float64 `json:"low_freq_factor"`
	HighFreqFactor  float64 `json:"high_freq_factor"`
	OriginalContext int     `json:"original_max_position_embeddings"`

	// YaRN's.
	FastTurns    float64 `json:"beta_fast"`
	SlowTurns    float64 `json:"beta_slow"`
	Magnitude    float64 `json:"attention_factor"`
	Correction   float64 `json:"attn_factor"` // llama.cpp's converter reads it, and transformers does not
	Strength     float64 `json:"mscale"`
	BaseStrength float64 `json:"mscale_all_dim"`
	Rounded      *bool   `json:"truncate"`
}

func (s *llamaSettings) config() (arch.Config, error) {
	// Where two spellings disagree, the one that transformers follows comes first.
	rope := cmp.Or(s.Scaling, s.Parameters)
	rope.OriginalContext = cmp.Or(s.OriginalContext, rope.OriginalContext, s.Context)
	rope.RotatedFraction = cmp.Or(rope.RotatedFraction, s.RotatedFraction, 1)
	scaling, scalingErr := rope.scaling(s.Context)
	c := arch.Config{
		Layers: s.Layers, Hidden: s.Hidden, Heads: s.Heads, MLP: s.MLP, Vocab: s.Vocab, Context: s.Context,
		KVHeads: cmp.Or(s.KVHeads, s.Heads), HeadDim: cmp.Or(s.HeadDim, s.Hidden/max(s.Heads, 1)),
		NormEpsilon: s.Epsilon, GatedMLP: true, TiedEmbedding: s.Tied,
		QKVBias: s.AttentionBias, OutputBias: s.AttentionBias, MLPBias: s.MLPBias,
		RopeTheta: cmp.Or(rope.Theta, s.Theta), RopeScaling: scaling,
	}
	switch err := cmp.Or(
		checkSize("num_hidden_layers", c.Layers, maxLayers), checkSize("hidden_size", c.Hidden, maxSize),
		checkSize("num_attention_heads", c.Heads, maxHeads), checkSize("num_key_value_heads", c.KVHeads, c.Heads),
		checkSize("head_dim", c.HeadDim, maxHeadDim), checkSize("intermediate_size", c.MLP, maxSize),
		checkSize("vocab_size", c.Vocab, maxSize), checkSize("max_position_embeddings", c.Context, maxSize),
		checkPositive("rms_norm_eps", float64(c.NormEpsilon)), checkPositive("rope_theta", c.RopeTheta), scalingErr,
	); {
	case err != nil:
		return c, err
	case c.Heads%c.KVHeads != 0:
		return c, fmt.Errorf("num_attention_heads (%d) must be a multiple of num_key_value_heads (%d): correct one of them", c.Heads, c.KVHeads)
	case c.HeadDim%2 != 0:
		return c, unsupported("head_dim", c.HeadDim, "an even one")
	case s.Activation != "silu" && s.Activation != "swish":
		return c, unsupported("hidden_act", s.Activation, "silu")
	case s.Interleaved:
		return c, unsupported("rope_interleaved", true, "RoPE that pairs the two halves of a head")
	case rope.RotatedFraction != 1:
		return c, unsupported("partial_rotary_factor", rope.RotatedFraction, "RoPE over the whole head")
	}
	if scaling.FastTurns != 0 { // those who add YaRN to a config.json leave its context as it was
		c.Context = max(c.Context, int(min(scaling.Factor*float64(scaling.OriginalContext), maxSize)))
	}
	return c, nil
}

func (r ropeSettings) scaling(context int) (arch.RopeScaling, error) {
	switch kind := cmp.Or(r.Type, r.OldType, "default"); kind {
	case "default":
		return arch.RopeScaling{}, nil
	case "linear":
		return arch.RopeScaling{Factor: r.Factor}, checkPositive("RoPE's factor", r.Factor)
	case "llama3":
		return arch.RopeScaling{Factor: r.Factor, LowFreqFactor: r.LowFreqFactor, HighFreqFactor: r.HighFreqFactor, OriginalContext: r.OriginalContext}, cmp.Or(
			checkPositive("RoPE's factor", r.Factor),
			checkPositive("RoPE's low_freq_factor", r.LowFreqFactor),
			checkPositive("RoPE's high_freq_factor less its low_freq_factor", r.HighFreqFactor-r.LowFreqFactor),
			checkSize("original_max_position_embeddings", r.OriginalContext, maxSize))
	case "yarn":
		return r.yarn(context)
	default:
		return arch.RopeScaling{}, unsupported("rope_type", kind, "default, linear, llama3 or yarn")
	}
}

func (r ropeSettings) yarn(context int) (arch.RopeScaling, error) {
	s := yarn(cmp.Or(r.Factor, float64(context)/float64(max(r.OriginalContext, 1))), r.OriginalContext)
	if r.Strength != 0 && r.BaseStrength != 0 {
		s.Magnitude = yarnMagnitude(s.Factor, r.Strength) / yarnMagnitude(s.Factor, r.BaseStrength)
	}
	s.FastTurns, s.SlowTurns = cmp.Or(r.FastTurns, s.FastTurns), cmp.Or(r.SlowTurns, s.SlowTurns)
	s.Magnitude, s.Unrounded = cmp.Or(r.Magnitude, s.Magnitude*cmp.Or(r.Correction, 1)), r.Rounded != nil && !*r.Rounded
	return s, cmp.Or(
		checkPositive("RoPE's factor", s.Factor), checkPositive("RoPE's attention_factor", s.Magnitude),
		checkPositive("RoPE's beta_fast", s.FastTurns), checkPositive("RoPE's beta_slow", s.SlowTurns),
		checkSize("original_max_position_embeddings", s.OriginalContext, maxSize))
}
