//go:build vulkan

package vulkan

import (
	"slices"
	"sync"

	"github.com/lockstep/lockstep/internal/arch"
	"github.com/lockstep/lockstep/internal/engine/cpu"
	"github.com/lockstep/lockstep/internal/engine/device"
	"github.com/lockstep/lockstep/internal/engine/vulkan/internal/vk"
	"github.com/lockstep/lockstep/internal/layout"
)

// matrix is a device.Matrix. It is packed on the host, as the CPU packs it, and moves to the device when it is finished.
type matrix struct {
	kernels          *typeKernels
	bridge           *bridge
	shape            cpu.PackedShape
	squares, headers vk.Span
	codebook         uint64

	once   sync.Once
	packed *cpu.Packed
}

func (m *memory) Matrix(dtype arch.DType, rows int, cols layout.Span) device.Matrix {
	return m.matrix(dtype, cpu.ShapeOf(dtype, rows, cols))
}

func (m *memory) Gathered(dtype arch.DType, rows int, cols []layout.Span) device.Matrix {
	return m.matrix(dtype, cpu.GatheredShapeOf(dtype, rows, cols))
}

func (m *memory) matrix(dtype arch.DType, shape cpu.PackedShape) *matrix {
	return &matrix{
		kernels: m.kernels.forType(dtype), bridge: m.bridge, shape: shape, codebook: m.codebook(dtype),
		squares: m.fixed.take(shape.SquaresBytes, onDevice), headers: m.fixed.take(shape.HeadersBytes, onDevice),
	}
}

// codebook returns zero for a type that has none.
func (m *memory) codebook(dtype arch.DType) uint64 {
	format := cpu.PackingOf(dtype).Compact
	if format != nil && format.Coding != nil && m.codebooks[dtype] == 0 {
		m.fixed.queue.startOperation()
		m.codebooks[dtype] = keep(m.fixed, format.Coding.Tables().Integers)
	}
	return m.codebooks[dtype]
}

// onHost takes the host's memory only when the first row comes, so a load holds few matrices there at once.
func (m *matrix) onHost() *cpu.Packed {
	m.once.Do(func() { m.packed = cpu.NewPacked(m.shape) })
	return m.packed
}

func (m *matrix) SetRow(row int, values []float32) { m.onHost().SetRow(row, values) }

func (m *matrix) SetStored(row int, blocks []byte) { m.onHost().SetStored(row, blocks) }

func (m *matrix) Finish() error {
	squares, headers := m.onHost().Bytes()
	m.packed = nil
	return m.bridge.move([]run{{squares, m.squares}, {headers, m.headers}}, true)
}

// matrixArguments is Matrix in weights.glsl.
type matrixArguments struct {
	squares, headers, codebook           uint64
	blocks, headerBytes, phase, thinning uint32
}

func (m *matrix) arguments() matrixArguments {
	return matrixArguments{
		squares: m.squares.Address, headers: m.headers.Address, codebook: m.codebook,
		blocks: uint32(m.shape.Blocks), headerBytes: uint32(m.shape.PanelHeaderBytes), phase: uint32(m.shape.Phase), thinning: uint32(m.shape.Thinning),
	}
}

// viewArguments is View in product.glsl.
type viewArguments struct {
	matrix             matrixArguments
	panels, sums, ends uint64
	firstBlock, _      uint32
}

// viewShape is all that the host needs to know of a view. Views of one shape can share a dispatch.
type viewShape struct {
	kernels              *typeKernels
	panels, sums, blocks int
}

func (v viewShape) width() int { return v.sums * v.panels * arch.Block }

type view struct {
	viewShape
	arguments viewArguments
	// address is that of the arguments on the device.
	address uint64
	// panelList has the matrix's panel for each of the view's.
	panelList []uint32
}

// weights is a device.Weights.
type weights struct {
	pool  *pool
	views []view
	width int
	// experts is set on a router's weights, once its mixture has been used.
	experts *expertTables
}

func (w *weights) Width() int { return w.width }

func (m *memory) Weights(views ...device.View) device.Weights {
	m.fixed.queue.startOperation()
	w := &weights{pool: m.fixed}
	for _, described := range views {
		v := newView(m.fixed, described)
		w.views = append(w.views, v)
		w.width += v.width()
	}
	return w
}

func newView(p *pool, described device.View) view {
	m := described.Matrix.(*matrix)
	var panels []uint32
	for _, rows := range described.Rows {
		for row := rows.From; row < rows.To; row += arch.Block {
			panels = append(panels, uint32(row/arch.Block))
		}
	}
	order := wholeRows(m.shape.Blocks)
	if described.Slices != nil {
		order = slicedRows(described.Slices)
	}
	// The three lists are kept as one.
	lists := keep(p, slices.Concat(panels, order.edges, order.ends))
	sums := lists + 4*uint64(len(panels))
	v := view{
		viewShape: viewShape{m.kernels, len(panels), len(order.edges) - 1, len(order.ends)}, panelList: panels,
		arguments: viewArguments{
			matrix: m.arguments(), panels: lists, sums: sums, ends: sums + 4*uint64(len(order.edges)), firstBlock: uint32(order.firstBlock),
		},
	}
	v.address = keep(p, []viewArguments{v.arguments})
	return v
}

// sumOrder is the summation tree as a kernel follows it, block by block. See View in product.glsl.
type sumOrder struct {
	firstBlock  int
	edges, ends []uint32
}

func wholeRows(blocks int) sumOrder {
	order := sumOrder{edges: []uint32{0, uint32(blocks)}, ends: make([]uint32, blocks)}
	if blocks > 0 {
		order.ends[blocks-1] = 1
	}
	return order
}

func slicedRows(cut *device.Slices) sumOrder {
	order := sumOrder{edges: []uint32{0}}
	if len(cut.Subtrees) == 0 {
		return order
	}
	block := func(slice int) int { return arch.Padded(cut.Edge(slice)) / arch.Block }
	order.firstBlock = block(cut.Subtrees[0].From)
	for _, node := range cut.Subtrees {
		order.ends = appendEnds(order.ends, node, block)
		order.edges = append(order.edges, uint32(len(order.ends)))
	}
	return order
}

// appendEnds counts, at the last block of each slice, the nodes of the tree that end there.
func appendEnds(ends []uint32, node layout.Span, block func(slice int) int) []uint32 {
	if node.Len() == 1 {
		ends = append(ends, make([]uint32, block(node.To)-block(node.From))...)
	} else {
		left, right := layout.Halve(node)
		ends = appendEnds(appendEnds(ends, left, block), right, block)
	}
	ends[len(ends)-1]++
	return ends
}
