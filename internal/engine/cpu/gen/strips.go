package main

import (
	. "github.com/mmcloughlin/avo/build"
	. "github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

const (
	stripPairs    = 8
	stripLine     = 2 * lanes // the bytes of one pair for each lane
	wordsRowBytes = rowBytes / 2
)

// int8KV writes the kernels for int8 keys and values. AVX-512 uses AVX2's for the short passes.
func int8KV() {
	for _, t := range []target{avx2, avx512} {
		field := t.structFunction("multiplyStrips", "stripProduct")
		specialize(field("rows"), t.registers*3/8, func(rows int) { t.multiplyStrips(rows, field) })
	}
	roundTo()
	butterflies()
}

// multiplyStrips keeps two vectors of sums for each row, which are one column with AVX2 and two with AVX-512.
func (t target) multiplyStrips(rows int, field func(string) Mem) {
	b, width := t.bank(), 2*t.lanes/lanes
	// With few rows VPDPWSSD would wait for its own results, so pairs take turns among several sets of sums.
	sets := [][]vectors{b.grid(rows, 2)}
	for t == avx512 && len(sets)*rows < 4 {
		sets = append(sets, b.grid(rows, 2))
	}
	operands, x, spare := b.several(2), b.next(), b.next()
	prefetch := stripPrefetcher(width, field)
	columns, out := load(field("columns")), load(field("out"))
	repeat(load(field("columns").Offset(8)), width, func() {
		var starts []reg.Register
		for i := range width {
			starts = append(starts, pageStart(load(field("cache")), at(columns, 8*i)))
		}
		for _, sums := range sets {
			each(sums, zero)
		}
		terms, inputs := load(field("terms")), load(field("inputs"))
		repeat(load(field("terms").Offset(8)), 1, func() {
			term := load(at(terms, 0))
			for pair := range stripPairs {
				for i, v := range operands {
					VPMOVSXBW(Mem{Base: starts[i*t.lanes/lanes], Index: term, Scale: 2, Disp: pair*stripLine + 2*(i*t.lanes%lanes)}, v)
				}
				prefetch(pair)
				for row, sums := range sets[pair%len(sets)] {
					VPBROADCASTD(at(inputs, row*wordsRowBytes+4*pair), x)
					for i, v := range operands {
						t.addPairProducts(v, x, sums[i], spare)
					}
				}
			}
			ADDQ(U32(4*stripPairs), inputs)
			ADDQ(U32(8), terms)
		})
		t.storeDots(sets, x, load(out), field)
		ADDQ(U32(2*t.bytes()), out)
		ADDQ(U32(8*width), columns)
	})
}

func (t target) addPairProducts(a, b, sum, spare reg.VecPhysical) {
	if t == avx512 {
		VPDPWSSD(a, b, sum)
		return
	}
	VPMADDWD(a, b, spare)
	VPADDD(spare, sum, sum)
}

// storeDots adds up the sets of sums, and stores them as scaled floats.
func (t target) storeDots(sets [][]vectors, scale reg.VecPhysical, out reg.Register, field func(string) Mem) {
	scales, stride := load(field("scales")), load(field("outStride"))
	for row, sums := range sets[0] {
		VBROADCASTSS(at(scales, 4*row), scale)
		for i, v := range sums {
			for _, other := range sets[1:] {
				VPADDD(other[row][i], v, v)
			}
			VCVTDQ2PS(v, v)
			VMULPS(scale, v, v)
			VMOVUPS(v, at(out, i*t.bytes()))
		}
		LEAQ(Mem{Base: out, Index: stride, Scale: 4}, out)
	}
}

// stripPrefetcher returns what follows the product's list of offsets, a little with each pair of so many strips.
// It fills L2 with either instruction set, because a segment is too large for L1.
func stripPrefetcher(strips int, field func(string) Mem) func(pair int) {
	list, line, left := load(field("ahead")), GP64(), GP64()
	next := func() {
		MOVQ(at(list, 0), line)
		ADDQ(line, line)
		ADDQ(field("cache"), line)
		MOVQ(field("aheadStrips"), left)
	}
	next()
	// The extra line covers the strips' share of the scales.
	lines := strips*stripPairs*stripLine/cacheLine + 1
	return func(pair int) {
		for i := pair * lines / stripPairs; i < (pair+1)*lines/stripPairs; i++ {
			PREFETCHT1(at(line, i*cacheLine))
		}
		if pair < stripPairs-1 {
			return
		}
		for range strips {
			ADDQ(field("aheadStep"), line)
		}
		within := label("within")
		SUBQ(U32(strips), left)
		JG(within)
		ADDQ(U32(8), list)
		next()
		place(within)
	}
}

func roundTo() {
	avx2.function("roundTo", "func(dst []int16, x []float32, limit float32) float32")
	b := avx2.bank()
	q, limit, magnitude := quantizer{x: b.several(2), largest: b.next(), spare: b.next()}, b.scalar("limit"), b.hold(bits(1<<31-1))
	x := base("x")
	VPXOR(q.largest, q.largest, q.largest)
	while(length("x"), lanes, func() {
		for i, v := range q.x {
			VPAND(at(x, i*avx2.bytes()), magnitude, v)
		}
		VPMAXUD(q.x[1], q.x[0], q.x[0])
		VPMAXUD(q.x[0], q.largest, q.largest)
		ADDQ(U32(4*lanes), x)
	})
	foldEight(q.largest, q.spare, VPMAXUD)
	VDIVSS(xmm(limit), xmm(q.largest), xmm(q.spare))
	VMOVSS(xmm(q.spare), argument(ReturnIndex(0)))
	q.invert(limit)
	dst, x := base("dst"), base("x")
	while(length("x"), lanes, func() {
		for i, v := range q.x {
			VMULPS(at(x, i*avx2.bytes()), q.largest, v)
			VCVTPS2DQ(v, v)
		}
		VPACKSSDW(q.x[1], q.x[0], q.x[0])
		VPERMQ(U8(inOrder), q.x[0], q.x[0])
		VMOVDQU(q.x[0], at(dst, 0))
		ADDQ(U32(4*lanes), x)
		ADDQ(U32(2*lanes), dst)
	})
	finish()
}

// inOrder undoes the interleaving of an instruction that takes from two vectors within each half.
const inOrder = 0b11_01_10_00

func butterflies() {
	avx2.function("butterflies", "func(dst, x []float32)")
	b := avx2.bank()
	low, high, result := b.next(), b.next(), b.next()
	dst, x, size := base("dst"), base("x"), length("x")
	while(load(size), lanes, func() {
		VMOVUPS(at(x, 0), low)
		VMOVUPS(at(x, avx2.bytes()), high)
		VHADDPS(high, low, result)
		VPERMPD(U8(inOrder), result, result)
		VMOVUPS(result, at(dst, 0))
		VHSUBPS(high, low, result)
		VPERMPD(U8(inOrder), result, result)
		VMOVUPS(result, Mem{Base: dst, Index: size, Scale: 2})
		ADDQ(U32(4*lanes), x)
		ADDQ(U32(2*lanes), dst)
	})
	finish()
}
