// Package weights loads one rank's share of a model onto a device, and gives the views of it that a step multiplies by.
package weights

import (
	"github.com/lockstep/lockstep/internal/arch"
	"github.com/lockstep/lockstep/internal/engine/device"
	"github.com/lockstep/lockstep/internal/layout"
)

// Set is the weights that a rank holds. What its stage or its architecture lacks is nil, or the zero Tensor.
// Its methods take a share, which must lie within the held one.
type Set struct {
	// Embedding and Head have the rank's run of the vocabulary.
	Embedding, Positions device.Matrix
	Ropes                [2]*device.Rope
	Inputs               *LayerInputs
	Layers               []Layer
	LateNorm, FinalNorm  *device.Norm
	Head                 device.Weights
	Fusion               *Fusion
	// A model that pools has no Head.
	TokenTypes         device.Matrix
	Pooler, Classifier *Linear

	config arch.Config
	held   layout.Share
	memory device.Memory
}

// Layer is the weights of one layer. It has either Attention or Recurrence.
type Layer struct {
	Attention   *Attention
	Recurrence  *Recurrence
	FeedForward *FeedForward
	// PostNorms follow the mixer and the feed-forward part.
	PostNorms [2]*device.Norm
	Input     *LayerInput
	// Scale has one value in a model with ScaledLayers, and else none.
	Scale []float32
}

// Attention is the weights of a layer's attention.
type Attention struct {
	Norm, QueryNorm, KeyNorm *device.Norm
	// A late layer projects its keys and values from another input than its queries, so it has KV and Q in place of QKV.
	// A borrowing layer has only Q.
	QKV, KV, Q *Projection
	OutputBias device.Tensor
	// Sinks covers the owned heads.
	Sinks  device.Tensor
	output device.Matrix
	layer  int
}

// Recurrence is the weights of a layer's Gated DeltaNet.
type Recurrence struct {
	Norm, OutputNorm *device.Norm
	In               *Projection
	// Taps covers the owned heads only, because it is applied after Ulysses has swapped tokens for heads.
	Taps, Rate, Bias device.Tensor
	output           device.Matrix
}

// Projection turns one input into heads, role after role.
type Projection struct {
	// Bias covers the owned heads only, because it is added after Ulysses has swapped tokens for heads.
	Bias     device.Tensor
	matrices []headMatrix
	layer    int
}

// headMatrix is the heads of consecutive roles that have one type.
type headMatrix struct {
	matrix device.Matrix
	roles  []arch.Role
}

// FeedForward is the weights of a layer's MLP, or of its router and experts.
type FeedForward struct {
	Norm     *device.Norm
	DownBias device.Tensor
	mlp      mlp
	router   device.Matrix
	experts  []mlp
	// These are the shared expert's.
	sharedRouter device.Matrix
	shared       mlp
	// Where an MLP and experts are in parallel, Norm is the MLP's.
	MLPPostNorm, ExpertsNorm, ExpertsPostNorm *device.Norm
	routerNorm                                *device.Norm
	routerBias, expertScales                  device.Tensor
	layer                                     int
}

// mlp has one or two matrices before its activation, as device.Activation describes.
type mlp struct {
	ups        []device.Matrix
	biases     [2]device.Tensor
	activation device.Activation
	down       device.Matrix
	downBias   device.Tensor
}

func allRows(m device.Matrix, rows int) device.View {
	return device.View{Matrix: m, Rows: []layout.Span{first(rows)}}
}

// Heads is the part of a projection that gives a share's heads.
func (w *Set) Heads(p *Projection, share layout.Share) device.Weights {
	c := w.config.At(p.layer)
	var views []device.View
	for _, m := range p.matrices {
		view := device.View{Matrix: m.matrix}
		start := 0
		for _, role := range m.roles {
			held, size := c.HeadsOf(role, w.held)
			heads, _ := c.HeadsOf(role, share)
			view.Rows = append(view.Rows, heads.Plus(-held.From).Times(arch.Padded(size)).Plus(start))
			start += held.Len() * arch.Padded(size)
		}
		views = append(views, view)
	}
	return w.memory.Weights(views...)
}

// Output is the part of the output projection that reads a share's heads. It gives a sum for each of their subtrees.
func (w *Set) Output(a *Attention, share layout.Share) device.Weights {
	return w.output(w.config.At(a.layer), a.output, arch.Output, w.config.Heads, share)
}

// RecurrenceOutput is Output for a recurrent layer's value heads.
func (w *Set) RecurrenceOutput(r *Recurrence, share layout.Share) device.Weights {
	return w.output(w.config, r.output, arch.DeltaOutput, w.config.Delta.ValueHeads, share)
}

func (w *Set) output(c arch.Config, m device.Matrix, role arch.Role, count int, share layout.Share) device.Weights {
	held, size := c.HeadsOf(role, w.held)
	heads, _ := c.HeadsOf(role, share)
	view := allRows(m, w.config.Hidden)
	view.Slices = &device.Slices{
		Subtrees: layout.Subtrees(count, heads),
		Edge:     func(head int) int { return (head - held.From) * arch.Padded(size) },
	}
	return w.memory.Weights(view)
}

// MLP is a share's slices of a layer's one MLP. Its down projection gives a sum for each of their subtrees.
func (w *Set) MLP(f *FeedForward, share layout.Share) device.MLP {
	c := w.config.At(f.layer)
	edge := func(slice int) int { return c.MLPRun(layout.Span{From: w.held.MLPSlices.From, To: slice}).Len() }
	inner := layout.Span{From: arch.Padded(edge(share.MLPSlices.From)), To: arch.Padded(edge(share.MLPSlices.To))}
	slices := &device.Slices{Subtrees: layout.Subtrees(c.Shape().MLPSlices, share.MLPSlices), Edge: edge}
	return w.viewMLP(f.mlp, inner, slices)
}

// Experts is the router of a layer and a share's experts.
func (w *Set) Experts(f *FeedForward, share layout.Share) device.Experts {
	c := w.config
	e := device.Experts{
		Count: c.Experts, Active: c.ActiveExperts, NormalizeRouting: c.NormalizeRouting,
		RouterNorm: f.routerNorm, RouterBias: f.routerBias, Scales: f.expertScales,
		Owned: share.Experts, Subtrees: layout.Subtrees(c.Experts, share.Experts),
	}
	routers := []device.View{allRows(f.router, c.Experts)}
	if c.SharedMLP > 0 {
		routers = append(routers, allRows(f.sharedRouter, 1))
		e.Shared = new(w.viewMLP(f.shared, first(arch.Padded(c.SharedMLP)), nil))
	}
	e.Router = w.memory.Weights(routers...)
	for expert := share.Experts.From; expert < share.Experts.To; expert++ {
		e.MLPs = append(e.MLPs, w.viewMLP(f.experts[expert-w.held.Experts.From], first(arch.Padded(c.ExpertMLP)), nil))
	}
	return e
}

// viewMLP takes a padded run of the inner dimensions that the MLP holds.
func (w *Set) viewMLP(m mlp, inner layout.Span, slices *device.Slices) device.MLP {
	if m.activation == device.InterleavedGate {
		inner = inner.Times(2)
	}
	var ups []device.View
	for _, matrix := range m.ups {
		ups = append(ups, device.View{Matrix: matrix, Rows: []layout.Span{inner}})
	}
	down := allRows(m.down, w.config.Hidden)
	down.Slices = slices
	return device.MLP{
		Up: w.memory.Weights(ups...), Activation: m.activation, Gating: w.config.Gating, Biases: m.biases,
		Down: w.memory.Weights(down), DownBias: m.downBias,
	}
}
