package cpu

import (
	"math/bits"

	"github.com/lockstep/lockstep/internal/layout"
)

// int8KV is one thread's memory for writing and reading int8 keys and values. Queries and weights are rounded to
// int16, so that both products of attention are exact sums of integers.
type int8KV struct {
	// The sizes of these arrays are whole cache lines.
	queries, weights [maxTileTokens * rowStride]int16
	rounded          [MaxHeadDim]int16
	spreading        [2][MaxHeadDim]float32
	// positionScales has the scales of a segment's keys, or of its values.
	positionScales            [segmentKeys]float32
	queryScales, weightScales [lanes]float32

	product stripProduct
	// ahead has room for the entry that the assembly reads after its last.
	ahead [2*segmentPages + 1]int
}

// spreadRounds is how many rounds of butterflies a head takes. Each doubles the dot product of a query and a key.
func spreadRounds(dim int) int { return bits.Len(uint(dim)) - 1 }

// spread returns the Hadamard transform of a head, or its like where the size is no power of two. Keys have a few
// channels far larger than the rest, which would leave those few bits. The transform spreads them over all channels.
func (q *int8KV) spread(head []float32) []float32 {
	for round := range spreadRounds(len(head)) {
		next := q.spreading[round%2][:len(head)]
		active.butterflies(next, head)
		head = next
	}
	return head
}

// round rounds a key or a value, and puts its scale among those that start a page's keys or values.
func (q *int8KV) round(page []uint16, lane int, x []float32) []int16 {
	rounded := q.rounded[:len(x)]
	cast[float32](page[:scalesSize])[lane] = active.roundTo(rounded, x, largestInt8)
	return rounded
}

func (q *int8KV) storeKey(keys []uint16, lane int, key []float32) {
	rounded, pairs := q.round(keys, lane, q.spread(key)), keys[scalesSize+lane:]
	for i := range len(rounded) / 2 {
		pairs[i*lanes] = uint16(rounded[2*i])&0xff | uint16(rounded[2*i+1])<<8
	}
}

// storeValue writes single bytes, because another thread may be storing the other position of each pair.
func (q *int8KV) storeValue(values []uint16, lane int, value []float32) {
	rounded := q.round(values, lane, value)
	for strip := range len(rounded) / lanes {
		line := cast[byte](values[scalesSize+strip*stripSize+lane/2*lanes:][:lanes])[lane%2:]
		for i, v := range rounded[strip*lanes:][:lanes] {
			line[2*i] = byte(v)
		}
	}
}

func (q *int8KV) setQuery(row int, query []float32) {
	shrink := 1 / float32(int(1)<<spreadRounds(len(query)))
	q.queryScales[row] = active.roundTo(q.queries[row*rowStride:][:len(query)], q.spread(query), largestInt16) * shrink
}

// gatherScales lists the scales that lie at an offset in each of some pages.
func (q *int8KV) gatherScales(c *cache, pages []int, offset int) []float32 {
	for i, page := range pages {
		// A copy by way of a variable is compiled to a few moves, and a direct one to a call.
		scales := [PageTokens]float32(cast[float32](c.data[page+offset:][:scalesSize]))
		*(*[PageTokens]float32)(q.positionScales[i*PageTokens:]) = scales
	}
	return q.positionScales[:len(pages)*PageTokens]
}

// startPrefetching returns the list of keys and values that a segment's products will prefetch, for the caller to fill.
// An entry that is left from before costs a little time at most.
func (q *int8KV) startPrefetching(c *cache) []int {
	p := &q.product
	p.ahead = q.ahead[:]
	p.aheadStrips = c.dim / lanes
	p.aheadStep = 2 * (stripSize + scalesSize/p.aheadStrips)
	return p.ahead
}

// score sets some rows' scores for all positions of the pages.
func (q *int8KV) score(scores []float32, c *cache, pages []int, rows layout.Span) {
	p := &q.product
	p.rows, p.cache, p.columns, p.terms = rows.Len(), c.data, pages, c.keyStrips
	p.inputs, p.scales = q.queries[rows.From*rowStride:], q.queryScales[rows.From:]
	p.out, p.outStride = scores[rows.From*rowStride:], rowStride
	active.multiplyStrips(p)
	p.ahead = p.ahead[len(pages):]
	scales := q.gatherScales(c, pages, 0)
	for row := rows.From; row < rows.To; row++ {
		own := scores[row*rowStride:][:len(scales)]
		active.weigh(own, own, scales, 1)
	}
}

// setWeights multiplies a row's weights by the values' scales, and rounds them. A position that the row does not see
// gets zero, whatever its page holds.
func (q *int8KV) setWeights(row int, weights, valueScales []float32, seen layout.Span) {
	weights = weights[:len(valueScales)]
	active.weigh(weights, weights, valueScales, 1)
	clear(weights[:seen.From])
	clear(weights[seen.To:])
	q.weightScales[row] = active.roundTo(q.weights[row*rowStride:][:len(weights)], weights, largestInt16)
}

// mix sets some rows of a partial to the weighted sums of the pages' values.
func (q *int8KV) mix(partial []float32, stride int, c *cache, pages []int, rows layout.Span) {
	p := &q.product
	p.rows, p.cache, p.columns, p.terms = rows.Len(), c.data, c.valueStrips, pages
	p.inputs, p.scales = q.weights[rows.From*rowStride:], q.weightScales[rows.From:]
	p.out, p.outStride = partial[rows.From*stride:rows.To*stride], stride
	active.multiplyStrips(p)
}
