package coordinator

import (
	"context"
	"errors"
	"math"
	"slices"
	"time"

	"github.com/lockstep/lockstep/coordinator/internal/pages"
	"github.com/lockstep/lockstep/coordinator/internal/sched"
	"github.com/lockstep/lockstep/internal/arch"
	"github.com/lockstep/lockstep/internal/wire"
	"github.com/lockstep/lockstep/transport"
)

const (
	// A step moves no more pages than fit in these, or one.
	maxSaveBytes = 64 << 20
	maxLoadBytes = 16 << 20
	// Small pages are loaded in frames of about this size, which is faster: each reuses the memory of the one before.
	smallLoadBytes, smallLoadPages = 4 << 20, 12
	// Loading is taken to be this fast until it is measured, and again when that was long ago.
	assumedLoadSpeed = 500e6 // bytes a second
	loadSpeedLife    = time.Minute
	// A store gets as long as recomputing would take, within these bounds.
	minRestoreWait, maxRestoreWait = 100 * time.Millisecond, 10 * time.Second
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

// budget is the next step's, with restores allowed from the size at which they beat recomputing.
func (l *loop) budget(g *group) sched.Budget {
	b := g.pace.Budget(g.sched)
	if l.cache == nil {
		return b
	}
	pageBytes := l.model.WholePageBytes
	b.Loads, b.MinRestore = max(1, min(maxLoadBytes/pageBytes, max(smallLoadBytes/pageBytes, smallLoadPages))), math.MaxInt
	for n := 1; n <= pagesFor(l.kv.longestSequence()) && g.sched.Load().Waiting > 0; n *= 2 {
		fetching, open := l.cache.Estimate(n, pageBytes)
		recomputing, measured := g.pace.Cost(0, n*arch.PageTokens)
		if open && (!measured || fetching.Seconds()+float64(n*pageBytes)/g.loadSpeed.at(l.now) < recomputing.Seconds()) {
			b.MinRestore = n
			break
		}
	}
	return b
}

// restore looks a sequence's pages up off the loop, while other sequences' steps go on.
func (l *loop) restore(g *group, r sched.Restore) {
	patience := maxRestoreWait
	if cost, measured := g.pace.Cost(r.Present*arch.PageTokens, (len(r.Keys)-r.Present)*arch.PageTokens); measured && !r.Sequence.HandedOver {
		patience = min(max(cost, minRestoreWait), maxRestoreWait)
	}
	scheduler := g.sched
	l.helpers.Go(func() {
		ctx, cancel := context.WithTimeout(l.life, patience)
		defer cancel()
		var draft [][]byte
		found := l.cache.Prefix(ctx, r.Keys[r.Present:], l.model.WholePageBytes)
		if l.model.HasDraftModel() && len(found) > 0 {
			keys := make([]pages.Key, r.Present+len(found))
			for i := range keys {
				keys[i] = l.model.DraftKey(r.Keys[i])
			}
			draft = l.cache.Prefix(ctx, keys, l.model.Drafter.Spec(1).WholePageBytes())
		}
		l.post(func() {
			if g.sched == scheduler {
				scheduler.Restored(r, found, draft)
			}
		})
	})
}

// observeLoads learns from a step that did little but load.
func (l *loop) observeLoads(g *group, step *sched.Step, took time.Duration) {
	if bytes := len(step.Loads) * l.model.WholePageBytes; bytes >= smallLoadBytes/2 && step.Tokens <= arch.PageTokens {
		g.loadSpeed = loadSpeed{float64(bytes) / took.Seconds(), l.now}
	}
	l.totals.CachedTokens += int64(step.CachedTokens)
	l.metrics.groups[g.index].cacheHits.Add(float64(step.CachedTokens))
}

// save names the pages that the ranks are to send. Those for which the cache has no room are let go.
func (l *loop) save(g *group, saves []sched.Save) (named []wire.Page) {
	saves = saves[:min(len(saves), max(1, maxSaveBytes/l.model.WholePageBytes))]
	if len(saves) == 0 || !l.cache.HasRoom(len(saves)*l.model.WholePageBytes) {
		return nil
	}
	l.harvest.expect(&savingStep{epoch: g.epoch, number: g.lastStep, sentAt: time.Now(), layout: g.layout, saves: saves})
	for _, s := range saves {
		named = append(named, s.Page)
	}
	return named
}

// takeSaved runs off the loop.
func (l *loop) takeSaved(saved *wire.Saved, _ transport.Message) {
	step := l.harvest.find(func(s *savingStep) bool { return s.epoch == saved.Epoch && s.number == saved.Step })
	if step == nil {
		return
	}
	if !step.join(l.model, saved) {
		l.harvest.forget(step)
		l.post(func() {
			l.dropFrame(wire.SavedSubject, errors.New("damaged frame: it is not a rank's part of the pages asked for"))
		})
		return
	}
	if len(step.arrived) < step.layout.Ranks() {
		return
	}
	for i, s := range step.saves {
		if !s.Draft {
			l.cache.Put(s.Key, step.pages[i], s.Depth)
		} else if step.pages[i] != nil {
			l.cache.Put(l.model.DraftKey(s.Key), step.pages[i], s.Depth)
		}
	}
	if l.harvest.forget(step); l.cfg.PrefillReplicas > 0 {
		l.post(l.handOver)
	}
}

// isSaving reports whether pages are on their way from the ranks.
func (l *loop) isSaving() bool {
	return slices.ContainsFunc(l.groups, func(g *group) bool {
		return g.sched != nil && (g.sched.HasSaves() || l.harvest.awaits(g.epoch, g.lastStep))
	})
}
