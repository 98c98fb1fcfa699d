package coordinator

import (
	"crypto/rand"
	"fmt"
	"slices"
	"time"

	"github.com/sony/gobreaker/v2"

	"github.com/lockstep/lockstep/coordinator/internal/drafting"
	"github.com/lockstep/lockstep/coordinator/internal/sched"
	"github.com/lockstep/lockstep/coordinator/internal/stall"
	"github.com/lockstep/lockstep/internal/fault"
	"github.com/lockstep/lockstep/internal/layout"
	"github.com/lockstep/lockstep/internal/report"
	"github.com/lockstep/lockstep/internal/wire"
)

const (
	// After a stall the breaker stays open this long. Then one attempt to form the group is its probe.
	breakerOpenFor = 20 * time.Millisecond
	// A group waits this long for workers that may be about to join, before it splits over those that it has.
	shrinkAfter = 200 * time.Millisecond
	// Workers take up to this long to find NATS again.
	reconnectTime = time.Second
)

// group holds one copy of the model, in one epoch after another.
type group struct {
	index     int
	full      layout.Layout // with all its ranks
	prefill   bool          // it computes long prompts for the others
	state     report.GroupState
	changedAt time.Time
	served    bool         // it has been ready, and so may do with fewer ranks
	fault     *fault.Error // the last
	// regrouping is set while it re-forms for no fault, so that requests queue instead of being refused.
	regrouping bool

	breaker *gobreaker.TwoStepCircuitBreaker[struct{}]
	outcome func(error) // of the attempt or epoch that the breaker has allowed

	epoch    uint64
	formedAt time.Time
	layout   layout.Layout
	ranks    []*member
	pages    int
	direct   bool

	breaksAtOpening uint64 // of the coordinator's connections to NATS

	sched      *sched.Scheduler // nil unless it is ready
	pace       sched.Pace
	costs      drafting.Costs
	loadSpeed  loadSpeed
	lastStep   uint64
	inFlight   []*flight // oldest first
	answeredAt time.Time

	recorder   stall.Recorder
	stragglers *stall.Stragglers
}

func newGroup(index int, full layout.Layout, prefill bool) *group {
	return &group{index: index, full: full, prefill: prefill, state: report.Waiting, breaker: gobreaker.NewTwoStepCircuitBreaker[struct{}](gobreaker.Settings{
		Name: fmt.Sprintf("group %d", index), Timeout: breakerOpenFor,
		// One stall is enough: a group with a rank missing answers nothing.
		ReadyToTrip: func(gobreaker.Counts) bool { return true },
	})}
}

func (g *group) serves() bool {
	return g.state == report.Ready && g.breaker.State() == gobreaker.StateClosed
}

func (g *group) isWhole() bool { return len(g.ranks) == g.full.Ranks() }

// regroup forms the groups that can be formed. A group that is down gets spares before one that is only short.
func (l *loop) regroup() {
	for _, g := range l.groups {
		switch g.state {
		case report.Waiting:
			if shape, ranks := l.seat(g, l.candidates(g)); ranks != nil && (len(ranks) == g.full.Ranks() || l.mayShrink(g)) {
				l.form(g, shape, ranks)
			}
		case report.Loading:
			l.open(g)
		}
	}
	for _, g := range l.groups {
		if g.state != report.Ready || g.isWhole() || l.expectsChild(g) {
			continue
		}
		if shape, ranks := l.seat(g, slices.Concat(g.ranks, l.candidates(g))); len(ranks) > len(g.ranks) {
			l.log.Info("growing back", "group", g.index, "layout", shape.String())
			for _, m := range ranks {
				m.group = g
			}
			l.fence(g, nil)
		}
	}
}

func (l *loop) isAlive(m *member) bool { return m.Gone == "" && !m.isOverdue(l.now) }

// candidates are the idle workers that a group may take, its own first.
func (l *loop) candidates(g *group) []*member {
	var own, spares []*member
	for _, m := range l.members {
		switch {
		case m.assigned != nil || m.Beat.Epoch != 0 || m.blamed || !l.isAlive(m) || l.now.Before(m.notBefore):
		case m.hello.Role != "" && (m.hello.Role == wire.PrefillRole) != g.prefill:
		case m.group == g:
			own = append(own, m)
		case m.group == nil:
			spares = append(spares, m)
		}
	}
	return append(own, spares...)
}

// mayShrink reports whether a group should stop waiting for its full number of ranks.
func (l *loop) mayShrink(g *group) bool {
	leaving := func(m *member) bool {
		return m.group == g && m.Beat.Epoch != 0 && l.isAlive(m) && l.now.Sub(g.changedAt) < l.cfg.StallTimeout
	}
	return g.served && l.now.Sub(g.changedAt) >= shrinkAfter && l.now.Sub(l.natsBrokeAt) >= reconnectTime &&
		!l.expectsChild(g) && !slices.ContainsFunc(l.members, leaving)
}

// expectsChild reports whether a local worker of the group is about to join.
func (l *loop) expectsChild(g *group) bool {
	return slices.ContainsFunc(l.children, func(c *child) bool {
		starting := c.member == nil && l.now.Sub(c.startedAt) < l.cfg.StallTimeout
		return c.kill != nil && c.seat != nil && c.seat.group == g.index && (starting || c.member != nil && (c.member.blamed || c.member.Gone != ""))
	})
}

// seat finds the largest layout that the workers have the memory for. Each keeps the rank whose weights it holds, if it can.
func (l *loop) seat(g *group, workers []*member) (layout.Layout, []*member) {
	full := g.full
	if !g.served && len(workers) < full.Ranks() {
		return full, nil
	}
	for count := min(len(workers), full.Ranks()); count > 0; count-- {
		shape := full.Shrink(count)
		ranks, left := make([]*member, shape.Ranks()), slices.Clone(workers)
		for _, atHome := range []bool{true, false} {
			for rank := range ranks {
				i := slices.IndexFunc(left, func(m *member) bool {
					return (!atHome || m.home == rank && m.group == g) && m.hello.FreeBytes >= l.bytesNeeded(shape, rank)
				})
				if ranks[rank] == nil && i >= 0 {
					ranks[rank] = left[i]
					left = slices.Delete(left, i, i+1)
				}
			}
		}
		if !slices.Contains(ranks, nil) {
			return shape, ranks
		}
	}
	return full, nil
}

// form starts an epoch. The orders that say so go out with the next repeatOrders.
func (l *loop) form(g *group, shape layout.Layout, ranks []*member) {
	outcome, err := g.breaker.Allow()
	if err != nil {
		return
	}
	// Epochs follow the time, so that they are unique across restarts.
	l.lastEpoch = max(l.lastEpoch+1, uint64(time.Now().UnixMilli()))
	g.state, g.changedAt, g.formedAt, g.outcome = report.Loading, l.now, l.now, outcome
	g.epoch, g.layout, g.ranks, g.pages, g.direct = l.lastEpoch, shape, ranks, l.kv.pages, false
	g.stragglers = stall.NewStragglers(len(ranks))
	for rank, m := range ranks {
		g.pages = min(g.pages, l.pagesWithin(shape, rank, m))
	}
	l.kv.lowerTo(g.pages, l.cfg)
	for _, m := range l.members {
		if m.group == g && g.isWhole() {
			m.group = nil
		}
	}
	addresses, secret := l.linkAddresses(ranks), []byte(rand.Text())
	for rank, m := range ranks {
		if m.group, m.orderedAt, m.readyAt = g, (time.Time{}), (time.Time{}); g.isWhole() {
			m.home = rank
		}
		m.assigned = &wire.Assignment{
			Epoch: g.epoch, FirstStep: g.lastStep + 1, Rank: rank, Layout: shape, Pages: l.kv.pages,
			Config: l.model.Config, Quantization: l.model.Quantization, Digest: l.model.Digest,
			Drafter:       l.model.DrafterFor(shape, rank, m.child != nil),
			LinkAddresses: addresses, LinkSecret: secret, TracesEndpoint: l.cfg.TracesEndpoint,
		}
	}
}

// linkAddresses is empty where collectives are to go over NATS. Direct links are not encrypted,
// so between hosts they are not chosen over a NATS that is.
func (l *loop) linkAddresses(ranks []*member) (addresses []string) {
	for _, m := range ranks {
		addresses = append(addresses, m.hello.LinkAddress)
	}
	leavesHost := slices.ContainsFunc(addresses, func(address string) bool { return !isLoopback(address) })
	if len(ranks) == 1 || l.cfg.Collectives == collectivesNATS || l.cfg.Collectives == collectivesAuto && l.bus.encrypted && leavesHost {
		return nil
	}
	return addresses
}

// open starts serving once every rank is ready. The coordinator picks one kind of collective for all.
func (l *loop) open(g *group) {
	if slices.ContainsFunc(g.ranks, func(m *member) bool { return m.Beat.Epoch != g.epoch || !m.Beat.Ready }) {
		return
	}
	g.direct = len(g.ranks[0].assigned.LinkAddresses) > 0
	// The later of two ranks is the one that could not be reached.
	for rank, m := range slices.Backward(g.ranks) {
		if failure := m.Beat.LinkFailure; failure != "" && l.cfg.Collectives == collectivesDirect {
			l.declareStall(g, &fault.Error{
				Rank: rank, Site: fault.Site{Layer: fault.NoLayer, Phase: fault.Link}, Cause: fault.LinkLost,
				Detail: failure + "; open the port of --link-listen, or use --collectives auto",
			})
			return
		} else if failure != "" && g.direct {
			g.direct = false
			l.log.Warn("collectives go over NATS", "group", g.index, "reason", failure)
		}
		m.readyAt = l.now
	}
	g.outcome(nil)
	g.outcome, _ = g.breaker.Allow() // closed by that success
	g.state, g.changedAt, g.served, g.regrouping, l.served = report.Ready, l.now, true, false, true
	g.breaksAtOpening = l.bus.breaks()
	g.sched = sched.New(sched.Config{
		MaxSequences: l.cfg.MaxSequences, Pages: g.pages, KeepPages: l.kv.keep, PrefixCache: !l.cfg.DisablePrefixCache, Saves: l.cache != nil,
	})
	g.pace.MaxTokens, g.pace.Stages, g.pace.PerPosition = l.cfg.MaxStepTokens, g.layout.Stages, l.model.AttentionCost()
	l.log.Info("ready", "url", l.url, "model", l.cfg.ServedNames[0], "group", g.index, "layout", g.layout.String(),
		"max_model_len", l.kv.context, "replaying", len(l.parked))
	l.placeParked()
}

// fence ends a group's epoch and parks its sequences. A cause counts against its breaker.
func (l *loop) fence(g *group, cause *fault.Error) {
	if g.regrouping = cause == nil; g.regrouping {
		g.outcome(nil)
	} else {
		g.outcome(cause)
	}
	for _, f := range g.inFlight {
		f.abandon(cause)
	}
	if g.sched != nil {
		l.park(g.sched.Drain())
	}
	for _, m := range g.ranks {
		m.assigned, m.orderedAt, m.fencedAt = nil, time.Time{}, l.now
	}
	g.state, g.changedAt, g.ranks, g.sched, g.inFlight = report.Waiting, l.now, nil, nil, nil
	l.recoveringAt = l.now
	l.placeParked()
}
