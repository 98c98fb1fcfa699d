package rank

import (
	"testing"

	"github.com/lockstep/lockstep/internal/wire"
)

func TestBacklogHoldsManySmallStepsAndFewLargeOnes(t *testing.T) {
	for partBytes, want := range map[int]int{1 << 10: 1024, 128 << 10: 64, 32 << 20: 4} {
		b, part := newBacklog(), make([]byte, partBytes)
		// The second round shows that what was taken no longer counts.
		for range 2 {
			added := 0
			for ; b.hasRoom(); added++ {
				b.add(&wire.Saved{Step: uint64(added), Parts: []wire.Bulk{part, part}})
			}
			if added != want {
				t.Fatalf("it took %d steps with two parts of %d bytes, want %d", added, partBytes, want)
			}
			for frame := range b.take {
				if frame.Step == uint64(added-1) {
					break
				}
			}
		}
	}
}
