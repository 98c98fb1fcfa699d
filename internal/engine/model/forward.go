package model

import (
	"errors"
	"fmt"

	"github.com/lockstep/lockstep/internal/engine/cpu"
	"github.com/lockstep/lockstep/internal/fault"
	"github.com/lockstep/lockstep/internal/layout"
)

// Forward runs this rank's layers on a batch and caches its keys and values. Every rank of the group must
// call it with the same batch. It allocates only for a step that is larger than all before it.
func (m *Model) Forward(g Group, b *Batch) error {
	if m.arena == nil {
		return errors.New("the model is closed")
	}
	m.logitRows = 0
	if err := m.check(b); err != nil {
		return err
	}
	m.group, m.mode = g, m.tensor
	if b.Ulysses {
		m.mode = m.ulysses
	}
	m.step.plan(b, m.spec.Layout, len(m.mode.shards), m.spec.Config.LateLayers > 0)
	m.x.reset(m.step.all.count, m.hidden)

	start := m.receiveStage
	if m.embedding != nil {
		start = m.embed
	}
	if err := start(); err != nil {
		return err
	}
	if m.frequencies != nil {
		m.angles.reset(m.step.all.count, 2*len(m.frequencies))
		m.loop.over(first(m.step.all.count), m.bodies.turn)
	}
	for m.layerIndex = range m.layers {
		if err := m.attentionBlock(); err != nil {
			return err
		}
		if err := m.mlpBlock(); err != nil {
			return err
		}
	}
	if m.head == nil {
		return m.sendStage()
	}
	if err := m.gatherHidden(); err != nil {
		return err
	}
	m.logitRows = m.step.wanted.count
	return nil
}

// number is the current layer's place in the whole model.
func (m *Model) number() int { return m.owned.Layers.From + m.layerIndex }

// attentionBlock is x += output(attend(qkv(norm(x)))). A late layer takes its keys and values from the early
// state of every row, and does the rest only for the rows that need logits.
func (m *Model) attentionBlock() error {
	l, v, number := &m.layers[m.layerIndex], &m.mode.layers[m.layerIndex], m.number()
	if number == m.spec.Config.EarlyLayers() {
		m.keepEarly()
	}
	for i := range l.projections {
		m.projection = &l.projections[i]
		from, tokens := source{rows: &m.x, norm: &l.attentionNorm}, m.step.live
		if !m.projection.hasQueries() {
			from, tokens = source{rows: &m.early, norm: &m.lateNorm}, m.step.all
		}
		from.run = tokens.shards[m.mode.shard]
		if err := m.group.Enter(number, fault.QKV); err != nil {
			return err
		}
		m.prepare(v.heads[i][0], from)
		m.project(v.heads[i], tokens)
		if err := m.swapTokensForHeads(tokens); err != nil {
			return err
		}
		if err := m.group.Enter(number, fault.Attention); err != nil {
			return err
		}
		m.loop.over(first(tokens.count), m.bodies.store)
	}
	m.attend()
	if err := m.swapHeadsForTokens(); err != nil {
		return err
	}
	if err := m.group.Enter(number, fault.AttentionOutput); err != nil {
		return err
	}
	m.inputs[0].Reset(v.output, m.own().Len())
	m.loop.over(m.own(), m.bodies.setHeads)
	m.contribute(&m.mode.attentionSum, v.output, &m.inputs[0])
	return m.allReduce(fault.AttentionAllReduce, &m.mode.attentionSum, l.outputBias)
}

// Logits applies this rank's run of the vocabulary to a run of the last step's logit rows, which are numbered
// in chunk order. Row i starts at logits[i·stride], and the next call overwrites it. It waits for no other rank.
func (m *Model) Logits(g Group, rows layout.Span) (logits []float32, stride int, err error) {
	if m.head == nil {
		return nil, 0, errors.New("only an open model of the last stage has logits")
	}
	if rows.From < 0 || rows.From > rows.To || rows.To > m.logitRows {
		return nil, 0, fmt.Errorf("logit rows %d to %d are not among the last step's %d", rows.From, rows.To, m.logitRows)
	}
	if err := g.Enter(fault.NoLayer, fault.Logits); err != nil {
		return nil, 0, err
	}
	m.prepare(m.headView, source{rows: &m.x, norm: &m.finalNorm, run: rows})
	m.logits.reset(rows.Len(), width(m.headView))
	m.multiply(m.logits.data, m.headView)
	return m.logits.data, m.logits.width, nil
}

// source is the norm of a run of rows or, with picks, of the rows that a run of those names.
type source struct {
	rows  *rows
	norm  *cpu.Norm
	run   layout.Span
	picks []int
}

// prepare makes a source the input of some views, each in the form that it needs.
func (m *Model) prepare(views []*cpu.View, from source) {
	for i, v := range views {
		m.inputs[i].Reset(v, from.run.Len())
	}
	m.source, m.prepared = from, len(views)
	m.loop.over(from.run, m.bodies.normalize)
}

func (m *Model) normalize(i, thread int) {
	from, row, normed := &m.source, i, m.normed.row(thread)
	if from.picks != nil {
		row = from.picks[i]
	}
	from.norm.Apply(normed, from.rows.row(row))
	for input := range m.prepared {
		m.inputs[input].Set(i-from.run.From, 0, normed)
	}
}

// multiply sets each row of dst to the products of the views with the prepared inputs, side by side.
func (m *Model) multiply(dst []float32, views []*cpu.View) {
	stride := width(views)
	for i := 0; i < len(views) && len(dst) > 0; i++ {
		m.device.MultiplyStrided(dst, stride, views[i], &m.inputs[i])
		dst = dst[views[i].Width():]
	}
}

func width(views []*cpu.View) (sum int) {
	for _, v := range views {
		sum += v.Width()
	}
	return sum
}
