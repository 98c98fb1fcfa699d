package cluster

import (
	"fmt"
	"time"

	"github.com/lockstep/lockstep/coordinator/internal/stall"
	"github.com/lockstep/lockstep/internal/fault"
	"github.com/lockstep/lockstep/internal/report"
)

// judge shows a group to stall.Judge, and acts on the verdict.
func (c *Cluster) judge(g *group) {
	if g.state != report.Loading && g.state != report.Ready {
		return
	}
	// Frames may have been lost in the break, so there is no point in waiting for them.
	if g.flight.Oldest != 0 && c.link.breaks != g.breaksWhenReady && !g.flight.SentAt.After(c.link.lostAt) {
		c.declareStall(g, natsDown(g, "the coordinator's connection to it broke"))
		return
	}
	view := stall.Group{
		Now: c.now.Awake, Timeout: c.StallTimeout, Epoch: g.epoch, FormedAt: g.formedAt, Layout: g.layout, Direct: g.direct,
		Step: g.flight.Oldest, SentAt: g.flight.DueSince(), NATSHeardAt: c.link.heardAt, NATSBrokeAt: c.link.brokeAt, ResumedAt: c.now.ResumedAt,
	}
	for _, m := range g.ranks {
		view.Ranks = append(view.Ranks, &m.Rank)
	}
	if rank, lasted := stall.Holdup(&view); rank != fault.NoRank {
		c.emit(HeldUp{g.holdup(rank, lasted)})
	}
	verdict := stall.Judge(&view)
	if verdict == nil {
		return
	}
	if verdict.Cause == fault.FrameLost && c.now.Since(c.link.brokeAt) < 2*c.StallTimeout {
		verdict = natsDown(g, "a frame was lost when it broke")
	}
	c.declareStall(g, verdict)
}

func natsDown(g *group, detail string) *fault.Error {
	return &fault.Error{Rank: fault.NoRank, Site: fault.Site{Step: g.flight.Oldest, Layer: fault.NoLayer}, Cause: fault.NATSDown, Detail: detail}
}

// declareStall fences the group, which re-forms only when the report has been completed.
func (c *Cluster) declareStall(g *group, verdict *fault.Error) {
	// While this process is paused, NATS drops its connections. What is lost with them is nobody's fault.
	isLostInTransit := verdict.Cause == fault.NATSDown || verdict.Cause == fault.FrameLost
	if isLostInTransit && c.link.sincePause(c.now) < 2*c.StallTimeout && c.now.Since(c.link.heardAt) < c.StallTimeout {
		c.warn("the coordinator was paused and frames were lost; the group starts over from its tokens", "group", g.index)
		g.fence(c.scope, GroupFenced{})
		return
	}
	// A worker that has said that it is leaving has not failed by doing so early.
	if verdict.Rank != fault.NoRank && g.ranks[verdict.Rank].Beat.Leaving {
		c.spares.dismiss(g)
		return
	}
	if verdict.Rank != fault.NoRank {
		g.culprit = g.ranks[verdict.Rank]
		verdict.Host = g.culprit.hello.Host
		verdict.PID = g.culprit.hello.PID
	}
	c.emit(c.startReport(g, verdict))
	g.fence(c.scope, GroupFenced{Cause: verdict})
	if g.culprit != nil {
		c.blame(g.culprit, verdict)
	}
}

// startReport writes down what is known here, which stands for any rank that does not answer.
func (c *Cluster) startReport(g *group, verdict *fault.Error) ExplainStall {
	s := &report.Stall{Time: c.now.Wall, Error: *verdict, Group: g.index, Epoch: g.epoch, Layout: g.layout.String()}
	workers := make([]string, len(g.ranks))
	for rank, m := range g.ranks {
		s.Ranks = append(s.Ranks, report.StallRank{
			Rank: rank, Host: m.hello.Host, PID: m.hello.PID, ClockOffset: m.clock.offset,
			HeardAt: report.At(c.now.Wall.Add(-c.now.Since(m.HeardAt))), Position: Position(&m.Beat, m.clock.offset),
		})
		if m.Gone == "" && (m != g.culprit || m.isAlive(c.now)) && verdict.Cause != fault.NATSDown {
			workers[rank] = m.hello.Worker
		}
	}
	return ExplainStall{s, workers}
}

func (c *Cluster) blame(m *member, verdict *fault.Error) {
	var served time.Duration
	if !m.readyAt.IsZero() {
		served = m.HeardAt.Sub(m.readyAt)
	}
	b := c.roster.backOff(m.origin, served)
	m.notBefore = b.until
	if verdict.Cause == fault.Refused && verdict.Step == 0 {
		c.refuse(&m.hello, verdict.Detail)
		if m.child != nil {
			m.child.failedStarts.add(c.now.Awake, verdict.Detail)
		}
	}
	// Other causes lie between the ranks, and every one of them keeps its process and its weights.
	switch verdict.Cause {
	case fault.Frozen, fault.Stuck, fault.Refused, fault.ProcessGone, fault.DeviceFailed:
		m.state = blamed
	}
	if !c.hasServed && b.failures >= startAttempts && (m.child != nil || verdict.Phase == fault.Link) {
		c.emit(Exit{fmt.Errorf("the model did not start in %d attempts: %w", startAttempts, verdict)})
	}
}

// explained lets a group re-form. The culprit is dismissed only now, since it may have had stacks to give.
// A child is replaced, and any other worker is a spare once it is idle again.
func (c *Cluster) explained(s *report.Stall) {
	g := c.groups[s.Group]
	if m := g.culprit; m != nil && m.state == blamed {
		m.group = nil
		if m.child != nil && m.child.member == m {
			c.children.kill(m.child)
		}
	}
	g.culprit = nil
	g.lastFault = &s.Error
	g.setState(report.Waiting, c.now)
	c.isDue = true
}
