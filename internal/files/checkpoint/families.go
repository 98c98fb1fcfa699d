package checkpoint

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/lockstep/lockstep/internal/arch"
)

// These architectures are Llama with a few more settings. Their defaults are transformers'.

func llamaDefaults(context int) llamaSettings {
	return llamaSettings{Context: context, Epsilon: 1e-6, Theta: 10000, Activation: "silu"}
}

// windowSettings is how Mistral and Qwen say which layers see only the latest positions.
type windowSettings struct {
	Window     *int     `json:"sliding_window"`
	LayerTypes []string `json:"layer_types"`
}

func windowDefaults() windowSettings { return windowSettings{Window: new(4096)} }

// apply gives the window to the layers that layer_types names or, without it, to those from a layer on.
func (s windowSettings) apply(c *arch.Config, from int) error {
	if s.LayerTypes != nil && len(s.LayerTypes) != c.Layers {
		return fmt.Errorf("layer_types has %d entries for %d layers: give one for each", len(s.LayerTypes), c.Layers)
	}
	var full []int
	for layer := range c.Layers {
		switch {
		case s.LayerTypes == nil && layer >= from:
		case s.LayerTypes == nil, s.LayerTypes[layer] == "full_attention":
			full = append(full, layer)
		case s.LayerTypes[layer] != "sliding_attention":
			return unsupported("layer_types", s.LayerTypes[layer], "full_attention and sliding_attention only")
		}
	}
	if s.Window == nil || len(full) == c.Layers {
		return nil
	}
	c.Window, c.FullLayers = *s.Window, full
	return checkSize("sliding_window", c.Window, maxSize)
}

// layerTypes gives a window to all but the last of every so many layers.
func layerTypes(layers, period int) []string {
	types := slices.Repeat([]string{"sliding_attention"}, layers)
	for _, layer := range everyLast(layers, period) {
		types[layer] = "full_attention"
	}
	return types
}

// everyLast lists the last of every so many layers.
func everyLast(layers, period int) (list []int) {
	for layer := period - 1; layer < layers; layer += period {
		list = append(list, layer)
	}
	return list
}

type smolLM3Settings struct {
	llamaSettings
	windowSettings
	Windowed bool  `json:"use_sliding_window"`
	HasRope  []int `json:"no_rope_layers"` // Despite its name, it has a 1 for each layer with RoPE.
	Interval int   `json:"no_rope_layer_interval"`
}

func smolLM3() architecture {
	a := likeLlama("SmolLM3ForCausalLM", func() settings {
		s := &smolLM3Settings{llamaSettings: llamaDefaults(32768), Interval: 4}
		s.KVHeads, s.Theta, s.Tied = 4, 2e6, true
		return s
	})
	a.ownKeys = []string{"no_rope_layers"}
	return a
}

func (s *smolLM3Settings) config() (arch.Config, error) {
	c, err := s.llamaSettings.config()
	switch err := cmp.Or(err, checkSize("no_rope_layer_interval", s.Interval, maxLayers)); {
	case err != nil:
		return c, err
	case s.HasRope == nil:
		c.UnrotatedLayers = everyLast(c.Layers, s.Interval)
	case len(s.HasRope) < c.Layers:
		return c, fmt.Errorf("no_rope_layers has %d entries for %d layers: give one for each", len(s.HasRope), c.Layers)
	}
	for layer, hasRope := range s.HasRope[:min(len(s.HasRope), c.Layers)] {
		if hasRope == 0 {
			c.UnrotatedLayers = append(c.UnrotatedLayers, layer)
		}
	}
	if s.LayerTypes == nil && s.Windowed {
		s.LayerTypes = slices.Repeat([]string{"full_attention"}, c.Layers)
		for _, layer := range c.UnrotatedLayers {
			s.LayerTypes[layer] = "sliding_attention"
		}
	}
	err = s.apply(&c, c.Layers)
	return c, err
}

// plainLlamaSettings has the keys that vLLM reads for a Llama, beside transformers'.
type plainLlamaSettings struct {
	llamaSettings
	Bias       bool     `json:"bias"`
	QKVBias    *bool    `json:"qkv_bias"`
	LayerTypes []string `json:"layer_types"`
}

func (s *plainLlamaSettings) config() (arch.Config, error) {
	s.AttentionBias = s.AttentionBias || s.Bias
	c, err := s.llamaSettings.config()
	c.QKVBias = *cmp.Or(s.QKVBias, &c.QKVBias)
	if i := slices.IndexFunc(s.LayerTypes, func(kind string) bool { return kind != "full_attention" }); i >= 0 {
		return c, unsupported("layer_types", s.LayerTypes[i], "full_attention only, or the model_type mistral")
	}
	return c, err
}

type mistralSettings struct {
	llamaSettings
	windowSettings
}

func (s *mistralSettings) config() (arch.Config, error) {
	c, err := s.llamaSettings.config()
	if err != nil {
		return c, err
	}
	c.QKVBias, c.OutputBias, c.MLPBias = false, false, false
	err = s.apply(&c, 0)
	return c, err
}

type qwenSettings struct {
	llamaSettings
	windowSettings
	Windowed    bool `json:"use_sliding_window"`
	FirstWindow int  `json:"max_window_layers"` // despite its name, the number of layers without a window

	generation int
}

func qwenDefaults(generation, headDim int) qwenSettings {
	s := qwenSettings{llamaSettings: llamaDefaults(32768), windowSettings: windowDefaults(), FirstWindow: 28, generation: generation}
	s.HeadDim = headDim
	return s
}

func (s *qwenSettings) config() (arch.Config, error) {
	c, err := s.llamaSettings.config()
	if err != nil {
		return c, err
	}
	c.MLPBias, c.HeadNorm = false, s.generation == 3
	if s.generation == 2 {
		c.QKVBias, c.OutputBias = true, false
	}
	if !s.Windowed {
		s.Window = nil
	}
	err = s.apply(&c, s.FirstWindow)
	return c, err
}

type qwenMoESettings struct {
	qwenSettings
	Experts      int   `json:"num_experts"`
	LocalExperts *int  `json:"num_local_experts"` // transformers 5's name for it
	Active       int   `json:"num_experts_per_tok"`
	ExpertMLP    int   `json:"moe_intermediate_size"`
	Normalize    bool  `json:"norm_topk_prob"`
	SparseStep   int   `json:"decoder_sparse_step"`
	DenseLayers  []int `json:"mlp_only_layers"`
}

const maxExperts = 1 << 10

func (s *qwenMoESettings) config() (arch.Config, error) {
	s.FirstWindow, s.LayerTypes = 0, nil // here a window is every layer's, whatever these say
	experts := *cmp.Or(s.LocalExperts, &s.Experts)
	c, err := s.qwenSettings.config()
	if err != nil || experts == 0 {
		return c, err
	}
	c.Experts, c.ActiveExperts, c.ExpertMLP, c.NormalizeRouting = experts, s.Active, s.ExpertMLP, s.Normalize
	if err := cmp.Or(
		checkSize("num_experts", c.Experts, maxExperts), checkSize("num_experts_per_tok", c.ActiveExperts, c.Experts),
		checkSize("moe_intermediate_size", c.ExpertMLP, maxSize), checkSize("decoder_sparse_step", s.SparseStep, maxLayers),
	); err != nil {
		return c, err
	}
	for layer := range c.Layers {
		if (layer+1)%s.SparseStep != 0 || slices.Contains(s.DenseLayers, layer) {
			c.DenseLayers = append(c.DenseLayers, layer)
		}
	}
	return c, nil
}

type swiftKVSettings struct {
	llamaSettings
	EarlyLayers *int `json:"num_key_value_layers"`
	Group       int  `json:"key_value_group_size"`
}

func (s *swiftKVSettings) config() (arch.Config, error) {
	c, err := s.llamaSettings.config()
	if err != nil {
		return c, err
	}
	early := *cmp.Or(s.EarlyLayers, &c.Layers)
	if early < 0 || early > c.Layers {
		return c, fmt.Errorf("num_key_value_layers is out of range (%d): set it to the model's value, from 0 to %d", early, c.Layers)
	}
	c.LateLayers, c.LateGroup = c.Layers-early, s.Group
	return c, checkSize("key_value_group_size", c.LateGroup, maxLayers)
}
