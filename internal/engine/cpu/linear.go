package cpu

import (
	"slices"

	"github.com/lockstep/lockstep/internal/arch"
	"github.com/lockstep/lockstep/internal/engine/device"
)

// linear implements the products of device.ProductOperations: it encodes activations, and has them multiplied.
type linear struct {
	threads        int
	multiplier     *multiplier
	preparations   *rowLoop[preparation]
	concatenations *rowLoop[concatenation]
	gatings        *rowLoop[gating]

	prepared, activated operand
	normed              rows // Each thread has one row.
	gateAndUp           rows
	parts               []rows
}

func newLinear(pool *Pool, threads []*scratch) *linear {
	return &linear{
		threads:        pool.Threads(),
		multiplier:     newMultiplier(pool, threads),
		preparations:   newRowLoop(pool, (*preparation).encode),
		concatenations: newRowLoop(pool, (*concatenation).encode),
		gatings:        newRowLoop(pool, (*gating).apply),
	}
}

// operand is a device.Input: the same tokens, encoded once for each view of some weights.
type operand struct {
	inputs [device.MaxViews]Input
	// Views whose inputs would be equal share the memory of the first, which is their holder.
	sizes, holders [device.MaxViews]int
	views, tokens  int
	own            []byte
}

func (o *operand) Rows() int { return o.tokens }

func (o *operand) reset(w device.Weights, tokens int) {
	o.own = Resize(o.own, o.arrange(w, tokens))
	o.place(o.own)
}

// arrange is reset without the memory, of which it returns the size. place then provides it.
func (o *operand) arrange(w device.Weights, tokens int) (bytes int) {
	views := w.(*weights).views
	o.views = len(views)
	o.tokens = tokens
	for i := range views {
		in := &o.inputs[i]
		o.sizes[i] = ceilDiv(in.arrange(&views[i], tokens), cacheLine) * cacheLine
		o.holders[i] = slices.IndexFunc(o.inputs[:i+1], func(other Input) bool { return other.kind == in.kind && other.width == in.width })
		if o.holders[i] == i {
			bytes += o.sizes[i]
		}
	}
	return bytes
}

// place takes the operand's memory from the start of some, and returns the rest.
func (o *operand) place(memory []byte) []byte {
	for i, size := range o.sizes[:o.views] {
		if o.holders[i] == i {
			o.inputs[i].data, memory = memory[:size], memory[size:]
		}
		o.inputs[i].data = o.inputs[o.holders[i]].data
	}
	return memory
}

func (o *operand) set(token, col int, x []float32) {
	for i := range o.views {
		if o.holders[i] == i {
			o.inputs[i].Set(token, col, x)
		}
	}
}

// setFrom sets a whole token to x, which another operand already has as one of its tokens.
func (o *operand) setFrom(token int, x []float32, from *operand, source int) {
	for i := range o.views {
		switch in := &o.inputs[i]; {
		case o.holders[i] != i:
		case in.kind == from.inputs[0].kind:
			in.copyToken(token, &from.inputs[0], source)
		default:
			in.Set(token, 0, x)
		}
	}
}

func (l *linear) Prepare(x device.Tensor, norm *device.Norm, w device.Weights) device.Input {
	return l.prepare(preparation{x: rowsOf(x), norm: normOf(norm)}, x.Rows(), w)
}

func (l *linear) prepare(p preparation, tokens int, w device.Weights) *operand {
	l.prepared.reset(w, tokens)
	l.normed.reset(l.threads, p.x.width)
	p.dst = &l.prepared
	p.normed = l.normed
	l.preparations.run(p, tokens, p.x.width)
	return &l.prepared
}

// preparation normalizes and encodes a row in one pass, while the row is in the core's cache.
type preparation struct {
	dst       *operand
	x, normed rows
	norm      Norm
}

func (p *preparation) encode(token, thread int) {
	values := p.x.row(token)
	if p.norm.Weight != nil {
		normed := p.normed.row(thread)
		p.norm.Apply(normed, values)
		values = normed
	}
	p.dst.set(token, 0, values)
}

func (l *linear) Concatenate(parts []device.Tensor, w device.Weights) device.Input {
	tokens, width := parts[0].Rows(), 0
	for _, part := range parts {
		width += part.Width()
	}
	l.prepared.reset(w, tokens)
	l.parts = appendRows(l.parts[:0], parts)
	l.concatenations.run(concatenation{dst: &l.prepared, parts: l.parts}, tokens, width)
	return &l.prepared
}

type concatenation struct {
	dst   *operand
	parts []rows
}

func (c *concatenation) encode(token, _ int) {
	col := 0
	for _, part := range c.parts {
		c.dst.set(token, col, part.row(token))
		col += part.width
	}
}

func (l *linear) Multiply(dst device.Tensor, w device.Weights, in device.Input) {
	l.queue(valuesOf(dst), w, in.(*operand))
	l.multiplier.run()
}

func (l *linear) queue(dst []float32, w device.Weights, in *operand) {
	if in.tokens == 0 {
		return
	}
	views := w.(*weights).views
	for i := range views {
		l.multiplier.multiply(dst, w.Width(), &views[i], &in.inputs[i])
		dst = dst[views[i].Width():]
	}
}

func (l *linear) Activate(in device.Input, mlp *device.MLP) device.Input {
	l.activated.reset(mlp.Down, in.Rows())
	l.queueActivation(&l.activated, in.(*operand), mlp)
	l.multiplier.run()
	return &l.activated
}

// queueActivation has set out by the end of the multiplier's next run.
func (l *linear) queueActivation(out, in *operand, mlp *device.MLP) {
	views := mlp.Up.(*weights).views
	if mlp.Activation != device.SplitGate {
		l.multiplier.activate(&out.inputs[0], &views[0], &in.inputs[0], valuesOf(mlp.Biases[0]), mlp.Activation, mlp.Gating)
		return
	}
	l.gateAndUp.reset(in.tokens, mlp.Up.Width())
	l.queue(l.gateAndUp.data, mlp.Up, in)
	l.multiplier.run()
	g := gating{function: mlp.Gating, dst: out, gateAndUp: l.gateAndUp}
	if mlp.Biases[0].Len() > 0 && mlp.Up.Width() > 0 {
		firstRow := views[0].panels[0] * Block
		g.gateBias = valuesOf(mlp.Biases[0])[firstRow:]
		g.upBias = valuesOf(mlp.Biases[1])[firstRow:]
	}
	l.gatings.run(g, in.tokens, l.gateAndUp.width)
}

// gating joins a gate and an up projection that were multiplied apart.
type gating struct {
	function         arch.Gating
	dst              *operand
	gateAndUp        rows
	gateBias, upBias []float32
}

func (g *gating) apply(token, _ int) {
	both := g.gateAndUp.row(token)
	gate, up := both[:len(both)/2], both[len(both)/2:]
	if g.gateBias != nil {
		Add(gate, g.gateBias)
		Add(up, g.upBias)
	}
	applyGating(g.function, gate, up)
	g.dst.set(token, 0, gate)
}
