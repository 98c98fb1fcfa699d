package main

const taps = 4

func recurrence() {
	function("gateNEON", "(x, gate []float32)", func() {
		exp, one := (&constants{}).exp()
		sweep([]string{"x", "gate"}, func() {
			load(x, "R1")
			each(x, func(v, _ vector) { fneg.on(v, v) })
			exp()
			load(w, "R0")
			each(x, func(v, i vector) {
				fadd.on(v, v, one)
				fdiv.on(v, w+i, v)
			})
			store(x, "R0")
		})
	})
	function("convolveNEON", "(p *convolution)", convolve)
	function("advanceNEON", "(p *strip)", advance)
}

func convolve() {
	inputs := [taps]string{"R4", "R5", "R6", "R7"}
	emit("MOVD %s, R0", arguments["p"])
	emit("LDP convolution_dst(R0), (R1, R8)")
	emit("MOVD convolution_weights(R0), R2")
	emit("MOVD convolution_stride(R0), R3")
	for tap, pointer := range inputs {
		emit("MOVD (convolution_inputs+%d)(R0), %s", 24*tap, pointer)
	}
	while("R8", 16, func() {
		emit("MOVD R2, R9")
		for tap, pointer := range inputs {
			load(y, pointer)
			load(z, "R9")
			multiply := fmla
			if tap == 0 {
				multiply = fmul
			}
			each(x, func(v, i vector) { multiply.on(v, y+i, z+i) })
			emit("ADD $64, %s", pointer)
			emit("ADD R3<<2, R9")
		}
		store(x, "R1")
		emit("ADD $64, R1")
		emit("ADD $64, R2")
	})
}

// The registers of advance.
const (
	state, recalled, updates, outputs    quad   = x, y, z, w
	key, query, nextKey, decay, strength vector = 16, 17, 18, 19, 20
)

// advance takes each half of the columns through all tokens. R1 is the half's offset in a row.
func advance() {
	emit("MOVD %s, R0", arguments["p"])
	emit("MOVD strip_dim(R0), R2")
	emit("MOVD $0, R1")
	half := label()
	place(half)
	inHalf := func(field, register string) {
		emit("MOVD strip_%s(R0), %s", field, register)
		emit("ADD R1, %s", register)
	}
	inHalf("from", "R3")
	emit("MOVD strip_keys(R0), R4")
	each(recalled, zero)
	emit("MOVD R2, R9")
	while("R9", 1, func() {
		load(state, "R3")
		emit("FMOVS.P 4(R4), F%d", int(key))
		each(recalled, func(v, i vector) { fmlaFirst.on(v, state+i, key) })
		emit("ADD $%d, R3", 4*block)
	})
	inHalf("from", "R3")
	inHalf("values", "R6")
	emit("MOVD strip_keys(R0), R4")
	emit("MOVD strip_queries(R0), R5")
	emit("MOVD strip_gates(R0), R7")
	emit("MOVD strip_tokens(R0), R8")
	while("R8", 1, func() {
		inHalf("to", "R10")
		inHalf("ahead", "R11")
		advanceToken()
		store(outputs, "R6")
		inHalf("to", "R3")
		emit("MOVD strip_valueStride(R0), R9")
		emit("ADD R9<<2, R6")
	})
	emit("ADD $64, R1")
	emit("CMP $%d, R1", 4*block)
	emit("BLT %s", half)
}

// advanceToken updates each row of the state, and multiplies it by the query and by the next token's key.
func advanceToken() {
	emit("VLD1R.P 4(R7), [%v.S4]", decay)
	emit("VLD1R.P 4(R7), [%v.S4]", strength)
	load(updates, "R6")
	each(updates, func(v, i vector) {
		fmls.on(v, recalled+i, decay)
		fmul.on(v, v, strength)
	})
	each(recalled, zero)
	each(outputs, zero)
	emit("ADD R2<<2, R4, R12")
	emit("MOVD R2, R9")
	while("R9", 1, func() {
		load(state, "R3")
		emit("PRFM (R11), PLDL2KEEP")
		emit("FMOVS.P 4(R4), F%d", int(key))
		emit("FMOVS.P 4(R5), F%d", int(query))
		emit("FMOVS.P 4(R12), F%d", int(nextKey))
		each(state, func(v, i vector) {
			fmul.on(v, v, decay)
			fmlaFirst.on(v, updates+i, key)
			fmlaFirst.on(outputs+i, v, query)
			fmlaFirst.on(recalled+i, v, nextKey)
		})
		store(state, "R10")
		for _, pointer := range []string{"R3", "R10", "R11"} {
			emit("ADD $%d, %s", 4*block, pointer)
		}
	})
}
