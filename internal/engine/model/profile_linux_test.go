package model

import (
	"flag"
	"fmt"
	"slices"
	"testing"
	"time"

	"golang.org/x/sys/unix"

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
	profiledPrompt    = 512
	profiledDrafts    = 7
)

// contextOf is where a short chunk starts. A recurrent state can start only at zero or where it stands.
func contextOf(spec arch.Spec) int {
	if spec.Config.IsRecurrent() {
		return 0
	}
	return 128
}

// run has a prompt start at zero. Any other chunk has logits for all its tokens, as a draft does.
func (s *profiledStep) run(b *testing.B, m *Model, seed int) {
	batch := &Batch{}
	for i := range s.sequences {
		chunk := Chunk{
			Tokens: randomTokens(m.spec.Config, uint64(seed*profiledSequences+i), s.tokens),
			Pages:  pageRun(i*profiledPrompt/arch.PageTokens, profiledPrompt), State: int32(i), Logits: 1,
		}
		if s.tokens < profiledPrompt {
			chunk.Start, chunk.Drafts, chunk.Logits = contextOf(m.spec), s.tokens-1, s.tokens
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
	pool   *cpu.Pool
	memory []byte
	sums   []byte
	took   []time.Duration
}

// newMemoryReader uses huge pages, as weights do.
func newMemoryReader(b *testing.B, pool *cpu.Pool) *memoryReader {
	memory := must(unix.Mmap(-1, 0, 1<<30, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANON))
	b.Cleanup(func() { _ = unix.Munmap(memory) })
	must(0, unix.Madvise(memory, unix.MADV_HUGEPAGE))
	// Pages that were never written would all be the system's one page of zeros.
	clear(memory)
	return &memoryReader{pool: pool, memory: memory, sums: make([]byte, pool.Threads())}
}

func (r *memoryReader) run() {
	// A task reads four streams at once, because fewer leave a core's bandwidth unused.
	const stream, cacheLine = 64 << 10, 64
	start := time.Now()
	r.pool.For(len(r.memory)/(4*stream), func(task, thread int) {
		bytes, sum := r.memory[task*4*stream:][:4*stream], byte(0)
		for i := 0; i < stream; i += cacheLine {
			sum += bytes[i] + bytes[stream+i] + bytes[2*stream+i] + bytes[3*stream+i]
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
	reader := newMemoryReader(b, pool)

	steps := []*profiledStep{{sequences: profiledSequences, tokens: 1}}
	for _, tokens := range []int{1, 2, 3, 4, 5, 6, 1 + profiledDrafts} {
		steps = append(steps, &profiledStep{sequences: 1, tokens: tokens})
	}
	prefill := &profiledStep{sequences: 1, tokens: profiledPrompt}
	new(profiledStep{sequences: 1, tokens: profiledPrompt}).run(b, m, 0) // This grows the buffers.
	for round := 0; b.Loop(); round++ {
		for _, s := range steps {
			s.run(b, m, round)
			if s == steps[1] {
				reader.run()
			}
		}
		if round%3 == 0 {
			prefill.run(b, m, round)
		}
	}

	decode := median(steps[1].took)
	for _, s := range append(steps, prefill) {
		took := median(s.took)
		fmt.Printf("%2d x %3d: %7.1f ms, %6.2f steps of one, %3.0f GMAC/s;%s\n", s.sequences, s.tokens,
			took.Seconds()*1e3, took.Seconds()/decode.Seconds(), s.multiplyAdds(spec)/float64(took), s.watch.shares())
	}
	bytes := touched(spec) + spec.Config.WholeStateBytes() + int64(contextOf(spec)/arch.PageTokens)*spec.PageBytes()
	b.ReportMetric(float64(bytes)/float64(decode), "decode-GB/s")
	b.ReportMetric(float64(len(reader.memory))/float64(median(reader.took)), "read-GB/s")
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
