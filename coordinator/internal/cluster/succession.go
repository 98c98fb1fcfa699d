package cluster

import (
	"math"
	"slices"
	"time"

	"github.com/lockstep/lockstep/internal/report"
)

const (
	// A copy of pages that has not caught up after this long never will.
	longestCopy = time.Minute
	// A straggler gives its rank to a spare only if that may be faster by this factor.
	worthwhileSpeedup = 1.25
)

// succession is a planned change of some of a group's workers. The group serves on while the successors load the weights
// and then the pages, and only then forms anew. It is zero while there is none.
type succession struct {
	// epoch is that of the successors' rehearsal.
	epoch      uint64
	successors []successor

	// copyingSince is zero until all have their weights. They have run so many steps, the last of them at movedAt.
	copyingSince, movedAt time.Time
	finished              uint64
	isCopied              bool
}

type successor struct {
	*member
	rank int
	// slowness is that of the worker that it replaces, if that is a straggler.
	slowness float64
}

func (s *succession) has(m *member) bool {
	return slices.ContainsFunc(s.successors, func(next successor) bool { return next.member == m })
}

func (s *succession) covers(ranks []int) bool {
	for _, rank := range ranks {
		if !slices.ContainsFunc(s.successors, func(next successor) bool { return next.rank == rank }) {
			return false
		}
	}
	return true
}

func (s *succession) copied(epoch uint64) { s.isCopied = s.isCopied || epoch == s.epoch }

// end frees the successors, which keep what they have loaded.
func (s *succession) end(now time.Time) {
	for _, next := range s.successors {
		if next.state == rehearsing {
			next.release(now)
		}
	}
	*s = succession{}
}

func ranksThat(g *group, is func(*member) bool) (ranks []int) {
	for rank, m := range g.ranks {
		if is(m) {
			ranks = append(ranks, rank)
		}
	}
	return ranks
}

// relieve starts, advances or ends a group's succession.
func (s *spares) relieve(g *group) {
	leaving, mustChange := ranksThat(g, (*member).isLeaving), slices.ContainsFunc(g.ranks, (*member).mustLeave)
	hasLeft := slices.ContainsFunc(g.ranks, func(m *member) bool { return m.Beat.Leaving && (m.Gone != "" || !m.hasTakenUpRank()) })
	hasFailed := func(next successor) bool { return s.hasFailed(next.member) }
	switch {
	case mustChange && (g.state == report.Loading || hasLeft):
		s.dismiss(g)
	case g.state != report.Ready:
	case g.succession.epoch == 0 && leaving == nil:
		s.replaceStraggler(g)
	case g.succession.epoch == 0:
		if !s.appoint(g, leaving, 0) && mustChange && !s.isComing() {
			s.dismiss(g)
		}
	case !g.succession.covers(leaving), slices.ContainsFunc(g.succession.successors, hasFailed):
		g.succession.end(s.now.Awake)
		s.emit(Rehearsed{Group: g.index})
	default:
		s.advance(g)
	}
}

// replaceStraggler tries a spare that is not known to be as slow. If that proves slower still, the first comes back.
func (s *spares) replaceStraggler(g *group) {
	for rank := range g.ranks {
		if slowness := g.stragglers.Ratio(rank); slowness > 0 && s.appoint(g, []int{rank}, slowness) {
			return
		}
	}
}

func mayBeFaster(spare, straggler *member, slowness float64) bool {
	if spare.slowness*worthwhileSpeedup > slowness {
		return false
	}
	if spare.hello.HasGPU() || straggler.hello.HasGPU() {
		return spare.hello.HasGPU()
	}
	return float64(spare.hello.Threads)*slowness >= float64(straggler.hello.Threads)*worthwhileSpeedup
}

// appoint starts a succession if there is a spare for each of some ranks. Slowness is zero unless they are stragglers.
func (s *spares) appoint(g *group, ranks []int, slowness float64) bool {
	left := g.candidates(s.roster.idle())
	var chosen []successor
	for _, rank := range ranks {
		fits := func(m *member) bool {
			return s.seating.canReplace(m, g, rank) && (slowness == 0 || mayBeFaster(m, g.ranks[rank], slowness))
		}
		i := slices.IndexFunc(left, func(m *member) bool { return m.home == rank && m.share != "" && fits(m) })
		if i < 0 {
			i = slices.IndexFunc(left, fits)
		}
		if i < 0 {
			return false
		}
		chosen = append(chosen, successor{left[i], rank, slowness})
		left = slices.Delete(left, i, i+1)
	}
	g.succession = succession{epoch: s.newEpoch(), successors: chosen}
	for _, next := range chosen {
		s.rehearse(next.member, g, next.rank, g.succession.epoch)
		s.info("a spare prepares to take a rank", "group", g.index, "rank", next.rank, "host", next.hello.Host, "pid", next.hello.PID,
			"from_pid", g.ranks[next.rank].hello.PID, "from_straggler", slowness > 0)
	}
	return true
}

// advance follows the copy of the pages. One that stops is given up, and what it lacks is computed again.
func (s *spares) advance(g *group) {
	change, finished := &g.succession, uint64(math.MaxUint64)
	for _, next := range change.successors {
		if next.share == "" {
			return
		}
		finished = min(finished, next.Beat.Finished)
	}
	if change.copyingSince.IsZero() {
		change.copyingSince = s.now.Awake
	} else if finished == change.finished {
		if change.isCopied || s.now.Since(change.movedAt) > 2*s.StallTimeout || s.now.Since(change.copyingSince) > longestCopy {
			s.dismiss(g)
		}
		return
	}
	change.finished, change.movedAt = finished, s.now.Awake
	s.emit(Rehearsed{g.index, change.epoch, finished})
}

// dismiss ends the epoch of a group that is to go on without some of its workers, and with their successors if it has any.
func (s *spares) dismiss(g *group) {
	for _, next := range g.succession.successors {
		last := g.ranks[next.rank]
		last.group, last.slowness = nil, next.slowness
		next.group = g
		if !g.succession.copyingSince.IsZero() {
			next.pagesOf = g.epoch
		}
	}
	mayServe := func(m *member) bool {
		return m.child != nil || m.Gone == "" && !m.isLeaving() && g.takes(m) && (m.state != ranked || m.group == g)
	}
	s.info("a group forms again for a planned change", "group", g.index, "successors", len(g.succession.successors))
	g.fence(s.scope, GroupFenced{HasSuccessors: g.succession.epoch != 0, IsLost: !slices.ContainsFunc(s.roster.members, mayServe)})
}
