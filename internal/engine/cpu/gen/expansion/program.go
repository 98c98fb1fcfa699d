// Package expansion describes once, for every instruction set, how a square of a compact form becomes a wide square.
// A program works on vectors in which each lane is the 32 bits of one row. Package compact specifies what it computes.
package expansion

// Op is an operation on vectors.
type Op int

// The operations. Integer ones work on whole lanes, and wrap.
const (
	// Constant has Bytes in each 16 bytes.
	Constant Op = iota
	// Unit and Nibble read the rows' parts of line N of their kind.
	Unit
	Nibble
	// HeaderFloat converts the float16s of line N of the header, and HeaderBits only widens them.
	HeaderFloat
	HeaderBits
	// Shift moves A left by N bits, or right if N is negative.
	Shift
	And
	Or
	Xor
	Add
	Subtract
	Multiply
	SignedMax
	ToFloat
	MultiplyFloats
	// Shuffle replaces each byte of A, which is below 16, by that byte of the constant B.
	Shuffle
	// Gather reads entry A of the codebook's levels.
	Gather
	// Store writes A to line N of the wide square.
	Store

	// The rest are only for a target that permutes bytes. There, Shuffle ignores the top four bits of each byte.

	// Select has the bits of A where the constant C has ones, and else those of B.
	Select
	// Permute replaces each byte of A by that of the 256 that start N bytes into the codebook's planes.
	Permute
	// Blend has the bytes of B whose bits are set in line N of the nibbles, and else those of A.
	Blend
	// Pick sets each byte to the eight bits of A's 64 that start at the bit that the constant B has there.
	Pick
)

// Step is an operation, and the vector that it makes.
type Step struct {
	Op      Op
	A, B, C *Step
	N       int
	Bytes   [16]byte
}

// Target is what an instruction set wants of a program.
type Target struct {
	// IsSigned asks for signed bytes, and no offset.
	IsSigned bool
	// PermutesBytes is set if there are Select, Permute, Blend and Pick.
	PermutesBytes bool
}

// Program is the steps for one vector of rows.
type Program struct {
	target Target
	// Steps has all but the Constants, in order.
	Steps, Constants []*Step
	known            map[Step]*Step
}

// add returns an equal step that the program already has, or else appends the step.
func (p *Program) add(step Step) *Step {
	if known := p.known[step]; known != nil {
		return known
	}
	p.known[step] = &step
	if step.Op == Constant {
		p.Constants = append(p.Constants, &step)
	} else {
		p.Steps = append(p.Steps, &step)
	}
	return &step
}

func (p *Program) pattern(bytes [16]byte) *Step { return p.add(Step{Op: Constant, Bytes: bytes}) }

func (p *Program) constant(value uint32) *Step {
	var bytes [16]byte
	for i := range bytes {
		bytes[i] = byte(value >> (i % 4 * 8))
	}
	return p.pattern(bytes)
}

func (p *Program) load(op Op, line int) *Step       { return p.add(Step{Op: op, N: line}) }
func (p *Program) store(line int, a *Step)          { p.add(Step{Op: Store, A: a, N: line}) }
func (p *Program) apply(op Op, a, b *Step) *Step    { return p.add(Step{Op: op, A: a, B: b}) }
func (p *Program) float(a *Step) *Step              { return p.apply(ToFloat, a, nil) }
func (p *Program) mask(a *Step, value uint32) *Step { return p.with(And, a, value) }

func (p *Program) with(op Op, a *Step, value uint32) *Step { return p.apply(op, a, p.constant(value)) }

func (p *Program) shift(a *Step, left int) *Step {
	if left == 0 {
		return a
	}
	return p.add(Step{Op: Shift, A: a, N: left})
}

// field moves bits to the right, and masks them.
func (p *Program) field(a *Step, right int, mask uint32) *Step {
	return p.mask(p.shift(a, -right), mask)
}

// choose has the bits of a where the mask has ones, and else those of b.
func (p *Program) choose(mask uint32, a, b *Step) *Step {
	if p.target.PermutesBytes {
		return p.add(Step{Op: Select, A: a, B: b, C: p.constant(mask)})
	}
	return p.apply(Or, p.mask(a, mask), p.mask(b, ^mask))
}

// Registers numbers the register of each step, and counts those that it used. A step's register is none of its operands',
// except that a Select takes that of a first operand which is not used again.
func (p *Program) Registers() (registers map[*Step]int, count int) {
	lastUse := map[*Step]*Step{}
	for _, step := range p.Steps {
		for _, operand := range [...]*Step{step.A, step.B, step.C} {
			lastUse[operand] = step
		}
	}
	registers = map[*Step]int{}
	holders := map[int]*Step{}
	for _, step := range p.Steps {
		free := 0
		for holders[free] != nil {
			free++
		}
		if step.Op == Select && lastUse[step.A] == step {
			free = registers[step.A]
		}
		for register, holder := range holders {
			if lastUse[holder] == step {
				delete(holders, register)
			}
		}
		if step.Op != Store {
			registers[step] = free
			holders[free] = step
			count = max(count, free+1)
		}
	}
	return registers, count
}
