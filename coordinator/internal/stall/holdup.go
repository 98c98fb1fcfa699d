package stall

import (
	"time"

	"github.com/lockstep/lockstep/internal/fault"
	"github.com/lockstep/lockstep/internal/wire"
)

// A rank that stands still for this long is named in the ledgers of the requests that wait for it.
const shortestHoldup = 4 * wire.BeatInterval

// Holdup names a rank that has kept a step waiting, and says for how long. The rank is fault.NoRank if there is none.
// It need not become a stall. The ranks' own accounts cannot tell, since one that is paused in a collective seems to wait.
func Holdup(g *Group) (rank int, lasted time.Duration) {
	rank = fault.NoRank
	if g.Step == 0 {
		return rank, 0
	}
	due := later(g.SentAt, g.ResumedAt)
	for i, r := range g.Ranks {
		var still time.Duration
		if silentSince := later(r.HeardAt, due); g.NATSHeardAt.Sub(silentSince) >= shortestHoldup/2 {
			still = g.Now.Sub(silentSince)
		}
		if isComputing(&r.Beat) && g.idleFor(r, due) >= shortestHoldup {
			still = g.Now.Sub(later(r.ProgressAt, due))
		}
		if still >= shortestHoldup && still > lasted {
			rank, lasted = i, still
		}
	}
	return rank, lasted
}

func later(a, b time.Time) time.Time {
	if a.After(b) {
		return a
	}
	return b
}
