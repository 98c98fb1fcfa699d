package main

import "fmt"

func attention() {
	specialize("score", "segment", "rows", score)
	specialize("mix", "segment", "rows", mix)
}

// inRow addresses a row of the queries or of the scores.
func inRow(pointer string) func(row int) string {
	return func(row int) string { return fmt.Sprintf("(%d*const_rowStride)(%s)", 4*row, pointer) }
}

// score has one page's positions in the lanes, and prefetches the next page's keys.
func score(rows int) {
	emit("MOVD segment_cache(R0), R2")
	emit("ADD $segment_pages, R0, R3")
	emit("MOVD segment_scores(R0), R4")
	emit("MOVD segment_to(R0), R5")
	while("R5", 16, func() {
		emit("LDP (R3), (R6, R7)")
		emit("ADD R6<<1, R2, R6")
		emit("ADD R7<<1, R2, R7")
		emit("MOVD segment_queries(R0), R8")
		emit("MOVD segment_dim(R0), R9")
		zeroRows(rows)
		while("R9", 1, func() {
			widen(operands, fcvtl, "R6")
			emit("PRFM (R7), PLDL1KEEP")
			outer(rows, fmlaFirst, inRow("R8"))
			emit("ADD $32, R6")
			emit("ADD $32, R7")
			emit("ADD $4, R8")
		})
		emit("MOVD R4, R6")
		eachRow(rows, func(_ int, sums quad) {
			store(sums, "R6")
			emit("ADD $(4*const_rowStride), R6")
		})
		emit("ADD $64, R4")
		emit("ADD $8, R3")
	})
}

// mix has 16 dimensions in the lanes, and passes over the positions once for each 16.
func mix(rows int) {
	eachOut := func(do func(q quad, pointer string)) {
		emit("MOVD R3, R7")
		eachRow(rows, func(_ int, sums quad) {
			do(sums, "R7")
			emit("ADD R13<<2, R7")
		})
	}
	emit("MOVD segment_cache(R0), R2")
	emit("MOVD segment_out(R0), R3")
	emit("MOVD segment_dim(R0), R4")
	emit("MOVD segment_outStride(R0), R13")
	emit("MOVD segment_to(R0), R14")
	emit("MOVD segment_valuesAt(R0), R15")
	emit("MOVD R4, R5")
	while("R5", 16, func() {
		page, position, done := label(), label(), label()
		emit("MOVD segment_from(R0), R6")
		emit("MOVD segment_scores(R0), R8")
		emit("ADD R6<<2, R8")
		zeroRows(rows)
		emit("CBZ R6, %s", page)
		eachOut(load)

		place(page)
		emit("LSR $4, R6, R9")
		emit("ADD R9<<3, R0, R9")
		emit("MOVD segment_pages(R9), R10")
		emit("MOVD (segment_pages+16)(R9), R11")
		emit("AND $15, R6, R9")
		emit("MUL R4, R9")
		emit("ADD R15, R9")
		emit("ADD R9<<1, R2, R9")
		emit("ADD R10<<1, R9, R10")
		emit("ADD R11<<1, R9, R11")

		place(position)
		widen(operands, fcvtl, "R10")
		emit("PRFM (R11), PLDL1KEEP")
		outer(rows, fmlaFirst, inRow("R8"))
		emit("ADD R4<<1, R10")
		emit("ADD R4<<1, R11")
		emit("ADD $4, R8")
		emit("ADD $1, R6")
		emit("CMP R14, R6")
		emit("BGE %s", done)
		emit("TST $15, R6")
		emit("BNE %s", position)
		emit("B %s", page)

		place(done)
		eachOut(store)
		emit("ADD $64, R3")
		emit("ADD $32, R2")
	})
}
