package checkpoint

import (
	"slices"

	"github.com/lockstep/lockstep/internal/arch"
	"github.com/lockstep/lockstep/internal/layout"
)

// rowOrder says where a tensor's rows are in a stored tensor that holds others too, or holds them in another order.
type rowOrder struct {
	stored int // stored counts the rows of the stored tensor.
	// Each run of so many rows stays together, and has its first at one of the starts.
	run    int
	starts []int
}

// read calls a reader of stored rows for each run that has some of the wanted rows.
func (o *rowOrder) read(dst []byte, rows layout.Span, readStored func(dst []byte, rows layout.Span) error) error {
	rowBytes := len(dst) / rows.Len()
	for row := rows.From; row < rows.To; {
		count := min(o.run-row%o.run, rows.To-row)
		if err := readStored(dst[:count*rowBytes], layout.Span{To: count}.Plus(o.starts[row/o.run]+row%o.run)); err != nil {
			return err
		}
		dst, row = dst[count*rowBytes:], row+count
	}
	return nil
}

// fusion is one way in which a stored tensor holds the rows of several roles.
type fusion struct {
	// parts lie one after another. Each has its roles' rows by turns: a head's worth of the first, of the second, and so on.
	parts [][]arch.Role
	// byKeyHead makes a turn a key head's worth of a recurrent layer's rows.
	byKeyHead bool
}

func inTurns(roles ...arch.Role) fusion { return fusion{parts: [][]arch.Role{roles}} }

func byKeyHead(roles ...arch.Role) fusion {
	return fusion{parts: [][]arch.Role{roles}, byKeyHead: true}
}

func stacked(roles ...arch.Role) fusion { return fusion{parts: slices.Collect(slices.Chunk(roles, 1))} }

func (f fusion) has(role arch.Role) bool {
	return slices.ContainsFunc(f.parts, func(part []arch.Role) bool { return slices.Contains(part, role) })
}

// order locates one of the fusion's tensors. Roles that the model lacks take no rows. If tiled is set, value heads
// are in the order of arch.DeltaShape.Tiled.
func (f fusion) order(c arch.Config, t arch.Tensor, tiled bool) *rowOrder {
	rowsOf := func(role arch.Role) int {
		return c.Whole(arch.Tensor{Role: role, Layer: t.Layer, Bias: t.Bias}).Rows.Len()
	}
	tiled = tiled && slices.Contains(perValueHead, t.Role)
	o := &rowOrder{}
	for _, part := range f.parts {
		turns, rows := 1, 0
		switch {
		case f.byKeyHead:
			turns = c.Delta.KeyHeads
		case len(part) > 1:
			turns = c.Heads
		case tiled:
			turns = c.Delta.ValueHeads
		}
		for _, role := range part {
			rows += rowsOf(role)
		}
		if at := slices.Index(part, t.Role); at >= 0 {
			start := o.stored
			for _, role := range part[:at] {
				start += rowsOf(role) / turns
			}
			o.run = rowsOf(t.Role) / turns
			for turn := range turns {
				if tiled {
					turn = c.Delta.Tiled(turn)
				}
				o.starts = append(o.starts, start+turn*(rows/turns))
			}
		}
		o.stored += rows
	}
	return o
}

// perValueHead lists the roles whose rows belong to a recurrent layer's value heads.
var perValueHead = []arch.Role{
	arch.DeltaValue, arch.DeltaGate, arch.DeltaDecay, arch.DeltaStrength, arch.DecayRate, arch.DecayBias, arch.ValueTaps,
}

// The fusions that both formats have.
var (
	gatedQueries   = inTurns(arch.Query, arch.AttentionGate)
	deltaHeads     = stacked(arch.DeltaQuery, arch.DeltaKey, arch.DeltaValue)
	deltaTaps      = stacked(arch.QueryTaps, arch.KeyTaps, arch.ValueTaps)
	nextDeltaHeads = byKeyHead(arch.DeltaQuery, arch.DeltaKey, arch.DeltaValue, arch.DeltaGate)
	nextDeltaGates = byKeyHead(arch.DeltaStrength, arch.DeltaDecay)
)

// fitsShape reports whether a stored tensor has the wanted shape. The convolution's weights and the shared expert's router
// are read as a vector and as a matrix, and each format gives them dimensions of its own.
func fitsShape(c arch.Config, t arch.Tensor, stored, want []int64) bool {
	isOne := func(n int64) bool { return n == 1 }
	switch {
	case deltaTaps.has(t.Role):
		want = []int64{want[0] / int64(c.Delta.Taps), int64(c.Delta.Taps)}
	case t.Role != arch.SharedRouter:
		return slices.Equal(stored, want)
	}
	return slices.Equal(slices.DeleteFunc(slices.Clone(stored), isOne), slices.DeleteFunc(slices.Clone(want), isOne))
}
