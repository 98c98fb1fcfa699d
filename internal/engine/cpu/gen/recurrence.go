package main

import (
	. "github.com/mmcloughlin/avo/build"
	. "github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

const (
	taps       = 4
	sliceBytes = 24
	// rowLines is the cache lines of a head of the usual size.
	rowLines = 8
)

func (t target) recurrence() {
	t.gate()
	t.convolve()
	t.advance()
}

func (t target) gate() {
	const signature = "func(x, gate []float32)"
	params := []string{"x", "gate"}
	if t == avx2 {
		t.function("gate", signature)
		t.bank().sweepChains(params, func(c chains, x []Mem) {
			c.with(bits(1<<31), func(v chain) { VXORPS(x[1].Offset(v.offset), c.constant, v.x) })
			c.sigmoid(x[0])
		})
		finish()
		return
	}
	t.mapping("gate", signature, params, func(b *bank, v reg.VecPhysical) func([]Mem) {
		e, exp := b.next(), b.exp()
		return func(x []Mem) {
			VMOVUPS(x[1], e)
			VXORPS(bits(1<<31), e, e)
			exp(e)
			VADDPS(float(1), e, e)
			VMOVUPS(x[0], v)
			VDIVPS(e, v, v)
		}
	})
}

func (t target) convolve() {
	field := t.structFunction("convolve", "convolution")
	b := t.bank()
	sum, x := b.next(), b.next()
	index, stride := GP64(), load(field("stride"))
	XORQ(index, index)
	indexed := func(pointer reg.Register) Mem { return Mem{Base: pointer, Index: index, Scale: 1} }
	inputs, weights := make([]Mem, taps), make([]Mem, taps)
	for tap := range taps {
		inputs[tap] = indexed(load(field("inputs").Offset(tap * sliceBytes)))
		if tap == 0 {
			weights[tap] = indexed(load(field("weights")))
		} else {
			weights[tap] = indexed(address(Mem{Base: weights[tap-1].Base, Index: stride, Scale: 4}))
		}
	}
	dst := indexed(load(field("dst")))
	while(load(field("dst").Offset(8)), t.lanes, func() {
		VMOVUPS(inputs[0], sum)
		VMULPS(weights[0], sum, sum)
		for tap := 1; tap < taps; tap++ {
			VMOVUPS(inputs[tap], x)
			VFMADD231PS(weights[tap], x, sum)
		}
		VMOVUPS(sum, dst)
		ADDQ(U32(t.bytes()), index)
	})
	finish()
}

// delta is the registers of advance.
type delta struct {
	target
	field                      func(string) Mem
	recalled, updates, outputs vectors
	state, key, query, nextKey reg.VecPhysical
	// decay is in memory for AVX2, which has no register left.
	decay Op
}

// advance passes over the state once for each token: while it updates a row, it also multiplies it by the next token's key.
func (t target) advance() {
	b, width := t.bank(), block/t.lanes
	d := delta{
		target: t, field: t.structFunction("advance", "strip"),
		recalled: b.several(width), updates: b.several(width), outputs: b.several(width),
		state: b.next(), key: b.next(), query: b.next(), nextKey: b.next(),
	}
	if d.decay = d.field("decay"); t == avx512 {
		d.decay = b.next()
	}
	from, keys, queries := load(d.field("from")), load(d.field("keys")), load(d.field("queries"))
	values, gates := load(d.field("values")), load(d.field("gates"))
	d.recall(load(from), load(keys))
	token := func(isFirst bool) {
		d.prefetchRows()
		d.startToken(values, gates)
		d.update(from, keys, queries, isFirst)
		for i, v := range d.outputs {
			VMOVUPS(v, at(values, i*t.bytes()))
		}
		MOVQ(d.field("to"), from)
		LEAQ(Mem{Base: values, Index: load(d.field("valueStride")), Scale: 4}, values)
		ADDQ(U32(8), gates)
	}
	token(true)
	left := load(d.field("tokens"))
	DECQ(left)
	while(left, 1, func() { token(false) })
	finish()
}

// recall multiplies the state by the first token's key.
func (d *delta) recall(row, key reg.Register) {
	each([]vectors{d.recalled}, zero)
	repeat(load(d.field("dim")), 1, func() {
		VBROADCASTSS(at(key, 0), d.key)
		for i, v := range d.recalled {
			VFMADD231PS(at(row, i*d.bytes()), d.key, v)
		}
		ADDQ(U32(4*block), row)
		ADDQ(U32(4), key)
	})
}

func (d *delta) prefetchRows() {
	for i := range 2 {
		row := load(d.field("rows").Offset(8 * i))
		for line := range rowLines {
			PREFETCHT1(at(row, line*cacheLine))
		}
		ADDQ(d.field("rowStrides").Offset(8*i), row)
		MOVQ(row, d.field("rows").Offset(8*i))
	}
}

func (d *delta) startToken(values, gates reg.Register) {
	decay, strength := d.key, d.query
	VBROADCASTSS(at(gates, 0), decay)
	VBROADCASTSS(at(gates, 4), strength)
	VMOVUPS(decay, d.decay)
	for i, v := range d.updates {
		VMOVUPS(at(values, i*d.bytes()), v)
		VFNMADD231PS(d.recalled[i], decay, v)
		VMULPS(strength, v, v)
	}
	each([]vectors{d.recalled, d.outputs}, zero)
}

// update moves from, keys and queries past what it reads.
func (d *delta) update(from, keys, queries reg.Register, prefetches bool) {
	const rowsPerTurn = 4
	to, ahead, dim := load(d.field("to")), load(d.field("ahead")), load(d.field("dim"))
	repeat(load(dim), rowsPerTurn, func() {
		for row := range rowsPerTurn {
			VBROADCASTSS(at(keys, 4*row), d.key)
			VBROADCASTSS(at(queries, 4*row), d.query)
			VBROADCASTSS(Mem{Base: keys, Index: dim, Scale: 4, Disp: 4 * row}, d.nextKey)
			for i := range d.updates {
				offset := 4*block*row + i*d.bytes()
				VMOVUPS(at(from, offset), d.state)
				VMULPS(d.decay, d.state, d.state)
				VFMADD231PS(d.key, d.updates[i], d.state)
				VMOVUPS(d.state, at(to, offset))
				VFMADD231PS(d.query, d.state, d.outputs[i])
				VFMADD231PS(d.nextKey, d.state, d.recalled[i])
				if prefetches && offset%cacheLine == 0 {
					PREFETCHT1(at(ahead, offset))
				}
			}
		}
		for _, pointer := range []reg.Register{from, to, ahead} {
			ADDQ(U32(4*block*rowsPerTurn), pointer)
		}
		ADDQ(U32(4*rowsPerTurn), keys)
		ADDQ(U32(4*rowsPerTurn), queries)
	})
}
