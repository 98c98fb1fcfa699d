package cpu

import (
	"math"
	"testing"
)

func TestExactGELUIsTheErfForm(t *testing.T) {
	inputs := []float32{-3e38, -1e20, -1e4, 1e4, 1e20, 3e38}
	for x := float32(-40); x < 40; x += 1.0 / 1024 {
		inputs = append(inputs, x)
	}
	for _, x := range inputs {
		got := []float32{x}
		exactGELUGo(got)
		want := float64(x) * math.Erfc(-float64(x)/math.Sqrt2) / 2
		// Exp is constant above 88.3, so the very lowest inputs keep a trace of their size.
		if tolerance := 1e-6 + 1e-38*math.Abs(float64(x)); !(math.Abs(float64(got[0])-want) <= tolerance) {
			t.Fatalf("GELU(%v) = %v, want %v", x, got[0], want)
		}
	}
}
