package accuracy

import (
	"encoding/json"
	"maps"
	"math"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/lockstep/lockstep/internal/arch"
	"github.com/lockstep/lockstep/internal/engine/sample"
	"github.com/lockstep/lockstep/internal/files/checkpoint"
	"github.com/lockstep/lockstep/internal/modeltest"
	"github.com/lockstep/lockstep/internal/testsize"
	"github.com/lockstep/lockstep/internal/text/chat"
	"github.com/lockstep/lockstep/internal/text/tokenizer"
	"github.com/lockstep/lockstep/internal/wire"
)

// prompt is a text, or a chat.
type prompt struct {
	Name, Text          string
	Messages            json.RawMessage
	AddGenerationPrompt bool `json:"add_generation_prompt"`
}

// reference is what transformers makes of the prompts with one model.
type reference struct {
	Version int
	Config  map[string]any // overrides the model's config.json
	Cases   []referenceCase
}

type referenceCase struct {
	Name, Rendered string
	Tokens         []int32
	Logprobs       []float64 // of Tokens[1:], as far as the context reaches
}

func readReference(t *testing.T, name string) (r reference) {
	t.Helper()
	if readJSON(t, filepath.Join("testdata", name+".json"), &r); r.Version != 1 || len(r.Cases) == 0 {
		t.Fatalf("%s has version %d and %d cases: run tools/reference.py", name, r.Version, len(r.Cases))
	}
	return r
}

var hubModels = map[string]func(testing.TB) string{"smollm": modeltest.SmolLM, "gpt2": modeltest.GPT2}

func TestTokensAndTemplatesEqualTheReference(t *testing.T) {
	var prompts []prompt
	readJSON(t, "testdata/prompts.json", &prompts)
	for name, folder := range hubModels {
		t.Run(name, func(t *testing.T) {
			dir := folder(t)
			vocabulary, err := tokenizer.Load(dir)
			check(t, err)
			for _, want := range readReference(t, name).Cases {
				p := prompts[slices.IndexFunc(prompts, func(p prompt) bool { return p.Name == want.Name })]
				if p.Messages != nil {
					template, err := chat.Load(dir)
					check(t, err)
					p.Text, err = template.Render(t.Context(), chat.Input{Messages: p.Messages, AddGenerationPrompt: p.AddGenerationPrompt})
					if p.Text != want.Rendered {
						t.Errorf("%s: rendered %q and %v, want %q", p.Name, p.Text, err, want.Rendered)
					}
				}
				if got := vocabulary.Encode(p.Text, p.Messages == nil); !slices.Equal(got, want.Tokens) {
					t.Errorf("%s: got the tokens %v, want %v", p.Name, got, want.Tokens)
				}
			}
		})
	}
}

// distance is how far our logprobs are from the reference's, over all of its tokens.
type distance struct {
	largest, mean    float64
	perplexityChange float64 // as a fraction of the reference's
}

func measure(t *testing.T, dir, quantization string, r reference) distance {
	return measureSpec(t, dir, arch.Spec{Quantization: quantization}, r)
}

// measureSpec takes from the spec only its precisions.
func measureSpec(t *testing.T, dir string, spec arch.Spec, r reference) (d distance) {
	weights := open(t, dir)
	spec.Config = weights.Config()
	spec.Pages = maxTokens / arch.PageTokens
	e := loadEngine(t, spec, weights)
	var count, ours, theirs float64
	var worst string
	for _, c := range r.Cases {
		for i, got := range e.score(c.Tokens[:len(c.Logprobs)+1]) {
			gap := math.Abs(got - c.Logprobs[i])
			if gap > d.largest {
				d.largest, worst = gap, c.Name
			}
			d.mean, ours, theirs, count = d.mean+gap, ours+got, theirs+c.Logprobs[i], count+1
		}
	}
	d.mean, d.perplexityChange = d.mean/count, math.Expm1((theirs-ours)/count)
	t.Logf("%.0f logprobs differ by %.5f on average and by %.5f at most (in %q); perplexity %.3f against %.3f (%+.2f%%)",
		count, d.mean, d.largest, worst, math.Exp(-ours/count), math.Exp(-theirs/count), 100*d.perplexityChange)
	return d
}

func checkUnquantized(t *testing.T, dir string, r reference) {
	if d := measure(t, dir, "", r); !(d.largest <= 0.05 && d.mean <= 0.005) {
		t.Error("want logprobs within 0.05, and within 0.005 on average")
	}
}

// abridged has every third case, and as much of each as reaches into a second chunk.
func abridged(whole reference) (r reference) {
	for cases := range slices.Chunk(whole.Cases, 3) {
		c := cases[0]
		c.Logprobs = c.Logprobs[:min(len(c.Logprobs), chunkTokens+arch.PageTokens)]
		r.Cases = append(r.Cases, c)
	}
	return r
}

func TestRealModelsScoreLikeTheReference(t *testing.T) {
	for name, folder := range hubModels {
		dir, whole := folder(t), readReference(t, name)
		r := testsize.Pick(abridged(whole), whole)
		t.Run(name+"/unquantized", func(t *testing.T) { checkUnquantized(t, dir, r) })
		// fp8 and four bits have no promised accuracy; their limits only catch a broken kernel.
		for quantization, limit := range map[string]float64{"q8_0": 0.01, "fp8": 0.02, "q4_0": 0.5} {
			t.Run(name+"/"+quantization, func(t *testing.T) {
				r := r
				if quantization == "q8_0" {
					r = whole // A few hundred tokens cannot measure a change of 1%.
				} else {
					testsize.OnlyLong(t, "tests of the kernels cover this type too")
				}
				if d := measure(t, dir, quantization, r); !(math.Abs(d.perplexityChange) <= limit) {
					t.Errorf("want perplexity within %v%%", 100*limit)
				}
			})
		}
	}
}

func TestScaledRoPEBiasesAndShardsScoreLikeTheReference(t *testing.T) {
	for _, name := range []string{"tiny-llama3", "tiny-linear"} {
		t.Run(name, func(t *testing.T) {
			dir, r := t.TempDir(), readReference(t, name)
			check(t, os.CopyFS(dir, os.DirFS("testdata/tiny-llama")))
			path := filepath.Join(dir, checkpoint.ConfigFile)
			var config map[string]any
			readJSON(t, path, &config)
			maps.Copy(config, r.Config)
			text, err := json.Marshal(config)
			check(t, err)
			check(t, os.WriteFile(path, text, 0o644))
			checkUnquantized(t, dir, r)
		})
	}
}

// Output that loops would flatter speculation in a benchmark, and hide a lost page in a test.
func TestDummyWeightsGiveVariedGreedyOutput(t *testing.T) {
	for name, dir := range map[string]string{
		"tiny": modeltest.Tiny(t, modeltest.Shape{}), "smollm": modeltest.SmolLM(t), "gpt2": modeltest.GPT2(t),
	} {
		t.Run(name, func(t *testing.T) {
			const steps = 100
			config, err := checkpoint.ReadConfig(dir)
			check(t, err)
			e := newEngine(t, config, checkpoint.Dummy(config), "q8_0")
			token, distinct, sum := wire.Token{ID: 65}, map[int32]bool{}, 0.0
			for position := range steps {
				token = e.step(position, []int32{token.ID}, []sample.Row{{Params: &wire.Params{}, Given: sample.Draw}})[0]
				distinct[token.ID], sum = true, sum+float64(token.Logprob)
			}
			t.Logf("%d distinct tokens of %d, with a mean logprob of %.2f", len(distinct), steps, sum/steps)
			if len(distinct) < steps/2 || sum/steps < -6 || sum/steps > -0.5 {
				t.Error("want half of them distinct, and a likeliest token that is neither lost in the crowd nor certain")
			}
		})
	}
}
