package cpu

import (
	"math"

	"github.com/lockstep/lockstep/internal/engine/device"
)

// fullQueries is how many queries meet a head's keys and values at a time. Their scores stay in the core's cache.
const fullQueries = 2 * maxTileTokens

// fullAttention implements AttendToAll. A task is one head of one input. It lays out the keys and the values as
// float32 matrices, so that both of attention's sums are ordinary products.
type fullAttention struct {
	pool    *Pool
	threads []fullHead
	// task is a method value, made once because making one allocates.
	task func(task, thread int)
	call fullCall
}

// fullCall is the arguments of the call in progress, which the pool's tasks read.
type fullCall struct {
	heads, out rows
	bias       []float32
	runs       []device.Run
	count, dim int // dim includes the padding.
	scale      float32
}

func newFullAttention(pool *Pool, threads []*scratch) *fullAttention {
	at := &fullAttention{pool: pool, threads: make([]fullHead, len(threads))}
	for i, s := range threads {
		at.threads[i].scratch = s
	}
	at.task = at.attendHead
	return at
}

func (at *fullAttention) AttendToAll(dst, heads device.Tensor, a *device.FullAttention, runs []device.Run) {
	at.call = fullCall{
		heads: rowsOf(heads), out: rowsOf(dst), bias: valuesOf(a.Bias), runs: runs,
		count: a.Heads, dim: Padded(a.HeadDim), scale: 1 / sqrt(float32(a.HeadDim)),
	}
	at.pool.For(len(runs)*a.Heads, at.task)
}

func (at *fullAttention) attendHead(task, thread int) {
	c, h := &at.call, &at.threads[thread]
	run, head := &c.runs[task/c.count], task%c.count
	h.touch(c, run, head)
	h.pack(c, run, head)
	for first := 0; first < run.Tokens; first += fullQueries {
		count := min(fullQueries, run.Tokens-first)
		h.score(c, run.QueryRow+first, count, head)
		h.weigh(c, run.Length, count)
		h.mix(c, run.OutRow+first, count, head)
		if run.Length > segmentKeys {
			at.pool.Tick()
		}
	}
}

// The three parts of a row of heads.
const (
	queryPart = iota
	keyPart
	valuePart
)

// biased sets dst to one head of a part of a row, with its bias.
func (c *fullCall) biased(dst []float32, row, part, head int) {
	start := (part*c.count + head) * c.dim
	copy(dst, c.heads.row(row)[start:][:c.dim])
	if c.bias != nil {
		active.add(dst[:c.dim], c.bias[start:][:c.dim])
	}
}

// fullHead is one thread's memory for the head that it works on.
type fullHead struct {
	scratch *scratch
	// keys has a row for each position, and values a column.
	keys, values     floatMatrix
	queries, weights Input
	scores           rows
	sums             [fullQueries]float32
	row              [MaxHeadDim]float32
	touched          uint32
}

// touch reads a value of each cache line of a head. The rows lie far apart, and in so short a loop their misses overlap.
func (h *fullHead) touch(c *fullCall, run *device.Run, head int) {
	var bits uint32
	for part := range valuePart + 1 {
		values := c.heads.data[run.QueryRow*c.heads.width+(part*c.count+head)*c.dim:]
		for line := 0; line < c.dim; line += lanes {
			for position := range run.Length {
				bits |= math.Float32bits(values[position*c.heads.width+line])
			}
		}
	}
	h.touched = bits
}

func (h *fullHead) pack(c *fullCall, run *device.Run, head int) {
	padded, row := Padded(run.Length), h.row[:c.dim]
	h.keys.reset(padded, c.dim)
	h.values.reset(c.dim, padded)
	for position := range run.Length {
		c.biased(row, run.QueryRow+position, keyPart, head)
		h.keys.matrix.SetRow(position, row)
		c.biased(row, run.QueryRow+position, valuePart, head)
		h.values.setColumn(position, row)
	}
	// The padding's keys can be anything, because their scores are never read.
	clear(row)
	for position := run.Length; position < padded; position++ {
		h.values.setColumn(position, row)
	}
}

func (h *fullHead) score(c *fullCall, firstRow, count, head int) {
	h.queries.Reset(&h.keys.view, count)
	for i := range count {
		c.biased(h.row[:], firstRow+i, queryPart, head)
		h.queries.Set(i, 0, h.row[:c.dim])
	}
	// The extra cache line spreads the rows over cache sets.
	h.scores.reset(count, h.keys.view.Width()+lanes)
	h.keys.multiply(h.scratch, h.scores.data, h.scores.width, &h.queries)
}

// weigh turns each query's scores into weights, and keeps their sum.
func (h *fullHead) weigh(c *fullCall, length, count int) {
	h.weights.Reset(&h.values.view, count)
	for i := range count {
		scores := h.scores.row(i)[:Padded(length)]
		for position := length; position < len(scores); position++ {
			scores[position] = minusInfinity
		}
		h.sums[i] = active.expSum(scores, scores, Max(scores), c.scale)
		h.weights.Set(i, 0, scores)
	}
}

func (h *fullHead) mix(c *fullCall, firstRow, count, head int) {
	h.values.multiply(h.scratch, c.out.data[firstRow*c.out.width+head*c.dim:], c.out.width, &h.weights)
	for i := range count {
		mixed := c.out.row(firstRow + i)[head*c.dim:][:c.dim]
		active.scale(mixed, mixed, 1/h.sums[i])
	}
}

// floatMatrix is a float32 matrix that is filled again and again in the same memory, with the view of all of it.
type floatMatrix struct {
	matrix Matrix
	view   View
	sum    [1]sum
	leaf   [1]leaf
}

// reset takes whole blocks of rows and of columns, and leaves arbitrary values in them.
func (m *floatMatrix) reset(rows, cols int) {
	size, blocks := forms[F32].squareBytes, cols/Block
	// A spare square keeps the kernels from wrapping around at the end of the data.
	data := Resize(m.matrix.data, (rows/Block*blocks+1)*size)
	m.matrix = Matrix{form: F32, blocks: blocks, planeBytes: size, turnBytes: planes * size, data: data}
	m.view = View{matrix: &m.matrix, panels: m.view.panels[:0], sums: m.sum[:]}
	m.view.blocks.To = blocks
	for panel := range rows / Block {
		m.view.panels = append(m.view.panels, panel)
	}
	m.leaf[0] = leaf{blocks: int32(blocks)}
	m.sum[0] = sum{blocks: m.view.blocks, leaves: m.leaf[:]}
}

func (m *floatMatrix) setColumn(col int, x []float32) {
	for panel := range len(x) / Block {
		line := m.matrix.data[m.matrix.offset(panel, col/Block)+col%Block*lineBytes:]
		copy(line, cast[byte](x[panel*Block:][:Block]))
	}
}

// multiply runs on the caller's thread alone.
func (m *floatMatrix) multiply(s *scratch, dst []float32, stride int, in *Input) {
	p := product{view: &m.view, in: in}
	for panel := range m.view.panels {
		p.panel(s, dst[panel*Block:], stride, panel, 0, in.tokens)
	}
}
