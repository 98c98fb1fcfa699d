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

// The references come from tools/architecture_reference.py, hybrid_reference.py and family_reference.py.
// Each mistake shows that its reference would catch it.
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
		"tiny-qwen3-next": {"weights that do not add up to 1": func(c *config) { c.NormalizeRouting = false }},
		"tiny-gemma3": {
			"SiLU":               func(c *config) { c.Gating = arch.SwiGLU },
			"no scaling of RoPE": func(c *config) { c.Full.RopeScaling.Factor = 0 },
		},
		"tiny-gemma3-tower": {"the usual scale of scores": func(c *config) { c.ScoreScale = 0 }},
		"tiny-gemma4": {
			"no norm on the values": func(c *config) { c.ValueNorm = false },
			"RoPE on every pair":    func(c *config) { c.Full.StillPairs = 0 },
			"no cap on the logits":  func(c *config) { c.LogitCap = 0 },
			"no scale for a layer":  func(c *config) { c.ScaledLayers = false },
		},
		"tiny-gemma4-moe":     {"one expert too few": func(c *config) { c.ActiveExperts-- }},
		"tiny-gemma4-e":       {"no input for each layer": func(c *config) { c.LayerInput = 0 }},
		"tiny-gemma4-unified": {"a window one too long": func(c *config) { c.Window++ }},
		"tiny-gpt-oss": {
			"no sinks":             func(c *config) { c.Sinks = false },
			"no biases on experts": func(c *config) { c.ExpertBias = false },
			"a rounded YaRN ramp":  func(c *config) { c.RopeScaling.Unrounded = false },
		},
		"tiny-phi3":        {"no window": func(c *config) { c.Window = 0 }},
		"tiny-smollm3":     {"RoPE in every layer": func(c *config) { c.UnrotatedLayers = nil }},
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
func TestAModelScoresTheSameAfterLlamaCppsConverter(t *testing.T) {
	for _, name := range []string{
		"tiny-qwen3.5", "tiny-qwen3.5-moe", "tiny-qwen3-next", "tiny-gemma3", "tiny-gemma4", "tiny-gemma4-moe", "tiny-gemma4-e",
		"tiny-gpt-oss", "tiny-phi3", "tiny-smollm3",
	} {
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

func TestGGUFsOfTheFamiliesScoreAsInLlamaCpp(t *testing.T) {
	for _, family := range []string{"gemma3", "gemma4", "gemma4-moe", "gemma4-e", "gpt-oss", "gpt-oss-mxfp4", "phi3", "phi4-mini", "smollm3"} {
		name := "tiny-" + family + ".gguf"
		weights, want := open(t, filepath.Join("testdata", name)), readReference(t, name).Cases[0]
		// llama.cpp departs from transformers in these two.
		config := weights.Config()
		config.RopeScaling.Unrounded = false
		if family == "phi3" {
			config.Window = 0
		}
		mean, bound := 0.0, 0.005
		for i, got := range newEngine(t, config, weights, "").score(want.Tokens) {
			mean += math.Abs(got-want.Logprobs[i]) / float64(len(want.Logprobs))
		}
		if config.DType.Quantized() {
			bound = 0.02
		}
		if t.Logf("%s: %.5f on average", family, mean); !(mean <= bound) {
			t.Errorf("want at most %v", bound)
		}
	}
}

// Integer weights have their inputs rounded to 8 bits, so the bound is that of other quantized types.
func TestMXFP4ExpertsKeepTheirSizeAndScoreLikeTheReference(t *testing.T) {
	const name = "tiny-gpt-oss-mxfp4"
	r, dir := readReference(t, name), filepath.Join("testdata", name)
	var scores [][]float64
	for _, path := range []string{dir, dir + ".gguf"} {
		weights := open(t, path)
		spec := arch.Spec{Config: weights.Config()}
		if held := spec.HeldType(arch.Tensor{Role: arch.ExpertUp}); held != arch.MXFP4 {
			t.Errorf("%s: the experts are held as %s", path, held)
		}
		if d := measure(t, path, "", r); !(d.largest <= 0.1 && d.mean <= 0.02) {
			t.Errorf("%s: want logprobs within 0.1, and within 0.02 on average", path)
		}
		scores = append(scores, newEngine(t, weights.Config(), weights, "").score(r.Cases[0].Tokens))
	}
	if !slices.Equal(scores[0], scores[1]) {
		t.Error("the folder and the GGUF file give different logprobs")
	}
}

// transformers chooses the divisors by the length of the sequence. A server must choose once, by its context.
func TestLongRoPEFollowsTheContext(t *testing.T) {
	const dir = "testdata/tiny-phi4-mini"
	for _, path := range []string{dir, dir + ".gguf"} {
		weights := open(t, path)
		for _, want := range readReference(t, filepath.Base(dir)).Cases {
			for i, got := range newEngine(t, weights.Config().ForContext(len(want.Tokens)), weights, "").score(want.Tokens) {
				if !(math.Abs(got-want.Logprobs[i]) < 0.005) {
					t.Fatalf("%s, %s: logprob %d is %v, want %v", path, want.Name, i, got, want.Logprobs[i])
				}
			}
		}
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
