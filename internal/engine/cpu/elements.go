package cpu

import (
	"math"

	"github.com/lockstep/lockstep/internal/arch"
	"github.com/lockstep/lockstep/internal/engine/device"
)

// elementRun is how many values are changed at a time.
const elementRun = 1024

// elementOperations implements device.ElementOperations.
type elementOperations struct {
	runs  *rowLoop[elementCall]
	spare []float32
}

// elementCall applies a function to runs of whole blocks.
type elementCall struct {
	apply    func(x, y []float32, constant float32)
	x, y     []float32
	constant float32
}

func newElementOperations(pool *Pool) *elementOperations {
	return &elementOperations{runs: newRowLoop(pool, func(c *elementCall, run, _ int) {
		from, to := run*elementRun, min((run+1)*elementRun, len(c.x))
		c.apply(c.x[from:to], c.y[from:to], c.constant)
	})}
}

func (o *elementOperations) run(x, y device.Tensor, constant float32, apply func(x, y []float32, constant float32)) {
	o.runs.run(elementCall{apply, valuesOf(x), valuesOf(y), constant}, ceilDiv(x.Len(), elementRun), elementRun)
}

func (o *elementOperations) Clear(x device.Tensor) { clear(valuesOf(x)) }

func (o *elementOperations) Add(x, y device.Tensor) {
	o.run(x, y, 0, func(x, y []float32, _ float32) { active.add(x, y) })
}

func (o *elementOperations) Scale(x device.Tensor, factor float32) {
	o.run(x, x, factor, func(x, _ []float32, factor float32) { active.scale(x, x, factor) })
}

func (o *elementOperations) GeGLU(x, y device.Tensor) {
	o.run(x, y, 0, func(x, y []float32, _ float32) { applyGating(arch.GeGLU, x, y) })
}

// Cap computes limit·tanh(x/limit) as 2·limit/(1 + Exp(−2x/limit)) − limit.
func (o *elementOperations) Cap(x device.Tensor, limit float32) {
	o.spare = Resize(o.spare, x.Len())
	o.runs.run(elementCall{capValues, valuesOf(x), o.spare, limit}, ceilDiv(x.Len(), elementRun), elementRun)
}

func capValues(x, spare []float32, limit float32) {
	active.scale(spare, x, 2/limit)
	for i := range x {
		x[i] = 2 * limit
	}
	active.gate(x, spare)
	active.subtract(x, x, limit)
}

// applyGating sets whole blocks of a gate to their product with the up projection. It leaves arbitrary values in up.
func applyGating(gating arch.Gating, gate, up []float32) {
	switch gating {
	case arch.SwiGLU:
		active.swiglu(gate, up)
	case arch.GeGLU:
		active.gelu(gate)
		active.weigh(gate, gate, up, 1)
	case arch.ClampedSwiGLU:
		for i, g := range gate {
			u := up[i]
			if g > arch.ClampLimit {
				g = arch.ClampLimit
			}
			if abs(u) > arch.ClampLimit {
				u = float32(math.Copysign(arch.ClampLimit, float64(u)))
			}
			gate[i] = (u + 1) * g
			up[i] = g * arch.ClampedSlope
		}
		active.gate(gate, up)
	}
}
