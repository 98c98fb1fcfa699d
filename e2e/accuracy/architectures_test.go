package accuracy

import (
	"context"
	"math"
	"path/filepath"
	"slices"
	"testing"

	"github.com/lockstep/lockstep/internal/arch"
	"github.com/lockstep/lockstep/internal/files/checkpoint"
	"github.com/lockstep/lockstep/internal/modeltest"
)

// The references come from tools/architecture_reference.py and hybrid_reference.py. Each mistake shows that its reference would catch it.
func TestEveryArchitectureScoresLikeTheReference(t *testing.T) {
	type config = arch.Config
	for name, mistakes := range map[string]map[string]func(*config){
		"tiny-qwen2": {
			"no bias":                 func(c *config) { c.QKVBias = false },
			"a window in every layer": func(c *config) { c.FullLayers = nil },
			"a rounded YaRN ramp":     func(c *config) { c.RopeScaling.Unrounded = false },
		},
		"tiny-qwen3": {
			"no norm on the heads": func(c *config) { c.HeadNorm = false },
			"no YaRN magnitude":    func(c *config) { c.RopeScaling.Magnitude = 1 },
		},
		"tiny-mistral": {"a window one too long": func(c *config) { c.Window++ }},
		"tiny-qwen3-moe": {
			"weights that do not add up to 1": func(c *config) { c.NormalizeRouting = false },
			"one expert too many":             func(c *config) { c.ActiveExperts++ },
		},
		"tiny-qwen3-moe-fused": {
			"weights that add up to 1": func(c *config) { c.NormalizeRouting = true },
			"no window":                func(c *config) { c.Window = 0 },
		},
		"tiny-swiftkv": {"keys from each layer's own input": func(c *config) { c.LateLayers = 0 }},
		"tiny-qwen3.5": {
			"an attention without its gate": func(c *config) { c.GatedAttention = false },
			"RoPE over the whole head":      func(c *config) { c.RotaryDim = 0 },
			"value heads in a GGUF's order": func(c *config) { c.Delta.TiledOutput = true },
		},
		"tiny-qwen3.5-moe": {
			"no shared expert": func(c *config) { c.SharedMLP = 0 },
			"no YaRN":          func(c *config) { c.RopeScaling = arch.RopeScaling{} },
		},
		"tiny-qwen3-next":  {"weights that do not add up to 1": func(c *config) { c.NormalizeRouting = false }},
		"tiny-qwen3.5-fp8": {"no norm on the heads": func(c *config) { c.HeadNorm = false }},
	} {
		t.Run(name, func(t *testing.T) {
			dir, r := filepath.Join("testdata", name), readReference(t, name)
			checkUnquantized(t, dir, r)
			weights, want := open(t, dir), r.Cases[0]
			for mistake, apply := range mistakes {
				wrong, mean := weights.Config(), 0.0
				apply(&wrong)
				for i, got := range newEngine(t, wrong, weights, "").score(want.Tokens) {
					mean += math.Abs(got-want.Logprobs[i]) / float64(len(want.Logprobs))
				}
				if t.Logf("%s: %.3f on average", mistake, mean); mean <= 0.005 {
					t.Errorf("%s would pass", mistake)
				}
			}
		})
	}
}

// The converter rounds each rate of decay in its own way, so the last bits may differ.
func TestARecurrentModelScoresTheSameAfterLlamaCppsConverter(t *testing.T) {
	for _, name := range []string{"tiny-qwen3.5", "tiny-qwen3.5-moe", "tiny-qwen3-next"} {
		t.Run(name, func(t *testing.T) {
			dir, r := filepath.Join("testdata", name), readReference(t, name)
			checkUnquantized(t, dir+".gguf", r)
			score := func(path string) []float64 {
				weights := open(t, path)
				return newEngine(t, weights.Config(), weights, "").score(r.Cases[0].Tokens)
			}
			want, largest := score(dir), 0.0
			for i, got := range score(dir + ".gguf") {
				largest = max(largest, math.Abs(got-want[i]))
			}
			if t.Logf("the GGUF's logprobs differ from the folder's by %g at most", largest); !(largest < 1e-4) {
				t.Error("want under 0.0001")
			}
		})
	}
}

// copied makes a SwiftKV model of a Llama, as its training starts: with the plain layers' tensors.
type copied struct {
	checkpoint.Source
	earlyLayers int
}

func (c copied) Read(ctx context.Context, r arch.Region, buf []byte) (arch.DType, []byte, error) {
	if r.Tensor.Role == arch.LateNorm {
		r.Tensor = arch.Tensor{Role: arch.AttentionNorm, Layer: c.earlyLayers}
	}
	return c.Source.Read(ctx, r, buf)
}

func TestSwiftKVWithOneCopiedLayerGivesTheOriginalsBits(t *testing.T) {
	weights, cases := open(t, modeltest.SmolLM(t)), readReference(t, "smollm").Cases
	tokens := cases[slices.IndexFunc(cases, func(c referenceCase) bool { return len(c.Tokens) >= 40 })].Tokens[:40]
	score := func(late int) []float64 {
		config := weights.Config()
		config.LateLayers = late
		return newEngine(t, config, copied{weights, config.EarlyLayers()}, "").score(tokens)
	}
	if original := score(0); !slices.Equal(score(1), original) {
		t.Error("one late layer changes the logprobs")
	} else if slices.Equal(score(2), original) {
		t.Error("two late layers change nothing")
	}
}
