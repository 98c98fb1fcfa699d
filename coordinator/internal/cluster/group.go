package cluster

import (
	"fmt"
	"time"

	"github.com/sony/gobreaker/v2"

	"github.com/lockstep/lockstep/coordinator/internal/stall"
	"github.com/lockstep/lockstep/internal/fault"
	"github.com/lockstep/lockstep/internal/layout"
	"github.com/lockstep/lockstep/internal/report"
	"github.com/lockstep/lockstep/internal/wire"
)

// After a stall the breaker stays open this long. Then one attempt to form the group is its probe.
const breakerOpenFor = 20 * time.Millisecond

// group is the workers that hold one copy of the model, in one epoch after another. Its states are:
//
//	Waiting → Loading  when it has workers, and its breaker allows an attempt
//	Loading → Ready    when every rank is
//	Loading, Ready → Fencing  when it stalls
//	Loading, Ready → Waiting  when it re-forms for no fault
//	Fencing → Waiting  when the stall has been explained
type group struct {
	index int
	// full is its layout with all its ranks.
	full      layout.Layout
	isPrefill bool

	state     report.GroupState
	changedAt time.Time
	// hasServed lets it do with fewer ranks.
	hasServed bool
	// isPlanned says that its last epoch ended without a fault, so its own workers are worth waiting for.
	isPlanned bool
	lastFault *fault.Error
	// culprit is the worker that is blamed while the group is Fencing, if any is.
	culprit *member

	breaker *gobreaker.TwoStepCircuitBreaker[struct{}]
	// outcome tells the breaker how the attempt or epoch that it allowed has ended.
	outcome func(error)

	formation
	// flight is as of the last Supervise.
	flight stall.Flight
}

// formation is a group in one epoch. Its ranks are nil once that is over.
type formation struct {
	epoch       uint64
	formedAt    time.Time
	layout      layout.Layout
	ranks       []*member
	pages       int
	direct      bool
	stragglers  *stall.Stragglers
	windowPages int
	// states and checkpoints count the slots for recurrent state.
	states, checkpoints int
	// breaksWhenReady is the link's count at that moment.
	breaksWhenReady uint64
	// keepsPagesOf is as in GroupReady.
	keepsPagesOf uint64
	succession   succession
}

func newGroup(index int, full layout.Layout, isPrefill bool) *group {
	breaker := gobreaker.NewTwoStepCircuitBreaker[struct{}](gobreaker.Settings{
		Name: fmt.Sprintf("group %d", index), Timeout: breakerOpenFor,
		// One stall is enough: a group with a rank missing answers nothing.
		ReadyToTrip: func(gobreaker.Counts) bool { return true },
	})
	return &group{index: index, full: full, isPrefill: isPrefill, state: report.Waiting, breaker: breaker}
}

func (g *group) setState(state report.GroupState, now stall.Moment) {
	g.state = state
	g.changedAt = now.Awake
}

// fence ends the group's epoch. A cause counts against its breaker.
func (g *group) fence(s *scope, e GroupFenced) {
	g.isPlanned = e.Cause == nil
	if g.isPlanned {
		g.outcome(nil)
		g.setState(report.Waiting, s.now)
	} else {
		g.outcome(e.Cause)
		g.lastFault = e.Cause
		g.setState(report.Fencing, s.now)
	}
	g.succession.end(s.now.Awake)
	for _, m := range g.ranks {
		m.release(s.now.Awake)
	}
	g.ranks = nil
	e.Group = g.index
	s.emit(e)
}

func (g *group) takes(m *member) bool {
	return m.hello.Role == "" || (m.hello.Role == wire.PrefillRole) == g.isPrefill
}

func (g *group) holdup(rank int, took time.Duration) report.Holdup {
	hello := &g.ranks[rank].hello
	return report.Holdup{Group: g.index, Rank: rank, Host: hello.Host, PID: hello.PID, Took: report.Micros(took.Microseconds())}
}

func (g *group) isWhole() bool { return len(g.ranks) == g.full.Ranks() }

// candidates are the idle workers that the group may take, its own first.
func (g *group) candidates(idle []*member) []*member {
	var own, spares []*member
	for _, m := range idle {
		switch {
		case m.state != free, !g.takes(m):
		case m.group == g:
			own = append(own, m)
		case m.group == nil:
			spares = append(spares, m)
		}
	}
	return append(own, spares...)
}

func (g *group) status(now stall.Moment, flight stall.Flight) report.Group {
	status := report.Group{
		Group: g.index, Prefill: g.isPrefill, Epoch: g.epoch, State: g.state, Breaker: g.breaker.State().String(),
		Layout: g.full.String(), WantedRanks: g.full.Ranks(), Ranks: []report.Rank{}, Pages: g.pages,
		States: g.states, Checkpoints: g.checkpoints, WindowPages: g.windowPages,
	}
	if g.lastFault != nil {
		status.LastFault = g.lastFault.Error()
	}
	for rank, m := range g.ranks {
		status.Layout = g.layout.String()
		at := Position(&m.Beat, m.clock.offset)
		// The last heartbeat may be from a step that is over.
		if flight.Oldest == 0 && m.HeardAt.Before(flight.AnsweredAt) {
			at.Site = fault.Site{Layer: fault.NoLayer}
			at.WaitingFor = fault.NoRank
		}
		status.Ranks = append(status.Ranks, report.Rank{Rank: rank, Worker: m.status(now), Position: at, Straggler: g.stragglers.Ratio(rank)})
	}
	switch {
	case g.state != report.Ready:
	case g.direct:
		status.Collectives = CollectivesDirect
		for rank, m := range g.ranks {
			status.Ranks[rank].SharesMemoryWith = m.Beat.SharesMemoryWith
		}
	case len(g.ranks) > 1:
		status.Collectives = CollectivesNATS
	}
	return status
}
