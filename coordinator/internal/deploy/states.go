package deploy

import "github.com/lockstep/lockstep/internal/layout"

const (
	// DefaultSequenceCheckpoints is the most checkpoints along one sequence, as in llama-server.
	DefaultSequenceCheckpoints = 32
	// By default checkpoints take this much of a rank's memory, within these counts.
	defaultCheckpointBytes            = 4 << 30
	leastCheckpoints, mostCheckpoints = 8, 512
)

// StateBytes gives the memory of a rank's part of one slot for recurrent state. It is zero for a model that has none.
type StateBytes func(l layout.Layout, rank int) int64

// Divide shares slots between running sequences and checkpoints. If there are too few, each kind is sure of half.
func (kv KV) Divide(slots int) (sequences, checkpoints int) {
	checkpoints = min(kv.Checkpoints, max(slots/2, slots-kv.Sequences))
	return min(kv.Sequences, slots-checkpoints), checkpoints
}

// wantedCheckpoints is their number on a host with memory to spare.
func (m Memory) wantedCheckpoints(largestSlot int64) int {
	switch {
	case m.SequenceCheckpoints < 0:
		return 0
	case m.CheckpointBytes > 0:
		return int(min(m.CheckpointBytes/largestSlot, 1<<20))
	}
	byDefault := min(max(defaultCheckpointBytes/largestSlot, leastCheckpoints), mostCheckpoints)
	return max(int(byDefault), m.SequenceCheckpoints)
}
