package weights

import (
	"github.com/lockstep/lockstep/internal/arch"
	"github.com/lockstep/lockstep/internal/engine/device"
)

// Fusion is the weights with which an MTP head joins a token and a state.
type Fusion struct {
	TokenNorm, StateNorm *device.Norm
	Projection           device.Weights
}

func (b *builder) fusion() *Fusion {
	var outer arch.Tensor
	hidden := b.Config.Hidden
	halves := axis{run: first(2 * hidden), group: hidden, interval: arch.Padded(hidden)}
	projection := b.matrix(outer, halves, part{arch.Fusion, dense(first(hidden))})
	return &Fusion{
		TokenNorm:  b.norm(outer, arch.TokenNorm),
		StateNorm:  b.norm(outer, arch.StateNorm),
		Projection: b.memory.Weights(allRows(projection, hidden)),
	}
}
