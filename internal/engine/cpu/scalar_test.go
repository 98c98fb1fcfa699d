package cpu

import (
	"math"
	"math/big"
	"testing"
)

// ulps is the distance from exact in units of a float32's last place.
func ulps(got float32, exact float64) float64 {
	_, exponent := math.Frexp(exact)
	return math.Abs(float64(got)-exact) / math.Ldexp(1, exponent-24)
}

func TestFunctionsAreWithinTheirBounds(t *testing.T) {
	sin := func(x float32) float32 { s, _ := Sincos(x); return s }
	cos := func(x float32) float32 { _, c := Sincos(x); return c }
	for name, c := range map[string]struct {
		ours           func(float32) float32
		exact          func(float64) float64
		from, to, ulps float64
	}{
		"Exp":        {Exp, math.Exp, -87, 88.3, 3},
		"Log near 1": {Log, math.Log, 1e-3, 3, 0.51},
		"Log":        {Log, math.Log, 1, 1e30, 0.51},
		"Pow":        {func(x float32) float32 { return Pow(5e5, x) }, func(x float64) float64 { return math.Pow(5e5, x) }, 0, 1, 0.51},
		"sin":        {sin, math.Sin, 0, 1e6, 0.51},
		"cos":        {cos, math.Cos, 0, 1e6, 0.51},
	} {
		t.Run(name, func(t *testing.T) {
			random := newRandom(1)
			for range 200_000 {
				x := float32(c.from + random.Float64()*(c.to-c.from))
				if off := ulps(c.ours(x), c.exact(float64(x))); !(off <= c.ulps) {
					t.Fatalf("at %v it is %.2f ulp off, want at most %v", x, off, c.ulps)
				}
			}
		})
	}
}

func TestExpAtItsEnds(t *testing.T) {
	for x, want := range map[float32]float32{0: 1, -87.8: 0, minusInfinity: 0, float32(math.NaN()): 0, -minusInfinity: Exp(expHighest)} {
		if got := Exp(x); got != want || math.IsInf(float64(got), 0) {
			t.Errorf("Exp(%v) is %v, want %v", x, got, want)
		}
	}
}

func TestFMARoundsOnce(t *testing.T) {
	exact := func(x float32) *big.Float { return big.NewFloat(float64(x)).SetPrec(600) }
	// In the first ones a float64 sum lands on a tie between two float32 values, which the true sum is not.
	cases := [][3]float32{
		{1 + 0x1p-12, 1 + 0x1p-12, 0x1p-80}, {1 + 0x1p-12, 1 + 3*0x1p-12, -0x1p-80}, {-1 - 0x1p-12, 1 + 0x1p-12, -0x1p-80},
		{0x1p-75 * (1 + 0x1p-23), 0x1p-75 * (1 - 0x1p-23), 0x1p-127 + 0x1p-149},
	}
	for _, x := range newRandom(1).rows(20_000, 3) {
		cases = append(cases, [3]float32(x))
	}
	for _, c := range cases {
		product := exact(c[0]).Mul(exact(c[0]), exact(c[1]))
		want, _ := product.Add(product, exact(c[2])).Float32()
		if got := fma(c[0], c[1], c[2]); got != want {
			t.Errorf("fma(%x) is %x, want %x", c, got, want)
		}
	}
}
