package drafter

import (
	"context"
	"encoding/binary"
	"encoding/json"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/lockstep/lockstep/internal/arch"
	"github.com/lockstep/lockstep/internal/engine/cpu"
	"github.com/lockstep/lockstep/internal/files/checkpoint"
	"github.com/lockstep/lockstep/internal/host"
)

// references are the folders that tools/speculator_reference.py writes.
var references = []string{"lstm", "rnn", "mlp", "ibm"}

type expected struct {
	States [][]float32
	Newest []int32
	Drafts [][]int32
	Logits [][]float32 // of the first sequence, by stage
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func open(t testing.TB, dir string) *checkpoint.Speculator {
	t.Helper()
	c, err := checkpoint.OpenSpeculator(dir)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { c.Close() })
	return c
}

func loadAs(t testing.TB, c arch.Speculator, source checkpoint.Source, held arch.DType, threads int) *arctic {
	t.Helper()
	pool := cpu.NewPool(threads)
	t.Cleanup(pool.Close)
	s, err := loadArctic(t.Context(), c, held, source, cpu.NewDevice(pool), pool)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(s.Close)
	return s
}

// loadReference sends the configuration through JSON, as a frame does.
func loadReference(t testing.TB, name string, held arch.DType) (*arctic, expected) {
	t.Helper()
	c := open(t, filepath.Join("testdata", name))
	var config arch.Speculator
	var want expected
	if err := json.Unmarshal(must(json.Marshal(c.Config())), &config); err != nil {
		t.Fatal(err)
	}
	if err := json.Unmarshal(must(os.ReadFile(filepath.Join("testdata", name, "expected.json"))), &want); err != nil {
		t.Fatal(err)
	}
	return loadAs(t, config, c, held, 2), want
}

// Quantization noise is largest in rnn, whose last logits have been through over a dozen narrow matrices.
func TestLogitsMatchPyTorch(t *testing.T) {
	for _, name := range references {
		for held, tolerance := range map[arch.DType]float64{arch.F32: 1e-5, arch.Q8_0: 0.1} {
			s, want := loadReference(t, name, held)
			state, cell := s.start([]int{0}, want.States)
			newest := want.Newest[0]
			var worst float64
			for depth, logits := range want.Logits {
				state = s.advance(&s.stages[depth], state, cell, []int32{newest})
				got := must(s.dev.Read(s.linear(state, s.stages[depth].head)))
				for token, logit := range logits {
					worst = max(worst, math.Abs(float64(got[token]-logit)))
				}
				newest = want.Drafts[0][depth]
			}
			t.Logf("%s, quantized %t: largest difference %.2g", name, held == arch.Q8_0, worst)
			if !(worst <= tolerance) {
				t.Errorf("%s: a logit is off by %g, more than %g", name, worst, tolerance)
			}
		}
	}
}

func TestDraftsMatchPyTorch(t *testing.T) {
	for _, name := range references {
		s, want := loadReference(t, name, arch.F32)
		got := must(s.draft(want.States, want.Newest, slices.Repeat([]int{3}, len(want.States))))
		if !slices.EqualFunc(got, want.Drafts, slices.Equal) {
			t.Errorf("%s: drafted %v, want %v", name, got, want.Drafts)
		}
	}
}

func randomBatch(c arch.Speculator, n int) (states [][]float32, newest []int32, counts []int) {
	random := rand.New(rand.NewPCG(1, 0))
	for range n {
		state := make([]float32, c.Hidden)
		for i := range state {
			state[i] = float32(random.NormFloat64())
		}
		states, newest = append(states, state), append(newest, random.Int32N(int32(c.Vocab)))
		counts = append(counts, random.IntN(c.Predict+2))
	}
	return states, newest, counts
}

func TestADraftDoesNotDependOnItsBatch(t *testing.T) {
	for _, name := range references {
		batched, _ := loadReference(t, name, arch.Q8_0)
		alone, _ := loadReference(t, name, arch.Q8_0)
		states, newest, counts := randomBatch(batched.config, 2*maxBatch+5)
		for i, got := range must(batched.draft(states, newest, counts)) {
			want := must(alone.draft(states[i:i+1], newest[i:i+1], []int{3}))[0][:min(counts[i], 3)]
			if !slices.Equal(got, want) {
				t.Fatalf("%s: sequence %d drafted %v in the batch and %v alone", name, i, got, want)
			}
		}
	}
}

func TestAWarmDraftAllocatesNothing(t *testing.T) {
	for _, name := range references {
		s, _ := loadReference(t, name, arch.Q8_0)
		states, newest, counts := randomBatch(s.config, maxBatch+5)
		if n := testing.AllocsPerRun(10, func() { must(s.draft(states, newest, counts)) }); n != 0 {
			t.Errorf("%s: %v allocations", name, n)
		}
	}
}

func TestBadDraftCallsAreRefused(t *testing.T) {
	s, want := loadReference(t, "lstm", arch.Q8_0)
	refused := func(message string, states [][]float32, token int32, counts ...int) {
		t.Helper()
		if _, err := s.draft(states, []int32{token}, counts); err == nil || !strings.Contains(err.Error(), message) {
			t.Errorf("got %v, want %q", err, message)
		}
	}
	one := want.States[:1]
	refused("token 37, outside its vocabulary of 37", one, 37, 1)
	refused("token -1", one, -1, 1)
	refused("asked for -1", one, 0, -1)
	refused("1 states, 1 tokens and 2 counts", one, 0, 1, 1)
	refused("a state of 2 values, not 34", [][]float32{{1, 2}}, 0, 1)
	s.Close()
	refused("closed", one, 0, 1)
}

// formula is a Source of float32 weights that a function gives.
type formula struct {
	value   func(tensor string, row, col int) float32
	largest int // read, in bytes
}

func (f *formula) Read(_ context.Context, r arch.Region, buf []byte) (arch.DType, []byte, error) {
	buf = buf[:0]
	for row := r.Rows.From; row < r.Rows.To; row++ {
		for col := range r.Cols.To {
			buf = binary.LittleEndian.AppendUint32(buf, math.Float32bits(f.value(string(r.Tensor.Role), row, col)))
		}
	}
	f.largest = max(f.largest, len(buf))
	return arch.F32, buf, nil
}

// With all other weights positive the state is too, so each row of the head decides its token's logit alone.
func TestTheHeadDropsRowsOfZerosWithoutChangingTheDraft(t *testing.T) {
	config := arch.Speculator{Kind: arch.MLP, Hidden: 8, Vocab: 40_000, Predict: 1, Inner: []int{64}}
	for name, c := range map[string]struct {
		rows map[int]float32
		want int32
	}{
		"a token of a later read keeps its id": {map[int]float32{7: 1, 39_000: 2}, 39_000},
		"a tie goes to the lower id":           {map[int]float32{7: 2, 39_000: 2}, 7},
		"the first zero beats negative logits": {map[int]float32{0: -1, 1: -1, 39_000: -1}, 2},
	} {
		t.Run(name, func(t *testing.T) {
			source := &formula{value: func(tensor string, row, _ int) float32 {
				if tensor == "head.0.weight" {
					return c.rows[row]
				}
				return 1
			}}
			s := loadAs(t, config, source, arch.Q8_0, 2)
			if got := must(s.draft([][]float32{make([]float32, 8)}, []int32{39_999}, []int{1})); got[0][0] != c.want {
				t.Errorf("drafted %d, want %d", got[0][0], c.want)
			}
			if kept := len(s.stages[0].head.tokens); kept != len(c.rows)+1 || source.largest > 8_000_000 {
				t.Errorf("kept %d rows after a read of %d bytes, want %d and at most 8 MB", kept, source.largest, len(c.rows)+1)
			}
		})
	}
}

func TestWeightsThatAreNotNumbersAreRefused(t *testing.T) {
	config := arch.Speculator{Kind: arch.LSTM, Hidden: 8, Vocab: 40, Predict: 2, Inner: []int{8}, Tied: true}
	pool := cpu.NewPool(2)
	defer pool.Close()
	for _, damaged := range config.Network().Tensors {
		for _, bad := range []float64{math.NaN(), math.Inf(-1)} {
			source := &formula{value: func(tensor string, row, _ int) float32 {
				if tensor == damaged.Name && row == 5 {
					return float32(bad)
				}
				return 1
			}}
			if _, err := loadSpeculator(t.Context(), config, source, nil, cpu.NewDevice(pool), pool); err == nil || !strings.Contains(err.Error(), damaged.Name) {
				t.Errorf("%v in %s: got %v", bad, damaged.Name, err)
			}
		}
	}
}

// BenchmarkDraft drafts three tokens with the speculator in the folder that LOCKSTEP_SPECULATOR names.
func BenchmarkDraft(b *testing.B) {
	dir := os.Getenv("LOCKSTEP_SPECULATOR")
	if dir == "" {
		b.Skip("LOCKSTEP_SPECULATOR names no folder")
	}
	c := open(b, dir)
	s := loadAs(b, c.Config(), c, arch.Q8_0, host.DefaultThreads())
	for _, n := range []int{1, 8, 64} {
		b.Run("sequences="+strconv.Itoa(n), func(b *testing.B) {
			states, newest, _ := randomBatch(s.config, n)
			counts := slices.Repeat([]int{3}, n)
			for b.Loop() {
				must(s.draft(states, newest, counts))
			}
		})
	}
}
