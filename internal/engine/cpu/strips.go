package cpu

import "math"

// A strip is 16 int8 for each of 16 lanes, as [8][lane][2]. The lanes of keys are positions, and those of values are
// dimensions, so that one kernel computes both products of attention.
const (
	stripPairs = 8
	// stripSize counts pairs of int8.
	stripSize = stripPairs * lanes
)

// Vectors are rounded to integers up to these magnitudes. A sum of 512 products of the two still fits in 32 bits.
const (
	largestInt8  = math.MaxInt8
	largestInt16 = math.MaxInt16
)

// stripProduct is one call of the kernel that multiplies a few rows of int16 by strips. The assembly reads it by field.
type stripProduct struct {
	rows  int
	cache []uint16
	// A strip lies in cache at the sum of a column and a term. Each column gives 16 outputs, and each term takes 16 inputs.
	// The assembly takes columns in twos, so it may read one past the last and write that one's outputs.
	columns, terms []int

	inputs    []int16   // [rows][rowStride]
	scales    []float32 // scales has one for each row.
	out       []float32
	outStride int

	// The assembly prefetches as much as it reads. For each strip it moves on by aheadStep bytes, and after
	// aheadStrips of them it goes to the next offset in ahead.
	ahead                  []int
	aheadStrips, aheadStep int
}

// multiplyStripsGo sets each output to its exact dot product, rounded to a float and multiplied by the row's scale.
func multiplyStripsGo(p *stripProduct) {
	for row := range p.rows {
		for c, column := range p.columns {
			var dots [lanes]int32
			for t, term := range p.terms {
				inputs := p.inputs[row*rowStride+t*lanes:][:lanes]
				for i, pair := range p.cache[column+term:][:stripSize] {
					first, second := inputs[i/lanes*2], inputs[i/lanes*2+1]
					dots[i%lanes] += int32(first)*int32(int8(pair)) + int32(second)*int32(int8(pair>>8))
				}
			}
			for lane, dot := range dots {
				p.out[row*p.outStride+c*lanes+lane] = float32(dot) * p.scales[row]
			}
		}
	}
}

// roundToGo scales x so that its largest magnitude becomes limit, and rounds it. It returns what undoes the scaling,
// which is a NaN if x has one.
func roundToGo(dst []int16, x []float32, limit float32) float32 {
	var bits uint32
	for _, v := range x {
		bits = max(bits, math.Float32bits(v)&^signBit)
	}
	largest := math.Float32frombits(bits)
	inverse := limit / max(largest, tiny)
	for i, v := range x {
		dst[i] = int16(math.Float32bits(float32(v*inverse) + roundingShift))
	}
	return largest / limit
}

// butterfliesGo puts the sums of neighbours in the first half of dst, and their differences in the second.
func butterfliesGo(dst, x []float32) {
	half := len(x) / 2
	for i := range half {
		dst[i] = x[2*i] + x[2*i+1]
		dst[half+i] = x[2*i] - x[2*i+1]
	}
}
