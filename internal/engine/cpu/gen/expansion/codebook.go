package expansion

import (
	"math"

	"github.com/lockstep/lockstep/internal/engine/cpu/gen/form"
)

type signs int

const (
	allSigns signs = iota
	paritySigns
	blockDelta
	octetDeltas
)

// coding is package compact's Coding.
type coding struct {
	width, highBits int
	signs           signs
	divisor         float32
	integers        []int
}

func (k coding) indexUnits() int { return form.Block / k.width / 4 }
func (k coding) factorsAt() int  { return k.indexUnits() * k.highBits }

// write puts each weight's flag above the three bits of its level, and looks up the integer that the four stand for.
func (k coding) write(p *Program, wide form.Form) {
	const flagBit = 3
	var integers [16]int
	for i := range 8 {
		// Where a level has two bits, a third may come from its neighbour.
		integer := k.integers[min(i%(1<<min(16/k.width, 3)), len(k.integers)-1)]
		integers[i] = integer
		integers[i+8] = -integer
		if k.signs >= blockDelta {
			integers[i+8] = integer - 2
		}
	}
	table, flags := p.table(wide, integers), k.flags(p)
	for group := range groups {
		var codes *Step
		if p.target.PermutesBytes {
			codes = p.choose(lowBits*(1<<flagBit-1), k.permuted(p, group), p.shift(flags, flagBit-k.flagAt(group)))
		} else {
			codes = p.apply(Or, k.gathered(p, group), p.field(flags, k.flagAt(group)-flagBit, lowBits<<flagBit))
		}
		p.store(form.CodeLines+group, p.apply(Shuffle, codes, table))
	}
	scale := p.load(HeaderFloat, 0)
	if k.divisor != 1 {
		scale = p.with(MultiplyFloats, scale, math.Float32bits(1/k.divisor))
	}
	if wide.Halved() {
		p.store(form.FactorLines, k.factor(p, 0))
		p.store(form.FactorLines+1, k.factor(p, 1))
	} else {
		scale = p.apply(MultiplyFloats, scale, p.float(k.factor(p, 0)))
	}
	p.store(form.ScaleLines, scale)
}

// flags has a weight's flag in its byte, at the bit that flagAt gives for its group.
func (k coding) flags(p *Program) *Step {
	switch k.signs {
	case paritySigns:
		signs := p.mask(p.load(Unit, k.indexUnits()), 1<<28-1)
		parities := signs
		for _, left := range []int{16, 8, 4} {
			parities = p.apply(Xor, parities, p.shift(parities, left))
		}
		return p.choose(15<<28, parities, signs)
	case blockDelta:
		return p.with(Multiply, p.load(Nibble, k.factorsAt()), lowBits)
	case octetDeltas:
		return p.with(Multiply, p.load(Nibble, k.factorsAt()+2), lowBits)
	}
	return p.load(Unit, k.indexUnits())
}

func (k coding) flagAt(group int) int {
	switch k.signs {
	case blockDelta:
		return 3
	case octetDeltas:
		return group / 2
	}
	return group/2 + group%2*4
}

func (k coding) factor(p *Program, half int) *Step {
	var stored *Step
	switch {
	case k.signs == blockDelta:
		stored = p.mask(p.load(Nibble, k.factorsAt()), 7)
	case k.signs != paritySigns:
		stored = p.load(Nibble, k.factorsAt()+half)
	case half == 0:
		stored = p.shift(p.load(Unit, k.indexUnits()), -28)
	default:
		stored = p.load(Nibble, k.factorsAt())
	}
	return p.with(Or, p.shift(stored, 1), 1)
}

// words joins the bytes of two vectors into 16 bits each: the even bytes, or the odd ones.
func (p *Program) words(low, high *Step, odd int) *Step {
	if odd == 0 {
		return p.choose(0xff00ff00, p.shift(high, 8), low)
	}
	return p.choose(0x00ff00ff, p.shift(low, -8), high)
}

// gathered reads a group's levels from the codebook in memory.
func (k coding) gathered(p *Program, group int) *Step {
	n := group * 4 / k.width
	levels := p.apply(Gather, k.index(p, n/4, n%4), nil)
	if k.width == 4 {
		return levels
	}
	return p.field(levels, group%2*4, 3*lowBits)
}

func (k coding) index(p *Program, unit, i int) *Step {
	if k.highBits == 0 {
		return p.field(p.load(Unit, unit), 8*i, 0xff)
	}
	const spread = 1 | 1<<7 | 1<<14 | 1<<21 // This takes bit i of four to byte i.
	var high *Step
	for bit := range k.highBits {
		plane := p.shift(p.mask(p.with(Multiply, p.load(Nibble, unit*k.highBits+bit), spread), lowBits), bit)
		if bit > 0 {
			plane = p.apply(Or, plane, high)
		}
		high = plane
	}
	indices := p.words(p.load(Unit, unit), high, i%2)
	if i < 2 {
		return p.mask(indices, 0xffff)
	}
	return p.shift(indices, -16)
}

// permuted finds a group's levels with permutes, which look up one byte of 64 entries at once.
// Each byte has other bits above its level.
func (k coding) permuted(p *Program, group int) *Step {
	var source *Step
	var first int
	if k.width == 4 {
		source = p.words(k.plane(p, group/4, 0), k.plane(p, group/4, 1), group%2)
		first = group % 4 / 2 * 16
	} else {
		source = k.plane(p, 0, group%2)
		first = group / 2 * 8
	}
	var starts [16]byte
	for i := range starts {
		starts[i] = byte(i/4%2*32 + first + i%4*16/k.width)
	}
	return p.apply(Pick, source, p.pattern(starts))
}

// plane has the low or the high byte of the entry of each index in a unit.
func (k coding) plane(p *Program, unit, which int) *Step {
	var lookUp func(offset, highBits int) *Step
	lookUp = func(offset, highBits int) *Step {
		if highBits == 0 {
			return p.add(Step{Op: Permute, A: p.load(Unit, unit), N: offset})
		}
		bit := highBits - 1
		return p.add(Step{Op: Blend, A: lookUp(offset, bit), B: lookUp(offset+256<<bit, bit), N: unit*k.highBits + bit})
	}
	return lookUp(which*256<<k.highBits, k.highBits)
}
