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
func randomAttention(t testing.TB, kvHeads, group, dim int, run device.Run) (*attentionCase, [][]cached) {
	random, length, width := newRandom(7), run.Position+run.Tokens, kvHeads*group*dim
	pages := ceilDiv(length, PageTokens)
	for _, page := range random.Perm(pages) {
		run.Pages = append(run.Pages, int32(page))
	}
	tensor := func(values []float32) device.Tensor {
		return device.NewTensor(&buffer{fenced(t, values)}, run.Tokens, width)
	}
	kv, temporary := fencedArena(t, int64(pages)*arch.PageBytes(1, kvHeads, dim)).cache(pages, 1, kvHeads, dim), new(scratch)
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
		t.Run(fmt.Sprintf("%+v", c), func(t *testing.T) {
			var want []float32
			forEachISA(t, func(t *testing.T) {
				for _, threads := range []int{1, 3} {
					d := NewDevice(newPool(t, threads))
					a, stored := randomAttention(t, c.kvHeads, c.group, c.dim, device.Run{Position: c.position, Tokens: c.tokens})
					a.Window = c.window
					a.attend(d)
					if want != nil {
						wantSameBits(t, fmt.Sprint(threads, " threads"), valuesOf(a.out), want)
						continue
					}
					want = slices.Clone(valuesOf(a.out))
					for row := range c.tokens * c.kvHeads * c.group {
						seen := stored[row/c.group%c.kvHeads][:c.position+row/c.group/c.kvHeads+1]
						if c.window > 0 {
							seen = seen[max(0, len(seen)-c.window):]
						}
						for i, exact := range plainAttention(valuesOf(a.queries)[row*c.dim:][:c.dim], seen) {
							if got := want[row*c.dim+i]; !(math.Abs(float64(got)-exact) < 1e-5) {
								t.Fatalf("row %d, dimension %d: got %v, want %v", row, i, got, exact)
							}
						}
					}
				}
			})
		})
	}
}
