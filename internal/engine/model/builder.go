package model

import (
	"github.com/lockstep/lockstep/internal/arch"
	"github.com/lockstep/lockstep/internal/engine/cpu"
	"github.com/lockstep/lockstep/internal/layout"
)

// axis maps a run of a tensor's rows or columns to a matrix's: groups of them go to even intervals from start.
type axis struct {
	run                    layout.Span
	start, group, interval int
}

func dense(run layout.Span) axis {
	return axis{run: run, group: max(run.Len(), 1), interval: cpu.Padded(run.Len())}
}

func (a axis) place(i int) int {
	return a.start + (i-a.run.From)/a.group*a.interval + (i-a.run.From)%a.group
}

// end is where the last group's interval ends.
func (a axis) end() int { return a.start + (a.run.Len()+a.group-1)/a.group*a.interval }

// piece is a part of a tensor and its place in a matrix or, without one, in a vector.
type piece struct {
	tensor     arch.Tensor
	stored     arch.DType
	verbatim   bool // the matrix takes the stored blocks as they are
	rows, cols axis
	matrix     *cpu.Matrix
	vector     []float32
}

// builder makes a rank's weights and lists the pieces that fill them. Without an arena it only counts bytes.
// Its methods take the layer and the expert as a tensor that has no role yet.
type builder struct {
	arch.Spec
	arena                    *cpu.Arena
	pieces                   []piece
	matrixBytes, vectorBytes int64
}

func as(at arch.Tensor, role arch.Role) arch.Tensor {
	at.Role = role
	return at
}

// part is a tensor's rows within a matrix or vector.
type part struct {
	role arch.Role
	rows axis
}

// matrix joins parts that have one form.
func (b *builder) matrix(at arch.Tensor, cols axis, parts ...part) *cpu.Matrix {
	form, rows := b.form(as(at, parts[0].role)), extent(parts)
	padded := shift(first(cols.end()), -cols.run.From)
	b.matrixBytes += cpu.ShardBytes(form, rows, padded)
	if b.arena == nil {
		return nil
	}
	m := b.arena.Shard(form, rows, padded)
	for _, p := range parts {
		tensor := as(at, p.role)
		stored := b.Config.TypeOf(tensor)
		verbatim := stored.Quantized() && form == storedForm(stored)
		b.pieces = append(b.pieces, piece{tensor: tensor, stored: stored, verbatim: verbatim, rows: p.rows, cols: cols, matrix: m})
	}
	return m
}

func (b *builder) vector(at arch.Tensor, bias bool, parts ...part) []float32 {
	size := extent(parts)
	b.vectorBytes += 4 * int64(size)
	if b.arena == nil {
		return nil
	}
	v := cpu.Resize[float32](nil, size)
	clear(v)
	at.Bias = bias
	for _, p := range parts {
		b.pieces = append(b.pieces, piece{tensor: as(at, p.role), stored: arch.F32, rows: p.rows, cols: dense(first(1)), vector: v})
	}
	return v
}

// extent is the padded number of rows that the parts take.
func extent(parts []part) (rows int) {
	for _, p := range parts {
		if p.rows.run.Len() > 0 {
			rows = max(rows, cpu.Padded(p.rows.place(p.rows.run.To-1)+1))
		}
	}
	return rows
}

func (b *builder) norm(at arch.Tensor, role arch.Role) cpu.Norm {
	c, tensor := b.Config, as(at, role)
	all := part{role, dense(c.Whole(tensor).Rows)}
	norm := cpu.Norm{Size: all.rows.run.Len(), Epsilon: c.NormEpsilon, Weight: b.vector(at, false, all)}
	if tensor.Bias = true; c.Whole(tensor).Rows.Len() > 0 {
		norm.Bias = b.vector(at, true, all)
	}
	return norm
}
