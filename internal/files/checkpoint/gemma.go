package checkpoint

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"

	"github.com/lockstep/lockstep/internal/arch"
)

// gemmaSettings are those of Gemma 3's and Gemma 4's text models.
type gemmaSettings struct {
	llamaSettings
	windowSettings
	GatedActivation string  `json:"hidden_activation"`
	LogitCap        float32 `json:"final_logit_softcapping"`
	Ropes           struct {
		Sliding ropeSettings `json:"sliding_attention"`
		Full    ropeSettings `json:"full_attention"`
	} `json:"rope_parameters"`

	// These are Gemma 3's.
	SlidingTheta float64 `json:"rope_local_base_freq"`
	Pattern      int     `json:"sliding_window_pattern"`
	ScoreSize    float64 `json:"query_pre_attn_scalar"`

	gemma4Settings
	generation int
}

type gemma4Settings struct {
	FullHeadDim  int                                   `json:"global_head_dim"`
	FullKVHeads  int                                   `json:"num_global_key_value_heads"`
	PerLayer     map[string]map[string]json.RawMessage `json:"per_layer_config"`
	KeysAsValues bool                                  `json:"attention_k_eq_v"`
	Borrowing    int                                   `json:"num_kv_shared_layers"`
	WideMLP      bool                                  `json:"use_double_wide_mlp"`
	LayerInput   *int                                  `json:"hidden_size_per_layer_input"`
	InputVocab   int                                   `json:"vocab_size_per_layer_input"`
	HasExperts   bool                                  `json:"enable_moe_block"`
	Experts      int                                   `json:"num_experts"`
	Active       int                                   `json:"top_k_experts"`
	ExpertMLP    int                                   `json:"moe_intermediate_size"`
	OldExpertMLP int                                   `json:"expert_intermediate_size"`
}

func gemmaDefaults(modelType string) gemmaSettings {
	s := gemmaSettings{
		llamaSettings: llamaSettings{
			Layers: 26, Hidden: 2304, Heads: 8, KVHeads: 4, HeadDim: 256, MLP: 9216, Vocab: 262208, Context: 131072,
			Epsilon: 1e-6, Theta: 1e6, Tied: true,
		},
		windowSettings: windowDefaults(), GatedActivation: "gelu_pytorch_tanh", SlidingTheta: 1e4, Pattern: 6, ScoreSize: 256, generation: 3,
	}
	if modelType == "gemma3" {
		return s
	}
	s.generation, s.Layers, s.Vocab, s.Window = 4, 30, 262144, new(512)
	s.gemma4Settings = gemma4Settings{FullHeadDim: 512, LayerInput: new(256), InputVocab: 262144}
	if modelType == "gemma4_unified" {
		s.Context, s.Window, s.LayerInput = 262144, new(1024), nil
	}
	return s
}

// asGemma sets what both generations have, in either format.
func asGemma(c *arch.Config) {
	c.Gating = arch.GeGLU
	c.HeadNorm = true
	c.PostNorms = true
	c.EmbeddingScale = float32(math.Sqrt(float64(c.Hidden)))
}

// withRope is a Llama of the same sizes.
func (s *gemmaSettings) withRope(rope ropeSettings, theta float64) (arch.Config, error) {
	plain := s.llamaSettings
	plain.Activation, plain.MLPBias = "silu", false
	plain.Scaling, plain.Theta = rope, theta
	return plain.config()
}

func (s *gemmaSettings) config() (arch.Config, error) {
	c, err := s.withRope(s.Ropes.Sliding, s.SlidingTheta)
	if err := cmp.Or(err, checkSize("sliding_window_pattern", s.Pattern, maxLayers), checkPositive("query_pre_attn_scalar", s.ScoreSize)); err != nil {
		return c, err
	}
	if !slices.Contains(tanhGELUs, s.GatedActivation) {
		return c, unsupported("hidden_activation", s.GatedActivation, "gelu_pytorch_tanh")
	}
	asGemma(&c)
	c.LogitCap = s.LogitCap
	if s.LayerTypes == nil {
		s.LayerTypes = layerTypes(c.Layers, s.Pattern)
	}
	if s.generation == 4 && len(s.LayerTypes) == c.Layers {
		s.LayerTypes[c.Layers-1] = "full_attention" // transformers does this whatever the file says.
	}
	if err := s.apply(&c, 0); err != nil {
		return c, err
	}
	c.Full = arch.FullAttention{KVHeads: c.KVHeads, HeadDim: c.HeadDim}
	if s.generation == 3 {
		c.ScoreScale = scoreScale(s.ScoreSize, c.HeadDim)
	} else {
		err = cmp.Or(s.addGemma4(&c), s.addFullHeads(&c))
	}
	return c, cmp.Or(err, s.addFullRope(&c.Full))
}

// scoreScale is 1/√size, or zero where that is the usual scale.
func scoreScale(size float64, headDim int) float32 {
	if size == float64(headDim) {
		return 0
	}
	return float32(1 / math.Sqrt(size))
}

func (s *gemmaSettings) addFullRope(full *arch.FullAttention) error {
	rope := cmp.Or(s.Scaling, s.Ropes.Full)
	rope.Theta = cmp.Or(rope.Theta, s.Ropes.Full.Theta)
	if s.generation == 4 && rope == (ropeSettings{}) {
		rope = ropeSettings{Type: "proportional", RotatedFraction: 0.25}
	}
	if rope.Type == "proportional" {
		fraction := cmp.Or(rope.RotatedFraction, 1)
		if fraction < 0 || fraction > 1 {
			return unsupported("partial_rotary_factor", fraction, "one between 0 and 1")
		}
		full.StillPairs = full.HeadDim/2 - int(fraction*float64(full.HeadDim)/2)
		rope.RotatedFraction = 1
		if rope.Type = "default"; rope.Factor != 0 {
			rope.Type = "linear"
		}
	}
	c, err := s.withRope(rope, s.Theta)
	full.RopeTheta, full.RopeScaling = c.RopeTheta, c.RopeScaling
	return err
}

// asGemma4 sets what every Gemma 4 has, in either format.
func asGemma4(c *arch.Config) {
	c.ScoreScale = 1
	c.ValueNorm = true
	c.ScaledLayers = true
}

func (s *gemma4Settings) addGemma4(c *arch.Config) error {
	asGemma4(c)
	c.BorrowingLayers, c.WideMLP = s.Borrowing, s.WideMLP && s.Borrowing > 0
	c.LayerInput = *cmp.Or(s.LayerInput, new(0))
	switch {
	case c.BorrowingLayers < 0 || c.BorrowingLayers >= c.Layers:
		return unsupported("num_kv_shared_layers", c.BorrowingLayers, "some layers that have keys and values of their own")
	case c.LayerInput < 0 || c.LayerInput > maxHeadDim || c.LayerInput%arch.Block != 0:
		return unsupported("hidden_size_per_layer_input", c.LayerInput, fmt.Sprint("a multiple of ", arch.Block))
	case c.LayerInput > 0 && s.InputVocab != c.Vocab:
		return unsupported("vocab_size_per_layer_input", s.InputVocab, "the same as its vocab_size")
	case !s.HasExperts:
		return nil
	}
	c.Experts, c.ActiveExperts, c.ExpertMLP = s.Experts, s.Active, cmp.Or(s.ExpertMLP, s.OldExpertMLP)
	c.ParallelMLP, c.NormalizeRouting = true, true
	return cmp.Or(
		checkSize("num_experts", c.Experts, maxExperts), checkSize("top_k_experts", c.ActiveExperts, c.Experts),
		checkSize("moe_intermediate_size", c.ExpertMLP, maxSize))
}

func (s *gemmaSettings) addFullHeads(c *arch.Config) error {
	c.Full.KeysAsValues = s.KeysAsValues
	if s.PerLayer == nil {
		c.Full.HeadDim = s.FullHeadDim
		if s.KeysAsValues {
			c.Full.KVHeads = cmp.Or(s.FullKVHeads, c.KVHeads)
		}
	} else if err := s.readPerLayer(c); err != nil {
		return err
	}
	return cmp.Or(checkSize("global_head_dim", c.Full.HeadDim, maxHeadDim), checkSize("num_global_key_value_heads", c.Full.KVHeads, c.Heads))
}

// readPerLayer takes per_layer_config if it says no more than that the layers without a window have other heads.
func (s *gemmaSettings) readPerLayer(c *arch.Config) error {
	kvHeads, headDims := slices.Repeat([]int{c.KVHeads}, c.Layers), slices.Repeat([]int{c.HeadDim}, c.Layers)
	for _, number := range slices.Sorted(maps.Keys(s.PerLayer)) {
		layer, err := strconv.Atoi(number)
		if err != nil || layer < 0 || layer >= c.Layers {
			return unsupported("per_layer_config's layer", number, "only the numbers of its layers there")
		}
		for _, key := range slices.Sorted(maps.Keys(s.PerLayer[number])) {
			list := map[string][]int{"num_key_value_heads": kvHeads, "head_dim": headDims}[key]
			if list == nil || json.Unmarshal(s.PerLayer[number][key], &list[layer]) != nil {
				return unsupported("per_layer_config's key", key, "only whole numbers for head_dim and num_key_value_heads there")
			}
		}
	}
	c.Full.KVHeads, c.Full.HeadDim = kvHeads[c.Layers-1], headDims[c.Layers-1]
	for layer := range c.Layers {
		if own := c.At(layer); own.KVHeads != kvHeads[layer] || own.HeadDim != headDims[layer] {
			return unsupported("per_layer_config's layer", layer, "the same heads in all layers of one type")
		}
	}
	return nil
}

// wrappedGemma has the settings of a model that also has towers for images or sound, which are not read.
type wrappedGemma struct {
	Text gemmaSettings `json:"text_config"`
}

func (s *wrappedGemma) config() (arch.Config, error) { return s.Text.config() }

// gemma takes the class's name up to "For", and the model_type of the whole model.
func gemma(stem, modelType string, isWrapped bool) architecture {
	text, whole := stem+"ForCausalLM", stem+"ForConditionalGeneration"
	a := likeLlama(text, func() settings { return new(gemmaDefaults(modelType)) })
	a.otherClass, a.innerPrefix = whole, "language_model."
	if isWrapped {
		a.class, a.otherClass = whole, text
		a.settings = func() settings { return &wrappedGemma{gemmaDefaults(modelType)} }
	}
	const layer = "layers.%d."
	maps.Copy(a.names, map[arch.Role]string{
		arch.MixerPostNorm: layer + "post_attention_layernorm", arch.MLPNorm: layer + "pre_feedforward_layernorm",
		arch.FeedForwardPostNorm: layer + "post_feedforward_layernorm", arch.LayerScale: layer + "layer_scalar",
		arch.MLPPostNorm: layer + "post_feedforward_layernorm_1", arch.ExpertsPostNorm: layer + "post_feedforward_layernorm_2",
		arch.ExpertsNorm: layer + "pre_feedforward_layernorm_2", arch.Router: layer + "router.proj",
		arch.RouterNorm: layer + "router.scale", arch.ExpertScales: layer + "router.per_expert_scale",
		arch.ExpertGate: layer + "experts.%e.gate_proj", arch.ExpertUp: layer + "experts.%e.up_proj", arch.ExpertDown: layer + "experts.%e.down_proj",
		arch.InputEmbedding: "embed_tokens_per_layer", arch.InputProjection: "per_layer_model_projection", arch.InputNorm: "per_layer_projection_norm",
		arch.InputGate: layer + "per_layer_input_gate", arch.InputOutput: layer + "per_layer_projection", arch.InputPostNorm: layer + "post_per_layer_input_norm",
	})
	a.centeredNorms = modelType == "gemma3"
	a.ownKeys = []string{"final_logit_softcapping"}
	if !a.centeredNorms {
		a.ownKeys = append(a.ownKeys, "per_layer_config")
	}
	return a
}

// routerNormConversion folds the 1/√hidden by which Gemma 4 scales a router's input into its norm.
func routerNormConversion(c arch.Config) func(float32) float32 {
	scale := float32(1 / math.Sqrt(float64(c.Hidden)))
	return func(weight float32) float32 { return weight * scale }
}
