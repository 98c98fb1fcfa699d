package checkpoint

import (
	"errors"

	"github.com/lockstep/lockstep/internal/arch"
	"github.com/lockstep/lockstep/internal/files/gguf"
)

// ggufPoolingNames are the tensors that only a model with pooling has.
var ggufPoolingNames = map[arch.Role]string{
	arch.TokenTypes: "token_types", arch.Pooler: "cls", arch.Classifier: "cls.output",
	embeddingNorm: "token_embd_norm", afterAttentionNorm: "attn_output_norm", afterMLPNorm: "layer_output_norm",
}

// ggufPooling is empty where a file names none. A reranker's, which llama.cpp calls rank, follows from its architecture.
func ggufPooling(h *gguf.Header) (arch.Pooling, error) {
	key := h.Text("general.architecture") + ".pooling_type"
	kinds := []arch.Pooling{"", arch.PoolMean, arch.PoolFirst, arch.PoolLast, ""}
	kind := h.Int(key, 0)
	if kind < 0 || kind >= len(kinds) {
		return "", unsupported(key, kind, "mean, cls, last or rank pooling")
	}
	return kinds[kind], nil
}

// encoderConfig completes the config of a BERT.
func (k *ggufKeys) encoderConfig(c arch.Config) (arch.Config, error) {
	c.Encoder, c.Pooling, c.LayerNorm, c.GatedMLP, c.ExactGELU = true, arch.PoolFirst, true, false, true
	c.NormEpsilon = float32(k.positive("attention.layer_norm_epsilon", 0))
	k.require(!k.Bool(k.prefix+"attention.causal", false), "attention.causal", true, "an encoder's attention")
	return c, k.err
}

// findEncoderTensors adds to an encoder's config what only its tensors say.
func (m *ggufModel) findEncoderTensors() error {
	rows := func(role arch.Role) int {
		if s, ok := m.stored[GGUFName(arch.Tensor{Role: role})]; ok && len(s.Shape) == 2 {
			return int(min(s.Shape[0], maxSize))
		} else if ok {
			return 1
		}
		return 0
	}
	c := &m.config
	c.TiedEmbedding, c.TokenTypes, c.Labels = false, rows(arch.TokenTypes), rows(arch.Classifier)
	if c.Labels > 0 && rows(arch.Pooler) == 0 {
		return errors.New("it has a reranker's classifier but not its pooler, which llama.cpp's converter drops, " +
			"so its scores would be wrong: serve the model's safetensors")
	}
	return nil
}
