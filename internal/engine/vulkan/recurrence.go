//go:build vulkan

package vulkan

import (
	"math"

	"github.com/lockstep/lockstep/internal/arch"
	"github.com/lockstep/lockstep/internal/engine/device"
	"github.com/lockstep/lockstep/internal/layout"
)

// stretchSteps bounds the steps of one dispatch, which come one after another, and so its time.
const stretchSteps = 64

// These are Step and Shape in delta.glsl, Stretch in delta_advance.comp, and Move in move_rows.comp.
type (
	stepArguments struct {
		inputs     [arch.Taps]uint64
		gates, dst uint64
	}
	deltaShape struct {
		prepared                               uint64
		keyHeads, valueHeads, keyDim, valueDim uint32
	}
	stretchArguments struct {
		from, to, saved    uint64
		firstStep, endStep uint32
	}
	moveArguments struct {
		dst, src uint64
		width, _ uint32
	}
)

// recurrence implements device.RecurrenceOperations. The host works out every address, so the kernels know nothing of slots.
type recurrence struct {
	queue   *queue
	kernels *kernels
	// drafted has the states of the runs whose drafts take more than one stretch.
	prepared, drafted buffer

	// These lists are kept from call to call only for their memory.
	steps []stepArguments
	// Round i has the i-th stretch of each run that has so many.
	rounds          [][]stretchArguments
	moves           []moveArguments
	keyHeads, edges []uint32
}

// deltaLayer finds the memory of one call.
type deltaLayer struct {
	arch.StateShape
	*device.Recurrence
	states *states
	x, dst device.Tensor
}

func rowAddress(t device.Tensor, row int) uint64 { return addressOf(t) + 4*uint64(row*t.Width()) }

func (l *deltaLayer) slot(slot int32, offset int) uint64 {
	return l.states.slots[slot][l.Layer].Address + 4*uint64(offset)
}

// input is the address of the convolution's input at a step, or zero for zeros. Steps before the first are the run's history.
func (l *deltaLayer) input(run *device.StateRun, step int) uint64 {
	switch {
	case step >= run.Replayed:
		return rowAddress(l.x, run.Row+step-run.Replayed) + 4*uint64(l.dst.Width())
	case step >= 0:
		return l.slot(run.Slot, l.LogAt()+step*l.LogWidth())
	case run.Fresh:
		return 0
	}
	return l.slot(run.Slot, l.LogAt()+step*l.Channels())
}

func (r *recurrence) Recur(dst, x device.Tensor, described *device.Recurrence, runs []device.StateRun) {
	r.queue.startOperation()
	s := described.States.(*states)
	l := &deltaLayer{StateShape: s.shape, Recurrence: described, states: s, x: x, dst: dst}
	r.listStretches(l, runs)
	r.listSteps(l, runs)
	shape := deltaShape{
		r.prepared.words(len(r.steps) * (l.Channels() + 2*l.ValueHeads)),
		uint32(l.KeyHeads), uint32(l.ValueHeads), uint32(s.shape.KeyDim), uint32(l.ValueDim),
	}
	steps := stage(r.queue, r.steps).Address
	r.prepare(l, shape, steps)
	r.advance(l, shape)
	for rows := range chunks(len(r.steps), maxGrid) {
		arguments := struct {
			beacon
			shape     deltaShape
			norm      normArguments
			steps     uint64
			firstStep uint32
		}{beacon{}, shape, normOf(l.Norm), steps, uint32(rows.From)}
		dispatch(r.queue, r.kernels.finishDelta, &arguments, [3]int{l.ValueHeads, rows.Len(), 1}, workOf(r.kernels, rows, dst.Width()))
	}
	r.remember(l, runs)
}

func (r *recurrence) listSteps(l *deltaLayer, runs []device.StateRun) {
	r.steps = r.steps[:0]
	for i := range runs {
		run := &runs[i]
		for step := range run.Steps() {
			var listed stepArguments
			for tap := range listed.inputs {
				listed.inputs[tap] = l.input(run, step+tap-(arch.Taps-1))
			}
			if token := step - run.Replayed; token >= 0 {
				listed.gates, listed.dst = rowAddress(l.x, run.Row+token), rowAddress(l.dst, run.Row+token)
			}
			r.steps = append(r.steps, listed)
		}
	}
}

func (r *recurrence) listStretches(l *deltaLayer, runs []device.StateRun) {
	for i := range r.rounds {
		r.rounds[i] = r.rounds[i][:0]
	}
	needsMemory := func(run *device.StateRun) bool { return run.Stretch(run.Committed(), stretchSteps).To < run.Steps() }
	needed := 0
	for i := range runs {
		needed += int(flag(needsMemory(&runs[i])))
	}
	drafted, firstStep := r.drafted.words(needed*l.HistoryAt()), 0
	for i := range runs {
		r.addStretches(l, &runs[i], firstStep, drafted)
		firstStep += runs[i].Steps()
		if needsMemory(&runs[i]) {
			drafted += 4 * uint64(l.HistoryAt())
		}
	}
}

func (r *recurrence) addStretches(l *deltaLayer, run *device.StateRun, firstStep int, drafted uint64) {
	own := l.slot(run.Slot, 0)
	from := own
	if run.Fresh {
		from = 0
	}
	// A stretch of no steps serves a run whose state must be written before its first step.
	var steps layout.Span
	if _, saves := run.SavedAfter(0); !saves && (!run.Fresh || run.Committed() > 0) {
		steps = run.Stretch(0, stretchSteps)
	}
	for round := 0; steps.From < run.Steps(); round++ {
		s := stretchArguments{from: from, firstStep: uint32(firstStep + steps.From), endStep: uint32(firstStep + steps.To)}
		switch {
		case steps.To <= run.Committed():
			s.to = own
		case steps.To < run.Steps():
			s.to = drafted
		}
		if slot, ok := run.SavedAfter(steps.To); ok {
			s.saved = l.slot(slot, 0)
		}
		if round == len(r.rounds) {
			r.rounds = append(r.rounds, nil)
		}
		r.rounds[round] = append(r.rounds[round], s)
		from, steps = s.to, run.Stretch(steps.To, stretchSteps)
	}
}

func (r *recurrence) prepare(l *deltaLayer, shape deltaShape, steps uint64) {
	decays, first := l.Channels()+l.FirstHead, 4*uint64(l.FirstHead)
	for rows := range chunks(len(r.steps), maxGrid) {
		arguments := struct {
			beacon
			shape                        deltaShape
			steps, taps, rate, bias      uint64
			decays, strengths, firstStep uint32
			queryLength                  float32
		}{
			beacon{}, shape, steps, addressOf(l.Taps), addressOf(l.Rate) + first, addressOf(l.Bias) + first,
			uint32(decays), uint32(decays + l.Gates/2), uint32(rows.From), 1 / float32(math.Sqrt(float64(l.Recurrence.KeyDim))),
		}
		grid := [3]int{2*l.KeyHeads + l.ValueHeads, rows.Len(), 1}
		dispatch(r.queue, r.kernels.prepareDelta, &arguments, grid, workOf(r.kernels, rows, l.Channels()))
	}
}

func (r *recurrence) advance(l *deltaLayer, shape deltaShape) {
	r.keyHeads = appendOwners(r.keyHeads[:0], l.Groups)
	keyHeads := stage(r.queue, r.keyHeads).Address
	const operationsPerValue = 4
	stepWork := operationsPerValue * r.kernels.floatCost() * int64(l.HistoryAt())
	for _, left := range r.rounds {
		for len(left) > 0 {
			count, work := 0, int64(0)
			for ; count < min(len(left), maxGrid) && work < r.queue.workLimit; count++ {
				work += stepWork * int64(left[count].endStep-left[count].firstStep)
			}
			arguments := struct {
				beacon
				shape               deltaShape
				stretches, keyHeads uint64
			}{beacon{}, shape, stage(r.queue, left[:count]).Address, keyHeads}
			dispatch(r.queue, l.states.advance, &arguments, [3]int{l.ValueDim / arch.Block, l.ValueHeads, count}, work)
			left = left[count:]
		}
	}
}

// remember writes the histories and the logs, after the last kernel that reads the old ones.
func (r *recurrence) remember(l *deltaLayer, runs []device.StateRun) {
	r.moves, r.edges = r.moves[:0], append(r.edges[:0], 0)
	for i := range runs {
		run := &runs[i]
		move := func(slot int32, row, step, width int) {
			r.moves = append(r.moves, moveArguments{dst: l.slot(slot, l.LogAt()+row*width), src: l.input(run, step), width: uint32(width)})
		}
		setHistory := func(slot int32, steps int) {
			for back := 1 - arch.Taps; back < 0; back++ {
				move(slot, back, steps+back, l.Channels())
			}
		}
		for _, save := range run.Saves {
			setHistory(save.Slot, save.Steps)
		}
		setHistory(run.Slot, run.Committed())
		for draft := range run.Drafts {
			move(run.Slot, draft, run.Committed()+draft, l.LogWidth())
		}
		r.edges = append(r.edges, uint32(len(r.moves)))
	}
	moves, edges := stage(r.queue, r.moves).Address, stage(r.queue, r.edges).Address
	for lists := range chunks(len(runs), maxGrid) {
		arguments := struct {
			beacon
			moves, edges uint64
		}{beacon{}, moves, edges + 4*uint64(lists.From)}
		dispatch(r.queue, r.kernels.moveRows, &arguments, [3]int{ceilDiv(l.LogWidth(), rowThreads), lists.Len(), 1}, 0)
	}
}
