package main

import (
	. "github.com/mmcloughlin/avo/build"
	. "github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

const (
	floatRecordBytes = 4 * block
	turns            = block / 2
)

// walk is a place in a block of floats, which is read two inputs a turn.
type walk struct {
	*strip
	weights       vectors
	x             reg.VecPhysical
	lines, inputs reg.Register
	turnBytes     int
	// widen loads a vector of weights for the turn's first or second input.
	widen func(lines reg.Register, second, i int, w reg.VecPhysical)
}

func (s *strip) walk(lines reg.Register, turnBytes int, widen func(reg.Register, int, int, reg.VecPhysical)) walk {
	return walk{s, s.several(len(s.sums[0])), s.next(), lines, load(s.record), turnBytes, widen}
}

func (w walk) turn() {
	w.prefetchAmong(w.squareLines() / turns)
	for second := range 2 {
		for i, v := range w.weights {
			w.widen(w.lines, second, i, v)
		}
		outer(w.sums, w.weights, w.x, func(token int) Mem { return at(w.inputs, token*floatRecordBytes+4*second) })
	}
	ADDQ(U32(w.turnBytes), w.lines)
	ADDQ(U32(8), w.inputs)
}

func (s *strip) plain(widen func(lines reg.Register, second, i int, w reg.VecPhysical)) {
	w := s.walk(load(s.square), 2*block*s.Bits/8, widen)
	repeat(load(U32(block)), 2, w.turn)
}

func (s *strip) f32() {
	s.plain(func(lines reg.Register, second, i int, w reg.VecPhysical) {
		VMOVUPS(s.unit(lines, second*lineBytes, i, 4), w)
	})
}

func (s *strip) f16() {
	s.plain(func(lines reg.Register, second, i int, w reg.VecPhysical) {
		VCVTPH2PS(s.unit(lines, second*scaleBytes, i, 2), w)
	})
}

func (s *strip) bf16() {
	high := s.hold(bits(0xffff0000))
	s.plain(func(lines reg.Register, second, i int, w reg.VecPhysical) {
		if second == 1 {
			VANDPS(s.unit(lines, 0, i, 4), high, w)
			return
		}
		VMOVUPS(s.unit(lines, 0, i, 4), w)
		VPSLLD(U8(16), w, w)
	})
}

// e4m3 rewrites codes as float16s, which convert quickly even if subnormal, in scratch memory. It does so some
// turns before they are used, or the multiplies would wait so long for their weights that they clog the scheduler.
func (s *strip) e4m3() {
	const lead = 4
	w := s.walk(address(s.scratch), 2*scaleBytes, func(lines reg.Register, second, i int, v reg.VecPhysical) {
		VCVTPH2PS(at(lines, second*scaleBytes+i*s.bytes()/2), v)
	})
	codes := load(s.square)
	picks, mask := []Op{s.constant(bits(0x00800080)), s.constant(bits(0x80008000))}, s.constant(bits(0xbf80bf80))
	// A code that is widened with its sign and moved up by seven bits is a float16,
	// but for the copy of the sign in the exponent's top bit.
	rewrite := func(from, to int) {
		for second, pick := range picks {
			for i := 0; i < len(w.weights); i += 2 {
				VPMADDUBSW(s.unit(codes, s.LineAt(0)+from*scaleBytes, i, 2), inRegister(pick, w.x), w.x)
				VANDPS(mask, w.x, w.x)
				VMOVUPS(w.x, at(w.lines, to*w.turnBytes+second*scaleBytes+i*s.bytes()/2))
			}
		}
	}
	for turn := range lead {
		rewrite(turn, turn)
	}
	each(s.sums, zero)
	s.prefetchAmong(s.squareLines() % turns)
	repeat(load(U32(turns-lead)), 1, func() {
		rewrite(lead, lead)
		ADDQ(U32(scaleBytes), codes)
		w.turn()
	})
	repeat(load(U32(lead)), 1, w.turn)

	for i, v := range w.weights {
		if s.Factors > 0 {
			VPMOVZXBD(s.unit(s.square, s.FactorAt(0), i, 1), v)
			VPSLLD(U8(23), v, v)
		} else {
			VMOVUPS(s.unit(s.scales, 0, i, 4), v)
		}
		VMULPS(float(256), v, v)
	}
	each(s.sums, func(token, i int, dot reg.VecPhysical) {
		VFMADD213PS(s.slot(token, i), w.weights[i], dot)
		s.park(token, i, dot)
	})
}

// inRegister loads a constant into spare, unless it has a register.
func inRegister(constant Op, spare reg.VecPhysical) reg.VecPhysical {
	if v, ok := constant.(reg.VecPhysical); ok {
		return v
	}
	VMOVUPS(constant, spare)
	return spare
}
