package compact

// GGML's types with codebooks. An IQ1 weight is -1, 0 or 1, plus or minus an eighth, so its integer counts eighths.
var (
	IQ3S   = withCodebook(coding(gridIQ3S, 4, AllSigns, 1, 1, 3, 5, 7, 9, 11, 13, 15), Small, parseIQ3S)
	IQ3XXS = withCodebook(coding(gridIQ3XXS, 4, ParitySigns, 4, 4, 12, 20, 28, 36, 44, 52, 62), Large, parseIQ3XXS)
	IQ2XXS = withCodebook(coding(gridIQ2XXS, 8, ParitySigns, 8, 8, 25, 43), Large, parseIQ2XXS)
	IQ2XS  = withCodebook(coding(gridIQ2XS, 8, ParitySigns, 8, 8, 25, 43), Halved, parseIQ2XS)
	IQ2S   = withCodebook(coding(gridIQ2S, 8, AllSigns, 8, 8, 25, 43), Halved, parseIQ2S)
	IQ1S   = withCodebook(coding(gridIQ1S, 8, BlockDelta, 8, -7, 1, 9), Small, parseIQ1S)
	IQ1M   = withCodebook(coding(gridIQ1S, 8, OctetDeltas, 8, -7, 1, 9), Halved, parseIQ1M)
)

// signsOf makes a unit of signs from four stored fields of so many bits, each of which belongs to eight weights.
func signsOf(fields uint64, fieldBits, stride int) (unit uint32) {
	const spread = 1 | 1<<7 | 1<<14 | 1<<21 // This takes bit i of four to byte i.
	for octet := range 4 {
		signs := uint32(fields>>(octet*stride)) & (1<<fieldBits - 1)
		unit |= signs & 15 * spread & lowBits << signBit(2*octet)
		unit |= signs >> 4 * spread & lowBits << signBit(2*octet+1)
	}
	return unit
}

// signsAndFactor reads a word of four fields of seven signs and a factor.
func signsAndFactor(word uint32) uint32 { return signsOf(uint64(word), 7, 7) | word>>28<<28 }

// setBitPlanes reads four fields that are stride bits apart, and makes a nibble of each of their bits.
func setBitPlanes(nibbles []uint8, fields uint64, stride int) {
	for bit := range nibbles {
		f := fields >> bit
		nibbles[bit] = uint8(f&1 | f>>stride&1<<1 | f>>(2*stride)&1<<2 | f>>(3*stride)&1<<3)
	}
}

func parseIQ3S(c *Cell, stored []byte, index int) {
	c.Scales[0] = le.Uint16(stored)
	c.Units = [4]uint32{le.Uint32(stored[2+8*index:]), le.Uint32(stored[6+8*index:]), signsOf(uint64(le.Uint32(stored[74+4*index:])), 8, 8)}
	c.Nibbles = [6]uint8{stored[66+index] & 15, stored[66+index] >> 4, stored[106+index/2] >> (index % 2 * 4) & 15}
}

func parseIQ3XXS(c *Cell, stored []byte, index int) {
	c.Scales[0] = le.Uint16(stored)
	c.Units = [4]uint32{le.Uint32(stored[2+8*index:]), le.Uint32(stored[6+8*index:]), signsAndFactor(le.Uint32(stored[66+4*index:]))}
}

func parseIQ2XXS(c *Cell, stored []byte, index int) {
	c.Scales[0] = le.Uint16(stored)
	c.Units = [4]uint32{le.Uint32(stored[2+8*index:]), signsAndFactor(le.Uint32(stored[6+8*index:]))}
}

func parseIQ2XS(c *Cell, stored []byte, index int) {
	fields, factors := le.Uint64(stored[2+8*index:]), stored[66+index]
	c.Scales[0] = le.Uint16(stored)
	for i := range 4 {
		c.Units[0] |= uint32(uint8(fields>>(16*i))) << (8 * i)
	}
	c.Units[1] = signsOf(fields>>9, 7, 16) | uint32(factors)<<28
	setBitPlanes(c.Nibbles[:1], fields>>8, 16)
	c.Nibbles[1] = factors >> 4
}

func parseIQ2S(c *Cell, stored []byte, index int) {
	c.Scales[0] = le.Uint16(stored)
	c.Units = [4]uint32{le.Uint32(stored[2+4*index:]), signsOf(uint64(le.Uint32(stored[34+4*index:])), 8, 8)}
	c.Nibbles = [6]uint8{2: stored[74+index] & 15, 3: stored[74+index] >> 4}
	setBitPlanes(c.Nibbles[:2], uint64(stored[66+index]), 2)
}

func parseIQ1S(c *Cell, stored []byte, index int) {
	fields := le.Uint16(stored[34+2*index:])
	c.Scales[0] = le.Uint16(stored)
	c.Units[0] = le.Uint32(stored[2+4*index:])
	setBitPlanes(c.Nibbles[:3], uint64(fields), 3)
	c.Nibbles[3] = uint8(fields >> 12)
}

// parseIQ1M collects the scale from the top nibbles of the four words that hold the factors.
func parseIQ1M(c *Cell, stored []byte, index int) {
	for i := range 4 {
		c.Scales[0] |= uint16(stored[49+2*i]>>4) << (4 * i)
	}
	fields, factors := uint64(le.Uint16(stored[32+2*index:])), le.Uint16(stored[48+index/2*2:])>>(index%2*6)
	c.Units[0] = le.Uint32(stored[4*index:])
	c.Nibbles = [6]uint8{3: uint8(factors & 7), 4: uint8(factors >> 3 & 7)}
	setBitPlanes(c.Nibbles[:3], fields, 4)
	setBitPlanes(c.Nibbles[5:], fields>>3, 4)
}
