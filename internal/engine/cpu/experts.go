package cpu

import (
	"math"
	"slices"

	"github.com/lockstep/lockstep/internal/engine/device"
	"github.com/lockstep/lockstep/internal/layout"
)

// mixture implements MixExperts. It sorts the tokens by expert, so that each expert's weights are read once.
type mixture struct {
	linear  *linear
	routes  *rowLoop[routing]
	totals  *rowLoop[weightedSum]
	scores  rows
	choices []choice
	// picks lists the tokens that go to the owned experts, sorted by expert, and outputs has a row for each.
	picks   []int
	outputs rows
	// ends says where each owned expert's tokens end in picks.
	ends []int
}

// choice is one of a token's experts. A token's choices are listed by rising id.
type choice struct {
	expert int
	weight float32
	output int // output is the row that holds the expert's result, if this rank owns the expert.
}

func newMixture(pool *Pool, products *linear) *mixture {
	return &mixture{linear: products, routes: newRowLoop(pool, (*routing).route), totals: newRowLoop(pool, (*weightedSum).add)}
}

func (m *mixture) MixExperts(dst, x device.Tensor, norm *device.Norm, e *device.Experts) {
	tokens := preparation{x: rowsOf(x), norm: normOf(norm)}
	m.scores.reset(x.Rows(), e.Router.Width())
	m.linear.multiply(m.scores.data, e.Router, m.linear.prepare(tokens, x.Rows(), e.Router))
	m.choices = resizeList(m.choices, x.Rows()*e.Active)
	m.routes.run(routing{experts: e, scores: m.scores, choices: m.choices}, x.Rows(), x.Width())
	m.sortByExpert(e)

	m.outputs.reset(len(m.choices), x.Width())
	var batch layout.Span
	for i := range e.MLPs {
		batch = layout.Span{From: batch.To, To: m.ends[i]}
		if batch.Len() == 0 {
			continue
		}
		expert := &e.MLPs[i]
		tokens.picks = m.picks[batch.From:batch.To]
		activated := m.linear.activate(m.linear.prepare(tokens, batch.Len(), expert.Up), expert)
		m.linear.multiply(m.outputs.run(batch), expert.Down, activated)
	}
	m.totals.run(weightedSum{dst: rowsOf(dst), outputs: m.outputs, experts: e, choices: m.choices}, x.Rows(), x.Width())
}

func resizeList[T any](list []T, n int) []T { return slices.Grow(list[:0], n)[:n] }

// sortByExpert gives each choice of an owned expert its place in picks, by a counting sort.
func (m *mixture) sortByExpert(e *device.Experts) {
	m.picks = resizeList(m.picks, len(m.choices))
	m.ends = resizeList(m.ends, e.Owned.Len()+1)
	clear(m.ends)
	for _, c := range m.choices {
		if e.Owned.Has(c.expert) {
			m.ends[c.expert-e.Owned.From+1]++
		}
	}
	// After this loop each entry is its expert's start. The next loop moves it to the expert's end.
	for i := range e.Owned.Len() {
		m.ends[i+1] += m.ends[i]
	}
	for i := range m.choices {
		if c := &m.choices[i]; e.Owned.Has(c.expert) {
			c.output = m.ends[c.expert-e.Owned.From]
			m.ends[c.expert-e.Owned.From]++
			m.picks[c.output] = i / e.Active
		}
	}
}

type routing struct {
	experts *device.Experts
	scores  rows
	choices []choice
}

// route picks a token's experts, and weighs them by the softmax of all scores or of theirs alone.
func (r *routing) route(token, _ int) {
	e := r.experts
	chosen := r.choices[token*e.Active:][:e.Active]
	scores := r.scores.row(token)[:e.Count]
	pickBest(chosen, scores)
	total := ExpSum(scores, scores, Max(scores), 1)
	if e.NormalizeRouting {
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

// negativeZero is the sum of no experts: adding it changes no value, not even a zero's sign.
var negativeZero = math.Float32frombits(signBit)

type weightedSum struct {
	dst, outputs rows
	experts      *device.Experts
	choices      []choice
}

func (w *weightedSum) add(token, _ int) {
	active, width := w.experts.Active, w.outputs.width
	choices := w.choices[token*active:][:active]
	for i, node := range w.experts.Subtrees {
		sum := w.dst.row(token)[i*width:][:width]
		if chosen := within(choices, node); len(chosen) > 0 {
			copy(sum, w.sumOf(chosen, node))
			continue
		}
		for j := range sum {
			sum[j] = negativeZero
		}
	}
}

// sumOf adds the weighted outputs of a node's chosen experts by the summation tree, in place.
func (w *weightedSum) sumOf(chosen []choice, node layout.Span) []float32 {
	if len(chosen) == 1 {
		output := w.outputs.row(chosen[0].output)
		Scale(output, chosen[0].weight)
		return output
	}
	left, right := layout.Halve(node)
	switch n := len(within(chosen, left)); n {
	case 0:
		return w.sumOf(chosen, right)
	case len(chosen):
		return w.sumOf(chosen, left)
	default:
		sum := w.sumOf(chosen[:n], left)
		Add(sum, w.sumOf(chosen[n:], right))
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
