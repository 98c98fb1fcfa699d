// Package compact specifies the weight types that are held at the size of their files, and expanded to bytes just before
// they are multiplied. It says how a block is read from a file, where its bits lie in a square, and what they mean.
//
// A square is one block of each of 32 rows. It has lines of units, which are four bytes for each row, and then lines of
// nibbles, which are four bits for each row. What a run of blocks shares is in a header, as lines of 16 bits for each row.
// A group is four consecutive weights of a block.
package compact

import (
	"encoding/binary"
	"math"
	"sync/atomic"
	"unsafe"

	"github.com/x448/float16"

	"github.com/lockstep/lockstep/internal/arch"
)

const (
	block      = arch.Block
	groups     = block / 4
	superblock = 8

	unitLineBytes   = 4 * block
	nibbleLineBytes = block / 2
	scaleLineBytes  = 2 * block

	lowBits    = 0x01010101
	lowPairs   = 0x03030303
	lowNibbles = 0x0f0f0f0f
)

var le = binary.LittleEndian

// Family is the types whose squares are read in the same way. The shaders have the same numbers.
type Family int

// The families. Zero stands for a type that is not compact.
const (
	CodebookFamily Family = iota + 1
	Q2KFamily
	Q3KFamily
	MXFP4Family
	Int4Family
)

// Wide is the kind of square to which a type is expanded.
type Wide int

const (
	// Small has integers from -15 to 15. Only this kind takes inputs that are not bounded.
	Small Wide = iota
	// Large has any signed bytes.
	Large
	// Halved also has an integer factor for each half of a block.
	Halved
	// Minimums has integers that are not negative, and a minimum for each half of a block.
	Minimums
	// WideCount is the number of kinds.
	WideCount
)

// Format describes one type. The generator of the kernels has the same facts.
type Format struct {
	Family Family
	Wide   Wide
	// Units and Nibbles count the lines of a square, and Scales those of a header, which Shared blocks share.
	Units, Nibbles, Scales, Shared int
	// HasHalfFactors is set if each half of a block has a factor of its own.
	HasHalfFactors bool
	// Coding is nil outside of CodebookFamily.
	Coding *Coding

	// parse takes a cell of zeros.
	parse func(c *Cell, stored []byte, index int)
}

// Cell is one block of one row: its part of each line.
type Cell struct {
	Units   [4]uint32
	Nibbles [6]uint8
	Scales  [2]uint16
}

// Terms is what a cell means. Weight i is Scale·Factors[i/16]·Integers[i], plus Minimums[i/16] in a type that has those.
type Terms struct {
	Integers [block]int32
	Factors  [2]int32
	Scale    float32
	Minimums [2]float32
}

// SquareBytes is the size of a square.
func (f *Format) SquareBytes() int { return f.Units*unitLineBytes + f.Nibbles*nibbleLineBytes }

// Read sets a cell to one block of a stored block.
func (f *Format) Read(c *Cell, stored []byte, index int) {
	*c = Cell{}
	f.parse(c, stored, index)
}

// Put writes a row's cell to its header, and to a square in which the row is still zero. Different rows may be put at once.
func (f *Format) Put(square, header []byte, row int, c *Cell) {
	for i, scale := range c.Scales[:f.Scales] {
		le.PutUint16(header[i*scaleLineBytes+2*row:], scale)
	}
	for i, unit := range c.Units[:f.Units] {
		le.PutUint32(square[i*unitLineBytes+4*row:], unit)
	}
	for i, nibble := range c.Nibbles[:f.Nibbles] {
		eightRows := (*[4]byte)(square[f.Units*unitLineBytes+i*nibbleLineBytes+row/8*4:])
		atomic.OrUint32((*uint32)(unsafe.Pointer(eightRows)), uint32(nibble&15)<<(row%8*4))
	}
}

// Get undoes Put.
func (f *Format) Get(c *Cell, square, header []byte, row int) {
	for i := range f.Scales {
		c.Scales[i] = le.Uint16(header[i*scaleLineBytes+2*row:])
	}
	for i := range f.Units {
		c.Units[i] = le.Uint32(square[i*unitLineBytes+4*row:])
	}
	for i := range f.Nibbles {
		c.Nibbles[i] = square[f.Units*unitLineBytes+i*nibbleLineBytes+row/2] >> (row % 2 * 4) & 15
	}
}

// Decode sets the terms of a cell.
func (f *Format) Decode(t *Terms, c *Cell) {
	t.Factors = [2]int32{1, 1}
	switch f.Family {
	case CodebookFamily:
		f.Coding.decode(t, c, f.HasHalfFactors)
	case Q2KFamily:
		decodeQ2K(t, c)
	case Q3KFamily:
		decodeQ3K(t, c)
	case MXFP4Family:
		decodeMXFP4(t, c)
	case Int4Family:
		decodeInt4(t, c)
	}
}

// Dequantize gives the same bits as the type's reference, down to the signs of zeros.
func (f *Format) Dequantize(x *[block]float32, c *Cell) {
	var t Terms
	f.Decode(&t, c)
	for i, integer := range &t.Integers {
		half := i / (block / 2)
		x[i] = float32(t.Scale * float32(t.Factors[half]) * float32(integer))
		if f.Wide == Minimums {
			x[i] += t.Minimums[half]
		}
	}
}

// setGroup sets four integers to the bytes of a word, less an offset.
func (t *Terms) setGroup(group int, codes uint32, offset int32) {
	for i := range 4 {
		t.Integers[4*group+i] = int32(uint8(codes>>(8*i))) - offset
	}
}

func fromHalf(bits uint16) float32 { return float16.Frombits(bits).Float32() }

func fromBits(bits uint32) float32 { return math.Float32frombits(bits) }
