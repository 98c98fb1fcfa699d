package main

import (
	. "github.com/mmcloughlin/avo/build"
	. "github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

const (
	rowBytes     = 4 * (512 + lanes)
	keyLineBytes = 2 * lanes // one dimension of a page's keys
)

// rowVectors is the number of vectors of sums for each query row. Too few sums would wait for each other.
func (t target) rowVectors(rows int) int {
	if t == avx2 && rows <= 3 {
		return 4
	}
	return 2
}

// accumulator returns what adds vectors of float16 × each row's input to sums. Whichever of the two are fewer
// stay in registers.
func (b *bank) accumulator(sums []vectors) func(halves, input func(i int) Mem, prefetch func()) {
	if len(sums[0]) == 2 {
		operands, x := b.several(2), b.next()
		return func(halves, input func(int) Mem, prefetch func()) {
			for i, v := range operands {
				VCVTPH2PS(halves(i), v)
			}
			prefetch()
			outer(sums, operands, x, input)
		}
	}
	inputs, operand := b.several(len(sums)), b.next()
	return func(halves, input func(int) Mem, prefetch func()) {
		prefetch()
		for row, x := range inputs {
			VBROADCASTSS(input(row), x)
		}
		for i := range sums[0] {
			VCVTPH2PS(halves(i), operand)
			for row, x := range inputs {
				VFMADD231PS(operand, x, sums[row][i])
			}
		}
	}
}

func (t target) attention() {
	most := t.registers * 3 / 8
	field := t.structFunction("score", "segment")
	specialize(field("rows"), most, func(rows int) { t.score(rows, field) })
	field = t.structFunction("mix", "segment")
	specialize(field("rows"), most, func(rows int) { t.mix(rows, field) })
}

// pageStart turns an entry of the segment's pages into an address.
func pageStart(cache reg.Register, entry Mem) reg.Register {
	start := load(entry)
	LEAQ(Mem{Base: cache, Index: start, Scale: 2}, start)
	return start
}

// score has positions in the lanes: one page a turn, or two.
// It prefetches the next turn's keys. Where mix will read only half a cache line in a pass, which is a slow way to
// read memory, it also prefetches this turn's values.
func (t target) score(rows int, field func(string) Mem) {
	b := t.bank()
	width := t.rowVectors(rows)
	sums := b.grid(rows, width)
	accumulate, pages, turnPages := b.accumulator(sums), GP64(), width*t.lanes/lanes
	LEAQ(field("pages"), pages)
	scores := load(field("scores"))
	repeat(load(field("to")), turnPages*lanes, func() {
		cache := load(field("cache"))
		var now, next []reg.Register
		for i := range turnPages {
			now = append(now, pageStart(cache, at(pages, 8*i)))
			next = append(next, pageStart(cache, at(pages, 8*(turnPages+i))))
		}
		each(sums, zero)
		queries, valuesAt := load(field("queries")), load(field("valuesAt"))
		repeat(load(field("dim")), 2, func() {
			for second := range 2 {
				keys := func(i int) Mem { return at(now[i*t.lanes/lanes], second*keyLineBytes+2*(i*t.lanes%lanes)) }
				accumulate(keys, func(row int) Mem { return at(queries, row*rowBytes+4*second) }, func() {})
			}
			for i := range turnPages {
				t.prefetch(at(next[i], 0))
				if width*t.lanes == lanes {
					PREFETCHT1(Mem{Base: now[i], Index: valuesAt, Scale: 2})
				}
				ADDQ(U32(cacheLine), now[i])
				ADDQ(U32(cacheLine), next[i])
			}
			ADDQ(U32(8), queries)
		})
		each(sums, func(row, i int, v reg.VecPhysical) { VMOVUPS(v, at(scores, row*rowBytes+i*t.bytes())) })
		ADDQ(U32(width*t.bytes()), scores)
		ADDQ(U32(8*turnPages), pages)
	})
}

// mix has dimensions in the lanes, and passes over the positions once for every few vectors of them.
// It prefetches the values of two pages on.
func (t target) mix(rows int, field func(string) Mem) {
	b := t.bank()
	width := t.rowVectors(rows)
	sums := b.grid(rows, width)
	accumulate := b.accumulator(sums)
	out, dim := load(field("out")), load(field("dim"))
	eachOut := func(do func(v reg.VecPhysical, m Mem)) {
		pointer, stride := load(out), load(field("outStride"))
		for _, row := range sums {
			for i, v := range row {
				do(v, at(pointer, i*t.bytes()))
			}
			LEAQ(Mem{Base: pointer, Index: stride, Scale: 4}, pointer)
		}
	}
	cache, scores := load(field("cache")), load(field("scores"))
	repeat(load(dim), width*t.lanes, func() {
		position := load(field("from"))
		page, next, done := label("page"), label("position"), label("done")
		each(sums, zero)
		TESTQ(position, position)
		JZ(page)
		eachOut(func(v reg.VecPhysical, m Mem) { VMOVUPS(m, v) })

		place(page)
		index, value := load(position), load(position)
		SHRQ(U8(4), index)
		ANDQ(U32(lanes-1), value)
		IMULQ(dim, value)
		ADDQ(field("valuesAt"), value)
		ahead, entry := GP64(), field("pages").Idx(index, 8)
		ADDQ(entry, value)
		MOVQ(entry.Offset(2*8), ahead)
		SUBQ(entry, ahead)
		LEAQ(Mem{Base: cache, Index: value, Scale: 2}, value)

		place(next)
		accumulate(
			func(i int) Mem { return at(value, 2*i*t.lanes) },
			func(row int) Mem { return Mem{Base: scores, Index: position, Scale: 4, Disp: row * rowBytes} },
			func() {
				for line := range width * t.lanes / lanes { // a pass that fills its cache line also fetches the next pass's
					t.prefetch(Mem{Base: value, Index: ahead, Scale: 2, Disp: line * cacheLine})
				}
			})
		LEAQ(Mem{Base: value, Index: dim, Scale: 2}, value)
		INCQ(position)
		CMPQ(position, field("to"))
		JGE(done)
		TESTQ(U32(lanes-1), position)
		JNZ(next)
		JMP(page)

		place(done)
		eachOut(func(v reg.VecPhysical, m Mem) { VMOVUPS(v, m) })
		ADDQ(U32(width*t.bytes()), out)
		ADDQ(U32(2*width*t.lanes), cache)
	})
}
