package cpu

import (
	"sort"

	"github.com/lockstep/lockstep/internal/arch"
	"github.com/lockstep/lockstep/internal/engine/device"
)

const (
	// groupTokens is how many tokens meet a panel while it is in cache, and while they are.
	groupTokens = 96
	// squaresAhead is the distance at which weights that are read once are prefetched.
	squaresAhead = 2
	// narrowSquaresAhead is that for weights of under 8 bits that lie in order. Unpacking them fills the core's window
	// of instructions, so its own loads reach less far ahead.
	narrowSquaresAhead = 12
)

// product is one multiplication. A task is one group of tiles and one panel.
// Tasks are numbered group first, so a thread tends to keep its tokens from one product to the next.
type product struct {
	view       *View
	in         *Input
	groupTiles int
	perGroup   int // perGroup counts the tasks of one group.
	firstTask  int

	// multiply writes to dst.
	dst    []float32
	stride int

	// activate writes to out.
	out        *Input
	bias       []float32
	activation device.Activation
	gating     arch.Gating
}

// multiplier queues products, and runs them in one loop of a pool, so that small ones do not each make the threads wait.
type multiplier struct {
	pool    *Pool
	threads []*scratch
	queued  []product
	tasks   int
	// task is a method value, made once because making one allocates.
	task func(task, thread int)
}

func newMultiplier(pool *Pool, threads []*scratch) *multiplier {
	m := &multiplier{pool: pool, threads: threads, queued: make([]product, 0, waveRows)}
	m.task = m.runTask
	return m
}

// multiply queues a product that sets v.Width() values of dst for each token, stride values apart.
func (m *multiplier) multiply(dst []float32, stride int, v *View, in *Input) {
	if in.tokens == 0 || v.Width() == 0 {
		return
	}
	m.queue(product{view: v, in: in, perGroup: len(v.panels), dst: dst[:(in.tokens-1)*stride+v.Width()], stride: stride})
}

// activate queues a product that sets out to the activation of itself plus bias, which may be nil. With a gate, the view's panels
// are gate and up by turns, which the gating joins. out must have been Reset for as many tokens.
func (m *multiplier) activate(out *Input, v *View, in *Input, bias []float32, activation device.Activation, gating arch.Gating) {
	p := product{view: v, in: in, perGroup: len(v.panels), out: out, bias: bias, activation: activation, gating: gating}
	if activation == device.InterleavedGate {
		p.perGroup /= 2
	}
	if out.blocks != p.perGroup || out.tokens != in.tokens {
		panic("cpu: the output was reset for another product")
	}
	m.queue(p)
}

func (m *multiplier) queue(p product) {
	if p.in.form != p.view.matrix.form || p.in.blocks != p.view.blocks.Len() {
		panic("cpu: the input was reset for another view")
	}
	p.groupTiles = evenly(p.in.tiles(), groupTokens/p.in.width)
	p.firstTask = m.tasks
	m.tasks += ceilDiv(p.in.tiles(), p.groupTiles) * p.perGroup
	m.queued = append(m.queued, p)
}

// run returns when the queued products are done.
func (m *multiplier) run() {
	m.pool.For(m.tasks, m.task)
	m.queued, m.tasks = m.queued[:0], 0
}

func (m *multiplier) runTask(task, thread int) {
	after := sort.Search(len(m.queued), func(i int) bool { return m.queued[i].firstTask > task })
	if p := &m.queued[after-1]; p.out != nil {
		p.activatePanel(m.threads[thread], task-p.firstTask)
	} else {
		p.multiplyPanel(m.threads[thread], task-p.firstTask)
	}
}

// tokens gives a task's first token and their number.
func (p *product) tokens(task int) (first, count int) {
	size := p.groupTiles * p.in.width
	first = task / p.perGroup * size
	return first, min(size, p.in.tokens-first)
}

func (p *product) multiplyPanel(s *scratch, task int) {
	panel := task % p.perGroup
	first, count := p.tokens(task)
	p.panel(s, p.dst[first*p.stride+panel*Block:], p.stride, panel, first, count)
}

func (p *product) activatePanel(s *scratch, task int) {
	block := task % p.perGroup
	first, count := p.tokens(task)
	x := s.gate[:count*Block]
	switch p.activation {
	case device.InterleavedGate:
		p.biased(s, x, 2*block, first)
		p.biased(s, s.up[:len(x)], 2*block+1, first)
		applyGating(p.gating, x, s.up[:len(x)])
	case device.ExactGELU:
		p.biased(s, x, block, first)
		active.exactGELU(x)
	default:
		p.biased(s, x, block, first)
		active.gelu(x)
	}
	for tile, within := first/p.out.width, first%p.out.width; len(x) > 0; tile, within = tile+1, 0 {
		n := min(len(x), (p.out.width-within)*Block)
		p.out.put(p.out.at(tile, block)[within*p.out.recordBytes:], p.out.recordBytes, x[:n])
		x = x[n:]
	}
}

func (p *product) biased(s *scratch, dst []float32, panel, first int) {
	p.panel(s, dst, Block, panel, first, len(dst)/Block)
	p.addBias(dst, panel)
}

func (p *product) addBias(dst []float32, panel int) {
	if p.bias == nil {
		return
	}
	bias := p.bias[p.view.panels[panel]*Block:][:Block]
	for ; len(dst) > 0; dst = dst[Block:] {
		active.add(dst[:Block], bias)
	}
}

// panel multiplies one of the view's panels by count tokens.
func (p *product) panel(s *scratch, dst []float32, stride, panel, first, count int) {
	v, in := p.view, p.in
	if active.products[in.form].compact.expand != nil {
		for i, sum := range v.sums {
			s.expander.sum(dst[i*len(v.panels)*Block:], stride, v, v.panels[panel], sum, in, first, count)
		}
		return
	}
	if !in.tabled {
		p.tiles(&s.tile, dst, stride, v.panels[panel], first, count)
		return
	}
	s.pass.tokens = count
	for i, sum := range v.sums {
		s.pass.sum(dst[i*len(v.panels)*Block:], stride, v, v.panels[panel], sum, in, first/in.width)
	}
}

// hastened is the step of prefetches that would otherwise end just as their weights are needed, and so arrive late.
func hastened(step int) int { return min(step*3/2+1, cacheLine) }

// tiles also fetches weights at an even pace, so that a step of a few tokens computes in the time that it waits
// for memory anyway. If it sweeps the panel more than once, those are the next panel's.
func (p *product) tiles(t *tile, dst []float32, stride, panel, first, count int) {
	v, in, m := p.view, p.in, p.view.matrix
	size, multiply, data := forms[in.form].squareBytes, active.products[in.form].multiply, address(m.data)
	t.matrix, t.panel, t.inputStride, t.dstStride = m, panel, in.stride(), stride
	t.end, t.headers, t.planeBytes = data+uintptr(len(m.data)), address(m.headers)+uintptr(panel*m.headerBytes), m.planeBytes
	t.numberStep = 1 << m.thinning
	sweeps := ceilDiv(count, in.width) * active.sweeps(&forms[in.form], in.width)
	t.ahead, t.aheadBytes = data+uintptr(m.offset(panel+1, v.blocks.From)), ceilDiv(size, sweeps)
	t.aheadStep = ceilDiv(t.aheadBytes, ceilDiv(size, cacheLine))
	if sweeps == 1 {
		distance := squaresAhead
		if bits := forms[in.form].bits; active.inOrder && 0 < bits && bits < 8 {
			distance = narrowSquaresAhead
		}
		t.ahead = data + uintptr(m.offset(panel, v.blocks.From+distance))
	} else {
		t.aheadStep = hastened(t.aheadStep)
	}
	for token, tile := 0, first/in.width; token < count; token, tile = token+in.width, tile+1 {
		t.tokens = min(in.width, count-token)
		for i := range v.sums {
			s := &v.sums[i]
			t.block, t.leaves = v.blocks.From+s.blocks.From, s.leaves
			t.square, t.number = data+uintptr(m.offset(panel, t.block)), m.number(t.block)
			t.input = in.at(tile, s.blocks.From)[:s.blocks.Len()*t.inputStride]
			t.dst = dst[token*stride+i*len(v.panels)*Block:][:(t.tokens-1)*stride+Block]
			multiply(t)
		}
	}
}
