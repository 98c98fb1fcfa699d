package main

import (
	"math"

	. "github.com/mmcloughlin/avo/build"
	. "github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"

	"github.com/lockstep/lockstep/internal/engine/cpu/gen/form"
)

// The constants of Exp and of GELU.
const (
	expLowest, expHighest = -88, 88.3
	expShift              = 3<<22 + 127
	ln2High               = 355.0 / 512
	geluLinear            = -2 * math.Sqrt2 / math.SqrtPi
	geluCubic             = geluLinear * 0.044715
)

var expSeries = []float32{1.0 / 720, 1.0 / 120, 1.0 / 24, 1.0 / 6, 1.0 / 2, 1, 1}

// exp holds every constant in a register, as AVX-512 can, and returns what replaces a register by its Exp.
func (b *bank) exp() func(x reg.VecPhysical) {
	lowest, highest, shift := b.hold(float(expLowest)), b.hold(float(expHighest)), b.hold(float(expShift))
	shifted, n, p := b.next(), b.next(), b.next()
	log2E, high, low := b.hold(float(math.Log2E)), b.hold(float(-ln2High)), b.hold(float(ln2High-math.Ln2))
	var series vectors
	for _, c := range expSeries {
		series = append(series, b.hold(float(c)))
	}
	return func(x reg.VecPhysical) {
		VMAXPS(lowest, x, x) // in this order, a NaN becomes lowest
		VMINPS(x, highest, x)
		VMOVAPS(shift, shifted)
		VFMADD231PS(log2E, x, shifted)
		VSUBPS(shift, shifted, n)
		VFMADD231PS(high, n, x)
		VFMADD231PS(low, n, x)
		VMOVUPS(series[0], p)
		for _, c := range series[1:] {
			VFMADD213PS(c, x, p)
		}
		VPSLLD(U8(23), shifted, shifted)
		VMULPS(shifted, p, x)
	}
}

// chain is the registers of one vector on its way through Exp.
type chain struct {
	x, shifted, p reg.VecPhysical
	offset        int // in bytes from the turn's first vector
}

// chains takes several AVX2 vectors through Exp side by side. That hides each operation's latency,
// and loads each constant once for all of them.
type chains struct {
	list     []chain
	constant reg.VecPhysical
}

func (c chains) each(do func(chain)) {
	for _, one := range c.list {
		do(one)
	}
}

func (c chains) with(constant Mem, do func(chain)) {
	VBROADCASTSS(constant, c.constant)
	c.each(do)
}

// exp replaces each x by its Exp.
func (c chains) exp() {
	k := c.constant
	c.with(float(expLowest), func(v chain) { VMAXPS(k, v.x, v.x) }) // in this order, a NaN becomes the constant
	c.with(float(expHighest), func(v chain) { VMINPS(v.x, k, v.x) })
	c.each(func(v chain) { VMOVUPS(float(math.Log2E), v.shifted) })
	c.with(float(expShift), func(v chain) { VFMADD213PS(k, v.x, v.shifted) })
	c.each(func(v chain) { VSUBPS(k, v.shifted, v.p) })
	c.with(float(-ln2High), func(v chain) { VFMADD231PS(k, v.p, v.x) })
	c.with(float(ln2High-math.Ln2), func(v chain) { VFMADD231PS(k, v.p, v.x) })
	c.each(func(v chain) { VMOVUPS(float(expSeries[0]), v.p) })
	for _, coefficient := range expSeries[1:] {
		c.with(float(coefficient), func(v chain) { VFMADD213PS(k, v.x, v.p) })
	}
	c.each(func(v chain) { VPSLLD(U8(23), v.shifted, v.shifted) })
	c.each(func(v chain) { VMULPS(v.shifted, v.p, v.x) })
}

// sigmoid sets each x to numerator / (1 + Exp(x)).
func (c chains) sigmoid(numerator Mem) {
	c.exp()
	c.with(float(1), func(v chain) { VADDPS(c.constant, v.x, v.x) })
	c.each(func(v chain) {
		VMOVUPS(numerator.Offset(v.offset), v.p)
		VDIVPS(v.x, v.p, v.x)
	})
}

// sweepChains sets the first of the named slices to what body leaves in the chains, 32 values a turn and then 16.
func (b *bank) sweepChains(params []string, body func(c chains, x []Mem)) {
	c, count := chains{constant: b.next()}, length(params[len(params)-1])
	for i := range 4 {
		c.list = append(c.list, chain{b.next(), b.next(), b.next(), i * b.bytes()})
	}
	var x []Mem
	for _, name := range params {
		x = append(x, at(base(name), 0))
	}
	for _, n := range []int{4, 2} {
		c.list = c.list[:n]
		next, done := label("loop"), label("done")
		place(next)
		CMPQ(count, U32(n*b.lanes))
		JL(done)
		body(c, x)
		c.each(func(v chain) { VMOVUPS(v.x, x[0].Offset(v.offset)) })
		for _, m := range x {
			ADDQ(U32(n*b.bytes()), m.Base)
		}
		SUBQ(U32(n*b.lanes), count)
		JMP(next)
		place(done)
	}
}

func (t target) expSum() {
	t.function("expSum", "func(dst, x []float32, largest, scale float32) float32")
	b := t.bank()
	running, largest := b.running(0), b.scalar("largest")
	if t == avx2 {
		b.sweepChains([]string{"dst", "x"}, func(c chains, x []Mem) {
			c.each(func(v chain) {
				VMOVUPS(x[1].Offset(v.offset), v.x)
				VSUBPS(largest, v.x, v.x)
			})
			VMOVSS(argument(Param("scale")), xmm(c.constant))
			VBROADCASTSS(xmm(c.constant), c.constant)
			c.each(func(v chain) { VMULPS(c.constant, v.x, v.x) })
			c.exp()
			for i, v := range c.list {
				VADDPS(v.x, running[i%2], running[i%2])
			}
		})
		fold(running, VADDPS)
		return
	}
	scale, v, exp := b.scalar("scale"), b.next(), b.exp()
	t.sweep([]string{"dst", "x"}, func(part int, x []Mem) {
		VMOVUPS(x[1], v)
		VSUBPS(largest, v, v)
		VMULPS(scale, v, v)
		exp(v)
		VMOVUPS(v, x[0])
		VADDPS(v, running[part], running[part])
	})
	fold(running, VADDPS)
}

func (t target) swiglu() {
	const signature = "func(gate, up []float32)"
	params := []string{"gate", "up"}
	if t == avx2 {
		t.function("swiglu", signature)
		t.bank().sweepChains(params, func(c chains, x []Mem) {
			c.with(bits(1<<31), func(v chain) { VXORPS(x[0].Offset(v.offset), c.constant, v.x) })
			c.sigmoid(x[0])
			c.each(func(v chain) { VMULPS(x[1].Offset(v.offset), v.x, v.x) })
		})
		finish()
		return
	}
	t.mapping("swiglu", signature, params, func(b *bank, v reg.VecPhysical) func([]Mem) {
		e, exp := b.next(), b.exp()
		return func(x []Mem) {
			VMOVUPS(x[0], v)
			VXORPS(bits(1<<31), v, e)
			exp(e)
			VADDPS(float(1), e, e)
			VDIVPS(e, v, v)
			VMULPS(x[1], v, v)
		}
	})
}

func (t target) gelu() {
	const signature = "func(x []float32)"
	params := []string{"x"}
	if t == avx2 {
		t.function("gelu", signature)
		t.bank().sweepChains(params, func(c chains, x []Mem) {
			c.each(func(v chain) {
				VMOVUPS(x[0].Offset(v.offset), v.p)
				VMULPS(v.p, v.p, v.x)
			})
			c.with(float(geluCubic), func(v chain) { VFMADD213PS(float(geluLinear), c.constant, v.x) })
			c.each(func(v chain) { VMULPS(v.p, v.x, v.x) })
			c.sigmoid(x[0])
		})
		finish()
		return
	}
	t.mapping("gelu", signature, params, func(b *bank, v reg.VecPhysical) func([]Mem) {
		e, cubic, exp := b.next(), b.hold(float(geluCubic)), b.exp()
		return func(x []Mem) {
			VMOVUPS(x[0], v)
			VMULPS(v, v, e)
			VFMADD213PS(float(geluLinear), cubic, e)
			VMULPS(v, e, e)
			exp(e)
			VADDPS(float(1), e, e)
			VDIVPS(e, v, v)
		}
	})
}

func (t target) exactGELU() {
	const signature = "func(x []float32)"
	params := []string{"x"}
	if t == avx2 {
		t.function("exactGELU", signature)
		t.bank().sweepChains(params, func(c chains, x []Mem) {
			c.each(func(v chain) {
				VMOVUPS(x[0].Offset(v.offset), v.p)
				VMULPS(v.p, v.p, v.shifted)
				VMOVUPS(float(form.ExactGELU[0]), v.x)
			})
			for _, coefficient := range form.ExactGELU[1:] {
				c.with(float(coefficient), func(v chain) { VFMADD213PS(c.constant, v.shifted, v.x) })
			}
			c.each(func(v chain) { VMULPS(v.p, v.x, v.x) })
			c.sigmoid(x[0])
		})
		finish()
		return
	}
	t.mapping("exactGELU", signature, params, func(b *bank, v reg.VecPhysical) func([]Mem) {
		e, square, exp := b.next(), b.next(), b.exp()
		var series vectors
		for _, coefficient := range form.ExactGELU {
			series = append(series, b.hold(float(coefficient)))
		}
		return func(x []Mem) {
			VMOVUPS(x[0], v)
			VMULPS(v, v, square)
			VMOVAPS(series[0], e)
			for _, coefficient := range series[1:] {
				VFMADD213PS(coefficient, square, e)
			}
			VMULPS(v, e, e)
			exp(e)
			VADDPS(float(1), e, e)
			VDIVPS(e, v, v)
		}
	})
}
