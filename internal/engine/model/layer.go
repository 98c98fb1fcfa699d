package model

import (
	"github.com/lockstep/lockstep/internal/engine/device"
	"github.com/lockstep/lockstep/internal/fault"
)

// layer is one layer of the decoder, as one mode computes it.
type layer struct {
	number      int // number is the layer's place in the whole model.
	mixer       mixer
	feedForward feedForward
	// Only the rows that need logits go through a late layer. The last layer takes all rows for their keys and values,
	// and puts out only those.
	wantedIn, wantedOut bool
	// In an encoder, these replace the residual stream before the mixer and before the feed-forward part.
	streamNorms [2]*device.Norm
}

// mixer is the part of a layer through which a token sees the tokens before it.
type mixer interface {
	// forward returns what this rank adds to the residual stream x, at the given rows.
	forward(s *step, x device.Tensor, in shared, out *selection) (partial, error)
}

// feedForward is the part of a layer that works on each token alone.
type feedForward interface {
	// forward returns what this rank adds to the residual stream x.
	forward(s *step, x device.Tensor) partial
}

// shared is what all of a step's layers read besides the residual stream.
type shared struct {
	// angles has RoPE's cosines and sines for all rows.
	angles device.Tensor
	// early is the residual stream as it entered the first late layer, with all of this rank's rows.
	early device.Tensor
}

// partial is one rank's part of a sum that the ranks of a stage share. A row has the rank's subtrees side by side.
type partial struct {
	terms device.Tensor
	sum   *reduction
	// bias is added once, to the whole sum.
	bias device.Tensor
}

// forward is x += mixer(x), and then x += feedForward(x). It works in place unless the layer drops rows.
func (l *layer) forward(s *step, x device.Tensor, in shared) (device.Tensor, error) {
	rows := &s.all
	if l.wantedOut {
		rows = &s.wanted
	}

	s.scratch.Reset()
	x = s.renormalize(x, l.streamNorms[0])
	mixed, err := l.mixer.forward(s, x, in, rows)
	if err != nil {
		return x, err
	}
	if l.wantedOut && !l.wantedIn {
		x = s.keepWanted(x)
	}
	if err := s.allReduce(l.number, fault.AttentionAllReduce, x, mixed, rows); err != nil {
		return x, err
	}

	s.scratch.Reset()
	if err := s.group.Enter(l.number, fault.MLP); err != nil {
		return x, err
	}
	x = s.renormalize(x, l.streamNorms[1])
	return x, s.allReduce(l.number, fault.MLPAllReduce, x, l.feedForward.forward(s, x), rows)
}
