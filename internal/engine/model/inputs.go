package model

import (
	"math"

	"github.com/lockstep/lockstep/internal/engine/device"
	"github.com/lockstep/lockstep/internal/engine/weights"
)

// layerInputs is (norm(project(embedded)/√hidden) + embed(token)·√size)/√2, for each of the stage's layers.
func layerInputs(s *step, w *weights.LayerInputs, embedded device.Tensor, hidden int) device.Tensor {
	size, own := w.Norm.Size, s.all.own
	projected := s.multiply(w.Projection, s.dev.Prepare(embedded, nil, w.Projection))
	s.dev.Scale(projected, float32(1/math.Sqrt(float64(hidden))))
	inputs := s.stream.Tensor(projected.Rows(), projected.Width())
	s.dev.Embed(inputs, w.Embedding, s.tokens[own.From:own.To])
	s.dev.Scale(inputs, float32(math.Sqrt(float64(size))))
	inputs = inputs.Reshape(size)
	s.addNorm(inputs, projected.Reshape(size), w.Norm)
	s.dev.Scale(inputs, 1/math.Sqrt2)
	return inputs
}

// addInput is x += norm(output(GELU(gate(x))·input)). Every rank that has a row computes all of it, so none waits.
func (l *layer) addInput(s *step, x, inputs device.Tensor) {
	stage := s.mode.layers
	s.picks = s.picks[:0]
	for i := range int32(x.Rows()) {
		row := i
		if l.wantedOut {
			row = s.ownWanted[i]
		}
		s.picks = append(s.picks, row*int32(len(stage))+int32(l.number-stage[0].number))
	}
	input := s.scratch.Tensor(x.Rows(), inputs.Width())
	s.dev.Gather(input, inputs, s.picks)
	gate := s.multiply(l.input.Gate, s.dev.Prepare(x, nil, l.input.Gate))
	s.dev.GeGLU(gate, input)
	s.addNorm(x, s.multiply(l.input.Output, s.dev.Prepare(gate, nil, l.input.Output)), l.input.PostNorm)
}
