package cluster

import (
	"cmp"
	"fmt"
	"net"

	"github.com/lockstep/lockstep/internal/report"
	"github.com/lockstep/lockstep/internal/wire"
)

func (c *Cluster) greet(e Hello) {
	h := c.children.withOwnShare(e.Hello)
	objection := c.gate.objection(h)
	c.emit(SendWelcome{e.Reply, wire.Welcome{Session: c.Session, Refusal: objection, Term: c.Term, HandsOver: true}})
	c.isDue = true
	switch known := c.roster.byID[h.Worker]; {
	case objection != "":
		c.refuse(h, objection)
	case known == nil:
		c.admit(h)
	case known.state != welcomed:
		c.welcomeBack(known)
	}
}

// welcomeBack takes a worker that has given up on a coordinator that was paused, and so on its epoch.
// It may have served another meanwhile.
func (c *Cluster) welcomeBack(m *member) {
	m.pagesOf, m.calledAt = 0, c.now
	switch {
	case m.hasTakenUpRank():
		m.group.fence(c.scope, GroupFenced{})
	case m.isInAssignedEpoch():
		m.release(c.now.Awake)
	}
}

func (c *Cluster) refuse(h *wire.Hello, reason string) {
	c.gate.refuse(h, reason)
	local := c.children.byID[h.Worker]
	if local == nil {
		return
	}
	local.refusal = reason
	if !c.hasServed {
		c.emit(Exit{fmt.Errorf("a local worker cannot serve: %s", reason)})
	}
}

func (c *Cluster) admit(h *wire.Hello) {
	m := newMember(h, c.now.Awake)
	if local := c.children.byID[h.Worker]; local != nil {
		local.join(m)
		if seat := local.seat; seat != nil && !c.groups[seat.Group].isWhole() {
			m.group = c.groups[seat.Group]
		}
	} else {
		linkHost, _, _ := net.SplitHostPort(h.LinkAddress)
		m.origin = h.Host + " " + linkHost
		c.info("a worker joined", "host", h.Host, "pid", h.PID, "device", cmp.Or(h.Device, "cpu"), "cpu", h.CPU, "isa", h.ISA, "threads", h.Threads)
	}
	m.calledAt = c.now
	c.heirs.seat(m)
	c.roster.add(m)
	c.emit(RecoveryProgressed{})
}

// hear takes a heartbeat.
func (c *Cluster) hear(beat *wire.Beat) {
	m := c.roster.byID[beat.Worker]
	if m == nil {
		if wire.ValidWorkerID(beat.Worker) {
			c.heirs.hear(beat.Worker)
			c.order(beat.Worker, wire.Order{Rejoin: true, Answers: beat.SentAt})
		}
		return
	}
	if m.isOutdated(beat) {
		return
	}
	c.callIfAstray(m, beat)
	if beat.Epoch != m.Beat.Epoch || beat.Ready != m.Beat.Ready || beat.Leaving != m.Beat.Leaving || beat.Trouble != nil && m.Beat.Trouble == nil {
		c.isDue = true
	}
	isLoading := !beat.Ready && beat.Progress != m.Beat.Progress
	m.clock.update(beat, report.At(c.now.Wall))
	m.Hear(beat, c.now.Awake)
	if m.state == welcomed {
		m.state = free
		c.isDue = true
	}
	if m.state == blamed && beat.Epoch == 0 && !m.isBeingDumped() {
		m.state = free
	}
	if m.isInAssignedEpoch() && beat.Ready {
		m.hasLoaded(beat)
	}
	if !m.hasTakenUpRank() {
		c.isDue = c.isDue || m.state == rehearsing
		return
	}
	if isLoading {
		c.emit(RecoveryProgressed{})
	}
	for _, step := range beat.Steps {
		c.account(m, step)
	}
}

// callIfAstray has a worker join again that has heard no pulse since it was admitted. One of the first release knows
// no terms, so it may have taken the last leader's welcome instead of this one's.
func (c *Cluster) callIfAstray(m *member, beat *wire.Beat) {
	hasHeard := beat.PulseSentAt >= report.At(m.calledAt.Wall)
	hasHadTime := min(c.now.Since(m.calledAt.Awake), c.now.Since(c.link.brokeAt)) > 3*wire.PulseInterval && !c.link.isSilent(c.now)
	if c.Term > 0 && !hasHeard && hasHadTime {
		m.calledAt = c.now
		c.order(m.hello.Worker, wire.Order{Rejoin: true, Answers: beat.SentAt})
	}
}

func (c *Cluster) account(m *member, step report.RankStep) {
	g := m.group
	step.Rank = m.assignment.Rank
	c.emit(StepAccounted{g.index, step.Less(m.clock.offset), g.holdup(step.Rank, 0), g.stragglers.Ratio(step.Rank)})
	if g.stragglers.Observe(step) {
		c.warn(fmt.Sprintf("rank %d on host %s is a straggler: it computes %.1f times as long as the others; give it less with --tensor-split",
			step.Rank, m.hello.Host, g.stragglers.Ratio(step.Rank)), "group", g.index)
	}
}
