package arch

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"strings"
)

// The texts in this file are a stored format: the keys of all stored pages and journals derive from them.
// A new field of Config must be added here at the end, and only when it is set, so that older models keep their keys.

// IdentityV1 is the root of a model's page keys. It covers all that decides a page's contents, and never the layout.
// The digest is that of the weight files.
func IdentityV1(digest string, c Config, quantization string) [32]byte {
	text := fmt.Sprintf("[%s,%s,%s,%d]", encode(digest), c.textV1(), encode(quantization), ArithmeticVersion)
	return sha256.Sum256([]byte(text))
}

// IdentityV1 turns the root of a model's page keys into that of its pages in this format. Float16 leaves it as it is.
func (f KVFormat) IdentityV1(root [32]byte) [32]byte {
	if f == Float16KV {
		return root
	}
	return sha256.Sum256(fmt.Appendf(nil, `["%x",%s]`, root, encode(f)))
}

// DraftIdentityV1 is the salt that turns the key of a model's page into that of a draft model's for the same tokens.
func DraftIdentityV1(digest string, c Config, quantization string) string {
	return fmt.Sprintf("[%s,%s,%s]", encode(digest), c.textV1(), encode(quantization))
}

// IdentityV1 is the description that a speculator's digest starts from.
func (s Speculator) IdentityV1() string {
	return fmt.Sprintf("lockstep speculator 1\n{%s %d %d %d %d %d %d %t %t}",
		s.Kind, s.Hidden, s.Vocab, s.Predict, s.Inner, s.TokenLayers, s.StateLayers, s.Tied, s.ScaleInput)
}

func (c Config) textV1() string {
	var o object
	o.add("architecture", c.Architecture)
	o.add("layers", c.Layers)
	o.add("hidden", c.Hidden)
	o.add("heads", c.Heads)
	o.add("kv_heads", c.KVHeads)
	o.add("head_dim", c.HeadDim)
	o.add("mlp", c.MLP)
	o.add("vocab", c.Vocab)
	o.add("context", c.Context)
	o.add("layer_norm", c.LayerNorm)
	o.add("norm_epsilon", c.NormEpsilon)
	o.add("gated_mlp", c.GatedMLP)
	o.add("qkv_bias", c.QKVBias)
	o.add("output_bias", c.OutputBias)
	o.add("mlp_bias", c.MLPBias)
	o.add("tied_embedding", c.TiedEmbedding)
	o.addIfSet("head_norm", c.HeadNorm)
	o.addIfSet("window", c.Window)
	o.addIfSet("full_layers", c.FullLayers)
	o.addIfSet("experts", c.Experts)
	o.addIfSet("active_experts", c.ActiveExperts)
	o.addIfSet("expert_mlp", c.ExpertMLP)
	o.addIfSet("normalize_routing", c.NormalizeRouting)
	o.addIfSet("dense_layers", c.DenseLayers)
	o.addIfSet("late_layers", c.LateLayers)
	o.addIfSet("late_group", c.LateGroup)
	o.add("rope_theta", c.RopeTheta)
	o.add("rope_scaling", json.RawMessage(c.RopeScaling.textV1()))
	o.addIfSet("rope_divisors", c.RopeDivisors)
	o.add("dtype", c.DType)
	o.addIfSet("types", c.Types)
	o.addIfSet("gated_attention", c.GatedAttention)
	o.addIfSet("recurrent_layers", c.RecurrentLayers)
	o.addIfSet("delta", json.RawMessage(c.Delta.textV1()))
	o.addIfSet("shared_mlp", c.SharedMLP)
	o.addIfSet("rotary_dim", c.RotaryDim)
	o.addIfSet("encoder", c.Encoder)
	o.addIfSet("token_types", c.TokenTypes)
	o.addIfSet("exact_gelu", c.ExactGELU)
	o.addIfSet("pooling", c.Pooling)
	o.addIfSet("labels", c.Labels)
	o.addIfSet("mtp", c.MTP)
	o.addIfSet("short_divisors", c.ShortDivisors)
	o.addIfSet("short_context", c.ShortContext)
	c.addVariantsV1(&o)
	return o.String()
}

func (c Config) addVariantsV1(o *object) {
	o.addIfSet("gating", c.Gating)
	o.addIfSet("post_norms", c.PostNorms)
	o.addIfSet("scaled_layers", c.ScaledLayers)
	o.addIfSet("embedding_scale", c.EmbeddingScale)
	o.addIfSet("logit_cap", c.LogitCap)
	o.addIfSet("layer_input", c.LayerInput)
	o.addIfSet("score_scale", c.ScoreScale)
	o.addIfSet("value_norm", c.ValueNorm)
	o.addIfSet("sinks", c.Sinks)
	o.addIfSet("borrowing_layers", c.BorrowingLayers)
	o.addIfSet("wide_mlp", c.WideMLP)
	o.addIfSet("expert_bias", c.ExpertBias)
	o.addIfSet("parallel_mlp", c.ParallelMLP)
	o.addIfSet("still_pairs", c.StillPairs)
	o.addIfSet("unrotated_layers", c.UnrotatedLayers)
	if c.Full != (FullAttention{}) {
		o.add("full", json.RawMessage(c.Full.textV1()))
	}
}

// HasVariants reports whether the model has any of the settings of Gemma, gpt-oss or SmolLM3, which the first release lacks.
func (c Config) HasVariants() bool {
	var o object
	c.addVariantsV1(&o)
	return len(o) > 0
}

func (f FullAttention) textV1() string {
	var o object
	o.add("kv_heads", f.KVHeads)
	o.add("head_dim", f.HeadDim)
	o.add("rope_theta", f.RopeTheta)
	o.add("rope_scaling", json.RawMessage(f.RopeScaling.textV1()))
	o.addIfSet("still_pairs", f.StillPairs)
	o.addIfSet("keys_as_values", f.KeysAsValues)
	return o.String()
}

func (d DeltaShape) textV1() string {
	var o object
	o.addIfSet("key_heads", d.KeyHeads)
	o.addIfSet("value_heads", d.ValueHeads)
	o.addIfSet("key_dim", d.KeyDim)
	o.addIfSet("value_dim", d.ValueDim)
	o.addIfSet("taps", d.Taps)
	o.addIfSet("tiled_output", d.TiledOutput)
	return o.String()
}

func (s RopeScaling) textV1() string {
	var o object
	o.add("factor", s.Factor)
	o.add("low_freq_factor", s.LowFreqFactor)
	o.add("high_freq_factor", s.HighFreqFactor)
	o.add("original_context", s.OriginalContext)
	o.addIfSet("fast_turns", s.FastTurns)
	o.addIfSet("slow_turns", s.SlowTurns)
	o.addIfSet("magnitude", s.Magnitude)
	o.addIfSet("unrounded", s.Unrounded)
	return o.String()
}

// object is a JSON object whose members keep the order in which they were added.
type object []string

func (o *object) add(key string, value any) { *o = append(*o, encode(key)+":"+encode(value)) }

func (o *object) addIfSet(key string, value any) {
	switch encode(value) {
	case "false", "0", "null", "[]", "{}", `""`:
	default:
		o.add(key, value)
	}
}

func (o object) String() string { return "{" + strings.Join(o, ",") + "}" }

// encode writes a float that JSON cannot hold, such as an infinity, in Go's own way.
func encode(value any) string {
	text, err := json.Marshal(value)
	if err != nil {
		return fmt.Sprintf("%q", fmt.Sprint(value))
	}
	return string(text)
}
