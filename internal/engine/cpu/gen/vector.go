package main

import (
	"math"

	. "github.com/mmcloughlin/avo/build"
	. "github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

// sweep runs body on each vector of the named float32 slices, 16 values a turn.
// part says which of a turn's vectors it is.
func (t target) sweep(params []string, body func(part int, x []Mem)) {
	t.sweepSized(params, nil, body)
}

// sweepSized is sweep where the slices named in sizes have elements of another size. The last slice's length counts.
func (t target) sweepSized(params []string, sizes map[string]int, body func(part int, x []Mem)) {
	count, index := length(params[len(params)-1]), GP64()
	XORQ(index, index)
	starts := make([]Mem, len(params))
	for i, name := range params {
		starts[i] = Mem{Base: base(name), Index: index, Scale: 4}
		if size, ok := sizes[name]; ok {
			starts[i].Scale = uint8(size)
		}
	}
	while(count, lanes, func() {
		for part := range lanes / t.lanes {
			x := make([]Mem, len(starts))
			for i, start := range starts {
				x[i] = start.Offset(part * t.lanes * int(start.Scale))
			}
			body(part, x)
		}
		ADDQ(U32(lanes), index)
	})
}

// fold combines the upper half of the 16 running values with the lower until one is left, and returns it.
// The running values are in the first registers.
func fold(running vectors, combine func(...Op)) {
	v, upper := running[0], physical(1, reg.S256)
	if len(running) == 1 {
		VEXTRACTF32X8(U8(1), v, upper)
	}
	combine(upper, ymm(v), ymm(v))
	foldEight(v, upper, combine)
	VMOVSS(xmm(v), argument(ReturnIndex(0)))
	finish()
}

// foldEight leaves the combination of v's low eight lanes in each of its low four.
func foldEight(v, spare reg.VecPhysical, combine func(...Op)) {
	VEXTRACTF128(U8(1), ymm(v), xmm(spare))
	combine(xmm(spare), xmm(v), xmm(v))
	for _, order := range []U8{0b01_00_11_10, 0b10_11_00_01} {
		VPSHUFD(order, xmm(v), xmm(spare))
		combine(xmm(spare), xmm(v), xmm(v))
	}
}

func (b *bank) running(start float32) vectors {
	running := b.several(lanes / b.lanes)
	for _, v := range running {
		VMOVUPS(float(start), v)
	}
	return running
}

func (t target) reductions() {
	reduce := func(name string, start float32, combine func(...Op), prepare func(v reg.VecPhysical)) {
		t.function(name, "func(x []float32) float32")
		b := t.bank()
		running, v := b.running(start), b.next()
		t.sweep([]string{"x"}, func(part int, x []Mem) {
			VMOVUPS(x[0], v)
			prepare(v)
			combine(running[part], v, running[part]) // in this order, VMAXPS drops a NaN in v
		})
		fold(running, combine)
	}
	reduce("max", float32(math.Inf(-1)), VMAXPS, func(reg.VecPhysical) {})
	reduce("sum", 0, VADDPS, func(reg.VecPhysical) {})
	reduce("sumSquares", 0, VADDPS, func(v reg.VecPhysical) { VMULPS(v, v, v) })

	t.thresholds()
	t.expSum()
}

func (t target) thresholds() {
	const atMost = U8(0x12) // and neither is NaN
	t.function("sumAtLeast", "func(x []float32, floor float32) float32")
	b := t.bank()
	running, floor, v := b.running(0), b.scalar("floor"), b.next()
	t.sweep([]string{"x"}, func(part int, x []Mem) {
		if t == avx512 {
			VCMPPS(atMost, x[0], floor, reg.K1)
			VMOVUPS_Z(x[0], reg.K1, v)
		} else {
			VCMPPS(atMost, x[0], floor, v)
			VANDPS(x[0], v, v)
		}
		VADDPS(v, running[part], running[part])
	})
	fold(running, VADDPS)

	t.function("find", "func(x []float32, floor float32) int")
	b = t.bank()
	floor, v = b.scalar("floor"), b.next()
	index, hits, done := GP64(), GP64(), label("found")
	XORQ(index, index)
	t.sweep([]string{"x"}, func(_ int, x []Mem) {
		if t == avx512 {
			VCMPPS(atMost, x[0], floor, reg.K1)
			KMOVW(reg.K1, hits.As32())
		} else {
			VCMPPS(atMost, x[0], floor, v)
			VMOVMSKPS(v, hits.As32())
		}
		TESTQ(hits, hits)
		JNZ(done)
		ADDQ(U32(t.lanes), index)
	})
	MOVQ(U32(1), hits)
	place(done)
	BSFQ(hits, hits)
	ADDQ(hits, index)
	Store(index, ReturnIndex(0))
	finish()
}

// mapping writes a kernel that sets its first slice to what body leaves in v.
// setup runs once, before the loop, and returns body.
func (t target) mapping(name, signature string, params []string, setup func(b *bank, v reg.VecPhysical) func(x []Mem)) {
	t.function(name, signature)
	b := t.bank()
	v := b.next()
	body := setup(b, v)
	t.sweep(params, func(_ int, x []Mem) {
		body(x)
		VMOVUPS(v, x[0])
	})
	finish()
}

func (t target) elementwise() {
	pair := []string{"dst", "x"}
	t.mapping("add", "func(dst, x []float32)", pair, func(_ *bank, v reg.VecPhysical) func([]Mem) {
		return func(x []Mem) {
			VMOVUPS(x[0], v)
			VADDPS(x[1], v, v)
		}
	})
	t.mapping("subtract", "func(dst, x []float32, c float32)", pair, func(b *bank, v reg.VecPhysical) func([]Mem) {
		c := b.scalar("c")
		return func(x []Mem) {
			VMOVUPS(x[1], v)
			VSUBPS(c, v, v)
		}
	})
	t.mapping("scale", "func(dst, x []float32, c float32)", pair, func(b *bank, v reg.VecPhysical) func([]Mem) {
		c := b.scalar("c")
		return func(x []Mem) { VMULPS(x[1], c, v) }
	})
	t.mapping("weigh", "func(dst, x, weight []float32, c float32)", []string{"dst", "weight", "x"}, func(b *bank, v reg.VecPhysical) func([]Mem) {
		c := b.scalar("c")
		return func(x []Mem) {
			VMULPS(x[2], c, v)
			VMULPS(x[1], v, v)
		}
	})
	t.mapping("blend", "func(dst, x []float32, a, b float32)", pair, func(b *bank, v reg.VecPhysical) func([]Mem) {
		forDst, forX := b.scalar("a"), b.scalar("b")
		return func(x []Mem) {
			VMULPS(x[0], forDst, v)
			VFMADD231PS(x[1], forX, v)
		}
	})
	t.swiglu()
	t.gelu()
	t.exactGELU()
	t.rotate()
	t.conversions()
}

func (t target) rotate() {
	t.mapping("rotate", "func(low, high, cos, sin []float32)", []string{"low", "high", "cos", "sin"}, func(b *bank, v reg.VecPhysical) func([]Mem) {
		low, high, turned := b.next(), b.next(), b.next()
		return func(x []Mem) {
			VMOVUPS(x[0], low)
			VMOVUPS(x[1], high)
			VMULPS(x[2], low, v)
			VFNMADD231PS(x[3], high, v)
			VMULPS(x[2], high, turned)
			VFMADD231PS(x[3], low, turned)
			VMOVUPS(turned, x[1])
		}
	})
}

func (t target) conversions() {
	v := t.bank().next()
	t.function("narrow", "func(dst []uint16, x []float32)")
	t.sweepSized([]string{"dst", "x"}, map[string]int{"dst": 2}, func(_ int, x []Mem) {
		VMOVUPS(x[1], v)
		VCVTPS2PH(U8(0), v, x[0])
	})
	finish()

	widen := func(name string, convert func(from Mem)) {
		t.function(name, "func(dst []float32, data []byte)")
		t.sweepSized([]string{"data", "dst"}, map[string]int{"data": 2}, func(_ int, x []Mem) {
			convert(x[0])
			VMOVUPS(v, x[1])
		})
		finish()
	}
	widen("widenF16", func(from Mem) { VCVTPH2PS(from, v) })
	widen("widenBF16", func(from Mem) {
		VPMOVZXWD(from, v)
		VPSLLD(U8(16), v, v)
	})
}
