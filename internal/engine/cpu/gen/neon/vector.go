package main

import (
	"fmt"
	"math"

	"github.com/lockstep/lockstep/internal/engine/cpu/gen/form"
)

// The registers of the vector kernels. Those from 16 on hold constants.
const x, y, z, w quad = 0, 4, 8, 12

// sweep runs body on 16 values a turn, with the named slices in R0 onwards. The last one's length counts.
// A slice named data or halves has 16-bit values.
func sweep(slices []string, body func()) {
	for i, name := range slices {
		emit("MOVD %s, R%d", arguments[name+"_base"], i)
	}
	emit("MOVD %s, R8", arguments[slices[len(slices)-1]+"_len"])
	while("R8", 16, func() {
		body()
		for i, name := range slices {
			bytes := 64
			if name == "data" || name == "halves" {
				bytes = 32
			}
			emit("ADD $%d, R%d", bytes, i)
		}
	})
}

// reduce combines what body leaves in x into 16 running values, and those, upper half with lower, into the result.
func reduce(slices []string, start float32, combine op, body func()) {
	each(w, func(v, _ vector) { splat(v, float(start)) })
	sweep(slices, func() {
		body()
		each(w, func(v, i vector) { combine.on(v, v, x+i) })
	})
	combine.on(w, w, w+2)
	combine.on(w+1, w+1, w+3)
	combine.on(w, w, w+1)
	for _, bytes := range []int{8, 4} {
		emit("VEXT $%d, %v.B16, %[2]v.B16, %v.B16", bytes, w, x)
		combine.on(w, w, x)
	}
	emit("FMOVS F%d, %s", int(w), arguments["ret"])
}

func reductions() {
	const signature, floor = "(x []float32) float32", vector(16)
	only := []string{"x"}
	function("maxNEON", signature, func() { reduce(only, float32(math.Inf(-1)), fmaxnm, func() { load(x, "R0") }) })
	function("sumNEON", signature, func() { reduce(only, 0, fadd, func() { load(x, "R0") }) })
	function("sumSquaresNEON", signature, func() {
		reduce(only, 0, fadd, func() {
			load(x, "R0")
			each(x, func(v, _ vector) { fmul.on(v, v, v) })
		})
	})
	function("sumAtLeastNEON", "(x []float32, floor float32) float32", func() {
		splat(floor, arguments["floor"])
		reduce(only, 0, fadd, func() {
			load(x, "R0")
			each(x, func(v, i vector) {
				fcmge.on(y+i, v, floor)
				emit("VAND %v.B16, %v.B16, %[2]v.B16", y+i, v)
			})
		})
	})
	// findTurn stops at the start of the 16 values that hold the first hit.
	function("findTurnNEON", "(x []float32, floor float32) int", func() {
		found := label()
		splat(floor, arguments["floor"])
		sweep(only, func() {
			load(x, "R0")
			for v := x + 1; v < y; v++ {
				fmaxnm.on(x, x, v)
			}
			fcmge.on(x, x, floor)
			umaxv.on(x, x)
			emit("VMOV %v.S[0], R1", x)
			emit("CBNZ R1, %s", found)
		})
		place(found)
		emit("MOVD %s, R1", arguments["x_len"])
		emit("SUB R8, R1")
		emit("MOVD R1, %s", arguments["ret"])
	})
}

// mapping loads the slices into x, y, z and w, and stores x in the first. The scalars are in registers from 16 on.
func mapping(name, signature string, slices, scalars []string, body func(i vector)) {
	function(name+"NEON", signature, func() {
		for i, name := range scalars {
			splat(vector(16+i), arguments[name])
		}
		sweep(slices, func() {
			for i := range slices {
				load(quad(4*i), fmt.Sprint("R", i))
			}
			each(x, func(_, i vector) { body(i) })
			store(x, "R0")
			if name == "rotate" {
				store(y, "R1")
			}
		})
	})
}

func elementwise() {
	const c, d, spare vector = 16, 17, 18
	pair, one := []string{"dst", "x"}, []string{"c"}
	mapping("add", "(dst, x []float32)", pair, nil, func(i vector) { fadd.on(x+i, x+i, y+i) })
	mapping("subtract", "(dst, x []float32, c float32)", pair, one, func(i vector) { fsub.on(x+i, y+i, c) })
	mapping("scale", "(dst, x []float32, c float32)", pair, one, func(i vector) { fmul.on(x+i, y+i, c) })
	mapping("weigh", "(dst, x, weight []float32, c float32)", []string{"dst", "weight", "x"}, one, func(i vector) {
		fmul.on(x+i, z+i, c)
		fmul.on(x+i, x+i, y+i)
	})
	mapping("blend", "(dst, x []float32, a, b float32)", pair, []string{"a", "b"}, func(i vector) {
		fmul.on(x+i, x+i, c)
		fmla.on(x+i, y+i, d)
	})
	mapping("rotate", "(low, high, cos, sin []float32)", []string{"low", "high", "cos", "sin"}, nil, func(i vector) {
		fmul.on(spare, y+i, z+i)
		fmla.on(spare, x+i, w+i)
		fmul.on(x+i, x+i, z+i)
		fmls.on(x+i, y+i, w+i)
		move(y+i, spare)
	})
}

// constants holds values in registers from 16 on.
type constants struct{ used vector }

func (c *constants) hold(operand string) vector {
	c.used++
	splat(15+c.used, operand)
	return 15 + c.used
}

// exp returns what replaces x by its Exp, using y and z, and the register that holds 1.
func (c *constants) exp() (exp func(), one vector) {
	const ln2High = 355.0 / 512
	hold := func(value float32) vector { return c.hold(float(value)) }
	lowest, highest, shift, log2E := hold(-88), hold(88.3), hold(3<<22+127), hold(math.Log2E)
	high, low, one := hold(-ln2High), hold(ln2High-math.Ln2), hold(1)
	series := []vector{hold(1.0 / 720), hold(1.0 / 120), hold(1.0 / 24), hold(1.0 / 6), hold(1.0 / 2), one, one}
	spare := 16 + c.used
	c.used++
	return func() {
		each(x, func(v, i vector) {
			shifted, p := y+i, z+i
			fmaxnm.on(v, v, lowest)
			fmin.on(v, v, highest)
			move(shifted, shift)
			fmla.on(shifted, v, log2E)
			fsub.on(p, shifted, shift)
			fmla.on(v, p, high)
			fmla.on(v, p, low)
			sofar := series[0]
			for k, coefficient := range series[1:] {
				next := []vector{spare, p}[k%2]
				move(next, coefficient)
				fmla.on(next, sofar, v)
				sofar = next
			}
			emit("VSHL $23, %v.S4, %[1]v.S4", shifted)
			fmul.on(v, sofar, shifted)
		})
	}, one
}

// sigmoid writes a kernel that divides its first slice, in w, by 1 + Exp of what exponent leaves in x.
// A second slice multiplies the result.
func sigmoid(name, signature string, slices []string, setup func(*constants) (exponent func(i vector))) {
	function(name, signature, func() {
		c := &constants{}
		exp, one := c.exp()
		exponent := setup(c)
		sweep(slices, func() {
			load(w, "R0")
			each(x, func(_, i vector) { exponent(i) })
			exp()
			each(x, func(v, i vector) {
				fadd.on(v, v, one)
				fdiv.on(v, w+i, v)
			})
			if len(slices) == 2 {
				load(y, "R1")
				each(x, func(v, i vector) { fmul.on(v, v, y+i) })
			}
			store(x, "R0")
		})
	})
}

func exponentials() {
	function("expSumNEON", "(dst, x []float32, largest, scale float32) float32", func() {
		c := &constants{}
		exp, _ := c.exp()
		largest, scale := c.hold(arguments["largest"]), c.hold(arguments["scale"])
		reduce([]string{"dst", "x"}, 0, fadd, func() {
			load(x, "R1")
			each(x, func(v, _ vector) {
				fsub.on(v, v, largest)
				fmul.on(v, v, scale)
			})
			exp()
			store(x, "R0")
		})
	})
	sigmoid("swigluNEON", "(gate, up []float32)", []string{"gate", "up"}, func(*constants) func(vector) {
		return func(i vector) { fneg.on(x+i, w+i) }
	})
	sigmoid("geluNEON", "(x []float32)", []string{"x"}, func(c *constants) func(vector) {
		const geluLinear = -2 * math.Sqrt2 / math.SqrtPi
		linear, cubic := c.hold(float(geluLinear)), c.hold(float(geluLinear*0.044715))
		return func(i vector) {
			fmul.on(y+i, w+i, w+i)
			move(x+i, linear)
			fmla.on(x+i, y+i, cubic)
			fmul.on(x+i, x+i, w+i)
		}
	})
	// There are too few registers to hold the series, so each coefficient is loaded where it is used.
	sigmoid("exactGELUNEON", "(x []float32)", []string{"x"}, func(*constants) func(vector) {
		return func(i vector) {
			fmul.on(y+i, w+i, w+i)
			sum, next := x+i, z+i
			splat(sum, float(form.ExactGELU[0]))
			for _, coefficient := range form.ExactGELU[1:] {
				splat(next, float(coefficient))
				fmla.on(next, sum, y+i)
				sum, next = next, sum
			}
			fmul.on(x+i, sum, w+i)
		}
	})
}

func conversions() {
	function("narrowNEON", "(halves []uint16, x []float32)", func() {
		sweep([]string{"halves", "x"}, func() {
			load(x, "R1")
			each(x, func(v, i vector) { fcvtn[i%2].on(y+i/2, v) })
			emit("VST1 [%v.S4, %v.S4], (R0)", y, y+1)
		})
	})
	for i, name := range []string{"widenF16NEON", "widenBF16NEON"} {
		function(name, "(dst []float32, data []byte)", func() {
			sweep([]string{"data", "dst"}, func() {
				widen(x, [][2]op{fcvtl, shll}[i], "R0")
				store(x, "R1")
			})
		})
	}
}
