package weights

import (
	"github.com/lockstep/lockstep/internal/arch"
	"github.com/lockstep/lockstep/internal/engine/device"
	"github.com/lockstep/lockstep/internal/layout"
)

// LayerInputs makes the input of each of a stage's layers, side by side. Every rank of the stage holds all of it.
type LayerInputs struct {
	Embedding  device.Matrix
	Projection device.Weights
	Norm       *device.Norm
}

// LayerInput adds one layer's input to the stream.
type LayerInput struct {
	Gate, Output device.Weights
	PostNorm     *device.Norm
}

func buildLayerInputs(b *builder, layers layout.Span) *LayerInputs {
	var outer arch.Tensor
	c := b.Config
	inputs := layers.Times(c.LayerInput)
	projection := b.matrix(outer, dense(first(c.Hidden)), part{arch.InputProjection, dense(inputs)})
	return &LayerInputs{
		Embedding:  b.matrix(outer, dense(inputs), part{arch.InputEmbedding, dense(first(c.Vocab))}),
		Projection: b.memory.Weights(allRows(projection, inputs.Len())),
		Norm:       b.norm(outer, arch.InputNorm),
	}
}

func buildLayerInput(b *builder, at arch.Tensor) *LayerInput {
	whole := func(role arch.Role, rows, cols int) device.Weights {
		return b.memory.Weights(allRows(b.matrix(at, dense(first(cols)), part{role, dense(first(rows))}), rows))
	}
	c := b.Config
	return &LayerInput{
		Gate:     whole(arch.InputGate, c.LayerInput, c.Hidden),
		Output:   whole(arch.InputOutput, c.Hidden, c.LayerInput),
		PostNorm: b.norm(at, arch.InputPostNorm),
	}
}
