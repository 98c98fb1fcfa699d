package layout

import (
	"math"
	"math/rand/v2"
	"reflect"
	"strings"
	"testing"
)

var smol = Shape{Layers: 30, Heads: 9, MLPSlices: 16, VocabSlices: 16}

func TestOwned(t *testing.T) {
	for name, c := range map[string]struct {
		layout Layout
		rank   int
		want   Share
	}{
		"one rank has all":          {Single(), 0, Share{Span{0, 30}, Span{0, 9}, Span{0, 16}, Span{}, Span{0, 16}, Span{}, Span{}}},
		"halves meet at the tree's": {Layout{1, 2, 1, nil}, 0, Share{Span{0, 30}, Span{0, 5}, Span{0, 8}, Span{}, Span{0, 8}, Span{}, Span{}}},
		"the second has the rest":   {Layout{1, 2, 1, nil}, 1, Share{Span{0, 30}, Span{5, 9}, Span{8, 16}, Span{}, Span{8, 16}, Span{}, Span{}}},
		"a split weights stages":    {Layout{2, 1, 1, []float64{2, 1}}, 1, Share{Span{20, 30}, Span{0, 9}, Span{0, 16}, Span{}, Span{0, 16}, Span{}, Span{}}},
		"a tiny share is still one": {Layout{1, 2, 1, []float64{1000, 1}}, 1, Share{Span{0, 30}, Span{8, 9}, Span{15, 16}, Span{}, Span{15, 16}, Span{}, Span{}}},
	} {
		if got := c.layout.Owned(smol, c.rank); got != c.want {
			t.Errorf("%s: got %v, want %v", name, got, c.want)
		}
	}
}

func TestEverythingHasExactlyOneOwner(t *testing.T) {
	for seed := range uint64(500) {
		random := rand.New(rand.NewPCG(seed, 0))
		l := Layout{Stages: 1 + random.IntN(4), Tensor: 1 + random.IntN(3), Sequence: 1 + random.IntN(3)}
		for range l.Ranks() * random.IntN(2) {
			l.Split = append(l.Split, math.Exp(8*random.Float64()))
		}
		shape := Shape{Layers: 4 + random.IntN(30), Heads: 9, MLPSlices: 1 + random.IntN(16), Experts: random.IntN(20), VocabSlices: 16}
		follows := func(what string, end *int, run Span, least int) {
			if run.From != *end || run.Len() < least {
				t.Fatalf("seed %d, %+v: the %s %v come after %d", seed, l, what, run, *end)
			}
			*end = run.To
		}
		var layers, tokens int
		for stage := range l.Stages {
			var heads, mlp, experts, vocab int
			ranks := l.StageRanks(stage)
			for rank := ranks.From; rank < ranks.To; rank++ {
				owned, held := l.Owned(shape, rank), l.Held(shape, rank)
				follows("heads", &heads, owned.Heads, 1)
				follows("MLP slices", &mlp, owned.MLPSlices, 0)
				follows("experts", &experts, owned.Experts, 0)
				follows("vocabulary slices", &vocab, owned.VocabSlices, 0)
				if l.Rank(l.Place(rank)) != rank || !held.Heads.Has(owned.Heads.From) || !SharedBy(held.Heads, 9, 3).Has((owned.Heads.To-1)/3) {
					t.Fatalf("seed %d: rank %d owns %v and holds %v", seed, rank, owned, held)
				}
			}
			follows("layers", &layers, l.Owned(shape, ranks.From).Layers, 1)
			if heads != shape.Heads || mlp != shape.MLPSlices || experts != shape.Experts || vocab != shape.VocabSlices {
				t.Fatalf("seed %d: stage %d has %d heads and %d and %d slices of %+v", seed, stage, heads, mlp, vocab, shape)
			}
		}
		n := random.IntN(20)
		for s := range l.Sequence {
			follows("tokens", &tokens, l.Tokens(n, s), 0)
		}
		if layers != shape.Layers || tokens != n {
			t.Fatalf("seed %d: %d of %d layers and %d of %d tokens are owned", seed, layers, shape.Layers, tokens, n)
		}
	}
}

func TestCheckNamesTheFix(t *testing.T) {
	for want, l := range map[string]Layout{
		"at least 1":                     {1, 0, 1, nil},
		"lower --pipeline-parallel-size": {31, 1, 1, nil},
		"lower --tensor-parallel-size":   {1, 5, 2, nil},
		"one share per rank":             {2, 1, 1, []float64{1}},
		"the share NaN":                  {2, 1, 1, []float64{1, math.NaN()}},
		"the share +Inf":                 {2, 1, 1, []float64{1, math.Inf(1)}},
		"the share -1":                   {2, 1, 1, []float64{1, -1}},
	} {
		if err := l.Check(smol); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%+v: got %v, want %q", l, err, want)
		}
	}
	if err := (Layout{30, 3, 3, nil}).Check(smol); err != nil {
		t.Error(err)
	}
}

func TestShrinkKeepsWhatDividesMemory(t *testing.T) {
	full := Layout{2, 2, 2, []float64{1, 2, 3, 4, 5, 6, 7, 8}}
	for ranks, want := range map[int]Layout{9: full, 8: full, 7: {2, 2, 1, nil}, 3: {2, 1, 1, nil}, 1: Single()} {
		if got := full.Shrink(ranks); !reflect.DeepEqual(got, want) {
			t.Errorf("for %d ranks: got %+v, want %+v", ranks, got, want)
		}
	}
}

func TestBoundLayersStayInTheLastStage(t *testing.T) {
	shape := Shape{Layers: 35, BoundLayers: 21, Heads: 8}
	for stages, want := range map[int][]Span{1: {{0, 35}}, 2: {{0, 13}, {13, 35}}, 4: {{0, 9}, {9, 12}, {12, 13}, {13, 35}}} {
		l := Layout{Stages: stages, Tensor: 1, Sequence: 1}
		for rank := range stages {
			if got := l.Owned(shape, rank).Layers; got != want[rank] {
				t.Errorf("stage %d of %d has the layers %v, want %v", rank, stages, got, want[rank])
			}
		}
	}
	if err := (Layout{Stages: 15, Tensor: 1, Sequence: 1}).Check(shape); err == nil || !strings.Contains(err.Error(), "at most 14") {
		t.Errorf("15 stages: got %v", err)
	}
}
