package main

import (
	. "github.com/mmcloughlin/avo/build"
	. "github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"

	"github.com/lockstep/lockstep/internal/engine/cpu/gen/form"
)

// operands load what a block of an integer form needs, for the i-th vector of a strip's rows.
type operands interface {
	// codes are a group's unsigned integers, four to a row.
	codes(group, i int, v reg.VecPhysical)
	// factor is that of half a block. AVX2 has it in both words of each row.
	factor(half, i int, v reg.VecPhysical)
	// scale is the block's scale or, for line 1, its minimum.
	scale(line, i int, v reg.VecPhysical)
}

// unpacker takes the operands from a square.
type unpacker struct {
	*strip
	spare reg.VecPhysical
}

// constant keeps a constant in a register until the block ends, if one is left.
func (s *strip) constant(value Mem) Op {
	if _, ok := s.held[value]; !ok && s.used < s.registers {
		s.held[value] = s.hold(value)
	}
	if v, ok := s.held[value]; ok {
		return v
	}
	return value
}

func everyByte(value uint32) Mem { return bits(value * 0x01010101) }

// field moves the bits of a line's units right by shift, or left if that is negative, and masks each byte.
func (u unpacker) field(line, i, shift int, mask uint32, v reg.VecPhysical) {
	unit, kept := u.unit(u.square, u.LineAt(line), i, 4), u.constant(everyByte(mask))
	if held, ok := kept.(reg.VecPhysical); ok && shift == 0 {
		VANDPS(unit, held, v)
		return
	}
	VMOVUPS(unit, v)
	if shift > 0 {
		VPSRLD(U8(shift), v, v)
	} else if shift < 0 {
		VPSLLD(U8(-shift), v, v)
	}
	VANDPS(kept, v, v)
}

func (u unpacker) codes(group, i int, v reg.VecPhysical) {
	if u.Bits == 8 {
		VMOVUPS(u.unit(u.square, u.LineAt(group), i, 4), v)
		return
	}
	u.field(group%4, i, group/4*4, 0x0f, v)
	switch {
	case u.Bits == 5:
		u.field(4, i, group-4, 0x10, u.spare)
		VORPS(u.spare, v, v)
	case u.Bits == 6:
		u.field(4+group/4, i, group%4*2-4, 0x30, u.spare)
		VORPS(u.spare, v, v)
	case u.Levels:
		var levels [16]byte
		for code, level := range form.Levels {
			levels[code] = byte(int(level) + u.Offset)
		}
		VPSHUFB(v, inRegister(u.constant(pattern("levels", levels)), u.spare), v)
	}
}

func (u unpacker) factor(half, i int, v reg.VecPhysical) {
	VPMOVSXBD(u.unit(u.square, u.FactorAt(half), i, 1), v)
	u.widenFactor(v)
}

// widenFactor repeats each row's factor in both of its words, if the instruction set wants that.
func (s *strip) widenFactor(v reg.VecPhysical) {
	if s.target == avx2 {
		VPSHUFB(pattern("lowWordTwice", [16]byte{0, 1, 0, 1, 4, 5, 4, 5, 8, 9, 8, 9, 12, 13, 12, 13}), v, v)
	}
}

func (u unpacker) scale(line, i int, v reg.VecPhysical) {
	VCVTPH2PS(u.unit(u.scales, line*scaleBytes, i, 2), v)
	if u.Factors > 0 && !u.Halved() {
		VPMOVSXBD(u.unit(u.square, u.FactorAt(line), i, 1), u.spare)
		VCVTDQ2PS(u.spare, u.spare)
		VMULPS(u.spare, v, v)
	}
}
