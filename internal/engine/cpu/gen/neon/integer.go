package main

import (
	"fmt"

	"github.com/lockstep/lockstep/internal/engine/cpu/gen/form"
)

func record(token int, field string) string {
	return fmt.Sprintf("(%d*record__size+%s)(R4)", token, field)
}

// integers adds a block of an integer form. The dot product is signed, so codes of eight bits lose their offset first.
func (f strip) integers(tokens int) {
	if f.Levels {
		var levels [16]byte
		for i, level := range form.Levels {
			levels[i] = byte(level)
		}
		loadPattern(park, levels)
	} else if f.Bits == 5 || f.Bits == 6 {
		emit("VMOVI $%d, %v.B16", 1<<(f.Bits-4)-1, park)
	}
	emit("MOVD R4, R12")
	for half := range 2 {
		if f.Halved() {
			f.start(tokens, fmt.Sprintf("record_halfStarts+%d", 4*half))
		} else if half == 0 {
			f.start(tokens, "record_start")
		}
		f.half(tokens, half)
		if f.Halved() {
			f.endHalf(tokens, half)
		}
	}
	f.loadScales(0)
	eachSlot(tokens, func(v vector, slot string) {
		if v%4 == 0 {
			emit("FMOVS %s, F%d", record(int(v/4), "record_scale"), int(input))
		}
		scvtf.on(v, v)
		fmulFirst.on(product, operands+v%4, input)
		addProduct(slot, v, product)
	})
	if f.Minimum {
		f.loadScales(1)
		eachSlot(tokens, restore)
		outer(tokens, fmlaFirst, func(token int) string { return record(token, "record_total") })
		eachSlot(tokens, save)
	}
}

// addProduct adds a·b to a sum on the stack.
func addProduct(slot string, a, b vector) {
	restore(park, slot)
	fmla.on(park, a, b)
	save(park, slot)
}

func (f strip) start(tokens int, field string) {
	if f.Offset == 0 || f.Offset == 128 {
		zeroRows(tokens)
		return
	}
	eachRow(tokens, func(token int, dots quad) {
		emit("MOVWU %s, R11", record(token, field))
		each(dots, func(v, _ vector) { emit("VDUP R11, %v.S4", v) })
	})
}

// half adds the products of four groups, whose inputs start at R12, and moves that on.
func (f strip) half(tokens, half int) {
	line, tops, shift := 0, 4, -4*half // a negative shift is to the right
	switch f.Bits {
	case 8:
		line = 4 * half
	case 6:
		tops, shift = 4+half, 0
	}
	emit("ADD R2<<2, R3, R14")
	emit("ADD $%d, R14, R11", f.LineAt(line))
	emit("MOVD $%d, R9", shift)
	emit("MOVD $4, R13")
	while("R13", 1, func() {
		load(operands, "R11")
		each(operands, func(v, _ vector) {
			switch {
			case f.Bits == 8:
				emit("VEOR %v.B16, %v.B16, %[2]v.B16", mask, v)
			case half == 1:
				emit("VUSHR $4, %v.B16, %[1]v.B16", v)
			case f.Bits == 4:
				emit("VAND %v.B16, %v.B16, %[2]v.B16", mask, v)
			}
			if f.Levels {
				emit("VTBL %v.B16, [%v.B16], %[1]v.B16", v, park)
			}
		})
		if f.Bits == 5 || f.Bits == 6 {
			f.insertTops(tops)
		}
		outer(tokens, sdotFirst, func(token int) string { return fmt.Sprintf("(%d*record__size)(R12)", token) })
		emit("ADD $%d, R11", lineBytes)
		emit("ADD $4, R12")
	})
}

// insertTops replaces the operands' high nibbles with the bits of a line that the shift in R9 picks, and moves that on.
func (f strip) insertTops(line int) {
	emit("VDUP R9, %v.B16", input)
	emit("SUB $%d, R9", f.Bits-4)
	each(operands, func(v, i vector) {
		restore(product, fmt.Sprintf("%d(R14)", f.LineAt(line)+16*int(i)))
		ushl.on(product, product, input)
		emit("VAND %v.B16, %v.B16, %[2]v.B16", park, product)
		emit("VSLI $4, %v.B16, %v.B16", product, v)
	})
}

// loadFactors widens four rows' bytes from a line of factors.
func (f strip) loadFactors(v, i vector, line int, extend [2]op) {
	emit("ADD R2, R3, R11")
	emit("FMOVS %d(R11), F%d", f.FactorAt(line)+4*int(i), int(v))
	extend[0].on(v, v)
	extend[1].on(v, v)
}

// endHalf multiplies the dot products by their factors, and joins the second half's to the first's.
func (f strip) endHalf(tokens, half int) {
	each(operands, func(v, i vector) { f.loadFactors(v, i, half, signed) })
	joinHalves(tokens, half, "tile_scratch")
}

// joinHalves is endHalf for factors that are in the operands. The first half waits in the named field.
func joinHalves(tokens, half int, scratch string) {
	emit("ADD $%s, R0, R11", scratch)
	for v := range vector(4 * tokens) {
		aside := fmt.Sprintf("%d(R11)", 16*int(v))
		if mul.on(v, v, operands+v%4); half == 0 {
			save(v, aside)
			continue
		}
		restore(product, aside)
		emit("VADD %v.S4, %v.S4, %[2]v.S4", product, v)
	}
}

// loadScales sets the operands to the block's scales or, for line 1, its minimums.
func (f strip) loadScales(line int) {
	emit("ADD R2<<1, R19, R11")
	widen(operands, fcvtl, either(line == 1, scaleBytes))
	if f.Factors == 0 || f.Halved() {
		return
	}
	each(operands, func(v, i vector) {
		f.loadFactors(product, i, line, signed)
		scvtf.on(product, product)
		fmul.on(v, v, product)
	})
}
