package main

import (
	"fmt"

	"github.com/lockstep/lockstep/internal/engine/cpu/gen/form"
)

// wideProducts writes the kernels that add the products of a run of wide squares to sums in memory. Their bytes are signed,
// so one kernel serves small and large integers.
func wideProducts() {
	for _, f := range form.AllWide {
		if f != form.WideSmall {
			specialize("multiply"+f.Name, "expansion", "tokens", wide{f}.multiply)
		}
	}
}

// wide writes the code for 16 of a wide square's rows. They are at R3, the first record is at R4, and the sums are at R7.
type wide struct{ form.Form }

func (f wide) multiply(tokens int) {
	const stripBytes = lineBytes / 2
	emit("MOVD expansion_inputStride(R0), R17")
	emit("MOVD expansion_ahead(R0), R15")
	emit("MOVD expansion_aheadStep(R0), R16")
	emit("MOVD $0, R2")
	next := label()
	place(next)
	emit("MOVD expansion_weights(R0), R3")
	emit("MOVD expansion_input(R0), R4")
	emit("MOVD expansion_sums(R0), R7")
	emit("MOVD expansion_blocks(R0), R8")
	emit("ADD R2, R3")
	emit("ADD R2, R7")
	while("R8", 1, func() {
		for range form.WidePrefetches / 2 {
			emit("PRFM (R15), PLDL1KEEP")
			emit("ADD R16, R15")
		}
		f.dots(tokens)
		f.addScaled(tokens)
		emit("ADD $%d, R3", f.SquareBytes())
		emit("ADD R17, R4")
	})
	emit("ADD $%d, R2", stripBytes)
	emit("CMP $%d, R2", lineBytes)
	emit("BLT %s", next)
	emit("MOVD R15, expansion_ahead(R0)")
}

func loadLine(line int) {
	emit("ADD $%d, R3, R11", line*lineBytes)
	load(operands, "R11")
}

func (f wide) dots(tokens int) {
	emit("MOVD R4, R12")
	for half := range 2 {
		if half == 0 || f.Halved() {
			zeroRows(tokens)
		}
		emit("ADD $%d, R3, R11", (form.CodeLines+4*half)*lineBytes)
		emit("MOVD $4, R13")
		while("R13", 1, func() {
			load(operands, "R11")
			outer(tokens, sdotFirst, func(token int) string { return fmt.Sprintf("(%d*record__size)(R12)", token) })
			emit("ADD $%d, R11", lineBytes)
			emit("ADD $4, R12")
		})
		if f.Halved() {
			loadLine(form.FactorLines + half)
			joinHalves(tokens, half, "expansion_scratch")
		}
	}
}

func (f wide) addScaled(tokens int) {
	slot := func(token int, i vector) string { return fmt.Sprintf("%d(R7)", token*lineBytes+16*int(i)) }
	loadLine(form.ScaleLines)
	eachRow(tokens, func(token int, dots quad) {
		emit("FMOVS %s, F%d", record(token, "record_scale"), int(input))
		each(dots, func(v, i vector) {
			scvtf.on(v, v)
			fmulFirst.on(product, operands+i, input)
			addProduct(slot(token, i), v, product)
		})
	})
	for half := 0; half < 2 && f.HalfMinimums; half++ {
		loadLine(form.FactorLines + half)
		for token := range tokens {
			emit("FMOVS %s, F%d", record(token, fmt.Sprintf("record_halfStarts+%d", 4*half)), int(product))
			emit("FMOVS %s, F%d", record(token, "record_scale"), int(input))
			emit("VDUP %v.S[0], %[1]v.S4", product)
			scvtf.on(product, product)
			fmulFirst.on(product, product, input)
			each(operands, func(v, i vector) { addProduct(slot(token, i), v, product) })
		}
	}
}
