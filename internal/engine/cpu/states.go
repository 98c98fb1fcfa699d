package cpu

import (
	"github.com/lockstep/lockstep/internal/arch"
	"github.com/lockstep/lockstep/internal/layout"
)

// states is a device.States. It holds them as [slot][layer], each layer in the order in which it is stored.
type states struct {
	shape  arch.StateShape
	layers int
	data   []float32
}

func (s *states) layer(slot int32, layer int) []float32 {
	size := s.shape.Values()
	return s.data[(int(slot)*s.layers+layer)*size:][:size]
}

func (s *states) Copy(dst, src int32) {
	for layer := range s.layers {
		copy(s.layer(dst, layer), s.layer(src, layer))
	}
}

func (s *states) Export(dst []byte, slot int32, layer int) ([]byte, error) {
	return append(dst, cast[byte](s.layer(slot, layer)[:s.shape.LogAt()])...), nil
}

func (s *states) Import(slot int32, layer int, data []byte, runs []layout.Span) error {
	dst := cast[byte](s.layer(slot, layer))
	for _, run := range runs {
		dst = dst[copy(dst, data[run.From:run.To]):]
	}
	return nil
}
