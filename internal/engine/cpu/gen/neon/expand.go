package main

import (
	"encoding/binary"
	"fmt"

	"github.com/lockstep/lockstep/internal/engine/cpu/gen/expansion"
)

// The code that expands four rows finds them at these registers, in the first line of each kind.
const unitsAt, nibblesAt, headerAt, wideAt, codebookAt = "R1", "R2", "R3", "R4", "R5"

// A nibble is moved to the top of its lane by the first of these, and then to the bottom.
const nibbleShifts, lastFree vector = 31, 30

var (
	smax   = op{"smax", 0x4ea06400}
	ushl4s = op{"ushl.4s", 0x6ea04400}
)

// expander has the register of each step and constant of a program.
type expander map[*expansion.Step]vector

func expanders() {
	for _, f := range expansion.All {
		function("expand"+f.Name+"NEON", "(p *expansion)", func() { expand(f) })
	}
}

func loadPattern(v vector, bytes [16]byte) {
	for i := range 2 {
		emit("MOVD $%d, R11", int64(binary.LittleEndian.Uint64(bytes[8*i:])))
		emit("VMOV R11, %v.D[%d]", v, i)
	}
}

func newExpander(program *expansion.Program) expander {
	numbers, count := program.Registers()
	e := expander{}
	for step, number := range numbers {
		e[step] = vector(number)
	}
	for i, constant := range program.Constants {
		e[constant] = vector(count + i)
		if e[constant] > lastFree {
			panic("out of NEON registers")
		}
		loadPattern(e[constant], constant.Bytes)
	}
	loadPattern(nibbleShifts, [16]byte{0: 28, 4: 24, 8: 20, 12: 16})
	return e
}

func expand(f expansion.Format) {
	const rows = 4
	program := f.Program(expansion.Target{IsSigned: true})
	e := newExpander(program)
	emit("MOVD %s, R0", arguments["p"])
	emit("MOVD expansion_square(R0), %s", unitsAt)
	emit("ADD $expansion_wide, R0, %s", wideAt)
	emit("MOVD expansion_levels(R0), %s", codebookAt)
	emit("MOVD expansion_squares(R0), R6")
	emit("MOVD expansion_number(R0), R7")
	emit("MOVD expansion_shift(R0), R8")
	emit("MOVD expansion_headers(R0), R9")
	emit("MOVD expansion_distance(R0), R13")
	while("R6", 1, func() {
		emit("ADD $%d, %s, %s", f.NibblesAt(), unitsAt, nibblesAt)
		emit("LSR R8, R7, R11")
		emit("MOVD $%d, R12", f.HeaderBytes())
		emit("MADD R12, R9, R11, %s", headerAt)
		emit("ADD $1, R7")
		emit("ADD R13, %s, R11", unitsAt)
		for line := 0; line < f.SquareBytes(); line += cacheLine {
			emit("PRFM %d(R11), PLDL1KEEP", line)
		}
		emit("MOVD $%d, R10", block)
		while("R10", rows, func() {
			for _, step := range program.Steps {
				e.emit(step)
			}
			emit("ADD $%d, %s", 4*rows, unitsAt)
			emit("ADD $%d, %s", rows/2, nibblesAt)
			emit("ADD $%d, %s", 2*rows, headerAt)
			emit("ADD $%d, %s", 4*rows, wideAt)
		})
		emit("ADD $%d, %s", f.SquareBytes()-lineBytes, unitsAt)
		emit("ADD $%d, %s", f.Wide.SquareBytes()-lineBytes, wideAt)
	})
	emit("MOVD %s, expansion_square(R0)", unitsAt)
	emit("MOVD R7, expansion_number(R0)")
}

var (
	namedOps = map[expansion.Op]string{
		expansion.And: "VAND %v.B16, %v.B16, %v.B16", expansion.Or: "VORR %v.B16, %v.B16, %v.B16", expansion.Xor: "VEOR %v.B16, %v.B16, %v.B16",
		expansion.Add: "VADD %v.S4, %v.S4, %v.S4", expansion.Subtract: "VSUB %v.S4, %v.S4, %v.S4",
	}
	encodedOps = map[expansion.Op]op{expansion.Multiply: mul, expansion.SignedMax: smax, expansion.MultiplyFloats: fmul}
)

func (e expander) emit(step *expansion.Step) {
	v, a, b := e[step], e[step.A], e[step.B]
	switch step.Op {
	case expansion.Unit:
		restore(v, fmt.Sprintf("%d(%s)", step.N*lineBytes, unitsAt))
	case expansion.Nibble:
		emit("MOVHU %d(%s), R11", step.N*expansion.NibbleLineBytes, nibblesAt)
		emit("VDUP R11, %v.S4", v)
		ushl4s.on(v, v, nibbleShifts)
		emit("VUSHR $28, %v.S4, %[1]v.S4", v)
	case expansion.HeaderFloat:
		emit("FMOVD %d(%s), F%d", step.N*scaleBytes, headerAt, int(v))
		fcvtl[0].on(v, v)
	case expansion.HeaderBits:
		emit("FMOVD %d(%s), F%d", step.N*scaleBytes, headerAt, int(v))
		unsigned[1].on(v, v)
	case expansion.Store:
		save(a, fmt.Sprintf("%d(%s)", step.N*lineBytes, wideAt))
	case expansion.Shift:
		if step.N > 0 {
			emit("VSHL $%d, %v.S4, %v.S4", step.N, a, v)
		} else {
			emit("VUSHR $%d, %v.S4, %v.S4", -step.N, a, v)
		}
	case expansion.ToFloat:
		scvtf.on(v, a)
	case expansion.Shuffle:
		emit("VTBL %v.B16, [%v.B16], %v.B16", a, b, v)
	case expansion.Gather:
		for lane := range 4 {
			emit("VMOV %v.S[%d], R11", a, lane)
			emit("ADD R11<<2, %s, R11", codebookAt)
			emit("VLD1 (R11), %v.S[%d]", v, lane)
		}
	default:
		if format, isNamed := namedOps[step.Op]; isNamed {
			emit(format, b, a, v)
		} else {
			encodedOps[step.Op].on(v, a, b)
		}
	}
}
