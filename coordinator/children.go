package coordinator

import (
	"context"
	"crypto/rand"
	"fmt"
	"slices"
	"time"

	"github.com/lockstep/lockstep/internal/host"
)

// A server that has never been ready gives up when one worker has failed this often.
const startAttempts = 3

// child is a place for one local worker, which is started again whenever it ends.
type child struct {
	slot      int
	seat      *seat              // nil for a spare
	id        string             // of the current process
	kill      context.CancelFunc // nil while there is none
	startedAt time.Time
	member    *member // nil until the process has joined
}

func (c *child) origin() string { return fmt.Sprintf("local worker %d", c.slot) }

// dismiss kills the process, which must not be given a rank in the moment before it ends.
func (c *child) dismiss() {
	if c.kill(); c.member != nil {
		c.member.Gone = "it was killed"
	}
}

func (l *loop) childWithID(id string) *child {
	if i := slices.IndexFunc(l.children, func(c *child) bool { return c.id == id && c.kill != nil }); i >= 0 {
		return l.children[i]
	}
	return nil
}

// planChildren makes the places, and says how the other workers join.
func (l *loop) planChildren() {
	seats := l.cfg.seats()
	for slot := range l.cfg.LocalWorkers {
		if l.children = append(l.children, &child{slot: slot}); slot < len(seats) {
			l.children[slot].seat = &seats[slot]
		}
	}
	awaited := l.cfg.workers() - l.cfg.LocalWorkers
	if awaited <= 0 && l.cfg.NATSListen == "" {
		return
	}
	command := l.bus.joinCommand
	if l.cfg.NATS.Token != "" {
		command = "LOCKSTEP_TOKEN=<the cluster's token> " + command
	} else if l.bus.cfg.Token != "" { // made up here, so there is no other way to learn it
		command = "LOCKSTEP_TOKEN=" + l.bus.cfg.Token + " " + command
	}
	if awaited <= 0 {
		l.log.Info("a spare worker can join with: " + command)
		return
	}
	l.log.Info(fmt.Sprintf("waiting for %s; start each with: %s", plural(awaited, "worker"), command))
	if l.bus.server != nil && isLoopback(l.bus.server.Addr().String()) {
		l.log.Info("only workers on this host can reach that address; for other hosts, start again with --nats-listen 0.0.0.0:4222 " +
			"(or LOCKSTEP_NATS_LISTEN=0.0.0.0:4222) and a LOCKSTEP_TOKEN of your choice, and run there: " +
			"LOCKSTEP_TOKEN=<that token> lockstep worker --nats nats://" + l.hostName + ":4222")
	}
}

// tendChildren starts those that are due, and kills one that does not join or has frozen outside a group.
func (l *loop) tendChildren() {
	for _, c := range l.children {
		failed := l.failures[c.origin()]
		switch {
		case c.kill == nil && !l.now.Before(failed.until):
			l.spawn(c)
		case c.kill == nil:
		case c.member == nil && l.now.Sub(c.startedAt) > l.joinTimeout(c),
			c.member != nil && c.member.assigned == nil && !c.member.isWitness() && l.isWedged(c.member):
			c.dismiss()
		}
	}
}

// joinTimeout grows with each failure, in case a start is slow for a good reason, such as a cold disk.
func (l *loop) joinTimeout(c *child) time.Duration {
	timeout := max(2*l.cfg.StallTimeout, l.cfg.RecoveryTimeout/3)
	if !l.served {
		timeout += l.cfg.RecoveryTimeout
	}
	return timeout + time.Duration(l.failures[c.origin()].failures)*l.cfg.StallTimeout/2
}

// isWedged reports a worker outside any group that is silent, or cannot leave its last epoch.
func (l *loop) isWedged(m *member) bool {
	return l.now.Sub(m.HeardAt) > l.cfg.StallTimeout && l.natsHeardAt.Sub(m.HeardAt) > l.cfg.StallTimeout && l.now.Sub(l.natsBrokeAt) > l.cfg.StallTimeout ||
		m.Beat.Epoch != 0 && m.HeardAt.Sub(m.ProgressAt) > l.cfg.StallTimeout && l.now.Sub(m.fencedAt) > l.cfg.StallTimeout
}

func (l *loop) spawn(c *child) {
	ctx, kill := context.WithCancel(l.life)
	*c = child{slot: c.slot, seat: c.seat, id: rand.Text(), kill: kill, startedAt: l.now}
	launcher, id, threads := l.cfg.launcher(l.bus.cfg, l.model), c.id, l.threadsFor(c.slot)
	l.helpers.Go(func() {
		defer kill()
		ending := launcher.Run(ctx, id, threads)
		l.post(func() { l.childEnded(c, ending) })
	})
}

// threadsFor divides the cores between the local workers that have ranks.
func (l *loop) threadsFor(slot int) int {
	if l.cfg.Threads > 0 {
		return l.cfg.Threads
	}
	cores, sharing := host.DefaultThreads(), min(l.cfg.LocalWorkers, l.cfg.workers())
	return max(1, (cores+sharing-1-slot%sharing)/sharing)
}

func (l *loop) childEnded(c *child, ending string) {
	m := c.member
	c.kill, c.member = nil, nil
	if m != nil {
		m.Gone = ending
	}
	// The end of a rank is a stall, and is dealt with as one.
	if m == nil || m.assigned == nil && !m.blamed {
		l.log.Warn("a local worker ended, and is started again", "worker", c.slot, "ending", ending)
		if l.backOff(c.origin(), 0).failures >= startAttempts && !l.served {
			role := "a spare"
			if c.seat != nil {
				role = fmt.Sprintf("for rank %d", c.seat.rank)
			}
			l.end(fmt.Errorf("%s, %s, failed to start %d times (%s): its own messages say why", c.origin(), role, startAttempts, ending))
		}
	}
	l.supervise()
}
