package compact

// This file has the types in which each weight has bits of its own.

// Q2K is GGML's Q2_K. Each half of a block has a unit, whose bytes hold two bits of each of its four groups.
// The nibbles are the halves' factors, and then those of their minimums.
var Q2K = &Format{
	Family: Q2KFamily, Wide: Minimums, Units: 2, Nibbles: 4, Scales: 2, Shared: superblock, HasHalfFactors: true,
	parse: parseQ2K,
}

// Q3K is GGML's Q3_K. It has the units of Q2K, and a third in which bit i of each byte is the top bit of group i.
// The nibbles are the low bits of the halves' factors, and then the top two bits of both.
var Q3K = &Format{
	Family: Q3KFamily, Wide: Large, Units: 3, Nibbles: 3, Scales: 1, Shared: superblock, HasHalfFactors: true,
	parse: parseQ3K,
}

// MXFP4 has the four bits of group i below those of group i+4, in unit i. The nibbles are the scale's exponent.
var MXFP4 = &Format{Family: MXFP4Family, Wide: Small, Units: 4, Nibbles: 2, parse: parseMXFP4}

// Int4 is four-bit integers with a scale and a zero point for each run of so many blocks. Its units are those of MXFP4.
// Its header is the two halves of a float32 scale, whose lowest four bits hold the zero point instead.
func Int4(shared int) *Format {
	return &Format{Family: Int4Family, Wide: Small, Units: 4, Scales: 2, Shared: shared, parse: parseInt4}
}

// setPairs reads a block's low two bits from the 64 bytes that a superblock has for them.
func (c *Cell) setPairs(stored []byte, index int) {
	from := (*[block]byte)(stored[index/4*block:])
	for group := range groups {
		c.Units[group/4] |= le.Uint32(from[4*group:]) >> (index % 4 * 2) & lowPairs << (group % 4 * 2)
	}
}

func (c *Cell) pairs(group int) uint32 { return c.Units[group/4] >> (group % 4 * 2) & lowPairs }

func (c *Cell) quads(group int) uint32 { return c.Units[group%4] >> (group / 4 * 4) & lowNibbles }

// parseQ2K negates the stored minimum, which is to be subtracted.
func parseQ2K(c *Cell, stored []byte, index int) {
	first, second := stored[2*index], stored[2*index+1]
	c.Nibbles = [6]uint8{first & 15, second & 15, first >> 4, second >> 4}
	c.Scales = [2]uint16{le.Uint16(stored[80:]), le.Uint16(stored[82:]) ^ 1<<15}
	c.setPairs(stored[16:], index)
}

func decodeQ2K(t *Terms, c *Cell) {
	for group := range groups {
		t.setGroup(group, c.pairs(group), 0)
	}
	t.Scale = fromHalf(c.Scales[0])
	for half := range 2 {
		t.Factors[half] = int32(c.Nibbles[half])
		t.Minimums[half] = fromHalf(c.Scales[1]) * float32(c.Nibbles[2+half])
	}
}

func parseQ3K(c *Cell, stored []byte, index int) {
	c.setPairs(stored[32:], index)
	for group := range groups {
		c.Units[2] |= le.Uint32(stored[4*group:]) >> index & lowBits << group
	}
	for half := range 2 {
		n := 2*index + half
		c.Nibbles[half] = stored[96+n%8] >> (n / 8 * 4) & 15
		c.Nibbles[2] |= stored[104+n%4] >> (n / 4 * 2) & 3 << (2 * half)
	}
	c.Scales[0] = le.Uint16(stored[108:])
}

func decodeQ3K(t *Terms, c *Cell) {
	for group := range groups {
		t.setGroup(group, c.pairs(group)|c.Units[2]>>group&lowBits<<2, 4)
	}
	t.Scale = fromHalf(c.Scales[0])
	for half := range 2 {
		t.Factors[half] = int32(c.Nibbles[half]|c.Nibbles[2]>>(2*half)&3<<4) - 32
	}
}

// doubledE2M1 is twice the value of each e2m1 code.
var doubledE2M1 = [16]int32{0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12}

func parseMXFP4(c *Cell, stored []byte, _ int) {
	c.Nibbles = [6]uint8{stored[0] & 15, stored[0] >> 4}
	for i := range c.Units {
		c.Units[i] = le.Uint32(stored[1+4*i:])
	}
}

func decodeMXFP4(t *Terms, c *Cell) {
	for i := range t.Integers {
		t.Integers[i] = doubledE2M1[c.quads(i/4)>>(i%4*8)&15]
	}
	// The scale is 2^(exponent-128). The second term is the larger for the two exponents that make it subnormal.
	exponent := int32(c.Nibbles[0] | c.Nibbles[1]<<4)
	t.Scale = fromBits(uint32(max((exponent-1)<<23, (exponent+1)<<21)))
}

const zeroPointMask = 15

// parseInt4 reads a block as package arch describes it.
func parseInt4(c *Cell, stored []byte, _ int) {
	c.Scales = [2]uint16{le.Uint16(stored), le.Uint16(stored[2:])}
	for group := range groups {
		codes := uint32(le.Uint16(stored[4+2*group:]))
		codes = (codes | codes<<8) & 0x00ff00ff
		c.Units[group%4] |= (codes | codes<<4) & lowNibbles << (group / 4 * 4)
	}
}

func decodeInt4(t *Terms, c *Cell) {
	head := uint32(c.Scales[0]) | uint32(c.Scales[1])<<16
	for group := range groups {
		t.setGroup(group, c.quads(group), int32(head&zeroPointMask))
	}
	t.Scale = fromBits(head &^ zeroPointMask)
}
