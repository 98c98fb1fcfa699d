package cluster

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/lockstep/lockstep/coordinator/internal/deploy"
	"github.com/lockstep/lockstep/internal/wire"
)

// A server gives up when one worker has failed to start this often: at once if it has never been ready,
// and else when that has gone on for the recovery timeout and no group is left.
const startAttempts = 3

// A GPU's self-test compiles every kernel, which can take this long before the driver has them in its cache.
const selfTestTime = 3 * time.Minute

type childState uint8

const (
	childDown childState = iota
	childStarting
	childJoined
	childKilled // Its process has not ended yet.
)

// child is a place for one local worker, which is started again whenever it ends.
type child struct {
	slot int
	// seat is nil for a spare.
	seat *deploy.Seat
	process
	failedStarts failedStarts
}

// process is a child's current one.
type process struct {
	state     childState
	id        string
	startedAt time.Time
	// inspectedAt is when it was last checked for being stopped.
	inspectedAt time.Time
	// member is nil until it has joined.
	member *member
	// refusal says why it was refused, if it was.
	refusal string
}

// failedStarts counts a child's processes that did not get as far as serving, since the last that did.
type failedStarts struct {
	count  int
	since  time.Time
	reason string
}

func (f *failedStarts) add(now time.Time, reason string) {
	if f.count == 0 {
		f.since = now
	}
	f.count++
	f.reason = reason
}

func (c *child) origin() string { return fmt.Sprintf("local worker %d", c.slot) }

func (c *child) join(m *member) {
	m.child = c
	m.origin = c.origin()
	if c.seat != nil {
		m.home = c.seat.Rank
	}
	c.member = m
	if c.state == childKilled {
		m.Gone = killed
		return
	}
	c.state = childJoined
}

// children is the local workers.
type children struct {
	*scope
	roster *roster
	slots  []*child
	// byID has those with a process.
	byID map[string]*child
	// gpuBytes has the most free memory that any of them has seen on each GPU.
	gpuBytes map[string]int64
}

func newChildren(s *scope, r *roster) children {
	all := children{scope: s, roster: r, byID: map[string]*child{}, gpuBytes: map[string]int64{}}
	seats := s.Topology.Seats()
	for slot := range s.Topology.LocalWorkers {
		c := &child{slot: slot}
		if slot < len(seats) {
			c.seat = &seats[slot]
		}
		all.slots = append(all.slots, c)
	}
	return all
}

// tend starts those that are due, and kills one that does not join or has frozen outside a group.
func (all *children) tend() {
	for _, c := range all.slots {
		switch {
		case c.state == childDown && !all.now.Awake.Before(all.roster.backoffs[c.origin()].until):
			all.start(c)
		case c.state == childStarting && all.now.Since(c.startedAt) > all.joinTimeout(c),
			c.state == childJoined && all.isWedged(c.member):
			all.kill(c)
		case c.state == childStarting && all.now.Since(c.startedAt) >= all.StallTimeout && all.now.Since(c.inspectedAt) >= orderRepeat:
			c.inspectedAt = all.now.Awake
			all.emit(InspectChild{c.id, c.slot})
		}
	}
}

// inspected kills a process that was stopped before it joined. One that is only slow gets the whole of joinTimeout.
func (all *children) inspected(e ChildInspected) {
	if c := all.byID[e.Worker]; c != nil && c.state == childStarting && e.IsStopped {
		all.kill(c)
	}
}

func (all *children) start(c *child) {
	c.process = process{state: childStarting, id: all.newSecret(), startedAt: all.now.Awake}
	all.byID[c.id] = c
	all.emit(StartChild{c.id, c.slot})
}

const killed = "it was killed"

// kill also keeps the process from being given a rank in the moment before it ends.
func (all *children) kill(c *child) {
	c.state = childKilled
	if c.member != nil {
		c.member.Gone = killed
	}
	all.emit(KillChild{c.slot})
}

// joinTimeout grows with each failure, in case a start is slow for a good reason, such as a cold disk.
func (all *children) joinTimeout(c *child) time.Duration {
	timeout := max(2*all.StallTimeout, all.RecoveryTimeout/3)
	if all.Topology.HasGPU(c.slot) {
		timeout += selfTestTime
	}
	if !all.hasServed {
		timeout += all.RecoveryTimeout
	}
	return timeout + time.Duration(all.roster.backoffs[c.origin()].failures)*all.StallTimeout/2
}

// isWedged reports a worker outside any group that is silent, or cannot leave its last epoch.
func (all *children) isWedged(m *member) bool {
	if m.assignment != nil || m.isBeingDumped() {
		return false
	}
	timeout := all.StallTimeout
	isSilent := all.link.heardAt.Sub(m.HeardAt) > timeout && all.now.Since(all.link.brokeAt) > timeout
	isStuck := m.Beat.Epoch != 0 && m.HeardAt.Sub(m.ProgressAt) > timeout && all.now.Since(m.fencedAt) > timeout
	return isSilent || isStuck
}

func (all *children) ended(e ChildEnded) {
	c := all.byID[e.Worker]
	delete(all.byID, e.Worker)
	last := c.process
	c.process = process{}
	if last.member != nil {
		last.member.Gone = e.Ending
		// The end of a rank is a stall, and is dealt with as one.
		if last.member.state == ranked || last.member.state == blamed || last.member.isLeaving() {
			return
		}
	} else if all.link.hasWorkedSince(last.startedAt, all.now) {
		// Without NATS no worker can join, and an outage of NATS is waited out.
		c.failedStarts.add(all.now.Awake, cmp.Or(last.refusal, e.Ending+"; its own messages say why"))
	}
	all.warn("a local worker ended, and is started again", "worker", c.slot, "ending", e.Ending)
	if all.roster.backOff(c.origin(), 0).failures < startAttempts || all.hasServed {
		return
	}
	role := "a spare"
	if c.seat != nil {
		role = fmt.Sprintf("for rank %d", c.seat.Rank)
	}
	all.emit(Exit{fmt.Errorf("%s, %s, failed to start %d times (%s): its own messages say why", c.origin(), role, startAttempts, e.Ending)})
}

// hopeless says why a local worker cannot be started any more, if one cannot.
func (all *children) hopeless() error {
	for _, c := range all.slots {
		if f := c.failedStarts; f.count >= startAttempts && all.now.Since(f.since) >= all.RecoveryTimeout {
			return fmt.Errorf("the server cannot recover: no group serves, and %s has failed to start %d times: %s", c.origin(), f.count, f.reason)
		}
	}
	return nil
}

// isExpected reports whether a local worker of a group is about to join.
func (all *children) isExpected(g *group) bool {
	return slices.ContainsFunc(all.slots, func(c *child) bool {
		if c.state == childDown || c.seat == nil || c.seat.Group != g.index {
			return false
		}
		if c.member == nil || c.member.state == welcomed {
			return all.now.Since(c.startedAt) < all.StallTimeout
		}
		return c.member.state == blamed || c.member.Gone != "" || c.member.Beat.Leaving
	})
}

// forgetFailedStarts gives every child a fresh count, because a group has just shown that the model can be loaded.
func (all *children) forgetFailedStarts() {
	for _, c := range all.slots {
		c.failedStarts = failedStarts{}
	}
}

// isStarting reports whether a local worker of a group has yet to join. A spare that is there sooner must not take its rank.
func (all *children) isStarting(g *group) bool {
	return slices.ContainsFunc(all.slots, func(c *child) bool {
		return c.seat != nil && c.seat.Group == g.index && (c.member == nil || c.member.state == welcomed)
	})
}

// withOwnShare gives a local worker on a GPU its even share of that GPU's memory. What it finds free itself depends
// on whether the others on that GPU have loaded yet.
func (all *children) withOwnShare(h *wire.Hello) *wire.Hello {
	c := all.byID[h.Worker]
	if c == nil || !all.Topology.HasGPU(c.slot) || all.Topology.Sharing(c.slot) == 1 {
		return h
	}
	device := all.Topology.Device(c.slot)
	all.gpuBytes[device] = max(all.gpuBytes[device], h.FreeBytes)
	shared := *h
	shared.FreeBytes = all.gpuBytes[device] / int64(all.Topology.Sharing(c.slot))
	return &shared
}
