package main

import (
	"encoding/binary"
	"fmt"

	. "github.com/mmcloughlin/avo/build"
	. "github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"

	"github.com/lockstep/lockstep/internal/engine/cpu/gen/expansion"
)

// expander writes the kernel that expands the squares of one compact format. AVX-512's also needs VBMI.
type expander struct {
	*bank
	expansion.Format
	registers map[*expansion.Step]reg.VecPhysical
	spare     reg.VecPhysical
	// These point at the current rows in the first line of each kind.
	units, nibbles, header, wide reg.Register
	codebook                     reg.Register
	// tables has the parts of the codebook that stay in registers, by their offsets.
	tables map[int]reg.VecPhysical
	// masked is the indices whose top bits are in K1, and inverted in K2.
	masked *expansion.Step
	// direct is set if the vectors are multiplied instead of stored. Then wide points at the first token's sums.
	direct *direct
}

func (t target) expanders() {
	for _, f := range expansion.All {
		t.expander(f).write(t.structFunction("expand"+f.Name, "expansion"))
		finish()
		if t == avx512 {
			directProducts(f)
		}
	}
}

func (t target) expander(f expansion.Format) *expander {
	return &expander{bank: t.bank(), Format: f, registers: map[*expansion.Step]reg.VecPhysical{}, tables: map[int]reg.VecPhysical{}}
}

func (e *expander) write(field func(string) Mem) {
	program := e.Program(expansion.Target{PermutesBytes: e.target == avx512})
	e.codebook = load(field(map[target]string{avx2: "levels", avx512: "planes"}[e.target]))
	e.allocate(program)
	e.squares(field, program)
}

// allocate gives the registers that the steps leave to the constants, and then to the codebook.
func (e *expander) allocate(program *expansion.Program) {
	numbers, count := program.Registers()
	working := e.several(count)
	for step, number := range numbers {
		e.registers[step] = working[number]
	}
	e.spare = e.next()
	for _, constant := range program.Constants {
		if e.used < e.target.registers {
			e.registers[constant] = e.hold(constantOf(constant))
		}
	}
	// A permute can read the second half of its table from memory, so the first halves come first.
	for _, half := range []int{0, 64} {
		for _, step := range program.Steps {
			for _, offset := range []int{step.N + half, step.N + 128 + half} {
				if step.Op == expansion.Permute && e.tables[offset] == nil && e.used < e.target.registers {
					e.tables[offset] = e.hold(at(e.codebook, offset))
				}
			}
		}
	}
}

func constantOf(step *expansion.Step) Mem {
	low, high := binary.LittleEndian.Uint64(step.Bytes[:]), binary.LittleEndian.Uint64(step.Bytes[8:])
	if low == high && low>>32 == low&(1<<32-1) {
		return bits(uint32(low))
	}
	return pattern(fmt.Sprintf("x%016x%016x", high, low), step.Bytes)
}

func (e *expander) squares(field func(string) Mem, program *expansion.Program) {
	number, distance := load(field("number")), load(field("distance"))
	e.units, e.nibbles, e.header = load(field("square")), GP64(), GP64()
	if e.direct != nil {
		e.wide = load(field("sums"))
	} else {
		e.wide = address(field("wide"))
	}
	MOVQ(field("shift"), reg.RCX)
	repeat(load(field("squares")), 1, func() {
		LEAQ(at(e.units, e.NibblesAt()), e.nibbles)
		if e.Scales > 0 {
			MOVQ(number, e.header)
			SHRQ(reg.CL, e.header)
			IMUL3Q(U32(e.HeaderBytes()), e.header, e.header)
			ADDQ(field("headers"), e.header)
			INCQ(number)
			for line := 0; line < e.HeaderBytes(); line += cacheLine {
				PREFETCHT0(at(e.header, 8*e.HeaderBytes()+line))
			}
		}
		for line := 0; line < e.SquareBytes(); line += cacheLine {
			e.prefetch(Mem{Base: e.units, Index: distance, Scale: 1, Disp: line})
		}
		repeat(load(U32(block)), e.lanes, func() {
			for _, step := range program.Steps {
				e.emit(step)
			}
			ADDQ(U32(4*e.lanes), e.units)
			ADDQ(U32(e.lanes/2), e.nibbles)
			ADDQ(U32(4*e.lanes), e.wide)
			if e.Scales > 0 {
				ADDQ(U32(2*e.lanes), e.header)
			}
		})
		ADDQ(U32(e.SquareBytes()-lineBytes), e.units)
		if e.direct != nil {
			SUBQ(U32(lineBytes), e.wide)
			ADDQ(field("inputStride"), e.direct.record)
		} else {
			ADDQ(U32(e.Wide.SquareBytes()-lineBytes), e.wide)
		}
	})
	MOVQ(e.units, field("square"))
	MOVQ(number, field("number"))
}

// operand is a step's register, or the memory of a constant that has none.
func (e *expander) operand(step *expansion.Step) Op {
	if v, ok := e.registers[step]; ok {
		return v
	}
	return constantOf(step)
}

func (e *expander) register(step *expansion.Step) reg.VecPhysical {
	return inRegister(e.operand(step), e.spare)
}

var binaryOps = map[expansion.Op]func(...Op){
	expansion.And: VANDPS, expansion.Or: VORPS, expansion.Xor: VXORPS, expansion.Add: VPADDD, expansion.Subtract: VPSUBD,
	expansion.Multiply: VPMULLD, expansion.SignedMax: VPMAXSD, expansion.MultiplyFloats: VMULPS,
}

func (e *expander) emit(step *expansion.Step) {
	v := e.registers[step]
	switch step.Op {
	case expansion.Unit:
		VMOVUPS(at(e.units, step.N*lineBytes), v)
	case expansion.Nibble:
		e.nibble(at(e.nibbles, step.N*expansion.NibbleLineBytes), v)
	case expansion.HeaderFloat:
		VCVTPH2PS(at(e.header, step.N*scaleBytes), v)
	case expansion.HeaderBits:
		VPMOVZXWD(at(e.header, step.N*scaleBytes), v)
	case expansion.Store:
		e.store(step.N, e.register(step.A))
	case expansion.Shift:
		if step.N > 0 {
			VPSLLD(U8(step.N), e.register(step.A), v)
		} else {
			VPSRLD(U8(-step.N), e.register(step.A), v)
		}
	case expansion.ToFloat:
		VCVTDQ2PS(e.register(step.A), v)
	case expansion.Shuffle:
		if e.target == avx512 {
			VPERMB(e.operand(step.B), e.register(step.A), v)
		} else {
			VPSHUFB(e.register(step.A), e.register(step.B), v)
		}
	case expansion.Gather:
		VPXOR(v, v, v)
		VPCMPEQD(e.spare, e.spare, e.spare)
		VPGATHERDD(e.spare, Mem{Base: e.codebook, Index: e.register(step.A), Scale: 4}, v)
	case expansion.Select:
		const firstWhereThirdIsSet = 0xe4
		if v != e.registers[step.A] {
			VMOVUPS(e.register(step.A), v)
		}
		VPTERNLOGD(U8(firstWhereThirdIsSet), e.operand(step.C), e.register(step.B), v)
	case expansion.Permute:
		e.permute(step, v)
	case expansion.Blend:
		KMOVQ(at(e.nibbles, step.N*expansion.NibbleLineBytes), reg.K3)
		VPBLENDMB(e.register(step.B), e.register(step.A), reg.K3, v)
	case expansion.Pick:
		VPMULTISHIFTQB(e.register(step.A), e.register(step.B), v)
	default:
		binaryOps[step.Op](e.operand(step.B), e.register(step.A), v)
	}
}

func (e *expander) store(line int, v reg.VecPhysical) {
	if e.direct != nil {
		e.direct.use(line, v, e.wide, e.spare)
		return
	}
	VMOVUPS(v, at(e.wide, line*lineBytes))
}

var nibbleStarts Mem

// nibble gives each lane its four bits of a line.
func (e *expander) nibble(line Mem, v reg.VecPhysical) {
	if nibbleStarts.Base == nil {
		nibbleStarts = GLOBL("nibbleStarts", RODATA|NOPTR)
		for lane := range lanes {
			DATA(4*lane, U32(4*lane))
		}
	}
	if e.target == avx512 {
		VMOVUPS(nibbleStarts, v)
		VPMULTISHIFTQB_BCST(line, v, v)
	} else {
		VPBROADCASTD(line, v)
		VPSRLVD(nibbleStarts, v, v)
	}
	VANDPS(bits(15), v, v)
}

// permute looks up 128 bytes at a time. The bytes that a mask leaves out stay indices for the other half.
func (e *expander) permute(step *expansion.Step, v reg.VecPhysical) {
	if e.masked != step.A {
		e.masked = step.A
		VPMOVB2M(e.register(step.A), reg.K1)
		KNOTQ(reg.K1, reg.K2)
	}
	table := func(offset int) Op {
		if held := e.tables[offset]; held != nil {
			return held
		}
		return at(e.codebook, offset)
	}
	VMOVUPS(e.register(step.A), v)
	for half, mask := range []reg.Register{reg.K2, reg.K1} {
		offset := step.N + 128*half
		VPERMI2B(table(offset+64), inRegister(table(offset), e.spare), mask, v)
	}
}
