package main

import (
	. "github.com/mmcloughlin/avo/build"
	. "github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"

	"github.com/lockstep/lockstep/internal/engine/cpu/gen/form"
)

const groupTokens = 96

// table has a square's operands ready to load: lines of scales, of factors, and of each group's codes.
type table struct {
	*strip
	lines reg.Register
}

const (
	scaleLines  = form.ScaleLines
	factorLines = form.FactorLines
	codeLines   = form.CodeLines
)

func (t table) line(line, i int) Mem { return t.unit(t.lines, line*lineBytes, i, 4) }

func (t table) codes(group, i int, v reg.VecPhysical) { VMOVUPS(t.line(codeLines+group, i), v) }
func (t table) factor(half, i int, v reg.VecPhysical) { VMOVUPS(t.line(factorLines+half, i), v) }
func (t table) scale(line, i int, v reg.VecPhysical)  { VMOVUPS(t.line(scaleLines+line, i), v) }

func (t table) build() {
	v := t.next()
	from := unpacker{t.strip, t.next()}
	fill := func(first, count int, operand func(line, i int, v reg.VecPhysical)) {
		for line := range count {
			for i := range block / t.lanes {
				operand(line, i, v)
				VMOVUPS(v, t.line(first+line, i))
			}
		}
	}
	if t.arranged() {
		t.buildCopies()
	} else {
		fill(codeLines, groups, from.codes)
	}
	fill(scaleLines, t.Scales, from.scale)
	if t.Halved() {
		fill(factorLines, 2, from.factor)
	}
}

// pass writes a form's AVX2 kernel for many tokens.
func pass(f form.Form) {
	field := avx2.structFunction("pass"+f.Name, "pass")
	s := avx2.strip(f, field)
	s.square, s.scales = load(field("square")), load(field("scales"))
	ahead, lines := load(field("ahead")), GP64()
	for line := 0; line < f.SquareBytes(); line += cacheLine {
		PREFETCHT0(at(ahead, line))
	}
	LEAQ(field("table"), lines)
	table{s, lines}.build()

	c := cursor{
		field: field, lines: lines, record: load(field("records")), from: load(field("from")), to: load(field("to")),
		below: load(field("below")), fromStride: load(field("fromStride")), toStride: load(field("toStride")),
	}
	count := load(field("tokens"))
	turns := []int{2, 1}
	if s.arranged() {
		turns = turns[1:]
	}
	for _, tokens := range turns {
		next, done := label("tokens"), label("fewer")
		place(next)
		CMPQ(count, U32(tokens))
		JL(done)
		c.multiply(f, tokens)
		SUBQ(U32(tokens), count)
		JMP(next)
		place(done)
	}
	finish()
}

// cursor is a pass's place among its tokens.
type cursor struct {
	field                                                func(string) Mem
	lines, record, from, to, below, fromStride, toStride reg.Register
}

// multiply does one or two tokens, and moves past them.
func (c cursor) multiply(f form.Form, tokens int) {
	s := avx2.strip(f, c.field)
	s.record, s.sums = c.record, s.grid(tokens, block/s.lanes)
	w, from := s.work(), table{s, c.lines}
	if s.arranged() {
		s.recordBytes = signRecordBytes
		from.signed(w)
	} else {
		s.words(from, w)
	}
	s.addScaled(from, w, strided(c.from, c.fromStride))
	level := load(c.below)
	while(load(c.field("merges")), 1, func() {
		each(s.sums, func(token, i int, v reg.VecPhysical) { VADDPS(s.unit(level, 4*block*token, i, 4), v, v) })
		SUBQ(U32(4*groupTokens*block), level)
	})
	to := strided(c.to, c.toStride)
	each(s.sums, func(token, i int, v reg.VecPhysical) { VMOVUPS(v, to(token, i)) })
	ADDQ(U32(tokens*s.recordBytes), c.record)
	ADDQ(U32(tokens*4*block), c.below)
	for range tokens {
		LEAQ(Mem{Base: c.from, Index: c.fromStride, Scale: 4}, c.from)
		LEAQ(Mem{Base: c.to, Index: c.toStride, Scale: 4}, c.to)
	}
}

// strided addresses the sums of two tokens that are stride values apart.
func strided(first, stride reg.Register) func(token, i int) Mem {
	return func(token, i int) Mem {
		m := at(first, i*avx2.bytes())
		if token == 1 {
			m.Index, m.Scale = stride, 4
		}
		return m
	}
}
