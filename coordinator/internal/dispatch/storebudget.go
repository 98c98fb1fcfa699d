package dispatch

import (
	"math"
	"slices"
	"time"

	"github.com/lockstep/lockstep/coordinator/internal/sched"
	"github.com/lockstep/lockstep/internal/arch"
)

// Store is what planning asks of the cache layer. Neither question does any I/O or changes anything.
type Store interface {
	// HasRoom reports whether so many more bytes can be saved now.
	HasRoom(bytes int) bool
	// Estimate is how long fetching pages of a size takes, if any store is open.
	Estimate(pages, pageBytes int) (took time.Duration, isOpen bool)
}

// SavePatience is how long a step's saved pages are waited for.
const SavePatience = 5 * time.Second

const (
	// A step or a lookup moves no more pages than fit in these, or one.
	maxSaveBytes   = 64 << 20
	maxLoadBytes   = 16 << 20
	maxLookupBytes = 64 << 20
	// Small pages are loaded in frames of about this size, which is faster: each reuses the memory of the one before.
	smallLoadBytes, smallLoadPages = 4 << 20, 12
	// Loading is taken to move this many bytes a second until it is measured, and again when that was long ago.
	assumedLoadSpeed = 500e6
	loadSpeedLife    = time.Minute
	// A store gets as long as recomputing would take, within these bounds.
	minLookupWait, maxLookupWait = 100 * time.Millisecond, 10 * time.Second
	// A checkpoint's pieces pass between steps, so loading one gets twice as long as recomputing would take, within these.
	minTransferWait, maxTransferWait = 5 * time.Second, time.Minute
)

// loadSpeed is how fast a group's steps bring pages to its ranks.
type loadSpeed struct {
	bytesPerSecond float64
	measuredAt     time.Time
}

func (s *loadSpeed) at(now time.Time) float64 {
	if now.Sub(s.measuredAt) > loadSpeedLife {
		return assumedLoadSpeed
	}
	return s.bytesPerSecond
}

// observe learns only from a step that did little but load.
func (s *loadSpeed) observe(plan *sched.Step, pageBytes int, took time.Duration, now time.Time) {
	if bytes := len(plan.Loads) * pageBytes; bytes >= smallLoadBytes/2 && plan.Tokens <= arch.PageTokens {
		*s = loadSpeed{float64(bytes) / took.Seconds(), now}
	}
}

// budget is that of the next step.
func (r *replica) budget(now time.Time) sched.Budget {
	b := r.pace.Budget(r.scheduler)
	if r.settings.Store == nil {
		return b
	}
	pageBytes := r.settings.Model.PageBytes
	b.Loads = max(1, min(maxLoadBytes/pageBytes, max(smallLoadBytes/pageBytes, smallLoadPages)))
	b.LookupPages = max(1, maxLookupBytes/pageBytes)
	b.MinRestore = math.MaxInt
	if r.scheduler.Load().Waiting > 0 {
		b.MinRestore = r.leastWorthRestoring(now)
	}
	return b
}

// leastWorthRestoring is the number of pages from which fetching them, and their checkpoint if they need one, beats computing them.
func (r *replica) leastWorthRestoring(now time.Time) int {
	model := r.settings.Model
	for n := 1; n <= arch.PagesFor(model.Context); n *= 2 {
		pageBytes := model.PageBytes + model.StateBytes/n
		fetching, isOpen := r.settings.Store.Estimate(n, pageBytes)
		loading := float64(n*pageBytes) / r.loadSpeed.at(now)
		computing, isMeasured := r.pace.Cost(0, n*arch.PageTokens)
		if isOpen && (!isMeasured || fetching.Seconds()+loading < computing.Seconds()) {
			return n
		}
	}
	return math.MaxInt
}

// patience is how long the stores get for a run of pages.
func (r *replica) patience(first, pages int, isHandedOver bool) time.Duration {
	computing, isMeasured := r.pace.Cost(first*arch.PageTokens, pages*arch.PageTokens)
	if !isMeasured || isHandedOver {
		return maxLookupWait
	}
	return min(max(computing, minLookupWait), maxLookupWait)
}

func (r *replica) transferPatience(t sched.Transfer) time.Duration {
	computing, isMeasured := r.pace.Cost(t.Checkpoint.Position-t.Saved, t.Saved)
	if !t.IsLoad || !isMeasured || t.IsHandedOver {
		return maxTransferWait
	}
	return min(max(2*computing, minTransferWait), maxTransferWait)
}

// pendingSave is a step whose pages are on their way from the ranks.
type pendingSave struct {
	step   uint64
	sentAt time.Time
}

// admitSaves picks the pages that the last step is to save. Those for which the cache has no room are let go.
func (r *replica) admitSaves(saves []sched.Save, now time.Time) []sched.Save {
	if len(saves) == 0 {
		return nil
	}
	pageBytes := r.settings.Model.PageBytes
	saves = saves[:min(len(saves), max(1, maxSaveBytes/pageBytes))]
	if !r.settings.Store.HasRoom(len(saves) * pageBytes) {
		return nil
	}
	r.saves = append(r.saves, pendingSave{r.lastStep, now})
	return saves
}

func (r *replica) forgetSaves(isOver func(pendingSave) bool) {
	r.saves = slices.DeleteFunc(r.saves, isOver)
}

// isSaving reports whether pages are still to come from the steps up to a number, which may be that of the next.
func (r *replica) isSaving(step uint64) bool {
	return r.lastStep < step && r.scheduler.HasSaves() || len(r.saves) > 0 && r.saves[0].step <= step
}
