package served

import (
	"context"
	"fmt"

	"github.com/lockstep/lockstep/internal/wire"
)

// WeightsSender returns the function that answers workers which have no copy of the weights. It is for one goroutine,
// and each reply is valid until the next call.
func (m *Model) WeightsSender(ctx context.Context) func(*wire.WeightsRequest) wire.Weights {
	var buffer []byte
	return func(r *wire.WeightsRequest) wire.Weights {
		source := m.Source(r.Digest)
		if source == nil {
			return wire.Weights{Err: fmt.Sprintf("it serves the weights %.12s, not %.12s", m.Digest, r.Digest)}
		}
		if rows, cols := r.Region.Rows.Len(), r.Region.Cols.Len(); rows > 0 && cols > wire.MaxDataBytes/8/rows {
			return wire.Weights{Err: fmt.Sprintf("%d × %d elements are too many for one frame", rows, cols)}
		}
		dtype, data, err := source.Read(ctx, r.Region, buffer)
		if err != nil {
			return wire.Weights{Err: err.Error()}
		}
		buffer = data
		return wire.Weights{DType: dtype, Data: data, SHA256: wire.WeightsSum(dtype, data)}
	}
}
