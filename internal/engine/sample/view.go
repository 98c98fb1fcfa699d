package sample

import (
	"math"
	"slices"

	"github.com/lockstep/lockstep/internal/engine/cpu"
	"github.com/lockstep/lockstep/internal/layout"
)

// view is a run of one row's logits, none of them +Inf, with the maximum of each slice.
// The maxima let most searches skip most slices.
type view struct {
	*run
	logits, maxes []float32
	raw           []float32 // the logits before any adjustment
}

// survey makes a view, which lasts until the next one.
func (w *scratch) survey(r *run, raw, logits []float32) view {
	v := view{run: r, raw: raw, logits: logits, maxes: w.maxes[:len(r.slices)]}
	for slice := range v.maxes {
		v.maxes[slice] = cpu.Max(v.of(logits, slice))
	}
	if cpu.Max(v.maxes) <= math.MaxFloat32 {
		return v
	}
	for i, logit := range logits {
		w.logits[i] = finite(logit)
	}
	return w.survey(r, raw, w.logits[:len(logits)])
}

// finite reads +Inf as the largest float, and NaN as -Inf.
func finite(logit float32) float32 {
	if logit != logit {
		return minusInfinity
	}
	return min(logit, math.MaxFloat32)
}

func (r *run) of(x []float32, slice int) []float32 { return x[r.slices[slice].From:r.slices[slice].To] }

func (v view) entry(i int) entry { return entry{id: v.ids.From + i, logit: v.logits[i], raw: v.raw[i]} }

// weigh sets a slice's weights to exp((logit - largest)·scale), and returns their sum.
// A slice without a possible token has the sum 0, and its weights are not set.
func (v view) weigh(weights []float32, slice int, largest, scale float32) float32 {
	if v.maxes[slice] == minusInfinity {
		return 0
	}
	dst, logits := v.of(weights, slice), v.of(v.logits, slice)
	if sum := cpu.ExpSum(dst, logits, largest, scale); sum == sum {
		return sum
	}
	for i, logit := range logits {
		dst[i] = finite(logit)
	}
	return cpu.ExpSum(dst, dst, largest, scale)
}

// joinSlices gives the maximum and the sum of exponentials of all slices, by the summation tree.
func joinSlices(maxes, sums []float32) (largest, sum float32) {
	if len(maxes) == 1 {
		return maxes[0], sums[0]
	}
	half, _ := layout.Halve(layout.Span{To: len(maxes)})
	left, leftSum := joinSlices(maxes[:half.To], sums[:half.To])
	right, rightSum := joinSlices(maxes[half.To:], sums[half.To:])
	switch {
	case right == minusInfinity:
		return left, leftSum
	case left >= right:
		return left, leftSum + float32(rightSum*cpu.Exp(right-left))
	}
	return right, rightSum + float32(leftSum*cpu.Exp(left-right))
}

// scan visits, in order, the logits that reach a floor. Each visit says what the floor is from then on.
func (v view) scan(floor float32, visit func(i int) (floor float32)) {
	for slice, span := range v.slices {
		for i := span.From; i < span.To && v.maxes[slice] >= floor; i++ {
			if i += cpu.Find(v.logits[i:span.To], floor); i < span.To {
				floor = visit(i)
			}
		}
	}
}

func justAbove(x float32) float32 { return math.Nextafter32(x, -minusInfinity) }

// lowestLogit is the floor that leaves out only impossible tokens.
const lowestLogit = -math.MaxFloat32

func (v view) best() entry {
	best := nothing
	v.scan(max(cpu.Max(v.maxes), lowestLogit), func(i int) float32 {
		best = v.entry(i)
		return -minusInfinity
	})
	return best
}

// countAhead counts the possible tokens that have a greater logit, or the same one and a lower id.
func (v view) countAhead(logit float32, id int) (count int) {
	for slice, span := range v.slices {
		if v.maxes[slice] >= logit {
			edge := min(max(id-v.ids.From, span.From), span.To)
			count += countAtLeast(v.logits[span.From:edge], max(logit, lowestLogit)) + countAtLeast(v.logits[edge:span.To], justAbove(logit))
		}
	}
	return count
}

func countAtLeast(x []float32, floor float32) (count int) {
	for _, value := range x {
		if value >= floor {
			count++
		}
	}
	return count
}

// kthLargest bisects the floats by their bits. With fewer than k possible tokens, it is lowestLogit.
func (v view) kthLargest(k int) float32 {
	// Ordinals count the floats upwards from zero, and downwards for negative ones.
	float := func(ordinal int64) float32 {
		if ordinal < 0 {
			return -math.Float32frombits(uint32(-ordinal))
		}
		return math.Float32frombits(uint32(ordinal))
	}
	high := int64(math.Float32bits(math.MaxFloat32))
	low := -high
	for low < high {
		middle := high - (high-low)/2
		switch count := v.countAhead(float(middle), v.ids.To); {
		case count == k:
			return float(middle) // no logit lies between this and the k-th
		case count > k:
			low = middle
		default:
			high = middle - 1
		}
	}
	return float(low)
}

// top lists the k best possible tokens, best first.
func (w *scratch) top(v view, k int) []entry {
	if k == 0 {
		return nil
	}
	heap := slices.Grow(w.entries[:0], k) // once full, its root is the worst
	w.entries = heap
	v.scan(lowestLogit, func(i int) float32 {
		if len(heap) == k {
			sink(heap, 0, v.entry(i))
		} else if heap = append(heap, v.entry(i)); len(heap) == k {
			heapify(heap)
		} else {
			return lowestLogit
		}
		return justAbove(heap[0].logit)
	})
	if len(heap) < k {
		heapify(heap)
	}
	for n := len(heap) - 1; n > 0; n-- {
		worst := heap[0]
		sink(heap[:n], 0, heap[n])
		heap[n] = worst
	}
	return heap
}

func (e entry) behind(other entry) bool {
	return e.logit < other.logit || e.logit == other.logit && e.id > other.id
}

// heapify and sink stand in for container/heap, which would allocate for every entry.
func heapify(heap []entry) {
	for i := len(heap)/2 - 1; i >= 0; i-- {
		sink(heap, i, heap[i])
	}
}

// sink replaces heap[i] with e and restores the order below it.
func sink(heap []entry, i int, e entry) {
	for child := 2*i + 1; child < len(heap); i, child = child, 2*child+1 {
		if child+1 < len(heap) && heap[child+1].behind(heap[child]) {
			child++
		}
		if !heap[child].behind(e) {
			break
		}
		heap[i] = heap[child]
	}
	heap[i] = e
}
