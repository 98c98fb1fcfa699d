package checkpoint

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/lockstep/lockstep/internal/arch"
	"github.com/lockstep/lockstep/internal/files/gguf"
	"github.com/lockstep/lockstep/internal/files/userfile"
)

// ConfigFile is the name of the file that describes a model's shape.
const ConfigFile = "config.json"

// architecture is how one family of checkpoints spells the decoder.
type architecture struct {
	class    string               // transformers' name for the model with its language head
	settings func() settings      // with transformers' defaults
	prefix   string               // on every tensor's name but the head's, unless the bare model was saved
	names    map[arch.Role]string // %d is the layer, %e the expert
	conv1D   bool                 // layer matrices are stored [inputs, outputs], with Q, K and V side by side in one

	otherClass  string // also accepted in config.json
	innerPrefix string // follows prefix where a vision tower lies beside the decoder
	// fusions has those of the names whose tensors hold several roles.
	fusions map[string]fusion
	// centeredNorms store each weight less one.
	centeredNorms bool
	// ownKeys are those of the foreignKeys that its settings read.
	ownKeys []string

	quantization *quantizationSettings // of the model at hand, if it has any
}

// bareRoles have names that do not end in "weight".
var bareRoles = []arch.Role{arch.DecayRate, arch.DecayBias, arch.Sinks, arch.LayerScale, arch.RouterNorm, arch.ExpertScales}

// fuse says that each of some stored tensors holds several roles.
func (a *architecture) fuse(fusions map[string]fusion) {
	a.fusions = fusions
	for name, f := range fusions {
		for _, role := range slices.Concat(f.parts...) {
			a.names[role] = name
		}
	}
}

// name is that of the stored tensor that holds t, without the prefix.
func (a architecture) name(c arch.Config, t arch.Tensor) string {
	t = movedNorm(c, c.Untie(t))
	name := strings.NewReplacer("%d", strconv.Itoa(t.Layer), "%e", strconv.Itoa(t.Expert)).Replace(a.names[t.Role])
	if t.Layer >= c.EarlyLayers() && (t.Role == arch.Query || t.Role == arch.Key || t.Role == arch.Value) {
		name += "_swiftkv"
	}
	switch {
	case t.Bias:
		return name + ".bias"
	case slices.Contains(bareRoles, t.Role):
		return name
	}
	return name + ".weight"
}

// settings is the part of config.json that belongs to one architecture.
type settings interface{ config() (arch.Config, error) }

// architectures is keyed by config.json's model_type.
var architectures = map[string]architecture{
	"llama":   likeLlama("LlamaForCausalLM", func() settings { return &plainLlamaSettings{llamaSettings: llamaDefaults(2048)} }),
	"mistral": likeLlama("MistralForCausalLM", func() settings { return &mistralSettings{llamaDefaults(131072), windowDefaults()} }),
	"qwen2":   likeLlama("Qwen2ForCausalLM", func() settings { return new(qwenDefaults(2, 0)) }),
	"qwen3":   likeLlama("Qwen3ForCausalLM", func() settings { return new(qwenDefaults(3, 128)) }),
	"qwen3_moe": likeLlama("Qwen3MoeForCausalLM", func() settings {
		return &qwenMoESettings{qwenSettings: qwenDefaults(3, 0), Experts: 128, Active: 8, ExpertMLP: 768, SparseStep: 1}
	}),
	"qwen3_next":       hybrid("Qwen3NextForCausalLM", qwen3Next),
	"qwen3_5":          qwen35Family("Qwen3_5", qwen35, true),
	"qwen3_5_text":     qwen35Family("Qwen3_5", qwen35, false),
	"qwen3_5_moe":      qwen35Family("Qwen3_5Moe", qwen35MoE, true),
	"qwen3_5_moe_text": qwen35Family("Qwen3_5Moe", qwen35MoE, false),
	"llama_swiftkv": likeLlama("LlamaSwiftKVForCausalLM", func() settings {
		return &swiftKVSettings{llamaSettings: llamaDefaults(2048), Group: 1}
	}),
	"gemma3":              gemma("Gemma3", "gemma3", true),
	"gemma3_text":         gemma("Gemma3", "gemma3", false),
	"gemma4":              gemma("Gemma4", "gemma4", true),
	"gemma4_text":         gemma("Gemma4", "gemma4", false),
	"gemma4_unified":      gemma("Gemma4Unified", "gemma4_unified", true),
	"gemma4_unified_text": gemma("Gemma4Unified", "gemma4_unified", false),
	"gpt_oss":             gptOss(),
	"phi3":                phi(),
	"smollm3":             smolLM3(),
	"bert":                bertArchitecture,
	"gpt2": {
		class: "GPT2LMHeadModel", prefix: "transformer.", conv1D: true,
		settings: func() settings {
			return &gpt2Settings{
				Layers: 12, Hidden: 768, Heads: 12, Vocab: 50257, Context: 1024,
				Epsilon: 1e-5, Activation: "gelu_new", Scaled: true, Tied: true,
			}
		},
		names: map[arch.Role]string{
			arch.Embedding: "wte", arch.Positions: "wpe", arch.FinalNorm: "ln_f", arch.Head: "lm_head", arch.Classifier: "score",
			arch.AttentionNorm: "h.%d.ln_1", arch.MLPNorm: "h.%d.ln_2",
			arch.Query: "h.%d.attn.c_attn", arch.Key: "h.%d.attn.c_attn", arch.Value: "h.%d.attn.c_attn", arch.Output: "h.%d.attn.c_proj",
			arch.Up: "h.%d.mlp.c_fc", arch.Down: "h.%d.mlp.c_proj",
		},
	},
}

func likeLlama(class string, defaults func() settings) architecture {
	return architecture{class: class, prefix: "model.", settings: defaults, names: map[arch.Role]string{
		arch.Embedding: "embed_tokens", arch.LateNorm: "norm_swiftkv", arch.FinalNorm: "norm", arch.Head: "lm_head", arch.Classifier: "score",
		arch.AttentionNorm: "layers.%d.input_layernorm", arch.MLPNorm: "layers.%d.post_attention_layernorm",
		arch.Query: "layers.%d.self_attn.q_proj", arch.Key: "layers.%d.self_attn.k_proj",
		arch.Value: "layers.%d.self_attn.v_proj", arch.Output: "layers.%d.self_attn.o_proj",
		arch.QueryNorm: "layers.%d.self_attn.q_norm", arch.KeyNorm: "layers.%d.self_attn.k_norm",
		arch.Gate: "layers.%d.mlp.gate_proj", arch.Up: "layers.%d.mlp.up_proj", arch.Down: "layers.%d.mlp.down_proj",
		arch.Router: "layers.%d.mlp.gate", arch.ExpertGate: "layers.%d.mlp.experts.%e.gate_proj",
		arch.ExpertUp: "layers.%d.mlp.experts.%e.up_proj", arch.ExpertDown: "layers.%d.mlp.experts.%e.down_proj",
	}}
}

// identity is the part of config.json that every architecture spells alike.
type identity struct {
	ModelType    string                `json:"model_type"`
	Classes      []string              `json:"architectures"`
	DType        string                `json:"dtype"`
	TorchDType   string                `json:"torch_dtype"`
	Quantization *quantizationSettings `json:"quantization_config"`
	Text         struct {
		DType string `json:"dtype"`
	} `json:"text_config"`
	labels
}

// ReadConfig reads a GGUF model's headers or a folder's config.json, and refuses a model that the decoder would not
// compute faithfully. The types and TiedEmbedding are what config.json claims; Open corrects them from the weights.
func ReadConfig(model string) (arch.Config, error) {
	if gguf.IsFile(model) {
		return readGGUFConfig(model)
	}
	config, _, err := readConfig(model)
	return config, err
}

func readConfig(dir string) (arch.Config, architecture, error) {
	path := filepath.Join(dir, ConfigFile)
	var id identity
	if err := userfile.ReadJSON(path, &id); errors.Is(err, fs.ErrNotExist) {
		return arch.Config{}, architecture{}, fmt.Errorf("%s has no %s: give the folder that holds a model's %[2]s and weights", dir, ConfigFile)
	} else if err != nil {
		return arch.Config{}, architecture{}, err
	}
	top := id.takeHead()
	family, err := id.architecture()
	if err != nil {
		return arch.Config{}, family, fmt.Errorf("%s: %w", path, err)
	}
	settings := family.settings()
	if err := userfile.ReadJSON(path, settings); err != nil {
		return arch.Config{}, family, err
	}
	var keys configKeys
	if err := userfile.ReadJSON(path, &keys); err != nil {
		return arch.Config{}, family, err
	}
	config, err := settings.config()
	if err == nil {
		err = cmp.Or(keys.check(family), top.apply(&config, id.labels))
	}
	if err != nil {
		return arch.Config{}, family, fmt.Errorf("%s: %w", path, err)
	}
	config.Architecture = family.class
	config.DType = cmp.Or(map[string]arch.DType{"float16": arch.F16, "bfloat16": arch.BF16}[cmp.Or(id.DType, id.TorchDType, id.Text.DType)], arch.F32)
	id.Quantization.claimTypes(&config, family)
	return config, family, nil
}

const useUnquantized = "use the model's unquantized checkpoint with --quantization, or one in fp8, four-bit integers or GGUF"

func (id identity) architecture() (architecture, error) {
	var supported []string
	for _, modelType := range slices.Sorted(maps.Keys(architectures)) {
		family := architectures[modelType]
		supported = append(supported, family.class)
		// The first Llama conversions spell the class LLaMAForCausalLM.
		named := slices.ContainsFunc(id.Classes, func(class string) bool { return strings.EqualFold(class, family.class) })
		alike := family.otherClass != "" && slices.Contains(id.Classes, family.otherClass)
		if matches := id.ModelType == modelType && (named || alike || len(id.Classes) == 0) || id.ModelType == "" && named; !matches {
			continue
		}
		family.quantization = id.Quantization
		if id.Quantization != nil && id.Quantization.Method == MXFP4Method && family.class == gptOssClass {
			return family, nil
		}
		return family, id.Quantization.check()
	}
	return architecture{}, fmt.Errorf("the architecture %q (model_type %q) is not supported: use a model of one of %s",
		strings.Join(id.Classes, ", "), id.ModelType, strings.Join(supported, ", "))
}

// The limits are far above any real model's sizes, and keep a model's bytes within 64 bits.
const (
	maxSize    = 1 << 24
	maxLayers  = 1 << 10
	maxHeads   = 1 << 10
	maxHeadDim = 1 << 12
)

func checkSize(field string, value, limit int) error {
	if value < 1 || value > limit {
		return fmt.Errorf("%s is missing or out of range (%d): set it to the model's value, from 1 to %d", field, value, limit)
	}
	return nil
}

func checkPositive(field string, value float64) error {
	if value <= 0 {
		return fmt.Errorf("%s is missing or out of range (%v): set it to the model's value, above 0", field, value)
	}
	return nil
}

func unsupported(field string, value any, supported string) error {
	return fmt.Errorf("%s %#v is not supported: use a model with %s", field, value, supported)
}
