// Package speculator runs Arctic's LSTM and MLP speculators. docs/drafters.md describes their arithmetic.
package speculator

import (
	"github.com/lockstep/lockstep/internal/arch"
	"github.com/lockstep/lockstep/internal/engine/cpu"
)

// tensor is one of a checkpoint's, and its place in memory once it is loaded.
type tensor struct {
	*arch.NamedTensor
	vector []float32
	matrix *cpu.Matrix
	view   *cpu.View
	// tokens gives the token of each row that a head keeps. It is nil for all other tensors.
	tokens []int32
}

type norm struct{ weight, bias *tensor }

type layer struct {
	norm   norm
	linear *tensor
}

// The gates of an LSTM, in the order of stage.projections.
const (
	forgetGate = iota
	inputGate
	outputGate
	cellGate
	gates
)

type stage struct {
	embedding, head                       *tensor
	projections                           []*tensor
	tokenLayers, stateLayers, innerLayers []layer
	cellNorm, stateNorm                   norm
}

type network struct {
	stages  []stage
	tensors []*tensor
}

func newNetwork(c arch.Speculator) *network {
	n, described, of := &network{}, c.Network(), map[*arch.NamedTensor]*tensor{}
	for _, t := range described.Tensors {
		of[t] = &tensor{NamedTensor: t}
		n.tensors = append(n.tensors, of[t])
	}
	normOf := func(n arch.NamedNorm) norm { return norm{of[n.Weight], of[n.Bias]} }
	layersOf := func(list []arch.NormedLinear) (layers []layer) {
		for _, l := range list {
			layers = append(layers, layer{normOf(l.Norm), of[l.Linear]})
		}
		return layers
	}
	for _, d := range described.Stages {
		s := stage{
			embedding: of[d.Embedding], head: of[d.Head], cellNorm: normOf(d.CellNorm), stateNorm: normOf(d.StateNorm),
			tokenLayers: layersOf(d.TokenLayers), stateLayers: layersOf(d.StateLayers), innerLayers: layersOf(d.InnerLayers),
		}
		for _, p := range d.Projections {
			s.projections = append(s.projections, of[p])
		}
		s.head.tokens = []int32{}
		n.stages = append(n.stages, s)
	}
	return n
}

func (n *network) matrixBytes(form cpu.Form) (bytes int64) {
	for _, t := range n.tensors {
		if !t.IsVector {
			bytes += cpu.MatrixBytes(form, t.Rows, t.Cols)
		}
	}
	return bytes
}
