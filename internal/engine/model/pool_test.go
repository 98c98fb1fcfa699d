package model

import (
	"cmp"
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"runtime"
	"slices"
	"testing"

	"github.com/lockstep/lockstep/internal/arch"
	"github.com/lockstep/lockstep/internal/engine/cpu"
	"github.com/lockstep/lockstep/internal/layout"
)

func poolingConfigs() map[string]arch.Config {
	bert := arch.Config{
		Layers: 2, Hidden: 64, Heads: 4, KVHeads: 4, HeadDim: 16, MLP: 128, Vocab: 100, Context: 700, DType: arch.F32, NormEpsilon: 1e-12,
		LayerNorm: true, QKVBias: true, OutputBias: true, MLPBias: true, Encoder: true, TokenTypes: 2, ExactGELU: true, Pooling: arch.PoolMean,
	}
	// No size of the reranker is whole blocks, and its heads take two.
	reranker := bert
	reranker.Hidden, reranker.HeadDim, reranker.MLP, reranker.DType = 50, 42, 70, arch.BF16
	reranker.Pooling, reranker.Labels = arch.PoolFirst, 1
	mean, scorer := configs()["swiftkv"], configs()["gpt2"]
	mean.Pooling = arch.PoolMean
	scorer.Pooling, scorer.Labels = arch.PoolLast, 1
	return map[string]arch.Config{"bert": bert, "reranker": reranker, "mean of a decoder": mean, "decoder with a score": scorer}
}

func poolingSpec(c arch.Config, quantization string) arch.Spec {
	return arch.Spec{Config: c, Quantization: quantization, Layout: layout.Single(), Pages: 64}
}

// inputs has a whole input of each length, on pages of its own.
func inputs(c arch.Config, lengths ...int) (chunks []Chunk) {
	page := 0
	for i, n := range lengths {
		chunk := Chunk{Tokens: randomTokens(c, uint64(i), n), Pages: pageRun(page, n), Logits: c.PooledRows(n)}
		if c.TokenTypes > 1 {
			chunk.PairStart = n / 3
		}
		chunks = append(chunks, chunk)
		page += len(chunk.Pages)
	}
	return chunks
}

func (c *cluster) vectors(chunks []Chunk, ulysses bool) [][]float32 {
	c.t.Helper()
	b := &Batch{Chunks: chunks, Ulysses: ulysses}
	c.forward(b)
	vectors, err := c.ranks[c.spec.Layout.Sampler()].Pool(alone{}, b)
	if err != nil {
		c.t.Fatal(err)
	}
	return vectors
}

// vectorsAlone gives each input a step of its own, on one thread of one rank.
func vectorsAlone(t *testing.T, spec arch.Spec, chunks []Chunk) (vectors [][]float32) {
	c := newCluster(t, spec, 1)
	for i := range chunks {
		vectors = append(vectors, c.vectors(chunks[i:i+1], false)...)
	}
	return vectors
}

func expectVectors(t *testing.T, what string, got, want [][]float32) {
	t.Helper()
	if !slices.EqualFunc(got, want, sameBits) {
		t.Errorf("%s: the vectors differ from those of one input at a time", what)
	}
}

func TestVectorsAreTheSameInEveryBatchAndLayout(t *testing.T) {
	layouts := []layout.Layout{
		layout.Single(), {Stages: 1, Tensor: 3, Sequence: 1}, {Stages: 1, Tensor: 1, Sequence: 4}, {Stages: 2, Tensor: 1, Sequence: 1},
		{Stages: 2, Tensor: 2, Sequence: 2, Split: []float64{1, 2, 3, 4, 9, 1, 1, 2}},
	}
	for name, config := range poolingConfigs() {
		for _, quantization := range []string{"", "q8_0"} {
			spec, chunks := poolingSpec(config, quantization), inputs(config, 37, 1, 530, 64, 2)
			want := vectorsAlone(t, spec, chunks)
			for _, spec.Layout = range layouts {
				c, what := newCluster(t, spec, 2), fmt.Sprint(name, " ", quantization, " ", spec.Layout)
				expectVectors(t, what, c.vectors(chunks, true), want)
				expectVectors(t, what+", without Ulysses", c.vectors(chunks[3:], false), want[3:])
				expectVectors(t, what+", with idle shards", c.vectors(chunks[1:2], true), want[1:2])
			}
		}
	}
}

func TestVectorsAreThoseOfThisArithmeticVersionOnEveryInstructionSet(t *testing.T) {
	want := map[string]string{
		"bert": "6d43eb9a950f9e2a", "reranker": "847cb4b0884938bc", "mean of a decoder": "473e33c6267edab6", "decoder with a score": "923b025355b0df90",
	}
	for _, isa := range cpu.ISAs() {
		t.Run(isa, func(t *testing.T) {
			useISA(t, isa)
			for name, config := range poolingConfigs() {
				vectors := newCluster(t, poolingSpec(config, ""), 3).vectors(inputs(config, 70, 3, 32), false)
				data, _ := binary.Append(nil, binary.LittleEndian, slices.Concat(vectors...))
				if got := fmt.Sprintf("%.8x", sha256.Sum256(data)); got != want[name] {
					t.Errorf("%q: %q, want %q", name, got, want[name])
				}
			}
		})
	}
}

func TestADeviceThatRecordsItsOperationsGivesTheSameVectors(t *testing.T) {
	for name, config := range poolingConfigs() {
		spec, chunks := poolingSpec(config, ""), inputs(config, 5, 40)
		m, _ := loadRecorded(t, spec)
		c := &cluster{t: t, spec: spec, ranks: []*Model{m}}
		expectVectors(t, name, c.vectors(chunks, false), vectorsAlone(t, spec, chunks))
	}
}

func TestAWarmStepOfAnEncoderAllocatesNothing(t *testing.T) {
	config := poolingConfigs()["bert"]
	m, batch := load(t, poolingSpec(config, ""), seeded{config}, 1), &Batch{Chunks: inputs(config, 40, 7)}
	step := func() {
		if err := m.Forward(alone{}, batch); err != nil {
			t.Fatal(err)
		}
	}
	if n := testing.AllocsPerRun(3, step); n > 0 {
		t.Errorf("%v allocations", n)
	}
}

// BenchmarkEncoder runs steps of MiniLM's shape, for profiling. tools/embedding_speed.py has the comparison with a peer.
func BenchmarkEncoder(b *testing.B) {
	config := poolingConfigs()["bert"]
	config.Layers, config.Hidden, config.Heads, config.KVHeads, config.HeadDim, config.MLP = 6, 384, 12, 12, 32, 1536
	for _, quantization := range []string{"", "q8_0"} {
		spec := poolingSpec(config, quantization)
		spec.Pages = 256
		m := load(b, spec, seeded{config}, runtime.GOMAXPROCS(0))
		for _, shape := range [][2]int{{1, 14}, {16, 30}, {64, 30}, {10, 200}} {
			b.Run(fmt.Sprintf("%s/%dx%d", cmp.Or(quantization, "f32"), shape[0], shape[1]), func(b *testing.B) {
				batch := &Batch{Chunks: inputs(config, slices.Repeat(shape[1:], shape[0])...)}
				for b.Loop() {
					if err := m.Forward(alone{}, batch); err != nil {
						b.Fatal(err)
					}
				}
				b.ReportMetric(float64(b.N*shape[0]*shape[1])/b.Elapsed().Seconds(), "tokens/s")
			})
		}
	}
}
