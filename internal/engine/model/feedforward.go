package model

import "github.com/lockstep/lockstep/internal/engine/device"

// denseMLP is down(activation(up(norm(x)))), over this rank's slices of the inner dimensions.
type denseMLP struct {
	norm device.Norm
	mlp  device.MLP
	bias device.Tensor
	sum  *reduction
}

func (f *denseMLP) forward(s *step, x device.Tensor) partial {
	h := s.dev.Prepare(x, &f.norm, f.mlp.Up)
	h = s.dev.Activate(h, &f.mlp)
	return partial{terms: s.multiply(f.mlp.Down, h), sum: f.sum, bias: f.bias}
}

// mixtureOfExperts is the weighted sum of a few MLPs for each token. Every rank that has a token routes it, with the
// same bits, and computes those of its experts that it owns. Its result has the same size wherever the tokens went.
type mixtureOfExperts struct {
	norm    device.Norm
	experts device.Experts
	sum     *reduction
}

func (f *mixtureOfExperts) forward(s *step, x device.Tensor) partial {
	terms := s.scratch.Tensor(x.Rows(), len(f.experts.Subtrees)*x.Width())
	s.dev.MixExperts(terms, x, &f.norm, &f.experts)
	return partial{terms: terms, sum: f.sum}
}
