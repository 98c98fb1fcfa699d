package coordinator

import (
	"fmt"
	"os"
	"sync/atomic"
	"time"

	"github.com/lockstep/lockstep/coordinator/internal/awake"
	"github.com/lockstep/lockstep/coordinator/internal/request"
	"github.com/lockstep/lockstep/internal/fault"
	"github.com/lockstep/lockstep/internal/host"
	"github.com/lockstep/lockstep/internal/report"
)

// watchdog reports a step loop that stops turning, and has requests refused meanwhile. Nothing can recover
// such a loop, so after the recovery timeout it ends the server, which fails every stream.
type watchdog struct {
	stallTimeout, recoveryTimeout time.Duration
	// uptime also serves the deadlines of clients, and is kept going from here.
	uptime *awake.Clock
	// stuck is nil while the loop turns.
	stuck atomic.Pointer[request.Unavailable]
}

func (d *watchdog) watch(l *loop) {
	turns, turnedAt := l.turns.Load(), d.uptime.Now()
	for {
		select {
		case <-l.world.bus.NextPulse():
		case <-l.life.Done():
			return
		}
		now := d.uptime.Now()
		switch still := now.Sub(turnedAt); {
		case l.turns.Load() != turns:
			turns, turnedAt = l.turns.Load(), now
			d.stuck.Store(nil)
		case still >= d.stallTimeout && d.stuck.Load() == nil:
			d.report(l.world, still)
		case still >= d.stallTimeout+d.recoveryTimeout:
			l.world.end(d.stuck.Load().Err)
		}
	}
}

func (d *watchdog) report(w *world, still time.Duration) {
	s := &report.Stall{Time: time.Now(), Stacks: host.Stacks(), Error: fault.Error{
		Rank: fault.NoRank, Host: host.Name(), PID: os.Getpid(), Site: fault.Site{Layer: fault.NoLayer},
		Cause: fault.LoopStuck, Detail: fmt.Sprintf("for %.1f s", still.Seconds()),
	}}
	w.observer.AddStall(s)
	d.stuck.Store(request.RetryLater(&s.Error))
	w.helpers.Go(func() { w.observer.SaveStall(s) })
}
