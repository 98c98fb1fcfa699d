package model

import (
	"github.com/lockstep/lockstep/internal/arch"
	"github.com/lockstep/lockstep/internal/engine/cpu"
	"github.com/lockstep/lockstep/internal/layout"
)

// weights is the share that a rank holds. What its stage or its architecture lacks is nil.
type weights struct {
	embedding, positions, head *cpu.Matrix
	lateNorm, finalNorm        cpu.Norm
	layers                     []layer
}

type layer struct {
	attentionNorm, mlpNorm cpu.Norm
	queryNorm, keyNorm     cpu.Norm
	// projections is one for queries, keys and values or, in a late layer, one for keys and values and one for queries.
	projections          []projection
	output               *cpu.Matrix
	mlp                  mlp
	router               *cpu.Matrix // with it, experts take the place of mlp
	experts              []mlp
	outputBias, downBias []float32
}

// projection turns one input into heads, role after role.
type projection struct {
	roles    []arch.Role
	matrices []fused
	bias     []float32 // of the owned heads only: it is added after the all-to-all
}

// fused is the heads of consecutive roles that have one form.
type fused struct {
	*cpu.Matrix
	roles []arch.Role
}

type mlp struct {
	// up has a block of the gate's rows before each of its own, unless the gate has another form, and so is apart.
	gate, up, down   *cpu.Matrix
	gateBias, upBias []float32
}

func (b *builder) weights() weights {
	var w weights
	c, held := b.Config, b.Held()
	hidden, vocab := dense(first(c.Hidden)), dense(c.VocabRun(held.VocabSlices))
	var outer arch.Tensor
	firstStage := held.Layers.From == 0
	if firstStage && c.RopeTheta == 0 {
		w.positions = b.matrix(outer, hidden, part{arch.Positions, dense(first(c.Context))})
	}
	if firstStage && (!c.TiedEmbedding || held.Layers.To != c.Layers) {
		w.embedding = b.matrix(outer, hidden, part{arch.Embedding, vocab})
	}
	if held.Layers.To > c.EarlyLayers() {
		w.lateNorm = b.norm(outer, arch.LateNorm)
	}
	// Matrices lie in the order of their use, so prefetching past the end of one fetches the next.
	for index := held.Layers.From; index < held.Layers.To; index++ {
		w.layers = append(w.layers, b.layer(arch.Tensor{Layer: index}, held))
	}
	if held.Layers.To == c.Layers {
		role := arch.Head
		if c.TiedEmbedding {
			role = arch.Embedding
		}
		w.finalNorm, w.head = b.norm(outer, arch.FinalNorm), b.matrix(outer, hidden, part{role, vocab})
		if firstStage && c.TiedEmbedding {
			w.embedding = w.head
		}
	}
	return w
}

func (b *builder) layer(at arch.Tensor, held layout.Share) layer {
	c, hidden := b.Config, dense(first(b.Config.Hidden))
	l := layer{attentionNorm: b.norm(at, arch.AttentionNorm), mlpNorm: b.norm(at, arch.MLPNorm)}
	if c.HeadNorm {
		l.queryNorm, l.keyNorm = b.norm(at, arch.QueryNorm), b.norm(at, arch.KeyNorm)
	}
	if at.Layer < c.EarlyLayers() {
		l.projections = []projection{b.projection(at, held, arch.Query, arch.Key, arch.Value)}
	} else {
		l.projections = []projection{b.projection(at, held, arch.Key, arch.Value), b.projection(at, held, arch.Query)}
	}
	l.output = b.matrix(at, headAxis(c, held.Heads, 0), part{arch.Output, hidden})
	if c.OutputBias {
		l.outputBias = b.vector(at, true, part{arch.Output, hidden})
	}
	if c.HasExperts(at.Layer) {
		l.router = b.matrix(at, hidden, part{arch.Router, dense(first(c.Experts))})
		l.experts = b.experts(at, held.Experts)
		return l
	}
	l.mlp = b.mlp(at, c.MLPRun(held.MLPSlices), arch.Gate, arch.Up, arch.Down)
	if c.MLPBias {
		l.downBias = b.vector(at, true, part{arch.Down, hidden})
	}
	return l
}

func (b *builder) experts(at arch.Tensor, held layout.Span) (list []mlp) {
	before := b.matrixBytes
	for at.Expert = held.From; at.Expert < held.To; at.Expert++ {
		list = append(list, b.mlp(at, first(b.Config.ExpertMLP), arch.ExpertGate, arch.ExpertUp, arch.ExpertDown))
		if b.arena == nil { // the coordinator's loop counts, and a model has thousands of experts, all alike
			b.matrixBytes = before + (b.matrixBytes-before)*int64(held.Len())
			break
		}
	}
	return list
}

func (b *builder) projection(at arch.Tensor, held layout.Share, roles ...arch.Role) projection {
	c, p := b.Config, projection{roles: roles}
	for from, to := 0, 1; from < len(roles); to++ {
		if to == len(roles) || b.form(as(at, roles[to])) != b.form(as(at, roles[from])) {
			matrix := b.matrix(at, dense(first(c.Hidden)), headParts(c, held, roles[from:to])...)
			p.matrices, from = append(p.matrices, fused{matrix, roles[from:to]}), to
		}
	}
	if c.QKVBias {
		p.bias = b.vector(at, true, headParts(c, b.Owned(), roles)...)
	}
	return p
}

func (b *builder) mlp(at arch.Tensor, inner layout.Span, gate, up, down arch.Role) (m mlp) {
	c, hidden := b.Config, dense(first(b.Config.Hidden))
	biased := func(parts ...part) (matrix *cpu.Matrix, bias []float32) {
		if c.MLPBias {
			bias = b.vector(at, true, parts...)
		}
		return b.matrix(at, hidden, parts...), bias
	}
	ups := []part{{up, dense(inner)}}
	if c.GatedMLP && b.form(as(at, gate)) != b.form(as(at, up)) {
		m.gate, m.gateBias = biased(part{gate, dense(inner)})
	} else if c.GatedMLP {
		ups = []part{
			{gate, axis{run: inner, group: cpu.Block, interval: 2 * cpu.Block}},
			{up, axis{run: inner, start: cpu.Block, group: cpu.Block, interval: 2 * cpu.Block}},
		}
	}
	m.up, m.upBias = biased(ups...)
	m.down = b.matrix(at, dense(inner), part{down, hidden})
	return m
}

// headsOf is a share's heads of the queries, the keys or the values.
func headsOf(share layout.Share, role arch.Role) layout.Span {
	if role == arch.Query {
		return share.Heads
	}
	return share.KVHeads
}

// headAxis pads each head to whole blocks.
func headAxis(c arch.Config, heads layout.Span, start int) axis {
	return axis{run: heads.Times(c.HeadDim), start: start, group: c.HeadDim, interval: cpu.Padded(c.HeadDim)}
}

func headParts(c arch.Config, share layout.Share, roles []arch.Role) (parts []part) {
	start := 0
	for _, role := range roles {
		rows := headAxis(c, headsOf(share, role), start)
		parts, start = append(parts, part{role, rows}), rows.end()
	}
	return parts
}
