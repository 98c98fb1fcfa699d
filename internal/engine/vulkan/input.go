//go:build vulkan

package vulkan

import (
	"github.com/lockstep/lockstep/internal/arch"
	"github.com/lockstep/lockstep/internal/engine/cpu"
	"github.com/lockstep/lockstep/internal/engine/device"
	"github.com/lockstep/lockstep/internal/layout"
)

// quantized and encodings are Quantized and Encodings in encode.glsl.
type (
	quantized struct{ codes, scales uint64 }
	encodings struct {
		floats         uint64
		plain, bounded quantized
		blocks, _      uint32
	}
)

// from leaves out the tokens before one.
func (e encodings) from(token int) encodings {
	skip := func(address *uint64, blockBytes int) {
		if *address != 0 {
			*address += uint64(token * int(e.blocks) * blockBytes)
		}
	}
	skip(&e.floats, 4*arch.Block)
	for _, q := range [...]*quantized{&e.plain, &e.bounded} {
		skip(&q.codes, arch.Block)
		skip(&q.scales, 8)
	}
	return e
}

// readBy gives the values, and any scales, that a product with weights of a packing reads.
func (e encodings) readBy(p cpu.Packing) quantized {
	switch {
	case p.Kind != cpu.IntegerKind:
		return quantized{codes: e.floats}
	case p.IsBounded:
		return e.bounded
	}
	return e.plain
}

// input is a device.Input. It has its tokens in each encoding that some view of its weights needs.
type input struct {
	encodings
	tokens int
	// These hold the floats, and the plain and the bounded codes with their scales after them.
	buffers [3]buffer
}

func newInput(p *pool) *input { return &input{buffers: [3]buffer{{pool: p}, {pool: p}, {pool: p}}} }

func (in *input) Rows() int { return in.tokens }

func (in *input) reset(w device.Weights, tokens int) {
	in.encodings = encodings{}
	in.tokens = tokens
	for _, v := range w.(*weights).views {
		in.blocks = uint32(v.blocks)
		records := tokens * v.blocks
		quantizeTo := func(b *buffer) quantized {
			codes := b.words(records * (arch.Block/4 + 2))
			return quantized{codes, codes + uint64(records*arch.Block)}
		}
		switch p := v.kernels.packing; {
		case p.Kind != cpu.IntegerKind:
			in.floats = in.buffers[0].words(records * arch.Block)
		case p.IsBounded:
			in.bounded = quantizeTo(&in.buffers[2])
		default:
			in.plain = quantizeTo(&in.buffers[1])
		}
	}
}

// normArguments is Norm in norm.glsl.
type normArguments struct {
	weight, bias uint64
	size         uint32
	epsilon      float32
}

func normOf(n *device.Norm) normArguments {
	if n == nil {
		return normArguments{}
	}
	return normArguments{addressOf(n.Weight), addressOf(n.Bias), uint32(n.Size), n.Epsilon}
}

// encodeRows encodes the norm of x, or x itself, as the columns from one on.
func encodeRows(k *kernels, to encodings, firstColumn int, x device.Tensor, norm *device.Norm) {
	if x.Width() == 0 || to.blocks == 0 {
		return
	}
	for rows := range chunks(x.Rows(), maxGrid) {
		arguments := struct {
			beacon
			to                 encodings
			norm               normArguments
			x                  uint64
			width, firstColumn uint32
		}{beacon{}, to.from(rows.From), normOf(norm), addressOf(x.Slice(rows)), uint32(x.Width()), uint32(firstColumn)}
		dispatch(k.queue, k.prepare, &arguments, [3]int{rows.Len(), 1, 1}, workOf(k, rows, x.Width()))
	}
}

// workOf estimates a kernel that does a few operations on floats for each value of some rows.
func workOf(k *kernels, rows layout.Span, width int) int64 {
	return 16 * k.floatCost() * int64(rows.Len()*width)
}
