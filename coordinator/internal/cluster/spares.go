package cluster

import (
	"slices"
	"time"

	"github.com/lockstep/lockstep/internal/fault"
	"github.com/lockstep/lockstep/internal/report"
	"github.com/lockstep/lockstep/internal/wire"
)

// A spare whose rehearsal has failed is not used for this long.
const failedRehearsalBackoff = 5 * time.Second

// spares prepares the workers that have no rank, and gives them the ranks of workers that leave or are slow.
type spares struct {
	*scope
	roster  *roster
	seating *seating
}

// rehearse has a spare load the weights of a group's rank.
func (s *spares) rehearse(m *member, g *group, rank int, epoch uint64) {
	own := s.seating.assignment(m, g.layout, rank, g.windowPages > 0)
	own.Epoch, own.FirstStep, own.IsRehearsal = epoch, 1, true
	m.assign(rehearsing, own, s.now.Awake)
	m.home = rank
	m.group = nil
	m.hasRehearsed = true
}

// hasFailed reports a rehearsal that will not come to its end, and keeps its worker from the next for a while.
func (s *spares) hasFailed(m *member) bool {
	var reason string
	switch {
	case m.state != rehearsing, m.Gone != "", m.isLeaving():
		return true
	case m.isInAssignedEpoch() && m.Beat.Trouble != nil:
		reason = m.Beat.Trouble.Detail
	case s.now.Since(m.HeardAt) > s.StallTimeout:
		reason = "it is silent"
	case m.share == "" && min(s.now.Since(m.ProgressAt), s.now.Since(m.assignedAt)) > s.RecoveryTimeout:
		reason = "it makes no progress"
	default:
		return false
	}
	s.warn("a spare could not prepare for a rank", "host", m.hello.Host, "pid", m.hello.PID, "reason", reason)
	m.notBefore = s.now.Awake.Add(failedRehearsalBackoff)
	return true
}

// preload has each spare load one rank's weights while no group needs it. A local spare does not, since the host's
// memory is planned for the ranks alone.
func (s *spares) preload(groups []*group) {
	isNeeded := slices.ContainsFunc(groups, func(g *group) bool { return g.state != report.Ready })
	for _, m := range s.roster.members {
		switch {
		case m.state == rehearsing && slices.ContainsFunc(groups, func(g *group) bool { return g.succession.has(m) }):
		case m.state == rehearsing && (isNeeded || m.share != "" || s.hasFailed(m)):
			m.release(s.now.Awake)
		case !isNeeded && m.child == nil && m.group == nil && m.share == "" && !m.hasRehearsed && m.isIdle(s.now):
			s.preloadOne(m, groups)
		}
	}
}

// preloadOne picks the rank for which the fewest other spares are prepared.
func (s *spares) preloadOne(m *member, groups []*group) {
	i := slices.IndexFunc(groups, func(g *group) bool { return g.takes(m) && g.isWhole() })
	if i < 0 {
		return
	}
	g, best := groups[i], fault.NoRank
	prepared := map[int]int{}
	for _, other := range s.roster.members {
		if other.state != ranked && !other.isLeaving() && (other.share != "" || other.state == rehearsing) {
			prepared[other.home]++
		}
	}
	for rank := range g.ranks {
		if s.seating.canReplace(m, g, rank) && (best == fault.NoRank || prepared[rank] < prepared[best]) {
			best = rank
		}
	}
	if best != fault.NoRank {
		s.rehearse(m, g, best, s.newEpoch())
	}
}

// isComing reports whether some spare is about to be idle.
func (s *spares) isComing() bool {
	return slices.ContainsFunc(s.roster.members, func(m *member) bool {
		isFreed := m.state == free && m.Beat.Epoch != 0 && s.now.Since(m.fencedAt) < s.StallTimeout
		isNew := m.state == welcomed && s.now.Since(m.HeardAt) < wire.PulseInterval
		// Under load a heartbeat is often late, and that is no reason to do without a successor.
		isLate := m.state == free && m.isOverdue(s.now)
		isHeard := m.Gone == "" && s.now.Since(m.HeardAt) < s.StallTimeout
		return (m.state == rehearsing || isFreed || isNew || isLate) && isHeard && !m.isLeaving()
	})
}
