package model

import (
	"github.com/lockstep/lockstep/internal/engine/device"
	"github.com/lockstep/lockstep/internal/fault"
)

// attention is output(attend(qkv(norm(x)))).
type attention struct {
	qkv    projection
	output attentionOutput
}

func (a *attention) forward(s *step, x device.Tensor, in shared, out *selection) (partial, error) {
	qkv, err := a.qkv.forward(s, x, in.angles, &s.all)
	if err != nil {
		return partial{}, err
	}
	return a.output.forward(s, qkv, out)
}

// lateAttention is SwiftKV's attention. It computes keys and values from the early state of every row, and all else
// only for the rows that need logits, so most of a prompt's tokens skip most of the layer.
type lateAttention struct {
	kv, q  projection
	output attentionOutput
}

func (a *lateAttention) forward(s *step, x device.Tensor, in shared, out *selection) (partial, error) {
	if _, err := a.kv.forward(s, in.early, in.angles, &s.all); err != nil {
		return partial{}, err
	}
	q, err := a.q.forward(s, x, in.angles, out)
	if err != nil {
		return partial{}, err
	}
	return a.output.forward(s, q, out)
}

// borrowingAttention has queries only for the rows that need logits, and finds its keys and values in an earlier layer's cache.
type borrowingAttention struct {
	q      projection
	output attentionOutput
}

func (a *borrowingAttention) forward(s *step, x device.Tensor, in shared, out *selection) (partial, error) {
	q, err := a.q.forward(s, x, in.angles, out)
	if err != nil {
		return partial{}, err
	}
	return a.output.forward(s, q, out)
}

// ropeKind says by which angles a layer turns its heads. The first two are the places in weights.Set.Ropes.
type ropeKind int

const (
	usualRope ropeKind = iota
	fullRope
	noRope
)

// angles has, for each ropeKind, the cosines and sines of all rows.
type angles [noRope + 1]device.Tensor

// projection turns this rank's rows into this rank's heads, and caches the keys and values among them.
type projection struct {
	mixerInput
	heads      device.Heads
	rope       ropeKind
	isWindowed bool
}

func (p *projection) forward(s *step, x device.Tensor, angles *angles, rows *selection) (device.Tensor, error) {
	heads, err := p.project(s, x, rows)
	if err != nil {
		return device.Tensor{}, err
	}
	s.dev.RotateAndCache(heads, &p.heads, angles[p.rope], rows.in(p.isWindowed).slots)
	return heads, nil
}

// mixerInput is the projection with which every mixer starts.
type mixerInput struct {
	layer int
	norm  device.Norm
	// shards has, for each sequence shard, the weights of the heads that the shard attends with.
	shards []device.Weights
}

// project takes this rank's own part of the rows, and returns its heads for all of them.
func (p *mixerInput) project(s *step, x device.Tensor, rows *selection) (device.Tensor, error) {
	if err := s.group.Enter(p.layer, fault.QKV); err != nil {
		return device.Tensor{}, err
	}
	own := p.shards[s.mode.shard]
	h := s.dev.Prepare(x, &p.norm, own)
	heads := s.scratch.Tensor(rows.count, own.Width())
	projected := s.list(len(p.shards))
	for shard, w := range p.shards {
		if shard == s.mode.shard {
			projected[shard] = heads.Slice(rows.own)
		} else {
			projected[shard] = s.scratch.Tensor(x.Rows(), w.Width())
		}
		s.dev.Multiply(projected[shard], w, h)
	}
	if err := s.swapTokensForHeads(p.layer, heads, projected, rows); err != nil {
		return device.Tensor{}, err
	}
	return heads, s.group.Enter(p.layer, fault.Attention)
}

// attentionOutput is output(attend(queries)), over keys and values that are already cached.
type attentionOutput struct {
	mixerOutput
	attention  device.Attention
	isWindowed bool
}

func (o *attentionOutput) forward(s *step, queries device.Tensor, rows *selection) (partial, error) {
	attended := s.scratch.Tensor(rows.count, o.widths[s.mode.shard])
	s.dev.Attend(attended, queries, &o.attention, rows.in(o.isWindowed).runs)
	return o.project(s, attended, rows)
}

// mixerOutput is the projection with which every mixer ends.
type mixerOutput struct {
	layer int
	// widths has the number of values in each sequence shard's heads.
	widths  []int
	weights device.Weights
	bias    device.Tensor
	sum     *reduction
}

// project takes this rank's heads of all the rows, and returns its part of the sum for its own rows.
func (o *mixerOutput) project(s *step, mixed device.Tensor, rows *selection) (partial, error) {
	heads, err := s.swapHeadsForTokens(o.layer, mixed, o.widths, rows)
	if err != nil {
		return partial{}, err
	}
	if err := s.group.Enter(o.layer, fault.AttentionOutput); err != nil {
		return partial{}, err
	}
	terms := s.multiply(o.weights, s.dev.Concatenate(heads, o.weights))
	return partial{terms: terms, sum: o.sum, bias: o.bias}, nil
}
