//go:build vulkan

package vulkan

import (
	"sync/atomic"

	"github.com/lockstep/lockstep/internal/engine/device"
	"github.com/lockstep/lockstep/internal/engine/vulkan/internal/vk"
	"github.com/lockstep/lockstep/internal/fault"
)

// progress follows the device through the dispatches, which are numbered, and knows the part of the step that each is for.
type progress struct {
	// The device writes the number of each dispatch to the beacon as it starts.
	beacon   vk.Span
	recorded uint32
	lastSeen uint32

	watcher device.Watcher
	// marks has the current one last. isBehind is set while the watcher has been told of an earlier one.
	marks    []mark
	isBehind bool
}

type mark struct {
	firstDispatch uint32
	layer         int
	phase         fault.Phase
}

func (p *progress) reached() uint32 { return atomic.LoadUint32(&valuesOf[uint32](p.beacon.Host)[0]) }

func (p *progress) tick() {
	if p.watcher != nil {
		p.watcher.Progress()
	}
}

// reportWait tells the watcher where the device is, which is at least the start of the oldest unfinished batch.
func (p *progress) reportWait(oldestUnfinished uint32) {
	running := p.reached()
	if running != p.lastSeen {
		p.lastSeen = running
		p.tick()
	}
	// The numbers wrap around, so they are compared by their difference.
	if int32(running-oldestUnfinished) < 0 {
		running = oldestUnfinished
	}
	for i := len(p.marks) - 1; i >= 0 && p.watcher != nil; i-- {
		if m := p.marks[i]; int32(running-m.firstDispatch) >= 0 {
			p.watcher.At(m.layer, m.phase)
			p.isBehind = true
			return
		}
	}
}

func (p *progress) endWait() {
	if p.isBehind {
		p.isBehind = false
		current := p.marks[len(p.marks)-1]
		p.watcher.At(current.layer, current.phase)
	}
}

// maxMarks is far more than the marks of the batches in flight.
const maxMarks = 4096

func (p *progress) mark(layer int, phase fault.Phase) {
	if len(p.marks) == maxMarks {
		p.marks = append(p.marks[:0], p.marks[maxMarks/2:]...)
	}
	p.marks = append(p.marks, mark{p.recorded + 1, layer, phase})
}

func (p *progress) forgetMarks() {
	if len(p.marks) > 1 {
		p.marks = append(p.marks[:0], p.marks[len(p.marks)-1])
	}
}
