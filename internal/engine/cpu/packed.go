package cpu

import (
	"github.com/lockstep/lockstep/internal/arch"
	"github.com/lockstep/lockstep/internal/engine/cpu/compact"
	"github.com/lockstep/lockstep/internal/layout"
)

// This file lets another device hold weights as the CPU does, so that each stored type is parsed and rounded in one place.

// Kind is how a form's values are read.
type Kind int

// The kinds. The shaders have the same numbers.
const (
	F32Kind Kind = iota
	F16Kind
	BF16Kind
	E4M3Kind
	IntegerKind
)

// Packing describes the squares of one type. Its fields are those of form.
type Packing struct {
	Kind                            Kind
	SquareBytes, Bits, Offset       int
	Scales, Factors, SharedBlocks   int
	HasMinimum, HasLevels, IsHalved bool
	// IsBounded is set if the inputs are quantized by their bounded magnitude.
	IsBounded bool
	// Compact is nil unless the type is one of that package's.
	Compact *compact.Format
}

// PackingOf describes the form that holds a type.
func PackingOf(dtype arch.DType) Packing {
	form := FormOf(dtype)
	f := &forms[form]
	p := Packing{
		Kind: IntegerKind, SquareBytes: f.squareBytes, Bits: f.bits, Offset: int(f.offset), Scales: f.scales, Factors: f.factors,
		SharedBlocks: f.shared, HasMinimum: f.minimum, HasLevels: f.levels, IsHalved: f.halved(),
		IsBounded: f.bounded(), Compact: f.compact,
	}
	switch {
	case f.compact != nil:
		p.IsHalved = f.compact.HasHalfFactors
	case f.e4m3:
		p.Kind = E4M3Kind
	case !f.integer():
		p.Kind = [...]Kind{F32: F32Kind, F16: F16Kind, BF16: BF16Kind}[form]
	}
	return p
}

// PackedShape is the shape of a matrix whose squares lie in order, panel after panel.
type PackedShape struct {
	form Form
	// Blocks counts those of a row. Phase is how many blocks of the first header's run come before the first column.
	Blocks, Phase              int
	PanelHeaderBytes           int
	SquaresBytes, HeadersBytes int64
	// Each block counts as 1<<Thinning toward the next header.
	Thinning int
	sources  []int
}

// ShapeOf is the shape of a matrix for a run of a tensor's columns.
func ShapeOf(dtype arch.DType, rows int, cols layout.Span) PackedShape {
	return packedShape(shape(FormOf(dtype), rows, cols), rows)
}

// GatheredShapeOf is the shape of a matrix that device.Memory's Gathered describes.
func GatheredShapeOf(dtype arch.DType, rows int, cols []layout.Span) PackedShape {
	return packedShape(gatheredShape(FormOf(dtype), rows, cols), rows)
}

func packedShape(m Matrix, rows int) PackedShape {
	panels := int64(Padded(rows) / Block)
	return PackedShape{
		Thinning: m.thinning, sources: m.sources,
		form: m.form, Blocks: m.blocks, Phase: m.phase, PanelHeaderBytes: m.headerBytes,
		SquaresBytes: panels * int64(m.blocks*forms[m.form].squareBytes), HeadersBytes: panels * int64(m.headerBytes),
	}
}

// Packed is such a matrix on the Go heap.
type Packed struct{ Matrix }

// NewPacked makes a matrix of zeros.
func NewPacked(s PackedShape) *Packed {
	squareBytes := forms[s.form].squareBytes
	return &Packed{Matrix{
		form: s.form, blocks: s.Blocks, phase: s.Phase, headerBytes: s.PanelHeaderBytes, thinning: s.Thinning, sources: s.sources,
		planeBytes: squareBytes, turnBytes: planes * squareBytes,
		headers: make([]byte, s.HeadersBytes), data: make([]byte, s.SquaresBytes),
	}}
}

// Bytes returns the matrix's memory.
func (p *Packed) Bytes() (squares, headers []byte) { return p.data, p.headers }
