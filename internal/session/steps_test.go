package session

import (
	"slices"
	"testing"

	"github.com/lockstep/lockstep/internal/fault"
	"github.com/lockstep/lockstep/internal/wire"
)

func TestStepOrder(t *testing.T) {
	type frame struct{ epoch, number uint64 }
	for name, c := range map[string]struct {
		frames []frame
		ran    []uint64
		lost   uint64
	}{
		"steps in order all run":            {[]frame{{7, 5}, {7, 6}, {7, 7}}, []uint64{5, 6, 7}, 0},
		"a repeated step runs once":         {[]frame{{7, 5}, {7, 5}, {7, 6}}, []uint64{5, 6}, 0},
		"a late step is skipped":            {[]frame{{7, 4}, {7, 5}, {7, 6}, {7, 5}}, []uint64{5, 6}, 0},
		"another epoch's steps are skipped": {[]frame{{6, 5}, {8, 9}, {7, 5}}, []uint64{5}, 0},
		"a gap names the missing step":      {[]frame{{7, 5}, {7, 8}}, []uint64{5}, 6},
		"the first step can be missing":     {[]frame{{7, 6}}, nil, 5},
	} {
		t.Run(name, func(t *testing.T) {
			order := NewStepOrder(&wire.Assignment{Epoch: 7, FirstStep: 5, Rank: 3})
			var ran []uint64
			var lost uint64
			for _, f := range c.frames {
				run, trouble := order.Admit(&wire.Step{Epoch: f.epoch, Number: f.number})
				if run {
					ran = append(ran, f.number)
				}
				if trouble != nil {
					lost = trouble.Step
					if trouble.Rank != 3 || trouble.Cause != fault.FrameLost {
						t.Errorf("got %v, want a lost frame at rank 3", trouble)
					}
				}
			}
			if !slices.Equal(ran, c.ran) || lost != c.lost {
				t.Errorf("ran %v and lost %d, want %v and %d", ran, lost, c.ran, c.lost)
			}
		})
	}
}
