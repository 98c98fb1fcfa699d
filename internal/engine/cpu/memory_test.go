package cpu

import (
	"testing"

	"github.com/lockstep/lockstep/internal/arch"
	"github.com/lockstep/lockstep/internal/layout"
)

// A model allocates what package arch counts, so a matrix that took more would run off the end of its arena.
func TestAMatrixTakesTheBytesThatArchCounts(t *testing.T) {
	for _, dtype := range append(arch.DTypes(), arch.FP8) {
		for _, rows := range []int{0, 1, 32, 70, 288} {
			for _, cols := range []layout.Span{{}, {To: 50}, {To: 256}, {From: 96, To: 320}, {From: 224, To: 1000}} {
				if got, want := ShardBytes(FormOf(dtype), rows, cols), arch.MatrixBytes(dtype, rows, cols); got != want {
					t.Errorf("%d rows of columns %v in %s take %d bytes, and arch counts %d", rows, cols, dtype, got, want)
				}
			}
		}
	}
}
