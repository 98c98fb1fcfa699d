package paging

import (
	"slices"
	"time"

	"github.com/lockstep/lockstep/coordinator/internal/sched"
	"github.com/lockstep/lockstep/coordinator/internal/served"
	"github.com/lockstep/lockstep/internal/layout"
	"github.com/lockstep/lockstep/internal/wire"
)

// assembly joins the ranks' parts of one step's pages into whole pages, which are the same in every layout.
type assembly struct {
	epoch, step uint64
	sentAt      time.Time
	layout      layout.Layout
	saves       []sched.Save

	pages [][]byte
	// ranks lists those whose parts have arrived.
	ranks []int
}

func (a *assembly) isComplete() bool { return len(a.ranks) == a.layout.Ranks() }

// add copies a rank's parts into place, and reports whether they fit.
func (a *assembly) add(m *served.Model, saved *wire.Saved) bool {
	if saved.Rank < 0 || saved.Rank >= a.layout.Ranks() || len(saved.Parts) != len(a.saves) || slices.Contains(a.ranks, saved.Rank) {
		return false
	}
	a.ranks = append(a.ranks, saved.Rank)
	if a.pages == nil {
		a.pages = make([][]byte, len(a.saves))
	}
	spec := m.Spec(a.layout, saved.Rank)
	runs := spec.PageRuns()
	for i, part := range saved.Parts {
		switch {
		case a.saves[i].Draft:
			// Only the rank that runs the draft model has its pages.
			if len(part) == m.Drafter.Spec(1).WholePageBytes() {
				a.pages[i] = part
			}
		case len(part) != totalLen(runs):
			return false
		case a.layout.Ranks() == 1:
			a.pages[i] = part
		default:
			if a.pages[i] == nil {
				a.pages[i] = make([]byte, spec.WholePageBytes())
			}
			scatter(a.pages[i], runs, part)
		}
	}
	return true
}

func totalLen(runs []layout.Span) (n int) {
	for _, run := range runs {
		n += run.Len()
	}
	return n
}

// scatter copies a rank's part, which is its runs joined, into the whole.
func scatter(whole []byte, runs []layout.Span, part []byte) {
	for _, run := range runs {
		copied := copy(whole[run.From:run.To], part)
		part = part[copied:]
	}
}
