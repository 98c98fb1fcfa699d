package dispatch

import (
	"slices"
	"time"

	"github.com/lockstep/lockstep/coordinator/internal/sched"
	"github.com/lockstep/lockstep/internal/session"
	"github.com/lockstep/lockstep/internal/wire"
)

// This file keeps a group's pages across a planned change: of its leader, or of one of its workers.

const (
	// One round of a copy moves no more pages than fit in this, or one.
	maxCopyBytes = 32 << 20
	// Pages that no running sequence holds are copied only for this long.
	idleCopyTime = 2 * time.Second
)

// GroupPages is what a group's ranks hold at the end of an epoch.
type GroupPages struct {
	Group  int         `json:"group"`
	Epoch  uint64      `json:"epoch"`
	Labels wire.Labels `json:"labels"`
}

// pageCopy brings a group's pages to the successors of some of its ranks, in rounds between the steps that serve.
type pageCopy struct {
	// epoch is that of the successors, and zero if there are none.
	epoch     uint64
	startedAt time.Time
	// held is what they are known to have.
	held session.Holdings
	// sent counts the rounds, and loaded those that they have finished. The last round has these labels.
	sent, loaded uint64
	labels       wire.Labels
	// isLast says that the last round had room for all that was missing. Once that has been loaded, the copy isDone.
	isLast, isDone bool
}

func (r *replica) pages() GroupPages {
	return GroupPages{r.group, r.epoch, r.scheduler.Inventory.Settled()}
}

// keepPages comes before an epoch is closed.
func (r *replica) keepPages(e GroupFenced) {
	r.kept = GroupPages{}
	if e.Cause != nil || r.state != serving {
		return
	}
	r.kept = r.pages()
	if e.HasSuccessors {
		r.kept.Labels = slices.DeleteFunc(r.kept.Labels, func(label wire.Label) bool { return !r.copying.held.Has(label) })
	}
}

// takeKept returns all that the ranks of a new epoch are known to hold.
func (r *replica) takeKept(e GroupReady) wire.Labels {
	kept := r.kept
	r.kept = GroupPages{}
	if e.KeepsPagesOf != kept.Epoch {
		return e.Labels
	}
	return slices.Concat(kept.Labels, e.Labels)
}

func (f *fleet) takeOver(held []GroupPages) {
	for _, r := range f.replicas {
		f.setState(r, regrouping)
		if i := slices.IndexFunc(held, func(g GroupPages) bool { return g.Group == r.group }); i >= 0 {
			r.kept = held[i]
		}
	}
}

func (f *fleet) rehearsed(e Rehearsed, now time.Time) {
	r := f.replicas[e.Group]
	if r.state != serving {
		return
	}
	c := &r.copying
	if e.Epoch != c.epoch {
		*c = pageCopy{epoch: e.Epoch, startedAt: now}
	}
	if c.loaded < c.sent && e.Finished == c.sent {
		c.loaded = c.sent
		c.held.Note(&wire.Step{Labels: c.labels})
	}
	f.markChanged(r)
}

// copyPages sends a step that does nothing but start the next round of a copy, and reports whether one was due.
func (d *Dispatcher) copyPages(r *replica) bool {
	c, model := &r.copying, &d.settings.Model
	if c.epoch == 0 || c.isDone || c.loaded < c.sent {
		return false
	}
	most := max(1, maxCopyBytes/model.PageBytes)
	var missing []wire.Page
	// Pages are of no use to a recurrent model without their checkpoints, which move only through a store.
	if !c.isLast && model.StateBytes == 0 {
		missing, c.labels = r.scheduler.Inventory.Missing(c.held.Has, most, d.now.Sub(c.startedAt) < idleCopyTime)
	}
	if len(missing) == 0 {
		c.isDone = true
		d.out.emit(PagesCopied{r.group, c.epoch})
		return false
	}
	c.isLast = len(missing) < most
	if d.drafter.follows() {
		for _, page := range missing {
			missing = append(missing, wire.Page{Number: page.Number, Draft: true})
		}
	}
	c.sent++
	step := r.launch(&sched.Step{}, false, d.now)
	step.Frame.Save = missing
	step.Copy = &wire.Step{Epoch: c.epoch, Number: c.sent, Load: slices.Clone(missing)}
	c.held.Note(step.Copy)
	d.fleet.stepsInFlight++
	d.out.emit(step)
	return true
}
