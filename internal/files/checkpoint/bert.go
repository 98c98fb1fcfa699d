package checkpoint

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/lockstep/lockstep/internal/arch"
)

// bertArchitecture names the norms as transformers does, by the part that they follow. See movedNorm.
var bertArchitecture = architecture{
	class: "BertModel", prefix: "bert.", ownKeys: []string{"is_causal"},
	settings: func() settings {
		return &bertSettings{
			Layers: 12, Hidden: 768, Heads: 12, MLP: 3072, Vocab: 30522, Context: 512, TokenTypes: 2,
			Epsilon: 1e-12, Activation: "gelu", Positions: "absolute",
		}
	},
	names: map[arch.Role]string{
		arch.Embedding: "embeddings.word_embeddings", arch.Positions: "embeddings.position_embeddings",
		arch.TokenTypes: "embeddings.token_type_embeddings", embeddingNorm: "embeddings.LayerNorm",
		arch.Query: "encoder.layer.%d.attention.self.query", arch.Key: "encoder.layer.%d.attention.self.key",
		arch.Value: "encoder.layer.%d.attention.self.value", arch.Output: "encoder.layer.%d.attention.output.dense",
		arch.Up: "encoder.layer.%d.intermediate.dense", arch.Down: "encoder.layer.%d.output.dense",
		afterAttentionNorm: "encoder.layer.%d.attention.output.LayerNorm", afterMLPNorm: "encoder.layer.%d.output.LayerNorm",
		arch.Pooler: "pooler.dense", arch.Classifier: "classifier",
	},
}

// These are an encoder's norms as its files know them.
const (
	embeddingNorm      arch.Role = "embedding_norm"
	afterAttentionNorm arch.Role = "after_attention_norm"
	afterMLPNorm       arch.Role = "after_mlp_norm"
)

// movedNorm finds an encoder's norm, which the model holds before a part, after the part before that one.
// It returns any other tensor as it is.
func movedNorm(c arch.Config, t arch.Tensor) arch.Tensor {
	switch {
	case !c.Encoder:
	case t.Role == arch.MLPNorm:
		t.Role = afterAttentionNorm
	case t.Role == arch.FinalNorm:
		t.Role, t.Layer = afterMLPNorm, c.Layers-1
	case t.Role == arch.AttentionNorm && t.Layer == 0:
		t.Role = embeddingNorm
	case t.Role == arch.AttentionNorm:
		t.Role, t.Layer = afterMLPNorm, t.Layer-1
	}
	return t
}

// oldNormNames replaces TensorFlow's names, which the first BERT checkpoints still have.
var oldNormNames = strings.NewReplacer("LayerNorm.gamma", "LayerNorm.weight", "LayerNorm.beta", "LayerNorm.bias")

type bertSettings struct {
	Layers         int     `json:"num_hidden_layers"`
	Hidden         int     `json:"hidden_size"`
	Heads          int     `json:"num_attention_heads"`
	MLP            int     `json:"intermediate_size"`
	Vocab          int     `json:"vocab_size"`
	Context        int     `json:"max_position_embeddings"`
	TokenTypes     int     `json:"type_vocab_size"`
	Epsilon        float32 `json:"layer_norm_eps"`
	Activation     string  `json:"hidden_act"`
	Positions      string  `json:"position_embedding_type"`
	IsDecoder      bool    `json:"is_decoder"`
	CrossAttention bool    `json:"add_cross_attention"`
}

const maxTokenTypes = 1 << 10

func (s *bertSettings) config() (arch.Config, error) {
	c := arch.Config{
		Layers: s.Layers, Hidden: s.Hidden, Heads: s.Heads, KVHeads: s.Heads, HeadDim: s.Hidden / max(s.Heads, 1),
		MLP: s.MLP, Vocab: s.Vocab, Context: s.Context, TokenTypes: s.TokenTypes, NormEpsilon: s.Epsilon,
		Encoder: true, Pooling: arch.PoolFirst, ExactGELU: s.Activation == "gelu",
		LayerNorm: true, QKVBias: true, OutputBias: true, MLPBias: true,
	}
	switch err := cmp.Or(
		checkSize("num_hidden_layers", c.Layers, maxLayers), checkSize("hidden_size", c.Hidden, maxSize),
		checkSize("num_attention_heads", c.Heads, maxHeads), checkSize("intermediate_size", c.MLP, maxSize),
		checkSize("vocab_size", c.Vocab, maxSize), checkSize("max_position_embeddings", c.Context, maxSize),
		checkSize("type_vocab_size", c.TokenTypes, maxTokenTypes), checkPositive("layer_norm_eps", float64(c.NormEpsilon)),
	); {
	case err != nil:
		return c, err
	case c.Hidden%c.Heads != 0:
		return c, fmt.Errorf("hidden_size (%d) must be a multiple of num_attention_heads (%d): correct one of them", c.Hidden, c.Heads)
	case !c.ExactGELU && !slices.Contains(tanhGELUs, s.Activation):
		return c, unsupported("hidden_act", s.Activation, "gelu or gelu_new")
	case s.Positions != "absolute":
		return c, unsupported("position_embedding_type", s.Positions, "absolute positions")
	case s.IsDecoder:
		return c, unsupported("is_decoder", true, "an encoder")
	case s.CrossAttention:
		return c, unsupported("add_cross_attention", true, "an encoder only")
	}
	return c, nil
}
