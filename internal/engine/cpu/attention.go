package cpu

import (
	"github.com/lockstep/lockstep/internal/engine/device"
	"github.com/lockstep/lockstep/internal/layout"
)

// bundle is the query rows that share one pass over a KV head: some heads of some tokens, token first.
type bundle struct {
	device.Run
	kvHead int
	heads  layout.Span
	// first is the number of the bundle's first segment among those of all bundles.
	first int
	// window is zero or at least the number of tokens. The windows of all tokens start in one segment.
	window int
}

// hidden counts the positions before a token's window.
func (b *bundle) hidden(token int) int {
	if b.window == 0 {
		return 0
	}
	return max(0, b.Position+token+1-b.window)
}

func (b *bundle) rows() int { return b.Tokens * b.heads.Len() }

// segments are those of the sequence that the bundle sees.
func (b *bundle) segments() layout.Span {
	return layout.Span{From: b.hidden(0) / segmentKeys, To: ceilDiv(b.Position+b.Tokens, segmentKeys)}
}

// attention implements Attend.
//
// A segment's result is a partial: for each row the weighted values, then their maximum score and the
// sum of their weights. Partials are joined in order, by one task or after many, with the same bits.
type attention struct {
	pool    *Pool
	threads []*scratch
	// These are method values, made once because making one allocates.
	attendTask, segmentTask, joinTask func(task, thread int)

	attentionCall
	bundles  []bundle
	owners   []int // owners gives the bundle of each segment.
	partials []float32
}

// attentionCall is the arguments of the call in progress, which the pool's tasks read.
type attentionCall struct {
	cache        *cache
	layer        int
	queries, out rows
	scale        float32
	gated        bool
	sinks        []float32
	stride       int // stride separates the rows of a partial.
}

func newAttention(pool *Pool, threads []*scratch) *attention {
	at := &attention{pool: pool, threads: threads}
	at.attendTask = at.attendWhole
	at.segmentTask = at.attendSegment
	at.joinTask = at.joinSegments
	return at
}

func (at *attention) Attend(dst, queries device.Tensor, a *device.Attention, runs []device.Run) {
	c := a.Cache.(*cache)
	at.attentionCall = attentionCall{
		cache: c, layer: a.Layer, queries: rowsOf(queries), out: rowsOf(dst),
		scale: a.ScoreScale(), stride: c.dim + lanes, gated: a.Gated, sinks: valuesOf(a.Sinks),
	}
	segments := at.bundle(a, runs)
	const enoughTasksPerThread = 4
	if threads := at.pool.Threads(); threads == 1 || segments == len(at.bundles) || len(at.bundles) >= enoughTasksPerThread*threads {
		at.pool.For(len(at.bundles), at.attendTask)
		return
	}
	at.owners = at.owners[:0]
	for i := range at.bundles {
		for range at.bundles[i].segments().Len() {
			at.owners = append(at.owners, i)
		}
	}
	at.partials = Resize(at.partials, segments*maxTileTokens*at.stride)
	at.pool.For(segments, at.segmentTask)
	at.pool.For(len(at.bundles), at.joinTask)
}

// bundle lists the bundles and counts their segments.
func (at *attention) bundle(a *device.Attention, runs []device.Run) (segments int) {
	at.bundles = at.bundles[:0]
	for _, run := range runs {
		for kvHead, group := range a.Groups {
			heads := evenly(group.Len(), active.segmentRows)
			tokens := active.segmentRows / heads
			for head := group.From; head < group.To; head += heads {
				for i := 0; i < run.Tokens; {
					b := bundle{
						Run: device.Run{
							Pages: run.Pages, Position: run.Position + i, Tokens: min(tokens, run.Tokens-i),
							QueryRow: run.QueryRow + i, OutRow: run.OutRow + i,
						},
						kvHead: kvHead, heads: layout.Span{From: head, To: min(head+heads, group.To)}, first: segments, window: a.Window,
					}
					if a.Window > 0 {
						b.Tokens = min(b.Tokens, a.Window, segmentKeys-b.hidden(0)%segmentKeys)
					}
					at.bundles = append(at.bundles, b)
					i += b.Tokens
					segments += b.segments().Len()
				}
			}
		}
	}
	return segments
}

func (at *attention) attendWhole(task, thread int) {
	s := at.threads[thread]
	b := &at.bundles[task]
	at.gather(s, b)
	seen := b.segments()
	at.segment(s, s.total[:], task, seen.From)
	for i := seen.From + 1; i < seen.To; i++ {
		at.segment(s, s.part[:], task, i)
		at.join(s, s.total[:], s.part[:], b, i)
		at.pool.Tick()
	}
	at.finish(s.total[:], b)
}

func (at *attention) attendSegment(task, thread int) {
	s := at.threads[thread]
	b := &at.bundles[at.owners[task]]
	at.gather(s, b)
	at.segment(s, at.partial(task), at.owners[task], b.segments().From+task-b.first)
}

func (at *attention) joinSegments(task, thread int) {
	b := &at.bundles[task]
	for i, seen := 1, b.segments(); i < seen.Len(); i++ {
		at.join(at.threads[thread], at.partial(b.first), at.partial(b.first+i), b, seen.From+i)
	}
	at.finish(at.partial(b.first), b)
}

func (at *attention) partial(segment int) []float32 {
	return at.partials[segment*maxTileTokens*at.stride:]
}

func (at *attention) gather(s *scratch, b *bundle) {
	dim, row := at.cache.dim, 0
	for token := range b.Tokens {
		for head := b.heads.From; head < b.heads.To; head++ {
			query := at.queries.row(b.QueryRow + token)[head*dim:][:dim]
			if at.cache.hasInt8Keys() {
				s.int8.setQuery(row, query)
			} else {
				copy(s.queries[row*rowStride:], query)
			}
			row++
		}
	}
}

// firstToken is the first of the bundle's tokens that sees any of a segment.
func (b *bundle) firstToken(segment int) int { return max(0, segment*segmentKeys-b.Position) }

// start is the position of the first page of a segment that the bundle sees. Leaving out the pages before it changes
// no sum, because a page has one position for each lane.
func (b *bundle) start(segment int) int {
	return max(segment*segmentKeys, b.hidden(0)/PageTokens*PageTokens)
}

// seenPages are those of the sequence that any of the bundle's tokens sees.
func (b *bundle) seenPages() []int32 {
	return b.Pages[b.hidden(0)/PageTokens : ceilDiv(b.Position+b.Tokens, PageTokens)]
}

// seen is the positions of a segment that a token sees, counted from the start.
func (b *bundle) seen(segment, token int) layout.Span {
	start := b.start(segment)
	return layout.Span{From: max(b.hidden(token), start), To: min((segment+1)*segmentKeys, b.Position+token+1)}.Plus(-start)
}

// listPages lists a segment's pages, and after them those that the thread will probably read next.
func (at *attention) listPages(k *segment, number, index int) {
	b, next := &at.bundles[number], &at.bundles[min(number+1, len(at.bundles)-1)]
	pages := b.Pages[b.start(index)/PageTokens : ceilDiv(b.Position+b.Tokens, PageTokens)]
	paired, nextPages := len(pages)+len(pages)%2, next.Pages[next.hidden(0)/PageTokens:]
	for i := range min(paired+pagesAhead, len(k.pages)) {
		page, head := pages[min(i, len(pages)-1)], b.kvHead
		if i >= paired {
			page, head = nextPages[min(i-paired, len(nextPages)-1)], next.kvHead
		}
		k.pages[i] = at.cache.offset(page, at.layer, head)
		_ = at.cache.data[k.pages[i]:][:at.cache.headSize] // the assembly checks no bounds
	}
}

// listAhead lists the int8 keys and values to prefetch during a segment of so many pages. They lie one segment further
// on in the order in which the thread will probably read, or one bundle further if that is less. Memory is read fastest
// when a page's keys and values are fetched together.
func (at *attention) listAhead(dst []int, number, index, count int) {
	c, b := at.cache, &at.bundles[number]
	all := b.seenPages()
	skipped := b.start(index)/PageTokens - b.hidden(0)/PageTokens
	pages := all[min(skipped+segmentPages, len(all)):]
	beyond := max(0, skipped+min(segmentPages, len(all))-len(all))
	dst = dst[:0]
	for range count {
		if len(pages) == 0 {
			if number++; number == len(at.bundles) {
				return
			}
			b = &at.bundles[number]
			pages = b.seenPages()
			pages = pages[min(beyond, len(pages)-1):]
			beyond = 0
		}
		head := c.offset(pages[0], at.layer, b.kvHead)
		pages = pages[1:]
		if c.hasInt8Keys() {
			dst = append(dst, head)
		}
		if c.hasInt8Values() {
			dst = append(dst, head+c.keySize)
		}
	}
}

// segment computes a partial of the numbered bundle. No masked position's key or value can change it.
func (at *attention) segment(s *scratch, partial []float32, number, index int) {
	c, k, b := at.cache, &s.segment, &at.bundles[number]
	heads, end := b.heads.Len(), b.seen(index, b.Tokens-1).To
	rows := layout.Span{From: b.firstToken(index) * heads, To: b.rows()}
	at.listPages(k, number, index)
	k.cache, k.dim, k.valuesAt, k.outStride = c.data, c.dim, c.keySize, at.stride
	pages := k.pages[:ceilDiv(end, PageTokens)]
	if c.hasInt8Keys() || c.hasInt8Values() {
		at.listAhead(s.int8.startPrefetching(c), number, index, len(pages))
	}
	if c.hasInt8Keys() {
		s.int8.score(s.scores[:], c, pages, rows)
	} else {
		s.selectRows(partial, rows, 0, end)
		active.score(k)
	}
	for row := rows.From; row < rows.To; row++ {
		at.weigh(s.scores[row*rowStride:], partial[row*at.stride+c.dim:], b.seen(index, row/heads))
	}
	if !c.hasInt8Values() {
		at.mixFloat16(s, partial, b, index)
		return
	}
	scales := s.int8.gatherScales(c, pages, c.keySize)
	for row := rows.From; row < rows.To; row++ {
		s.int8.setWeights(row, s.scores[row*rowStride:], scales, b.seen(index, row/heads))
	}
	s.int8.mix(partial, at.stride, c, pages, rows)
}

// selectRows gives the float16 kernels some of a bundle's rows, and a run of positions.
func (s *scratch) selectRows(partial []float32, rows layout.Span, from, to int) {
	k := &s.segment
	k.rows, k.from, k.to = rows.Len(), from, to
	k.queries, k.scores = s.queries[rows.From*rowStride:], s.scores[rows.From*rowStride:]
	k.out = partial[rows.From*k.outStride : rows.To*k.outStride]
}

// mixFloat16 sets a partial's weighted values. Tokens join the mixing as their windows begin, and leave it at their
// own positions, because even a weight of zero would not hide a NaN.
func (at *attention) mixFloat16(s *scratch, partial []float32, b *bundle, index int) {
	first, heads, last := b.firstToken(index), b.heads.Len(), b.seen(index, b.Tokens-1)
	for row := first * heads; row < b.rows() && last.From > 0; row++ {
		clear(partial[row*at.stride:][:at.cache.dim]) // mix starts from zero only at position 0
	}
	done := b.seen(index, first).From
	mix := func(firstToken, endToken, to int) {
		s.selectRows(partial, layout.Span{From: firstToken * heads, To: endToken * heads}, done, to)
		active.mix(&s.segment)
		done = to
	}
	for token := first + 1; done < last.From; token++ {
		if from := b.seen(index, token).From; from > done {
			mix(first, token, from)
		}
	}
	for token := first; done < last.To; token++ {
		mix(token, b.Tokens, b.seen(index, token).To)
	}
}

// weigh turns a row's scores into weights, and puts their maximum and the sum of the weights in tail.
func (at *attention) weigh(scores, tail []float32, seen layout.Span) {
	scores = scores[:ceilDiv(seen.To, lanes)*lanes]
	for i := range seen.From {
		scores[i] = minusInfinity
	}
	for i := seen.To; i < len(scores); i++ {
		scores[i] = minusInfinity
	}
	tail[0] = Max(scores)
	tail[1] = active.expSum(scores, scores, tail[0], at.scale)
}

// join adds a segment's partial to the total of those before it, scaling down the one with the lower maximum.
func (at *attention) join(s *scratch, total, part []float32, b *bundle, index int) {
	dim, first := at.cache.dim, b.firstToken(index)*b.heads.Len()
	clear(s.factors[:])
	for row := first; row < b.rows(); row++ {
		difference := total[row*at.stride+dim] - part[row*at.stride+dim]
		s.factors[row] = min(difference, -difference)
	}
	active.expSum(s.factors[:], s.factors[:], 0, at.scale)
	for row := first; row < b.rows(); row++ {
		old, next := total[row*at.stride:], part[row*at.stride:]
		oldFactor, nextFactor := float32(1), s.factors[row]
		if next[dim] > old[dim] {
			old[dim], oldFactor, nextFactor = next[dim], nextFactor, 1
		}
		active.blend(old[:dim], next[:dim], oldFactor, nextFactor)
		old[dim+1] = float32(old[dim+1]*oldFactor) + float32(next[dim+1]*nextFactor)
	}
}

func (at *attention) finish(total []float32, b *bundle) {
	dim := at.cache.dim
	for token := range b.Tokens {
		for head := b.heads.From; head < b.heads.To; head++ {
			out := at.out.row(b.OutRow + token)[head*dim:][:dim]
			weights := total[dim+1]
			if len(at.sinks) > 0 {
				weights += Exp(at.sinks[head] - float32(total[dim]*at.scale))
			}
			active.scale(out, total[:dim], 1/weights)
			if at.gated {
				active.gate(out, at.queries.row(b.QueryRow + token)[at.out.width+head*dim:][:dim])
			}
			total = total[at.stride:]
		}
	}
}
