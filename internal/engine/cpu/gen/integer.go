package main

import (
	. "github.com/mmcloughlin/avo/build"
	. "github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

// The offsets in package cpu's record.
const (
	scaleAt = block + 4*iota
	totalAt
	startAt
	halfStartsAt
	_
	recordBytes
)

const groups = block / 4

func (s *strip) input(token, offset int) Mem { return at(s.record, token*s.recordBytes+offset) }

// aside is where the dot products of a block's first half wait for those of its second.
func (s *strip) aside(token, i int) Mem {
	return s.scratch.Offset((token*len(s.sums[0]) + i) * s.bytes())
}

// work is the registers of a block, besides its dot products.
type work struct {
	weights  vectors
	x        reg.VecPhysical
	products vectors
}

func (s *strip) work() work {
	w := work{weights: s.several(len(s.sums[0])), x: s.next()}
	w.products = s.several(min(2, s.registers-s.used))
	return w
}

func (s *strip) integers() {
	w := s.work()
	var from operands = unpacker{s, w.products[0]}
	if s.Wide {
		from = wide{table{s, s.square}}
	}
	if s.target == avx512 {
		s.vnni(from, w)
		return
	}
	if s.arranged() {
		s.recordBytes = maskedRecordBytes
		s.flipped(w)
	} else {
		s.words(from, w)
	}
	s.addScaled(from, w, s.slot)
	each(s.sums, s.park)
}

// arranged reports whether the products need the care that signs.go describes.
func (s *strip) arranged() bool { return s.target == avx2 && s.Bits == 8 && !s.Wide }

// span is how many groups are summed before the dot products are widened or multiplied by a factor.
func (s *strip) span() int {
	fitsWords := s.Bits == 4 && !s.Levels || s.Bits == 5 && s.Offset != 0
	if s.Halved() || s.target == avx2 && !fitsWords {
		return groups / 2
	}
	return groups
}

// start is what cancels the offset in the span that begins with a group.
func (s *strip) start(token, group int) Mem {
	if s.span() == groups {
		return s.input(token, startAt)
	}
	return s.input(token, halfStartsAt+group/s.span()*4)
}

// words leaves a block's dot products in the registers of the sums, which are parked meanwhile. AVX2's byte multiply
// gives 16 bits. Those are added as they are, and may wrap, for a span whose true sum fits, and only then widened.
func (s *strip) words(from operands, w work) {
	for group := range groups {
		for i, v := range w.weights {
			from.codes(group, i, v)
		}
		for token, dots := range s.sums {
			VPBROADCASTD(s.input(token, 4*group), w.x)
			if group%s.span() == 0 {
				s.begin(token, group, w)
				continue
			}
			for first := 0; first < len(dots); first += len(w.products) {
				for i, v := range w.products {
					VPMADDUBSW(w.x, w.weights[first+i], v)
				}
				for i, v := range w.products {
					VPADDW(v, dots[first+i], dots[first+i])
				}
			}
		}
		if (group+1)%s.span() == 0 {
			s.endSpan(from, group/s.span(), s.sums, w)
		}
	}
}

func (s *strip) begin(token, group int, w work) {
	for i, dot := range s.sums[token] {
		VPMADDUBSW(w.x, w.weights[i], dot)
	}
	if s.Offset != 0 {
		VPBROADCASTD(s.start(token, group), w.x)
		for _, dot := range s.sums[token] {
			VPADDW(w.x, dot, dot)
		}
	}
}

// endSpan makes a span's dot products 32 bits wide, with its factor, and joins them to the other span's.
func (s *strip) endSpan(from operands, span int, dots []vectors, w work) {
	factors := w.weights
	if s.Halved() {
		for i, v := range factors {
			from.factor(span, i, v)
		}
	} else if s.target == avx2 {
		factors = factors[:1]
		VMOVUPS(bits(0x00010001), factors[0])
	}
	each(dots, func(token, i int, dot reg.VecPhysical) {
		if s.target == avx2 {
			VPMADDWD(factors[i%len(factors)], dot, dot)
		} else if s.Halved() {
			VPMULLD(factors[i], dot, dot)
		}
		if span == 1 {
			VPADDD(s.aside(token, i), dot, dot)
		} else if s.span() < groups {
			VMOVUPS(dot, s.aside(token, i))
		}
	})
}

// addScaled turns the dot products that words left into sums: those that are parked, plus the block.
func (s *strip) addScaled(from operands, w work, parked func(token, i int) Mem) {
	for i, v := range w.weights {
		from.scale(0, i, v)
	}
	for token, dots := range s.sums {
		VBROADCASTSS(s.input(token, scaleAt), w.x)
		for i, dot := range dots {
			VCVTDQ2PS(dot, dot)
			VMULPS(w.weights[i], w.x, w.products[0])
			VFMADD213PS(parked(token, i), w.products[0], dot)
		}
	}
	s.addMinimums(from, w)
}

func (s *strip) addMinimums(from operands, w work) {
	if s.HalfMinimums {
		s.addHalfMinimums(w)
	}
	if !s.Minimum {
		return
	}
	for i, v := range w.weights {
		from.scale(1, i, v)
	}
	outer(s.sums, w.weights, w.x, func(token int) Mem { return s.input(token, totalAt) })
}

// vnni multiplies and adds with one instruction, and has registers for both the dot products and the sums.
func (s *strip) vnni(from operands, w work) {
	dots := s.grid(len(s.sums), len(w.weights))
	for group := range groups {
		if group == 0 && s.HalfMinimums {
			each(dots, zero)
		} else if group%s.span() == 0 {
			each(dots, func(token, _ int, dot reg.VecPhysical) { VPBROADCASTD(s.start(token, group), dot) })
		}
		for i, v := range w.weights {
			from.codes(group, i, v)
		}
		s.prefetchAmong(s.squareLines()*(group+1)/groups - s.squareLines()*group/groups)
		for token := range dots {
			VPBROADCASTD(s.input(token, 4*group), w.x)
			for i, v := range w.weights {
				VPDPBUSD(w.x, v, dots[token][i])
			}
		}
		if (group+1)%s.span() == 0 {
			s.endSpan(from, group/s.span(), dots, w)
		}
	}
	for i, v := range w.weights {
		from.scale(0, i, v)
	}
	each(dots, func(token, i int, dot reg.VecPhysical) {
		VCVTDQ2PS(dot, dot)
		VMULPS_BCST(s.input(token, scaleAt), w.weights[i], w.x)
		VFMADD231PS(w.x, dot, s.sums[token][i])
	})
	s.addMinimums(from, w)
}
