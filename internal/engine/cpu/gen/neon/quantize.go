package main

import "github.com/lockstep/lockstep/internal/engine/cpu/gen/form"

// A block of activations is in x and y, half in each.
const (
	largest, spare, other   vector = 8, 9, 10
	limit, tiny, octetShare vector = 16, 17, 18
)

func quantize(name string, bounded bool) {
	function(name+"NEON", "(dst []byte, stride int, x []float32, offset int32)", func() {
		for i, name := range []string{"dst_base", "stride", "x_base", "x_len"} {
			emit("MOVD %s, R%d", arguments[name], i)
		}
		emit("MOVW %s, R4", arguments["offset"])
		splat(limit, float(127))
		splat(tiny, float(0x1p-100))
		splat(octetShare, float(form.OctetShare))
		while("R3", block, func() {
			emit("VLD1.P 64(R2), %s", list(x))
			emit("VLD1.P 64(R2), %s", list(y))
			zero(largest, 0)
			for v := range vector(8) {
				raise(v)
			}
			if bounded {
				bound()
			}
			umaxv.on(largest, largest)
			emit("FDIVS F16, F8, F9")
			emit("FMOVS F9, record_scale(R0)")
			emit("FMAXS F17, F8")
			emit("FDIVS F8, F16, F8")
			for v := range vector(8) {
				fmulFirst.on(v, v, largest)
				fcvtns.on(v, v)
			}
			recordSums()
			for v := range vector(4) {
				emit("VUZP1 %v.H8, %v.H8, %v.H8", 2*v+1, 2*v, v)
			}
			for v := range vector(2) {
				emit("VUZP1 %v.B16, %v.B16, %v.B16", 2*v+1, 2*v, v)
			}
			emit("VST1 [V0.B16, V1.B16], (R0)")
			emit("ADD R1, R0")
		})
	})
}

// raise makes largest at least the magnitudes in v.
func raise(v vector) {
	fabs.on(spare, v)
	umax.on(largest, largest, spare)
}

// bound raises largest as package cpu's boundedMagnitude does.
func bound() {
	for v := vector(0); v < 8; v += 2 {
		faddp.on(other, v, v+1)
		raise(other)
	}
	for _, half := range []quad{x, y} {
		each(w, func(v, i vector) { fabs.on(v, half+i) })
		fadd.on(w, w, w+2)
		fadd.on(w+1, w+1, w+3)
		fadd.on(w, w, w+1)
		faddp.on(w, w, w)
		fmul.on(w, w, octetShare)
		raise(w)
	}
}

// recordSums writes the starts and the total of the rounded values. The scale is in F9.
func recordSums() {
	for i, half := range []quad{x, y} {
		zero(w, 0)
		each(half, func(v, _ vector) { emit("VADD %v.S4, %v.S4, %[2]v.S4", v, w) })
		addv.on(w, w)
		emit("VMOV %v.S[0], R%d", w, 5+i)
		emit("MNEGW R4, R%d, R7", 5+i)
		emit("MOVW R7, (record_halfStarts+%d)(R0)", 4*i)
	}
	emit("ADDW R6, R5")
	emit("MNEGW R4, R5, R7")
	emit("MOVW R7, record_start(R0)")
	emit("SCVTFWS R5, F10")
	emit("FMULS F9, F10")
	emit("FMOVS F10, record_total(R0)")
}
