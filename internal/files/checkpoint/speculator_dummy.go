package checkpoint

import (
	"context"
	"encoding/binary"
	"hash/crc32"
	"math/rand/v2"
	"slices"

	"github.com/lockstep/lockstep/internal/arch"
)

// DummySpeculator is a Source of seeded random weights. Its drafts cost what real ones do, and are hardly ever right.
func DummySpeculator() Source { return dummySpeculator{} }

type dummySpeculator struct{}

func (dummySpeculator) Read(ctx context.Context, region arch.Region, buf []byte) (arch.DType, []byte, error) {
	// Four BF16 values with random signs and fractions, each from 1/128 to 1/64 in size.
	const signsAndFractions, exponents = 0x807f_807f_807f_807f, 0x3c00_3c00_3c00_3c00
	random := rand.NewPCG(uint64(crc32.ChecksumIEEE([]byte(region.Tensor.Role))), uint64(region.Rows.From))
	size := 2 * region.Rows.Len() * region.Cols.Len()
	for buf = slices.Grow(buf[:0], size+8); len(buf) < size; {
		buf = binary.LittleEndian.AppendUint64(buf, random.Uint64()&signsAndFractions|exponents)
	}
	return arch.BF16, buf[:size], ctx.Err()
}
