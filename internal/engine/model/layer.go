package model

import (
	"github.com/lockstep/lockstep/internal/engine/device"
	"github.com/lockstep/lockstep/internal/engine/weights"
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
	// These are applied to the results of the mixer and of the feed-forward part, if the model has them.
	postNorms [2]*device.Norm
	// A layer may have branches in place of feedForward. The feed-forward part's result is then their sum.
	branches []branch
	input    *weights.LayerInput
	scale    []float32
}

// branch is postNorm(feedForward(x)).
type branch struct {
	feedForward feedForward
	postNorm    *device.Norm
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
	angles *angles
	// early is the residual stream as it entered the first late layer, or the first layer of a model with layer inputs.
	// It has all of this rank's rows.
	early device.Tensor
	// inputs has a row for each of the stage's layers, for each of this rank's rows, in a model with layer inputs.
	inputs device.Tensor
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
	if err := l.add(s, fault.AttentionAllReduce, x, mixed, l.postNorms[0], rows); err != nil {
		return x, err
	}

	s.scratch.Reset()
	if err := s.group.Enter(l.number, fault.MLP); err != nil {
		return x, err
	}
	x = s.renormalize(x, l.streamNorms[1])
	if err := l.addFeedForward(s, x, rows); err != nil {
		return x, err
	}
	if l.input != nil {
		l.addInput(s, x, in.inputs)
	}
	if l.scale != nil {
		s.dev.Scale(x, l.scale[0])
	}
	return x, nil
}

func (l *layer) addFeedForward(s *step, x device.Tensor, rows *selection) error {
	if l.branches == nil {
		return l.add(s, fault.MLPAllReduce, x, l.feedForward.forward(s, x), l.postNorms[1], rows)
	}
	sum := s.zerosLike(x)
	for _, b := range l.branches {
		if err := l.add(s, fault.MLPAllReduce, sum, b.feedForward.forward(s, x), b.postNorm, rows); err != nil {
			return err
		}
	}
	s.addNorm(x, sum, l.postNorms[1])
	return nil
}

// add adds the whole of a sum to x, or its norm unless that is nil.
func (l *layer) add(s *step, phase fault.Phase, x device.Tensor, own partial, norm *device.Norm, rows *selection) error {
	if norm == nil {
		return s.allReduce(l.number, phase, x, own, rows)
	}
	sum := s.zerosLike(x)
	if err := s.allReduce(l.number, phase, sum, own, rows); err != nil {
		return err
	}
	s.addNorm(x, sum, norm)
	return nil
}
