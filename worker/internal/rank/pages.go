package rank

import (
	"sync"

	"github.com/lockstep/lockstep/internal/wire"
)

// Saving reuses its memory, since fresh pages cost more than the copies do. An idle worker lets it go.
var spareParts, spareFrames sync.Pool

func spare(pool *sync.Pool) []byte {
	if old, ok := pool.Get().(*[]byte); ok {
		return *old
	}
	return nil
}

// pageMover copies pages between a rank's KV and the frames that carry them to and from the stores.
type pageMover struct {
	epoch   *epoch
	unsent  *backlog
	sending sync.WaitGroup
}

func startPageMover(e *epoch) *pageMover {
	p := &pageMover{epoch: e, unsent: newBacklog()}
	p.sending.Go(p.send)
	return p
}

func (p *pageMover) stop() {
	p.unsent.close()
	p.sending.Wait()
}

// move copies out the pages that the step saves, and then copies in those that it loads.
// While NATS is behind, pages are not saved, so that steps never wait for it.
func (p *pageMover) move(step *wire.Step) error {
	if len(step.Save) > 0 && p.unsent.hasRoom() {
		if err := p.save(step); err != nil {
			return err
		}
	}
	for _, page := range step.Load {
		holder := p.epoch.share.holder(page)
		if holder == nil {
			continue
		}
		if err := holder.ImportPage(page.Number, page.Window, page.Data); err != nil {
			return err
		}
		p.epoch.Tracker.Moved()
	}
	return nil
}

func (p *pageMover) save(step *wire.Step) error {
	frame := &wire.Saved{Epoch: step.Epoch, Step: step.Number, Rank: p.epoch.Rank, Parts: make([]wire.Bulk, len(step.Save))}
	for i, page := range step.Save {
		holder := p.epoch.share.holder(page)
		if holder == nil {
			continue
		}
		part, err := holder.ExportPage(spare(&spareParts), page.Number, page.Window)
		if err != nil {
			return err
		}
		frame.Parts[i] = part
	}
	p.unsent.add(frame)
	return nil
}

// send runs behind the steps.
func (p *pageMover) send() {
	for frame := range p.unsent.take {
		encoded := wire.EncodeOver(spare(&spareFrames), frame)
		// Pages that are lost here are misses later.
		_ = p.epoch.Data.Publish(wire.SavedSubject, encoded)
		spareFrames.Put(&encoded)
		for _, part := range frame.Parts {
			spareParts.Put(new([]byte(part)))
		}
	}
}
