package cluster

import (
	"slices"
	"time"

	"github.com/lockstep/lockstep/internal/wire"
)

// Snapshot is what a leader leaves for the next, so that workers get back the ranks whose weights they hold.
type Snapshot struct {
	Seats []Seat `json:"seats"`
	// Longest is the longest sequence that the workers' memory holds, and zero if no group has served.
	Longest int `json:"longest"`
}

// Seat is one worker in a Snapshot.
type Seat struct {
	Worker string `json:"worker"`
	// Group is negative for a spare.
	Group   int    `json:"group"`
	Rank    int    `json:"rank"`
	Share   string `json:"share,omitempty"`
	PagesOf uint64 `json:"pages_of,omitempty"`
	Drain   uint8  `json:"drain,omitempty"`
}

// Snapshot describes the workers. Those of the last leader that have not come yet stay in it for a while.
func (c *Cluster) Snapshot() (s Snapshot) {
	if c.hasServed {
		s.Longest = c.seating.longest
	}
	for _, m := range c.roster.members {
		seat := Seat{Worker: m.hello.Worker, Group: -1, Rank: m.home, Share: m.share, PagesOf: m.pagesOf, Drain: uint8(m.drain)}
		if m.group != nil {
			seat.Group = m.group.index
		}
		if m.state == ranked {
			seat.Rank = m.assignment.Rank
		}
		s.Seats = append(s.Seats, seat)
	}
	for _, absent := range c.heirs.absent {
		s.Seats = append(s.Seats, absent.Seat)
	}
	return s
}

// inheritance is the workers of the last leader that have not joined this one yet.
type inheritance struct {
	*scope
	groups    []*group
	startedAt time.Time
	absent    []heir
	hasCalled bool
}

type heir struct {
	Seat
	isHeard bool
}

func inherit(s *scope, seating *seating, groups []*group) inheritance {
	h := inheritance{scope: s, groups: groups, startedAt: s.now.Awake}
	for _, seat := range s.Predecessor.Seats {
		s.lastEpoch = max(s.lastEpoch, seat.PagesOf)
		if seat.Group < len(groups) && wire.ValidWorkerID(seat.Worker) {
			h.absent = append(h.absent, heir{Seat: seat})
		}
	}
	if !s.IsTakeover || s.Predecessor.Longest == 0 {
		return h
	}
	s.hasServed = true
	seating.longest = min(seating.longest, s.Predecessor.Longest)
	for _, g := range groups {
		g.hasServed, g.isPlanned = true, true
		g.changedAt = s.now.Awake
	}
	return h
}

// summon tells the workers to join without waiting for their next heartbeat, and in time forgets those that do not.
func (h *inheritance) summon() {
	if h.now.Since(h.startedAt) > forgetAfter {
		h.absent = nil
	}
	if h.hasCalled {
		return
	}
	h.hasCalled = true
	for _, absent := range h.absent {
		h.order(absent.Worker, wire.Order{Rejoin: true, Answers: wire.BeforeAnyBeat})
	}
}

func (h *inheritance) find(worker string) int {
	return slices.IndexFunc(h.absent, func(absent heir) bool { return absent.Worker == worker })
}

// hear notes a heartbeat of a worker that has not joined.
func (h *inheritance) hear(worker string) {
	if i := h.find(worker); i >= 0 {
		h.absent[i].isHeard = true
	}
}

// seat gives a worker that joins what it had under the last leader.
func (h *inheritance) seat(m *member) {
	i := h.find(m.hello.Worker)
	if i < 0 {
		return
	}
	seat := h.absent[i].Seat
	h.absent = slices.Delete(h.absent, i, i+1)
	m.home, m.drain = seat.Rank, drainState(seat.Drain)
	m.holding = holding{share: seat.Share, pagesOf: seat.PagesOf}
	if seat.Group >= 0 && !h.groups[seat.Group].isWhole() {
		m.group = h.groups[seat.Group]
	}
}

// isAwaited reports whether a worker of a group may still come. One that is heard may be finishing a layer.
func (h *inheritance) isAwaited(g *group) bool {
	waited := h.now.Since(h.startedAt)
	return slices.ContainsFunc(h.absent, func(absent heir) bool {
		return absent.Group == g.index && (waited < reconnectTime || absent.isHeard && waited < reconnectTime+h.StallTimeout)
	})
}
