package cpu

import (
	"fmt"
	"math"
	"slices"
	"testing"

	"github.com/lockstep/lockstep/internal/arch"
	"github.com/lockstep/lockstep/internal/engine/cpu/compact"
	"github.com/lockstep/lockstep/internal/engine/device"
	"github.com/lockstep/lockstep/internal/layout"
)

func newMatrix(t testing.TB, form Form, rows [][]float32) *Matrix {
	m := fencedArena(t, MatrixBytes(form, len(rows), len(rows[0]))).Matrix(form, len(rows), len(rows[0]))
	for i, row := range rows {
		m.SetRow(i, fenced(t, row))
	}
	return m
}

func newInput(t testing.TB, v *View, tokens [][]float32) *Input {
	in := &Input{}
	in.Reset(v, len(tokens))
	in.data = fenced(t, in.data)
	for i, token := range tokens {
		in.Set(i, 0, token)
	}
	return in
}

func multiply(t testing.TB, d *Device, v *View, tokens [][]float32) []float32 {
	dst := fenced(t, make([]float32, len(tokens)*v.Width()))
	d.multiplier.multiply(dst, v.Width(), v, newInput(t, v, tokens))
	d.multiplier.run()
	return dst
}

func (r random) rows(count, width int) (rows [][]float32) {
	for range count {
		rows = append(rows, r.values(width))
	}
	return rows
}

// extremes are rows whose quantized values are all as large as can be, in every pattern of four signs.
// They find a sum that saturates or overflows.
func extremes(width int) (rows [][]float32) {
	for signs := range 16 {
		row := make([]float32, width)
		for i := range row {
			row[i] = float32(1 - 2*(signs>>(i%4)&1))
		}
		rows = append(rows, row)
	}
	return rows
}

// edges are tokens whose quantized values reach the limits that boundedMagnitude sets.
func edges(width int) (rows [][]float32) {
	const half = 31.51 // of 127, and rounds up
	for _, block := range [][Block]float32{
		{127, 0, 0, 127, 127, 0, 0, 127}, {63.5, 63.5, 63.5, 63.5}, {127, -127, -127, 127},
		{half, half, 0, 0, half, half, 0, 0, half, half, 0, 0, half, 127/octetShare - 7*half},
	} {
		for _, sign := range []float32{1, -1} {
			row := make([]float32, width)
			for i := range row {
				row[i] = sign * block[(i+i/Block*Block/2)%Block]
			}
			rows = append(rows, row)
		}
	}
	return rows
}

// matrix has random weights. Its last rows have only the least and the greatest code, in every pattern of four.
func (r random) matrix(t testing.TB, form Form, rows int, cols layout.Span) *Matrix {
	f := &forms[form]
	if f.compact != nil {
		return r.compactMatrix(t, form, rows, cols)
	}
	if f.bits == 0 {
		return newMatrix(t, form, r.rows(rows, cols.Len()))
	}
	m := fencedArena(t, ShardBytes(form, rows, cols)).Shard(form, rows, cols)
	for row := range rows {
		for block := range m.blocks {
			c := r.cell(f)
			for i := 0; i < Block && rows-row <= 16; i++ {
				c.codes[i] = uint8(row >> (i % 4) & 1 * (1<<f.bits - 1))
			}
			square, scales := m.at(row/Block, block)
			f.put(square, scales, row%Block, &c)
		}
	}
	return m
}

// compactMatrix has random bits. In its last rows each unit and each nibble has all of its bits set, or none.
func (r random) compactMatrix(t testing.TB, form Form, rows int, cols layout.Span) *Matrix {
	f, m := forms[form].compact, fencedArena(t, ShardBytes(form, rows, cols)).Shard(form, rows, cols)
	for row := range rows {
		draw := r.Uint32
		if rows-row <= 16 {
			draw = func() uint32 { return -(r.Uint32() & 1) }
		}
		for block := range m.blocks {
			var c compact.Cell
			for i := range c.Units {
				c.Units[i] = draw()
			}
			for i := range c.Nibbles {
				c.Nibbles[i] = uint8(draw())
			}
			scales := r.values(2)
			c.Scales = [2]uint16{toHalf(scales[0] / 256), toHalf(scales[1] / 256)}
			if f.Family == compact.MXFP4Family {
				c.Nibbles[1] = 7
				if row == Block {
					c.Nibbles = [6]uint8{uint8(block % 3)} // The least two exponents make subnormal scales.
				}
			}
			if f.Family == compact.Int4Family {
				c.Scales = [2]uint16{uint16(draw()), uint16(toBF16(scales[1] / 256))}
			}
			square, header := m.at(row/Block, block)
			f.Put(square, header, row%Block, &c)
		}
	}
	return m
}

func (r random) cell(f *form) (c cell) {
	for i := range c.codes {
		c.codes[i] = uint8(r.IntN(1 << f.bits))
	}
	for i, scale := range r.values(2) {
		c.scales[i], c.factors[i] = toHalf(scale/256), uint8(r.IntN(64))
		if f.halved() {
			c.factors[i] = uint8(r.IntN(256))
		} else if f.e4m3 {
			c.scales[i], c.factors[i] = uint16(toBF16(scale/256)), uint8(115+r.IntN(8))
		}
	}
	return c
}

func forEachForm(t *testing.T, test func(t *testing.T, form Form)) {
	for form := range formCount {
		t.Run(forms[form].name, func(t *testing.T) { test(t, form) })
	}
}

// forEachRounding is forEachForm for those that SetRow takes.
func forEachRounding(t *testing.T, test func(t *testing.T, form Form)) {
	for _, form := range []Form{F32, F16, BF16, Q8, Q4, FP8} {
		t.Run(forms[form].name, func(t *testing.T) { test(t, form) })
	}
}

func TestProductsHaveTheSameBitsForAnyNumberOfTokens(t *testing.T) {
	const rows, cols = 5*Block - 3, 7 * Block
	random := newRandom(1)
	tokens := slices.Concat(random.rows(2, cols), edges(cols), extremes(cols), [][]float32{make([]float32, cols)}, random.rows(groupTokens-20, cols))
	cuts := []int{0, 2 * Block, 3 * Block, 4 * Block, 6 * Block, cols}
	forEachForm(t, func(t *testing.T, form Form) {
		whole := random.matrix(t, form, rows, layout.Span{From: 5 * Block, To: 5*Block + cols}).Rows(layout.Span{To: rows})
		sliced := whole.Sliced([]layout.Span{{To: 4}, {From: 4, To: 5}}, func(slice int) int { return cuts[slice] })
		var want [2][]float32
		forEachISA(t, func(t *testing.T) {
			d := NewDevice(newPool(t, 2))
			for i, v := range []*View{whole, sliced} {
				counts := []int{1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 23, 24, 25, 47, groupTokens + 1, len(tokens)}
				if want[i] == nil { // the Go kernel is slow, and has one path
					want[i], counts = slices.Clone(multiply(t, d, v, tokens)), []int{1, 13}
				}
				for _, n := range counts {
					wantSameBits(t, fmt.Sprintf("view %d, %d tokens", i, n), multiply(t, d, v, tokens[:n]), want[i][:n*v.Width()])
				}
				for n := range 27 {
					wantSameBits(t, fmt.Sprintf("view %d, token %d", i, n), multiply(t, d, v, tokens[n:n+1]), want[i][n*v.Width():][:v.Width()])
				}
			}
		})
	})
}

func TestCompactRowsLongerThanOneExpansionHaveTheSameBits(t *testing.T) {
	const blocks = 3*wideSquares + 5
	random := newRandom(7)
	tokens := random.rows(wideTokens+1, blocks*Block)
	cuts := []int{0, 3, wideSquares, wideSquares + 1, 2*wideSquares + 7, blocks - 1, blocks}
	for form := Q2K; form <= Int4G128; form++ {
		whole := random.matrix(t, form, 2*Block, layout.Span{From: 3, To: 3 + blocks}.Times(Block)).Rows(layout.Span{To: 2 * Block})
		sliced := whole.Sliced([]layout.Span{{To: 1}, {From: 1, To: 6}}, func(slice int) int { return cuts[slice] * Block })
		var want []float32
		forEachISA(t, func(t *testing.T) {
			d := NewDevice(newPool(t, 1))
			got := slices.Concat(multiply(t, d, whole, tokens), multiply(t, d, sliced, tokens), multiply(t, d, sliced, tokens[:2]))
			if want == nil {
				want = got
			}
			wantSameBits(t, forms[form].name, got, want)
		})
	}
}

func TestAGatheredCompactMatrixMultipliesItsOwnColumns(t *testing.T) {
	reference, tokens := readBlockReference(t), newRandom(8).rows(2, 6*Block)
	cols := []layout.Span{{From: 320, To: 384}, {From: 64, To: 128}, {From: 512, To: 576}}
	for form := Q2K; form <= IQ1M; form++ {
		stored, all := reference.Rows[forms[form].name].Stored, make([]float32, reference.Weights)
		Widen(all, form, stored)
		m, row := fencedArena(t, 1<<16).place(gatheredShape(form, 1, cols), 1), make([]float32, 6*Block)
		m.SetStored(0, stored)
		m.Row(row, 0)
		wantSameBits(t, forms[form].name, row, slices.Concat(all[320:384], all[64:128], all[512:576]))
		var want []float32
		forEachISA(t, func(t *testing.T) {
			got := slices.Clone(multiply(t, NewDevice(newPool(t, 1)), m.Rows(layout.Span{To: 1}), tokens))
			if want == nil {
				want = got
			}
			wantSameBits(t, forms[form].name, got, want)
		})
	}
}

// distance is how far a product is from the exact one, as a part of its size.
func distance(got []float32, weights, tokens [][]float32) float64 {
	var wrong, size float64
	for i, value := range got {
		var exact float64
		for col, w := range weights[i%len(weights)] {
			exact += float64(w) * float64(tokens[i/len(weights)][col])
		}
		wrong, size = wrong+math.Pow(float64(value)-exact, 2), size+exact*exact
	}
	return math.Sqrt(wrong / size)
}

func TestProductsAreThoseOfTheRowsThatAreReadBack(t *testing.T) {
	const cols = 11 * Block
	random := newRandom(5)
	tokens := random.rows(3, cols)
	forEachForm(t, func(t *testing.T, form Form) {
		m, weights := random.matrix(t, form, 2*Block, layout.Span{From: 3 * Block, To: 3*Block + cols}), random.rows(2*Block, cols)
		for i, row := range weights {
			m.Row(row, i)
		}
		bound := 1e-6
		if forms[form].integer() {
			bound = 0.015 // from rounding the activations
		}
		got := multiply(t, NewDevice(newPool(t, 1)), m.Rows(layout.Span{To: len(weights)}), tokens)
		if off := distance(got, weights, tokens); !(off < bound) {
			t.Errorf("the product is off by %.2g of its size, want under %v", off, bound)
		}
	})
}

func TestAStridedProductLeavesTheGaps(t *testing.T) {
	const stride = 3 * Block
	random, d := newRandom(6), NewDevice(newPool(t, 2))
	v := random.matrix(t, Q4K, 2*Block, layout.Span{To: Block}).Rows(layout.Span{To: 2 * Block})
	for _, n := range []int{1, 3, groupTokens + 1} {
		tokens, got := random.rows(n, Block), fenced(t, random.values((n-1)*stride+v.Width()))
		want, dense := slices.Clone(got), multiply(t, d, v, tokens)
		for token := range n {
			copy(want[token*stride:], dense[token*v.Width():][:v.Width()])
		}
		d.multiplier.multiply(got, stride, v, newInput(t, v, tokens))
		d.multiplier.run()
		wantSameBits(t, fmt.Sprintf("%d tokens", n), got, want)
	}
}

func TestProductsAreCloseToTheExactOnes(t *testing.T) {
	const cols = 8 * Block
	random := newRandom(2)
	weights, tokens := random.rows(Block, cols), random.rows(3, cols)
	bounds := [formCount]float64{F32: 1e-6, F16: 4e-4, BF16: 3e-3, Q8: 0.01, Q4: 0.11, FP8: 0.033}
	forEachRounding(t, func(t *testing.T, form Form) {
		got := multiply(t, NewDevice(newPool(t, 1)), newMatrix(t, form, weights).Rows(layout.Span{To: Block}), tokens)
		if off := distance(got, weights, tokens); !(off < bounds[form]) {
			t.Errorf("the product is off by %.2g of its size, want under %v", off, bounds[form])
		}
	})
}

func TestActivationsFeedTheNextProductWithTheSameBits(t *testing.T) {
	const rows = 4 * Block
	random := newRandom(3)
	bias, tokens := random.values(rows), random.rows(groupTokens+5, Block)
	for gated, inner := range map[bool]int{false: rows, true: rows / 2} {
		forEachForm(t, func(t *testing.T, form Form) {
			up := random.matrix(t, form, rows, layout.Span{To: Block}).Rows(layout.Span{To: rows})
			down := random.matrix(t, (form+2)%formCount, Block, layout.Span{To: inner}).Rows(layout.Span{To: Block})
			var want []float32
			forEachISA(t, func(t *testing.T) {
				d := NewDevice(newPool(t, 2))
				if want == nil {
					want = slices.Clone(multiply(t, d, down, activations(multiply(t, d, up, tokens), bias, gated)))
				}
				for _, n := range []int{len(tokens), 1, 7, 31} {
					out, got := &Input{}, make([]float32, n*Block)
					out.Reset(down, n)
					out.data = fenced(t, out.data)
					activation := map[bool]device.Activation{false: device.GELU, true: device.InterleavedGate}[gated]
					d.multiplier.activate(out, up, newInput(t, up, tokens[:n]), bias, activation, arch.SwiGLU)
					d.multiplier.run()
					d.multiplier.multiply(got, down.Width(), down, out)
					d.multiplier.run()
					wantSameBits(t, fmt.Sprintf("gated %v, %d tokens", gated, n), got, want[:len(got)])
				}
			})
		})
	}
}

// activations does the rest of what Activate does to a product, in separate steps.
func activations(product, bias []float32, gated bool) (tokens [][]float32) {
	for x := range slices.Chunk(product, len(bias)) {
		if Add(x, bias); !gated {
			geluGo(x)
			tokens = append(tokens, x)
			continue
		}
		var token []float32
		for pair := range slices.Chunk(x, 2*Block) {
			SwiGLU(pair[:Block], pair[Block:])
			token = append(token, pair[:Block]...)
		}
		tokens = append(tokens, token)
	}
	return tokens
}

func TestWeightsAreRoundedAsGGMLRoundsThem(t *testing.T) {
	for name, c := range map[string]struct {
		form      Form
		row, want []float32
	}{
		"q8 rounds halves away from zero":  {Q8, []float32{-127, 0.5, -0.5, 2.5, 0.49999997}, []float32{-127, 1, -1, 3, 0}},
		"q8 has a float16 scale":           {Q8, []float32{127 * (1 + 0x1p-12)}, []float32{127}},
		"q4 makes the first extreme -8":    {Q4, []float32{1.4, 8, -8, -0.6}, []float32{1, 8, -7, -1}},
		"q4 keeps a negative extreme":      {Q4, []float32{0.5, -16, 16, 1}, []float32{0, -16, 14, 2}},
		"q8 of next to nothing is nothing": {Q8, []float32{1e-40, -1e-38}, nil},
		"q4 of next to nothing is nothing": {Q4, []float32{1e-40, -1e-38}, nil},
	} {
		t.Run(name, func(t *testing.T) {
			forEachISA(t, func(t *testing.T) {
				row, want, got := make([]float32, Block), make([]float32, Block), make([]float32, Block)
				copy(row, c.row)
				copy(want, c.want)
				if newMatrix(t, c.form, [][]float32{row}).Row(got, 0); !slices.Equal(got, want) {
					t.Errorf("got %v, want %v", got, want)
				}
			})
		})
	}
}

func TestRowsReadBackWithTheSameBits(t *testing.T) {
	random := newRandom(4)
	const cols = (planes + 2) * Block
	rows := slices.Concat(random.rows(40, cols), extremes(cols))
	rows[20][0], rows[20][1], rows[20][2] = 1+0x1p-8, 1+3*0x1p-8, 1+0x1p-11 // ties in bfloat16 and in float16
	for i, row := range rows[:20] {
		scaleGo(row, row, float32(math.Pow(2, float64(10-7*i)))) // down to float32's subnormals
	}
	forEachRounding(t, func(t *testing.T, form Form) {
		var want []float32
		forEachISA(t, func(t *testing.T) {
			m, got := newMatrix(t, form, rows), make([]float32, len(rows)*cols)
			for i := range rows {
				m.Row(got[i*cols:], i)
			}
			if want == nil {
				want = got
			}
			wantSameBits(t, "rows", got, want)
		})
	})
}
