package weights

import (
	"github.com/lockstep/lockstep/internal/arch"
	"github.com/lockstep/lockstep/internal/engine/device"
	"github.com/lockstep/lockstep/internal/layout"
)

func buildRecurrence(b *builder, at arch.Tensor, held layout.Share) *Recurrence {
	c := b.Config
	everyHead := dense(first(c.Delta.ValueHeads))
	r := &Recurrence{
		Norm:       b.norm(at, arch.AttentionNorm),
		In:         b.projection(at, held, arch.DeltaGate, arch.DeltaQuery, arch.DeltaKey, arch.DeltaValue, arch.DeltaDecay, arch.DeltaStrength),
		Taps:       buildTaps(b, at),
		Rate:       b.vector(at, part{arch.DecayRate, everyHead}),
		Bias:       b.vector(at, part{arch.DecayBias, everyHead}),
		OutputNorm: b.norm(at, arch.DeltaNorm),
	}
	if c.Delta.TiledOutput {
		r.output = buildTiledOutput(b, as(at, arch.DeltaOutput), held)
	} else {
		r.output = b.matrix(at, headAxis(c, held, arch.DeltaOutput, 0), part{arch.DeltaOutput, dense(first(c.Hidden))})
	}
	return r
}

// buildTaps reads the convolution's weights as [channel][tap], and holds them as [tap][channel].
func buildTaps(b *builder, at arch.Tensor) device.Tensor {
	taps, channels := b.Config.Delta.Taps, b.StateShape().Channels()
	parts := headParts(b.Config, b.Owned(), []arch.Role{arch.QueryTaps, arch.KeyTaps, arch.ValueTaps})
	for i := range parts {
		rows := parts[i].rows
		parts[i].rows = axis{run: rows.run.Times(taps), start: rows.start * taps, group: rows.group * taps, interval: rows.interval * taps}
	}
	transpose := func(dst, values []float32) {
		clear(dst)
		for i, value := range values {
			dst[(arch.Taps-taps+i%taps)*channels+i/taps] = value
		}
	}
	v := vector{tensor: device.NewVector(b.memory, arch.Taps*channels), values: make([]float32, taps*channels), arrange: transpose}
	return b.add(v, at, parts)
}

// buildTiledOutput gathers the held heads' columns into the order of the heads, which is that of the sum over them.
func buildTiledOutput(b *builder, t arch.Tensor, held layout.Share) device.Matrix {
	c := b.Config
	p := piece{
		tensor: t, stored: c.TypeOf(t), rows: dense(first(c.Hidden)),
		cols: headAxis(c, held, arch.DeltaOutput, 0), width: c.Whole(t).Cols.Len(),
	}
	for head := held.ValueHeads.From; head < held.ValueHeads.To; head++ {
		p.gathered = append(p.gathered, first(1).Plus(c.Delta.Tiled(head)).Times(c.Delta.ValueDim))
	}
	p.verbatim = p.stored.Quantized() && b.HeldType(t) == p.stored
	if p.verbatim {
		p.matrix = b.memory.Gathered(p.stored, c.Hidden, p.gathered)
	} else {
		p.matrix = b.memory.Matrix(b.HeldType(t), c.Hidden, first(p.cols.end()))
	}
	b.pieces = append(b.pieces, p)
	return p.matrix
}
