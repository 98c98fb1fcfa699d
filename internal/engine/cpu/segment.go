package cpu

const (
	// segmentKeys is the number of positions that share a softmax maximum. It is part of the arithmetic.
	segmentKeys  = 512
	segmentPages = segmentKeys / PageTokens
	// rowStride separates rows of queries and of scores. The extra cache line spreads them over cache sets.
	rowStride = segmentKeys + lanes
	// pagesAhead is how far past its last page the assembly looks, to fill a vector and to prefetch.
	pagesAhead = 4
)

// segment is one call of an attention kernel: a few query rows and one KV head, within one segment of
// positions. The assembly reads it by field.
type segment struct {
	rows, dim int
	from, to  int // positions, counted from the segment's first
	cache     []uint16
	pages     [segmentPages + pagesAhead]int // where the head starts in cache
	valuesAt  int                            // where its values start within the head

	queries, scores []float32 // [rows][rowStride]
	out             []float32
	outStride       int
}

// scoreGo sets each row's scores for the positions below to. The assembly also writes arbitrary
// values after those, up to a whole vector.
func scoreGo(s *segment) {
	for row := range s.rows {
		clear(s.scores[row*rowStride:][:s.to])
	}
	for position := range s.to {
		key := s.cache[s.pages[position/PageTokens]+position%PageTokens:]
		for i := range s.dim {
			k := fromHalf(key[i*PageTokens])
			for row := range s.rows {
				score := &s.scores[row*rowStride+position]
				*score = fma(s.queries[row*rowStride+i], k, *score)
			}
		}
	}
}

// mixGo adds to each row of out the values of positions from to to, in order, weighted by the row's scores.
// At position 0 it starts from zero.
func mixGo(s *segment) {
	for row := 0; row < s.rows && s.from == 0; row++ {
		clear(s.out[row*s.outStride:][:s.dim])
	}
	for position := s.from; position < s.to; position++ {
		value := s.cache[s.pages[position/PageTokens]+s.valuesAt+position%PageTokens*s.dim:][:s.dim]
		for i, half := range value {
			v := fromHalf(half)
			for row := range s.rows {
				out := &s.out[row*s.outStride+i]
				*out = fma(s.scores[row*rowStride+position], v, *out)
			}
		}
	}
}
