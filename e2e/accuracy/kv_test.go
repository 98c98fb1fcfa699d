package accuracy

import (
	"flag"
	"fmt"
	"math"
	"os"
	"slices"
	"testing"
	"time"

	"github.com/lockstep/lockstep/internal/arch"
	"github.com/lockstep/lockstep/internal/engine/sample"
	"github.com/lockstep/lockstep/internal/modeltest"
	"github.com/lockstep/lockstep/internal/text/tokenizer"
)

var (
	benchModel  = flag.String("model", "", "the folder or GGUF file for the benchmarks of the KV's formats (default: SmolLM2-135M)")
	benchText   = flag.String("text", "../../docs/architecture.md", "the file whose perplexity is measured")
	benchTokens = flag.Int("tokens", 2048, "the most tokens of that file")
)

func TestInt8KVScoresLikeTheReference(t *testing.T) {
	d := measureSpec(t, modeltest.SmolLM(t), arch.Spec{KVFormat: arch.Int8KV}, readReference(t, "smollm"))
	if !(math.Abs(d.perplexityChange) <= 0.005 && d.mean <= 0.03) {
		t.Error("want perplexity within 0.5%, and logprobs within 0.03 on average")
	}
}

func benchModelPath(b *testing.B) string {
	if *benchModel != "" {
		return *benchModel
	}
	return modeltest.SmolLM(b)
}

// bothFormats loads a model with float16 KV and with int8, each with room for so many tokens.
func bothFormats(b *testing.B, tokens int) (plain, quantized *engine) {
	weights := open(b, benchModelPath(b))
	spec := arch.Spec{Config: weights.Config(), Pages: arch.PagesFor(tokens)}
	plain = loadEngine(b, spec, weights)
	spec.KVFormat = arch.Int8KV
	return plain, loadEngine(b, spec, weights)
}

// BenchmarkKVPerplexity scores one text, as one sequence, in both formats.
func BenchmarkKVPerplexity(b *testing.B) {
	text, err := os.ReadFile(*benchText)
	check(b, err)
	vocabulary, err := tokenizer.Load(benchModelPath(b))
	check(b, err)
	tokens := vocabulary.Encode(string(text), true)
	tokens = tokens[:min(len(tokens), *benchTokens)]
	plain, quantized := bothFormats(b, len(tokens))
	for b.Loop() {
		exact, rounded := plain.score(tokens), quantized.score(tokens)
		var exactSum, roundedSum, gaps float64
		for i := range exact {
			exactSum += exact[i]
			roundedSum += rounded[i]
			gaps += math.Abs(exact[i] - rounded[i])
		}
		count := float64(len(exact))
		b.ReportMetric(count, "tokens")
		b.ReportMetric(math.Exp(-exactSum/count), "float16-perplexity")
		b.ReportMetric(math.Exp(-roundedSum/count), "int8-perplexity")
		b.ReportMetric(100*math.Expm1((exactSum-roundedSum)/count), "change-%")
		b.ReportMetric(gaps/count, "mean-logprob-gap")
	}
}

// BenchmarkKVSpeed runs a step in each format by turns, and reports the medians.
func BenchmarkKVSpeed(b *testing.B) {
	plain, quantized := bothFormats(b, 8192)
	plain.fillPages()
	quantized.fillPages()
	for _, s := range []struct{ tokens, context int }{{1, 100}, {1, 2000}, {1, 8000}, {4, 8000}, {128, 0}, {128, 7872}} {
		b.Run(fmt.Sprintf("%d_at_%d", s.tokens, s.context), func(b *testing.B) {
			var seconds [2][]float64
			for b.Loop() {
				for i, e := range []*engine{plain, quantized} {
					start := time.Now()
					e.step(s.context, someTokens(s.tokens), []sample.Row{{Given: 0}})
					seconds[i] = append(seconds[i], time.Since(start).Seconds())
				}
			}
			b.ReportMetric(float64(s.tokens)/median(seconds[0]), "float16-tokens/s")
			b.ReportMetric(float64(s.tokens)/median(seconds[1]), "int8-tokens/s")
			b.ReportMetric(median(seconds[0])/median(seconds[1]), "speedup")
		})
	}
}

// fillPages copies one computed page to all the others, which takes far less time than a long prompt.
func (e *engine) fillPages() {
	e.step(0, someTokens(arch.PageTokens), nil)
	first, err := e.model.ExportPage(nil, 0, 0)
	check(e.t, err)
	for _, page := range e.pages {
		check(e.t, e.model.ImportPage(page, 0, first))
	}
}

func someTokens(count int) []int32 {
	tokens := make([]int32, count)
	for i := range tokens {
		tokens[i] = int32(100 + i)
	}
	return tokens
}

func median(values []float64) float64 { return slices.Sorted(slices.Values(values))[len(values)/2] }
