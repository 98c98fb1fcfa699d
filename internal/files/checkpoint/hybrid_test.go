package checkpoint_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/lockstep/lockstep/internal/arch"
	"github.com/lockstep/lockstep/internal/files/checkpoint"
	"github.com/lockstep/lockstep/internal/modeltest"
)

var smallHybrid = modeltest.Shape{
	Hybrid: true, Heads: 2, KVHeads: 1, Hidden: 32, MLP: 32, Vocab: 260, DType: arch.F32, Delta: arch.DeltaShape{KeyDim: 16},
}

func TestAHybridModelGivesBackWhatWasWritten(t *testing.T) {
	for _, experts := range []int{0, 3} {
		shape := smallHybrid
		shape.Experts = experts
		wantDummyWeights(t, open(t, modeltest.Tiny(t, shape)))
		shape.Hidden, shape.Delta.ValueDim = 256, 128
		file := open(t, modeltest.TinyGGUF(t, shape, modeltest.GGUF{Types: []arch.DType{arch.Q4_K, arch.Q6_K, arch.Q8_0}, Parts: 2}))
		wantDummyWeights(t, file)
		if c := file.Config(); !slices.Equal(c.RecurrentLayers, []int{0, 1, 2}) || !c.Delta.TiledOutput || c.RotaryDim != 8 {
			t.Errorf("got %+v", c)
		}
	}
}

// Qwen3-Next's first GGUF files keep transformers' order: each key head's query and key, and then its values and gates.
func TestARecurrentLayersProjectionsMayBeInterleavedByKeyHead(t *testing.T) {
	shape := smallHybrid
	shape.Delta.ValueHeads = 2 // so that the order of the value heads is the same in every format
	wantDummyWeights(t, open(t, modeltest.TinyGGUF(t, shape, modeltest.GGUF{Edit: func(f *ggufFile) {
		heads, gates := f.Tensor("blk.0.attn_qkv.weight"), f.Tensor("blk.0.attn_gate.weight")
		const keys, values = 16 * 32 * 4, 32 * 32 * 4
		var data []byte
		for i := range 2 {
			data = slices.Concat(data, heads.Data[i*keys:][:keys], heads.Data[(2+i)*keys:][:keys],
				heads.Data[4*keys+i*values:][:values], gates.Data[i*values:][:values])
		}
		*heads = modeltest.GGUFTensor{Name: "blk.0.ssm_in.weight", Type: "F32", Shape: []int{192, 32}, Data: data}
		f.Tensors = slices.DeleteFunc(f.Tensors, func(t modeltest.GGUFTensor) bool { return t.Name == "blk.0.attn_gate.weight" })
	}})))
}

func TestAHybridGGUFIsRefusedFromItsHeader(t *testing.T) {
	for want, keys := range map[string]map[string]any{
		"qwen35.ssm.conv_kernel is missing or out of range (5": {"qwen35.ssm.conv_kernel": uint32(5)},
		"ssm.group_count 4 is not supported":                   {"qwen35.ssm.group_count": uint32(4)},
		"ssm.inner_size 100 is not supported":                  {"qwen35.ssm.inner_size": uint32(100)},
		"rope.dimension_count 7 is not supported":              {"qwen35.rope.dimension_count": uint32(7)},
		"an entry for each layer":                              {"qwen35.attention.recurrent_layers": []bool{true}},
		"Hadamard":                                             {"prism.hadamard.version": uint32(1)},
		"nextn_predict_layers is missing or out of range":      {"qwen35.nextn_predict_layers": uint32(4)},
		`lacks the tensor "blk.3.attn_gate.weight"`:            {"qwen35.attention.recurrent_layers": []bool{true, true, true, true}},
	} {
		_, err := checkpoint.Open(modeltest.TinyGGUF(t, smallHybrid, modeltest.GGUF{Edit: withKeys(keys)}))
		wantError(t, err, want)
	}
}

func wrapped(more string) string {
	return fmt.Sprintf(`{"architectures": ["Qwen3_5MoeForConditionalGeneration"], "model_type": "qwen3_5_moe", "vision_config": {"depth": 27},
		"text_config": {"num_hidden_layers": 60, "hidden_size": 4096, "num_attention_heads": 32, "num_key_value_heads": 2, "vocab_size": 248320,
		"linear_num_value_heads": 64, "dtype": "bfloat16", "eos_token_id": 7 %s}}`, more)
}

func TestTheLargestQwen35HasThePublishedSizes(t *testing.T) {
	dir := write(t, t.TempDir(), "config.json", wrapped(""))
	s := arch.Spec{Config: must(checkpoint.ReadConfig(dir))}
	state, kv := fmt.Sprintf("%.1f", float64(s.Config.WholeStateBytes())/(1<<20)), s.WholePageBytes()/arch.PageTokens
	if state != "186.3" || kv != 30<<10 || s.Config.DType != arch.BF16 {
		t.Errorf("got a state of %s MiB, %d bytes of KV a token, and %s", state, kv, s.Config.DType)
	}
	if got := must(checkpoint.ReadGeneration(dir)).EOS; !slices.Equal(got, []int32{7}) {
		t.Errorf("got the end tokens %v", got)
	}
}

func TestAHybridConfigThatWouldBeComputedWronglyIsRefused(t *testing.T) {
	for want, more := range map[string]string{
		"must be a multiple of linear_num_key_heads": `"linear_num_key_heads": 24`,
		"linear_conv_kernel_dim is missing or out":   `"linear_conv_kernel_dim": 5`,
		"linear_key_head_dim is missing or out":      `"linear_key_head_dim": 512`,
		"partial_rotary_factor 1.5":                  `"rope_parameters": {"partial_rotary_factor": 1.5}`,
		"attention_bias true":                        `"attention_bias": true`,
		"attn_output_gate false":                     `"attn_output_gate": false`,
		`output_gate_type "sigmoid"`:                 `"output_gate_type": "sigmoid"`,
		"layer_types has 1 entries":                  `"layer_types": ["linear_attention"]`,
		`layer_types "sliding_attention"`:            `"num_hidden_layers": 1, "layer_types": ["sliding_attention"]`,
	} {
		_, err := checkpoint.ReadConfig(write(t, t.TempDir(), "config.json", wrapped(", "+more)))
		wantError(t, err, want)
	}
}

// Qwen's model cards give YaRN in this form.
func TestAnOverrideMayBeWithinTheTextConfig(t *testing.T) {
	c := must(checkpoint.ReadConfig(write(t, t.TempDir(), "config.json", wrapped(""))))
	const object = `{"text_config": {"rope_parameters": {"mrope_interleaved": true, "mrope_section": [11, 11, 10], "rope_type": "yarn",
		"rope_theta": 10000000, "partial_rotary_factor": 0.25, "factor": 4.0, "original_max_position_embeddings": 262144}}}`
	if got := must(checkpoint.Override(c, object)); got.Context != 1<<20 || got.RopeScaling.FastTurns == 0 || got.RotaryDim != 64 {
		t.Errorf("got %+v", got)
	}
	_, err := checkpoint.Override(c, strings.Replace(object, "0.25", "0.5", 1))
	wantError(t, err, "partial_rotary_factor cannot be overridden")
}
