package main

import (
	. "github.com/mmcloughlin/avo/build"
	. "github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

// AVX2's byte multiply adds pairs of products, which can saturate with Q8's full range on both sides.
// Its two kernels for Q8 arrange the signs so that it cannot. Their records have this in place of the half starts:
const (
	masksAt           = halfStartsAt // a mask for the weight of each value
	maskedRecordBytes = masksAt + block

	signsAt         = halfStartsAt    // each pair's outer sign, as a word
	copiesAt        = signsAt + block // each group's copy in the table, as a byte
	signRecordBytes = copiesAt + groups
)

// flipped is words for a tile of Q8. A pair saturates only if its two inputs have the same sign.
// So there the second input is negated, and its weight w becomes 255 - w by the record's mask.
func (s *strip) flipped(w work) {
	mask, ones := w.weights[0], w.weights[1]
	VMOVUPS(bits(0x00010001), ones)
	each(s.sums, func(token, _ int, dot reg.VecPhysical) { VPBROADCASTD(s.input(token, startAt), dot) })
	for group := range groups {
		for token, dots := range s.sums {
			VPBROADCASTD(s.input(token, 4*group), w.x)
			VPBROADCASTD(s.input(token, masksAt+4*group), mask)
			for i, dot := range dots {
				v := w.products[i%len(w.products)]
				VPXOR(s.unit(s.square, s.LineAt(group), i, 4), mask, v)
				VPMADDUBSW(w.x, v, v)
				VPMADDWD(ones, v, v)
				VPADDD(v, dot, dot)
			}
		}
	}
}

// recordMasks writes the records of flipped. Since (255 - w)(-x) = wx - 255x, a negated
// input takes 127 times itself from the start, where the others take the offset, 128.
func (q quantizer) recordMasks(dst reg.Register) {
	values, mask, start := q.x[0], q.x[1], q.x[2]
	VPSLLW(U8(8), values, mask)
	VPXOR(values, mask, mask)
	VPSRAW(U8(15), mask, mask)
	VPANDN(bits(0xff00ff00), mask, mask)
	VPXOR(mask, values, values)
	VPSUBB(mask, values, values)
	VMOVDQU(values, at(dst, 0))
	VMOVDQU(mask, at(dst, masksAt))
	VPADDB(everyByte(0x80), mask, start)
	VPMADDUBSW(values, start, start)
	q.recordNegatedSum(start, dst)
}

func (q quantizer) recordNegatedSum(words reg.VecPhysical, dst reg.Register) {
	VPMADDWD(bits(0xffffffff), words, words)
	foldEight(words, q.spare, VPADDD)
	VMOVD(xmm(words), at(dst, startAt))
}

// A pass of Q8 has magnitudes as inputs:
//
//	ax + by = ±(a|x| + b|y|) if x and y have the same sign, and ±(a|x| - b|y|) if not.
//
// The outer sign rides on the multiply that widens the pair. For the inner one, the table holds the square four times:
// with b inverted or not in each of the two pairs of a group. An input then picks its copy by address.
// Inverting gives -b - 1, since -128 has no negative. That adds y to the pair, which the record's start takes back.
//
// The copies are [group][copy][row], and a record names one by its distance from the first, in units of 2 bytes.
const (
	copies    = 4
	copyUnits = lineBytes / 2
)

func (q quantizer) recordSigns(dst reg.Register) {
	values, signs, unlike, start := q.x[0], q.x[1], q.x[2], q.x[3]
	VPSLLW(U8(8), values, signs)
	VPXOR(values, signs, unlike)
	VPSRAW(U8(15), signs, signs)
	VPOR(bits(0x00010001), signs, signs)
	VMOVDQU(signs, at(dst, signsAt))
	VPSRLW(U8(15), unlike, unlike)
	VPSLLW(U8(8), unlike, start)
	VPMADDUBSW(values, start, start)
	q.recordNegatedSum(start, dst)
	VPABSB(values, values)
	VMOVDQU(values, at(dst, 0))
	VPMADDWD(bits(2*copyUnits<<16|copyUnits), unlike, unlike)
	VEXTRACTI128(U8(1), unlike, xmm(q.spare))
	VPACKUSDW(xmm(q.spare), xmm(unlike), xmm(unlike))
	VPACKUSWB(xmm(unlike), xmm(unlike), xmm(unlike))
	VMOVQ(xmm(unlike), at(dst, copiesAt))
}

func (t table) buildCopies() {
	w, v := t.next(), t.next()
	var masks vectors
	for _, inverted := range [copies]uint32{0, 0x0000ff00, 0xff000000, 0xff00ff00} {
		masks = append(masks, t.hold(bits(inverted^0x80808080)))
	}
	for group := range groups {
		for i := range block / t.lanes {
			VMOVDQU(t.unit(t.square, t.LineAt(group), i, 4), w)
			for n, mask := range masks {
				VPXOR(mask, w, v)
				VMOVDQU(v, t.line(codeLines+copies*group+n, i))
			}
		}
	}
}

// signed is words for one token of a pass of Q8.
func (t table) signed(w work) {
	dots, products, signs := t.sums[0], w.weights, w.products[0]
	for _, dot := range dots {
		VPBROADCASTD(t.input(0, startAt), dot)
	}
	for group := range groups {
		chosen := GP64()
		MOVBQZX(t.input(0, copiesAt+group), chosen)
		LEAQ(Mem{Base: t.lines, Index: chosen, Scale: 2}, chosen)
		VPBROADCASTD(t.input(0, 4*group), w.x)
		VPBROADCASTD(t.input(0, signsAt+4*group), signs)
		for i, v := range products {
			VPMADDUBSW(table{t.strip, chosen}.line(codeLines+copies*group, i), w.x, v)
		}
		for _, v := range products {
			VPMADDWD(signs, v, v)
		}
		for i, v := range products {
			VPADDD(v, dots[i], dots[i])
		}
	}
}
