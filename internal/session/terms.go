package session

import (
	"time"

	"github.com/lockstep/lockstep/internal/wire"
)

// A term that has not been heard for this many ticks is forgotten. That is much longer than a lease, and it lets
// workers serve coordinators that have started counting again.
const termTicks = int(5 * time.Second / wire.BeatInterval)

// terms fences a coordinator that has lost its lease and does not know it.
type terms struct {
	highest      uint64
	ticksUnheard int
}

// admit notes the term of a frame, and reports whether the frame may be obeyed.
func (t *terms) admit(term uint64) bool {
	if term < t.highest {
		return false
	}
	*t = terms{highest: term}
	return true
}

func (t *terms) tick() {
	t.ticksUnheard++
	if t.ticksUnheard > termTicks {
		t.highest = 0
	}
}
