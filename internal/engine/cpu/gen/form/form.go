// Package form describes the weight forms to both generators.
// It repeats package cpu's table, whose tests fail if the two differ.
package form

// The sizes of a square's lines.
const (
	Block      = 32
	ScaleBytes = 2 * Block
	LineBytes  = 4 * Block
)

// Planes is the number of planes to which a matrix's squares are dealt.
const Planes = 4

// Form is the layout of a square, and what its codes mean.
type Form struct {
	Name    string
	Bits    int // of a code, or of a float
	Offset  int
	Scales  int
	Factors int
	Shared  int // the blocks that share a header

	Minimum, Levels, E4M3 bool
	// A wide square is what a compact form is expanded to. It may have a minimum for each half of a block.
	Wide, HalfMinimums bool
}

// The first lines of each kind in a wide square, and in the table that AVX2 makes for many tokens.
const (
	ScaleLines  = 0
	FactorLines = 2
	CodeLines   = 4
)

// WidePrefetches is how often a kernel prefetches for each wide square.
const WidePrefetches = 6

// The kinds of wide square. Each integer takes a byte, and Bits says how many of its bits are used.
var (
	WideSmall    = Form{Name: "WideSmall", Bits: 5, Offset: 16, Wide: true}
	WideLarge    = Form{Name: "WideLarge", Bits: 8, Offset: 128, Wide: true}
	WideHalved   = Form{Name: "WideHalved", Bits: 8, Offset: 128, Factors: 2, Wide: true}
	WideMinimums = Form{Name: "WideMinimums", Bits: 6, HalfMinimums: true, Wide: true}

	AllWide = []Form{WideSmall, WideLarge, WideHalved, WideMinimums}
)

// All lists the forms.
var All = []Form{
	{Name: "F32", Bits: 32},
	{Name: "F16", Bits: 16},
	{Name: "BF16", Bits: 16},
	{Name: "Q8", Bits: 8, Offset: 128, Scales: 1},
	{Name: "Q4", Bits: 4, Offset: 8, Scales: 1},
	{Name: "Q5", Bits: 5, Offset: 16, Scales: 1},
	{Name: "Q5M", Bits: 5, Scales: 2, Minimum: true},
	{Name: "Q4K", Bits: 4, Scales: 2, Factors: 2, Shared: 8, Minimum: true},
	{Name: "Q5K", Bits: 5, Scales: 2, Factors: 2, Shared: 8, Minimum: true},
	{Name: "Q6K", Bits: 6, Offset: 32, Scales: 1, Factors: 2, Shared: 8},
	{Name: "IQ4", Bits: 4, Offset: 128, Scales: 1, Levels: true},
	{Name: "IQ4XS", Bits: 4, Offset: 128, Scales: 1, Factors: 1, Shared: 8, Levels: true},
	{Name: "E4M3", Bits: 8, Scales: 2, Shared: 4, E4M3: true},
	{Name: "FP8", Bits: 8, Factors: 1, E4M3: true},
}

// Levels are the integers of the forms that have levels.
var Levels = [16]int8{-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113}

// OctetShare is the part of an octet's sum of magnitudes that a bounded record's scale must cover.
const OctetShare = 65.0 / 128

// Scaled reports whether each block is summed from zero and then scaled.
func (f Form) Scaled() bool { return f.Bits <= 8 }

// Integer reports whether the activations are quantized.
func (f Form) Integer() bool { return f.Scaled() && !f.E4M3 }

// Halved reports whether each half of a block has a factor of its own.
func (f Form) Halved() bool { return f.Factors == 2 && !f.Minimum }

// HeaderBytes is the size of a block's scales, in its square or in a header.
func (f Form) HeaderBytes() int { return f.Scales * ScaleBytes }

// FactorAt is the offset of a line of factors in a square.
func (f Form) FactorAt(line int) int {
	if f.Shared > 0 {
		return line * Block
	}
	return f.HeaderBytes() + line*Block
}

// LineAt is the offset of a line of codes in a square.
func (f Form) LineAt(line int) int { return f.FactorAt(f.Factors) + line*LineBytes }

// SquareBytes is the size of a square.
func (f Form) SquareBytes() int {
	if f.Wide {
		return (CodeLines + Block/4) * LineBytes
	}
	return f.LineAt(f.Bits)
}
