//go:build vulkan

package vulkan

import (
	"github.com/lockstep/lockstep/internal/arch"
	"github.com/lockstep/lockstep/internal/engine/device"
	"github.com/lockstep/lockstep/internal/engine/vulkan/internal/vk"
	"github.com/lockstep/lockstep/internal/layout"
)

// states is a device.States. Each layer of each slot has memory of its own, laid out as it is stored.
type states struct {
	bridge  *bridge
	shape   arch.StateShape
	advance vk.Pipeline
	slots   [][]vk.Span
}

func (m *memory) States(slots, layers int, shape arch.StateShape) device.States {
	s := &states{bridge: m.bridge, shape: shape, advance: m.kernels.forKeyDim(shape.KeyDim), slots: make([][]vk.Span, slots)}
	for slot := range s.slots {
		for range layers {
			s.slots[slot] = append(s.slots[slot], m.fixed.take(4*int64(shape.Values()), onDevice))
		}
	}
	return s
}

func (s *states) Copy(dst, src int32) {
	var transfers []transfer
	for layer, from := range s.slots[src] {
		transfers = append(transfers, transfer{s.slots[dst][layer], from})
	}
	s.bridge.queue.copy(transfers...)
}

func (s *states) Export(dst []byte, slot int32, layer int) ([]byte, error) {
	start, size := len(dst), 4*s.shape.LogAt()
	dst = append(dst, make([]byte, size)...)
	return dst, s.bridge.move([]run{{dst[start:], s.slots[slot][layer].Slice(0, int64(size))}}, false)
}

func (s *states) Import(slot int32, layer int, data []byte, parts []layout.Span) error {
	var runs []run
	var offset int64
	for _, part := range parts {
		runs = append(runs, run{data[part.From:part.To], s.slots[slot][layer].Slice(offset, int64(part.Len()))})
		offset += int64(part.Len())
	}
	return s.bridge.move(runs, true)
}
