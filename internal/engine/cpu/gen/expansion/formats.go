package expansion

import "github.com/lockstep/lockstep/internal/engine/cpu/gen/form"

// Format repeats what package compact says of a type. The tests of package cpu fail if the two differ.
type Format struct {
	Name                   string
	Units, Nibbles, Scales int
	Wide                   form.Form
	write                  func(p *Program, wide form.Form)
}

// All lists the formats.
var All = []Format{
	{"Q2K", 2, 4, 2, form.WideMinimums, q2K},
	{"Q3K", 3, 3, 1, form.WideLarge, q3K},
	{"MXFP4", 4, 2, 0, form.WideSmall, mxfp4},
	{"Int4", 4, 0, 2, form.WideSmall, int4},
	{"IQ3S", 3, 3, 1, form.WideSmall, coding{4, 1, allSigns, 1, []int{1, 3, 5, 7, 9, 11, 13, 15}}.write},
	{"IQ3XXS", 3, 0, 1, form.WideLarge, coding{4, 0, paritySigns, 4, []int{4, 12, 20, 28, 36, 44, 52, 62}}.write},
	{"IQ2XXS", 2, 0, 1, form.WideLarge, coding{8, 0, paritySigns, 8, []int{8, 25, 43}}.write},
	{"IQ2XS", 2, 2, 1, form.WideHalved, coding{8, 1, paritySigns, 8, []int{8, 25, 43}}.write},
	{"IQ2S", 2, 4, 1, form.WideHalved, coding{8, 2, allSigns, 8, []int{8, 25, 43}}.write},
	{"IQ1S", 1, 4, 1, form.WideSmall, coding{8, 3, blockDelta, 8, []int{-7, 1, 9}}.write},
	{"IQ1M", 1, 6, 1, form.WideHalved, coding{8, 3, octetDeltas, 8, []int{-7, 1, 9}}.write},
}

// NibbleLineBytes is the size of a line of nibbles.
const NibbleLineBytes = form.Block / 2

const (
	groups  = form.Block / 4
	lowBits = 0x01010101
)

// NibblesAt is the offset of the first line of nibbles in a square.
func (f Format) NibblesAt() int { return f.Units * form.LineBytes }

// SquareBytes is the size of a square.
func (f Format) SquareBytes() int { return f.NibblesAt() + f.Nibbles*NibbleLineBytes }

// HeaderBytes is the size of a header.
func (f Format) HeaderBytes() int { return f.Scales * form.ScaleBytes }

// Program writes the format's steps for a target.
func (f Format) Program(target Target) *Program {
	p := &Program{target: target, known: map[Step]*Step{}}
	f.write(p, f.Wide)
	return p
}

// table makes a constant of integers, as the wide square holds them.
func (p *Program) table(wide form.Form, integers [16]int) *Step {
	var bytes [16]byte
	for i, integer := range integers {
		if !p.target.IsSigned {
			integer += wide.Offset
		}
		bytes[i] = byte(integer)
	}
	return p.pattern(bytes)
}

// bias is what storeBiased wants added to the integers, so that arithmetic on a lane carries nothing from byte to byte.
func (p *Program) bias(wide form.Form) uint32 {
	if p.target.IsSigned {
		return 128
	}
	return uint32(wide.Offset)
}

func (p *Program) storeBiased(group int, codes *Step) {
	if p.target.IsSigned {
		codes = p.with(Xor, codes, 128*lowBits)
	}
	p.store(form.CodeLines+group, codes)
}

func (p *Program) pairs(group int) *Step { return p.field(p.load(Unit, group/4), group%4*2, 3*lowBits) }

// q2K multiplies the codes by their factors, which gives at most 45.
func q2K(p *Program, _ form.Form) {
	for group := range groups {
		p.store(form.CodeLines+group, p.apply(Multiply, p.pairs(group), p.load(Nibble, group/4)))
	}
	p.store(form.ScaleLines, p.load(HeaderFloat, 0))
	for half := range 2 {
		p.store(form.FactorLines+half, p.apply(MultiplyFloats, p.load(HeaderFloat, 1), p.float(p.load(Nibble, 2+half))))
	}
}

// q3K multiplies the codes by their factors too. The products reach 128 but not -128, so they and the scale are negated.
func q3K(p *Program, wide form.Form) {
	for group := range groups {
		half := group / 4
		stored := p.apply(Or, p.load(Nibble, half), p.field(p.load(Nibble, 2), 2*half-4, 0x30))
		negated := p.apply(Subtract, p.constant(32), stored)
		start := p.with(Multiply, p.apply(Subtract, p.constant(p.bias(wide)), p.shift(negated, 2)), lowBits)
		codes := p.apply(Or, p.pairs(group), p.field(p.load(Unit, 2), group-2, 4*lowBits))
		p.storeBiased(group, p.apply(Add, p.apply(Multiply, codes, negated), start))
	}
	p.store(form.ScaleLines, p.with(Xor, p.load(HeaderFloat, 0), 1<<31))
}

func mxfp4(p *Program, wide form.Form) {
	table := p.table(wide, [16]int{0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12})
	for unit := range 4 {
		for half := range 2 {
			codes := p.shift(p.load(Unit, unit), -4*half)
			if !p.target.PermutesBytes {
				codes = p.mask(codes, 15*lowBits)
			}
			p.store(form.CodeLines+4*half+unit, p.apply(Shuffle, codes, table))
		}
	}
	exponent := p.apply(Or, p.load(Nibble, 0), p.shift(p.load(Nibble, 1), 4))
	p.store(form.ScaleLines, p.apply(SignedMax, p.shift(p.with(Subtract, exponent, 1), 23), p.shift(p.with(Add, exponent, 1), 21)))
}

func int4(p *Program, wide form.Form) {
	const zeroPointMask = 15
	head := p.apply(Or, p.load(HeaderBits, 0), p.shift(p.load(HeaderBits, 1), 16))
	start := p.with(Multiply, p.apply(Subtract, p.constant(p.bias(wide)), p.mask(head, zeroPointMask)), lowBits)
	for unit := range 4 {
		for half := range 2 {
			p.storeBiased(4*half+unit, p.apply(Add, p.field(p.load(Unit, unit), 4*half, 15*lowBits), start))
		}
	}
	p.store(form.ScaleLines, p.mask(head, 1<<32-1-zeroPointMask))
}
