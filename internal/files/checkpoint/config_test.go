package checkpoint_test

import (
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"

	"github.com/lockstep/lockstep/internal/arch"
	"github.com/lockstep/lockstep/internal/files/checkpoint"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func write(t testing.TB, dir, name, content string) string {
	t.Helper()
	if err := os.WriteFile(filepath.Join(dir, name), []byte(content), 0o644); err != nil {
		t.Fatal(err)
	}
	return dir
}

func wantError(t *testing.T, err error, want string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), want) || strings.ContainsAny(err.Error(), "\r\n") {
		t.Errorf("got the error %v, want one line with %q", err, want)
	}
}

// llama is a config.json in which more fields override the ones before them.
func llama(more string) string {
	return `{"model_type": "llama", "architectures": ["LlamaForCausalLM"],
		"num_hidden_layers": 2, "hidden_size": 64, "num_attention_heads": 4, "intermediate_size": 96, "vocab_size": 100` + more + "}"
}

// kin is llama under another architecture's name.
func kin(modelType, more string) string {
	return llama(`, "architectures": null, "max_position_embeddings": 2048, "model_type": "` + modelType + `"` + more)
}

func TestReadConfig(t *testing.T) {
	type config = arch.Config
	const scaling = `"rope_type": "llama3", "factor": 32.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0, "original_max_position_embeddings": 8192`
	llama3 := func(c *config) {
		c.RopeTheta, c.RopeScaling = 500000, arch.RopeScaling{Factor: 32, LowFreqFactor: 1, HighFreqFactor: 4, OriginalContext: 8192}
	}
	for name, c := range map[string]struct {
		text   string
		change func(*config)
	}{
		"transformers' defaults": {llama(""), func(*config) {}},
		"nulls are defaults":     {llama(`, "head_dim": null, "rope_scaling": null, "num_key_value_heads": null, "quantization_config": null`), func(*config) {}},
		"a BOM and CRLF":         {"\ufeff" + strings.ReplaceAll(llama(""), "\n", "\r\n") + "\r\n\r\n", func(*config) {}},
		"UTF-16":                 {must(unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(llama(""))), func(*config) {}},
		"the old class name":     {llama(`, "architectures": ["LLaMAForCausalLM"], "model_type": ""`), func(*config) {}},
		"GQA and head_dim":       {llama(`, "num_key_value_heads": 2, "head_dim": 32`), func(c *config) { c.KVHeads, c.HeadDim = 2, 32 }},
		"tied":                   {llama(`, "tie_word_embeddings": true`), func(c *config) { c.TiedEmbedding = true }},
		"attention biases":       {llama(`, "attention_bias": true`), func(c *config) { c.QKVBias, c.OutputBias = true, true }},
		"MLP biases":             {llama(`, "mlp_bias": true`), func(c *config) { c.MLPBias = true }},
		"torch_dtype":            {llama(`, "torch_dtype": "bfloat16"`), func(c *config) { c.DType = arch.BF16 }},
		"dtype":                  {llama(`, "dtype": "float16"`), func(c *config) { c.DType = arch.F16 }},
		"rope_scaling":           {llama(`, "rope_theta": 5e5, "rope_scaling": {` + scaling + "}"), llama3},
		"rope_parameters":        {llama(`, "rope_parameters": {"rope_theta": 5e5, ` + scaling + "}"), llama3},
		"linear scaling":         {llama(`, "rope_scaling": {"type": "linear", "factor": 4}`), func(c *config) { c.RopeScaling.Factor = 4 }},
		"YaRN lengthens the context": {llama(`, "rope_scaling": {"type": "yarn", "factor": 4, "attention_factor": 1.5}`), func(c *config) {
			c.Context, c.RopeScaling = 8192, arch.RopeScaling{Factor: 4, OriginalContext: 2048, FastTurns: 32, SlowTurns: 1, Magnitude: 1.5}
		}},
		"Mistral's own window": {kin("mistral", ""), func(c *config) { c.Architecture, c.Window = "MistralForCausalLM", 4096 }},
		"Mistral without one":  {kin("mistral", `, "sliding_window": null`), func(c *config) { c.Architecture = "MistralForCausalLM" }},
		"Qwen2's unused window": {kin("qwen2", `, "sliding_window": 9, "max_window_layers": 0`), func(c *config) {
			c.Architecture, c.QKVBias = "Qwen2ForCausalLM", true
		}},
		"Qwen3's layer_types": {kin("qwen3", `, "use_sliding_window": true, "layer_types": ["sliding_attention", "full_attention"]`), func(c *config) {
			c.Architecture, c.HeadNorm, c.HeadDim, c.Window, c.FullLayers = "Qwen3ForCausalLM", true, 128, 4096, []int{1}
		}},
		"experts as the hub spells them": {kin("qwen3_moe", `, "num_experts": 16, "mlp_only_layers": [1]`), func(c *config) {
			c.Architecture, c.HeadNorm, c.Experts, c.ActiveExperts, c.ExpertMLP, c.DenseLayers = "Qwen3MoeForCausalLM", true, 16, 8, 768, []int{1}
		}},
		"SwiftKV that skips nothing": {kin("llama_swiftkv", ""), func(c *config) { c.Architecture, c.LateGroup = "LlamaSwiftKVForCausalLM", 1 }},
		"GPT-2": {`{"model_type": "gpt2", "n_layer": 2, "n_embd": 64, "n_head": 4, "n_inner": null, "vocab_size": 100}`, func(c *config) {
			c.Architecture, c.MLP, c.Context, c.NormEpsilon, c.RopeTheta = "GPT2LMHeadModel", 256, 1024, 1e-5, 0
			c.GatedMLP, c.LayerNorm, c.TiedEmbedding, c.QKVBias, c.OutputBias, c.MLPBias = false, true, true, true, true, true
		}},
	} {
		t.Run(name, func(t *testing.T) {
			want := config{
				Architecture: "LlamaForCausalLM", Layers: 2, Hidden: 64, Heads: 4, KVHeads: 4, HeadDim: 16, MLP: 96, Vocab: 100,
				Context: 2048, NormEpsilon: 1e-6, GatedMLP: true, RopeTheta: 10000, DType: arch.F32,
			}
			c.change(&want)
			if got, err := checkpoint.ReadConfig(write(t, t.TempDir(), "config.json", c.text)); !reflect.DeepEqual(got, want) || err != nil {
				t.Errorf("got %+v and %v,\nwant %+v", got, err, want)
			}
		})
	}
}

func TestReadConfigRefuses(t *testing.T) {
	for want, text := range map[string]string{
		"use a model of one of BertModel, Gemma3ForConditionalGeneration, Gemma3ForCausalLM, Gemma4ForConditionalGeneration": `{"model_type": "t5", "architectures": ["T5Model"]}`,
		`"LlamaForTokenClassification"`:                      llama(`, "architectures": ["LlamaForTokenClassification"]`),
		`already quantized ("hqq")`:                          llama(`, "quantization_config": {"quant_method": "hqq"}`),
		"beta_slow is missing or out of range":               llama(`, "rope_scaling": {"rope_type": "yarn", "factor": 4, "beta_slow": -1}`),
		`rope_type "dynamic" is not supported`:               llama(`, "rope_parameters": {"type": "dynamic", "factor": 4}`),
		"low_freq_factor is missing":                         llama(`, "rope_scaling": {"rope_type": "llama3", "factor": 4}`),
		`layer_types "linear_attention"`:                     kin("qwen3", `, "layer_types": ["linear_attention", "full_attention"]`),
		"layer_types has 1 entries for 2 layers":             kin("qwen2", `, "layer_types": ["full_attention"]`),
		"sliding_window is missing or out of range":          kin("mistral", `, "sliding_window": -1`),
		"num_experts_per_tok is missing or out of range":     kin("qwen3_moe", `, "num_experts": 4`),
		"decoder_sparse_step is missing":                     kin("qwen3_moe", `, "decoder_sparse_step": 0`),
		"num_key_value_layers is out of range (3)":           kin("llama_swiftkv", `, "num_key_value_layers": 3`),
		"key_value_group_size is missing":                    kin("llama_swiftkv", `, "key_value_group_size": 0`),
		"partial_rotary_factor 0.5":                          llama(`, "partial_rotary_factor": 0.5`),
		"rope_interleaved true":                              llama(`, "rope_interleaved": true`),
		`hidden_act "gelu"`:                                  llama(`, "hidden_act": "gelu"`),
		"head_dim 7":                                         llama(`, "head_dim": 7`),
		"a multiple of num_key_value_heads (3)":              llama(`, "num_key_value_heads": 3`),
		"num_attention_heads is missing or out of range (0)": llama(`, "num_attention_heads": 0`),
		"vocab_size is missing or out of range":              llama(`, "vocab_size": 999999999999`),
		"num_hidden_layers is missing":                       `{"model_type": "llama"}`,
		"hidden_size must be a whole number":                 llama(`, "hidden_size": "64"`),
		"not valid JSON at line 2":                           llama(","),
		"the content must be an object":                      "[]",
		"is empty":                                           "",
		"is a web page":                                      "\n<!DOCTYPE html><html>",
		`activation_function "gelu"`:                         `{"model_type": "gpt2", "activation_function": "gelu"}`,
		"scale_attn_weights false":                           `{"model_type": "gpt2", "scale_attn_weights": false}`,
		"scale_attn_by_inverse_layer_idx true":               `{"model_type": "gpt2", "scale_attn_by_inverse_layer_idx": true}`,
		"a multiple of n_head (7)":                           `{"model_type": "gpt2", "n_head": 7}`,
	} {
		_, err := checkpoint.ReadConfig(write(t, t.TempDir(), "config.json", text))
		wantError(t, err, want)
	}
	_, err := checkpoint.ReadConfig(t.TempDir())
	wantError(t, err, "has no config.json")
}

func TestReadGeneration(t *testing.T) {
	dir := write(t, t.TempDir(), "config.json", `{"eos_token_id": 2, "temperature": 9}`)
	if g := must(checkpoint.ReadGeneration(dir)); !slices.Equal(g.EOS, []int32{2}) || g.Temperature != nil {
		t.Errorf("without generation_config.json, got %+v", g)
	}
	write(t, dir, "generation_config.json", `{"eos_token_id": [7, 2, -1], "temperature": 0, "top_p": 0.9, "top_k": 20,
		"min_p": 0.1, "repetition_penalty": 1.5, "max_new_tokens": 64}`)
	g := must(checkpoint.ReadGeneration(dir))
	if got := fmt.Sprint(g.EOS, *g.Temperature, *g.TopP, *g.TopK, *g.MinP, *g.RepetitionPenalty, *g.MaxNewTokens); got != "[7 2] 0 0.9 20 0.1 1.5 64" {
		t.Errorf("got %s", got)
	}
	write(t, dir, "generation_config.json", `{"eos_token_id": null, "top_p": null}`)
	if g := must(checkpoint.ReadGeneration(dir)); !slices.Equal(g.EOS, []int32{2}) || g.TopP != nil {
		t.Errorf("with nulls, got %+v", g)
	}
	for want, text := range map[string]string{
		"top_p must be above 0":           `{"top_p": 1.5}`,
		"temperature must be a number":    `{"temperature": "hot"}`,
		"eos_token_id must be a token id": `{"eos_token_id": "</s>"}`,
	} {
		_, err := checkpoint.ReadGeneration(write(t, dir, "generation_config.json", text))
		wantError(t, err, want)
	}
}
