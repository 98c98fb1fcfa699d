package worker

import (
	"sync"

	"github.com/lockstep/lockstep/internal/engine/model"
	"github.com/lockstep/lockstep/internal/wire"
)

// Past this many steps' pages that NATS has not taken yet, a step's are not saved.
const savedBacklog = 4

// Saving reuses its memory, since fresh pages cost more than the copies do. An idle worker lets it go.
var spareParts, spareFrames sync.Pool

func spare(pool *sync.Pool) []byte {
	if old, ok := pool.Get().(*[]byte); ok {
		return *old
	}
	return nil
}

// movePages copies out the pages that the step saves, and then copies in those that it loads.
func (x *executor) movePages(saved chan<- *wire.Saved) (err error) {
	if len(x.step.Save) > 0 && len(saved) < cap(saved) {
		frame := &wire.Saved{Epoch: x.Epoch, Step: x.step.Number, Rank: x.Rank, Parts: make([]wire.Bulk, len(x.step.Save))}
		for i, page := range x.step.Save {
			if m := x.holder(page); m != nil {
				if frame.Parts[i], err = m.ExportPage(spare(&spareParts), page.Number); err != nil {
					return err
				}
			}
		}
		saved <- frame
	}
	for _, page := range x.step.Load {
		if m := x.holder(page); m != nil {
			if err := m.ImportPage(page.Number, page.Data); err != nil {
				return err
			}
			x.tracker.Moved()
		}
	}
	return nil
}

// holder is nil where this rank has no part in a page.
func (x *executor) holder(page wire.Page) *model.Model {
	if !page.Draft {
		return x.loaded.model
	}
	if d := x.loaded.drafts.drafter; d != nil {
		return d.Model()
	}
	return nil
}

// sendSaved runs behind the steps.
func (x *executor) sendSaved(saved <-chan *wire.Saved) {
	for frame := range saved {
		encoded := wire.EncodeOver(spare(&spareFrames), frame)
		_ = x.data.Publish(wire.SavedSubject, encoded) // pages that are lost are misses later
		spareFrames.Put(&encoded)
		for _, part := range frame.Parts {
			spareParts.Put(new([]byte(part)))
		}
	}
}
