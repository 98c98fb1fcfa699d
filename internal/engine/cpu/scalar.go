package cpu

import "math"

// Go may fuse a product with a later sum unless a conversion rounds it first. So in this package every
// product that could meet a sum is wrapped in float32() or float64(), or fused on purpose.

// fma is a·b + c with one rounding.
func fma(a, b, c float32) float32 {
	product := float64(a) * float64(b) // exact
	sum := product + float64(c)
	if roundsTwice(sum) {
		sum = sumToOdd(product, float64(c))
	}
	return float32(sum)
}

// roundsTwice reports whether narrowing an already rounded sum could go the wrong way:
// it lies halfway between two float32 values, or among the subnormal ones.
func roundsTwice(sum float64) bool {
	const smallestNormal = (1023 - 126) << 53
	bits := math.Float64bits(sum)
	return bits<<35 == 1<<63 || bits<<1-1 < smallestNormal
}

// sumToOdd is a + b, with the last bit set if it is inexact, which makes a second rounding harmless.
func sumToOdd(a, b float64) float64 {
	sum := a + b
	fromB := sum - a
	lost := (a - (sum - fromB)) + (b - fromB)
	bits := math.Float64bits(sum)
	if lost == 0 {
		return sum
	}
	if (lost < 0) != (sum < 0) {
		bits--
	}
	return math.Float64frombits(bits | 1)
}

// The constants of Exp. The generator has the same ones.
const (
	expLowest  = -88  // gives the exponent field 0, and so the result 0
	expHighest = 88.3 // keeps the result finite
	// Adding roundingShift leaves the nearest integer in a float32's low bits.
	roundingShift = 3 << 22
	expShift      = roundingShift + 127
	ln2High       = 355.0 / 512
	ln2Low        = math.Ln2 - ln2High
)

// Exp is e^x within 3 ulp, in the same bits on every CPU. It is 0 for NaN and below -87.7, and constant above 88.3.
func Exp(x float32) float32 {
	if !(x > expLowest) {
		return 0
	}
	x = min(x, expHighest)
	shifted := fma(x, math.Log2E, expShift)
	n := shifted - expShift
	r := fma(n, -ln2Low, fma(n, -ln2High, x))
	p := float32(1.0 / 720)
	for _, c := range [...]float32{1.0 / 120, 1.0 / 24, 1.0 / 6, 1.0 / 2, 1, 1} {
		p = fma(p, r, c)
	}
	return float32(p * math.Float32frombits(math.Float32bits(shifted)<<23))
}

// Log is the natural logarithm, in the same bits on every CPU.
func Log(x float32) float32 {
	if !(x > 0) || x > math.MaxFloat32 {
		return float32(math.Log(float64(x))) // an infinity or NaN
	}
	return float32(log64(float64(x)))
}

// Pow is base^exponent for a positive base and a finite result, in the same bits on every CPU.
func Pow(base, exponent float32) float32 {
	x := float64(float64(exponent) * log64(float64(base)))
	n := math.RoundToEven(x / math.Ln2)
	r := math.FMA(n, -math.Ln2, x)
	p := 1.0
	for k := 14.0; k > 0; k-- {
		p = math.FMA(p, r/k, 1)
	}
	return float32(math.Ldexp(p, int(n)))
}

// log64 sums the series of 2·atanh((m-1)/(m+1)) for a mantissa m near 1.
func log64(x float64) float64 {
	m, exponent := math.Frexp(x)
	if m < math.Sqrt2/2 {
		m, exponent = m+m, exponent-1
	}
	s := (m - 1) / (m + 1)
	var p float64
	for k := 21.0; k > 0; k -= 2 {
		p = math.FMA(p, s*s, 2/k)
	}
	return math.FMA(float64(exponent), math.Ln2, p*s)
}

// Sincos gives the sine and cosine of an angle below 2^31, in the same bits on every CPU.
func Sincos(angle float32) (sin, cos float32) {
	const halfPiHigh = 0x1.921fb54442d18p0
	quadrant := math.RoundToEven(float64(angle) * (2 / math.Pi))
	r := math.FMA(quadrant, halfPiHigh-math.Pi/2, math.FMA(quadrant, -halfPiHigh, float64(angle)))
	s, c, square := 1.0, 1.0, -r*r
	for _, k := range [...][2]float64{
		{1.0 / (12 * 13), 1.0 / (11 * 12)}, {1.0 / (10 * 11), 1.0 / (9 * 10)}, {1.0 / (8 * 9), 1.0 / (7 * 8)},
		{1.0 / (6 * 7), 1.0 / (5 * 6)}, {1.0 / (4 * 5), 1.0 / (3 * 4)}, {1.0 / (2 * 3), 1.0 / (1 * 2)},
	} {
		s, c = math.FMA(s, square*k[0], 1), math.FMA(c, square*k[1], 1)
	}
	sin, cos = float32(s*r), float32(c)
	if int64(quadrant)&1 != 0 {
		sin, cos = cos, -sin
	}
	if int64(quadrant)&2 != 0 {
		sin, cos = -sin, -cos
	}
	return sin, cos
}

func sqrt(x float32) float32 { return float32(math.Sqrt(float64(x))) }

const signBit = 1 << 31

func fromBF16(h uint16) float32 { return math.Float32frombits(uint32(h) << 16) }

// toBF16 rounds a finite value to the nearest bfloat16, ties to even.
func toBF16(x float32) uint32 {
	bits := math.Float32bits(x)
	return (bits + 0x7fff + bits>>16&1) >> 16
}

func fromHalf(h uint16) float32 {
	sign, rest := uint32(h>>15)<<31, uint32(h&0x7fff)
	switch {
	case rest < 0x400:
		return math.Float32frombits(sign | math.Float32bits(float32(rest)*0x1p-24))
	case rest >= 0x7c00:
		return math.Float32frombits(sign | 0xff<<23 | rest<<13)
	}
	return math.Float32frombits(sign | (rest<<13 + (127-15)<<23))
}

// toHalf rounds to the nearest float16, ties to even.
func toHalf(x float32) uint16 {
	bits := math.Float32bits(x)
	sign, rest := uint16(bits>>31)<<15, bits&^signBit
	switch {
	case rest > 0xff<<23:
		return sign | 0x7e00
	case rest >= (127+16)<<23:
		return sign | 0x7c00
	case rest < (127-14)<<23: // beside one half, a float32's last bit is worth a subnormal float16's
		return sign | uint16(math.Float32bits(math.Float32frombits(rest)+0.5))
	}
	return sign | uint16((rest-(127-15)<<23+0xfff+rest>>13&1)>>13)
}
