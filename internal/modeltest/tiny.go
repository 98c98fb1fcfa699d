package modeltest

import (
	"cmp"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/lockstep/lockstep/internal/arch"
	"github.com/lockstep/lockstep/internal/files/checkpoint"
)

// Shape describes a tiny Llama. A zero field takes the default beside it.
type Shape struct {
	Layers  int        // 4
	Heads   int        // 9
	KVHeads int        // 3 where that divides Heads, else Heads
	HeadDim int        // 32
	Hidden  int        // 96
	MLP     int        // 512
	Vocab   int        // 512; at least 259, for the bytes and the special tokens
	Context int        // 4096
	DType   arch.DType // BF16
	Shards  int        // 1
	Untied  bool       // the head is a matrix of its own
	Biases  bool       // every projection has one
	// Either makes it another architecture.
	LateLayers int // SwiftKV with this many
	Experts    int // Qwen3-MoE with this many, two for each token
	// Window makes it Qwen3 with a sliding window of so many tokens, in all layers but the FullLayers.
	Window     int
	FullLayers []int
	// Hybrid makes it Qwen3.5, with experts if it has any. Every fourth layer attends, and the others are recurrent.
	Hybrid bool
	Delta  arch.DeltaShape // 2 key heads and 6 value heads, all of 32, and 4 taps
	MTP    bool            // a hybrid in one shard has an MTP head
	// Family is the model_type gemma4_text or gpt_oss. Tiny then writes no weights, so serve it with --load-format dummy.
	Family string
}

func (s Shape) config() map[string]any {
	heads := cmp.Or(s.Heads, 9)
	if s.KVHeads == 0 && heads%3 == 0 {
		s.KVHeads = 3
	}
	config := map[string]any{
		"architectures": []string{"LlamaForCausalLM"}, "model_type": "llama",
		"num_hidden_layers": cmp.Or(s.Layers, 4), "num_attention_heads": heads, "num_key_value_heads": cmp.Or(s.KVHeads, heads),
		"head_dim": cmp.Or(s.HeadDim, 32), "hidden_size": cmp.Or(s.Hidden, 96), "intermediate_size": cmp.Or(s.MLP, 512),
		"vocab_size": cmp.Or(s.Vocab, 512), "max_position_embeddings": cmp.Or(s.Context, 4096),
		"dtype":               cmp.Or(map[arch.DType]string{arch.F32: "float32", arch.F16: "float16"}[s.DType], "bfloat16"),
		"tie_word_embeddings": !s.Untied, "attention_bias": s.Biases, "mlp_bias": s.Biases,
		"rms_norm_eps": 1e-5, "rope_theta": 10000, "bos_token_id": TinyBOS, "eos_token_id": TinyEOS,
	}
	switch {
	case s.Family != "":
		maps.Copy(config, s.familyConfig())
	case s.Hybrid:
		maps.Copy(config, s.hybridConfig())
	case s.Window > 0:
		kinds := slices.Repeat([]string{"sliding_attention"}, cmp.Or(s.Layers, 4))
		for _, layer := range s.FullLayers {
			kinds[layer] = "full_attention"
		}
		maps.Copy(config, map[string]any{
			"architectures": []string{"Qwen3ForCausalLM"}, "model_type": "qwen3",
			"use_sliding_window": true, "sliding_window": s.Window, "layer_types": kinds,
		})
	case s.LateLayers > 0:
		maps.Copy(config, map[string]any{
			"architectures": []string{"LlamaSwiftKVForCausalLM"}, "model_type": "llama_swiftkv",
			"num_key_value_layers": cmp.Or(s.Layers, 4) - s.LateLayers,
		})
	case s.Experts > 0:
		maps.Copy(config, map[string]any{
			"architectures": []string{"Qwen3MoeForCausalLM"}, "model_type": "qwen3_moe",
			"num_experts": s.Experts, "num_experts_per_tok": 2, "moe_intermediate_size": 64, "norm_topk_prob": true,
		})
	}
	return config
}

// TinyConfig writes only the configuration, which is enough for --load-format dummy at any size.
func TinyConfig(t testing.TB, shape Shape) string {
	t.Helper()
	dir := t.TempDir()
	writeJSON(t, dir, checkpoint.ConfigFile, shape.config())
	return dir
}

// Tiny writes a small Llama into a new temporary folder. Its weights are checkpoint.Dummy's. Its tokenizer is
// byte-level BPE in which byte b is token b, and its chat template is ChatML.
func Tiny(t testing.TB, shape Shape) string {
	t.Helper()
	dir := TinyConfig(t, shape)
	writeJSON(t, dir, checkpoint.GenerationFile, map[string]any{"eos_token_id": TinyEOS})
	config, err := checkpoint.ReadConfig(dir)
	if err != nil {
		t.Fatal(err)
	}
	writeTokenizer(t, dir, config.Vocab)
	if shape.Family != "" {
		return dir
	}

	tensors := slices.DeleteFunc(config.Tensors(), func(tensor arch.Tensor) bool {
		return !startsStoredTensor(config, tensor)
	})
	if shape.Shards <= 1 {
		file := weightsFile(t, config, tensors)
		if shape.MTP {
			addMTP(t, file, config.MTPHead())
		}
		file.write(t, dir, checkpoint.WeightsFile)
		return dir
	}
	index := map[string]string{}
	for i := range shape.Shards {
		name := fmt.Sprintf("model-%05d-of-%05d.safetensors", i+1, shape.Shards)
		shard := tensors[i*len(tensors)/shape.Shards : (i+1)*len(tensors)/shape.Shards]
		weightsFile(t, config, shard).write(t, dir, name)
		for _, tensor := range shard {
			index[llamaName(config, tensor)] = name
		}
	}
	writeJSON(t, dir, checkpoint.IndexFile, map[string]any{"metadata": map[string]any{}, "weight_map": index})
	return dir
}

func llamaName(config arch.Config, tensor arch.Tensor) string {
	layer := fmt.Sprintf("model.layers.%d.", tensor.Layer)
	expert := fmt.Sprintf("%smlp.experts.%d.", layer, tensor.Expert)
	name := map[arch.Role]string{
		arch.Embedding: "model.embed_tokens", arch.FinalNorm: "model.norm", arch.Head: "lm_head",
		arch.AttentionNorm: layer + "input_layernorm", arch.MLPNorm: layer + "post_attention_layernorm",
		arch.Query: layer + "self_attn.q_proj", arch.Key: layer + "self_attn.k_proj",
		arch.Value: layer + "self_attn.v_proj", arch.Output: layer + "self_attn.o_proj",
		arch.Gate: layer + "mlp.gate_proj", arch.Up: layer + "mlp.up_proj", arch.Down: layer + "mlp.down_proj",
		arch.QueryNorm: layer + "self_attn.q_norm", arch.KeyNorm: layer + "self_attn.k_norm",
		arch.Fusion: "model.fc", arch.TokenNorm: "model.pre_fc_norm_embedding", arch.StateNorm: "model.pre_fc_norm_hidden",
		arch.LateNorm: "model.norm_swiftkv", arch.Router: layer + "mlp.gate",
		arch.ExpertGate: expert + "gate_proj", arch.ExpertUp: expert + "up_proj", arch.ExpertDown: expert + "down_proj",
	}[tensor.Role]
	if name == "" {
		return layer + hybridNames[tensor.Role]
	}
	if tensor.Layer >= config.EarlyLayers() && slices.Contains([]arch.Role{arch.Query, arch.Key, arch.Value}, tensor.Role) {
		name += "_swiftkv"
	}
	if tensor.Bias {
		return name + ".bias"
	}
	return name + ".weight"
}

func dummyTensor(t testing.TB, config arch.Config, tensor arch.Tensor) (arch.DType, []byte) {
	t.Helper()
	dtype, elements, err := checkpoint.Dummy(config).Read(t.Context(), config.Whole(tensor), nil)
	if err != nil {
		t.Fatal(err)
	}
	return dtype, elements
}

func weightsFile(t testing.TB, config arch.Config, tensors []arch.Tensor) *safetensors {
	t.Helper()
	file := new(safetensors)
	for _, tensor := range tensors {
		dtype, shape, elements := storedTensor(t, config, tensor, false)
		if config.GatedAttention {
			dtype, shape, elements = asTransformersHasIt(tensor, dtype, shape, elements)
		}
		file.add(llamaName(config, tensor), dtype, shape, elements)
	}
	return file
}

type safetensors struct {
	header map[string]any
	data   []byte
}

func (s *safetensors) add(name string, dtype arch.DType, shape []int, elements []byte) {
	if s.header == nil {
		s.header = map[string]any{"__metadata__": map[string]string{"format": "pt"}}
	}
	s.header[name] = map[string]any{"dtype": dtype, "shape": shape, "data_offsets": []int{len(s.data), len(s.data) + len(elements)}}
	s.data = append(s.data, elements...)
}

func (s *safetensors) write(t testing.TB, dir, name string) {
	t.Helper()
	text := marshal(t, s.header)
	for len(text)%8 != 0 {
		text = append(text, ' ')
	}
	writeFile(t, dir, name, slices.Concat(binary.LittleEndian.AppendUint64(nil, uint64(len(text))), text, s.data))
}

func marshal(t testing.TB, value any) []byte {
	t.Helper()
	text, err := json.Marshal(value)
	if err != nil {
		t.Fatal(err)
	}
	return text
}

func writeJSON(t testing.TB, dir, name string, value any) {
	t.Helper()
	writeFile(t, dir, name, marshal(t, value))
}

func writeFile(t testing.TB, dir, name string, content []byte) {
	t.Helper()
	if err := os.WriteFile(filepath.Join(dir, name), content, 0o644); err != nil {
		t.Fatal(err)
	}
}
