package cluster

import (
	"slices"
	"time"

	"github.com/lockstep/lockstep/coordinator/internal/stall"
	"github.com/lockstep/lockstep/internal/fault"
	"github.com/lockstep/lockstep/internal/host"
	"github.com/lockstep/lockstep/internal/layout"
	"github.com/lockstep/lockstep/internal/report"
	"github.com/lockstep/lockstep/internal/session"
	"github.com/lockstep/lockstep/internal/wire"
)

const (
	// A group waits this long for workers that may be about to join, before it splits over those that it has.
	shrinkAfter = 200 * time.Millisecond
	// Workers take up to this long to find NATS again.
	reconnectTime = time.Second
)

// regroup forms the groups that can be formed. A group that is down gets spares before one that is only short.
func (c *Cluster) regroup() {
	idle := c.roster.idle()
	for _, g := range c.groups {
		switch g.state {
		case report.Waiting:
			if !g.hasServed && c.children.isStarting(g) || c.heirs.isAwaited(g) || g.isPlanned && c.awaitsOwn(g) {
				continue
			}
			shape, ranks := c.seating.choose(g, g.candidates(idle))
			if ranks != nil && (len(ranks) == g.full.Ranks() || c.mayShrink(g)) {
				c.form(g, shape, ranks)
			}
		case report.Loading:
			c.open(g)
		}
	}
	for _, g := range c.groups {
		if g.state == report.Ready && !g.isWhole() && !c.children.isExpected(g) {
			c.grow(g, g.candidates(idle))
		}
	}
}

// mayShrink reports whether a group should stop waiting for its full number of ranks.
func (c *Cluster) mayShrink(g *group) bool {
	waited := c.now.Since(g.changedAt)
	isSettled := waited >= shrinkAfter && c.now.Since(c.link.brokeAt) >= reconnectTime
	awaitsSpare := waited < c.StallTimeout && slices.ContainsFunc(c.roster.members, func(m *member) bool { return m.isEndingRehearsal(c.now) })
	return g.hasServed && isSettled && !awaitsSpare && !c.awaitsOwn(g) && !c.children.isExpected(g)
}

// awaitsOwn reports whether a worker that is kept for a group is about to be free.
func (c *Cluster) awaitsOwn(g *group) bool {
	isBusy := func(m *member) bool {
		return m.group == g && (m.Beat.Epoch != 0 || m.state == welcomed) && m.isAlive(c.now) && !m.isLeaving()
	}
	return c.now.Since(g.changedAt) < c.StallTimeout && slices.ContainsFunc(c.roster.members, isBusy)
}

// grow ends the epoch of a group that is short of ranks, if it can have more in the next.
func (c *Cluster) grow(g *group, candidates []*member) {
	shape, ranks := c.seating.choose(g, slices.Concat(slices.DeleteFunc(slices.Clone(g.ranks), (*member).isLeaving), candidates))
	if len(ranks) <= len(g.ranks) {
		return
	}
	c.info("growing back", "group", g.index, "layout", shape.String())
	for _, m := range ranks {
		m.group = g
	}
	g.fence(c.scope, GroupFenced{})
}

// form starts an epoch. The orders that say so go out with the next repeatOrders.
func (c *Cluster) form(g *group, shape layout.Layout, ranks []*member) {
	outcome, err := g.breaker.Allow()
	if err != nil {
		return
	}
	g.outcome = outcome
	room := c.seating.shared(shape, ranks)
	g.formation = formation{
		epoch: c.newEpoch(), keepsPagesOf: ranks[0].pagesOf, formedAt: c.now.Awake, layout: shape, ranks: ranks,
		pages: room.Pages, windowPages: room.WindowPages, stragglers: stall.NewStragglers(len(ranks)),
	}
	g.states, g.checkpoints = c.KV.Divide(room.Slots)
	g.setState(report.Loading, c.now)
	// Workers that were kept for the group and are not needed become spares for all.
	for _, m := range c.roster.members {
		if m.group == g && g.isWhole() {
			m.group = nil
		}
	}
	addresses, secret := c.linkAddresses(ranks), []byte(c.newSecret())
	mayShareMemory := c.mayShareMemory(ranks)
	for rank, m := range ranks {
		own := c.seating.assignment(m, shape, rank, room.WindowPages > 0)
		own.Epoch, own.FirstStep = g.epoch, g.flight.Last+1
		own.LinkAddresses, own.LinkSecret = addresses, secret
		own.MayShareMemory = mayShareMemory
		own.WantsLabels = c.Term > 0
		if m.pagesOf != g.keepsPagesOf || m.share != shareOf(own) {
			g.keepsPagesOf = 0
		}
		m.assign(ranked, own, c.now.Awake)
		m.group = g
		if g.isWhole() {
			m.home = rank
		}
	}
}

// linkAddresses is empty where collectives are to go over NATS. Direct links are not encrypted,
// so between hosts they are not chosen over a NATS that is.
func (c *Cluster) linkAddresses(ranks []*member) (addresses []string) {
	for _, m := range ranks {
		addresses = append(addresses, m.hello.LinkAddress)
	}
	leavesHost := slices.ContainsFunc(addresses, func(address string) bool { return !host.IsLoopback(address) })
	if len(ranks) == 1 || c.Collectives == CollectivesNATS || c.Collectives == CollectivesAuto && c.IsNATSEncrypted && leavesHost {
		return nil
	}
	return addresses
}

// mayShareMemory is empty unless the way of exchanging is left open, because "direct" promises TCP.
func (c *Cluster) mayShareMemory(ranks []*member) (may []bool) {
	if c.Collectives != CollectivesAuto {
		return nil
	}
	for _, m := range ranks {
		may = append(may, slices.Contains(m.hello.Capabilities, wire.SharedMemory))
	}
	return may
}

// open starts serving once every rank is ready. The coordinator picks one kind of collective for all.
func (c *Cluster) open(g *group) {
	if slices.ContainsFunc(g.ranks, func(m *member) bool { return !m.hasTakenUpRank() || !m.Beat.Ready }) {
		return
	}
	g.direct = len(g.ranks[0].assignment.LinkAddresses) > 0
	// The later of two ranks is the one that could not be reached.
	for rank, m := range slices.Backward(g.ranks) {
		failure := m.Beat.LinkFailure
		if failure != "" && c.Collectives == CollectivesDirect {
			c.declareStall(g, &fault.Error{
				Rank: rank, Site: fault.Site{Layer: fault.NoLayer, Phase: fault.Link}, Cause: fault.LinkLost,
				Detail: failure + "; open the port of --link-listen, or use --collectives auto",
			})
			return
		}
		if failure != "" && g.direct {
			g.direct = false
			c.warn("collectives go over NATS", "group", g.index, "reason", failure)
		}
	}
	for _, m := range g.ranks {
		m.readyAt = c.now.Awake
		m.pagesOf = g.epoch
	}
	c.children.forgetFailedStarts()
	g.outcome(nil)
	// That success has closed the breaker, so it allows the epoch.
	g.outcome, _ = g.breaker.Allow()
	g.breaksWhenReady = c.link.breaks
	g.hasServed = true
	c.hasServed = true
	g.setState(report.Ready, c.now)
	c.emit(GroupReady{
		Group: g.index, Epoch: g.epoch, Layout: g.layout, Pages: g.pages, KeepPages: c.seating.keepPages(g), Direct: g.direct,
		States: g.states, Checkpoints: g.checkpoints, WindowPages: g.windowPages, Labels: takeLabels(g.ranks), KeepsPagesOf: g.keepsPagesOf,
	})
}

// takeLabels returns the labels that all the ranks have reported.
func takeLabels(ranks []*member) wire.Labels {
	common := ranks[0].labels
	for _, m := range ranks[1:] {
		var own session.Holdings
		own.Note(&wire.Step{Labels: m.labels})
		common = slices.DeleteFunc(common, func(label wire.Label) bool { return !own.Has(label) })
	}
	for _, m := range ranks {
		m.labels = nil
	}
	return common
}
