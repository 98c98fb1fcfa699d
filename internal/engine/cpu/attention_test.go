package cpu

import (
	"fmt"
	"math"
	"slices"
	"testing"

	"github.com/lockstep/lockstep/internal/arch"
	"github.com/lockstep/lockstep/internal/engine/device"
	"github.com/lockstep/lockstep/internal/layout"
)

// cached is one position of one KV head.
type cached struct{ key, value []float32 }

// attentionCase is the arguments of one Attend.
type attentionCase struct {
	device.Attention
	run          device.Run
	queries, out device.Tensor
}

func (a *attentionCase) attend(d *Device) {
	d.Attend(a.out, a.queries, &a.Attention, []device.Run{a.run})
}

// randomAttention caches a sequence in shuffled pages, of which the positions after its end hold NaN.
// It also returns what it cached, by KV head and position.
func randomAttention(t testing.TB, format arch.KVFormat, kvHeads, group, dim int, run device.Run) (*attentionCase, [][]cached) {
	random, length, width := newRandom(7), run.Position+run.Tokens, kvHeads*group*dim
	pages := ceilDiv(length, PageTokens)
	for _, page := range random.Perm(pages) {
		run.Pages = append(run.Pages, int32(page))
	}
	tensor := func(values []float32) device.Tensor {
		return device.NewTensor(&buffer{fenced(t, values)}, run.Tokens, width)
	}
	kv, temporary := fencedArena(t, int64(pages)*format.PageBytes(1, kvHeads, dim)).cache(format, pages, 1, kvHeads, dim), new(scratch)
	a := &attentionCase{
		Attention: device.Attention{Cache: kv, HeadDim: dim}, run: run,
		queries: tensor(random.values(run.Tokens * width)), out: tensor(make([]float32, run.Tokens*width)),
	}
	stored, poison := make([][]cached, kvHeads), slices.Repeat([]float32{float32(math.NaN())}, dim)
	for head := range kvHeads {
		a.Groups = append(a.Groups, layout.Span{From: head * group, To: (head + 1) * group})
		for position := range pages * PageTokens {
			c := cached{poison, poison}
			if position < length {
				c = cached{random.values(dim), random.values(dim)}
			}
			stored[head] = append(stored[head], c)
			kv.store(temporary, slot{page: run.Pages[position/PageTokens], head: head, position: position}, c.key, c.value)
		}
	}
	return a, stored
}

// plainAttention is one query's attention in float64.
func plainAttention(query []float32, seen []cached) []float64 {
	out, total := make([]float64, len(query)), 0.0
	for _, c := range seen {
		var score float64
		for i, q := range query {
			score += float64(q) * float64(fromHalf(toHalf(c.key[i])))
		}
		weight := math.Exp(score / math.Sqrt(float64(len(query))))
		total += weight
		for i, v := range c.value {
			out[i] += weight * float64(fromHalf(toHalf(v)))
		}
	}
	for i := range out {
		out[i] /= total
	}
	return out
}

func TestAttentionIsSoftmaxInTheSameBitsEverywhere(t *testing.T) {
	for _, c := range []struct{ kvHeads, group, dim, position, tokens, window int }{
		{1, 1, 32, 0, 1, 0}, {2, 1, 32, 0, 49, 0}, {2, 2, 96, 14, 5, 0}, {3, 3, 64, 30, 7, 0}, {1, 4, 128, 15, 4, 0},
		{1, 5, 32, 47, 3, 0}, {1, 7, 32, 1, 2, 0}, {1, 11, 32, 16, 1, 0}, {1, 13, 32, 3, 2, 0}, {1, 2, MaxHeadDim, 17, 2, 0},
		{1, 1, 32, 505, 14, 0}, {1, 3, 64, 511, 2, 0}, {2, 3, 32, 1030, 1, 0},
		{2, 1, 32, 0, 40, 1}, {1, 2, 32, 0, 40, 19}, {1, 2, 64, 510, 12, 7}, {1, 3, 32, 1600, 2, 700},
		{1, 1, 32, 600, 60, 130}, {2, 2, 64, 1000, 45, 513}, {1, 1, 32, 500, 30, 3},
	} {
		for _, format := range append(arch.QuantizedKVFormats(), arch.Float16KV) {
			t.Run(fmt.Sprintf("%s/%+v", format.Name(), c), func(t *testing.T) {
				var want []float32
				forEachISA(t, func(t *testing.T) {
					for _, threads := range []int{1, 3} {
						a, stored := randomAttention(t, format, c.kvHeads, c.group, c.dim, device.Run{Position: c.position, Tokens: c.tokens})
						a.Window = c.window
						a.attend(NewDevice(newPool(t, threads)))
						if want == nil {
							want = slices.Clone(valuesOf(a.out))
							a.wantSoftmax(t, format, stored)
						}
						wantSameBits(t, fmt.Sprint(threads, " threads"), valuesOf(a.out), want)
					}
				})
			})
		}
	}
}

// errors returns the largest error of the outputs, and their root mean square error relative to the exact ones.
func (a *attentionCase) errors(stored [][]cached) (largest, relative float64) {
	group, dim := a.Groups[0].Len(), a.HeadDim
	var squaredErrors, squares float64
	for row := range a.run.Tokens * len(stored) * group {
		seen := stored[row/group%len(stored)][:a.run.Position+row/group/len(stored)+1]
		if a.Window > 0 {
			seen = seen[max(0, len(seen)-a.Window):]
		}
		for i, exact := range plainAttention(valuesOf(a.queries)[row*dim:][:dim], seen) {
			off := math.Abs(float64(valuesOf(a.out)[row*dim+i]) - exact)
			largest = max(largest, off)
			squaredErrors += off * off
			squares += exact * exact
		}
	}
	return largest, math.Sqrt(squaredErrors / squares)
}

// wantSoftmax allows int8 the error of rounding normally distributed keys and values, which is about 0.6% for each.
func (a *attentionCase) wantSoftmax(t *testing.T, format arch.KVFormat, stored [][]cached) {
	t.Helper()
	largest, relative := a.errors(stored)
	if isNear := largest < 1e-5 || format != arch.Float16KV && relative < 0.012; !isNear {
		t.Fatalf("the outputs are off by up to %g, and by %g of their size", largest, relative)
	}
}

// Trained keys have such channels. Rounded as they are, the other channels would have four bits, and the error would be 10%.
func TestInt8KeysBearAnOutlyingChannel(t *testing.T) {
	for _, dim := range []int{64, 96, 128} {
		a, stored := randomAttention(t, arch.Int8Keys, 1, 4, dim, device.Run{Position: 99, Tokens: 1})
		for position, c := range stored[0][:100] {
			c.key[5] = 48
			a.Cache.(*cache).store(new(scratch), slot{page: a.run.Pages[position/PageTokens], position: position}, c.key, c.value)
		}
		a.attend(NewDevice(newPool(t, 1)))
		if _, relative := a.errors(stored); !(relative < 0.03) {
			t.Errorf("with %d dimensions the outputs are off by %g of their size", dim, relative)
		}
	}
}

func TestTheLargestInt8SumsDoNotOverflow(t *testing.T) {
	forEachISA(t, func(t *testing.T) {
		a, _ := randomAttention(t, arch.Int8KV, 1, 1, MaxHeadDim, device.Run{Position: segmentKeys, Tokens: 1})
		// One channel spreads to the same magnitude in all, so every product of a score, and of an output, is the largest.
		key, value, temporary := make([]float32, MaxHeadDim), slices.Repeat([]float32{-3}, MaxHeadDim), new(scratch)
		key[0] = 20
		copy(valuesOf(a.queries), key)
		for position := range segmentKeys + 1 {
			if position == segmentKeys {
				// A score that had wrapped around would lose to this position's.
				clear(key)
				clear(value)
			}
			a.Cache.(*cache).store(temporary, slot{page: a.run.Pages[position/PageTokens], position: position}, key, value)
		}
		a.attend(NewDevice(newPool(t, 1)))
		for i, got := range valuesOf(a.out) {
			if !(math.Abs(float64(got)+3) < 1e-5) {
				t.Fatalf("output %d is %v, want -3", i, got)
			}
		}
	})
}
