package checkpoint

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/lockstep/lockstep/internal/arch"
	"github.com/lockstep/lockstep/internal/files/gguf"
)

// ggufArchitecture is what a value of general.architecture says beyond the keys and the tensors.
type ggufArchitecture struct {
	class       string
	interleaved bool // each head's rows of Q and K are stored in the order 0, D/2, 1, D/2 + 1, …
	headNorm    bool
	gpt2        bool
	encoder     bool
	hybrid      bool // most layers are recurrent, and attention is gated
	tiled       bool // value heads are stored in the order of arch.DeltaShape.Tiled
	fusedMLP    bool // the up projection has the gate too, and RoPE may turn a part of a head
	byLayer     bool // the KV heads and the size of the MLP may be lists
	// complete adds what only this architecture has.
	complete func(*ggufKeys, *arch.Config)
}

var ggufArchitectures = map[string]ggufArchitecture{
	"llama":     {class: "LlamaForCausalLM", interleaved: true},
	"qwen2":     {class: "Qwen2ForCausalLM"},
	"qwen3":     {class: "Qwen3ForCausalLM", headNorm: true},
	"qwen3moe":  {class: "Qwen3MoeForCausalLM", headNorm: true},
	"qwen3next": {class: "Qwen3NextForCausalLM", headNorm: true, hybrid: true},
	"qwen35":    {class: "Qwen3_5ForCausalLM", headNorm: true, hybrid: true, tiled: true},
	"qwen35moe": {class: "Qwen3_5MoeForCausalLM", headNorm: true, hybrid: true, tiled: true},
	"gemma3":    {class: "Gemma3ForCausalLM", complete: ggufGemma3},
	"gemma4":    {class: "Gemma4ForCausalLM", complete: ggufGemma4, byLayer: true},
	"gpt-oss":   {class: gptOssClass, complete: ggufGptOss},
	"phi3":      {class: "Phi3ForCausalLM", complete: ggufPhi, fusedMLP: true},
	"smollm3":   {class: "SmolLM3ForCausalLM", complete: ggufSmolLM3, interleaved: true},
	"gpt2":      {class: "GPT2LMHeadModel", gpt2: true},
	"bert":      {class: "BertModel", encoder: true},
}

// ggufKeys reads the keys of one architecture, and keeps the first that is wrong.
type ggufKeys struct {
	*gguf.Header
	ggufArchitecture
	prefix string
	err    error
	// draftBlocks follow the decoder's layers, and count in block_count.
	draftBlocks int
}

func newGGUFKeys(h *gguf.Header) (*ggufKeys, error) {
	name := h.Text("general.architecture")
	family, ok := ggufArchitectures[name]
	switch {
	case h.Text("general.type") == "adapter":
		return nil, errors.New("it is a LoRA adapter, not a model: merge the two with llama-export-lora")
	case !ok:
		return nil, fmt.Errorf("the architecture %.40q is not supported: use a model of %s",
			name, strings.Join(slices.Sorted(maps.Keys(ggufArchitectures)), ", "))
	}
	return &ggufKeys{Header: h, ggufArchitecture: family, prefix: name + "."}, nil
}

func (k *ggufKeys) size(key string, fallback, limit int) int {
	value := fallback
	if !k.byLayer || !k.IsArray(k.prefix+key) {
		value = k.Int(k.prefix+key, fallback)
	} else if listed := k.Numbers(k.prefix + key); len(listed) > 0 {
		value = int(listed[0])
	}
	if value < 1 || value > limit {
		k.err = cmp.Or(k.err, fmt.Errorf("%s is missing or out of range (%d, not 1 to %d): %s", k.prefix+key, value, limit, reconvert))
		return 1
	}
	return value
}

func (k *ggufKeys) positive(key string, fallback float64) float64 {
	value := k.Float(k.prefix+key, fallback)
	if float32(value) <= 0 || value > 1e30 {
		k.err = cmp.Or(k.err, fmt.Errorf("%s is missing or out of range (%v): %s", k.prefix+key, value, reconvert))
		return 1
	}
	return value
}

func (k *ggufKeys) require(holds bool, key string, value any, supported string) {
	if !holds {
		k.err = cmp.Or(k.err, unsupported(k.prefix+key, value, supported))
	}
}

const reconvert = "download the file again, or convert the model again"

// config lacks what only the tensors say.
func (k *ggufKeys) config() (arch.Config, error) {
	c := arch.Config{
		Architecture: k.class, HeadNorm: k.headNorm, LayerNorm: k.gpt2, GatedMLP: !k.gpt2,
		Layers: k.size("block_count", 0, maxLayers), Hidden: k.size("embedding_length", 0, maxSize),
		Heads: k.size("attention.head_count", 0, maxHeads), Context: k.size("context_length", 0, maxSize),
	}
	c.KVHeads = k.size("attention.head_count_kv", c.Heads, c.Heads)
	c.HeadDim = k.size("attention.key_length", c.Hidden/c.Heads, maxHeadDim)
	c.MLP = k.size("feed_forward_length", k.Int(k.prefix+"expert_feed_forward_length", 0), maxSize)
	k.require(c.Heads%c.KVHeads == 0, "attention.head_count_kv", c.KVHeads, "a number that divides that of the heads")
	valueDim := k.Int(k.prefix+"attention.value_length", c.HeadDim)
	k.require(valueDim == c.HeadDim, "attention.value_length", valueDim, "values as long as its keys")
	if k.encoder {
		return k.encoderConfig(c)
	}
	k.require(k.Bool(k.prefix+"attention.causal", true), "attention.causal", false, "causal attention")
	if k.gpt2 {
		c.NormEpsilon = float32(k.positive("attention.layer_norm_epsilon", 0))
		return c, k.err
	}
	c.NormEpsilon = float32(k.positive("attention.layer_norm_rms_epsilon", 0))
	if k.Int(k.prefix+"expert_count", 0) != 0 {
		c.Experts, c.NormalizeRouting = k.size("expert_count", 0, maxGGUFExperts), true
		c.ActiveExperts = k.size("expert_used_count", 0, c.Experts)
		c.ExpertMLP = k.size("expert_feed_forward_length", c.MLP, maxSize)
	}
	rotated := k.Int(k.prefix+"rope.dimension_count", c.HeadDim)
	if k.hybrid {
		k.addRecurrence(&c, rotated)
	}
	if k.fusedMLP && rotated != c.HeadDim {
		c.RotaryDim = k.size("rope.dimension_count", 0, c.HeadDim)
	}
	k.require(rotated == c.Rotated() && rotated%2 == 0, "rope.dimension_count", rotated, "RoPE over the whole of a head of even size")
	c.RopeTheta, c.RopeScaling = k.positive("rope.freq_base", 10000), k.ropeScaling(c.Context)
	softCap := k.Float(k.prefix+"attn_logit_softcapping", 0)
	k.require(softCap == 0, "attn_logit_softcapping", softCap, "none")
	if k.complete != nil && k.err == nil {
		k.complete(k, &c)
	}
	return c, k.err
}

// addRecurrence reads what only the hybrid architectures have.
func (k *ggufKeys) addRecurrence(c *arch.Config, rotated int) {
	k.require(!k.Has("prism.hadamard.version"), "weights", "rotated by a Hadamard transform", "plain weights")
	if k.Int(k.prefix+"nextn_predict_layers", 0) != 0 {
		k.draftBlocks = k.size("nextn_predict_layers", 0, c.Layers-1)
		c.Layers -= k.draftBlocks
	}
	c.GatedAttention, c.RotaryDim = true, k.size("rope.dimension_count", rotated, c.HeadDim)
	if c.Experts > 0 {
		c.SharedMLP = k.size("expert_shared_feed_forward_length", c.MLP, maxSize)
	}
	const listKey = "attention.recurrent_layers"
	listed, interval := k.Bools(k.prefix+listKey), k.size("full_attention_interval", 4, maxLayers)
	k.require(len(listed) == 0 || len(listed) >= c.Layers, listKey, fmt.Sprint(len(listed), " entries"), "an entry for each layer")
	for layer := range c.Layers {
		if layer < len(listed) && listed[layer] || len(listed) == 0 && (layer+1)%interval != 0 {
			c.RecurrentLayers = append(c.RecurrentLayers, layer)
		}
	}
	if !c.IsRecurrent() {
		return
	}
	d := &c.Delta
	d.ValueHeads = k.size("ssm.time_step_rank", 0, maxHeads)
	d.KeyHeads = k.size("ssm.group_count", 0, d.ValueHeads)
	d.KeyDim, d.Taps = k.size("ssm.state_size", 0, arch.MaxDeltaDim), k.size("ssm.conv_kernel", 0, arch.Taps)
	inner := k.size("ssm.inner_size", 0, d.ValueHeads*arch.MaxDeltaDim)
	d.ValueDim, d.TiledOutput = inner/d.ValueHeads, k.tiled && d.KeyHeads < d.ValueHeads
	k.require(inner%d.ValueHeads == 0, "ssm.inner_size", inner, "a multiple of its value heads")
	k.require(d.ValueHeads%d.KeyHeads == 0, "ssm.group_count", d.KeyHeads, "a number that divides that of the value heads")
}

const maxGGUFExperts = 1 << 10

func (k *ggufKeys) ropeScaling(context int) arch.RopeScaling {
	const scaling = "rope.scaling."
	kind := cmp.Or(k.Text(k.prefix+scaling+"type"), "linear")
	k.require(slices.Contains([]string{"none", "linear", "yarn"}, kind), scaling+"type", kind[:min(len(kind), 40)], "none, linear or yarn")
	factor, magnitude := 1.0, k.positive(scaling+"attn_factor", 1)
	for _, key := range []string{"rope.scale_linear", scaling + "factor"} { // the older name, and the newer
		if kind != "none" && k.Float(k.prefix+key, 0) != 0 {
			factor = k.positive(key, 0)
		}
	}
	if kind != "yarn" {
		k.require(magnitude == 1 || k.fusedMLP, scaling+"attn_factor", magnitude, "none, or with YaRN")
		if factor == 1 {
			return arch.RopeScaling{}
		}
		return arch.RopeScaling{Factor: factor}
	}
	s := yarn(factor, k.size(scaling+"original_context_length", context, maxSize))
	s.FastTurns, s.SlowTurns = k.positive(scaling+"yarn_beta_fast", s.FastTurns), k.positive(scaling+"yarn_beta_slow", s.SlowTurns)
	// The converter puts attention_factor here, or attn_factor, which scales the usual magnitude. Only that one is ever below 1.
	given := k.positive(scaling+"yarn_attn_factor", s.Magnitude)
	if given < 1 {
		given *= s.Magnitude
	}
	s.Magnitude = magnitude * given
	s.Unrounded = !k.Bool(k.prefix+scaling+"yarn_truncate", true)
	return s
}

// ggufGeneration passes over a default that is out of range, since the user cannot well correct the file.
func ggufGeneration(h *gguf.Header) (g Generation, _ error) {
	for _, role := range []string{"eos", "eot", "eom"} {
		id := h.Int("tokenizer.ggml."+role+"_token_id", -1)
		if id >= 0 && id < h.Len("tokenizer.ggml.tokens") && !slices.Contains(g.EOS, int32(id)) {
			g.EOS = append(g.EOS, int32(id))
		}
	}
	const sampling = "general.sampling."
	for key, field := range map[string]**float32{"temp": &g.Temperature, "top_p": &g.TopP, "min_p": &g.MinP, "penalty_repeat": &g.RepetitionPenalty} {
		if *field = new(float32(h.Float(sampling+key, -1))); g.outOfRange() != "" {
			*field = nil
		}
	}
	if topK := h.Int(sampling+"top_k", -2); topK >= -1 {
		g.TopK = &topK
	}
	return g, nil
}
