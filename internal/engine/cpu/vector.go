package cpu

import "math"

// lanes is the number of running sums in a reduction, whatever the width of the CPU's vectors.
// The vector kernels of an instruction set take whole multiples of it; the wrappers here do the rest in Go.
const lanes = 16

var minusInfinity = float32(math.Inf(-1))

func whole(x []float32) int { return len(x) &^ (lanes - 1) }

// Max is the largest value of x, NaNs aside, or -Inf if there is none. A zero is positive.
func Max(x []float32) float32 {
	n := whole(x)
	if largest := max(active.max(x[:n]), maxGo(x[n:])); largest != 0 {
		return largest
	}
	return 0
}

// ExpSum sets dst[i] to Exp((x[i]-largest)·scale), and returns their sum in an order that len(x) alone fixes.
// An x of -Inf or NaN gives 0. dst may be x.
func ExpSum(dst, x []float32, largest, scale float32) float32 {
	n := whole(x)
	dst = dst[:len(x)]
	sum := active.expSum(dst[:n], x[:n], largest, scale)
	for i := n; i < len(x); i++ {
		dst[i] = Exp((x[i] - largest) * scale)
		sum += dst[i]
	}
	return sum
}

// Find is the first index at which x is at least floor, or else len(x).
func Find(x []float32, floor float32) int {
	n := whole(x)
	if i := active.find(x[:n], floor); i < n {
		return i
	}
	return n + findGo(x[n:], floor)
}

// SumAtLeast adds the values that are at least floor, in an order that len(x) alone fixes.
func SumAtLeast(x []float32, floor float32) float32 {
	n := whole(x)
	return active.sumAtLeast(x[:n], floor) + sumAtLeastGo(x[n:], floor)
}

// Add adds x to dst.
func Add(dst, x []float32) {
	n := whole(dst)
	x = x[:len(dst)]
	active.add(dst[:n], x[:n])
	addGo(dst[n:], x[n:])
}

// Scale multiplies x by c.
func Scale(x []float32, c float32) {
	n := whole(x)
	active.scale(x[:n], x[:n], c)
	scaleGo(x[n:], x[n:], c)
}

// SwiGLU sets gate to SiLU(gate)·up.
func SwiGLU(gate, up []float32) {
	n := whole(gate)
	up = up[:len(gate)]
	active.swiglu(gate[:n], up[:n])
	swigluGo(gate[n:], up[n:])
}

// Rotate turns each pair (x[i], x[i+len(cos)]) by the angle whose cosine and sine are given.
func Rotate(x, cos, sin []float32) {
	n, half := whole(cos), len(cos)
	low, high, sin := x[:half], x[half:2*half], sin[:half]
	active.rotate(low[:n], high[:n], cos[:n], sin[:n])
	rotateGo(low[n:], high[n:], cos[n:], sin[n:])
}

// Norm is an RMSNorm or, with a bias, a LayerNorm. Its vectors and rows are padded with zeros to whole blocks.
type Norm struct {
	Size         int // without the padding
	Epsilon      float32
	Weight, Bias []float32
}

// Apply writes the normalized x to dst.
func (n *Norm) Apply(dst, x []float32) {
	dst, x = dst[:Padded(n.Size)], x[:Padded(n.Size)]
	if n.Bias != nil {
		active.subtract(dst, x, active.sum(x)/float32(n.Size))
		clear(dst[n.Size:])
		x = dst
	}
	active.weigh(dst, x, n.Weight[:len(x)], 1/n.deviation(x))
	if n.Bias != nil {
		Add(dst, n.Bias)
	}
}

func (n *Norm) deviation(x []float32) float32 {
	return sqrt(active.sumSquares(x)/float32(n.Size) + n.Epsilon)
}

func maxGo(x []float32) float32 {
	largest := minusInfinity
	for _, v := range x {
		if v > largest {
			largest = v
		}
	}
	return largest
}

// fold adds the upper half of the running sums to the lower until one is left.
func fold(sums *[lanes]float32) float32 {
	for half := lanes / 2; half > 0; half /= 2 {
		addGo(sums[:half], sums[half:])
	}
	return sums[0]
}

func sumGo(x []float32) float32 {
	var sums [lanes]float32
	for i, v := range x {
		sums[i%lanes] += v
	}
	return fold(&sums)
}

func sumAtLeastGo(x []float32, floor float32) float32 {
	var sums [lanes]float32
	for i, v := range x {
		if v >= floor {
			sums[i%lanes] += v
		}
	}
	return fold(&sums)
}

func findGo(x []float32, floor float32) int {
	for i, v := range x {
		if v >= floor {
			return i
		}
	}
	return len(x)
}

func sumSquaresGo(x []float32) float32 {
	var sums [lanes]float32
	for i, v := range x {
		sums[i%lanes] += float32(v * v)
	}
	return fold(&sums)
}

func expSumGo(dst, x []float32, largest, scale float32) float32 {
	for i, v := range x {
		dst[i] = Exp((v - largest) * scale)
	}
	return sumGo(dst)
}

func addGo(dst, x []float32) {
	for i := range dst {
		dst[i] += x[i]
	}
}

func subtractGo(dst, x []float32, c float32) {
	for i, v := range x {
		dst[i] = v - c
	}
}

func scaleGo(dst, x []float32, c float32) {
	for i, v := range x {
		dst[i] = v * c
	}
}

func weighGo(dst, x, weight []float32, c float32) {
	for i, v := range x {
		dst[i] = v * c * weight[i]
	}
}

// blendGo sets dst to dst·a + x·b.
func blendGo(dst, x []float32, a, b float32) {
	for i, v := range x {
		dst[i] = fma(v, b, dst[i]*a)
	}
}

func rotateGo(low, high, cos, sin []float32) {
	for i, a := range low {
		b := high[i]
		low[i], high[i] = fma(-b, sin[i], a*cos[i]), fma(a, sin[i], b*cos[i])
	}
}

// swigluGo sets gate to SiLU(gate)·up.
func swigluGo(gate, up []float32) {
	for i, g := range gate {
		gate[i] = g / (1 + Exp(-g)) * up[i]
	}
}

// gateGo multiplies x by the sigmoid of gate.
func gateGo(x, gate []float32) {
	for i, g := range gate {
		x[i] /= 1 + Exp(-g)
	}
}

// GELU's tanh form is x·sigmoid(2·√(2/π)·(x + 0.044715·x³)). The generator has the same constants.
const (
	geluLinear = -2 * math.Sqrt2 / math.SqrtPi
	geluCubic  = geluLinear * 0.044715
)

func geluGo(x []float32) {
	for i, v := range x {
		x[i] = v / (1 + Exp(v*fma(v*v, geluCubic, geluLinear)))
	}
}

// exactGELUSeries is a polynomial in x², highest power first. With it, x/(1 + Exp(x·series)) is within 1e-6 of x·Φ(x).
// The generators and the shader have the same constants.
var exactGELUSeries = [...]float32{-3.611234e-9, 2.6689287e-7, -7.93822e-6, 1.1048032e-4, 6.625997e-5, -7.266857e-2, -1.5957685}

func exactGELUGo(x []float32) {
	for i, v := range x {
		square, p := float32(v*v), exactGELUSeries[0]
		for _, c := range exactGELUSeries[1:] {
			p = fma(p, square, c)
		}
		x[i] = v / (1 + Exp(v*p))
	}
}

func narrowGo(dst []uint16, x []float32) {
	for i, v := range x {
		dst[i] = toHalf(v)
	}
}
