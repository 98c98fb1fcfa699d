package main

import (
	. "github.com/mmcloughlin/avo/build"
	. "github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"

	"github.com/lockstep/lockstep/internal/engine/cpu/gen/form"
)

// strip is as many of a panel's rows as the registers hold for a number of tokens. AVX-512 holds them all.
type strip struct {
	*bank
	form.Form
	sums                   []vectors // [token][vector of rows]
	square, scales, record reg.Register
	row                    reg.Register // the strip's first; nil if it is the whole panel
	recordBytes            int
	pending                reg.Register // the top of the stack of sums
	ahead, aheadStep       reg.Register
	scratch                Mem
	held                   map[Mem]reg.VecPhysical
}

func (t target) strip(f form.Form, field func(string) Mem) *strip {
	return &strip{bank: t.bank(), Form: f, recordBytes: recordBytes, scratch: field("scratch"), held: map[Mem]reg.VecPhysical{}}
}

// slot is where a sum waits at the top of the stack.
func (s *strip) slot(token, i int) Mem { return s.unit(s.pending, 4*block*token, i, 4) }

func (s *strip) park(token, i int, v reg.VecPhysical)    { VMOVUPS(v, s.slot(token, i)) }
func (s *strip) restore(token, i int, v reg.VecPhysical) { VMOVUPS(s.slot(token, i), v) }

func (t target) products() {
	for _, f := range form.All {
		most := 6
		if t == avx512 && !f.Integer() {
			most = 12
		}
		field := t.structFunction("multiply"+f.Name, "tile")
		specialize(field("tokens"), most, func(tokens int) { t.multiply(f, tokens, field) })
		if t == avx2 && f.Integer() {
			pass(f)
		}
	}
}

// stripVectors is the widest strip that leaves registers for weights and inputs.
func (t target) stripVectors(tokens int) int {
	if t == avx2 && tokens <= 2 {
		return 4
	}
	return 2
}

func (t target) multiply(f form.Form, tokens int, field func(string) Mem) {
	s := t.strip(f, field)
	s.sums = s.grid(tokens, t.stripVectors(tokens))
	if s.ahead = load(field("ahead")); t == avx512 {
		s.aheadStep = load(field("aheadStep"))
	}
	if s.parked() {
		s.sum(field, s.eachStrip)
	} else {
		s.eachStrip(func() { s.sum(field, func(body func()) { body() }) })
	}
	MOVQ(s.ahead, field("ahead"))
}

// parked reports whether a block's dot products take the registers, so that the sums stay on the stack.
// Then the strips can take turns at each square, and memory is read in order.
func (s *strip) parked() bool { return s.E4M3 || s.Integer() && s.target == avx2 }

func (s *strip) eachStrip(body func()) {
	rows := len(s.sums[0]) * s.lanes
	if rows == block {
		body()
		return
	}
	s.row = GP64()
	XORQ(s.row, s.row)
	next := label("strip")
	place(next)
	body()
	ADDQ(U32(rows), s.row)
	CMPQ(s.row, U32(block))
	JL(next)
}

// sum walks the leaves of a subtree, and stores its sum. It does each step for the strips that strips runs.
func (s *strip) sum(field func(string) Mem, strips func(body func())) {
	s.square, s.record, s.pending = load(field("square")), load(field("input")), address(field("pending"))
	leaf, leaves, count := load(field("leaves")), load(field("leaves").Offset(8)), GP64()
	var number reg.Register
	if s.Shared > 0 {
		number = load(field("number"))
	}
	next, done := label("leaf"), label("root")
	place(next)
	each(s.sums, zero)
	if s.parked() {
		strips(func() { each(s.sums, s.park) })
	}
	MOVLQZX(at(leaf, 0), count)
	repeat(count, 1, func() {
		s.prefetchFirst(field)
		s.findScales(field, number)
		strips(s.accumulate)
		nextPlane(field, s.square, U32(s.SquareBytes()))
		ADDQ(field("inputStride"), s.record)
	})
	MOVLQZX(at(leaf, 4), count)
	slotBytes := 4 * block * len(s.sums)
	while(count, 1, func() {
		SUBQ(U32(slotBytes), s.pending)
		strips(func() {
			each(s.sums, func(token, i int, v reg.VecPhysical) { s.merge(s.slot(token, i), slotBytes, v) })
		})
	})
	DECQ(leaves)
	JZ(done)
	if !s.parked() {
		each(s.sums, s.park)
	}
	ADDQ(U32(slotBytes), s.pending)
	ADDQ(U32(8), leaf)
	JMP(next)

	place(done)
	strips(func() { s.store(load(field("dst")), load(field("dstStride"))) })
}

// merge adds a sum that waited in a slot to the newer one.
func (s *strip) merge(slot Mem, slotBytes int, v reg.VecPhysical) {
	if s.parked() {
		VMOVUPS(slot.Offset(slotBytes), v)
	}
	VADDPS(slot, v, v)
	if s.parked() {
		VMOVUPS(v, slot)
	}
}

func (s *strip) store(dst, stride reg.Register) {
	if s.parked() {
		each(s.sums, s.restore)
	}
	for _, row := range s.sums {
		for i, v := range row {
			VMOVUPS(v, s.unit(dst, 0, i, 4))
		}
		LEAQ(Mem{Base: dst, Index: stride, Scale: 4}, dst)
	}
}

// nextPlane moves a pointer to the same place in the next plane, or from the last to step bytes further in the first.
func nextPlane(field func(string) Mem, pointer reg.Register, step Op) {
	plane, wrapped := load(field("planeBytes")), GP64()
	ADDQ(plane, pointer)
	NEGQ(plane)
	LEAQ(Mem{Base: pointer, Index: plane, Scale: planes}, wrapped)
	ADDQ(step, wrapped)
	CMPQ(pointer, field("end"))
	CMOVQCC(wrapped, pointer)
}

// prefetchFirst is how AVX2 prefetches: all of a block's share at its start.
func (s *strip) prefetchFirst(field func(string) Mem) {
	if s.target == avx512 {
		return
	}
	line := load(s.ahead)
	repeat(load(field("aheadBytes")), cacheLine, func() {
		s.prefetch(at(line, 0))
		ADDQ(U32(cacheLine), line)
	})
	nextPlane(field, s.ahead, field("aheadBytes"))
}

// prefetchAmong is how AVX-512 prefetches: a few lines at a time between the multiplies, which a burst would hold up.
func (s *strip) prefetchAmong(lines int) {
	if s.target != avx512 {
		return
	}
	for range lines {
		s.prefetch(at(s.ahead, 0))
		ADDQ(s.aheadStep, s.ahead)
	}
}

// squareLines is the number of prefetches for each square.
func (s *strip) squareLines() int {
	if s.Wide {
		return form.WidePrefetches
	}
	return (s.SquareBytes() + cacheLine - 1) / cacheLine
}

// findScales points at the block's scales. If they are in a header, number counts the blocks.
func (s *strip) findScales(field func(string) Mem, number reg.Register) {
	if s.scales = s.square; s.Shared > 0 {
		s.scales = load(number)
		ANDQ(I32(-s.Shared), s.scales)
		IMUL3Q(U32(s.HeaderBytes()/s.Shared), s.scales, s.scales)
		ADDQ(field("headers"), s.scales)
		ADDQ(field("numberStep"), number)
		for line := 0; line < s.HeaderBytes(); line += cacheLine {
			PREFETCHT0(at(s.scales, 2*s.HeaderBytes()+line))
		}
	}
}

// accumulate adds a block to the sums.
func (s *strip) accumulate() {
	switch {
	case s.Integer():
		s.integers()
	case s.E4M3:
		s.e4m3()
	default:
		map[string]func(){"F32": s.f32, "F16": s.f16, "BF16": s.bf16}[s.Name]()
	}
}

// unit addresses the strip's i-th vector in a line that has size bytes per row.
func (s *strip) unit(pointer reg.Register, line, i, size int) Mem {
	m := at(pointer, line+i*s.lanes*size)
	if s.row != nil {
		m.Index, m.Scale = s.row, uint8(size)
	}
	return m
}

// outer adds weights × input to sums, for the input of each token or query row.
func outer(sums []vectors, weights vectors, x reg.VecPhysical, input func(row int) Mem) {
	for row := range sums {
		VBROADCASTSS(input(row), x)
		for i, w := range weights {
			VFMADD231PS(w, x, sums[row][i])
		}
	}
}
