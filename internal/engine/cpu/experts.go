package cpu

import (
	"math"
	"slices"

	"github.com/lockstep/lockstep/internal/engine/device"
	"github.com/lockstep/lockstep/internal/layout"
)

// mixture implements MixExperts. It sorts the tokens by expert, so that each expert's weights are read once.
type mixture struct {
	linear         *linear
	wave           *wave
	routes         *rowLoop[routing]
	totals         *rowLoop[weightedSum]
	normed, scores rows
	norms          *rowLoop[normalization]
	// Each token has its active experts in choices, and an entry in shared if the layer has a shared expert.
	choices, shared []choice
	// picks lists the tokens that go to the owned experts, sorted by expert, and outputs has a row for each.
	picks   []int
	outputs rows
	// ends says where each owned expert's tokens end in picks. The shared expert comes last.
	ends []int
}

// choice is one of a token's experts. A token's choices are listed by rising id. That of the shared expert has the
// id of the token's best expert, whose result it joins.
type choice struct {
	expert int
	weight float32
	output int // output is the row that holds the expert's result, if this rank owns the expert.
}

func newMixture(pool *Pool, products *linear) *mixture {
	return &mixture{
		linear: products, wave: newWave(pool, products), norms: newRowLoop(pool, (*normalization).apply),
		routes: newRowLoop(pool, (*routing).route), totals: newRowLoop(pool, (*weightedSum).add),
	}
}

func (m *mixture) MixExperts(dst, x device.Tensor, norm *device.Norm, e *device.Experts) {
	if dst.Len() == 0 {
		return
	}
	tokens := x.Rows()
	m.normed.reset(tokens, x.Width())
	m.norms.run(normalization{dst: m.normed, x: rowsOf(x), norm: normOf(norm)}, tokens, x.Width())
	m.scores.reset(tokens, e.Router.Width())
	routed := preparation{x: m.normed}
	if e.RouterNorm != nil {
		routed = preparation{x: rowsOf(x), norm: normOf(e.RouterNorm)}
	}
	m.linear.queue(m.scores.data, e.Router, m.linear.prepare(routed, tokens, e.Router))
	m.linear.multiplier.run()
	m.choices, m.shared = resizeList(m.choices, tokens*e.Active), m.shared[:0]
	if e.Shared != nil {
		m.shared = resizeList(m.shared, tokens)
	}
	m.routes.run(routing{experts: e, scores: m.scores, choices: m.choices, shared: m.shared}, tokens, x.Width())
	m.sortByExpert(e)

	m.outputs.reset(len(m.picks), x.Width())
	m.wave.start(m.normed, tokens, &e.MLPs[0])
	var batch layout.Span
	for i, end := range m.ends[:len(e.MLPs)+1] {
		expert := e.Shared
		if i < len(e.MLPs) {
			expert = &e.MLPs[i]
		}
		if batch = (layout.Span{From: batch.To, To: end}); batch.Len() > 0 {
			m.wave.add(expert, m.picks[batch.From:batch.To], m.outputs.run(batch))
		}
	}
	m.wave.run()
	m.totals.run(weightedSum{dst: rowsOf(dst), outputs: m.outputs, experts: e, choices: m.choices, shared: m.shared}, tokens, x.Width())
}

func resizeList[T any](list []T, n int) []T { return slices.Grow(list[:0], n)[:n] }

// sortByExpert gives each choice of an owned expert its place in picks, by a counting sort.
func (m *mixture) sortByExpert(e *device.Experts) {
	m.picks = resizeList(m.picks, len(m.choices)+len(m.shared))
	m.ends = resizeList(m.ends, e.Owned.Len()+1)
	clear(m.ends)
	for _, c := range m.choices {
		if e.Owned.Has(c.expert) {
			m.ends[c.expert-e.Owned.From+1]++
		}
	}
	// After this loop each entry is its expert's start. The next loops move it to the expert's end.
	for i := range e.Owned.Len() {
		m.ends[i+1] += m.ends[i]
	}
	place := func(c *choice, token, index int) {
		if e.Owned.Has(c.expert) {
			c.output = m.ends[index]
			m.ends[index]++
			m.picks[c.output] = token
		}
	}
	for i := range m.choices {
		place(&m.choices[i], i/e.Active, m.choices[i].expert-e.Owned.From)
	}
	for token := range m.shared {
		place(&m.shared[token], token, e.Owned.Len())
	}
}

type routing struct {
	experts         *device.Experts
	scores          rows
	choices, shared []choice
}

// route picks a token's experts, and weighs them by the softmax of all scores or of theirs alone.
func (r *routing) route(token, _ int) {
	e := r.experts
	chosen := r.choices[token*e.Active:][:e.Active]
	scores := r.scores.row(token)[:e.Count]
	if e.RouterBias.Len() > 0 {
		Add(scores, valuesOf(e.RouterBias))
	}
	pickBest(chosen, scores)
	if e.Shared != nil {
		best := chosen[0].expert
		for _, c := range chosen[1:] {
			if scores[c.expert] > scores[best] {
				best = c.expert
			}
		}
		r.shared[token] = choice{expert: best, weight: 1 / (1 + Exp(-r.scores.row(token)[Padded(e.Count)]))}
	}
	total := ExpSum(scores, scores, Max(scores), 1)
	if e.NormalizeRouting {
		total = 0
		for _, choice := range chosen {
			total += scores[choice.expert]
		}
	}
	for i := range chosen {
		chosen[i].weight = scores[chosen[i].expert] / total
		if e.Scales.Len() > 0 {
			chosen[i].weight *= valuesOf(e.Scales)[chosen[i].expert]
		}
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
	dst, outputs    rows
	experts         *device.Experts
	choices, shared []choice
}

func (w *weightedSum) add(token, _ int) {
	active, width := w.experts.Active, w.outputs.width
	choices := w.choices[token*active:][:active]
	for i, node := range w.experts.Subtrees {
		sum := w.dst.row(token)[i*width:][:width]
		if chosen := within(choices, node); len(chosen) > 0 {
			copy(sum, w.sumOf(token, chosen, node))
			continue
		}
		for j := range sum {
			sum[j] = negativeZero
		}
	}
}

// sumOf adds the weighted outputs of a node's chosen experts by the summation tree, in place.
func (w *weightedSum) sumOf(token int, chosen []choice, node layout.Span) []float32 {
	if len(chosen) == 1 {
		output := w.outputs.row(chosen[0].output)
		if bias := w.experts.MLPs[chosen[0].expert-w.experts.Owned.From].DownBias; bias.Len() > 0 {
			Add(output, valuesOf(bias))
		}
		if len(w.shared) > 0 && w.shared[token].expert == chosen[0].expert {
			active.blend(output, w.outputs.row(w.shared[token].output), chosen[0].weight, w.shared[token].weight)
		} else {
			Scale(output, chosen[0].weight)
		}
		return output
	}
	left, right := layout.Halve(node)
	switch n := len(within(chosen, left)); n {
	case 0:
		return w.sumOf(token, chosen, right)
	case len(chosen):
		return w.sumOf(token, chosen, left)
	default:
		sum := w.sumOf(token, chosen[:n], left)
		Add(sum, w.sumOf(token, chosen[n:], right))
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
