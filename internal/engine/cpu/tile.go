package cpu

const (
	maxTileTokens = 12
	// maxPending is the depth of a summation tree over 65,536 slices.
	maxPending = 16
)

// tile is one call of a product kernel: one panel, a few tokens, one sum. The assembly reads it by field.
type tile struct {
	pending      [maxPending][maxTileTokens][Block]float32 // sums that wait for their right sibling
	scratch      [Block][Block]int32                       //nolint:unused // for the assembly
	tokens       int
	matrix       *Matrix
	panel, block int // where the sum starts
	leaves       []leaf

	input       []byte
	inputStride int // bytes from block to block
	dst         []float32
	dstStride   int // values from token to token

	// The assembly finds the squares with these. Each is a plane after the last, and wraps around at end.
	square, end, headers uintptr // the headers are the panel's
	planeBytes           int
	number               int // of the first block, counted from the start of the first header's run
	numberStep           int

	// For each block it prefetches aheadBytes at ahead. That moves through the planes in the same way.
	// AVX-512 instead prefetches once for each line of a square, and moves ahead by aheadStep each time.
	ahead                 uintptr
	aheadBytes, aheadStep int

	// Scratch of the Go kernels.
	floats [Block][Block]float32
	dots   [Block]float32
}

func multiplyGo(t *tile) {
	f, depth, block := &forms[t.matrix.form], 0, 0
	for _, l := range t.leaves {
		sums := t.pending[depth][:t.tokens]
		clear(sums)
		for range l.blocks {
			square, scales := t.matrix.at(t.panel, t.block+block)
			switch records := t.input[block*t.inputStride:]; {
			case f.compact != nil:
				accumulateCompact(f.compact, sums, square, scales, cast[record](records))
			case f.integer():
				f.accumulateIntegers(sums, square, scales, cast[record](records))
			case f.e4m3:
				t.accumulateE4M3(sums, square, scales, cast[[Block]float32](records))
			default:
				t.accumulateFloats(sums, square, cast[[Block]float32](records))
			}
			block++
		}
		for range l.merges {
			for token := range t.tokens {
				addGo(t.pending[depth-1][token][:], t.pending[depth][token][:])
			}
			depth--
		}
		depth++
	}
	for token := range t.tokens {
		copy(t.dst[token*t.dstStride:], t.pending[0][token][:])
	}
}

// accumulateIntegers adds each row's exact dot product, times the two scales, with one rounding.
// A form with a minimum then adds that times the sum of the inputs, with another.
func (f *form) accumulateIntegers(sums [][Block]float32, square, scales []byte, records []record) {
	var c cell
	var w [Block]int32
	for row := range Block {
		f.get(&c, square, scales, row)
		scale, minimum := f.integers(&w, &c)
		for token := range sums {
			r := &records[token]
			dot, x := int32(0), &r.values
			for i := 0; i < Block-3; i += 4 {
				dot += w[i]*int32(x[i]) + w[i+1]*int32(x[i+1]) + w[i+2]*int32(x[i+2]) + w[i+3]*int32(x[i+3])
			}
			sum := fma(float32(dot), scale*r.scale, sums[token][row])
			if f.minimum {
				sum = fma(minimum, r.total, sum)
			}
			sums[token][row] = sum
		}
	}
}

// accumulateFloats adds each row's products in input order, with one rounding each.
func (t *tile) accumulateFloats(sums [][Block]float32, square []byte, records [][Block]float32) {
	for row := range Block {
		forms[t.matrix.form].unpack(&t.floats[row], square, row)
	}
	for token := range sums {
		t.chain(&sums[token], &records[token])
	}
}

// accumulateE4M3 sums each row's products from zero, in input order, and adds that times the row's scale.
func (t *tile) accumulateE4M3(sums [][Block]float32, square, scales []byte, records [][Block]float32) {
	f := &forms[t.matrix.form]
	var c cell
	var grown [Block]float32
	for row := range Block {
		f.get(&c, square, scales, row)
		grown[row] = f.e4m3Scale(&c) * (1 / e4m3Shrink)
		for i, code := range c.codes {
			t.floats[row][i] = shrunkE4M3(code)
		}
	}
	for token := range sums {
		clear(t.dots[:])
		t.chain(&t.dots, &records[token])
		for row, dot := range t.dots {
			sums[token][row] = fma(dot, grown[row], sums[token][row])
		}
	}
}

func (t *tile) chain(sums, inputs *[Block]float32) {
	for i, x := range inputs {
		for row := range sums {
			// This is fma, which is too big for the compiler to inline and takes twice as long as a call.
			product := float64(t.floats[row][i]) * float64(x)
			sum := product + float64(sums[row])
			if roundsTwice(sum) {
				sum = sumToOdd(product, float64(sums[row]))
			}
			sums[row] = float32(sum)
		}
	}
}
