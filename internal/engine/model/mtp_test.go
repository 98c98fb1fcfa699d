package model

import (
	"fmt"
	"math"
	"slices"
	"testing"

	"github.com/lockstep/lockstep/internal/arch"
	"github.com/lockstep/lockstep/internal/engine/cpu"
	"github.com/lockstep/lockstep/internal/files/checkpoint"
	"github.com/lockstep/lockstep/internal/layout"
	"github.com/lockstep/lockstep/internal/modeltest"
)

// mtpLogits runs each case of the trained model in a layout, a few tokens at a time, and checks the head's logits
// against PyTorch's. It returns all of them.
func mtpLogits(t *testing.T, l layout.Layout, ulysses bool, loadRank func(arch.Spec, checkpoint.Source) *Model) (all [][]float32) {
	dir, cases := modeltest.TrainedMTP(t)
	files := succeed(checkpoint.Open(dir))
	defer files.Close()
	c := &cluster{t: t, spec: arch.Spec{Config: files.Config(), Layout: l, Pages: 4, States: 1}}
	for c.spec.Rank = range l.Ranks() {
		c.ranks = append(c.ranks, loadRank(c.spec, files))
	}
	pool := cpu.NewPool(1)
	defer pool.Close()
	spec := arch.Spec{Config: succeed(files.MTP()), Layout: layout.Single(), Pages: 4, SharesVocabulary: l.Ranks() == 1}
	head := succeed(LoadMTP(t.Context(), spec, checkpoint.MTPOf(files), c.ranks[l.Sampler()], pool))
	defer head.Close()

	pages, worst := []int32{2, 0, 3, 1}, 0.0
	for _, want := range cases {
		known := len(want.Tokens) - 1
		for from := 0; from < known; from += 7 {
			to := min(from+7, known)
			c.step(&Batch{Ulysses: ulysses, KeepsStates: true, Chunks: []Chunk{{Tokens: want.Tokens[from:to], Start: from, Pages: pages, Logits: 1}}})
			batch := &Batch{Chunks: []Chunk{{Tokens: want.Tokens[from+1 : to+1], Start: from, Pages: pages, Logits: 1}}}
			succeed(0, head.Follow(alone{}, batch, []int32{0, 1, 2, 3, 4, 5, 6}[:to-from]))
		}
		for i, guess := range want.Guesses {
			logits, _, err := head.Logits(alone{}, first(1))
			all = append(all, slices.Clone(succeed(logits, err)[:spec.Config.Vocab]))
			for token, logit := range want.Logits[i] {
				worst = max(worst, math.Abs(float64(logits[token]-logit)))
			}
			batch := &Batch{Chunks: []Chunk{{Tokens: []int32{guess}, Start: known + i, Pages: pages, Logits: 1}}}
			succeed(0, head.Continue(alone{}, batch, []int32{0}))
		}
	}
	if t.Logf("the largest error in a logit is %.4f", worst); !(worst < 0.01) || len(all) == 0 {
		t.Error("the head does not compute what PyTorch does")
	}
	return all
}

func succeed[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func onCPU(t *testing.T) func(arch.Spec, checkpoint.Source) *Model {
	return func(spec arch.Spec, source checkpoint.Source) *Model { return load(t, spec, source, 1) }
}

func TestMTPHeadEqualsPyTorchInEveryLayout(t *testing.T) {
	want := mtpLogits(t, layout.Single(), false, onCPU(t))
	for _, l := range []layout.Layout{{Stages: 1, Tensor: 2, Sequence: 1}, {Stages: 1, Tensor: 1, Sequence: 2}, {Stages: 2, Tensor: 1, Sequence: 1}} {
		t.Run(fmt.Sprint(l), func(t *testing.T) {
			if got := mtpLogits(t, l, l.Sequence > 1, onCPU(t)); !slices.EqualFunc(got, want, sameBits) {
				t.Error("the logits are not those of one rank")
			}
		})
	}
}
