package cpu

import (
	"encoding/binary"
	"unsafe"

	"github.com/lockstep/lockstep/internal/arch"
	"github.com/lockstep/lockstep/internal/engine/cpu/compact"
)

// Block is the number of inputs that share a scale, and the number of rows in a panel.
// Matrices, activations and heads are padded with zeros to whole blocks.
const Block = arch.Block

// Padded rounds n up to whole blocks.
func Padded(n int) int { return (n + Block - 1) &^ (Block - 1) }

// Form is a way to hold weights. All but FP8 are also types in which weights are stored, and hold those exactly.
type Form uint8

// The forms. Those from Q8 to IQ1M are GGML's, and those from Q2K to Int4G128 are compact.
const (
	F32 Form = iota
	F16
	BF16
	Q8
	Q4
	Q5
	Q5M
	Q4K
	Q5K
	Q6K
	IQ4
	IQ4XS
	Q2K
	Q3K
	MXFP4
	IQ3S
	IQ3XXS
	IQ2XXS
	IQ2XS
	IQ2S
	IQ1S
	IQ1M
	Int4G32
	Int4G128
	// E4M3 is stored as blocks of a float32 scale and 32 e4m3fn values. Those of an E4M3Run must have the same scale.
	E4M3
	// FP8 is e4m3fn values with a power of two for each block.
	FP8
	formCount
)

// E4M3Run is the length of the aligned runs of a tensor's columns for which E4M3 keeps one scale.
const E4M3Run = arch.E4M3Run

// superblock is the number of blocks that share their scales in GGML's K types.
const superblock = 8

// A square is one block of each of a panel's rows. Its bytes are lines that hold one small unit per row,
// so that a vector load yields the same inputs of consecutive rows:
//
//	F32, F16  32 lines of one value
//	BF16      16 lines of two values
//	compact   as package compact describes
//	others    lines of scales, lines of one-byte factors, then the codes as cell.go describes
//
// Scales that several blocks share are not in the squares, but in headers at the start of the panel.
// The generators have the same table.
type form struct {
	name        string
	squareBytes int

	// pack rounds a row's block into a square of a float form, and unpack reads it back.
	pack   func(square []byte, row int, x *[Block]float32)
	unpack func(x *[Block]float32, square []byte, row int)

	// compact is set for a form whose squares are expanded before they are multiplied. It has no bits or factors.
	compact *compact.Format

	// The other forms hold cells.
	bits    int   // of a code
	offset  int32 // what makes the form's integers unsigned
	scales  int   // lines of 16 bits a row
	factors int
	shared  int  // the blocks that share a header, or 0 if the scales are in the square
	minimum bool // a block adds a constant to its weights
	levels  bool // a code picks one of iq4Levels
	e4m3    bool // a code is a float

	// A stored block has storedBlocks blocks, of which parse reads one.
	storedBlocks, storedBytes int
	parse                     func(c *cell, stored []byte, block int)
	round                     func(c *cell, x *[Block]float32) // nil if the form only holds what is stored
}

const (
	scaleBytes = 2 * Block
	lineBytes  = 4 * Block
)

var forms = withSizes([formCount]form{
	F32:  {name: "F32", squareBytes: Block * lineBytes, pack: packF32, unpack: unpackF32},
	F16:  {name: "F16", squareBytes: Block * scaleBytes, pack: packF16, unpack: unpackF16},
	BF16: {name: "BF16", squareBytes: Block / 2 * lineBytes, pack: packBF16, unpack: unpackBF16},

	Q8:  {name: "Q8_0", bits: 8, offset: 128, scales: 1, storedBytes: 34, parse: parseQ8, round: roundQ8},
	Q4:  {name: "Q4_0", bits: 4, offset: 8, scales: 1, storedBytes: 18, parse: parseQ4, round: roundQ4},
	Q5:  {name: "Q5_0", bits: 5, offset: 16, scales: 1, storedBytes: 22, parse: parseQ5},
	Q5M: {name: "Q5_1", bits: 5, scales: 2, minimum: true, storedBytes: 24, parse: parseQ5M},
	IQ4: {name: "IQ4_NL", bits: 4, offset: 128, scales: 1, levels: true, storedBytes: 18, parse: parseQ4},

	Q4K:   {name: "Q4_K", bits: 4, scales: 2, factors: 2, shared: superblock, minimum: true, storedBytes: 144, parse: parseQ4K},
	Q5K:   {name: "Q5_K", bits: 5, scales: 2, factors: 2, shared: superblock, minimum: true, storedBytes: 176, parse: parseQ5K},
	Q6K:   {name: "Q6_K", bits: 6, offset: 32, scales: 1, factors: 2, shared: superblock, storedBytes: 210, parse: parseQ6K},
	IQ4XS: {name: "IQ4_XS", bits: 4, offset: 128, scales: 1, factors: 1, shared: superblock, levels: true, storedBytes: 136, parse: parseIQ4XS},

	Q2K:      compactForm(arch.Q2_K, compact.Q2K),
	Q3K:      compactForm(arch.Q3_K, compact.Q3K),
	MXFP4:    compactForm(arch.MXFP4, compact.MXFP4),
	IQ3S:     compactForm(arch.IQ3_S, compact.IQ3S),
	IQ3XXS:   compactForm(arch.IQ3_XXS, compact.IQ3XXS),
	IQ2XXS:   compactForm(arch.IQ2_XXS, compact.IQ2XXS),
	IQ2XS:    compactForm(arch.IQ2_XS, compact.IQ2XS),
	IQ2S:     compactForm(arch.IQ2_S, compact.IQ2S),
	IQ1S:     compactForm(arch.IQ1_S, compact.IQ1S),
	IQ1M:     compactForm(arch.IQ1_M, compact.IQ1M),
	Int4G32:  compactForm(arch.INT4_G32, compact.Int4(1)),
	Int4G128: compactForm(arch.INT4_G128, compact.Int4(arch.Int4Run/Block)),

	E4M3: {name: "F8_E4M3", bits: 8, scales: 2, shared: E4M3Run / Block, e4m3: true, storedBytes: 36, parse: parseE4M3},
	FP8:  {name: "FP8", bits: 8, factors: 1, e4m3: true, round: roundFP8},
})

func compactForm(dtype arch.DType, format *compact.Format) form {
	return form{
		name: string(dtype), compact: format, squareBytes: format.SquareBytes(), offset: wideOffsets[format.Wide],
		scales: format.Scales, shared: format.Shared, storedBlocks: dtype.BlockWeights() / Block, storedBytes: dtype.BlockBytes(),
	}
}

func withSizes(list [formCount]form) [formCount]form {
	for i := range list {
		if f := &list[i]; f.bits > 0 {
			f.squareBytes, f.storedBlocks = f.codesAt()+f.bits*lineBytes, 1
			if f.shared == superblock {
				f.storedBlocks = superblock
			}
		}
	}
	return list
}

func (f *form) headerBytes() int { return f.scales * scaleBytes }
func (f *form) codesAt() int     { return f.factorsAt() + f.factors*Block }

func (f *form) factorsAt() int {
	if f.shared > 0 {
		return 0
	}
	return f.headerBytes()
}

// integer reports whether the form's products are of integers, and so need quantized activations.
func (f *form) integer() bool { return f.bits > 0 && !f.e4m3 || f.compact != nil }

// bounded reports whether the activations are quantized by their boundedMagnitude.
func (f *form) bounded() bool { return f.levels || f.compact != nil && f.compact.Wide != compact.Small }

// FormOf is the form that holds a type, which must be FP8 or one of arch.DTypes.
func FormOf(dtype arch.DType) Form {
	for form := range formCount {
		if forms[form].name == string(dtype) {
			return form
		}
	}
	panic("cpu: no form holds weights of type " + string(dtype))
}

var le = binary.LittleEndian

// cast views memory as another element type. Every supported CPU is little-endian.
func cast[To, From any](x []From) []To {
	var to To
	var from From
	return unsafe.Slice((*To)(unsafe.Pointer(unsafe.SliceData(x))), uintptr(len(x))*unsafe.Sizeof(from)/unsafe.Sizeof(to))
}
