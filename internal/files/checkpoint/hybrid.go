package checkpoint

import (
	"cmp"
	"fmt"
	"maps"
	"math"

	"github.com/lockstep/lockstep/internal/arch"
)

// These architectures have Gated DeltaNets in most layers: Qwen3-Next, and Qwen3.5 with all that have its shape.

// hybridKind is what a model_type says beyond the keys.
type hybridKind int

const (
	qwen35 hybridKind = iota
	qwen35MoE
	qwen3Next
)

type hybridSettings struct {
	qwenMoESettings
	Interval   int    `json:"full_attention_interval"`
	KeyHeads   int    `json:"linear_num_key_heads"`
	ValueHeads int    `json:"linear_num_value_heads"`
	KeyDim     int    `json:"linear_key_head_dim"`
	ValueDim   int    `json:"linear_value_head_dim"`
	Taps       int    `json:"linear_conv_kernel_dim"`
	SharedMLP  int    `json:"shared_expert_intermediate_size"`
	Gated      bool   `json:"attn_output_gate"`
	OutputGate string `json:"output_gate_type"`

	kind hybridKind
}

func hybridDefaults(kind hybridKind) hybridSettings {
	s := hybridSettings{
		qwenMoESettings: qwenMoESettings{qwenSettings: qwenDefaults(3, 256), Experts: 256, Active: 8, ExpertMLP: 512, Normalize: true, SparseStep: 1},
		Interval:        4, KeyHeads: 16, ValueHeads: 32, KeyDim: 128, ValueDim: 128, Taps: 4, SharedMLP: 512, Gated: true, kind: kind,
	}
	s.RotatedFraction = 0.25
	if kind == qwen3Next {
		s.Experts, s.Active, s.MLP = 512, 10, 5632
	}
	return s
}

func (s *hybridSettings) config() (arch.Config, error) {
	fraction := cmp.Or(cmp.Or(s.Scaling, s.Parameters).RotatedFraction, s.RotatedFraction)
	c, err := s.withoutRecurrence().config()
	if err != nil {
		return c, err
	}
	c.GatedAttention, c.RotaryDim = true, int(float64(c.HeadDim)*fraction)
	c.Delta = arch.DeltaShape{KeyHeads: s.KeyHeads, ValueHeads: s.ValueHeads, KeyDim: s.KeyDim, ValueDim: s.ValueDim, Taps: s.Taps}
	if c.Experts > 0 {
		c.SharedMLP = s.SharedMLP
	}
	switch err := cmp.Or(
		checkSize("linear_num_value_heads", s.ValueHeads, maxHeads), checkSize("linear_num_key_heads", s.KeyHeads, s.ValueHeads),
		checkSize("linear_key_head_dim", s.KeyDim, arch.MaxDeltaDim), checkSize("linear_value_head_dim", s.ValueDim, arch.MaxDeltaDim),
		checkSize("linear_conv_kernel_dim", s.Taps, arch.Taps), checkSize("full_attention_interval", s.Interval, maxLayers),
		checkSize("shared_expert_intermediate_size", cmp.Or(c.SharedMLP, 1), maxSize),
	); {
	case err != nil:
		return c, err
	case s.ValueHeads%s.KeyHeads != 0:
		return c, fmt.Errorf("linear_num_value_heads (%d) must be a multiple of linear_num_key_heads (%d): correct one of them", s.ValueHeads, s.KeyHeads)
	case c.RotaryDim < 2 || c.RotaryDim > c.HeadDim || c.RotaryDim%2 != 0:
		return c, unsupported("partial_rotary_factor", fraction, "RoPE over an even number of a head's dimensions")
	case s.AttentionBias:
		return c, unsupported("attention_bias", true, "no biases")
	case !s.Gated:
		return c, unsupported("attn_output_gate", false, "gated attention")
	case s.OutputGate != "" && s.OutputGate != "swish" && s.OutputGate != "silu":
		return c, unsupported("output_gate_type", s.OutputGate, "swish")
	}
	err = s.findRecurrentLayers(&c)
	return c, err
}

// withoutRecurrence is the Qwen3 that has the same attention heads and the same MLPs.
func (s *hybridSettings) withoutRecurrence() *qwenMoESettings {
	plain := s.qwenMoESettings
	plain.RotatedFraction, plain.Windowed = 1, false
	for _, rope := range []*ropeSettings{&plain.Scaling, &plain.Parameters} {
		if rope.RotatedFraction != 0 {
			rope.RotatedFraction = 1
		}
	}
	// transformers reads these keys only for Qwen3-Next.
	switch s.kind {
	case qwen35:
		plain.Experts, plain.LocalExperts = 0, nil
	case qwen35MoE:
		plain.MLP, plain.Normalize, plain.SparseStep, plain.DenseLayers = plain.ExpertMLP, true, 1, nil
	}
	return &plain
}

func (s *hybridSettings) findRecurrentLayers(c *arch.Config) error {
	if s.LayerTypes != nil && len(s.LayerTypes) != c.Layers {
		return fmt.Errorf("layer_types has %d entries for %d layers: give one for each", len(s.LayerTypes), c.Layers)
	}
	for layer := range c.Layers {
		switch {
		case s.LayerTypes == nil && (layer+1)%s.Interval == 0, s.LayerTypes != nil && s.LayerTypes[layer] == "full_attention":
		case s.LayerTypes == nil, s.LayerTypes[layer] == "linear_attention":
			c.RecurrentLayers = append(c.RecurrentLayers, layer)
		default:
			return unsupported("layer_types", s.LayerTypes[layer], "full_attention and linear_attention only")
		}
	}
	if !c.IsRecurrent() {
		c.Delta = arch.DeltaShape{}
	}
	return nil
}

// wrappedSettings are those of a model that also has a vision tower, which is not read.
type wrappedSettings struct {
	Text hybridSettings `json:"text_config"`
	Tied bool           `json:"tie_word_embeddings"`
}

func (s *wrappedSettings) config() (arch.Config, error) {
	s.Text.Tied = s.Text.Tied || s.Tied
	return s.Text.config()
}

func hybrid(class string, kind hybridKind) architecture {
	a := likeLlama(class, func() settings { return new(hybridDefaults(kind)) })
	const delta, shared = "layers.%d.linear_attn.", "layers.%d.mlp.shared_expert"
	maps.Copy(a.names, map[arch.Role]string{
		arch.DeltaGate: delta + "in_proj_z", arch.DeltaDecay: delta + "in_proj_a", arch.DeltaStrength: delta + "in_proj_b",
		arch.DeltaNorm: delta + "norm", arch.DeltaOutput: delta + "out_proj", arch.DecayRate: delta + "A_log", arch.DecayBias: delta + "dt_bias",
		arch.Fusion: "fc", arch.TokenNorm: "pre_fc_norm_embedding", arch.StateNorm: "pre_fc_norm_hidden",
		arch.SharedRouter: shared + "_gate", arch.SharedGate: shared + ".gate_proj", arch.SharedUp: shared + ".up_proj", arch.SharedDown: shared + ".down_proj",
	})
	fusions := map[string]fusion{a.names[arch.Query]: gatedQueries, delta + "conv1d": deltaTaps, delta + "in_proj_qkv": deltaHeads}
	if kind == qwen3Next {
		delete(fusions, delta+"in_proj_qkv")
		fusions[delta+"in_proj_qkvz"], fusions[delta+"in_proj_ba"] = nextDeltaHeads, nextDeltaGates
	}
	a.fuse(fusions)
	a.centeredNorms = true
	return a
}

// qwen35Family takes the class's name up to "For". Fine-tuned copies pair either class with either model_type.
func qwen35Family(stem string, kind hybridKind, wrapped bool) architecture {
	text, whole := stem+"ForCausalLM", stem+"ForConditionalGeneration"
	a := hybrid(text, kind)
	a.otherClass, a.innerPrefix = whole, "language_model."
	if wrapped {
		a.class, a.otherClass = whole, text
		a.settings = func() settings { return &wrappedSettings{Text: hybridDefaults(kind)} }
	}
	return a
}

// conversion gives what turns a stored value of a role into the one that the decoder uses, or nil if they are the same.
func (a architecture) conversion(c arch.Config, role arch.Role) func(float32) float32 {
	switch {
	case role == arch.RouterNorm:
		return routerNormConversion(c)
	case role == arch.DecayRate:
		return func(logarithm float32) float32 { return -portableExp(logarithm) }
	case a.centeredNorms && role.IsNorm() && role != arch.DeltaNorm:
		return func(weight float32) float32 { return 1 + weight }
	}
	return nil
}

// portableExp has the same bits on every CPU, which math.Exp does not.
func portableExp(x float32) float32 {
	const limit = 200 // beyond it every result is zero or infinite
	clamped := min(max(float64(x), -limit), limit)
	n := math.RoundToEven(clamped / math.Ln2)
	r, sum := math.FMA(n, -math.Ln2, clamped), 1.0
	for k := 14.0; k > 0; k-- {
		sum = math.FMA(sum, r/k, 1)
	}
	return float32(math.Ldexp(sum, int(n)))
}
