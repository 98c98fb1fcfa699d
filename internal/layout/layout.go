// Package layout says which rank of a group owns which layers, heads and slices.
// It is pure arithmetic, so the coordinator and every rank reach the same answer.
package layout

import (
	"fmt"
	"math"
	"strings"
)

// Layout arranges Stages × Tensor × Sequence ranks.
//
// Rank (stage, t, s) has the number (stage·Tensor + t)·Sequence + s. The ranks of a stage own
// consecutive runs in that order, so a rank attends with the same heads in either parallel mode.
type Layout struct {
	Stages   int `json:"stages"`
	Tensor   int `json:"tensor"`
	Sequence int `json:"sequence"`
	// Split is the relative capacity of each rank; empty means equal.
	Split []float64 `json:"split,omitempty"`
}

// Single is the layout of a group of one.
func Single() Layout { return Layout{Stages: 1, Tensor: 1, Sequence: 1} }

// Shape counts the things that a layout divides. The model alone fixes it.
type Shape struct {
	Layers, Heads, MLPSlices, Experts, VocabSlices int
	// BoundLayers counts the last layers that must be in the stage of the layer before them.
	BoundLayers int
	// These are the heads of the recurrent layers, if there are any. Several value heads share a key head.
	ValueHeads, KeyHeads int
}

// Share is a run of each kind. Of the things that the model has, only the MLP, expert and vocabulary runs can be empty.
type Share struct {
	Layers, Heads, MLPSlices, Experts, VocabSlices Span
	ValueHeads, KeyHeads                           Span
}

// Ranks is the size of the group.
func (l Layout) Ranks() int { return l.Stages * l.width() }

func (l Layout) width() int { return l.Tensor * l.Sequence }

// Place gives a rank's stage, tensor shard and sequence shard.
func (l Layout) Place(rank int) (stage, t, s int) {
	return rank / l.width(), rank % l.width() / l.Sequence, rank % l.Sequence
}

// Rank is the inverse of Place.
func (l Layout) Rank(stage, t, s int) int { return (stage*l.Tensor+t)*l.Sequence + s }

// StageRanks is the run of ranks that make up a stage.
func (l Layout) StageRanks(stage int) Span {
	return Span{stage * l.width(), (stage + 1) * l.width()}
}

// Sampler is the rank that draws tokens and answers a step.
func (l Layout) Sampler() int { return l.Ranks() - 1 }

// Owned is what a rank computes in a tensor-parallel step.
func (l Layout) Owned(shape Shape, rank int) Share {
	stage, _, _ := l.Place(rank)
	stages := make([]float64, l.Stages)
	for r := range l.Ranks() {
		stages[r/l.width()] += l.weight(r)
	}
	peers := make([]float64, l.width())
	for i := range peers {
		peers[i] = l.weight(stage*l.width() + i)
	}
	i := rank % l.width()
	heads, valueHeads := divide(shape.Heads, peers)[i], divide(shape.ValueHeads, peers)[i]
	return Share{
		Layers:      shape.stageLayers(stages, stage),
		Heads:       heads,
		MLPSlices:   divide(shape.MLPSlices, peers)[i],
		Experts:     divide(shape.Experts, peers)[i],
		VocabSlices: divide(shape.VocabSlices, peers)[i],
		ValueHeads:  valueHeads,
		KeyHeads:    SharedBy(valueHeads, shape.ValueHeads, shape.KeyHeads),
	}
}

// stageLayers divides the layers between stages of some capacities, and moves any cut out of the bound layers.
func (s Shape) stageLayers(capacities []float64, stage int) Span {
	layers := divide(s.Layers, capacities)[stage]
	latestStart := s.Layers - s.BoundLayers - (len(capacities) - stage)
	layers.From = min(layers.From, latestStart)
	if stage < len(capacities)-1 {
		layers.To = min(layers.To, latestStart+1)
	}
	return layers
}

// SharedBy gives the shared heads that a run of heads uses, where equal groups of all heads each share one.
func SharedBy(run Span, all, shared int) Span {
	if shared == 0 {
		return Span{}
	}
	group := all / shared
	return Span{run.From / group, (run.To + group - 1) / group}
}

// Held is the part of the weights that a rank loads: its whole tensor shard, which a Ulysses step
// applies to the rank's own tokens. The vocabulary is split over all ranks of a stage in both modes.
func (l Layout) Held(shape Shape, rank int) Share {
	stage, t, _ := l.Place(rank)
	held := l.Owned(shape, rank)
	first, last := l.Owned(shape, l.Rank(stage, t, 0)), l.Owned(shape, l.Rank(stage, t, l.Sequence-1))
	held.Heads = Span{first.Heads.From, last.Heads.To}
	held.MLPSlices = Span{first.MLPSlices.From, last.MLPSlices.To}
	held.Experts = Span{first.Experts.From, last.Experts.To}
	held.ValueHeads = Span{first.ValueHeads.From, last.ValueHeads.To}
	held.KeyHeads = Span{first.KeyHeads.From, last.KeyHeads.To}
	return held
}

// Tokens is the run of a Ulysses step's n tokens that sequence shard s takes. It can be empty.
func (l Layout) Tokens(n, s int) Span {
	var before, own, total float64
	for r := range l.Ranks() {
		total += l.weight(r)
		if r%l.Sequence < s {
			before += l.weight(r)
		}
		if r%l.Sequence <= s {
			own += l.weight(r)
		}
	}
	return Span{cut(n, before, total), cut(n, own, total)}
}

func (l Layout) weight(rank int) float64 {
	if len(l.Split) == 0 {
		return 1
	}
	return l.Split[rank]
}

// Check refuses a layout that the model cannot be divided into, and names the flag to change.
func (l Layout) Check(shape Shape) error {
	switch {
	case l.Stages < 1 || l.Tensor < 1 || l.Sequence < 1:
		return fmt.Errorf("parallel sizes must be at least 1, not pipeline %d, tensor %d, Ulysses %d", l.Stages, l.Tensor, l.Sequence)
	case l.Stages > shape.Layers:
		return fmt.Errorf("%d pipeline stages need a layer each, but the model has %d: lower --pipeline-parallel-size", l.Stages, shape.Layers)
	case l.Stages > shape.Layers-shape.BoundLayers:
		return fmt.Errorf("the model's last %d layers share keys and values, so it has at most %d pipeline stages, not %d: lower --pipeline-parallel-size",
			shape.BoundLayers+1, shape.Layers-shape.BoundLayers, l.Stages)
	case l.Tensor > shape.Heads || l.Sequence > shape.Heads || l.width() > shape.Heads:
		return fmt.Errorf("tensor %d × Ulysses %d ranks need an attention head each, but the model has %d: "+
			"lower --tensor-parallel-size or --ulysses-sequence-parallel-size", l.Tensor, l.Sequence, shape.Heads)
	case shape.ValueHeads > 0 && l.width() > shape.ValueHeads:
		return fmt.Errorf("tensor %d × Ulysses %d ranks need a head of the recurrent layers each, but the model has %d: "+
			"lower --tensor-parallel-size or --ulysses-sequence-parallel-size", l.Tensor, l.Sequence, shape.ValueHeads)
	case len(l.Split) != 0 && len(l.Split) != l.Ranks():
		return fmt.Errorf("--tensor-split has %d shares, but the layout (%s) has %d ranks: give one share per rank", len(l.Split), l, l.Ranks())
	}
	for _, share := range l.Split {
		if !(share > 0) || share > 1e12 {
			return fmt.Errorf("--tensor-split has the share %v: every share must be a positive number", share)
		}
	}
	return nil
}

// Shrink is the layout of the same kind, as far as it goes, for fewer ranks. The sizes that are kept
// are pipeline stages first and tensor shards next, because those divide memory and Ulysses does not.
func (l Layout) Shrink(ranks int) Layout {
	if ranks >= l.Ranks() {
		return l
	}
	stages := min(l.Stages, ranks)
	tensor := min(l.Tensor, ranks/stages)
	return Layout{Stages: stages, Tensor: tensor, Sequence: min(l.Sequence, ranks/stages/tensor)}
}

func (l Layout) String() string {
	var parts []string
	for i, size := range []int{l.Stages, l.Sequence, l.Tensor} {
		if size > 1 {
			parts = append(parts, fmt.Sprintf("%s %d", []string{"pp", "Ulysses", "tp"}[i], size))
		}
	}
	if parts == nil {
		return "one rank"
	}
	return strings.Join(parts, " × ")
}

// Span is the half-open run [From, To).
type Span struct{ From, To int }

// Len is the number of items in the run.
func (s Span) Len() int { return s.To - s.From }

// Has reports whether i lies in the run.
func (s Span) Has(i int) bool { return s.From <= i && i < s.To }

// Plus moves the run by an offset.
func (s Span) Plus(offset int) Span { return Span{s.From + offset, s.To + offset} }

// Times scales a run of items to the run of their elements.
func (s Span) Times(size int) Span { return Span{s.From * size, s.To * size} }

// divide cuts n items into consecutive runs in proportion to weights, none empty if n allows.
func divide(n int, weights []float64) []Span {
	var total, sum float64
	for _, w := range weights {
		total += w
	}
	least := min(1, n/len(weights))
	runs, from := make([]Span, len(weights)), 0
	for i, w := range weights {
		sum += w
		to := min(max(cut(n, sum, total), from+least), n-least*(len(weights)-1-i))
		runs[i], from = Span{from, to}, to
	}
	return runs
}

// cut rounds halves up, so that two equal runs meet where the summation tree halves.
func cut(n int, part, total float64) int {
	return int(math.Round(float64(n) * part / total))
}
