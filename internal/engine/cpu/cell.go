package cpu

import "math"

// cell is one block of one row, in a form that has codes.
//
// A group is four consecutive codes, and in a square a row's unit of a line is four bytes, one for each of them:
//
//	8 bits       a line for each group; but two codes a unit for e4m3fn, in 16 lines
//	4 to 6 bits  4 lines, with the low four bits of group i below those of group i+4
//	5 bits       then a line whose bit i is the fifth of group i
//	6 bits       then a line for each half of the block, with the top two bits of its four groups
type cell struct {
	codes   [Block]uint8
	scales  [2]uint16 // float16s, or the halves of E4M3's float32
	factors [2]uint8
}

const (
	groups     = Block / 4
	lowBits    = 0x01010101
	lowPairs   = 0x03030303
	lowNibbles = 0x0f0f0f0f
)

// iq4Levels are the integers of the IQ4 forms.
var iq4Levels = [16]int8{-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113}

func (c *cell) groups() *[groups]uint32 { return (*[groups]uint32)(cast[uint32](c.codes[:])) }

// put writes a row's cell to its square and scales.
func (f *form) put(square, scales []byte, row int, c *cell) {
	for i := range f.scales {
		le.PutUint16(scales[f.scaleAt(i, row):], c.scales[i])
	}
	for i := range f.factors {
		square[f.factorsAt()+i*Block+row] = c.factors[i]
	}
	if f.e4m3 {
		lines := (*[Block / 2 * Block]uint16)(cast[uint16](square[f.codesAt():]))
		for i, pair := range cast[uint16](c.codes[:]) {
			lines[i*Block+row] = pair
		}
		return
	}
	units, g := cast[uint32](square[f.codesAt():])[row:], c.groups()
	if f.bits == 8 {
		for i, group := range g {
			units[i*Block] = group
		}
		return
	}
	for i := range groups / 2 {
		units[i*Block] = g[i]&lowNibbles | g[i+groups/2]&lowNibbles<<4
	}
	switch f.bits {
	case 5:
		var fifths uint32
		for i, group := range g {
			fifths |= group >> 4 & lowBits << i
		}
		units[4*Block] = fifths
	case 6:
		for half := range 2 {
			g := g[4*half:][:4]
			units[(4+half)*Block] = g[0]>>4&lowPairs | g[1]>>4&lowPairs<<2 | g[2]>>4&lowPairs<<4 | g[3]>>4&lowPairs<<6
		}
	}
}

// get undoes put.
func (f *form) get(c *cell, square, scales []byte, row int) {
	for i := range f.scales {
		c.scales[i] = le.Uint16(scales[f.scaleAt(i, row):])
	}
	for i := range f.factors {
		c.factors[i] = square[f.factorsAt()+i*Block+row]
	}
	if f.e4m3 {
		lines, pairs := cast[uint16](square[f.codesAt():]), cast[uint16](c.codes[:])
		for i := range pairs {
			pairs[i] = lines[i*Block+row]
		}
		return
	}
	units, g := cast[uint32](square[f.codesAt():])[row:], c.groups()
	for i := range g {
		if f.bits == 8 {
			g[i] = units[i*Block]
			continue
		}
		g[i] = units[i%4*Block] >> (i / 4 * 4) & lowNibbles
		switch f.bits {
		case 5:
			g[i] |= units[4*Block] >> i & lowBits << 4
		case 6:
			g[i] |= units[(4+i/4)*Block] >> (i % 4 * 2) & lowPairs << 4
		}
	}
}

func (f *form) scaleAt(i, row int) int {
	if f.e4m3 {
		return 4*row + 2*i
	}
	return i*scaleBytes + 2*row
}

// halved reports whether each half of a block has a factor of its own.
func (f *form) halved() bool { return f.factors == 2 && !f.minimum }

// integers gives the terms of a cell of an integer form: weight i is w[i]·scale + minimum.
func (f *form) integers(w *[Block]int32, c *cell) (scale, minimum float32) {
	for i, code := range &c.codes {
		if w[i] = int32(code) - f.offset; f.levels {
			w[i] = int32(iq4Levels[code&15])
		}
	}
	scale, minimum = fromHalf(c.scales[0]), fromHalf(c.scales[1])
	switch {
	case f.halved():
		for i := range w {
			w[i] *= int32(int8(c.factors[i/(Block/2)]))
		}
	case f.factors > 0: // these products are exact
		scale, minimum = scale*float32(int8(c.factors[0])), minimum*float32(c.factors[1])
	}
	return scale, minimum
}

func (f *form) e4m3Scale(c *cell) float32 {
	if f.factors > 0 {
		return math.Float32frombits(uint32(c.factors[0]) << 23)
	}
	return math.Float32frombits(uint32(c.scales[0]) | uint32(c.scales[1])<<16)
}

// dequantize gives the same bits as GGML, down to the signs of zeros.
func (f *form) dequantize(x *[Block]float32, c *cell) {
	switch {
	case f.e4m3:
		scale := f.e4m3Scale(c)
		for i, code := range &c.codes {
			x[i] = shrunkE4M3(code) * (1 / e4m3Shrink) * scale
		}
	case f.halved():
		scale := fromHalf(c.scales[0])
		for i, code := range &c.codes {
			x[i] = scale * float32(int8(c.factors[i/(Block/2)])) * float32(int32(code)-f.offset)
		}
	default:
		var w [Block]int32
		scale, minimum := f.integers(&w, c)
		for i, v := range &w {
			if x[i] = float32(float32(v) * scale); f.minimum {
				x[i] += minimum
			}
		}
	}
}
