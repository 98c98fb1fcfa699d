package arch_test

import (
	"crypto/sha256"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/lockstep/lockstep/internal/arch"
	"github.com/lockstep/lockstep/internal/files/checkpoint"
	"github.com/lockstep/lockstep/internal/layout"
	"github.com/lockstep/lockstep/internal/modeltest"
)

// The golden files were written by the first release, whose identity was its Config as JSON and whose sizes came from
// its weight loader. They must never change: a different identity orphans every stored page of that family.

// published holds the keys of each family's config.json that differ from those in sizes.
var published = map[string]string{
	"dense": `"architectures": ["LlamaForCausalLM"]`,
	"bias":  `"architectures": ["Qwen2ForCausalLM"], "tie_word_embeddings": true, "rope_theta": 1e6`,
	"gpt2": `"architectures": ["GPT2LMHeadModel"], "n_layer": 4, "n_embd": 256, "n_head": 8, "n_positions": 1024,
		"dtype": "float32"`,
	"qk-norm": `"architectures": ["Qwen3ForCausalLM"], "head_dim": 48`,
	"window":  `"architectures": ["MistralForCausalLM"], "sliding_window": 128`,
	"some-windows": `"architectures": ["Qwen2ForCausalLM"], "use_sliding_window": true, "sliding_window": 64,
		"max_window_layers": 2`,
	"experts": `"architectures": ["Qwen3MoeForCausalLM"], "num_experts": 8, "num_experts_per_tok": 2,
		"moe_intermediate_size": 96, "norm_topk_prob": true, "mlp_only_layers": [1]`,
	"swiftkv":     `"architectures": ["LlamaSwiftKVForCausalLM"], "num_key_value_layers": 2, "key_value_group_size": 2`,
	"rope-linear": `"architectures": ["LlamaForCausalLM"], "rope_scaling": {"rope_type": "linear", "factor": 2.5}`,
	"rope-llama3": `"architectures": ["LlamaForCausalLM"], "rope_theta": 500000, "rope_scaling": {"rope_type": "llama3",
		"factor": 8, "low_freq_factor": 1, "high_freq_factor": 4, "original_max_position_embeddings": 1024}`,
	"rope-yarn": `"architectures": ["Qwen3ForCausalLM"], "rope_scaling": {"rope_type": "yarn", "factor": 4,
		"original_max_position_embeddings": 1024, "truncate": false}`,
	"fp8": `"architectures": ["LlamaForCausalLM"],
		"quantization_config": {"quant_method": "fp8", "weight_block_size": [128, 128]}`,
}

const sizes = `"num_hidden_layers": 4, "hidden_size": 256, "num_attention_heads": 8, "num_key_value_heads": 2,
	"intermediate_size": 704, "vocab_size": 1000, "max_position_embeddings": 4096, "dtype": "bfloat16"`

type family struct {
	digest string
	config arch.Config
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func families(t *testing.T) map[string]family {
	t.Setenv("XDG_CACHE_HOME", t.TempDir()) // The sums of files are remembered there.
	all := map[string]family{}
	for name, keys := range published {
		dir := t.TempDir()
		if err := os.WriteFile(filepath.Join(dir, "config.json"), []byte("{"+sizes+","+keys+"}"), 0o600); err != nil {
			t.Fatal(err)
		}
		all[name] = family{"dummy", must(checkpoint.ReadConfig(dir))}
	}
	mixed := []arch.DType{arch.Q4_K, arch.Q6_K, arch.Q8_0, arch.IQ4_XS, arch.F16}
	wide := modeltest.Shape{Layers: 2, Hidden: 256, Heads: 8}
	divisors := func(f *modeltest.GGUFFile) {
		twos := slices.Repeat([]byte{0, 0, 0, 0x40}, 16)
		f.Tensors = append(f.Tensors, modeltest.GGUFTensor{Name: "rope_freqs.weight", Type: "F32", Shape: []int{16}, Data: twos})
	}
	for name, path := range map[string]string{
		"safetensors":   modeltest.Tiny(t, modeltest.Shape{Shards: 2, Untied: true, Biases: true}),
		"gguf":          modeltest.TinyGGUF(t, wide, modeltest.GGUF{Types: mixed}),
		"gguf-divisors": modeltest.TinyGGUF(t, wide, modeltest.GGUF{Edit: divisors}),
		"gguf-experts":  modeltest.TinyGGUF(t, modeltest.Shape{Experts: 4}, modeltest.GGUF{Architecture: "qwen3moe", Types: mixed}),
	} {
		files := must(checkpoint.Open(path))
		all[name] = family{must(files.Files().Digest(t.Context(), checkpoint.Hashing{})), files.Config()}
		files.Close()
	}
	return all
}

func compareWithRelease(t *testing.T, name string, lines []string) {
	t.Helper()
	slices.Sort(lines)
	want := strings.Split(strings.TrimSpace(string(must(os.ReadFile(filepath.Join("testdata", name))))), "\n")
	if len(lines) != len(want) {
		t.Fatalf("got %d lines, and %s has %d", len(lines), name, len(want))
	}
	for i, line := range lines {
		if line != want[i] {
			t.Errorf("got  %s\nwant %s", line, want[i])
		}
	}
}

func TestIdentitiesAreThoseOfTheFirstRelease(t *testing.T) {
	var lines []string
	for name, f := range families(t) {
		for _, quantization := range []string{"", "q8_0"} {
			root := arch.IdentityV1(f.digest, f.config, quantization)
			draft := sha256.Sum256([]byte(arch.DraftIdentityV1(f.digest, f.config, quantization)))
			lines = append(lines, fmt.Sprintf("%s/%s %x as a draft model %.8x", name, quantization, root, draft))
		}
	}
	for _, name := range []string{"ibm", "lstm", "mlp", "rnn"} {
		files := must(checkpoint.OpenSpeculator("../../worker/internal/drafter/testdata/" + name))
		lines = append(lines, fmt.Sprintf("speculator-%s %s %d bytes", name, must(files.Files().Digest(t.Context(), checkpoint.Hashing{})), files.Config().WeightBytes()))
		files.Close()
	}
	compareWithRelease(t, "identities.golden", lines)
}

func TestSizesAreThoseOfTheFirstRelease(t *testing.T) {
	layouts := []layout.Layout{
		layout.Single(), {Stages: 2, Tensor: 1, Sequence: 1}, {Stages: 1, Tensor: 3, Sequence: 1},
		{Stages: 1, Tensor: 2, Sequence: 2},
	}
	var lines []string
	for name, f := range families(t) {
		for _, quantization := range []string{"", "q4_0", "fp8"} {
			line := name + "/" + quantization
			for _, l := range layouts {
				s := arch.Spec{Config: f.config, Quantization: quantization, Layout: l, Rank: l.Ranks() - 1}
				line += fmt.Sprintf(" %d+%d", s.WeightBytes(), s.PageBytes())
			}
			lines = append(lines, line)
		}
	}
	compareWithRelease(t, "sizes.golden", lines)
}

// If the identity left out a field, two different models would share their pages.
func TestEveryFieldOfConfigChangesTheIdentity(t *testing.T) {
	var config arch.Config
	seen := map[[32]byte]string{arch.IdentityV1("", config, ""): "nothing"}
	var visit func(v reflect.Value)
	visit = func(v reflect.Value) {
		for i := range v.NumField() {
			field := v.Field(i)
			if field.Kind() == reflect.Struct {
				visit(field)
				continue
			}
			setToNonZero(field)
			seen[arch.IdentityV1("", config, "")] += v.Type().Field(i).Name + " "
			field.SetZero()
		}
	}
	visit(reflect.ValueOf(&config).Elem())
	for names := range maps.Values(seen) {
		if len(strings.Fields(names)) > 1 || strings.HasPrefix(names, "nothing") && names != "nothing" {
			t.Errorf("these give the same identity: %s", names)
		}
	}
}

func setToNonZero(v reflect.Value) {
	switch v.Kind() {
	case reflect.Bool:
		v.SetBool(true)
	case reflect.String:
		v.SetString("x")
	case reflect.Slice:
		v.Set(reflect.MakeSlice(v.Type(), 1, 1))
	case reflect.Map:
		v.Set(reflect.MakeMap(v.Type()))
		v.SetMapIndex(reflect.Zero(v.Type().Key()), reflect.Zero(v.Type().Elem()))
	default:
		v.Set(reflect.ValueOf(1).Convert(v.Type()))
	}
}
