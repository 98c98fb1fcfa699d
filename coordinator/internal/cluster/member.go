package cluster

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"time"

	"github.com/lockstep/lockstep/coordinator/internal/stall"
	"github.com/lockstep/lockstep/internal/fault"
	"github.com/lockstep/lockstep/internal/report"
	"github.com/lockstep/lockstep/internal/wire"
)

type memberState uint8

const (
	welcomed   memberState = iota // It has sent no heartbeat yet, so its welcome may have been lost.
	free                          // It has no rank, though it may still be leaving its last epoch.
	ranked                        // It has a rank in its group's current epoch.
	rehearsing                    // It loads a rank's weights, and perhaps its pages, in an epoch of its own.
	blamed                        // It has stalled its group, and has not been idle since.
)

// member is a worker that was admitted.
type member struct {
	stall.Rank
	hello wire.Hello
	// child is nil for a worker that joined by itself.
	child *child
	// origin stays the same when the process is replaced.
	origin string

	state memberState
	// group is the one that it is in or is kept for.
	group *group
	// home is its rank in the full layout, if it has had one. It holds the weights for that.
	home int
	// assignment is set while it is ranked or rehearsing.
	assignment *wire.Assignment
	holding
	drain drainState
	// hasRehearsed is set once it has been asked to load weights as a spare.
	hasRehearsed bool
	// slowness is its compute time over the other ranks', if it has lost a rank for that.
	slowness float64

	assignedAt, orderedAt, fencedAt, readyAt time.Time
	// calledAt is when it was last welcomed, or told to join again.
	calledAt stall.Moment
	// notBefore is when its backoff ends.
	notBefore time.Time

	// hasSkippedBeat is set if its last heartbeat was outdated.
	hasSkippedBeat bool
	isProbed       bool
	// isPortOpen is as seen from here when it joined.
	isPortOpen bool
	clock      clockEstimate
}

// holding is what a worker is known to have in its memory.
type holding struct {
	// share names its weights and the sizes of its pools, and is empty if those are not known.
	share string
	// pagesOf is the epoch whose pages it holds, or zero.
	pagesOf uint64
	// labels are those that it has reported, until its group is ready.
	labels wire.Labels
}

// shareOf names all that a worker compares to decide whether it can keep its weights, and with them its pages.
func shareOf(a *wire.Assignment) string {
	sum := sha256.Sum256(wire.Encode(wire.Assignment{
		Config: a.Config, Quantization: a.Quantization, KVFormat: a.KVFormat, Digest: a.Digest, Layout: a.Layout, Rank: a.Rank,
		Pages: a.Pages, WindowPages: a.WindowPages, States: a.States, StateDrafts: a.StateDrafts,
	}))
	return hex.EncodeToString(sum[:12])
}

// hasLoaded takes a heartbeat that says Ready in the assigned epoch.
func (m *member) hasLoaded(beat *wire.Beat) {
	if m.share == "" {
		m.share = shareOf(m.assignment)
		m.labels = beat.Labels
	}
}

func (m *member) assign(state memberState, assignment *wire.Assignment, now time.Time) {
	m.state = state
	m.assignment = assignment
	m.holding = holding{}
	m.assignedAt = now
	m.orderedAt = time.Time{}
	m.readyAt = time.Time{}
}

func (m *member) release(now time.Time) {
	m.state = free
	m.assignment = nil
	m.orderedAt = time.Time{}
	m.fencedAt = now
}

// isOutdated reports a heartbeat that a later one has overtaken, as can happen when a worker moves to another NATS node.
// Two in a row mean that its clock was set back instead.
func (m *member) isOutdated(beat *wire.Beat) bool {
	m.hasSkippedBeat = beat.SentAt < m.Beat.SentAt && !m.hasSkippedBeat
	return m.hasSkippedBeat
}

// hasTakenUpRank reports whether its last heartbeat is from the epoch to which it is assigned.
func (m *member) hasTakenUpRank() bool { return m.state == ranked && m.isInAssignedEpoch() }

func (m *member) isInAssignedEpoch() bool {
	return m.assignment != nil && m.Beat.Epoch == m.assignment.Epoch
}

// isLeaving reports a worker that is to be given no rank any more.
func (m *member) isLeaving() bool { return m.Beat.Leaving || m.drain != notDrained }

// mustLeave reports one that cannot wait for a spare to join.
func (m *member) mustLeave() bool { return m.Beat.Leaving || m.drain == drainedByForce }

// isEndingRehearsal reports a spare that will be idle in a moment.
func (m *member) isEndingRehearsal(now stall.Moment) bool {
	isBusy := m.state == rehearsing || m.state == free && m.Beat.Epoch != 0
	return isBusy && m.hasRehearsed && m.group == nil && m.isAlive(now) && !m.isLeaving()
}

// isBeingDumped reports a worker that is left as it is, because the stall of its group is being recorded.
func (m *member) isBeingDumped() bool { return m.group != nil && m.group.state == report.Fencing }

// isOverdue reports a worker that has missed two heartbeats. It is probed, and is not given a rank.
func (m *member) isOverdue(now stall.Moment) bool {
	if m.Beat.Resting {
		return now.Since(m.HeardAt) >= 2*wire.PulseInterval
	}
	return now.Since(m.HeardAt) >= 2*wire.BeatInterval
}

func (m *member) isAlive(now stall.Moment) bool { return m.Gone == "" && !m.isOverdue(now) }

// isIdle reports a worker that can be given a rank.
func (m *member) isIdle(now stall.Moment) bool {
	return m.state == free && m.Beat.Epoch == 0 && m.isAlive(now) && !now.Awake.Before(m.notBefore) && !m.isLeaving()
}

// dueOrder is what would bring the worker's epoch in line with the coordinator's view.
func (m *member) dueOrder() (order wire.Order, isDue bool) {
	switch {
	case m.assignment != nil && m.Beat.Epoch == 0:
		return wire.Order{Assign: m.assignment}, true
	case m.Beat.Epoch != 0 && !m.isInAssignedEpoch():
		return wire.Order{Fence: m.Beat.Epoch}, true
	}
	return wire.Order{}, false
}

// Position is where a heartbeat says that its rank is, by the coordinator's clock.
func Position(beat *wire.Beat, clockOffset report.Micros) report.Position {
	at := beat.Position
	at.Since -= clockOffset
	if beat.Trouble != nil && beat.Trouble.Site == at.Counterpart() && at.Phase.IsCollective() {
		at.WaitingFor = beat.Trouble.Rank
	}
	return at
}

func (m *member) status(now stall.Moment) report.Worker {
	h := &m.hello
	return report.Worker{
		ID: h.Worker, Host: h.Host, PID: h.PID, Local: m.child != nil, CPU: h.CPU, ISA: h.ISA, Threads: h.Threads,
		Device: cmp.Or(h.Device, "cpu"), FreeBytes: h.FreeBytes, ResidentBytes: m.Beat.ResidentBytes, Version: h.Version,
		Leaving: m.isLeaving(), Loaded: m.share != "",
		HeardAgo: report.Micros(now.Since(m.HeardAt).Microseconds()), ClockOffset: m.clock.offset,
		BackoffLeft: report.Micros(max(0, m.notBefore.Sub(now.Awake)).Microseconds()),
	}
}

func newMember(h *wire.Hello, now time.Time) *member {
	m := &member{hello: *h, home: fault.NoRank}
	m.HeardAt = now
	m.ProgressAt = now
	m.Beat.WaitingFor = fault.NoRank
	return m
}

// clockEstimate follows a worker's clock as NTP does, from the last pulse and the heartbeat that answers it.
type clockEstimate struct {
	// offset is its clock less ours, and roundTrip that of the heartbeat that gave the offset.
	offset, roundTrip report.Micros
}

// update trusts the quickest round trip. The bar rises slowly, so that a drifting clock is followed.
func (c *clockEstimate) update(beat *wire.Beat, arrived report.Micros) {
	if beat.PulseSentAt == 0 {
		return
	}
	out := beat.PulseHeardAt - beat.PulseSentAt
	back := arrived - beat.SentAt
	if c.roundTrip == 0 || out+back <= c.roundTrip {
		c.offset = (out - back) / 2
		c.roundTrip = max(1, out+back)
	}
	c.roundTrip += 1 + c.roundTrip/64
}
