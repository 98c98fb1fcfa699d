package cpu

import (
	"math"
	"slices"
	"testing"
)

func TestPickBest(t *testing.T) {
	nan := float32(math.NaN())
	for name, c := range map[string]struct {
		scores []float32
		want   []int
	}{
		"by rising id":                     {[]float32{1, 5, 0, 9, 7}, []int{1, 3, 4}},
		"ties go to the lower id":          {[]float32{2, 2, 2, 2}, []int{0, 1}},
		"the higher of a tie is first out": {[]float32{2, 2, 3, 2}, []int{0, 2}},
		"NaNs still give two experts":      {[]float32{nan, nan, nan}, []int{0, 1}},
	} {
		chosen := make([]choice, len(c.want))
		if pickBest(chosen, c.scores); !slices.EqualFunc(chosen, c.want, func(got choice, want int) bool { return got.expert == want }) {
			t.Errorf("%s: got %v, want %v", name, chosen, c.want)
		}
	}
}
