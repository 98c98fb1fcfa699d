package model

import (
	"math"
	"testing"

	"github.com/lockstep/lockstep/internal/arch"
	"github.com/lockstep/lockstep/internal/layout"
)

// hiddenStates runs one step in a layout, and gives its logits and the sampling rank's states.
func hiddenStates(t *testing.T, config arch.Config, l layout.Layout, ulysses bool) (logits, states [][]float32, c *cluster) {
	c = newCluster(t, arch.Spec{Config: config, Layout: l, Pages: 3}, 1)
	logits = c.step(&Batch{Ulysses: ulysses, Chunks: []Chunk{
		{Tokens: randomTokens(config, 1, 9), Pages: []int32{0}, Logits: 2},
		{Tokens: randomTokens(config, 2, 5), Pages: []int32{1}},
		{Tokens: randomTokens(config, 3, 4), Pages: []int32{2}, Logits: 3},
	}})
	for row := range logits {
		states = append(states, make([]float32, config.Hidden))
		if err := c.ranks[l.Sampler()].Hidden(row, states[row]); err != nil {
			t.Fatal(err)
		}
	}
	return logits, states, c
}

func TestHiddenTimesTheHeadIsTheLogits(t *testing.T) {
	config := configs()["ragged"]
	logits, states, _ := hiddenStates(t, config, layout.Single(), false)
	for row, state := range states {
		for token, want := range logits[row] {
			var got float64
			for i, x := range state {
				got += float64(x) * float64(seeded{config}.value(arch.Tensor{Role: arch.Head}, token, i))
			}
			if math.Abs(got-float64(want)) > 1e-4 {
				t.Fatalf("row %d gives token %d the logit %v, want %v", row, token, got, want)
			}
		}
	}
}

func TestHiddenIsTheSameInEveryLayout(t *testing.T) {
	config := configs()["ragged"]
	_, want, _ := hiddenStates(t, config, layout.Single(), false)
	for _, l := range []layout.Layout{
		{Stages: 1, Tensor: 2, Sequence: 1}, {Stages: 1, Tensor: 1, Sequence: 2},
		{Stages: 2, Tensor: 1, Sequence: 1}, {Stages: 2, Tensor: 2, Sequence: 2},
	} {
		for _, ulysses := range []bool{false, true} {
			_, got, _ := hiddenStates(t, config, l, ulysses)
			for row := range want {
				if !sameBits(got[row], want[row]) {
					t.Errorf("%v, Ulysses %t: row %d differs from a single rank's", l, ulysses, row)
				}
			}
		}
	}
}

func TestHiddenRefusesWhatARankLacks(t *testing.T) {
	config := configs()["ragged"]
	_, states, c := hiddenStates(t, config, layout.Layout{Stages: 2, Tensor: 1, Sequence: 1}, false)
	for name, err := range map[string]error{
		"an earlier stage":    c.ranks[0].Hidden(0, states[0]),
		"a row past the last": c.ranks[1].Hidden(len(states), states[0]),
		"a negative row":      c.ranks[1].Hidden(-1, states[0]),
		"a short state":       c.ranks[1].Hidden(0, states[0][1:]),
	} {
		if err == nil {
			t.Errorf("%s was not refused", name)
		}
	}
}
