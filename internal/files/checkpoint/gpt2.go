package checkpoint

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/lockstep/lockstep/internal/arch"
)

type gpt2Settings struct {
	Layers         int     `json:"n_layer"`
	Hidden         int     `json:"n_embd"`
	Heads          int     `json:"n_head"`
	MLP            int     `json:"n_inner"`
	Vocab          int     `json:"vocab_size"`
	Context        int     `json:"n_positions"`
	Epsilon        float32 `json:"layer_norm_epsilon"`
	Activation     string  `json:"activation_function"`
	Scaled         bool    `json:"scale_attn_weights"`
	ScaledByLayer  bool    `json:"scale_attn_by_inverse_layer_idx"`
	CrossAttention bool    `json:"add_cross_attention"`
	Tied           bool    `json:"tie_word_embeddings"`

	// transformers lets Llama's names for the sizes override GPT-2's own.
	LayersAlias  int `json:"num_hidden_layers"`
	HiddenAlias  int `json:"hidden_size"`
	HeadsAlias   int `json:"num_attention_heads"`
	ContextAlias int `json:"max_position_embeddings"`
}

// tanhGELUs are transformers' names for one function. Plain "gelu" is the erf form, which differs.
var tanhGELUs = []string{"gelu_new", "gelu_fast", "gelu_pytorch_tanh"}

func (s *gpt2Settings) config() (arch.Config, error) {
	hidden, heads := cmp.Or(s.HiddenAlias, s.Hidden), cmp.Or(s.HeadsAlias, s.Heads)
	c := arch.Config{
		Layers: cmp.Or(s.LayersAlias, s.Layers), Hidden: hidden, Heads: heads, KVHeads: heads, HeadDim: hidden / max(heads, 1),
		MLP: cmp.Or(s.MLP, 4*hidden), Vocab: s.Vocab, Context: cmp.Or(s.ContextAlias, s.Context),
		LayerNorm: true, NormEpsilon: s.Epsilon, QKVBias: true, OutputBias: true, MLPBias: true, TiedEmbedding: s.Tied,
	}
	switch err := cmp.Or(
		checkSize("n_layer", c.Layers, maxLayers), checkSize("n_embd", c.Hidden, maxSize),
		checkSize("n_head", c.Heads, maxHeads), checkSize("n_inner", c.MLP, maxSize),
		checkSize("vocab_size", c.Vocab, maxSize), checkSize("n_positions", c.Context, maxSize),
		checkPositive("layer_norm_epsilon", float64(c.NormEpsilon)),
	); {
	case err != nil:
		return c, err
	case hidden%heads != 0:
		return c, fmt.Errorf("n_embd (%d) must be a multiple of n_head (%d): correct one of them", hidden, heads)
	case !slices.Contains(tanhGELUs, s.Activation):
		return c, unsupported("activation_function", s.Activation, "gelu_new")
	case !s.Scaled:
		return c, unsupported("scale_attn_weights", false, "GPT-2's own attention scale")
	case s.ScaledByLayer:
		return c, unsupported("scale_attn_by_inverse_layer_idx", true, "GPT-2's own attention scale")
	case s.CrossAttention:
		return c, unsupported("add_cross_attention", true, "a decoder only")
	}
	return c, nil
}
