package cpu

import (
	"math/bits"

	"github.com/lockstep/lockstep/internal/arch"
	"github.com/lockstep/lockstep/internal/engine/cpu/compact"
	"github.com/lockstep/lockstep/internal/layout"
)

// planes is the number of streams in which a product reads its weights, unless the instruction set wants them in order.
// Zen 3 reads four a quarter faster than one.
const planes = 4

// Matrix is weights packed as panels of Block rows, each a run of squares in input order.
// The squares of all panels are dealt out to the planes in turn. Planes that are one square apart leave them in order.
type Matrix struct {
	form   Form
	blocks int // in a row
	// phase is how many blocks of the first header's run come before the matrix's first column.
	phase                 int
	headerBytes           int // of a panel
	planeBytes, turnBytes int // from a square to the next, and to the next in its plane
	headers, data         []byte
	// A gathered matrix has in sources the tensor's block for each of its own. If only a part of a run stays together,
	// each block counts as 1<<thinning toward the next header.
	thinning int
	sources  []int
}

func shape(form Form, rows int, cols layout.Span) Matrix {
	f, m := &forms[form], Matrix{form: form, blocks: Padded(cols.Len()) / Block}
	if f.shared > 0 && m.blocks > 0 {
		m.phase = cols.From / Block % f.shared
		m.headerBytes = ceilDiv(m.phase+m.blocks, f.shared) * f.headerBytes()
	}
	squares := ceilDiv(Padded(rows)/Block*m.blocks, planes)
	m.planeBytes, m.turnBytes = ceilDiv(squares*f.squareBytes, cacheLine)*cacheLine, f.squareBytes
	return m
}

// gatheredShape is for runs of columns of one size, each of which starts at a multiple of that size.
func gatheredShape(form Form, rows int, cols []layout.Span) Matrix {
	f, size := &forms[form], cols[0].Len()
	m := shape(form, rows, layout.Span{To: len(cols) * size})
	for _, run := range cols {
		for col := run.From; col < run.To; col += Block {
			m.sources = append(m.sources, col/Block)
		}
	}
	if f.shared > 0 {
		run := arch.GatheredRun(f.shared, size)
		m.thinning = bits.TrailingZeros(uint(f.shared / run))
		m.headerBytes = m.blocks / run * f.headerBytes()
	}
	return m
}

// number counts a block from the start of the first header's run.
func (m *Matrix) number(block int) int { return (m.phase + block) << m.thinning }

// ShardBytes is the memory that a shard takes from its arena.
func ShardBytes(form Form, rows int, cols layout.Span) int64 {
	m := shape(form, rows, cols)
	return int64(Padded(rows)/Block*m.headerBytes + planes*m.planeBytes)
}

// Shard makes a matrix of zeros for a run of a tensor's columns, which starts at any block.
func (a *Arena) Shard(form Form, rows int, cols layout.Span) *Matrix {
	return a.place(shape(form, rows, cols), rows)
}

func (a *Arena) place(m Matrix, rows int) *Matrix {
	m.headers = a.take(int64(Padded(rows) / Block * m.headerBytes))
	m.data = a.take(int64(planes * m.planeBytes))
	if active.inOrder || forms[m.form].compact != nil {
		m.planeBytes, m.turnBytes = m.turnBytes, planes*m.turnBytes
	}
	return &m
}

// MatrixBytes is the memory that a matrix takes from its arena.
func MatrixBytes(form Form, rows, cols int) int64 {
	return ShardBytes(form, rows, layout.Span{To: cols})
}

// Matrix makes a matrix of zeros.
func (a *Arena) Matrix(form Form, rows, cols int) *Matrix {
	return a.Shard(form, rows, layout.Span{To: cols})
}

// offset is where in the data a panel's square is.
func (m *Matrix) offset(panel, block int) int {
	n := uint(panel*m.blocks + block)
	return int(n%planes)*m.planeBytes + int(n/planes)*m.turnBytes
}

// at gives a square, and the memory that starts with its scales.
func (m *Matrix) at(panel, block int) (square, scales []byte) {
	f := &forms[m.form]
	square = m.data[m.offset(panel, block):][:f.squareBytes]
	if f.shared == 0 {
		return square, square
	}
	run := m.number(block) >> bits.TrailingZeros(uint(f.shared))
	return square, m.headers[panel*m.headerBytes+run*f.headerBytes():]
}

// SetRow rounds a row, with its padding, to F32, F16, BF16, Q8, Q4 or FP8. Different rows may be set at once.
func (m *Matrix) SetRow(row int, x []float32) {
	x = x[:m.blocks*Block]
	f, panel := &forms[m.form], row/Block
	switch pack := active.pack[m.form]; {
	case pack != nil:
		for i := range min(planes, m.blocks) {
			pack(m.data[m.offset(panel, i):], m.turnBytes, row%Block, x[i*Block:])
		}
	case f.pack != nil:
		for i := range m.blocks {
			f.pack(m.data[m.offset(panel, i):], row%Block, (*[Block]float32)(x[i*Block:]))
		}
	case f.round != nil:
		var c cell
		for i := range m.blocks {
			f.round(&c, (*[Block]float32)(x[i*Block:]))
			square, scales := m.at(panel, i)
			f.put(square, scales, row%Block, &c)
		}
	default:
		panic("cpu: weights cannot be rounded to " + f.name)
	}
}

// SetStored sets a row, without loss, from the whole stored blocks that cover the matrix's columns.
// The form is one from Q8 to E4M3. Different rows may be set at once, and each only once.
func (m *Matrix) SetStored(row int, data []byte) {
	f, panel := &forms[m.form], row/Block
	var c cell
	var packed compact.Cell
	skipped, shift := m.phase%f.storedBlocks, bits.TrailingZeros(uint(f.storedBlocks))
	for i := range m.blocks {
		block := skipped + i
		if m.sources != nil {
			block = m.sources[i]
		}
		stored, within := data[block>>shift*f.storedBytes:], block&(f.storedBlocks-1)
		square, scales := m.at(panel, i)
		if f.compact != nil {
			f.compact.Read(&packed, stored, within)
			f.compact.Put(square, scales, row%Block, &packed)
			continue
		}
		f.parse(&c, stored, within)
		f.put(square, scales, row%Block, &c)
	}
}

// Finish does nothing, because rows are set in place.
func (m *Matrix) Finish() error { return nil }

// Row reads a row with its padding.
func (m *Matrix) Row(dst []float32, row int) {
	f, panel := &forms[m.form], row/Block
	for i := range m.blocks {
		x := (*[Block]float32)(dst[i*Block:])
		square, scales := m.at(panel, i)
		switch {
		case f.unpack != nil:
			f.unpack(x, square, row%Block)
		case f.compact != nil:
			var c compact.Cell
			f.compact.Get(&c, square, scales, row%Block)
			f.compact.Dequantize(x, &c)
		default:
			var c cell
			f.get(&c, square, scales, row%Block)
			f.dequantize(x, &c)
		}
	}
}

// View is the part of a matrix that a product uses, and the order of its sums.
type View struct {
	matrix *Matrix
	panels []int
	blocks layout.Span
	sums   []sum
}

// sum is one subtree of the summation tree, over a run of the view's blocks.
type sum struct {
	blocks layout.Span
	leaves []leaf
}

// leaf is a slice of a sum in postfix order: accumulate blocks from zero, then add the latest merges pending sums.
type leaf struct{ blocks, merges int32 }

// Rows views runs of rows, each starting a panel. Every output is one sum over the whole row.
func (m *Matrix) Rows(runs ...layout.Span) *View {
	all := layout.Span{To: m.blocks}
	v := &View{matrix: m, blocks: all, sums: []sum{{all, []leaf{{blocks: int32(m.blocks)}}}}}
	for _, run := range runs {
		for row := run.From; row < run.To; row += Block {
			v.panels = append(v.panels, row/Block)
		}
	}
	return v
}

// Sliced narrows the view to the columns of consecutive subtrees, of which a product gives one sum each.
// edge gives the column at which a slice starts.
func (v *View) Sliced(subtrees []layout.Span, edge func(slice int) int) *View {
	if len(subtrees) == 0 {
		return &View{matrix: v.matrix}
	}
	sliced := &View{matrix: v.matrix, panels: v.panels}
	block := func(slice int) int { return Padded(edge(slice)) / Block }
	first := block(subtrees[0].From)
	sliced.blocks = layout.Span{From: first, To: block(subtrees[len(subtrees)-1].To)}
	for _, node := range subtrees {
		blocks := layout.Span{From: block(node.From) - first, To: block(node.To) - first}
		sliced.sums = append(sliced.sums, sum{blocks, appendLeaves(nil, node, block)})
	}
	return sliced
}

func appendLeaves(leaves []leaf, node layout.Span, block func(slice int) int) []leaf {
	if node.Len() == 1 {
		return append(leaves, leaf{blocks: int32(block(node.To) - block(node.From))})
	}
	left, right := layout.Halve(node)
	leaves = appendLeaves(appendLeaves(leaves, left, block), right, block)
	leaves[len(leaves)-1].merges++
	return leaves
}

// Width is the number of outputs per token: the padded rows, once for each sum.
func (v *View) Width() int { return len(v.sums) * len(v.panels) * Block }
