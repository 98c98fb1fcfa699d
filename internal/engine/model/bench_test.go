package model

import (
	"fmt"
	"testing"
	"time"

	"github.com/lockstep/lockstep/internal/arch"
	"github.com/lockstep/lockstep/internal/engine/cpu"
	"github.com/lockstep/lockstep/internal/fault"
	"github.com/lockstep/lockstep/internal/files/checkpoint"
	"github.com/lockstep/lockstep/internal/host"
	"github.com/lockstep/lockstep/internal/layout"
	"github.com/lockstep/lockstep/internal/modeltest"
)

// The shapes of SmolLM2-135M and Llama-3.2-1B.
var (
	shape135M = arch.Config{
		Layers: 30, Hidden: 576, Heads: 9, KVHeads: 3, HeadDim: 64, MLP: 1536, Vocab: 49152, Context: 8192,
		NormEpsilon: 1e-5, GatedMLP: true, TiedEmbedding: true, RopeTheta: 100000, DType: arch.BF16,
	}
	shape1B = arch.Config{
		Layers: 16, Hidden: 2048, Heads: 32, KVHeads: 8, HeadDim: 64, MLP: 8192, Vocab: 128256, Context: 131072,
		NormEpsilon: 1e-5, GatedMLP: true, TiedEmbedding: true, RopeTheta: 500000, DType: arch.BF16,
	}
)

// steps are the benchmarks' batches. Those of up to 16 tokens want logits for each, as a draft does.
var steps = []struct{ sequences, tokens, context int }{
	{1, 1, 64}, {1, 4, 64}, {1, 8, 64}, {1, 16, 64}, {1, 64, 0}, {1, 512, 0}, {1, 1, 4000}, {1, 512, 3500}, {64, 1, 60},
}

func forEachForm(b *testing.B, run func(b *testing.B, quantization string)) {
	for _, quantization := range arch.Quantizations() {
		b.Run(quantization, func(b *testing.B) { run(b, quantization) })
	}
	b.Run("bf16", func(b *testing.B) { run(b, "") })
}

// benchmarkSteps times one rank, with exchanges that take no time.
func benchmarkSteps(b *testing.B, config arch.Config, l layout.Layout, threads int) {
	forEachForm(b, func(b *testing.B, quantization string) {
		m := load(b, arch.Spec{Config: config, Quantization: quantization, Layout: l, Pages: 256}, checkpoint.Dummy(config), threads)
		// Pages that were never written would all be the system's one page of zeros, and always in cache.
		fillPages(b, m, 0)
		for _, s := range steps {
			batch, rows := &Batch{}, 0
			for i := range s.sequences {
				chunk := Chunk{Tokens: randomTokens(config, uint64(i), s.tokens), Start: s.context, Pages: pageRun(4*i, s.context+s.tokens), Logits: 1}
				if s.tokens <= 16 {
					chunk.Logits = s.tokens
				}
				batch.Chunks, rows = append(batch.Chunks, chunk), rows+chunk.Logits
			}
			b.Run(fmt.Sprintf("%dx%d_at_%d", s.sequences, s.tokens, s.context), func(b *testing.B) {
				best, watch := time.Hour, &stopwatch{}
				for b.Loop() {
					best = min(best, watch.step(b, m, batch, rows))
				}
				watch.report(b)
				reportRates(b, m.spec, batch, rows, best)
				b.ReportMetric(best.Seconds()*1e3, "best-ms") // steadier than the mean on a shared machine
				b.ReportMetric(float64(b.N*s.sequences*s.tokens)/b.Elapsed().Seconds(), "tokens/s")
			})
		}
	})
}

func BenchmarkStep(b *testing.B) {
	b.Run("135M", func(b *testing.B) { benchmarkSteps(b, shape135M, layout.Single(), host.DefaultThreads()) })
	b.Run("1B", func(b *testing.B) { benchmarkSteps(b, shape1B, layout.Single(), host.DefaultThreads()) })
}

// BenchmarkSwiftKV prefills by turns with and without skipping half of the layers.
func BenchmarkSwiftKV(b *testing.B) {
	const tokens = 512
	forEachForm(b, func(b *testing.B, quantization string) {
		var models [2]*Model
		for i := range models {
			config := shape1B
			config.LateLayers = i * config.Layers / 2
			spec := arch.Spec{Config: config, Quantization: quantization, Layout: layout.Single(), Pages: tokens / arch.PageTokens}
			models[i] = load(b, spec, checkpoint.Dummy(config), host.DefaultThreads())
		}
		batch := &Batch{Chunks: []Chunk{{Tokens: randomTokens(shape1B, 0, tokens), Pages: pageRun(0, tokens), Logits: 1}}}
		best := [2]time.Duration{time.Hour, time.Hour}
		for b.Loop() {
			for i, m := range models {
				best[i] = min(best[i], timeStep(b, m, batch, 1))
			}
		}
		b.ReportMetric(tokens/best[0].Seconds(), "plain-tokens/s")
		b.ReportMetric(tokens/best[1].Seconds(), "swiftkv-tokens/s")
		b.ReportMetric(best[0].Seconds()/best[1].Seconds(), "speedup")
	})
}

// BenchmarkExperts has two layers of Qwen3-30B-A3B. A token uses 8 experts, however many there are.
func BenchmarkExperts(b *testing.B) {
	for _, experts := range []int{8, 128} {
		config := arch.Config{
			Layers: 2, Hidden: 2048, Heads: 32, KVHeads: 4, HeadDim: 128, Vocab: 1024, Context: 8192, DType: arch.Q4_K,
			NormEpsilon: 1e-6, GatedMLP: true, HeadNorm: true, RopeTheta: 1e6, Experts: experts, ActiveExperts: 8, ExpertMLP: 768,
		}
		m := load(b, arch.Spec{Config: config, Layout: layout.Single(), Pages: 32}, checkpoint.Dummy(config), host.DefaultThreads())
		for _, tokens := range []int{1, 512} {
			b.Run(fmt.Sprintf("%d/%d", experts, tokens), func(b *testing.B) {
				for seed := uint64(0); b.Loop(); seed++ {
					timeStep(b, m, &Batch{Chunks: []Chunk{{Tokens: randomTokens(config, seed, tokens), Pages: pageRun(0, tokens), Logits: tokens}}}, 1)
				}
			})
		}
	}
}

func timeStep(b *testing.B, m *Model, batch *Batch, rows int) time.Duration {
	return new(stopwatch).step(b, m, batch, rows)
}

// stopwatch is a group of one that adds up the time in each phase.
type stopwatch struct {
	alone
	phase fault.Phase
	since time.Time
	spent [fault.Logits + 1]time.Duration
}

func (w *stopwatch) Enter(_ int, phase fault.Phase) error {
	now := time.Now()
	w.spent[w.phase] += now.Sub(w.since)
	w.phase, w.since = phase, now
	return nil
}

func (w *stopwatch) step(b *testing.B, m *Model, batch *Batch, rows int) time.Duration {
	start := time.Now()
	w.phase, w.since = fault.Embed, start
	if err := m.Forward(w, batch); err != nil {
		b.Fatal(err)
	}
	if _, _, err := m.Logits(w, first(rows)); err != nil {
		b.Fatal(err)
	}
	_ = w.Enter(fault.NoLayer, fault.Idle)
	return time.Since(start)
}

func (w *stopwatch) report(b *testing.B) {
	for name, phase := range map[string]fault.Phase{
		"qkv": fault.QKV, "attention": fault.Attention, "output": fault.AttentionOutput, "mlp": fault.MLP, "head": fault.Logits,
	} {
		b.ReportMetric(100*w.spent[phase].Seconds()/b.Elapsed().Seconds(), name+"-%")
	}
}

// reportRates gives what a lone rank must read and multiply in a step, to set against package cpu's BenchmarkRoofline.
func reportRates(b *testing.B, s arch.Spec, batch *Batch, rows int, took time.Duration) {
	if s.Layout.Ranks() > 1 {
		return
	}
	c := s.Config
	bytes, products := s.WeightBytes(), rows*c.Vocab*c.Hidden
	for _, chunk := range batch.Chunks {
		bytes += int64(len(chunk.Pages)) * s.PageBytes()
		products += len(chunk.Tokens) * c.Layers * c.Hidden * (2*(c.Heads+c.KVHeads)*c.HeadDim + 3*c.MLP)
	}
	b.ReportMetric(float64(bytes)/float64(took), "GB/s")
	b.ReportMetric(float64(products)/float64(took), "GMAC/s")
}

// BenchmarkRank shows the work that splitting a model does not divide.
func BenchmarkRank(b *testing.B) {
	b.Run("one", func(b *testing.B) { benchmarkSteps(b, shape135M, layout.Single(), 1) })
	b.Run("tp2", func(b *testing.B) { benchmarkSteps(b, shape135M, layout.Layout{Stages: 1, Tensor: 2, Sequence: 1}, 1) })
}

func BenchmarkLoad(b *testing.B) {
	files, err := checkpoint.Open(modeltest.SmolLM(b))
	if err != nil {
		b.Fatal(err)
	}
	defer files.Close()
	pool := cpu.NewPool(host.DefaultThreads())
	defer pool.Close()
	forEachForm(b, func(b *testing.B, quantization string) {
		for b.Loop() {
			m, err := Load(b.Context(), arch.Spec{Config: files.Config(), Quantization: quantization, Layout: layout.Single()}, files, cpu.NewDevice(pool), pool)
			if err != nil {
				b.Fatal(err)
			}
			m.Close()
		}
	})
}
