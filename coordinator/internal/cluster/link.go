package cluster

import (
	"time"

	"github.com/lockstep/lockstep/coordinator/internal/stall"
	"github.com/lockstep/lockstep/internal/wire"
)

// link is what is known of NATS.
type link struct {
	// heardAt is when a pulse last came back, and brokeAt when NATS last broke or came back from a silence.
	heardAt, brokeAt time.Time
	// backAt is when the first pulse came back after a long pause of this process.
	backAt time.Time
	// breaks counts the losses of a connection, and lostAt is when the last became known.
	breaks uint64
	lostAt time.Time
}

func (l *link) isSilent(now stall.Moment) bool { return now.Since(l.heardAt) > 3*wire.PulseInterval }

func (l *link) hasWorkedSince(t time.Time, now stall.Moment) bool {
	return l.brokeAt.Before(t) && !l.isSilent(now)
}

// echo notes that NATS delivers. After a silence or a pause of this process, workers get a moment to find it again.
func (l *link) echo(now stall.Moment) {
	wasPaused := now.PausedAt.After(l.heardAt)
	if wasPaused {
		l.backAt = now.Awake
	}
	if wasPaused || l.isSilent(now) {
		l.brokeAt = now.Awake
	}
	l.heardAt = now.Awake
}

// sincePause counts from the end of this process's last long pause, or from the first echo after it.
func (l *link) sincePause(now stall.Moment) time.Duration {
	return min(now.Since(now.PausedAt), now.Since(l.backAt))
}
