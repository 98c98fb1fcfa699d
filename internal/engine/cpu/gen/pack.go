package main

import (
	. "github.com/mmcloughlin/avo/build"
	. "github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

// pack writes a function that puts those blocks of a row in their squares that are in one plane.
// setup runs once and returns the code for a block,
// which gets the row's place in a line that has size bytes per row.
func pack(name string, setup func(b *bank) func(x reg.Register, unit func(line, size int) Mem)) {
	avx2.function("pack"+name, "func(squares []byte, stride, row int, x []float32)")
	body := setup(avx2.bank())
	square, x, stride, row := base("squares"), base("x"), Load(Param("stride"), GP64()), Load(Param("row"), GP64())
	while(length("x"), planes*block, func() {
		body(x, func(line, size int) Mem { return Mem{Base: square, Index: row, Scale: uint8(size), Disp: line} })
		ADDQ(U32(4*planes*block), x)
		ADDQ(stride, square)
	})
	finish()
}

func packs() {
	pack("F16", packF16)
	pack("BF16", packBF16)
	pack("Q8", packQ8)
	pack("Q4", packQ4)
	pack("FP8", packFP8)
}

func packF16(b *bank) func(reg.Register, func(int, int) Mem) {
	v := b.next()
	return func(x reg.Register, unit func(int, int) Mem) {
		for first := 0; first < block; first += b.lanes {
			VMOVUPS(at(x, 4*first), v)
			VCVTPS2PH(U8(0), v, xmm(v))
			for i := range b.lanes {
				VPEXTRW(U8(i), xmm(v), unit((first+i)*scaleBytes, 2))
			}
		}
	}
}

func packBF16(b *bank) func(reg.Register, func(int, int) Mem) {
	v, odd := b.next(), b.next()
	return func(x reg.Register, unit func(int, int) Mem) {
		for first := 0; first < block; first += b.lanes {
			VMOVUPS(at(x, 4*first), v)
			VPSRLD(U8(16), v, odd)
			VPAND(bits(1), odd, odd)
			VPADDD(bits(0x7fff), v, v)
			VPADDD(odd, v, v)
			VPSRLD(U8(16), v, v)
			VEXTRACTI128(U8(1), v, xmm(odd))
			VPACKUSDW(xmm(odd), xmm(v), xmm(v))
			for i := range b.lanes / 2 {
				VPEXTRD(U8(i), xmm(v), unit((first/2+i)*lineBytes, 4))
			}
		}
	}
}

func packQ8(b *bank) func(reg.Register, func(int, int) Mem) {
	q, one := newQuantizer(b), b.hold(float(1))
	return func(x reg.Register, unit func(int, int) Mem) {
		q.load(x)
		foldEight(q.largest, q.spare, VPMAXUD)
		VDIVSS(float(127), xmm(q.largest), xmm(q.largest))
		VCVTPS2PH(U8(0), xmm(q.largest), xmm(q.spare))
		VPEXTRW(U8(0), xmm(q.spare), unit(0, 2))
		q.invert(one)
		for _, v := range q.x {
			VPAND(bits(1<<31), v, q.spare)
			VPOR(bits(0x3effffff), q.spare, q.spare)
			VMULPS(q.largest, v, v)
			VADDPS(q.spare, v, v)
			VCVTTPS2DQ(v, v)
		}
		q.narrow()
		VPXOR(bits(0x80808080), q.x[0], q.x[0])
		VEXTRACTI128(U8(1), q.x[0], xmm(q.x[1]))
		for line := range 8 {
			VPEXTRD(U8(line%4), xmm(q.x[line/4]), unit(scaleBytes+line*lineBytes, 4))
		}
	}
}

func packQ4(b *bank) func(reg.Register, func(int, int) Mem) {
	q, one := newQuantizer(b), b.hold(float(1))
	return func(x reg.Register, unit func(int, int) Mem) {
		q.load(x)
		foldEight(q.largest, q.spare, VPMAXUD)
		VPBROADCASTD(xmm(q.largest), q.largest)
		extremes := load(U32(0))
		for i, v := range q.x {
			found := GP64()
			VPAND(bits(1<<31-1), v, q.spare)
			VPCMPEQD(q.largest, q.spare, q.spare)
			VMOVMSKPS(q.spare, found.As32())
			SHLQ(U8(i*b.lanes), found)
			ORQ(found, extremes)
		}
		BSFQ(extremes, extremes)
		scale, inverse := q.largest, q.largest
		VBROADCASTSS(Mem{Base: x, Index: extremes, Scale: 4}, scale)
		VMULPS(float(-1.0/8), scale, scale)
		VCVTPS2PH(U8(0), xmm(scale), xmm(q.spare))
		VPEXTRW(U8(0), xmm(q.spare), unit(0, 2))
		VPAND(bits(1<<31-1), scale, q.spare)
		VPCMPGTD(float(tiny), q.spare, q.spare)
		VDIVPS(scale, one, inverse)
		VPAND(q.spare, inverse, inverse)
		for _, v := range q.x {
			VMULPS(inverse, v, v)
			VADDPS(float(8.5), v, v)
			VCVTTPS2DQ(v, v)
		}
		q.narrow()
		low, high := xmm(q.x[0]), xmm(q.x[1])
		VPMINUB(everyByte(15), q.x[0], q.x[0])
		VEXTRACTI128(U8(1), q.x[0], high)
		VPSLLD(U8(4), high, high)
		VPOR(high, low, low)
		for line := range 4 {
			VPEXTRD(U8(line), low, unit(scaleBytes+line*lineBytes, 4))
		}
	}
}

func packFP8(b *bank) func(reg.Register, func(int, int) Mem) {
	q, power := newQuantizer(b), b.next()
	return func(x reg.Register, unit func(int, int) Mem) {
		q.load(x)
		foldEight(q.largest, q.spare, VPMAXUD)
		inverse := q.largest
		VPBROADCASTD(xmm(q.largest), inverse)
		VPADDD(bits(1<<21-1), inverse, inverse)
		VPSRLD(U8(23), inverse, inverse)
		VPSUBD(bits(8), inverse, inverse)
		VPMAXSD(bits(1), inverse, inverse)
		VPEXTRB(U8(0), xmm(inverse), unit(0, 1))
		VMOVDQU(bits(254), q.spare)
		VPSUBD(inverse, q.spare, inverse)
		VPSLLD(U8(23), inverse, inverse)
		for _, v := range q.x { // as toE4M3, with the sign in all the upper bits for narrow's sake
			rest := q.spare
			VMULPS(inverse, v, v)
			VPAND(bits(1<<31-1), v, rest)
			VPMINUD(float(448), rest, rest)
			VPMAXUD(float(0x1p-6), rest, power)
			VPAND(bits(0xff<<23), power, power)
			VPADDD(bits(20<<23), power, power)
			VADDPS(power, rest, rest)
			VPSUBD(power, rest, rest)
			VPSRLD(U8(20), power, power)
			VPADDD(power, rest, rest)
			VPSUBD(bits((127-6+20)<<3), rest, rest)
			VPSRAD(U8(31), v, v)
			VPSLLD(U8(7), v, v)
			VPOR(rest, v, v)
		}
		q.narrow()
		VEXTRACTI128(U8(1), q.x[0], xmm(q.x[1]))
		for line := range block / 2 {
			VPEXTRW(U8(line%8), xmm(q.x[line/8]), unit(block+line*scaleBytes, 2))
		}
	}
}
