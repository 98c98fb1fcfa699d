package ledger

import (
	"sync"
	"time"

	"github.com/lockstep/lockstep/coordinator/internal/stall"
)

// The step loop turns at least every stall.IdleTick, so a gap of this length means that the process did not run.
const shortestPause = stall.IdleTick + 2*stall.Tick

// instant is a time, and how long the coordinator had been paused in all by then.
type instant struct {
	at     time.Time
	paused time.Duration
}

// pauses finds the coordinator's pauses in the gaps between the turns of its loop. It is safe for concurrent use.
type pauses struct {
	mu       sync.Mutex
	lastTurn instant
	// These are the turns before and after the last pause.
	pausedAt, resumedAt time.Time
}

// read also counts a pause that the loop has not noticed yet, since another goroutine may wake first.
func (p *pauses) read(now time.Time) instant {
	p.mu.Lock()
	last := p.lastTurn
	p.mu.Unlock()
	if gap := now.Sub(last.at); gap >= shortestPause && !last.at.IsZero() {
		return instant{now, last.paused + gap - stall.Tick/2}
	}
	return instant{now, last.paused}
}

// turn is for the loop alone.
func (p *pauses) turn(now time.Time) instant {
	turn := p.read(now)
	p.mu.Lock()
	defer p.mu.Unlock()
	if turn.paused > p.lastTurn.paused {
		p.pausedAt = p.lastTurn.at
		p.resumedAt = now
	}
	p.lastTurn = turn
	return turn
}

// justEnded is the time since the beginning of a pause that has only just ended, and else zero.
func (p *pauses) justEnded(now time.Time) time.Duration {
	p.mu.Lock()
	defer p.mu.Unlock()
	switch gap := now.Sub(p.lastTurn.at); {
	case p.lastTurn.at.IsZero():
	case gap >= shortestPause:
		return gap
	case now.Sub(p.resumedAt) < shortestPause:
		return now.Sub(p.pausedAt)
	}
	return 0
}
