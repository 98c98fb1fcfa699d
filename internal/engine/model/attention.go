package model

import (
	"github.com/lockstep/lockstep/internal/arch"
	"github.com/lockstep/lockstep/internal/engine/cpu"
)

func (p *projection) hasQueries() bool { return p.roles[0] == arch.Query }
func (p *projection) hasKeys() bool    { return p.roles[len(p.roles)-1] == arch.Value }

// project computes the heads of this shard's tokens: its own heads in qkv, and each other shard's in inbox, to be sent.
func (m *Model) project(shards [][]*cpu.View, tokens *selection) {
	own := tokens.shards[m.mode.shard]
	m.qkv.reset(tokens.count, width(shards[m.mode.shard]))
	for shard, views := range shards {
		dst := m.qkv.run(own)
		if shard != m.mode.shard {
			m.inbox[shard].reset(own.Len(), width(views))
			dst = m.inbox[shard].data
		}
		m.multiply(dst, views)
	}
}

// store adds the projection's bias, finishes its queries and keys, and caches its keys and values.
func (m *Model) store(row, thread int) {
	l, p, heads := &m.layers[m.layerIndex], m.projection, m.qkv.row(row)
	if p.bias != nil {
		cpu.Add(heads, p.bias)
	}
	if !p.hasKeys() {
		row = m.step.wantedRows[row]
	}
	if p.hasQueries() {
		heads = m.position(heads, m.owned.Heads.Len(), &l.queryNorm, row)
	}
	if !p.hasKeys() {
		return
	}
	values, slot := m.position(heads, m.owned.KVHeads.Len(), &l.keyNorm, row), m.step.slots[row]
	for head := range m.owned.KVHeads.Len() {
		at := cpu.Slot{Page: slot.page, Layer: m.layerIndex, Head: head, Position: slot.position}
		m.device.Store(thread, m.cache, at, heads[head*m.headDim:], values[head*m.headDim:])
	}
}

// position normalizes and rotates a row's first heads, as far as the model does either, and returns the others.
func (m *Model) position(heads []float32, count int, norm *cpu.Norm, row int) []float32 {
	for range count {
		if norm.Weight != nil {
			norm.Apply(heads, heads)
		}
		if m.frequencies != nil {
			cos, sin := m.rotation(row)
			cpu.Rotate(heads, cos, sin)
		}
		heads = heads[m.headDim:]
	}
	return heads
}

// attend fills attended for the rows that go on.
func (m *Model) attend() {
	c := &m.spec.Config
	if m.number() == c.Layers-1 && c.LateLayers == 0 {
		m.dropUnwanted()
	}
	m.attended.reset(m.step.live.count, m.owned.Heads.Len()*m.headDim)
	m.device.Attend(&cpu.Attention{
		Cache: m.cache, Layer: m.layerIndex, HeadDim: c.HeadDim, Groups: m.groups, Runs: m.step.live.runs, Window: c.Layer(m.number()).Window,
		Queries: m.qkv.data, QueryStride: m.qkv.width, Out: m.attended.data, OutStride: m.attended.width,
	})
}

// keepEarly starts the late layers.
func (m *Model) keepEarly() {
	m.early.reset(m.step.all.count, m.hidden)
	copy(m.early.run(m.own()), m.x.run(m.own()))
	m.dropUnwanted()
}

// dropUnwanted closes up x, since only the rows that need logits go on. Every row stays with its shard.
func (m *Model) dropUnwanted() {
	from := m.own()
	m.step.live = m.step.wanted
	to := m.own().From
	for row := from.From; row < from.To; row++ {
		if m.step.slots[row].wanted {
			copy(m.x.row(to), m.x.row(row))
			to++
		}
	}
}

// setHeads makes a row's attention output, from every shard, the input of the output projection.
func (m *Model) setHeads(row, _ int) {
	token, col := row-m.own().From, 0
	for shard := range m.mode.shards {
		heads := m.attended.row(row)
		if shard != m.mode.shard {
			heads = m.inbox[shard].row(token)
		}
		m.inputs[0].Set(token, col, heads)
		col += len(heads)
	}
}
