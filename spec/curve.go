package spec

import (
	"cmp"
	"math"
	"slices"
)

const (
	bucketsPerDoubling = 4
	curveBuckets       = 14 * bucketsPerDoubling
	// A bucket stands for the median of this many measurements, so that a step which was descheduled misleads nobody.
	bucketSamples = 7
	// A first measurement is often cold, and a size that seems dear is not tried again, so it does not count alone.
	leastSamples = 2
	// A bucket is forgotten when this many measurements have passed it by, and one with few samples is doubted sooner.
	// The guess that takes its place is a hopeful one, so the size is tried again as soon as it might be the best.
	forgetAfter = 512
	// With nothing better to go by, the hopeful guess for a larger step is that the fixed cost is that of this many tokens.
	// For a smaller step it is that there is no fixed cost.
	fixedTokens = 8
	// However the measurements fall, more tokens cost at least this share of the hopeful guess.
	leastSlope = 0.15
)

type point struct{ size, seconds float64 }

// curve is the measured cost of a step by its size. It is flat while reading the weights takes longest,
// and then rises, at a size that depends on the model, the machine and what else runs there.
type curve struct {
	buckets  [curveBuckets]sizeClass
	measured int
	points   []point // one for each bucket that is known, smallest first
}

type sizeClass struct {
	samples    []point // oldest first
	median     point
	measuredAt int
	// settled is the last median of a full set of samples, and is never forgotten.
	settled point
}

// trustedFor halves with each missing sample, so that two steps which met a busy moment do not rule out their size for long.
func (b *sizeClass) trustedFor() int { return forgetAfter >> (bucketSamples - len(b.samples)) }

func (c *curve) observe(size, seconds float64) {
	c.measured++
	b := &c.buckets[min(curveBuckets-1, int(bucketsPerDoubling*math.Log2(max(1, size))))]
	if len(b.samples) == bucketSamples {
		b.samples = slices.Delete(b.samples, 0, 1)
	}
	b.samples, b.measuredAt = append(b.samples, point{size, seconds}), c.measured
	sorted := slices.SortedFunc(slices.Values(b.samples), func(p, q point) int { return cmp.Compare(p.slope(), q.slope()) })
	b.median = sorted[(len(sorted)-1)/2]
	if len(b.samples) == bucketSamples {
		b.settled = b.median
	}
	c.points = c.points[:0]
	for i := range c.buckets {
		b := &c.buckets[i]
		if age := c.measured - b.measuredAt; age > forgetAfter {
			b.samples = b.samples[:0]
		} else if len(b.samples) >= leastSamples && age <= b.trustedFor() {
			c.points = append(c.points, b.median)
		}
	}
}

func (p point) slope() float64 { return p.seconds / (p.size + fixedTokens) }

func (c *curve) known() bool { return len(c.points) > 0 }

// at is the seconds that a size costs, or zero if nothing is known.
func (c *curve) at(size float64) float64 {
	i, _ := slices.BinarySearchFunc(c.points, size, func(p point, size float64) int { return cmp.Compare(p.size, size) })
	switch {
	case !c.known():
		return 0
	case i == 0:
		return c.points[0].seconds * size / c.points[0].size
	case i == len(c.points):
		largest := c.points[i-1]
		return largest.seconds + c.lastSlope()*(size-largest.size)
	}
	below, above := c.points[i-1], c.points[i]
	return below.seconds + (above.seconds-below.seconds)*(size-below.size)/(above.size-below.size)
}

// cautiousAt is like at, but never takes tokens beyond the largest known size to be free. A hope is worth testing on a
// slightly larger step. A draft model catches up with a whole prompt in one step, for which every other stream waits.
func (c *curve) cautiousAt(size float64) float64 {
	if !c.known() || size <= c.points[len(c.points)-1].size {
		return c.at(size)
	}
	return max(c.at(size), c.points[len(c.points)-1].slope()*(size+fixedTokens))
}

// lastSlope is a hopeful cost of each token beyond the largest known size, since the curve only gets steeper.
// It is taken over at least a doubling, because noise would decide it between neighbours.
func (c *curve) lastSlope() float64 {
	largest := c.points[len(c.points)-1]
	for _, p := range slices.Backward(c.points) {
		if 2*p.size <= largest.size {
			return max(0, largest.seconds-p.seconds) / (largest.size - p.size)
		}
	}
	return largest.slope()
}

// plainStep is a step without drafts, and the least that each further token costs.
type plainStep struct {
	point
	perToken float64
}

func (c *curve) plainStep(size float64, streams int) plainStep {
	plain := point{size, c.at(size)}
	perToken := leastSlope * plain.slope()
	// Among many streams, a few drafts change a step's time by less than its noise, and some size always looks cheap.
	// But the curve only gets steeper, so they cost no less than the tokens that made the step this large.
	if streams >= fixedTokens {
		perToken = max(perToken, c.slopeUpTo(plain))
	}
	return plainStep{plain, perToken}
}

// slopeUpTo is the cost of a token between a step and one of at most half its size, or zero if none was ever measured.
// It uses forgotten sizes too, because a steady load has no small steps.
func (c *curve) slopeUpTo(step point) float64 {
	for i := range slices.Backward(c.buckets[:]) {
		if p := c.buckets[i].settled; p.size > 0 && 2*p.size <= step.size {
			return (step.seconds - p.seconds) / (step.size - p.size)
		}
	}
	return 0
}

// grown is the cost of a step that drafts have made larger.
func (c *curve) grown(base plainStep, size float64) float64 {
	return max(c.at(size), base.seconds+base.perToken*(size-base.size))
}
