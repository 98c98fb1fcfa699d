package cpu

import (
	"fmt"
	"math"
	"slices"
	"testing"
)

// vectorCases each work on x in place, or return a number, or both.
var vectorCases = map[string]func(x, y, z []float32) float32{
	"Max":        func(x, _, _ []float32) float32 { return Max(x) },
	"ExpSum":     func(x, y, _ []float32) float32 { return ExpSum(x, y, 1.5, 23) },
	"Find":       func(x, _, _ []float32) float32 { return float32(Find(x, 2)) },
	"SumAtLeast": func(x, _, _ []float32) float32 { return SumAtLeast(x, -0.3) },
	"Add":        func(x, y, _ []float32) float32 { Add(x, y); return 0 },
	"Rotate":     func(x, y, z []float32) float32 { Rotate(x, y[:len(x)/2], z); return 0 },
	"WidenF16":   func(x, y, _ []float32) float32 { Widen(x, F16, finiteHalves(y)); return 0 },
	"WidenBF16":  func(x, y, _ []float32) float32 { Widen(x, BF16, finiteHalves(y)); return 0 },
}

// laneCases are those that take only whole multiples of lanes.
var laneCases = map[string]func(x, y, z []float32) float32{
	"sum":        func(x, _, _ []float32) float32 { return active.sum(x) },
	"sumSquares": func(x, _, _ []float32) float32 { return active.sumSquares(x) },
	"subtract":   func(x, y, _ []float32) float32 { active.subtract(x, y, 0.7); return 0 },
	"scale":      func(x, y, _ []float32) float32 { active.scale(x, y, 0.7); return 0 },
	"weigh":      func(x, y, z []float32) float32 { active.weigh(x, y, z, 0.7); return 0 },
	"blend":      func(x, y, _ []float32) float32 { active.blend(x, y, 0.7, 0.1); return 0 },
	"swiglu":     func(x, y, _ []float32) float32 { scaleGo(x, x, 40); active.swiglu(x, y); return 0 },
	"gate":       func(x, y, _ []float32) float32 { scaleGo(y, y, 40); active.gate(x, y); return 0 },
	"exactGELU":  func(x, _, _ []float32) float32 { scaleGo(x, x, 5); active.exactGELU(x); return 0 },
	"gelu":       func(x, _, _ []float32) float32 { scaleGo(x, x, 5); active.gelu(x); return 0 },
	"narrow":     func(x, y, _ []float32) float32 { active.narrow(cast[uint16](x)[len(x):], y); return 0 },
}

// finiteHalves turns the last half of x into values that are finite as both float16 and bfloat16.
func finiteHalves(x []float32) []byte {
	halves := cast[uint16](x)[len(x):]
	for i := range halves {
		halves[i] &^= 0x0400
	}
	return cast[byte](halves)
}

func TestVectorKernelsHaveTheSameBitsAtEveryLength(t *testing.T) {
	const longest = 10 * lanes
	for step, cases := range map[int]map[string]func(x, y, z []float32) float32{1: vectorCases, lanes: laneCases} {
		for name, run := range cases {
			t.Run(name, func(t *testing.T) {
				want := map[int][]float32{}
				forEachISA(t, func(t *testing.T) {
					var memory [3][]float32 // each has a fence after it, and the first is checked before x too
					for n := 0; n <= longest; n += step {
						random := newRandom(uint64(n))
						for i := range memory {
							if memory[i] == nil {
								memory[i] = fenced(t, make([]float32, longest))
							}
							copy(memory[i], random.values(longest))
						}
						result := run(memory[0][longest-n:], memory[1][longest-n:], memory[2][longest-n:])
						got := append(slices.Clone(memory[0]), result)
						if want[n] == nil {
							want[n] = got
						}
						wantSameBits(t, fmt.Sprint("length ", n), got, want[n])
					}
				})
			})
		}
	}
}

func TestMaskedAndNaNValuesCountForNothing(t *testing.T) {
	nan := float32(math.NaN())
	forEachISA(t, func(t *testing.T) {
		for _, n := range []int{3, lanes, 5*lanes + 3} {
			for at := range n {
				x := slices.Repeat([]float32{nan, minusInfinity}, n)[:n]
				x[at] = -3
				largest, found, above := Max(x), Find(x, -3), SumAtLeast(x, -9)
				if sum := ExpSum(x, x, -3, 1); largest != -3 || found != at || above != -3 || sum != 1 {
					t.Fatalf("-3 at %d of %d: max %v, found at %d, sum %v, sum of exp %v", at, n, largest, found, above, sum)
				}
			}
		}
	})
}

func TestEveryFloat16SurvivesAndTiesGoToEven(t *testing.T) {
	var x []float32
	var want []uint16
	for h := range uint16(0x7c00) {
		low, high := fromHalf(h), min(fromHalf(h+1), 1<<16)
		middle := (low + high) / 2
		x = append(x, low, -math.Nextafter32(middle, 0), middle, math.Nextafter32(middle, high))
		want = append(want, h, h|0x8000, h+h&1, h+1)
	}
	forEachISA(t, func(t *testing.T) {
		got, widened := make([]uint16, len(x)), make([]float32, len(x))
		active.narrow(got, x)
		Widen(widened, F16, cast[byte](want))
		for i := range x {
			if got[i] != want[i] || i%4 == 0 && widened[i] != x[i] {
				t.Fatalf("%x narrows to %#x, want %#x, which widens to %x", x[i], got[i], want[i], widened[i])
			}
		}
	})
}

func TestNormsIgnoreTheirPadding(t *testing.T) {
	pad := func(x ...float32) []float32 { return append(x, make([]float32, Block-len(x))...) }
	forEachISA(t, func(t *testing.T) {
		got := make([]float32, Block)
		(&Norm{Size: 2, Epsilon: 3.5, Weight: pad(1, 2)}).Apply(got, pad(3, 4))
		wantSameBits(t, "RMSNorm", got, pad(0.75, 2))
		(&Norm{Size: 2, Weight: pad(1, 2), Bias: pad(10, 20)}).Apply(got, pad(1, 5))
		wantSameBits(t, "LayerNorm", got, pad(9, 22))
	})
}
