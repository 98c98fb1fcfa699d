package model

import (
	"math"
	"slices"

	"github.com/lockstep/lockstep/internal/engine/cpu"
	"github.com/lockstep/lockstep/internal/layout"
)

// Every rank that has a token routes it, with the same bits, and computes those of its experts that it owns.
// What it then sends has the same size wherever the tokens went.

// routing is where this shard's tokens go in the current layer.
type routing struct {
	scores  rows
	choices []choice // ActiveExperts for each token, by rising id
	// picks is the rows of x, sorted by expert, that this rank computes. outputs has a row for each.
	picks   []int
	outputs rows
	ends    []int // in picks, of each of the mode's experts
}

type choice struct {
	expert int
	weight float32
	output int
}

// negativeZero is the sum of no experts: adding it changes no value, not even a zero's sign.
var negativeZero = math.Float32frombits(1 << 31)

func resize[T any](list []T, n int) []T { return slices.Grow(list[:0], n)[:n] }

// mixExperts computes this rank's subtrees of the sum over the experts, for allReduce.
func (m *Model) mixExperts(norm *cpu.Norm, v *views) {
	r, own := &m.routing, m.own()
	m.prepare(v.router, source{rows: &m.x, norm: norm, run: own})
	r.scores.reset(own.Len(), width(v.router))
	m.multiply(r.scores.data, v.router)
	r.choices = resize(r.choices, own.Len()*m.spec.Config.ActiveExperts)
	m.loop.over(first(own.Len()), m.bodies.route)
	m.sortByExpert()

	var batch layout.Span
	for i := range v.experts {
		if batch = (layout.Span{From: batch.To, To: r.ends[i]}); batch.Len() == 0 {
			continue
		}
		expert := &v.experts[i]
		m.prepare(expert.ups, source{rows: &m.x, norm: norm, run: batch, picks: r.picks})
		m.activate(expert)
		m.device.Multiply(r.outputs.run(batch), expert.down, &m.activated)
	}
	m.inbox[m.mode.expertSum.self].reset(own.Len(), len(m.mode.expertSubtrees)*m.hidden)
	m.loop.over(first(own.Len()), m.bodies.addExperts)
}

func (m *Model) choicesOf(token int) []choice {
	active := m.spec.Config.ActiveExperts
	return m.routing.choices[token*active:][:active]
}

// route picks a token's experts, and weighs them by the softmax of all scores or of theirs alone.
func (m *Model) route(token, _ int) {
	c, chosen := &m.spec.Config, m.choicesOf(token)
	scores := m.routing.scores.row(token)[:c.Experts]
	pickBest(chosen, scores)
	total := cpu.ExpSum(scores, scores, cpu.Max(scores), 1)
	if c.NormalizeRouting {
		total = 0
		for _, choice := range chosen {
			total += scores[choice.expert]
		}
	}
	for i := range chosen {
		chosen[i].weight = scores[chosen[i].expert] / total
	}
}

// pickBest fills chosen with the experts of the highest scores, by rising id. Ties go to the lower id.
func pickBest(chosen []choice, scores []float32) {
	worst := 0
	for expert, score := range scores {
		switch {
		case expert < len(chosen):
			chosen[expert].expert = expert
		case score > scores[chosen[worst].expert]:
			copy(chosen[worst:], chosen[worst+1:])
			chosen[len(chosen)-1].expert = expert
		default:
			continue
		}
		worst = 0
		for i, c := range chosen[:min(expert+1, len(chosen))] {
			if scores[c.expert] <= scores[chosen[worst].expert] {
				worst = i
			}
		}
	}
}

// sortByExpert gives each choice of one of the mode's experts its place in picks.
func (m *Model) sortByExpert() {
	r, experts := &m.routing, m.mode.experts
	r.picks, r.ends = resize(r.picks, len(r.choices)), resize(r.ends, experts.Len()+1)
	r.outputs.reset(len(r.choices), m.hidden)
	clear(r.ends)
	for _, c := range r.choices {
		if experts.Has(c.expert) {
			r.ends[c.expert-experts.From+1]++
		}
	}
	for i := range experts.Len() { // each entry is now its expert's start, and moves to its end below
		r.ends[i+1] += r.ends[i]
	}
	for i := range r.choices {
		if c := &r.choices[i]; experts.Has(c.expert) {
			c.output = r.ends[c.expert-experts.From]
			r.ends[c.expert-experts.From]++
			r.picks[c.output] = m.own().From + i/m.spec.Config.ActiveExperts
		}
	}
}

func (m *Model) addExperts(token, _ int) {
	dst := m.inbox[m.mode.expertSum.self].row(token)
	for i, node := range m.mode.expertSubtrees {
		sum := dst[i*m.hidden:][:m.hidden]
		if chosen := within(m.choicesOf(token), node); len(chosen) > 0 {
			copy(sum, m.sumOf(chosen, node))
			continue
		}
		for j := range sum {
			sum[j] = negativeZero
		}
	}
}

// sumOf adds the weighted outputs of a node's chosen experts by the summation tree, in place.
func (m *Model) sumOf(chosen []choice, node layout.Span) []float32 {
	if len(chosen) == 1 {
		output := m.routing.outputs.row(chosen[0].output)
		cpu.Scale(output, chosen[0].weight)
		return output
	}
	left, right := layout.Halve(node)
	switch n := len(within(chosen, left)); n {
	case 0:
		return m.sumOf(chosen, right)
	case len(chosen):
		return m.sumOf(chosen, left)
	default:
		sum := m.sumOf(chosen[:n], left)
		cpu.Add(sum, m.sumOf(chosen[n:], right))
		return sum
	}
}

func within(chosen []choice, experts layout.Span) []choice {
	for len(chosen) > 0 && chosen[0].expert < experts.From {
		chosen = chosen[1:]
	}
	for len(chosen) > 0 && chosen[len(chosen)-1].expert >= experts.To {
		chosen = chosen[:len(chosen)-1]
	}
	return chosen
}
