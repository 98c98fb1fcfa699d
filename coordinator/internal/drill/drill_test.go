package drill

import (
	"slices"
	"strings"
	"testing"

	"github.com/lockstep/lockstep/internal/fault"
	"github.com/lockstep/lockstep/internal/layout"
	"github.com/lockstep/lockstep/internal/wire"
)

var drilledShape = layout.Shape{Layers: 8, Heads: 4, MLPSlices: 4, VocabSlices: 4}

func TestDrillThatCouldNeverFireIsRefused(t *testing.T) {
	l := layout.Layout{Stages: 2, Tensor: 2, Sequence: 1}
	for text, want := range map[string]string{
		"step=1,colour=red":           `unknown key "colour"`,
		"step=-1":                     "step must be a whole number",
		"rank=1":                      "give either step",
		"step=1,token=5":              "give either step",
		"step=1,phase=lunch":          "the phases are",
		"step=1,action=explode":       "the actions are",
		"step=1,rank=4":               "no rank 4",
		"step=1,group=1":              "in group 1",
		"step=1,rank=2,layer=3":       "has the layers 4 to 7",
		"step=1,phase=embed,layer=0":  "leave layer out",
		"step=1,phase=sample":         "rank 0 has no phase sample",
		"step=1,phase=heads-alltoall": "has no phase",
		"step=1,action=drop":          "needs a collective",
		"step=1,action=drop,rank=2,phase=stage-receive": "in which rank 2 sends",
		"step=1,action=drop,rank=3,phase=logits-gather": "in which rank 3 sends",
	} {
		if _, err := Parse(text, 1, l, false, drilledShape); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", text, err, want)
		}
	}
	d, err := Parse("rank=2, step=9", 1, l, false, drilledShape)
	if want := (wire.Drill{Rank: 2, Layer: 4, Phase: fault.MLP, Action: wire.Stall}); err != nil || d.Drill != want {
		t.Errorf("got %+v (%v), want the defaults %+v", d, err, want)
	}
	for text, fits := range map[string]bool{"token=99": true, "token=100": false, "step=1,rank=3,phase=draft": false} {
		if d, err := Parse(text, 1, l, false, drilledShape); err != nil || (d.Fits(100, false) == nil) != fits {
			t.Errorf("%s (%v): whether it fits 100 tokens and no drafter should be %v", text, err, fits)
		}
	}
}

func TestStepsInWhichADrillFires(t *testing.T) {
	// Step n computes token n. The even ones are Ulysses steps, and only the fifth draws.
	for text, want := range map[string][]uint64{
		"step=3":                                 {3},
		"step=3,group=1":                         nil,
		"step=3,action=slow":                     {3, 4, 5},
		"token=2":                                {2},
		"step=3,phase=heads-alltoall":            {4},
		"step=2,phase=mlp-allreduce,action=drop": {3},
		"step=1,rank=1,phase=sample":             {5},
	} {
		d, err := Parse(text, 2, layout.Layout{Stages: 1, Tensor: 1, Sequence: 2}, true, drilledShape)
		if err != nil {
			t.Fatal(err)
		}
		var fired []uint64
		for n := uint64(1); n <= 5; n++ {
			if d.At(0, &wire.Step{Number: n, Ulysses: n%2 == 0, Chunks: []wire.Chunk{{Tokens: wire.Int32s{int32(n)}, Draws: int(n / 5)}}}) != nil {
				fired = append(fired, n)
			}
		}
		if !slices.Equal(fired, want) {
			t.Errorf("%s fires in %v, want %v", text, fired, want)
		}
	}
}
