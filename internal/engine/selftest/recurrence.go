package selftest

import (
	"encoding/binary"
	"fmt"
	"math"

	"github.com/lockstep/lockstep/internal/arch"
	"github.com/lockstep/lockstep/internal/engine/device"
	"github.com/lockstep/lockstep/internal/layout"
)

// recurrence has the size of a real model's keys, for which a GPU compiles a kernel of its own. The rank's heads are
// the last of one group and the first two of the next. Its runs log drafts, replay some, and save states on the way.
func recurrence(b *bench) {
	const slots, layer = 5, 1
	shape := arch.StateShape{KeyHeads: 2, ValueHeads: 3, KeyDim: 128, ValueDim: arch.Block, Gates: 2 * arch.Block, Drafts: 3}
	r := &device.Recurrence{
		States: b.memory.States(slots, 2, shape), Layer: layer, KeyDim: shape.KeyDim, FirstHead: 2, Groups: []layout.Span{span(0, 1), span(1, 3)},
		Taps: b.tensor(1, arch.Taps*shape.Channels(), 0.5), Rate: b.empty(1, arch.Block), Bias: b.tensor(1, arch.Block, 1),
		Norm: b.norm(shape.ValueDim, false),
	}
	// The last head forgets so fast that its decayed state is subnormal.
	rates := b.Write(r.Rate)
	clear(rates)
	copy(rates[r.FirstHead:], []float32{-0.01, -1, map[Inputs]float32{Ordinary: -2, Crafted: -100}[b.inputs]})
	for step, runs := range [][]device.StateRun{{
		{Slot: 0, Fresh: true, Tokens: 7, Drafts: 3, Saves: []device.StateSave{{Steps: 2, Slot: 2}, {Steps: 5, Slot: 3}}},
		{Slot: 1, Fresh: true, Row: 7, Tokens: 2, Drafts: 2},
	}, {
		{Slot: 0, Replayed: 2, Tokens: 1, Saves: []device.StateSave{{Steps: 0, Slot: 4}}},
		{Slot: 1, Replayed: 1, Row: 1, Tokens: 8, Drafts: 1},
	}} {
		width := shape.ValueHeads * shape.ValueDim
		dst := b.empty(9, width)
		b.Recur(dst, b.tensor(9, width+shape.LogWidth(), 1), r, runs)
		b.record(fmt.Sprintf("the outputs of step %d", step), dst)
	}
	for slot := range int32(slots) {
		data, err := r.States.Export(nil, slot, layer)
		b.check(err)
		values := make([]float32, len(data)/4)
		for i := range values {
			values[i] = math.Float32frombits(binary.LittleEndian.Uint32(data[4*i:]))
		}
		b.results = append(b.results, result{fmt.Sprintf("the state in slot %d", slot), values})
	}
}
