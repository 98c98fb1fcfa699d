package deploy

import "github.com/lockstep/lockstep/internal/layout"

const (
	// DefaultSequenceCheckpoints is the most checkpoints along one sequence, as in llama-server.
	DefaultSequenceCheckpoints = 32
	// By default checkpoints take this much of a rank's memory, within these counts.
	defaultCheckpointBytes            = 4 << 30
	leastCheckpoints, mostCheckpoints = 8, 512
	// Where memory is short, slots get this part of it, as a divisor, before pages take more than they must.
	slotShare = 4
)

// StateBytes gives the memory of a rank's part of one slot for recurrent state. It is zero for a model that has none.
type StateBytes func(l layout.Layout, rank int) int64

// Room is how much a group keeps of each class of state. A slot holds a running sequence's recurrent state, or a checkpoint.
type Room struct{ Pages, Slots int }

// Within is as much of it as fits some memory, given the size of a page and of a slot. The memory must hold
// leastPages and one slot.
func (want Room) Within(bytes, page, slot int64, leastPages int) Room {
	if slot == 0 {
		return Room{int(min(int64(want.Pages), bytes/page)), want.Slots}
	}
	first := max(slot, min(int64(want.Slots)*slot, bytes/slotShare, bytes-int64(leastPages)*page)/slot*slot)
	pages := min(int64(want.Pages), (bytes-first)/page)
	return Room{int(pages), int(min(int64(want.Slots), (bytes-pages*page)/slot))}
}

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
