package model

import (
	"github.com/lockstep/lockstep/internal/engine/cpu"
	"github.com/lockstep/lockstep/internal/fault"
	"github.com/lockstep/lockstep/internal/layout"
)

// Every wait for another rank is in this file. Which exchanges happen depends only on the layout and the
// batch, and all ranks of a stage make the same ones, even those with nothing to move.

// scatterValues is the size of a sum from which a second round trip costs less than sending all to all.
const scatterValues = 16 << 10

// exchange moves what out and in name, this rank's own entries aside, and empties them.
func (m *Model) exchange(layer int, phase fault.Phase) error {
	m.out[m.spec.Rank], m.in[m.spec.Rank] = nil, nil
	err := m.group.Exchange(layer, phase, m.out, m.in)
	clear(m.out)
	clear(m.in)
	return err
}

func (m *Model) gatherEmbeddings() error {
	if len(m.vocabs) == 1 {
		return nil
	}
	self := m.spec.Rank
	for rank, vocab := range m.vocabs {
		if rank != self {
			needs := m.step.all.shards[rank%len(m.mode.shards)]
			m.inbox[rank].reset(m.lookedUp(vocab, m.own()).Len(), m.hidden)
			m.out[rank], m.in[rank] = m.inbox[self].run(m.lookedUp(m.vocabs[self], needs)), m.inbox[rank].data
		}
	}
	return m.exchange(fault.NoLayer, fault.EmbedGather)
}

// A rank passes its rows to the rank in the same place of the next stage. Within the late layers,
// the early state of all its rows follows them.
func (m *Model) sendStage() error {
	values := m.x.run(m.own())
	if m.owned.Layers.To > m.spec.Config.EarlyLayers() {
		early := m.step.all.shards[m.mode.shard]
		m.inbox[0].reset(m.own().Len()+early.Len(), m.hidden)
		copy(m.inbox[0].data[copy(m.inbox[0].data, values):], m.early.run(early))
		values = m.inbox[0].data
	}
	m.out[m.spec.Rank+len(m.vocabs)] = values
	return m.exchange(fault.NoLayer, fault.StageSend)
}

func (m *Model) receiveStage() error {
	from, early := m.spec.Rank-len(m.vocabs), m.own()
	if m.owned.Layers.From <= m.spec.Config.EarlyLayers() {
		m.in[from] = m.x.run(m.own())
		return m.exchange(fault.NoLayer, fault.StageReceive)
	}
	m.step.live = m.step.wanted
	m.early.reset(m.step.all.count, m.hidden)
	m.inbox[0].reset(m.own().Len()+early.Len(), m.hidden)
	m.in[from] = m.inbox[0].data
	err := m.exchange(fault.NoLayer, fault.StageReceive)
	copy(m.early.run(early), m.inbox[0].data[copy(m.x.run(m.own()), m.inbox[0].data):])
	return err
}

// swapTokensForHeads completes qkv with the other shards' tokens.
func (m *Model) swapTokensForHeads(tokens *selection) error {
	if len(m.mode.shards) == 1 {
		return nil
	}
	for i, shard := range m.mode.shards {
		m.out[shard.rank], m.in[shard.rank] = m.inbox[i].data, m.qkv.run(tokens.shards[i])
	}
	return m.exchange(m.number(), fault.HeadsAllToAll)
}

// swapHeadsForTokens puts the other shards' heads of this shard's tokens in inbox.
func (m *Model) swapHeadsForTokens() error {
	if len(m.mode.shards) == 1 {
		return nil
	}
	for i, shard := range m.mode.shards {
		m.inbox[i].reset(m.own().Len(), shard.Heads.Len()*m.headDim)
		m.out[shard.rank], m.in[shard.rank] = m.attended.run(m.step.live.shards[i]), m.inbox[i].data
	}
	return m.exchange(m.number(), fault.TokensAllToAll)
}

// gatherHidden completes x, whose rows are by now those that need logits.
func (m *Model) gatherHidden() error {
	if len(m.mode.shards) == 1 {
		return nil
	}
	for i, shard := range m.mode.shards {
		m.out[shard.rank], m.in[shard.rank] = m.x.run(m.own()), m.x.run(m.step.live.shards[i])
	}
	return m.exchange(fault.NoLayer, fault.HiddenGather)
}

// contribute computes this rank's subtrees of a sum, for allReduce.
func (m *Model) contribute(r *reduction, v *cpu.View, in *cpu.Input) {
	m.inbox[r.self].reset(m.own().Len(), v.Width())
	m.device.Multiply(m.inbox[r.self].data, v, in)
}

// allReduce adds the sum of all partners' contributions, and the bias, to x. For a small sum every partner
// adds up every row. For a big one each adds up some of the rows, and then they pass those round.
func (m *Model) allReduce(phase fault.Phase, r *reduction, bias []float32) error {
	own, count := m.own(), len(r.partners)
	scatter := count > 2 && m.step.live.count*m.hidden >= scatterValues*len(m.mode.shards)
	share := func(partner int) layout.Span { // counted from own.From
		if !scatter {
			return first(own.Len())
		}
		return layout.Span{From: own.Len() * partner / count, To: own.Len() * (partner + 1) / count}
	}
	mine := share(r.self)
	for i, p := range r.partners {
		m.inbox[i].reset(own.Len(), p.subtrees*m.hidden)
		m.out[p.rank], m.in[p.rank] = m.inbox[r.self].run(share(i)), m.inbox[i].run(mine)
	}
	if err := m.exchange(m.number(), phase); err != nil {
		return err
	}
	m.sum, m.bias, m.firstRow = r, bias, own.From
	m.loop.over(shift(mine, -own.From), m.bodies.addSum)
	if !scatter {
		return nil
	}
	for i, p := range r.partners {
		m.out[p.rank], m.in[p.rank] = m.x.run(shift(mine, -own.From)), m.x.run(shift(share(i), -own.From))
	}
	return m.exchange(m.number(), phase)
}

func (m *Model) addSum(row, _ int) {
	values := func(t term) []float32 {
		return m.inbox[t.partner].row(row - m.firstRow)[t.subtree*m.hidden:][:m.hidden]
	}
	for _, merge := range m.sum.merges {
		cpu.Add(values(merge[0]), values(merge[1]))
	}
	root := values(m.sum.root)
	if m.bias != nil {
		cpu.Add(root, m.bias)
	}
	cpu.Add(m.x.row(row), root)
}
