package model

import (
	"cmp"
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/lockstep/lockstep/internal/arch"
	"github.com/lockstep/lockstep/internal/engine/cpu"
	"github.com/lockstep/lockstep/internal/layout"
	"github.com/lockstep/lockstep/internal/testsize"
)

func configs() map[string]arch.Config {
	return map[string]arch.Config{
		"llama": {
			Layers: 3, Hidden: 96, Heads: 9, KVHeads: 3, HeadDim: 32, MLP: 544, Vocab: 320, Context: 2048, DType: arch.BF16,
			NormEpsilon: 1e-5, GatedMLP: true, TiedEmbedding: true, RopeTheta: 10000,
			RopeScaling: arch.RopeScaling{Factor: 8, LowFreqFactor: 1, HighFreqFactor: 4, OriginalContext: 64},
		},
		"gpt2": {
			Layers: 2, Hidden: 64, Heads: 4, KVHeads: 4, HeadDim: 16, MLP: 256, Vocab: 257, Context: 700, DType: arch.F32,
			NormEpsilon: 1e-5, LayerNorm: true, QKVBias: true, OutputBias: true, MLPBias: true, TiedEmbedding: true,
		},
		// No size is whole blocks, and four ranks outnumber both its MLP slices and its vocabulary slices.
		"ragged": {
			Layers: 2, Hidden: 50, Heads: 6, KVHeads: 2, HeadDim: 42, MLP: 70, Vocab: 45, Context: 2048, DType: arch.F16,
			NormEpsilon: 1e-6, LayerNorm: true, GatedMLP: true, QKVBias: true, MLPBias: true, RopeTheta: 500000,
			RopeScaling: arch.RopeScaling{Factor: 2},
		},
		"experts": {
			Layers: 3, Hidden: 64, Heads: 4, KVHeads: 2, HeadDim: 24, MLP: 96, Vocab: 100, Context: 2048, DType: arch.BF16,
			NormEpsilon: 1e-6, GatedMLP: true, HeadNorm: true, Window: 21, FullLayers: []int{1}, RopeTheta: 10000,
			Experts: 11, ActiveExperts: 4, ExpertMLP: 40, NormalizeRouting: true, DenseLayers: []int{1},
			RopeDivisors: []float32{1, 1, 2, 2, 3, 3, 4, 4, 5, 5, 6, 6},
		},
		// Its pipeline stages start at the first late layer, and within the late layers.
		"swiftkv": {
			Layers: 4, Hidden: 64, Heads: 4, KVHeads: 2, HeadDim: 16, MLP: 96, Vocab: 100, Context: 2048, DType: arch.BF16,
			NormEpsilon: 1e-6, GatedMLP: true, QKVBias: true, RopeTheta: 10000, LateLayers: 3,
		},
		"compact": compactTypes(),
		"mixed":   mixed(),
		// No size is whole blocks, its convolution is short, and its last layer is recurrent.
		"hybrid": {
			Layers: 3, Hidden: 50, Heads: 4, KVHeads: 2, HeadDim: 24, MLP: 70, Vocab: 45, Context: 2048, DType: arch.BF16,
			NormEpsilon: 1e-6, GatedMLP: true, HeadNorm: true, GatedAttention: true, RopeTheta: 10000, RotaryDim: 6,
			RecurrentLayers: []int{0, 2}, Delta: arch.DeltaShape{KeyHeads: 2, ValueHeads: 6, KeyDim: 20, ValueDim: 40, Taps: 3, TiledOutput: true},
			Experts: 3, ActiveExperts: 3, ExpertMLP: 32, SharedMLP: 40, NormalizeRouting: true, DenseLayers: []int{1},
		},
		// Its recurrent layer has four types in its first projection, and heads that are parts of superblocks in its last.
		"tiled": {
			Layers: 2, Hidden: 32, Heads: 4, KVHeads: 2, HeadDim: 32, MLP: 32, Vocab: 40, Context: 2048, DType: arch.Q8_0,
			NormEpsilon: 1e-6, GatedMLP: true, HeadNorm: true, GatedAttention: true, RopeTheta: 10000, RotaryDim: 8,
			RecurrentLayers: []int{0}, Delta: arch.DeltaShape{KeyHeads: 4, ValueHeads: 12, KeyDim: 32, ValueDim: 64, Taps: 4, TiledOutput: true},
			Types: map[string]arch.DType{"delta_output.0": arch.Q5_K, "delta_gate.0": arch.IQ4_NL, "delta_decay.0": arch.F32, "key.1": arch.Q4_0},
		},
		// It has all that any size of Gemma 4 has, and its last three layers borrow from the two before them.
		"gemma": {
			Layers: 7, Hidden: 50, Heads: 4, KVHeads: 2, HeadDim: 16, MLP: 70, Vocab: 45, Context: 2048, DType: arch.BF16, TiedEmbedding: true,
			NormEpsilon: 1e-6, GatedMLP: true, Gating: arch.GeGLU, HeadNorm: true, ValueNorm: true, PostNorms: true, ScaledLayers: true,
			EmbeddingScale: 7, ScoreScale: 0.5, LogitCap: 3, LayerInput: 32, BorrowingLayers: 3, WideMLP: true,
			RopeTheta: 10000, Window: 21, FullLayers: []int{1, 3, 6},
			Full:    arch.FullAttention{KVHeads: 1, HeadDim: 40, RopeTheta: 100, StillPairs: 15, KeysAsValues: true},
			Experts: 5, ActiveExperts: 2, ExpertMLP: 8, NormalizeRouting: true, ParallelMLP: true, DenseLayers: []int{0, 2, 3, 4, 5},
		},
		// The gate and the up projection of its second layer's experts are of different types.
		"gpt-oss": {
			Layers: 2, Hidden: 64, Heads: 4, KVHeads: 2, HeadDim: 32, MLP: 64, Vocab: 45, Context: 2048, DType: arch.MXFP4,
			NormEpsilon: 1e-6, GatedMLP: true, Gating: arch.ClampedSwiGLU, QKVBias: true, OutputBias: true, Sinks: true,
			RopeTheta: 10000, Window: 9, FullLayers: []int{1}, UnrotatedLayers: []int{1},
			Experts: 5, ActiveExperts: 2, ExpertMLP: 64, NormalizeRouting: true, ExpertBias: true,
			Types: map[string]arch.DType{"router.0": arch.F32, "router.1": arch.F32, "expert_up.1": arch.Q8_0},
		},
		// Its heads cut the stored blocks, and its biases belong to a gate and an up of different types.
		"cut": {
			Layers: 1, Hidden: 64, Heads: 4, KVHeads: 4, HeadDim: 24, MLP: 128, Vocab: 40, Context: 2048, DType: arch.Q8_0,
			NormEpsilon: 1e-6, GatedMLP: true, MLPBias: true, RopeTheta: 10000, Types: map[string]arch.DType{"up.0": arch.F16},
		},
	}
}

// mixed has every stored type that is not compact, matrices that cannot be fused, and superblocks that ranks split.
func mixed() arch.Config {
	c := arch.Config{
		Layers: 2, Hidden: 256, Heads: 8, KVHeads: 2, HeadDim: 32, MLP: 512, Vocab: 70, Context: 2048, DType: arch.Q4_K,
		NormEpsilon: 1e-6, GatedMLP: true, QKVBias: true, RopeTheta: 10000,
		Experts: 2, ActiveExperts: 2, ExpertMLP: 32, DenseLayers: []int{0}, // all, so that rounding cannot change a route
	}
	for layer, types := range []map[arch.Role]arch.DType{{
		arch.Embedding: arch.Q5_K, arch.Head: arch.Q6_K, arch.Value: arch.Q6_K,
		arch.Output: arch.F8_E4M3, arch.Gate: arch.IQ4_XS, arch.Down: arch.Q5_K,
	}, {
		arch.Query: arch.Q5_0, arch.Key: arch.F8_E4M3, arch.Value: arch.Q8_0, arch.Router: arch.F32,
		arch.ExpertGate: arch.IQ4_NL, arch.ExpertUp: arch.Q5_1, arch.ExpertDown: arch.Q4_0,
	}} {
		for role, dtype := range types {
			c.SetType(arch.Tensor{Role: role, Layer: layer}, dtype)
		}
	}
	return c
}

// compactTypes has every type that is expanded for its products. An expert's three matrices are of three types.
func compactTypes() arch.Config {
	c := arch.Config{
		Layers: 2, Hidden: 256, Heads: 8, KVHeads: 2, HeadDim: 32, MLP: 256, Vocab: 70, Context: 2048, DType: arch.IQ3_S,
		NormEpsilon: 1e-6, GatedMLP: true, RopeTheta: 10000,
		Experts: 2, ActiveExperts: 2, ExpertMLP: 32, DenseLayers: []int{0},
	}
	for layer, types := range []map[arch.Role]arch.DType{{
		arch.Embedding: arch.Q2_K, arch.Head: arch.IQ3_XXS, arch.Query: arch.IQ2_XS, arch.Key: arch.IQ2_XS, arch.Value: arch.Q3_K,
		arch.Output: arch.INT4_G128, arch.Gate: arch.IQ1_M, arch.Up: arch.IQ1_M,
	}, {
		arch.Query: arch.IQ1_S, arch.Key: arch.INT4_G32, arch.Output: arch.IQ2_S, arch.Router: arch.F32,
		arch.ExpertGate: arch.IQ2_XXS, arch.ExpertDown: arch.MXFP4,
	}} {
		for role, dtype := range types {
			c.SetType(arch.Tensor{Role: role, Layer: layer}, dtype)
		}
	}
	return c
}

// changing leaves out the quantizations of a model whose matrices already have theirs.
func changing(c arch.Config, quantizations ...string) []string {
	if c.DType.Quantized() {
		return []string{""}
	}
	return quantizations
}

func randomTokens(c arch.Config, seed uint64, n int) []int32 {
	random, tokens := rand.NewPCG(seed, 0), make([]int32, n)
	for i := range tokens {
		tokens[i] = int32(random.Uint64() % uint64(c.Vocab))
	}
	return tokens
}

func pageRun(from, tokens int) []int32 {
	pages := make([]int32, (tokens+arch.PageTokens-1)/arch.PageTokens)
	for i := range pages {
		pages[i] = int32(from + i)
	}
	return pages
}

func sameBits(a, b []float32) bool {
	return slices.EqualFunc(a, b, func(x, y float32) bool { return math.Float32bits(x) == math.Float32bits(y) })
}

func useISA(t testing.TB, name string) {
	t.Helper()
	before, err := cpu.ISA()
	if err == nil {
		err = cpu.UseISA(name)
	}
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = cpu.UseISA(before) })
}

// workload is some sequences and their logits at every position, each from one step on one rank.
type workload struct {
	spec   arch.Spec
	tokens [][]int32
	want   [][][]float32
}

func newWorkload(t *testing.T, config arch.Config, quantization string, lengths ...int) *workload {
	return workloadOf(t, arch.Spec{Config: config, Quantization: quantization}, lengths...)
}

// workloadOf takes from the spec only the model and its precisions.
func workloadOf(t *testing.T, spec arch.Spec, lengths ...int) *workload {
	spec.Layout = layout.Single()
	spec.States = len(lengths)
	w := &workload{spec: spec}
	for i, n := range lengths {
		w.tokens = append(w.tokens, randomTokens(spec.Config, uint64(i), n))
		w.spec.Pages += len(pageRun(0, n))
	}
	c := newCluster(t, w.spec, 1)
	for _, tokens := range w.tokens {
		w.want = append(w.want, c.step(&Batch{Chunks: []Chunk{{Tokens: tokens, Pages: pageRun(0, len(tokens)), Logits: len(tokens)}}}))
	}
	return w
}

// replay runs the sequences together in shuffled pages, cut at random, and in a random mode each step.
func (w *workload) replay(t *testing.T, c *cluster, seed uint64) {
	t.Helper()
	random := rand.New(rand.NewPCG(seed, 1))
	free := pageRun(0, w.spec.Pages*arch.PageTokens)
	random.Shuffle(len(free), func(i, j int) { free[i], free[j] = free[j], free[i] })
	pages, done := make([][]int32, len(w.tokens)), make([]int, len(w.tokens))
	for i, tokens := range w.tokens {
		n := len(pageRun(0, len(tokens)))
		pages[i], free = free[:n], free[n:]
	}
	for step := 0; ; step++ {
		b, most := &Batch{Ulysses: random.IntN(2) == 0}, []int{1, 1, 2, 5, 13, 150}[step%6]
		var want [][]float32
		for i, tokens := range w.tokens {
			n := min(1+random.IntN(most), len(tokens)-done[i])
			if n == 0 || step%6 == 0 && len(b.Chunks) == 1 {
				continue
			}
			logits := []int{0, 1, 1, random.IntN(n + 1), n}[random.IntN(5)]
			b.Chunks = append(b.Chunks, Chunk{Tokens: tokens[done[i]:][:n], Start: done[i], Pages: pages[i], Logits: logits, State: int32(i)})
			done[i] += n
			want = append(want, w.want[i][done[i]-logits:done[i]]...)
		}
		if len(b.Chunks) == 0 {
			return
		}
		if got := c.step(b); !slices.EqualFunc(got, want, sameBits) {
			t.Fatalf("seed %d, step %d: the logits differ from those of each sequence alone on one rank; the batch is %+v", seed, step, b)
		}
	}
}

func TestEveryLayoutGivesOneRanksBits(t *testing.T) {
	layouts := []layout.Layout{
		{Stages: 1, Tensor: 2, Sequence: 1}, {Stages: 1, Tensor: 3, Sequence: 1}, {Stages: 1, Tensor: 4, Sequence: 1},
		{Stages: 1, Tensor: 9, Sequence: 1}, {Stages: 1, Tensor: 3, Sequence: 1, Split: []float64{1, 5, 2}},
		{Stages: 1, Tensor: 1, Sequence: 2}, {Stages: 1, Tensor: 1, Sequence: 3}, {Stages: 1, Tensor: 1, Sequence: 4},
		{Stages: 1, Tensor: 2, Sequence: 2}, {Stages: 1, Tensor: 3, Sequence: 2},
		{Stages: 1, Tensor: 2, Sequence: 2, Split: []float64{7, 1, 1, 3}},
		{Stages: 2, Tensor: 1, Sequence: 1}, {Stages: 3, Tensor: 1, Sequence: 1}, {Stages: 2, Tensor: 2, Sequence: 1},
		{Stages: 2, Tensor: 2, Sequence: 2, Split: []float64{1, 2, 3, 4, 9, 1, 1, 2}},
	}
	for name, config := range configs() {
		for _, quantization := range changing(config, "", cmp.Or(map[string]string{"swiftkv": "fp8"}[name], "q8_0")) {
			w := newWorkload(t, config, quantization, 1, 37, 130)
			for i, l := range layouts {
				if l.Check(config.Shape()) != nil || !testsize.Covers(i+len(name), 2) {
					continue
				}
				t.Run(fmt.Sprintf("%s/%s/%s", name, quantization, l), func(t *testing.T) {
					spec := w.spec
					spec.Layout = l
					c := newCluster(t, spec, 1)
					w.replay(t, c, uint64(i))
					w.replay(t, c, uint64(100+i))
				})
			}
		}
	}
}

func TestBatchThreadsAndInstructionSetChangeNoBit(t *testing.T) {
	for name, config := range configs() {
		for _, quantization := range changing(config, append(arch.Quantizations(), "")...) {
			w := newWorkload(t, config, quantization, 1, 16, 17, 110)
			for i, isa := range cpu.ISAs() {
				t.Run(fmt.Sprintf("%s/%s/%s", name, quantization, isa), func(t *testing.T) {
					useISA(t, isa)
					w.replay(t, newCluster(t, w.spec, 3-i), uint64(i))
				})
			}
		}
	}
}

func TestLongSequencesGiveTheSameBitsHoweverCut(t *testing.T) {
	w := newWorkload(t, configs()["ragged"], "q8_0", 1100)
	for threads := 1; threads <= 3; threads++ {
		w.replay(t, newCluster(t, w.spec, threads), uint64(threads))
	}
}

func TestBigSumsAreScatteredWithTheSameBits(t *testing.T) {
	w := newWorkload(t, configs()["gpt2"], "q8_0", 601)
	for _, l := range []layout.Layout{{Stages: 1, Tensor: 3, Sequence: 1}, {Stages: 1, Tensor: 4, Sequence: 1}} {
		w.spec.Layout = l
		c := newCluster(t, w.spec, 1)
		got := c.step(&Batch{Chunks: []Chunk{{Tokens: w.tokens[0], Pages: pageRun(0, 601), Logits: 601}}})
		if !slices.EqualFunc(got, w.want[0], sameBits) {
			t.Errorf("%s: the logits differ from one rank's", l)
		}
		// Four sums of whole rows, each sent less than twice; all to all would send each three times.
		if sent, most := c.links[0].sent, (4*2+1)*601*64; l.Tensor == 4 && sent > most {
			t.Errorf("%s: rank 0 sent %d values, want at most %d", l, sent, most)
		}
	}

	w = newWorkload(t, configs()["ragged"], "", 601)
	w.spec.Layout = layout.Layout{Stages: 1, Tensor: 3, Sequence: 2}
	got := newCluster(t, w.spec, 1).step(&Batch{Ulysses: true, Chunks: []Chunk{{Tokens: w.tokens[0], Pages: pageRun(0, 601), Logits: 590}}})
	if !slices.EqualFunc(got, w.want[0][11:], sameBits) {
		t.Errorf("%s: the logits differ from one rank's", w.spec.Layout)
	}
}

func TestStalePagesNeverShow(t *testing.T) {
	w := newWorkload(t, configs()["llama"], "", 5, 50)
	c := newCluster(t, w.spec, 2)
	fillPages(t, c.ranks[0], 0xff) // Every key and value is then NaN.
	w.replay(t, c, 0)
}

// hash covers the logits of the first sequence.
func (w *workload) hash(t *testing.T) string {
	hash := sha256.New()
	for _, row := range w.want[0] {
		if err := binary.Write(hash, binary.LittleEndian, row); err != nil {
			t.Fatal(err)
		}
	}
	return fmt.Sprintf("%.6x", hash.Sum(nil))
}

// Whoever has to change a hash has changed the arithmetic, and so must raise arch.ArithmeticVersion.
func TestLogitsAreThoseOfThisArithmeticVersion(t *testing.T) {
	want := map[int]map[string]string{1: {
		"llama/": "b9bf859087e4", "llama/q8_0": "2d56db4e56f9", "llama/q4_0": "bb17b6f98fd5",
		"gpt2/": "106246ca80a7", "gpt2/q8_0": "d150deae5459", "gpt2/q4_0": "ec8b0fe08f38",
		"ragged/": "833c1f77998d", "ragged/q8_0": "dc4b4feb750a", "ragged/q4_0": "d2b58b144bd6",
		"experts/": "17caa9645e25", "experts/fp8": "427d861f892c", "experts/q4_0": "313854a67e20", "experts/q8_0": "bb4202cd5c4a",
		"gpt2/fp8": "d83f56a620a3", "llama/fp8": "3b6fe3bb9e90", "cut/": "c5f5bcfe3761", "mixed/": "0e22e548b68e", "ragged/fp8": "50fd2199b923",
		"swiftkv/": "9a7b264b04da", "swiftkv/fp8": "7d521a1343aa", "swiftkv/q4_0": "3b7f1105bb1f", "swiftkv/q8_0": "12c696e10dde",
		"hybrid/": "8ac12247f885", "hybrid/fp8": "12925e71a6ae", "hybrid/q4_0": "582e176c884a", "hybrid/q8_0": "eaea4a946fb8", "tiled/": "51d42096c34d",
		"compact/": "2679440c8b73", "gpt-oss/": "d8ea5d007dfc",
		"gemma/": "dc4ef630b4fb", "gemma/fp8": "7ffef7f8b832", "gemma/q4_0": "e94cb6e2d85c", "gemma/q8_0": "8efdcaccc18d",
	}}[arch.ArithmeticVersion]
	for name, config := range configs() {
		for _, quantization := range changing(config, append(arch.Quantizations(), "")...) {
			length := cmp.Or(map[string]int{"ragged": 530}[name], 40) // one spans two attention segments
			if key, got := name+"/"+quantization, newWorkload(t, config, quantization, length).hash(t); got != want[key] {
				t.Errorf("%s: the logits hash to %s, want %s", key, got, want[key])
			}
		}
	}
}

func TestAWarmStepAllocatesNothing(t *testing.T) {
	for name, config := range configs() {
		for _, quantization := range changing(config, "", "q8_0", "fp8") {
			m := load(t, arch.Spec{Config: config, Quantization: quantization, Layout: layout.Single(), Pages: 40, States: 1}, seeded{config}, 2)
			// The second batch's attention is split by segment, and the first's is not.
			batches := []*Batch{
				{Chunks: []Chunk{{Tokens: randomTokens(config, 0, 20), Pages: pageRun(0, 20), Logits: 2}}},
				{Chunks: []Chunk{{Tokens: []int32{1}, Start: 600, Pages: pageRun(0, 601), Logits: 1}}},
			}
			if config.IsRecurrent() {
				batches[1].Chunks[0].Start = 20
			}
			allocations := testing.AllocsPerRun(3, func() {
				for _, b := range batches {
					if err := m.Forward(alone{}, b); err != nil {
						t.Fatal(err)
					}
					if _, _, err := m.Logits(alone{}, first(b.Chunks[0].Logits)); err != nil {
						t.Fatal(err)
					}
				}
			})
			if allocations != 0 {
				t.Errorf("%s/%s: two warm steps allocate %v times", name, quantization, allocations)
			}
		}
	}
}

// alone drops what a rank sends, which leaves the logits meaningless but the path through the step the same.
func TestAWarmStepOfARankWithPeersAllocatesNothing(t *testing.T) {
	for name, config := range configs() {
		for _, l := range []layout.Layout{{Stages: 1, Tensor: 3, Sequence: 1}, {Stages: 2, Tensor: 2, Sequence: 2}} {
			if l.Check(config.Shape()) != nil {
				continue
			}
			for _, rank := range []int{0, l.Sampler()} {
				m := load(t, arch.Spec{Config: config, Layout: l, Rank: rank, Pages: 2, States: 1}, seeded{config}, 1)
				batch := &Batch{Chunks: []Chunk{{Tokens: randomTokens(config, 0, 20), Pages: pageRun(0, 20), Logits: 2}}}
				allocations := testing.AllocsPerRun(3, func() {
					for _, batch.Ulysses = range [...]bool{false, true} {
						if err := m.Forward(alone{}, batch); err != nil {
							t.Fatal(err)
						}
					}
				})
				if allocations != 0 {
					t.Errorf("%s, rank %d of %s: two warm steps allocate %v times", name, rank, l, allocations)
				}
			}
		}
	}
}
