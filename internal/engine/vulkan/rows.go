//go:build vulkan

package vulkan

import (
	"iter"

	"github.com/lockstep/lockstep/internal/arch"
	"github.com/lockstep/lockstep/internal/engine/device"
	"github.com/lockstep/lockstep/internal/layout"
)

const (
	// maxGrid is within every device's limit on a side of a grid.
	maxGrid = 1 << 15
	// rowThreads is the size of a workgroup in the kernels that have a thread for each value.
	rowThreads = 128
)

func ceilDiv(n, size int) int { return (n + size - 1) / size }

// chunks cuts n things into runs of at most size.
func chunks(n, size int) iter.Seq[layout.Span] {
	return func(yield func(layout.Span) bool) {
		for from := 0; from < n && yield(layout.Span{From: from, To: min(from+size, n)}); {
			from += size
		}
	}
}

// rowOperations implements device.RowOperations.
type rowOperations struct {
	queue   *queue
	kernels *kernels
	terms   []termArguments
}

func (o *rowOperations) Embed(dst device.Tensor, table device.Matrix, ids []int32) {
	o.embed(dst, table.(*matrix), ids, false)
}

func (o *rowOperations) AddEmbedding(x device.Tensor, table device.Matrix, ids []int32) {
	o.embed(x, table.(*matrix), ids, true)
}

func (o *rowOperations) embed(dst device.Tensor, table *matrix, ids []int32, adds bool) {
	o.queue.startOperation()
	for rows := range chunks(dst.Rows(), maxGrid) {
		arguments := struct {
			beacon
			table       matrixArguments
			ids, dst    uint64
			width, adds uint32
		}{beacon{}, table.arguments(), stage(o.queue, ids[rows.From:rows.To]).Address, addressOf(dst.Slice(rows)), uint32(dst.Width()), flag(adds)}
		dispatch(o.queue, table.kernels.embed, &arguments, [3]int{dst.Width() / arch.Block, rows.Len(), 1}, 0)
	}
}

func (o *rowOperations) Copy(dst, src device.Tensor) {
	o.queue.copy(transfer{spanOf(dst), spanOf(src)})
}

func (o *rowOperations) Gather(dst, src device.Tensor, picks []int32) {
	o.queue.startOperation()
	for rows := range chunks(len(picks), maxGrid) {
		arguments := struct {
			beacon
			dst, src, rows uint64
			width          uint32
		}{beacon{}, addressOf(dst.Slice(rows)), addressOf(src), stage(o.queue, picks[rows.From:rows.To]).Address, uint32(dst.Width())}
		dispatch(o.queue, o.kernels.gather, &arguments, [3]int{ceilDiv(dst.Width(), rowThreads), rows.Len(), 1}, 0)
	}
}

func (o *rowOperations) Normalize(dst, x device.Tensor, norm *device.Norm) {
	encodeRows(o.kernels, encodings{floats: addressOf(dst), blocks: uint32(dst.Width() / arch.Block)}, 0, x, norm)
}

// termArguments is Term in add_sum.comp.
type termArguments struct {
	values   uint64
	width, _ uint32
}

func (o *rowOperations) AddSum(x device.Tensor, parts []device.Tensor, tree *device.Tree, bias device.Tensor) {
	o.queue.startOperation()
	for rows := range chunks(x.Rows(), maxGrid) {
		locate := func(t device.Term) termArguments {
			part := parts[t.Part]
			return termArguments{values: addressOf(part.Slice(rows)) + 4*uint64(t.Index*x.Width()), width: uint32(part.Width())}
		}
		o.terms = o.terms[:0]
		for _, merge := range tree.Merges {
			o.terms = append(o.terms, locate(merge[0]), locate(merge[1]))
		}
		o.terms = append(o.terms, locate(tree.Root))
		arguments := struct {
			beacon
			x, bias, terms uint64
			merges, width  uint32
		}{beacon{}, addressOf(x.Slice(rows)), addressOf(bias), stage(o.queue, o.terms).Address, uint32(len(tree.Merges)), uint32(x.Width())}
		dispatch(o.queue, o.kernels.addSum, &arguments, [3]int{ceilDiv(x.Width(), rowThreads), rows.Len(), 1}, 0)
	}
}
