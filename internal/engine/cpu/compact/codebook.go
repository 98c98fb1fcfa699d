package compact

import (
	"encoding/hex"
	"math/bits"
	"sync"
)

// Signs says where a type with a codebook has the flag of each weight. The shaders have the same numbers.
type Signs int

const (
	// AllSigns has a unit of signs. That of weight i of a group is bit signBit(group) of byte i.
	AllSigns Signs = iota
	// ParitySigns leaves out the last sign of each eight, which makes their number even. Those four bits, the unit's
	// highest, hold the first factor.
	ParitySigns
	// BlockDelta has one flag for the block, as the top bit of its factor's nibble. It lowers each integer by two.
	BlockDelta
	// OctetDeltas has such a flag for each eight weights, in the last nibble.
	OctetDeltas
)

// Coding describes a type in which an index picks four or eight weights from a codebook.
//
// Each of a cell's first units has the low bytes of four indices. For each such unit there is a nibble for every further
// bit of an index, whose bit i belongs to index i. The nibbles of the factors follow. A nibble n stands for 2n+1.
type Coding struct {
	// Width is the number of weights that an index picks.
	Width, IndexBits int
	Signs            Signs
	// Divisor is the power of two by which the stored scale is divided.
	Divisor int
	// Tables has the codebook. It is made when it is first needed.
	Tables func() *Tables
}

// Tables is one codebook in the shapes that the kernels want.
type Tables struct {
	// Integers has a word of four signed bytes for each group of each entry.
	Integers []uint32
	// Levels has a word for each entry. Its byte i has the level of weight i, below that of weight i+4.
	Levels []uint32
	// Planes has the low bytes of all entries, and then their high bytes.
	Planes []byte
}

func coding(grid string, width int, signs Signs, divisor int, integers ...int8) *Coding {
	const entryDigits = 4
	return &Coding{
		Width: width, IndexBits: bits.TrailingZeros(uint(len(grid) / entryDigits)), Signs: signs, Divisor: divisor,
		Tables: sync.OnceValue(func() *Tables { return tables(grid, width, integers) }),
	}
}

func tables(grid string, width int, integers []int8) *Tables {
	data, err := hex.DecodeString(grid)
	if err != nil {
		panic(err)
	}
	entries, levelBits := len(data)/2, 16/width
	t := &Tables{Integers: make([]uint32, entries*width/4), Levels: make([]uint32, entries), Planes: make([]byte, 2*entries)}
	for n := range entries {
		high, low := data[2*n], data[2*n+1]
		t.Planes[n] = low
		t.Planes[entries+n] = high
		for i := range width {
			level := (uint32(high)<<8 | uint32(low)) >> (i * levelBits) & (1<<levelBits - 1)
			t.Levels[n] |= level << (i%4*8 + i/4*4)
			t.Integers[(n*width+i)/4] |= uint32(uint8(integers[level])) << (i % 4 * 8)
		}
	}
	return t
}

func (k *Coding) indexUnits() int { return block / k.Width / 4 }
func (k *Coding) highBits() int   { return k.IndexBits - 8 }

// factorsAt is the first nibble that holds a factor.
func (k *Coding) factorsAt() int { return k.indexUnits() * k.highBits() }

func signBit(group int) int { return group/2 + group%2*4 }

// withCodebook completes the format of a type that has one factor for a block, or one for each half.
func withCodebook(k *Coding, wide Wide, parse func(c *Cell, stored []byte, index int)) *Format {
	f := &Format{
		Family: CodebookFamily, Wide: wide, Units: k.indexUnits(), Nibbles: k.factorsAt() + 1, Scales: 1, Shared: superblock,
		HasHalfFactors: wide == Halved, Coding: k, parse: parse,
	}
	if f.HasHalfFactors {
		f.Nibbles++
	}
	switch k.Signs {
	case AllSigns:
		f.Units++
	case ParitySigns:
		f.Units++
		f.Nibbles--
	case OctetDeltas:
		f.Nibbles++
	case BlockDelta:
	}
	return f
}

func (k *Coding) index(c *Cell, n int) int {
	index := int(uint8(c.Units[n/4] >> (n % 4 * 8)))
	for bit := range k.highBits() {
		index |= int(c.Nibbles[n/4*k.highBits()+bit]>>(n%4)&1) << (8 + bit)
	}
	return index
}

// flags returns a unit that has every weight's flag where AllSigns has its sign.
func (k *Coding) flags(c *Cell) uint32 {
	switch k.Signs {
	case ParitySigns:
		signs := c.Units[k.indexUnits()] << 4 >> 4
		parities := signs ^ signs<<16
		parities ^= parities << 8
		return signs | (parities^parities<<4)>>28<<28
	case BlockDelta:
		return -uint32(c.Nibbles[k.factorsAt()] >> 3)
	case OctetDeltas:
		return uint32(c.Nibbles[k.factorsAt()+2]) * 0x11111111
	case AllSigns:
	}
	return c.Units[k.indexUnits()]
}

func (k *Coding) factor(c *Cell, half int) int32 {
	switch {
	case k.Signs == BlockDelta:
		return 2*int32(c.Nibbles[k.factorsAt()]&7) + 1
	case k.Signs != ParitySigns:
		return 2*int32(c.Nibbles[k.factorsAt()+half]) + 1
	case half == 0:
		return 2*int32(c.Units[k.indexUnits()]>>28) + 1
	}
	return 2*int32(c.Nibbles[k.factorsAt()]) + 1
}

func (k *Coding) decode(t *Terms, c *Cell, hasHalfFactors bool) {
	book, flags, entryGroups := k.Tables().Integers, k.flags(c), k.Width/4
	for group := range groups {
		integers := book[k.index(c, group/entryGroups)*entryGroups+group%entryGroups]
		for i := range 4 {
			integer, flag := int32(int8(integers>>(8*i))), int32(flags>>(8*i+signBit(group))&1)
			if k.Signs < BlockDelta {
				t.Integers[4*group+i] = integer * (1 - 2*flag)
			} else {
				t.Integers[4*group+i] = integer - 2*flag
			}
		}
	}
	// Both of these products are exact.
	t.Scale = fromHalf(c.Scales[0]) / float32(k.Divisor)
	if hasHalfFactors {
		t.Factors = [2]int32{k.factor(c, 0), k.factor(c, 1)}
	} else {
		t.Scale *= float32(k.factor(c, 0))
	}
}
