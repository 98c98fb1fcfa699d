package session

import (
	"cmp"
	"maps"
	"slices"

	"github.com/lockstep/lockstep/internal/arch"
	"github.com/lockstep/lockstep/internal/wire"
)

// Holdings knows what a rank's pages hold, so that a new coordinator can go on from them. A label stays until a step
// writes to its place, so it is true whichever coordinator has sent the steps since. The zero value knows nothing.
type Holdings struct {
	byPlace map[wire.Place]holding
	serial  uint64
}

type holding struct {
	key    [32]byte
	serial uint64
}

// Note must be given each step before any of it runs.
func (h *Holdings) Note(step *wire.Step) {
	for _, label := range step.Labels {
		if h.byPlace == nil {
			h.byPlace = map[wire.Place]holding{}
		}
		h.serial++
		h.byPlace[label.Place] = holding{label.Key, h.serial}
	}
	if len(h.byPlace) == 0 {
		return
	}
	for _, page := range step.Load {
		if !page.Draft {
			h.forget(wire.KVPage, page.Number)
			h.forget(wire.WindowPage, page.Window)
		}
	}
	for _, copied := range step.Copies {
		h.forget(wire.CheckpointSlot, copied.To)
	}
	for _, transfer := range step.Transfers {
		if transfer.IsLoad {
			h.forget(wire.CheckpointSlot, transfer.Checkpoint.Slot)
		}
	}
	for i := range step.Chunks {
		h.forgetWritten(&step.Chunks[i])
	}
}

func (h *Holdings) forgetWritten(c *wire.Chunk) {
	first := max(0, c.Start/arch.PageTokens)
	end := arch.PagesFor(c.Start + len(c.Tokens))
	for page := first; page < min(end, len(c.Pages)); page++ {
		h.forget(wire.KVPage, c.Pages[page])
	}
	for page := first; page < min(end, len(c.WindowPages)); page++ {
		h.forget(wire.WindowPage, c.WindowPages[page])
	}
	h.forget(wire.CheckpointSlot, c.State)
	for _, checkpoint := range c.Checkpoints {
		h.forget(wire.CheckpointSlot, checkpoint.Slot)
	}
}

func (h *Holdings) forget(class wire.Class, number int32) {
	delete(h.byPlace, wire.Place{Class: class, Number: number})
}

// Has reports whether a label is true.
func (h *Holdings) Has(label wire.Label) bool {
	held, ok := h.byPlace[label.Place]
	return ok && held.key == label.Key
}

// Labels lists them all, oldest first.
func (h *Holdings) Labels() (labels wire.Labels) {
	byAge := func(a, b wire.Place) int { return cmp.Compare(h.byPlace[a].serial, h.byPlace[b].serial) }
	for _, place := range slices.SortedFunc(maps.Keys(h.byPlace), byAge) {
		labels = append(labels, wire.Label{Place: place, Key: h.byPlace[place].key})
	}
	return labels
}
