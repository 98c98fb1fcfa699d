package model

import (
	"github.com/lockstep/lockstep/internal/engine/cpu"
	"github.com/lockstep/lockstep/internal/fault"
	"github.com/lockstep/lockstep/internal/layout"
)

// embed fills this shard's rows of x. Each rank looks up the tokens of its run of the vocabulary.
func (m *Model) embed() error {
	if err := m.group.Enter(fault.NoLayer, fault.Embed); err != nil {
		return err
	}
	self := m.spec.Rank // the first stage's ranks are numbered from 0
	m.lookups = m.lookups[:0]
	for _, slot := range m.step.slots {
		if m.vocabs[self].Has(int(slot.token)) {
			m.lookups = append(m.lookups, slot.token-int32(m.vocabs[self].From))
		}
	}
	m.inbox[self].reset(len(m.lookups), m.hidden)
	m.loop.over(first(len(m.lookups)), m.bodies.lookUp)
	if err := m.gatherEmbeddings(); err != nil {
		return err
	}
	own := m.own()
	for rank, vocab := range m.vocabs {
		found := m.inbox[rank].data
		if rank == self {
			found = m.inbox[self].run(m.lookedUp(vocab, own))
		}
		for row := own.From; row < own.To; row++ {
			if vocab.Has(int(m.step.slots[row].token)) {
				found = found[copy(m.x.row(row), found):]
			}
		}
	}
	if m.positions != nil {
		m.loop.over(own, m.bodies.addPosition)
	}
	return nil
}

// lookedUp says where a run of rows lies among the rows whose tokens are in vocab.
func (m *Model) lookedUp(vocab, run layout.Span) (found layout.Span) {
	for row, slot := range m.step.slots[:run.To] {
		if vocab.Has(int(slot.token)) {
			found.To++
			if row < run.From {
				found.From++
			}
		}
	}
	return found
}

func (m *Model) lookUp(i, _ int) {
	m.embedding.Row(m.inbox[m.spec.Rank].row(i), int(m.lookups[i]))
}

func (m *Model) addPosition(row, thread int) {
	position := m.normed.row(thread)
	m.positions.Row(position, m.step.slots[row].position)
	cpu.Add(m.x.row(row), position)
}
