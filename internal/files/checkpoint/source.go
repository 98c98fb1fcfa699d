// Package checkpoint reads model files. File formats and architectures' own tensor names end here.
package checkpoint

import (
	"context"

	"github.com/lockstep/lockstep/internal/arch"
)

// Source gives a rank its share of the weights, from files, from a seed or over the network.
type Source interface {
	// Read returns, for each row of the region, the whole little-endian blocks of the stored type that cover its columns.
	// It reuses buf where that is large enough, and is safe for concurrent use.
	Read(ctx context.Context, region arch.Region, buf []byte) (arch.DType, []byte, error)
}

// regionBuffer sizes buf for the region's blocks, reusing its memory where it can.
func regionBuffer(r arch.Region, buf []byte, dtype arch.DType) []byte {
	n := r.Rows.Len() * dtype.RowBytes(r.Cols)
	if cap(buf) < n {
		return make([]byte, n)
	}
	return buf[:n]
}
