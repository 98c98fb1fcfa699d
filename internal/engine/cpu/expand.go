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

// wideTokens is the most tokens that a kernel for wide squares takes.
const wideTokens = 6

// expansion is the arguments of the two kernels that multiply a compact form. The assembly reads it by field.
type expansion struct {
	wide    [wideSquares]wideSquare
	scratch [wideTokens][Block]int32 //nolint:unused // for the assembly

	// The first kernel expands so many squares into wide. The header of the n-th is the (number+n)>>shift-th of headers.
	square, headers        uintptr
	squares, number, shift int
	levels                 []uint32
	planes                 []byte

	// The second adds to the sums the products of so many blocks from weights on.
	weights        *wideSquare
	blocks, tokens int
	input          []byte
	inputStride    int // bytes from block to block
	sums           []float32
}

// expander multiplies one thread's panels of compact forms.
type expander struct {
	expansion
	stack [maxPending][groupTokens * Block]float32
	// expanded is the blocks of the panel that are in wide.
	expanded layout.Span
}

// sum multiplies one sum's squares of a panel by count tokens, which start a tile.
func (e *expander) sum(dst []float32, stride int, v *View, panel int, of sum, in *Input, first, count int) {
	depth, block := 0, of.blocks.From
	e.expanded = layout.Span{From: block, To: block}
	for _, l := range of.leaves {
		sums := e.stack[depth][:count*Block]
		clear(sums)
		for end := block + int(l.blocks); block < end; block += e.blocks {
			if block == e.expanded.To {
				e.expand(v, panel, layout.Span{From: block, To: min(block+wideSquares, of.blocks.To)})
			}
			e.multiply(sums, in, first/in.width, layout.Span{From: block, To: min(end, e.expanded.To)})
		}
		for range l.merges {
			active.add(e.stack[depth-1][:len(sums)], e.stack[depth][:len(sums)])
			depth--
		}
		depth++
	}
	for token := range count {
		*(*[Block]float32)(dst[token*stride:]) = [Block]float32(e.stack[0][token*Block:])
	}
}

func (e *expander) expand(v *View, panel int, blocks layout.Span) {
	m, first := v.matrix, v.blocks.From+blocks.From
	f := &forms[m.form]
	e.square = address(m.data[m.offset(panel, first):][:blocks.Len()*f.squareBytes])
	e.headers = address(m.headers) + uintptr(panel*m.headerBytes)
	e.squares = blocks.Len()
	e.number = m.phase + first
	e.shift = bits.TrailingZeros(uint(f.shared)) - m.thinning
	if coding := f.compact.Coding; coding != nil {
		tables := coding.Tables()
		e.levels = tables.Levels
		e.planes = tables.Planes
	}
	active.products[m.form].expand(&e.expansion)
	e.expanded = blocks
}

func (e *expander) multiply(sums []float32, in *Input, tile int, blocks layout.Span) {
	kernel := active.products[in.form].multiplyWide
	e.weights = &e.wide[blocks.From-e.expanded.From]
	e.blocks = blocks.Len()
	e.inputStride = in.stride()
	for ; len(sums) > 0; tile++ {
		e.tokens = min(in.width, len(sums)/Block)
		e.input = in.at(tile, blocks.From)[:e.blocks*e.inputStride]
		e.sums = sums
		kernel(&e.expansion)
		sums = sums[e.tokens*Block:]
	}
}

// withExpanders gives an instruction set its kernels for the compact forms.
func (set *isa) withExpanders(expanders [formCount]func(*expansion), multiply [compact.WideCount]func(*expansion)) *isa {
	for form, expand := range expanders {
		if expand != nil {
			set.products[form] = products{expand: expand, multiplyWide: multiply[forms[form].compact.Wide], tileTokens: wideTokens}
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
