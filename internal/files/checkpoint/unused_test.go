package checkpoint_test

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"math/rand/v2"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"testing"

	"github.com/lockstep/lockstep/internal/arch"
	"github.com/lockstep/lockstep/internal/files/checkpoint"
	"github.com/lockstep/lockstep/internal/modeltest"
)

// addTensor appends a vector of two F16 values, each of whose bytes is the given one.
func addTensor(t *testing.T, dir, name string, value byte) {
	file := must(os.ReadFile(filepath.Join(dir, checkpoint.WeightsFile)))
	end := 8 + binary.LittleEndian.Uint64(file)
	var header map[string]any
	if err := json.Unmarshal(file[8:end], &header); err != nil {
		t.Fatal(err)
	}
	data := file[end:]
	header[name] = map[string]any{"dtype": "F16", "shape": []int{2}, "data_offsets": []int{len(data), len(data) + 4}}
	text := must(json.Marshal(header))
	write(t, dir, checkpoint.WeightsFile, string(slices.Concat(binary.LittleEndian.AppendUint64(nil, uint64(len(text))), text, data, bytes.Repeat([]byte{value}, 4))))
}

func TestF2NoTensorIsDroppedInSilence(t *testing.T) {
	biased := modeltest.Tiny(t, modeltest.Shape{Layers: 2, Biases: true})
	want := open(t, biased).Config()
	replace(t, biased, checkpoint.ConfigFile, `"attention_bias":true`, `"bias":true`)
	if got := open(t, biased).Config(); !reflect.DeepEqual(got, want) {
		t.Errorf(`with "bias" the model is %+v, want %+v`, got, want)
	}
	replace(t, biased, checkpoint.ConfigFile, `"bias":true`, `"bias":false`)
	_, err := checkpoint.Open(biased)
	wantError(t, err, `"model.layers.0.self_attn.k_proj.bias" has no place`)

	longer := modeltest.Tiny(t, modeltest.Shape{Layers: 3})
	replace(t, longer, checkpoint.ConfigFile, `"num_hidden_layers":3`, `"num_hidden_layers":2`)
	_, err = checkpoint.Open(longer)
	wantError(t, err, `"model.layers.2.input_layernorm.weight" has no place in the LlamaForCausalLM of 2 layers`)

	for name, isHarmless := range map[string]bool{
		"model.layers.0.self_attn.rotary_emb.inv_freq": true, "model.layers.0.self_attn.k_scale": true, "vision_tower.patch.weight": true,
		"model.layers.0.mlp.up_proj.input_scale": true, "model.layers.0.self_attn.q_norm.weight": false, "lm_head.bias": false,
		"model.layers.0.mlp.up_proj.lora_A.weight": false, "model.layers.7.mlp.up_proj.weight_scale": false,
	} {
		dir := modeltest.Tiny(t, modeltest.Shape{Layers: 1})
		addTensor(t, dir, "model.layers.0.mlp.up_proj.bias", 0)
		addTensor(t, dir, name, 1)
		if isHarmless {
			open(t, dir)
		} else {
			_, err := checkpoint.Open(dir)
			wantError(t, err, name)
		}
	}
}

func TestAKeyThatAsksForOtherResultsIsRefusedByName(t *testing.T) {
	for want, config := range map[string]string{
		"attn_logit_softcapping is 50":      kin("gemma3_text", `, "attn_logit_softcapping": 50`),
		"final_logit_softcapping is 30":     llama(`, "final_logit_softcapping": 30`),
		"is_causal is false":                kin("qwen3", `, "is_causal": false`),
		"logit_scale is 0.5":                llama(`, "logit_scale": 0.5`),
		`layer_types "sliding_attention"`:   llama(`, "layer_types": ["sliding_attention", "full_attention"]`),
		"use_bidirectional_attention is":    `{"model_type": "gemma4", "text_config": {"use_bidirectional_attention": "all"}}`,
		`hidden_activation "relu"`:          kin("gemma3_text", `, "hidden_activation": "relu"`),
		"swiglu_limit 5":                    kin("gpt_oss", `, "num_key_value_heads": 4, "swiglu_limit": 5`),
		`per_layer_config's key "skip"`:     `{"model_type": "gemma4_text", "per_layer_config": {"5": {"skip": ["mlp"]}}}`,
		"per_layer_config's layer 5":        `{"model_type": "gemma4_text", "per_layer_config": {"5": {"head_dim": 64}}}`,
		"vocab_size_per_layer_input 262144": `{"model_type": "gemma4_text", "vocab_size": 100}`,
		"short_factor and long_factor":      kin("phi3", `, "rope_scaling": {"type": "longrope", "long_factor": [1]}`),
	} {
		_, err := checkpoint.ReadConfig(write(t, t.TempDir(), checkpoint.ConfigFile, config))
		wantError(t, err, want)
	}
	neutral := llama(`, "is_causal": true, "logit_scale": 1, "attn_logit_softcapping": null, "unsloth_fixed": true, "per_layer_config": {}`)
	must(checkpoint.ReadConfig(write(t, t.TempDir(), checkpoint.ConfigFile, neutral)))
}

// The first Gemma 3 models leave most keys to transformers' defaults, and spell RoPE in its older way.
func TestGemma3AsItWasFirstPublished(t *testing.T) {
	c := must(checkpoint.ReadConfig(write(t, t.TempDir(), checkpoint.ConfigFile, `{"model_type": "gemma3",
		"architectures": ["Gemma3ForConditionalGeneration"], "text_config": {"model_type": "gemma3_text", "hidden_size": 2560,
		"intermediate_size": 10240, "num_hidden_layers": 34, "rope_scaling": {"factor": 8.0, "rope_type": "linear"}, "sliding_window": 1024}}`)))
	full := arch.FullAttention{KVHeads: 4, HeadDim: 256, RopeTheta: 1e6, RopeScaling: arch.RopeScaling{Factor: 8}}
	if c.Full != full || c.RopeTheta != 1e4 || c.RopeScaling.Factor != 0 || !slices.Equal(c.FullLayers, []int{5, 11, 17, 23, 29}) || checkpoint.LinearContext(c) != 131072 {
		t.Errorf("got %+v", c)
	}
	stretched := must(checkpoint.Override(c, `{"rope_scaling": {"rope_type": "linear", "factor": 16}, "max_position_embeddings": 262144}`))
	if stretched.Full.RopeScaling.Factor != 16 || stretched.RopeScaling.Factor != 0 || stretched.Context != 262144 {
		t.Errorf("an override gives %+v", stretched)
	}
}

func TestAnyRegionOfGptOssIsThatOfItsGGUF(t *testing.T) {
	r := rand.New(rand.NewPCG(1, 0))
	for _, name := range []string{"tiny-gpt-oss", "tiny-gpt-oss-mxfp4"} {
		dir := filepath.Join("../../../e2e/accuracy/testdata", name)
		folder, converted := open(t, dir), open(t, dir+".gguf")
		for _, tensor := range folder.Config().Tensors() {
			if !tensor.Role.OfExpert() || tensor.Bias {
				continue
			}
			region := randomRegion(r, folder.Config().Whole(tensor))
			if !bytes.Equal(read(t, folder, region), read(t, converted, region)) {
				t.Fatalf("%s: %+v differs", name, region)
			}
		}
	}
}

func TestGenerationKeysThatAreNotAppliedAreNamed(t *testing.T) {
	dir := write(t, t.TempDir(), checkpoint.GenerationFile, `{"suppress_tokens": [5], "bad_words_ids": [], "num_beams": 4, "do_sample": true}`)
	if got := must(checkpoint.ReadGeneration(dir)).Unused; !slices.Equal(got, []string{"num_beams", "suppress_tokens"}) {
		t.Errorf("got %q", got)
	}
}
