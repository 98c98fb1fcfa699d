package model

import (
	"flag"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/lockstep/lockstep/internal/arch"
	"github.com/lockstep/lockstep/internal/engine/cpu"
	"github.com/lockstep/lockstep/internal/fault"
	"github.com/lockstep/lockstep/internal/files/checkpoint"
	"github.com/lockstep/lockstep/internal/host"
	"github.com/lockstep/lockstep/internal/layout"
)

var profiled = flag.String("model", "", "the folder or GGUF file for BenchmarkProfile")

// profiledStep is one size of step, with its durations.
type profiledStep struct {
	sequences, tokens int
	watch             stopwatch
	took              []time.Duration
}

const (
	profiledSequences = 16
	profiledContext   = 128
	profiledPrompt    = 512
	profiledDrafts    = 7
)

// run has a prompt start at zero. Any other chunk has logits for all its tokens, as a draft does.
func (s *profiledStep) run(b *testing.B, m *Model, seed int) {
	batch := &Batch{}
	for i := range s.sequences {
		chunk := Chunk{
			Tokens: randomTokens(m.spec.Config, uint64(seed*profiledSequences+i), s.tokens),
			Pages:  pageRun(i*profiledPrompt/arch.PageTokens, profiledPrompt), State: int32(i), Logits: 1,
		}
		if s.tokens < profiledPrompt {
			chunk.Start, chunk.Drafts, chunk.Logits = profiledContext, s.tokens-1, s.tokens
		}
		batch.Chunks = append(batch.Chunks, chunk)
	}
	s.took = append(s.took, s.watch.step(b, m, batch, s.sequences*batch.Chunks[0].Logits))
}

// touched is the memory of the weights that one token meets.
func touched(s arch.Spec) int64 {
	c := &s.Config
	c.Experts = c.ActiveExperts
	if c.TiedEmbedding {
		return s.WeightBytes()
	}
	return s.WeightBytes() - arch.MatrixBytes(c.TypeOf(arch.Tensor{Role: arch.Embedding}), c.Vocab, first(c.Hidden))
}

// multiplyAdds counts a step's products with weights.
func (s *profiledStep) multiplyAdds(spec arch.Spec) float64 {
	c := &spec.Config
	c.DType, c.Types = arch.F32, nil
	head := int64(c.Vocab * c.Hidden)
	rows := s.sequences * s.tokens
	if s.tokens == profiledPrompt {
		rows = 1
	}
	return float64(int64(s.sequences*s.tokens)*(touched(spec)/4-head) + int64(rows)*head)
}

func median(durations []time.Duration) time.Duration {
	return slices.Sorted(slices.Values(durations))[len(durations)/2]
}

// memoryReader reads a value of each cache line of more memory than any cache holds.
type memoryReader struct {
	pool  *cpu.Pool
	words []uint64
	sums  []uint64
	took  []time.Duration
}

func (r *memoryReader) run() {
	// A task reads four streams at once, because fewer leave a core's bandwidth unused.
	const streamWords, lineWords = 8 << 10, 8
	start := time.Now()
	r.pool.For(len(r.words)/(4*streamWords), func(task, thread int) {
		words, sum := r.words[task*4*streamWords:][:4*streamWords], uint64(0)
		for i := 0; i < streamWords; i += lineWords {
			sum += words[i] + words[streamWords+i] + words[2*streamWords+i] + words[3*streamWords+i]
		}
		r.sums[thread] += sum
	})
	r.took = append(r.took, time.Since(start))
}

// BenchmarkProfile prints where the steps of a model spend their time. All sizes take turns with each other and with a
// plain read of memory, so that they meet the same machine.
func BenchmarkProfile(b *testing.B) {
	if *profiled == "" {
		b.Skip("name a model with -model")
	}
	files := must(checkpoint.Open(*profiled))
	defer files.Close()
	spec := arch.Spec{Config: files.Config(), Layout: layout.Single(), Pages: profiledSequences * profiledPrompt / arch.PageTokens}
	if spec.Config.IsRecurrent() {
		spec.States, spec.StateDrafts = profiledSequences, profiledDrafts
	}
	pool := cpu.NewPool(host.DefaultThreads())
	defer pool.Close()
	m := must(Load(b.Context(), spec, files, cpu.NewDevice(pool), pool))
	defer m.Close()
	fillPages(b, m, 0)
	reader := &memoryReader{pool: pool, words: slices.Repeat([]uint64{1}, 128<<20), sums: make([]uint64, pool.Threads())}

	steps := []*profiledStep{{sequences: profiledSequences, tokens: 1}}
	for _, tokens := range []int{1, 2, 3, 4, 5, 6, 1 + profiledDrafts} {
		steps = append(steps, &profiledStep{sequences: 1, tokens: tokens})
	}
	prefill := &profiledStep{sequences: 1, tokens: profiledPrompt}
	for round := 0; b.Loop(); round++ {
		for _, s := range steps {
			s.run(b, m, round)
			if s == steps[1] {
				reader.run()
			}
		}
		if round%8 == 0 {
			prefill.run(b, m, round)
		}
	}

	decode := median(steps[1].took)
	for _, s := range append(steps, prefill) {
		took := median(s.took)
		fmt.Printf("%2d x %3d: %7.1f ms, %6.2f steps of one, %3.0f GMAC/s;%s\n", s.sequences, s.tokens,
			took.Seconds()*1e3, took.Seconds()/decode.Seconds(), s.multiplyAdds(spec)/float64(took), s.watch.shares())
	}
	bytes := touched(spec) + spec.Config.WholeStateBytes() + profiledContext/arch.PageTokens*spec.PageBytes()
	b.ReportMetric(float64(bytes)/float64(decode), "decode-GB/s")
	b.ReportMetric(float64(8*len(reader.words))/float64(median(reader.took)), "read-GB/s")
}

func (w *stopwatch) shares() (text string) {
	var total time.Duration
	for _, spent := range w.spent {
		total += spent
	}
	for phase, spent := range w.spent {
		if 100*spent > total {
			text += fmt.Sprintf(" %s %.0f%%", fault.Phase(phase), 100*spent.Seconds()/total.Seconds())
		}
	}
	return text
}
