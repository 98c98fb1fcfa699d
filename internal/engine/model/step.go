package model

import (
	"github.com/lockstep/lockstep/internal/arch"
	"github.com/lockstep/lockstep/internal/engine/device"
	"github.com/lockstep/lockstep/internal/layout"
)

// step is the step in progress: which rows it has, who computes them, and memory for the values in between.
// A model reuses one step, so that a warm step allocates nothing.
type step struct {
	plan
	group Group
	mode  *mode

	dev     device.Device
	mailbox mailbox
	// rank is this rank's number, and stageRanks is how many ranks a stage has.
	rank, stageRanks int
	// hidden is the padded width of the residual stream.
	hidden int
	// A tensor from stream lasts until the next step. One from scratch lasts until the next mixer or feed-forward part.
	stream, scratch *device.Scratch
	tensors         []device.Tensor
	picks           []int32
	angles          angles
	// spare is memory from stream that an encoder's residual stream has left.
	spare device.Tensor
}

func newStep(spec arch.Spec, dev device.Device, memory device.Memory) *step {
	stageRanks := spec.Layout.StageRanks(0).Len()
	return &step{
		plan:    plan{layout: spec.Layout, late: spec.Config.PromptLayers() < spec.Config.Layers, encoder: spec.Config.Encoder, hasWindowPages: spec.WindowPages > 0},
		dev:     dev,
		mailbox: newMailbox(dev, spec.Layout.Ranks(), spec.Rank),
		rank:    spec.Rank, stageRanks: stageRanks,
		hidden: arch.Padded(spec.Config.Hidden),
		stream: device.NewScratch(memory), scratch: device.NewScratch(memory),
		tensors: make([]device.Tensor, stageRanks),
	}
}

func (s *step) begin(g Group, m *mode, b *Batch) {
	s.group = g
	s.mode = m
	s.fill(b, len(m.shards), m.shard)
	s.stream.Reset()
	s.spare = device.Tensor{}
	s.scratch.Reset()
}

// list returns room for a tensor of each of so many ranks of the stage. It is valid until the next call.
func (s *step) list(ranks int) []device.Tensor { return s.tensors[:ranks] }

func (s *step) multiply(w device.Weights, in device.Input) device.Tensor {
	product := s.scratch.Tensor(in.Rows(), w.Width())
	s.dev.Multiply(product, w, in)
	return product
}

// computeAngles computes the cosines and sines of all rows, once for all layers, so no table grows with the context.
func (s *step) computeAngles(ropes [2]*device.Rope) *angles {
	for kind, rope := range ropes {
		if rope != nil {
			s.angles[kind] = s.stream.Tensor(s.all.count, 2*len(rope.Frequencies))
			s.dev.Angles(s.angles[kind], rope, s.positions)
		}
	}
	return &s.angles
}

func (s *step) zerosLike(x device.Tensor) device.Tensor {
	zeros := s.scratch.Tensor(x.Rows(), x.Width())
	s.dev.Clear(zeros)
	return zeros
}

// addNorm adds the norm of y to x.
func (s *step) addNorm(x, y device.Tensor, norm *device.Norm) {
	normed := s.scratch.Tensor(y.Rows(), y.Width())
	s.dev.Normalize(normed, y, norm)
	s.dev.Add(x, normed)
}

// keepWanted returns those of this rank's rows that need logits. No row moves to another rank.
func (s *step) keepWanted(x device.Tensor) device.Tensor {
	wanted := s.stream.Tensor(len(s.ownWanted), x.Width())
	s.dev.Gather(wanted, x, s.ownWanted)
	return wanted
}

func first(n int) layout.Span { return layout.Span{To: n} }
