package main

const stripPairs = 8

// Of each pair, the first is for the low half of its source.
var (
	widenBytes = [2]op{{"sxtl.8h", 0x0f08a400}, {"sxtl2.8h", 0x4f08a400}}
	// smlalBy multiplies 16-bit values by the first, or by the second, of its last operand, which must be below V16.
	smlalBy = [2][2]op{
		{{"smlal[0]", 0x0f402000}, {"smlal2[0]", 0x4f402000}},
		{{"smlal[1]", 0x0f502000}, {"smlal2[1]", 0x4f502000}},
	}
)

// int8KV writes the kernels for int8 keys and values.
func int8KV() {
	specialize("multiplyStrips", "stripProduct", "rows", multiplyStrips)
	roundTo()
	butterflies()
}

// multiplyStrips takes one column at a time. Its sums start at V8, which leaves low registers for the inputs.
func multiplyStrips(rows int) {
	const widened, x quad = 0, 4
	const firstSum = 8
	eachSums := func(do func(row int, sums quad)) { eachRow(rows, func(row int, sums quad) { do(row, firstSum+sums) }) }
	emit("MOVD stripProduct_cache(R0), R2")
	emit("MOVD stripProduct_columns(R0), R3")
	emit("MOVD (stripProduct_columns+8)(R0), R4")
	emit("MOVD stripProduct_out(R0), R5")
	prefetch := stripPrefetcher()
	while("R4", 1, func() {
		emit("MOVD.P 8(R3), R6")
		emit("ADD R6<<1, R2, R6")
		emit("MOVD stripProduct_terms(R0), R7")
		emit("MOVD (stripProduct_terms+8)(R0), R8")
		emit("MOVD stripProduct_inputs(R0), R9")
		eachSums(func(_ int, sums quad) { each(sums, zero) })
		while("R8", 1, func() {
			emit("MOVD.P 8(R7), R10")
			emit("ADD R10<<1, R6, R10")
			prefetch()
			emit("MOVD $%d, R11", stripPairs)
			while("R11", 1, func() {
				// The first of each pair goes to one register, and the second to the next.
				emit("VLD2.P 32(R10), [%v.B16, %v.B16]", widened+2, widened+3)
				each(widened, func(v, i vector) { widenBytes[i%2].on(v, widened+2+i/2) })
				eachSums(func(row int, sums quad) {
					emit("FMOVS (%d*const_rowStride)(R9), F%d", 2*row, int(x))
					for second, smlal := range smlalBy {
						each(sums, func(v, i vector) { smlal[i%2].on(v, widened+vector(2*second)+i/2, x) })
					}
				})
				emit("ADD $4, R9")
			})
		})
		emit("MOVD stripProduct_scales(R0), R7")
		emit("MOVD stripProduct_outStride(R0), R8")
		emit("MOVD R5, R9")
		eachSums(func(row int, sums quad) {
			emit("FMOVS %d(R7), F%d", 4*row, int(x))
			each(sums, func(v, _ vector) {
				scvtf.on(v, v)
				fmulFirst.on(v, v, x)
			})
			store(sums, "R9")
			emit("ADD R8<<2, R9")
		})
		emit("ADD $64, R5")
	})
}

// stripPrefetcher returns what follows the product's list of offsets for the length of one strip. It uses R12 to R15.
func stripPrefetcher() func() {
	next := func() {
		emit("MOVD.P 8(R12), R13")
		emit("ADD R13<<1, R2, R13")
		emit("MOVD stripProduct_aheadStrips(R0), R14")
	}
	emit("MOVD stripProduct_ahead(R0), R12")
	emit("MOVD stripProduct_aheadStep(R0), R15")
	next()
	return func() {
		// The fifth line covers the strip's share of the scales.
		for line := range 5 {
			emit("PRFM %d(R13), PLDL2KEEP", 64*line)
		}
		within := label()
		emit("ADD R15, R13")
		emit("SUBS $1, R14")
		emit("BGT %s", within)
		next()
		place(within)
	}
}

func roundTo() {
	function("roundToNEON", "(dst []int16, x []float32, limit float32) float32", func() {
		eachQuad := func(body func()) {
			emit("MOVD %s, R1", arguments["x_base"])
			emit("MOVD %s, R2", arguments["x_len"])
			while("R2", 16, func() {
				emit("VLD1.P 64(R1), %s", list(x))
				body()
			})
		}
		splat(limit, arguments["limit"])
		splat(tiny, float(0x1p-100))
		zero(largest, 0)
		eachQuad(func() { each(x, func(v, _ vector) { raise(v) }) })
		umaxv.on(largest, largest)
		emit("FDIVS F%d, F%d, F%d", int(limit), int(largest), int(spare))
		emit("FMOVS F%d, %s", int(spare), arguments["ret"])
		emit("FMAXS F%d, F%d", int(tiny), int(largest))
		emit("FDIVS F%d, F%d, F%[1]d", int(largest), int(limit))
		emit("MOVD %s, R0", arguments["dst_base"])
		eachQuad(func() {
			each(x, func(v, _ vector) {
				fmulFirst.on(v, v, largest)
				fcvtns.on(v, v)
			})
			for i := range vector(2) {
				emit("VUZP1 %v.H8, %v.H8, %v.H8", x+2*i+1, x+2*i, x+i)
			}
			emit("VST1.P [%v.H8, %v.H8], 32(R0)", x, x+1)
		})
	})
}

func butterflies() {
	function("butterfliesNEON", "(dst, x []float32)", func() {
		emit("MOVD %s, R0", arguments["dst_base"])
		emit("MOVD %s, R1", arguments["x_base"])
		emit("MOVD %s, R2", arguments["x_len"])
		emit("ADD R2<<1, R0, R3")
		while("R2", 8, func() {
			emit("VLD2.P 32(R1), [V0.S4, V1.S4]")
			fadd.on(2, 0, 1)
			fsub.on(3, 0, 1)
			emit("VST1.P [V2.S4], 16(R0)")
			emit("VST1.P [V3.S4], 16(R3)")
		})
	})
}
