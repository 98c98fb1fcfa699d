package cpu

import "github.com/lockstep/lockstep/internal/arch"

// This file has the kernels of a Gated DeltaNet.

// convolution is one call of the kernel that convolves some channels of one token. The assembly reads it by field.
type convolution struct {
	dst []float32
	// The last input is the token's own.
	inputs [arch.Taps][]float32
	// weights starts at the first channel's first tap, and stride values separate the taps.
	weights []float32
	stride  int
}

func convolveGo(c *convolution) {
	for i := range c.dst {
		sum := c.inputs[0][i] * c.weights[i]
		for tap := 1; tap < arch.Taps; tap++ {
			sum = fma(c.inputs[tap][i], c.weights[tap*c.stride+i], sum)
		}
		c.dst[i] = sum
	}
}

// strip is one call of the kernel that takes Block columns of a head's state through some tokens. Columns never meet,
// so they are the lanes. The assembly reads it by field.
type strip struct {
	// The state is [dim][Block]. The first token reads it at from, and every token leaves it at to, which may be the same.
	from, to    []float32
	dim, tokens int
	// Queries and keys are [token][dim]. The assembly also reads one more key, whose product it drops.
	queries, keys []float32
	// values has Block values for each token, valueStride apart. The outputs replace them.
	values      []float32
	valueStride int
	// gates has each token's decay and strength.
	gates []float32
	// ahead is the state that the next call will probably read.
	ahead uintptr
	// For each token, the x86 kernels also prefetch a head's worth of two rows of activations, and move on by their strides.
	rows, rowStrides [2]uintptr
	decay            [lanes]float32 //nolint:unused // for the assembly
}

func advanceGo(s *strip) {
	copy(s.to, s.from)
	for token := range s.tokens {
		query, key := s.queries[token*s.dim:][:s.dim], s.keys[token*s.dim:][:s.dim]
		values := s.values[token*s.valueStride:][:Block]
		decay, strength := s.gates[2*token], s.gates[2*token+1]
		var recalled, updates [Block]float32
		for i, k := range key {
			for column, state := range s.to[i*Block:][:Block] {
				recalled[column] = fma(state, k, recalled[column])
			}
		}
		for column, value := range values {
			updates[column] = fma(-decay, recalled[column], value) * strength
		}
		clear(values)
		for i, k := range key {
			row := s.to[i*Block:][:Block]
			for column, update := range updates {
				row[column] = fma(k, update, row[column]*decay)
				values[column] = fma(row[column], query[i], values[column])
			}
		}
	}
}

// unitEpsilon keeps the length of a query or a key from being zero. The model's definition fixes it.
const unitEpsilon = 1e-6

// scaleToLength gives a head about that length.
func scaleToLength(head []float32, length float32) {
	active.scale(head, head, length/sqrt(active.sumSquares(head)+unitEpsilon))
}

// log1p is ln(1+x) for x from 0 to 1, as the series of 2·atanh(x/(2+x)).
func log1p(x float32) float32 {
	s := x / (2 + x)
	square := s * s
	p := float32(2.0 / 15)
	for _, c := range [...]float32{2.0 / 13, 2.0 / 11, 2.0 / 9, 2.0 / 7, 2.0 / 5, 2.0 / 3, 2} {
		p = float32(p*square) + c
	}
	return float32(p * s)
}

// finishGates turns one token's projections into its heads' decays and strengths. All four have whole blocks.
func finishGates(decays, strengths, rate, bias []float32) {
	var spare [lanes]float32
	for i := 0; i < len(decays); i += lanes {
		x, strength := decays[i:][:lanes], strengths[i:][:lanes]
		copy(spare[:], strength)
		for j := range x {
			x[j] += bias[i+j]
		}
		// The strengths' memory holds Exp(-|x|) for a moment, because a local array would escape to the heap.
		for j, v := range x {
			strength[j] = -abs(v)
		}
		active.expSum(strength, strength, 0, 1)
		for j, v := range x {
			x[j] = rate[i+j] * (max(v, 0) + log1p(strength[j]))
		}
		active.expSum(x, x, 0, 1)
		copy(strength, spare[:])
	}
	active.expSum(strengths, strengths, 0, -1)
	for i, e := range strengths {
		strengths[i] = 1 / (1 + e)
	}
}
