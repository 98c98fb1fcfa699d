package sample

import (
	"math"

	"github.com/lockstep/lockstep/internal/engine/cpu"
	"github.com/lockstep/lockstep/internal/layout"
)

// purpose keeps apart the random numbers that one draw uses.
type purpose uint64

const (
	sliceNoise purpose = iota
	whichSlice
	whichToken
	whichTie
)

// random is the n-th number for a purpose. Any rank can compute any of them, in any order.
func (r *Row) random(why purpose, n int) uint64 {
	z := r.Params.Seed
	for _, word := range [...]uint64{0, uint64(r.Params.Choice), uint64(r.Position), uint64(why)<<32 | uint64(n)} {
		z = (z ^ word) + 0x9e3779b97f4a7c15 // one step of SplitMix64, which is a bijection
		z = (z ^ z>>30) * 0xbf58476d1ce4e5b9
		z = (z ^ z>>27) * 0x94d049bb133111eb
		z ^= z >> 31
	}
	return z
}

// uniform is in [0, 1).
func (r *Row) uniform(why purpose, n int) float64 { return float64(r.random(why, n)>>11) * 0x1p-53 }

// gumbel is the noise of a slice. Its uniform number lies strictly between 0 and 1 as a float32.
func (r *Row) gumbel(slice int) float32 {
	return -cpu.Log(-cpu.Log(float32(r.random(sliceNoise, slice)>>40|1) * 0x1p-24))
}

// pace ranks the entries of a race, and those of a greedy row, which have no noise.
func (e entry) pace(scale float32) float64 {
	return float64(float64(e.logit)*float64(scale)) + float64(e.extra)
}

// race draws a slice by the Gumbel-max trick, and then a token within it: the slice whose log mass plus
// noise is greatest wins with exactly its probability. That takes no sum across ranks, and no
// exponentials for the slices that could not win even if all their tokens equalled their best.
func (w *scratch) race(v view, row *Row) entry {
	scale, assured := logitScale(row.Params), math.Inf(-1)
	for slice, largest := range v.maxes {
		w.noise[slice] = row.gumbel(v.firstSlice + slice)
		assured = max(assured, entry{logit: largest, extra: w.noise[slice]}.pace(scale))
	}
	best, bestSlice := nothing, 0
	for slice, largest := range v.maxes {
		hope := entry{logit: largest, extra: w.noise[slice] + logCeiling(v.slices[slice].Len())}
		if largest == minusInfinity || hope.pace(scale) < assured {
			continue
		}
		w.sums[slice] = v.weigh(w.weights, slice, largest, scale)
		if e := (entry{logit: largest, extra: w.noise[slice] + cpu.Log(w.sums[slice])}); e.pace(scale) > best.pace(scale) {
			best, bestSlice = e, slice
			assured = max(assured, e.pace(scale))
		}
	}
	if best == nothing {
		return nothing
	}
	i := v.slices[bestSlice].From + pick(v.of(w.weights, bestSlice), everything, w.sums[bestSlice], row.uniform(whichToken, 0))
	best.id, best.raw = v.ids.From+i, v.raw[i]
	return best
}

// logCeiling is more than the logarithm of n, by far more than any rounding error.
func logCeiling(n int) float32 {
	_, exponent := math.Frexp(float64(n))
	return float32(float32(exponent) * 0.7)
}

// bound admits the tokens that come before one with this weight and index, in the order
// of falling weights and, among equal ones, of rising indexes.
type bound struct {
	weight float32
	index  int
}

// everything admits all tokens that have any weight.
var everything = bound{}

// from restates the bound for the weights from an index on.
func (b bound) from(index int) bound { return bound{b.weight, b.index - index} }

// mass sums the admitted weights.
func (b bound) mass(weights []float32) float32 {
	edge := min(max(b.index, 0), len(weights))
	return cpu.SumAtLeast(weights[:edge], b.weight) + cpu.SumAtLeast(weights[edge:], justAbove(b.weight))
}

// pick finds the admitted weight at a fraction of their mass, which must be above zero.
func pick(weights []float32, b bound, mass float32, fraction float64) (picked int) {
	left := float64(fraction * float64(mass))
	for i, weight := range weights {
		if weight > b.weight || weight == b.weight && i < b.index {
			// The last one takes what rounding has added to the mass.
			if picked, left = i, left-float64(weight); left < 0 {
				break
			}
		}
	}
	return picked
}

// drawNucleus draws from the whole vocabulary under top_k, min_p and top_p, without sorting it.
//
// top_p keeps a token if the mass ahead of it is short of the target. So a token is drawn and then
// tested; if it fails, all behind it would too, and the next is drawn from those ahead. Each round
// halves the mass on average, and the likeliest token always passes.
func (w *scratch) drawNucleus(v view, row *Row) int {
	p, largest := row.Params, cpu.Max(v.maxes)
	if largest == minusInfinity {
		return noToken
	}
	if cutsAtK(p, v.ids.Len()) {
		v = w.dropBelow(v, v.kthLargest(p.TopK))
	}
	for slice := range v.slices {
		w.sums[slice] = v.weigh(w.weights, slice, largest, logitScale(p))
	}
	admitted := everything
	if p.MinP > 0 {
		admitted = bound{min(p.MinP, 1), v.ids.Len()} // the likeliest token weighs 1
		w.narrow(v, admitted)
	}
	mass := layout.TreeSum(w.sums)
	target := float64(p.TopP) * float64(mass)
	for round := 0; ; round++ {
		slice := pick(w.sums, everything, mass, row.uniform(whichSlice, round))
		from := v.slices[slice].From
		id := from + pick(v.of(w.weights, slice), admitted.from(from), w.sums[slice], row.uniform(whichToken, round))
		if !cutsAtP(p) {
			return id
		}
		admitted = bound{w.weights[id], id}
		w.narrow(v, admitted)
		if mass = layout.TreeSum(w.sums); float64(mass) < target {
			return id
		}
	}
}

// narrow lowers each slice's sum to the mass that a tighter bound admits.
func (w *scratch) narrow(v view, b bound) {
	for slice, sum := range w.sums {
		w.sums[slice] = 0
		if sum >= b.weight {
			w.sums[slice] = b.from(v.slices[slice].From).mass(v.of(w.weights, slice))
		}
	}
}

func (w *scratch) dropBelow(v view, floor float32) view {
	for i, logit := range v.logits {
		if w.logits[i] = logit; logit < floor {
			w.logits[i] = minusInfinity
		}
	}
	return w.survey(v.run, v.raw, w.logits[:len(v.logits)])
}

// shortlist gives a run's top_k tokens, and one entry for the further tokens that tie with the last of them.
func (w *scratch) shortlist(v view, row *Row) (listed []entry, ties entry) {
	k := row.Params.TopK
	listed, ties = w.top(v, k+1), nothing
	if len(listed) <= k {
		return listed, ties
	}
	if last := listed[k-1]; listed[k].logit == last.logit {
		v.scan(last.logit, func(i int) float32 {
			if e := v.entry(i); e.behind(last) {
				e.extra = 1
				ties = row.joinTies(ties, e)
			}
			return last.logit
		})
	}
	return listed[:k], ties
}

// joinTies lets one entry stand for any number of tied tokens, so that a report's size does not depend on them.
// It is the one with the lowest random number: a fair draw among them, however they were split over ranks.
func (r *Row) joinTies(a, b entry) entry {
	if a.id == noToken || r.random(whichTie, b.id) < r.random(whichTie, a.id) {
		a, b = b, a
	}
	a.extra += b.extra
	return a
}

// drawListed draws from the top_k tokens, best first, and the ties with the last, which top_p keeps or drops as one.
func (w *scratch) drawListed(row *Row, listed []entry, ties entry) entry {
	p, weights := row.Params, w.weights[:len(listed)]
	for i, e := range listed {
		weights[i] = e.logit
	}
	cpu.ExpSum(weights, weights, listed[0].logit, logitScale(p))
	for len(weights) > 1 && weights[len(weights)-1] < p.MinP {
		weights = weights[:len(weights)-1]
	}
	if len(weights) == len(listed) {
		weights = append(weights, float32(weights[len(weights)-1]*ties.extra))
	}
	var total, kept float64
	for _, weight := range weights {
		total += float64(weight)
	}
	n := 0
	for ; n < len(weights) && (!cutsAtP(p) || kept < float64(p.TopP)*total); n++ {
		kept += float64(weights[n])
	}
	if i := pick(weights[:n], everything, float32(kept), row.uniform(whichToken, 0)); i < len(listed) {
		return listed[i]
	}
	return ties
}
