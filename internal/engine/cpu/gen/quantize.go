package main

import (
	. "github.com/mmcloughlin/avo/build"
	. "github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"

	"github.com/lockstep/lockstep/internal/engine/cpu/gen/form"
)

// Quantizing is mostly shuffles within one block, which wider vectors do not speed up: AVX-512 uses these too.

const tiny = 0x1p-100

// quantizer is the registers that turn one block of floats into 32 bytes.
type quantizer struct {
	x                     vectors
	largest, spare, order reg.VecPhysical
}

var unpackOrder Mem

func newQuantizer(b *bank) quantizer {
	if unpackOrder.Base == nil {
		unpackOrder = GLOBL("unpackOrder", RODATA|NOPTR)
		for i, lane := range []U32{0, 4, 1, 5, 2, 6, 3, 7} {
			DATA(4*i, lane)
		}
	}
	return quantizer{x: b.several(4), largest: b.next(), spare: b.next(), order: b.hold(unpackOrder)}
}

// load reads a block, and leaves the largest magnitude of each lane in largest.
func (q quantizer) load(from reg.Register) {
	for i, v := range q.x {
		VMOVUPS(at(from, i*avx2.bytes()), v)
		if i == 0 {
			VPAND(bits(1<<31-1), v, q.largest)
			continue
		}
		VPAND(bits(1<<31-1), v, q.spare)
		VPMAXUD(q.spare, q.largest, q.largest)
	}
}

// invert sets every lane of largest to numerator / max(largest, tiny).
func (q quantizer) invert(numerator reg.VecPhysical) {
	VMAXSS(float(tiny), xmm(q.largest), xmm(q.largest))
	VDIVSS(xmm(q.largest), xmm(numerator), xmm(q.largest))
	VBROADCASTSS(xmm(q.largest), q.largest)
}

// narrow packs the integers in x into bytes, in order, in x[0].
func (q quantizer) narrow() {
	VPACKSSDW(q.x[1], q.x[0], q.x[0])
	VPACKSSDW(q.x[3], q.x[2], q.x[2])
	VPACKSSWB(q.x[2], q.x[0], q.x[0])
	VPERMD(q.x[0], q.order, q.x[0])
}

// bound raises largest as package cpu's boundedMagnitude does.
func (q quantizer) bound(b *bank) {
	halves, magnitude := b.several(2), b.hold(bits(1<<31-1))
	for half, v := range halves {
		low, high := q.x[2*half], q.x[2*half+1]
		VHADDPS(high, low, q.spare)
		VPAND(magnitude, q.spare, q.spare)
		VPMAXUD(q.spare, q.largest, q.largest)
		VPAND(magnitude, low, v)
		VPAND(magnitude, high, q.spare)
		VADDPS(q.spare, v, v)
	}
	octets := halves[0]
	VPERM2F128(U8(0x21), halves[1], octets, q.spare)
	VBLENDPS(U8(0xf0), halves[1], octets, octets)
	VADDPS(q.spare, octets, octets)
	VPSHUFD(U8(0b10_11_00_01), octets, q.spare)
	VADDPS(q.spare, octets, octets)
	VMULPS(float(form.OctetShare), octets, octets)
	VPMAXUD(octets, q.largest, q.largest)
}

func quantizers() {
	for _, t := range []target{avx2, avx512} {
		t.quantize("quantize", false, t.recordSums)
		t.quantize("quantizeBounded", true, t.recordSums)
	}
	avx2.quantize("quantizeMasked", false, quantizer.recordMasks)
	avx2.quantize("quantizeSigns", false, quantizer.recordSigns)
}

// quantize writes each block's scale, and has record write the rest from the values in x[0].
func (t target) quantize(name string, bounded bool, record func(q quantizer, dst reg.Register)) {
	t.function(name, "func(dst []byte, stride int, x []float32, offset int32)")
	b := avx2.bank()
	q, limit := newQuantizer(b), b.hold(float(127))
	dst, x, stride := base("dst"), base("x"), Load(Param("stride"), GP64())
	while(length("x"), block, func() {
		q.load(x)
		if bounded {
			q.bound(b)
		}
		foldEight(q.largest, q.spare, VPMAXUD)
		VDIVSS(xmm(limit), xmm(q.largest), xmm(q.spare))
		VMOVSS(xmm(q.spare), at(dst, scaleAt))
		q.invert(limit)
		for _, v := range q.x {
			VMULPS(q.largest, v, v)
			VCVTPS2DQ(v, v)
		}
		q.narrow()
		record(q, dst)
		ADDQ(U32(4*block), x)
		ADDQ(stride, dst)
	})
	finish()
}

// recordSums writes package cpu's record. AVX2's starts are pairs of words, since that is how its dot products begin.
func (t target) recordSums(q quantizer, dst reg.Register) {
	octets, second, both, cancel := q.x[0], xmm(q.x[1]), xmm(q.x[2]), xmm(q.x[3])
	VMOVDQU(q.x[0], at(dst, 0))
	VMOVSS(argument(Param("offset")), cancel)
	VPBROADCASTW(cancel, cancel)
	VPSIGNW(bits(0xffffffff), cancel, cancel)
	VMOVDQU(everyByte(1), q.spare)
	VPMADDUBSW(octets, q.spare, octets)
	for _, order := range []U8{0b01_00_11_10, 0b10_11_00_01} {
		VPSHUFD(order, octets, q.spare)
		VPADDW(q.spare, octets, octets)
	}
	VEXTRACTI128(U8(1), octets, second)
	VPADDW(xmm(octets), second, both)
	multiply := VPMADDWD
	if t == avx2 {
		multiply = VPMULLW
	}
	for i, sums := range []reg.VecPhysical{both, xmm(octets), second} {
		multiply(cancel, sums, xmm(q.spare))
		VMOVD(xmm(q.spare), at(dst, startAt+4*i))
	}
	VPMADDWD(bits(0x00010001), both, both)
	VCVTDQ2PS(both, both)
	VMULSS(at(dst, scaleAt), both, both)
	VMOVSS(both, at(dst, totalAt))
}
