package cpu

import (
	"math/bits"

	"github.com/lockstep/lockstep/internal/engine/cpu/compact"
	"github.com/lockstep/lockstep/internal/layout"
)

// wideSquares is how many squares of a compact form are expanded at once. They stay in the first cache, beside the sums.
const wideSquares = 16

// wideSquare is a square whose operands are ready to load. It has a line of float32 scales and an unused line, then a
// line of factors or minimums for each half of the block, and then a line of bytes for each group.
type wideSquare [4 + groups][Block]int32

// wideOffsets has what the x86 kernels add to the integers of each kind of wide square, to make them unsigned.
// Those with minimums have none, and -1 instead makes a record's half starts the sums of its halves.
var wideOffsets = [compact.WideCount]int32{compact.Small: 16, compact.Large: 128, compact.Halved: 128, compact.Minimums: -1}

const (
	// wideTokens is the most tokens that a kernel for wide squares takes, and directTokens the most that one takes
	// which multiplies a square as it expands it.
	wideTokens   = 6
	directTokens = 4
	// widePrefetches is how often a kernel prefetches for each wide square.
	widePrefetches = 6
	// compactAheadBytes is the distance at which squares that meet only one tile are prefetched.
	compactAheadBytes = 6 << 10
)

// expansion is the arguments of the kernels that multiply a compact form. The assembly reads it by field.
type expansion struct {
	wide    [wideSquares]wideSquare
	scratch [wideTokens][Block]int32 //nolint:unused // for the assembly

	// The expander reads so many squares, prefetches at a distance from them, and moves square and number past them.
	// The header of the n-th is the (number+n)>>shift-th of headers.
	square, headers                  uintptr
	squares, number, shift, distance int
	levels                           []uint32
	planes                           []byte

	// A product adds so many blocks to the sums, from weights on. A direct one reads what an expander would instead,
	// and also moves the input on.
	weights        *wideSquare
	blocks, tokens int
	input          uintptr
	inputStride    int // bytes from block to block
	sums           []float32
	// A product of wide squares moves ahead by aheadStep after each prefetch.
	ahead     uintptr
	aheadStep int
}

// compactKernels is an instruction set's kernels for one compact form. Only direct can be nil.
type compactKernels struct{ expand, multiply, direct func(*expansion) }

// expander multiplies one thread's panels of compact forms.
type expander struct {
	expansion
	stack [maxPending][groupTokens * Block]float32

	// These describe the sum in progress. Its tokens start at firstTile, and expanded is its blocks that are in wide.
	kernels          *compactKernels
	in               *Input
	firstTile, tiles int
	expanded         layout.Span
}

// sum multiplies one sum's squares of a panel by count tokens, which start a tile.
func (e *expander) sum(dst []float32, stride int, v *View, panel int, of sum, in *Input, first, count int) {
	e.start(v.matrix, panel, of.blocks.Plus(v.blocks.From))
	e.startInput(in, of.blocks, first, count)
	isDirect := e.kernels.direct != nil && count <= min(directTokens, in.width)
	depth, block := 0, of.blocks.From
	for _, l := range of.leaves {
		sums, end := e.stack[depth][:count*Block], block+int(l.blocks)
		clear(sums)
		if isDirect {
			e.sums = sums
			e.squares = end - block
			e.kernels.direct(&e.expansion)
		} else {
			e.addExpanded(sums, layout.Span{From: block, To: end}, of.blocks.To)
		}
		for range l.merges {
			active.add(e.stack[depth-1][:len(sums)], e.stack[depth][:len(sums)])
			depth--
		}
		depth++
		block = end
	}
	for token := range count {
		*(*[Block]float32)(dst[token*stride:]) = [Block]float32(e.stack[0][token*Block:])
	}
}

// start points the kernels at a run of a panel's blocks.
func (e *expander) start(m *Matrix, panel int, blocks layout.Span) {
	f := &forms[m.form]
	e.kernels = &active.products[m.form].compact
	e.square = address(m.data[m.offset(panel, blocks.From):][:blocks.Len()*f.squareBytes])
	e.headers = address(m.headers) + uintptr(panel*m.headerBytes)
	e.number = m.phase + blocks.From
	e.shift = bits.TrailingZeros(uint(f.shared)) - m.thinning
	if coding := f.compact.Coding; coding != nil {
		tables := coding.Tables()
		e.levels = tables.Levels
		e.planes = tables.Planes
	}
}

func (e *expander) startInput(in *Input, blocks layout.Span, first, count int) {
	e.in = in
	e.firstTile = first / in.width
	e.tiles = ceilDiv(count, in.width)
	e.expanded = layout.Span{From: blocks.From, To: blocks.From}
	e.tokens = count
	e.inputStride = in.stride()
	e.input = address(in.at(e.firstTile, blocks.From)[:blocks.Len()*e.inputStride])
	// With several tiles, their products have the time to fetch all of the next squares.
	e.distance = 0
	if e.tiles == 1 {
		e.distance = compactAheadBytes
	}
}

// addExpanded adds the products of a run of blocks. It expands as far ahead as it can, up to the sum's last block.
func (e *expander) addExpanded(sums []float32, blocks layout.Span, end int) {
	for block := blocks.From; block < blocks.To; block += e.blocks {
		if block == e.expanded.To {
			e.expand(layout.Span{From: block, To: min(block+wideSquares, end)})
		}
		e.weights = &e.wide[block-e.expanded.From]
		e.blocks = min(blocks.To, e.expanded.To) - block
		e.sums = sums
		for tile := range e.tiles {
			e.tokens = min(e.in.width, len(e.sums)/Block)
			e.input = address(e.in.at(e.firstTile+tile, block)[:e.blocks*e.inputStride])
			e.kernels.multiply(&e.expansion)
			e.sums = e.sums[e.tokens*Block:]
		}
	}
}

func (e *expander) expand(blocks layout.Span) {
	squareBytes := forms[e.in.form].squareBytes
	e.expanded = blocks
	e.squares = blocks.Len()
	e.kernels.expand(&e.expansion)
	e.ahead = e.square + uintptr(e.distance)
	e.aheadStep = hastened(ceilDiv(squareBytes, e.tiles*widePrefetches))
}

// compactTable has a kernel for each compact form.
type compactTable = [formCount]func(*expansion)

// withCompact gives an instruction set its kernels for the compact forms.
func (set *isa) withCompact(expand, direct compactTable, multiply [compact.WideCount]func(*expansion)) *isa {
	for form := range formCount {
		if format := forms[form].compact; format != nil {
			set.products[form] = products{compact: compactKernels{expand[form], multiply[format.Wide], direct[form]}, tileTokens: wideTokens}
		}
	}
	return set
}

// accumulateCompact is accumulateIntegers for a compact form. One with minimums then adds each half's minimum,
// times the sum of that half's inputs, with a rounding for each.
func accumulateCompact(f *compact.Format, sums [][Block]float32, square, header []byte, records []record) {
	var c compact.Cell
	var terms compact.Terms
	for row := range Block {
		f.Get(&c, square, header, row)
		f.Decode(&terms, &c)
		for token := range sums {
			r := &records[token]
			var dots, totals [2]int32
			for i, x := range &r.values {
				dots[i/(Block/2)] += terms.Integers[i] * int32(x)
				totals[i/(Block/2)] += int32(x)
			}
			sum := fma(float32(dots[0]*terms.Factors[0]+dots[1]*terms.Factors[1]), terms.Scale*r.scale, sums[token][row])
			if f.Wide == compact.Minimums {
				sum = fma(terms.Minimums[0], float32(totals[0])*r.scale, sum)
				sum = fma(terms.Minimums[1], float32(totals[1])*r.scale, sum)
			}
			sums[token][row] = sum
		}
	}
}
