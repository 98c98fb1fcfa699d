package main

import (
	. "github.com/mmcloughlin/avo/build"
	. "github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"

	"github.com/lockstep/lockstep/internal/engine/cpu/gen/form"
)

// wide takes the operands from a wide square. That is a table whose factors are the same for both instruction sets.
type wide struct{ table }

func (w wide) factor(half, i int, v reg.VecPhysical) {
	w.table.factor(half, i, v)
	w.widenFactor(v)
}

// wideProducts writes the kernels that add the products of a run of wide squares to sums in memory.
func (t target) wideProducts() {
	for _, f := range form.AllWide {
		// Only AVX2 gains from knowing that the integers are small.
		if t == avx512 && f == form.WideSmall {
			continue
		}
		field := t.structFunction("multiply"+f.Name, "expansion")
		specialize(field("tokens"), 6, func(tokens int) { t.multiplyWide(f, tokens, field) })
	}
}

func (t target) multiplyWide(f form.Form, tokens int, field func(string) Mem) {
	s := t.strip(f, field)
	s.sums = s.grid(tokens, t.stripVectors(tokens))
	s.square, s.record, s.pending = load(field("weights")), load(field("input")), load(field("sums"))
	if !s.parked() {
		each(s.sums, s.restore)
	}
	s.ahead, s.aheadStep = load(field("ahead")), load(field("aheadStep"))
	repeat(load(field("blocks")), 1, func() {
		for i := 0; i < form.WidePrefetches && t == avx2; i++ {
			s.prefetch(at(s.ahead, 0))
			ADDQ(s.aheadStep, s.ahead)
		}
		s.eachStrip(s.integers)
		ADDQ(U32(f.SquareBytes()), s.square)
		ADDQ(field("inputStride"), s.record)
	})
	MOVQ(s.ahead, field("ahead"))
	if !s.parked() {
		each(s.sums, s.park)
	}
}

// addHalfMinimums takes the sum of each half of the inputs from a record's half starts.
func (s *strip) addHalfMinimums(w work) {
	for half := range 2 {
		for i, v := range w.weights {
			table{s, s.square}.factor(half, i, v)
		}
		for token, sums := range s.sums {
			if s.target == avx512 {
				VCVTDQ2PS_BCST(s.input(token, halfStartsAt+4*half), w.x)
			} else {
				VPBROADCASTD(s.input(token, halfStartsAt+4*half), w.x)
				VPMADDWD(bits(0x00010001), w.x, w.x)
				VCVTDQ2PS(w.x, w.x)
			}
			VBROADCASTSS(s.input(token, scaleAt), w.products[0])
			VMULPS(w.products[0], w.x, w.x)
			for i, v := range w.weights {
				VFMADD231PS(v, w.x, sums[i])
			}
		}
	}
}
