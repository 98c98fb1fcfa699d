package cpu

import (
	"slices"

	"github.com/lockstep/lockstep/internal/arch"
	"github.com/lockstep/lockstep/internal/engine/device"
	"github.com/lockstep/lockstep/internal/layout"
)

// stretchTokens is how many tokens pass a strip of the state while it is in the core's first cache.
const stretchTokens = 16

// ones makes SwiGLU a plain SiLU.
var ones = slices.Repeat([]float32{1}, stretchTokens*arch.MaxDeltaDim)

// recurrence implements Recur. A task takes some value heads of one key head through all steps of one run.
type recurrence struct {
	pool    *Pool
	threads []*headWalker
	gates   *rowLoop[*recurrenceCall]
	// These are method values, made once because making one allocates.
	walkTask, rememberTask func(task, thread int)

	call recurrenceCall
	// Every run has a task for each of the bundles.
	bundles []headBundle
}

type headBundle struct {
	keyHead int
	heads   layout.Span
}

func newRecurrence(pool *Pool) *recurrence {
	r := &recurrence{pool: pool}
	for range pool.Threads() {
		r.threads = append(r.threads, &headWalker{recurrenceCall: &r.call, pool: pool})
	}
	r.gates = newRowLoop(pool, func(c **recurrenceCall, row, _ int) { (*c).finishGates(row) })
	r.walkTask = func(task, thread int) {
		r.threads[thread].walk(&r.call.runs[task/len(r.bundles)], r.bundles[task%len(r.bundles)])
	}
	r.rememberTask = func(task, _ int) { r.call.remember(&r.call.runs[task]) }
	return r
}

func (r *recurrence) Recur(dst, x device.Tensor, described *device.Recurrence, runs []device.StateRun) {
	s := described.States.(*states)
	r.call = recurrenceCall{
		StateShape: s.shape, states: s, described: described, runs: runs, x: rowsOf(x), out: rowsOf(dst),
		taps: valuesOf(described.Taps), rate: valuesOf(described.Rate), bias: valuesOf(described.Bias), norm: normOf(described.Norm),
		zeros: resizeList(r.call.zeros, s.shape.Channels()),
	}
	const valuesPerGate = 64
	r.gates.run(&r.call, x.Rows(), s.shape.Gates*valuesPerGate)
	r.bundle(described.Groups)
	r.pool.For(len(runs)*len(r.bundles), r.walkTask)
	r.pool.For(len(runs), r.rememberTask)
}

// bundle keeps the heads of a group together, which prepares their queries and keys once, unless threads would lack work.
func (r *recurrence) bundle(groups []layout.Span) {
	const enoughTasksPerThread = 4
	r.bundles = r.bundles[:0]
	most := 1
	for keyHead, group := range groups {
		size := group.Len()
		if len(groups) < enoughTasksPerThread*r.pool.Threads() {
			size = 1
		}
		most = max(most, size)
		for head := group.From; head < group.To; head += size {
			r.bundles = append(r.bundles, headBundle{keyHead, layout.Span{From: head, To: head + size}})
		}
	}
	for _, w := range r.threads {
		w.reserve(most)
	}
}

// recurrenceCall is the arguments of the call in progress, which the pool's tasks read.
type recurrenceCall struct {
	arch.StateShape
	states           *states
	described        *device.Recurrence
	runs             []device.StateRun
	x, out           rows
	taps, rate, bias []float32
	norm             Norm
	zeros            []float32
}

func (c *recurrenceCall) slot(slot int32) []float32 { return c.states.layer(slot, c.described.Layer) }

func (c *recurrenceCall) finishGates(row int) {
	gates := c.x.row(row)[c.out.width+c.Channels():]
	finishGates(gates[:c.Gates/2], gates[c.Gates/2:], c.rate, c.bias)
}

// input gives what starts with the convolution's input at one of a run's steps. Those before the first are its history.
func (c *recurrenceCall) input(run *device.StateRun, step int) []float32 {
	switch {
	case step >= run.Replayed:
		return c.x.row(run.Row + step - run.Replayed)[c.out.width:]
	case step >= 0:
		return c.slot(run.Slot)[c.LogAt()+step*c.LogWidth():]
	case run.Fresh:
		return c.zeros
	}
	return c.slot(run.Slot)[c.LogAt()+step*c.Channels():]
}

// remember writes the histories and the log, once no task reads the old ones.
func (c *recurrenceCall) remember(run *device.StateRun) {
	setHistory := func(slot int32, steps int) {
		for back := 1 - arch.Taps; back < 0; back++ {
			copy(c.slot(slot)[c.LogAt()+back*c.Channels():][:c.Channels()], c.input(run, steps+back))
		}
	}
	for _, save := range run.Saves {
		setHistory(save.Slot, save.Steps)
	}
	setHistory(run.Slot, run.Committed())
	for i := range run.Drafts {
		copy(c.slot(run.Slot)[c.LogAt()+i*c.LogWidth():][:c.LogWidth()], c.input(run, run.Committed()+i))
	}
}

// headWalker is one thread's memory for its tasks.
type headWalker struct {
	*recurrenceCall
	pool *Pool
	// inputs has those of a stretch's steps, after the ones before it that the convolution reaches.
	inputs                [arch.Taps - 1 + stretchTokens][]float32
	queries, keys, values []float32
	gates                 [2 * stretchTokens]float32
	// drafted has the heads' states while they pass drafts.
	drafted []float32
	// ahead has, in pairs, the first rows of what a head will soon read or write. Only the first pair's second is not in x.
	ahead       [3][2]uintptr
	convolution convolution
	strip       strip
}

func (w *headWalker) reserve(heads int) {
	w.queries = Resize(w.queries, stretchTokens*w.KeyDim)
	w.keys = Resize(w.keys, (stretchTokens+1)*w.KeyDim)
	w.values = Resize(w.values, stretchTokens*w.ValueDim)
	w.drafted = Resize(w.drafted, heads*w.HeadValues())
}

func (w *headWalker) walk(run *device.StateRun, b headBundle) {
	statesIn := func(slot int32) []float32 {
		return w.slot(slot)[b.heads.From*w.HeadValues() : b.heads.To*w.HeadValues()]
	}
	from := statesIn(run.Slot)
	if run.Fresh {
		clear(from)
	}
	for done := 0; ; {
		if slot, ok := run.SavedAfter(done); ok {
			copy(statesIn(slot), from)
		}
		if done == run.Steps() {
			return
		}
		to := from
		if done == run.Committed() {
			to = w.drafted[:len(from)]
		}
		steps := run.Stretch(done, stretchTokens)
		w.prepareKeys(run, b.keyHead, steps)
		for i := range b.heads.Len() {
			w.listAhead(run, b.keyHead, b.heads.From+i, steps)
			w.advance(b.heads.From+i, steps.Len(), from[i*w.HeadValues():], to[i*w.HeadValues():])
			w.finish(run, b.heads.From+i, steps)
		}
		from, done = to, steps.To
		if done%(64*stretchTokens) == 0 {
			w.pool.Tick()
		}
	}
}

// prepareKeys finds a stretch's inputs, and makes one key head's queries and keys from them.
func (w *headWalker) prepareKeys(run *device.StateRun, keyHead int, steps layout.Span) {
	for i := range arch.Taps - 1 + steps.Len() {
		w.inputs[i] = w.input(run, steps.From+i-(arch.Taps-1))
	}
	dim := w.KeyDim
	w.convolve(w.queries[:steps.Len()*dim], keyHead*dim, dim)
	w.convolve(w.keys[:steps.Len()*dim], (w.KeyHeads+keyHead)*dim, dim)
	queryLength := 1 / sqrt(float32(w.described.KeyDim))
	for i := range steps.Len() {
		scaleToLength(w.queries[i*dim:][:dim], queryLength)
		scaleToLength(w.keys[i*dim:][:dim], 1)
	}
}

// convolve fills dst with SiLU of the convolution of so many channels, for one step after another.
func (w *headWalker) convolve(dst []float32, channel, count int) {
	c := &w.convolution
	c.weights, c.stride = w.taps[channel:][:(arch.Taps-1)*w.Channels()+count], w.Channels()
	for step := range len(dst) / count {
		c.dst = dst[step*count:][:count]
		for tap := range c.inputs {
			c.inputs[tap] = w.inputs[step+tap][channel:][:count]
		}
		active.convolve(c)
	}
	active.swiglu(dst, ones[:len(dst)])
}

// listAhead finds this stretch's gates and results, and the next one's queries, keys and values. A head's part of
// each row is too short for the CPU to prefetch by itself.
func (w *headWalker) listAhead(run *device.StateRun, keyHead, head int, steps layout.Span) {
	row := run.Row + max(0, steps.From-run.Replayed)
	at := func(r rows, row, column int) uintptr { return address(r.data) + uintptr(4*(row*r.width+column)) }
	next, queries, own := row+steps.Len(), w.out.width+keyHead*w.KeyDim, head*w.ValueDim
	keys, values := queries+w.KeyHeads*w.KeyDim, w.out.width+2*w.KeyHeads*w.KeyDim+own
	w.ahead = [...][2]uintptr{
		{at(w.x, row, own), at(w.out, row, own)},
		{at(w.x, next, queries), at(w.x, next, keys)},
		{at(w.x, next, values), at(w.x, next, values)},
	}
}

// advance takes one head's state through the stretch, and leaves its outputs in values.
func (w *headWalker) advance(head, tokens int, from, to []float32) {
	w.convolve(w.values[:tokens*w.ValueDim], 2*w.KeyHeads*w.KeyDim+head*w.ValueDim, w.ValueDim)
	decayAt := w.Channels() + w.described.FirstHead + head
	for i, input := range w.inputs[arch.Taps-1:][:tokens] {
		w.gates[2*i], w.gates[2*i+1] = input[decayAt], input[decayAt+w.Gates/2]
	}
	s, size := &w.strip, w.KeyDim*Block
	s.dim, s.tokens, s.valueStride = w.KeyDim, tokens, w.ValueDim
	s.queries, s.keys, s.gates = w.queries, w.keys, w.gates[:]
	for i := range w.ValueDim / Block {
		s.from, s.to, s.values = from[i*size:][:size], to[i*size:][:size], w.values[i*Block:]
		s.ahead = address(s.from) + uintptr(4*size)
		s.rows = w.ahead[min(i, len(w.ahead)-1)]
		s.rowStrides = [2]uintptr{uintptr(4 * w.x.width), uintptr(4 * w.x.width)}
		if i == 0 {
			s.rowStrides[1] = uintptr(4 * w.out.width)
		}
		active.advance(s)
	}
}

// finish normalizes and gates one head's outputs. Replayed steps have none.
func (w *headWalker) finish(run *device.StateRun, head int, steps layout.Span) {
	dim := w.ValueDim
	for step := max(steps.From, run.Replayed); step < steps.To; step++ {
		row := run.Row + step - run.Replayed
		output, dst := w.values[(step-steps.From)*dim:][:dim], w.out.row(row)[head*dim:][:dim]
		w.norm.Apply(output, output)
		copy(dst, w.x.row(row)[head*dim:])
		active.swiglu(dst, output)
	}
}
