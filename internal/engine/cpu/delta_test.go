package cpu

import (
	"fmt"
	"math"
	"slices"
	"testing"

	"github.com/lockstep/lockstep/internal/arch"
	"github.com/lockstep/lockstep/internal/engine/device"
	"github.com/lockstep/lockstep/internal/layout"
)

func TestTheConvolutionHasTheSameBitsOnEveryInstructionSet(t *testing.T) {
	for _, count := range []int{Block, 5 * Block} {
		random, stride := newRandom(uint64(count)), count+Block
		c := convolution{dst: fenced(t, make([]float32, count)), weights: fenced(t, random.values((arch.Taps-1)*stride+count)), stride: stride}
		for tap := range c.inputs {
			c.inputs[tap] = fenced(t, random.values(count))
		}
		convolveGo(&c)
		want := slices.Clone(c.dst)
		forEachISA(t, func(t *testing.T) {
			clear(c.dst)
			active.convolve(&c)
			wantSameBits(t, fmt.Sprint(count, " channels"), c.dst, want)
		})
	}
}

func TestTheRecurrenceHasTheSameBitsOnEveryInstructionSet(t *testing.T) {
	const valueStride = 3 * Block
	for _, size := range []struct{ dim, tokens int }{{Block, 1}, {Block, stretchTokens}, {128, 3}, {arch.MaxDeltaDim, 2}} {
		var want []float32
		forEachISA(t, func(t *testing.T) {
			random := newRandom(uint64(size.dim))
			values := func(n int) []float32 { return fenced(t, random.values(n)) }
			s := &strip{
				from: values(size.dim * Block), to: values(size.dim * Block), dim: size.dim, tokens: size.tokens,
				queries: values(size.tokens * size.dim), keys: values((size.tokens + 1) * size.dim),
				values: values((size.tokens-1)*valueStride + Block), valueStride: valueStride, gates: values(2 * size.tokens),
			}
			// This decay makes the state subnormal.
			s.gates[0] = 1e-39
			active.advance(s)
			got := slices.Concat(s.from, s.to, s.values)
			if want == nil {
				want = got
			}
			wantSameBits(t, fmt.Sprintf("%+v", size), got, want)
		})
	}
}

func TestDecaysAndStrengthsAreWithinAFewRoundingsOfTheirDefinitions(t *testing.T) {
	const count = 50 * Block
	decays, rate := make([]float32, count), slices.Repeat([]float32{-0.75}, count)
	for i := range decays {
		decays[i] = float32(i-count/2) / 16
	}
	inputs, strengths := slices.Clone(decays), slices.Clone(decays)
	finishGates(decays, strengths, rate, make([]float32, count))
	for i, input := range inputs {
		x := float64(input)
		exponent := -0.75 * math.Log1p(math.Exp(x))
		if want := math.Exp(exponent); math.Abs(float64(decays[i])/want-1) > 4e-7*(1-exponent) {
			t.Errorf("the decay for %v is %v, want %v", x, decays[i], want)
		}
		if want := 1 / (1 + math.Exp(-x)); math.Abs(float64(strengths[i])/want-1) > 4e-7 {
			t.Errorf("the strength for %v is %v, want %v", x, strengths[i], want)
		}
	}
}

// BenchmarkRecurrence has one thread and the heads of Qwen3.5-9B. No cache holds a prefill's inputs, or the states of 16 sequences.
func BenchmarkRecurrence(b *testing.B) {
	shape := arch.StateShape{KeyHeads: 16, ValueHeads: 32, KeyDim: 128, ValueDim: 128, Gates: 64}
	for _, size := range []struct{ sequences, tokens int }{{1, 512}, {16, 1}} {
		b.Run(fmt.Sprintf("%dx%d", size.sequences, size.tokens), func(b *testing.B) {
			d, m, random := NewDevice(newPool(b, 1)), memory{newArena(b, 64<<20)}, newRandom(1)
			tensor := func(rows, width int) device.Tensor {
				return device.NewTensor(&buffer{random.values(rows * width)}, rows, width)
			}
			r := &device.Recurrence{
				States: m.States(size.sequences, 1, shape), KeyDim: shape.KeyDim, Taps: tensor(arch.Taps, shape.Channels()),
				Rate: tensor(1, Block), Bias: tensor(1, Block), Norm: &device.Norm{Size: shape.ValueDim, Weight: tensor(1, shape.ValueDim)},
			}
			copy(valuesOf(r.Rate), slices.Repeat([]float32{-0.1}, Block))
			for head := range shape.KeyHeads {
				r.Groups = append(r.Groups, layout.Span{From: head, To: head + 1}.Times(2))
			}
			var runs []device.StateRun
			for i := range size.sequences {
				runs = append(runs, device.StateRun{Slot: int32(i), Row: i * size.tokens, Tokens: size.tokens})
			}
			rows, width := size.sequences*size.tokens, shape.ValueHeads*shape.ValueDim
			dst, x := tensor(rows, width), tensor(rows, width+shape.LogWidth())
			bestRate(b, 4*rows*shape.HistoryAt(), "G-operations/s", func() { d.Recur(dst, x, r, runs) })
		})
	}
}
