package model

import (
	"github.com/lockstep/lockstep/internal/engine/cpu"
	"github.com/lockstep/lockstep/internal/fault"
	"github.com/lockstep/lockstep/internal/layout"
)

// mlpViews is a run of an MLP's inner dimensions.
type mlpViews struct {
	ups []*cpu.View // one, or the gate's and up's
	// biases go with ups. Activate finds its own place in a whole one; the others are cut to the run.
	biases [2][]float32
	down   *cpu.View
}

// views takes a padded run of the inner dimensions that the MLP holds.
func (w *mlp) views(inner layout.Span, hidden int, gated bool) mlpViews {
	v := mlpViews{down: w.down.Rows(first(hidden))}
	if w.gate == nil {
		if gated {
			inner = inner.Times(2)
		}
		v.ups, v.biases[0] = []*cpu.View{w.up.Rows(inner)}, w.upBias
		return v
	}
	v.ups = []*cpu.View{w.gate.Rows(inner), w.up.Rows(inner)}
	if w.upBias != nil {
		v.biases = [2][]float32{w.gateBias[inner.From:inner.To], w.upBias[inner.From:inner.To]}
	}
	return v
}

// mlpBlock is x += down(activate(up(norm(x)))), or the weighted sum of that over a token's experts.
func (m *Model) mlpBlock() error {
	l, v := &m.layers[m.layerIndex], &m.mode.layers[m.layerIndex]
	if err := m.group.Enter(m.number(), fault.MLP); err != nil {
		return err
	}
	if l.router != nil {
		m.mixExperts(&l.mlpNorm, v)
		return m.allReduce(fault.MLPAllReduce, &m.mode.expertSum, nil)
	}
	m.prepare(v.mlp.ups, source{rows: &m.x, norm: &l.mlpNorm, run: m.own()})
	m.activate(&v.mlp)
	m.contribute(&m.mode.mlpSum, v.mlp.down, &m.activated)
	return m.allReduce(fault.MLPAllReduce, &m.mode.mlpSum, l.downBias)
}

// activate turns the prepared inputs into the input of the down projection.
func (m *Model) activate(v *mlpViews) {
	tokens := m.source.run.Len()
	m.activated.Reset(v.down, tokens)
	if len(v.ups) == 1 {
		m.device.Activate(&m.activated, v.ups[0], &m.inputs[0], v.biases[0], m.spec.Config.GatedMLP)
		return
	}
	m.gateUp.reset(tokens, width(v.ups))
	m.multiply(m.gateUp.data, v.ups)
	m.apart = v
	m.loop.over(first(tokens), m.bodies.gate)
}

func (m *Model) gate(row, _ int) {
	both := m.gateUp.row(row)
	gate, up := both[:len(both)/2], both[len(both)/2:]
	if biases := m.apart.biases; biases[0] != nil {
		cpu.Add(gate, biases[0])
		cpu.Add(up, biases[1])
	}
	cpu.SwiGLU(gate, up)
	m.activated.Set(row, 0, gate)
}
