package weights

import (
	"github.com/lockstep/lockstep/internal/arch"
	"github.com/lockstep/lockstep/internal/engine/device"
)

// Linear is a whole matrix with its bias, which is the zero Tensor if it has none.
type Linear struct {
	Weights device.Weights
	Bias    device.Tensor
}

// linear returns nil if the model has no matrix in this role.
func (b *builder) linear(role arch.Role) *Linear {
	c, outer := b.Config, arch.Tensor{}
	whole := c.Whole(as(outer, role))
	if whole.Rows.Len() == 0 {
		return nil
	}
	all := part{role, dense(whole.Rows)}
	l := &Linear{Weights: b.memory.Weights(allRows(b.matrix(outer, dense(whole.Cols), all), whole.Rows.Len()))}
	if c.Whole(arch.Tensor{Role: role, Bias: true}).Rows.Len() > 0 {
		l.Bias = b.bias(outer, all)
	}
	return l
}
