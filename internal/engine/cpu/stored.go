package cpu

import "github.com/lockstep/lockstep/internal/engine/cpu/compact"

// Widen converts len(dst) stored values to float32. Unless they are F32, F16 or BF16, they are whole blocks of 32,
// from the start of a stored block.
func Widen(dst []float32, stored Form, data []byte) {
	n := whole(dst)
	switch stored {
	case F32:
		copy(cast[byte](dst), data[:4*len(dst)])
	case F16:
		active.widenF16(dst[:n], data[:2*n])
		widenF16Go(dst[n:], data[2*n:])
	case BF16:
		active.widenBF16(dst[:n], data[:2*n])
		widenBF16Go(dst[n:], data[2*n:])
	default:
		f := &forms[stored]
		var c cell
		var packed compact.Cell
		for i := range ceilDiv(len(dst), Block) {
			x, block := (*[Block]float32)(dst[i*Block:]), data[i/f.storedBlocks*f.storedBytes:]
			if f.compact != nil {
				f.compact.Read(&packed, block, i%f.storedBlocks)
				f.compact.Dequantize(x, &packed)
				continue
			}
			f.parse(&c, block, i%f.storedBlocks)
			f.dequantize(x, &c)
		}
	}
}

// words is a cell's codes, or 32 stored bytes, eight at a time.
type words = [Block / 8]uint64

const (
	wordBits    = lowBits<<32 | lowBits
	wordPairs   = lowPairs<<32 | lowPairs
	wordNibbles = lowNibbles<<32 | lowNibbles
)

func (c *cell) words() *words { return (*words)(cast[uint64](c.codes[:])) }

// setHalves reads 16 bytes that each hold code i below code i+16.
func (c *cell) setHalves(stored []byte) {
	a, b := le.Uint64(stored), le.Uint64(stored[8:])
	*c.words() = words{a & wordNibbles, b & wordNibbles, a >> 4 & wordNibbles, b >> 4 & wordNibbles}
}

// setNibbles reads the low or the high nibbles of 32 bytes.
func (c *cell) setNibbles(stored []byte, high int) {
	w, from := c.words(), (*[Block]byte)(stored)
	for i := range w {
		w[i] = le.Uint64(from[8*i:]) >> (4 * high & 7) & wordNibbles
	}
}

// addTops puts a field of each of 32 bytes above the codes' low four bits.
func (c *cell) addTops(stored []byte, shift int, mask uint64) {
	w, from := c.words(), (*[Block]byte)(stored)
	for i := range w {
		w[i] |= le.Uint64(from[8*i:]) >> (shift & 7) & mask << 4
	}
}

// addFifths makes bit i the fifth of code i.
func (c *cell) addFifths(bits uint32) {
	const spread = 1 | 1<<7 | 1<<14 | 1<<21 // takes bit i of four to byte i
	g := c.groups()
	for i := range g {
		g[i] |= bits >> (4 * i) & 15 * spread & lowBits << 4
	}
}

func parseQ8(c *cell, stored []byte, _ int) {
	c.scales[0] = le.Uint16(stored)
	w, from := c.words(), (*[Block]byte)(stored[2:])
	for i := range w {
		w[i] = le.Uint64(from[8*i:]) ^ wordBits<<7
	}
}

func parseQ4(c *cell, stored []byte, _ int) {
	c.scales[0] = le.Uint16(stored)
	c.setHalves(stored[2:])
}

func parseQ5(c *cell, stored []byte, _ int) {
	c.scales[0] = le.Uint16(stored)
	c.setHalves(stored[6:])
	c.addFifths(le.Uint32(stored[2:]))
}

func parseQ5M(c *cell, stored []byte, _ int) {
	c.scales = [2]uint16{le.Uint16(stored), le.Uint16(stored[2:])}
	c.setHalves(stored[8:])
	c.addFifths(le.Uint32(stored[4:]))
}

// setScalesK reads the head of a Q4_K or Q5_K superblock. Its minimum is to be subtracted, and a cell's is added.
func (c *cell) setScalesK(stored []byte, block int) {
	c.scales = [2]uint16{le.Uint16(stored), le.Uint16(stored[2:]) ^ 1<<15}
	s := stored[4:16]
	if block < 4 {
		c.factors = [2]uint8{s[block] & 63, s[block+4] & 63}
		return
	}
	c.factors = [2]uint8{s[block+4]&15 | s[block-4]>>6<<4, s[block+4]>>4 | s[block]>>6<<4}
}

func parseQ4K(c *cell, stored []byte, block int) {
	c.setScalesK(stored, block)
	c.setNibbles(stored[16+block/2*Block:], block%2)
}

func parseQ5K(c *cell, stored []byte, block int) {
	c.setScalesK(stored, block)
	c.setNibbles(stored[48+block/2*Block:], block%2)
	c.addTops(stored[16:], block, wordBits)
}

func parseQ6K(c *cell, stored []byte, block int) {
	c.scales[0], c.factors = le.Uint16(stored[208:]), [2]uint8(stored[192+2*block:])
	c.setNibbles(stored[(block/4*2+block%2)*Block:], block%4/2)
	c.addTops(stored[128+block/4*Block:], block%4*2, wordPairs)
}

func parseIQ4XS(c *cell, stored []byte, block int) {
	low, high := stored[4+block/2]>>(block%2*4)&15, uint8(le.Uint16(stored[2:])>>(2*block))&3
	c.scales[0], c.factors[0] = le.Uint16(stored), (low|high<<4)-32
	c.setHalves(stored[8+block*Block/2:])
}

func parseE4M3(c *cell, stored []byte, _ int) {
	c.scales, c.codes = [2]uint16{le.Uint16(stored), le.Uint16(stored[2:])}, [Block]uint8(stored[4:])
}
