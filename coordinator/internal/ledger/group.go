package ledger

import (
	"time"

	"github.com/lockstep/lockstep/internal/report"
)

// A step of up to this many tokens takes about as long as reading the weights, which every step must do.
const smallStepTokens = 16

// queueLimits counts the causes for which a queue does not move.
const queueLimits = report.QueuePrefix - report.QueueSeqs + 1

// clocks are a group's running totals. A request's part of them is the difference between two readings, so a step
// costs nothing for the requests that only wait.
type clocks struct {
	// held is the time for which a rank stood still.
	held time.Duration
	// limited is the time for which each limit kept the queue from moving.
	limited [queueLimits]time.Duration
}

// group is what the time of one group's requests depends on.
type group struct {
	clocks clocks
	// limit has applied since limitSince, and that time is not in the clocks yet.
	limit      report.Cause
	limitSince time.Time
	queued     int

	// holder is the last rank that stood still. The clocks have its time up to heldUntil.
	holder    report.Holdup
	heldUntil time.Time
	// straggler is a rank that is steadily slow, and lag the share of each step that it adds.
	straggler report.Holdup
	lag       float64
	stages    int

	// inFlight is oldest first.
	inFlight []step
	// quickest is the time of the quickest small step. It is taken as what any step would cost a request that ran alone.
	quickest time.Duration
}

// step is a step in flight.
type step struct {
	sent    instant
	held    time.Duration
	isSmall bool
	// stays has each of its requests once.
	stays []*Stay
}

func (g *group) read(now time.Time) clocks {
	c := g.clocks
	if g.limit != report.NoCause {
		c.limited[g.limit-report.QueueSeqs] += max(0, now.Sub(g.limitSince))
	}
	return c
}

func (g *group) setLimit(limit report.Cause, now time.Time) {
	if limit != g.limit {
		g.clocks = g.read(now)
		g.limit = limit
		g.limitSince = now
	}
}

// noteStraggler takes a rank's compute time over the others', which is zero unless it is a straggler.
func (g *group) noteStraggler(rank report.Holdup, ratio float64) {
	rank.IsStraggler = true
	if ratio > 0 {
		// A step takes as long as its stages together, and would be shorter by what this rank has beyond the others.
		g.lag = (ratio - 1) / (ratio + float64(g.stages-1))
		g.straggler = rank
	} else if rank == g.straggler {
		g.lag = 0
	}
}

// ownPart is how much of a step's time a request would have spent if the step had held only its share of the tokens.
func (g *group) ownPart(took time.Duration, share float64) time.Duration {
	fixed := min(took, g.quickest)
	return fixed + scale(took-fixed, share)
}

func scale(d time.Duration, factor float64) time.Duration { return time.Duration(float64(d) * factor) }
