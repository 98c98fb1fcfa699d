//go:build vulkan

package vulkan

import (
	"github.com/lockstep/lockstep/internal/arch"
	"github.com/lockstep/lockstep/internal/engine/cpu"
	"github.com/lockstep/lockstep/internal/engine/device"
	"github.com/lockstep/lockstep/internal/layout"
)

const (
	// segmentKeys is SEGMENT in attention.glsl, and is part of the arithmetic.
	segmentKeys = 512
	// One dispatch's partials take no more values than this, unless they are those of a single token.
	maxPartialValues = 16 << 20
)

// attention implements device.AttentionOperations.
type attention struct {
	queue    *queue
	kernels  *kernels
	partials buffer

	// These lists are kept from call to call only for their memory.
	angles  []float32
	kvHeads []uint32
	tokens  []queryArguments
}

// Angles computes on the host, because the sines need float64. They are few, and serve all of a step's layers.
func (at *attention) Angles(dst device.Tensor, rope *device.Rope, positions []int32) {
	at.queue.startOperation()
	at.angles = cpu.Resize(at.angles, dst.Len())
	for row := range dst.Rows() {
		cpu.FillAngles(at.angles[row*dst.Width():][:dst.Width()], rope, positions[row])
	}
	at.queue.copy(transfer{spanOf(dst), stage(at.queue, at.angles)})
}

func (at *attention) RotateAndCache(x device.Tensor, heads *device.Heads, angles device.Tensor, slots []device.Slot) {
	at.queue.startOperation()
	c := heads.Cache.(*cache)
	kernel := c.kernels.rotate
	if heads.NormalizesValues {
		kernel = c.kernels.rotateAndNormalize
	}
	for rows := range chunks(x.Rows(), maxGrid) {
		arguments := struct {
			beacon
			cache                       cacheArguments
			queryNorm, keyNorm          normArguments
			x, bias, angles, slots      uint64
			queries, keys, pairs, gates uint32
		}{
			beacon{}, c.arguments(heads.Layer), normOf(heads.QueryNorm), normOf(heads.KeyNorm),
			addressOf(x.Slice(rows)), addressOf(heads.Bias), addressOf(angles), stage(at.queue, slots[rows.From:rows.To]).Address,
			uint32(heads.Queries), uint32(heads.Keys), uint32(angles.Width() / 2), uint32(heads.Gates),
		}
		dispatch(at.queue, kernel, &arguments, [3]int{heads.Queries + 2*heads.Keys, rows.Len(), 1}, workOf(at.kernels, rows, x.Width()))
	}
}

// queryArguments is Query in attention.glsl.
type queryArguments struct {
	pages                             uint64
	queryRow, outRow, first, position uint32
}

func (q queryArguments) segments() int { return int(q.position/segmentKeys-q.first/segmentKeys) + 1 }

// attentionArguments is Arguments in attention.glsl.
type attentionArguments struct {
	beacon
	cache                                          cacheArguments
	tokens, kvHeads, queries, partials, dst, sinks uint64
	queryWidth, dstWidth, segments                 uint32
	scale                                          float32
	isGated                                        uint32
}

func (at *attention) Attend(dst, queries device.Tensor, a *device.Attention, runs []device.Run) {
	if dst.Len() == 0 {
		return
	}
	at.queue.startOperation()
	c := a.Cache.(*cache)
	at.kvHeads = appendOwners(at.kvHeads[:0], a.Groups)
	heads := len(at.kvHeads)
	arguments := attentionArguments{
		cache: c.arguments(a.Layer), kvHeads: stage(at.queue, at.kvHeads).Address, queries: addressOf(queries), dst: addressOf(dst),
		queryWidth: uint32(queries.Width()), dstWidth: uint32(dst.Width()), scale: a.ScoreScale(),
		isGated: flag(a.Gated), sinks: addressOf(a.Sinks),
	}
	for left := at.listTokens(runs, a.Window); len(left) > 0; {
		count, segments, work := at.fitting(left, heads, c.dim)
		arguments.tokens = stage(at.queue, left[:count]).Address
		arguments.partials = at.partials.words(count * heads * segments * (c.dim + 2))
		arguments.segments = uint32(segments)
		dispatch(at.queue, c.kernels.attend, &arguments, [3]int{segments, heads, count}, work)
		dispatch(at.queue, at.kernels.join, &arguments, [3]int{c.dim / arch.Block, heads, count}, 0)
		left = left[count:]
	}
}

// appendOwners gives the number of its group for each head.
func appendOwners(owners []uint32, groups []layout.Span) []uint32 {
	for i, group := range groups {
		for range group.Len() {
			owners = append(owners, uint32(i))
		}
	}
	return owners
}

func (at *attention) listTokens(runs []device.Run, window int) []queryArguments {
	at.tokens = at.tokens[:0]
	for _, run := range runs {
		pages := stage(at.queue, run.Pages[:arch.PagesFor(run.Position+run.Tokens)]).Address
		for i := range run.Tokens {
			token := queryArguments{pages: pages, queryRow: uint32(run.QueryRow + i), outRow: uint32(run.OutRow + i), position: uint32(run.Position + i)}
			if window > 0 {
				token.first = uint32(max(0, run.Position+i+1-window))
			}
			at.tokens = append(at.tokens, token)
		}
	}
	return at.tokens
}

// fitting counts the leading tokens that one dispatch has the time and the memory for, which is at least one.
func (at *attention) fitting(tokens []queryArguments, heads, dim int) (count, segments int, work int64) {
	for _, token := range tokens[:min(len(tokens), maxGrid)] {
		most := max(segments, token.segments())
		more := 2 * at.kernels.floatCost() * int64(heads*dim) * int64(token.position-token.first+1)
		if count > 0 && (work+more > at.queue.workLimit || (count+1)*heads*most*(dim+2) > maxPartialValues) {
			break
		}
		count++
		segments = most
		work += more
	}
	return count, segments, work
}
