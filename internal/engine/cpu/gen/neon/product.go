package main

import (
	"fmt"
	"math"

	"github.com/lockstep/lockstep/internal/engine/cpu/gen/form"
)

// A tile has a quad of sums for each of its tokens or query rows, from register 0 on, and then these.
const (
	tileRows = 6

	operands             quad   = 4 * tileRows
	input, product, park vector = 28, 29, 30
	mask                 vector = 31
)

func eachRow(rows int, do func(row int, sums quad)) {
	for row := range rows {
		do(row, quad(4*row))
	}
}

func zeroRows(rows int) { eachRow(rows, func(_ int, sums quad) { each(sums, zero) }) }

// outer multiplies the operands by the 32 bits at each row's address, and adds that to the row's sums.
func outer(rows int, multiplyAdd op, address func(row int) string) {
	eachRow(rows, func(row int, sums quad) {
		emit("FMOVS %s, F%d", address(row), int(input))
		each(sums, func(v, i vector) { multiplyAdd.on(v, operands+i, input) })
	})
}

// specialize writes a function of a struct, in R0, with a body for each value of the named count.
func specialize(name, structName, count string, body func(rows int)) {
	function(name+"NEON", "(p *"+structName+")", func() {
		emit("MOVD %s, R0", arguments["p"])
		emit("MOVD %s_%s(R0), R1", structName, count)
		for rows := tileRows; rows > 1; rows-- {
			fewer := label()
			emit("CMP $%d, R1", rows)
			emit("BNE %s", fewer)
			body(rows)
			emit("RET")
			place(fewer)
		}
		body(1)
	})
}

// strip writes the code for 16 of a panel's rows. The code that adds a block to their sums finds the square in R3,
// its scales in R19, the first record in R4, and the strip's first row in R2. It may use R9 and R11 to R14.
type strip struct{ form.Form }

const (
	block      = form.Block
	scaleBytes = form.ScaleBytes
	lineBytes  = form.LineBytes
	cacheLine  = 64
)

func products() {
	for _, f := range form.All {
		specialize("multiply"+f.Name, "tile", "tokens", strip{f}.multiply)
	}
}

// mask is the constant that the form keeps in a register.
func (f strip) mask() uint32 {
	switch {
	case !f.Scaled():
		return 0xffff0000
	case f.E4M3:
		return 0xbf80bf80
	case f.Bits == 8:
		return 0x80808080
	}
	return 0x0f0f0f0f
}

// accumulate adds a block to the sums. R10 counts the blocks.
func (f strip) accumulate(tokens int) {
	if f.Shared > 0 {
		emit("AND $%d, R10, R11", -f.Shared)
		emit("MOVD $%d, R12", f.HeaderBytes()/f.Shared)
		emit("MOVD tile_headers(R0), R19")
		emit("MADD R12, R19, R11, R19")
		emit("MOVD tile_numberStep(R0), R12")
		emit("ADD R12, R10")
	} else if f.Scaled() {
		emit("MOVD R3, R19")
	}
	switch {
	case f.Integer():
		f.integers(tokens)
	case f.E4M3:
		f.e4m3(tokens)
	default:
		map[string]func(int){"F32": f32, "F16": f16, "BF16": bf16}[f.Name](tokens)
	}
}

func (f strip) multiply(tokens int) {
	splat(mask, bits(f.mask()))
	emit("MOVD tile_ahead(R0), R15")
	emit("MOVD tile_aheadBytes(R0), R16")
	emit("MOVD tile_planeBytes(R0), R20")
	emit("MOVD tile_end(R0), R21")
	emit("MOVD tile_inputStride(R0), R17")
	emit("MOVD $0, R2")
	next := label()
	place(next)
	f.sum(tokens)
	emit("MOVD tile_dst(R0), R3")
	emit("MOVD tile_dstStride(R0), R4")
	emit("ADD R2<<2, R3")
	eachRow(tokens, func(_ int, sums quad) {
		store(sums, "R3")
		emit("ADD R4<<2, R3")
	})
	emit("ADD $16, R2")
	emit("CMP $%d, R2", block)
	emit("BLT %s", next)
	emit("MOVD R15, tile_ahead(R0)")
}

// eachSlot visits the sums and their places at the top of the stack, R7.
func eachSlot(tokens int, do func(v vector, slot string)) {
	for v := range vector(4 * tokens) {
		do(v, fmt.Sprintf("%d(R7)", 16*int(v)))
	}
}

func save(v vector, slot string)    { emit("FMOVQ F%d, %s", int(v), slot) }
func restore(v vector, slot string) { emit("FMOVQ %s, F%d", slot, int(v)) }

// sum walks the leaves of a subtree. A quantized form's sums stay on the stack while its dot products have the registers.
func (f strip) sum(tokens int) {
	emit("MOVD tile_square(R0), R3")
	emit("MOVD tile_number(R0), R10")
	emit("MOVD tile_input(R0), R4")
	emit("MOVD tile_leaves(R0), R5")
	emit("MOVD (tile_leaves+8)(R0), R6")
	emit("ADD $tile_pending, R0, R7")
	while("R6", 1, func() {
		zeroRows(tokens)
		if f.Scaled() {
			eachSlot(tokens, save)
		}
		emit("MOVWU leaf_blocks(R5), R8")
		while("R8", 1, func() {
			emit("MOVD R16, R9")
			emit("MOVD R15, R11")
			while("R9", cacheLine, func() {
				emit("PRFM (R11), PLDL1KEEP")
				emit("ADD $%d, R11", cacheLine)
			})
			nextPlane("R15", "R16")
			f.accumulate(tokens)
			nextPlane("R3", fmt.Sprint("$", f.SquareBytes()))
			emit("ADD R17, R4")
		})
		if f.Scaled() {
			eachSlot(tokens, restore)
		}
		emit("MOVWU leaf_merges(R5), R8")
		while("R8", 1, func() {
			emit("SUB $%d, R7", 64*tokens)
			eachSlot(tokens, func(v vector, slot string) {
				restore(park, slot)
				fadd.on(v, v, park)
			})
		})
		eachSlot(tokens, save)
		emit("ADD $%d, R7", 64*tokens)
		emit("ADD $leaf__size, R5")
	})
}

// nextPlane moves a pointer to the same place in the next plane, or from the last to step bytes further in the first.
func nextPlane(pointer, step string) {
	emit("ADD R20, %s", pointer)
	emit("SUB R20<<%d, %s, R11", math.Ilogb(form.Planes), pointer)
	emit("ADD %s, R11", step)
	emit("CMP R21, %s", pointer)
	emit("CSEL HS, R11, %s, %[1]s", pointer)
}

// floats walks a block two inputs a turn. fetch sets the operands for the turn's first or second input, from R11.
func floats(tokens, rowShift, first, pairBytes int, fetch func(second bool)) {
	emit("ADD R2<<%d, R3, R11", rowShift)
	if first > 0 {
		emit("ADD $%d, R11", first)
	}
	emit("MOVD R4, R12")
	emit("MOVD $%d, R13", block)
	while("R13", 2, func() {
		for i := range 2 {
			fetch(i == 1)
			outer(tokens, fmlaFirst, func(token int) string { return fmt.Sprintf("%d(R12)", 4*(token*block+i)) })
		}
		emit("ADD $%d, R11", pairBytes)
		emit("ADD $8, R12")
	})
}

// either is R11 for a turn's first input, and the line after it for the second.
func either(second bool, bytes int) string {
	if !second {
		return "R11"
	}
	emit("ADD $%d, R11, R14", bytes)
	return "R14"
}

func f32(tokens int) {
	floats(tokens, 2, 0, 2*lineBytes, func(second bool) { load(operands, either(second, lineBytes)) })
}

func f16(tokens int) {
	floats(tokens, 1, 0, 2*scaleBytes, func(second bool) { widen(operands, fcvtl, either(second, scaleBytes)) })
}

func bf16(tokens int) {
	floats(tokens, 2, 0, lineBytes, func(second bool) {
		load(operands, "R11")
		each(operands, func(v, _ vector) {
			if second {
				emit("VAND %v.B16, %v.B16, %[2]v.B16", mask, v)
			} else {
				emit("VSHL $16, %v.S4, %[1]v.S4", v)
			}
		})
	})
}

// e4m3 reads codes as float16s, as package cpu's shrunkE4M3 does.
func (f strip) e4m3(tokens int) {
	zeroRows(tokens)
	floats(tokens, 1, f.LineAt(0), scaleBytes, func(second bool) {
		emit("VLD1 (R11), [%v.S4, %v.S4]", operands+2, operands+3)
		for _, v := range []vector{operands + 2, operands + 3} {
			if !second {
				emit("VSHL $8, %v.H8, %[1]v.H8", v)
			}
			halve.on(v, v)
			emit("VAND %v.B16, %v.B16, %[2]v.B16", mask, v)
		}
		each(operands, func(v, i vector) { fcvtl[i%2].on(v, operands+2+i/2) })
	})
	if f.Factors > 0 {
		each(operands, func(v, i vector) {
			f.loadFactors(v, i, 0, unsigned)
			emit("VSHL $23, %v.S4, %[1]v.S4", v)
		})
	} else {
		emit("ADD R2<<2, R19, R11")
		load(operands, "R11")
	}
	splat(product, float(256))
	each(operands, func(v, _ vector) { fmul.on(v, v, product) })
	eachSlot(tokens, func(v vector, slot string) { addProduct(slot, v, operands+v%4) })
}
