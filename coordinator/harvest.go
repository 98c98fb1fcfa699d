package coordinator

import (
	"slices"
	"sync"
	"time"

	"github.com/lockstep/lockstep/coordinator/internal/sched"
	"github.com/lockstep/lockstep/coordinator/internal/served"
	"github.com/lockstep/lockstep/internal/layout"
	"github.com/lockstep/lockstep/internal/wire"
)

// A step's pages are given up if some rank has not sent its part after this long.
const harvestPatience = 5 * time.Second

// harvest joins the ranks' parts of saved pages into whole ones, off the loop.
type harvest struct {
	mu    sync.Mutex
	steps []*savingStep // oldest first
}

type savingStep struct {
	epoch, number uint64
	sentAt        time.Time
	layout        layout.Layout
	saves         []sched.Save

	// These belong to the goroutine that receives the parts.
	pages   [][]byte
	arrived []int // ranks
}

func (h *harvest) expect(step *savingStep) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.steps = append(slices.DeleteFunc(h.steps, (*savingStep).isLate), step)
}

func (s *savingStep) isLate() bool { return time.Since(s.sentAt) > harvestPatience }

// awaits reports whether pages are still to come from an epoch's steps up to a number.
func (h *harvest) awaits(epoch, number uint64) bool {
	return h.find(func(s *savingStep) bool { return s.epoch == epoch && s.number <= number && !s.isLate() }) != nil
}

func (h *harvest) find(match func(*savingStep) bool) *savingStep {
	h.mu.Lock()
	defer h.mu.Unlock()
	if i := slices.IndexFunc(h.steps, match); i >= 0 {
		return h.steps[i]
	}
	return nil
}

func (h *harvest) forget(step *savingStep) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.steps = slices.DeleteFunc(h.steps, func(s *savingStep) bool { return s == step })
}

// join copies a rank's parts into place, and reports whether they fit.
func (s *savingStep) join(m *served.Model, saved *wire.Saved) bool {
	if saved.Rank < 0 || saved.Rank >= s.layout.Ranks() || len(saved.Parts) != len(s.saves) || slices.Contains(s.arrived, saved.Rank) {
		return false
	}
	if s.arrived = append(s.arrived, saved.Rank); s.pages == nil {
		s.pages = make([][]byte, len(s.saves))
	}
	spec := m.Spec(s.layout, saved.Rank)
	runs := spec.PageRuns()
	for i, part := range saved.Parts {
		switch {
		case s.saves[i].Draft:
			if len(part) == m.Drafter.Spec(1).WholePageBytes() {
				s.pages[i] = part
			}
		case len(part) != len(runs)*runs[0].Len():
			return false
		case s.layout.Ranks() == 1:
			s.pages[i] = part
		default:
			if s.pages[i] == nil {
				s.pages[i] = make([]byte, spec.WholePageBytes())
			}
			for _, run := range runs {
				part = part[copy(s.pages[i][run.From:run.To], part):]
			}
		}
	}
	return true
}
