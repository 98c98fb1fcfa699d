package layout

import (
	"slices"
	"testing"
)

func TestTheTreeIsTheSameHoweverItIsCut(t *testing.T) {
	if got, want := Subtrees(9, Span{From: 2, To: 9}), []Span{{From: 2, To: 3}, {From: 3, To: 5}, {From: 5, To: 9}}; !slices.Equal(got, want) {
		t.Errorf("got the subtrees %v, want %v", got, want)
	}
	x := []float32{1e8, 1, -1e8, 3, 0.5}
	if got, want := TreeSum(x), ((x[0]+x[1])+x[2])+(x[3]+x[4]); got != want {
		t.Errorf("got %v, want %v", got, want)
	}
}
