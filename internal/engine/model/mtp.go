package model

import (
	"context"
	"errors"
	"fmt"

	"github.com/lockstep/lockstep/internal/arch"
	"github.com/lockstep/lockstep/internal/engine/device"
	"github.com/lockstep/lockstep/internal/engine/weights"
	"github.com/lockstep/lockstep/internal/files/checkpoint"
)

// MTP is a model's head for multi-token prediction. It is a decoder of one layer, on one rank, whose input at a position
// joins the model's final state there with the token at the next position. Its logits are for the token after that.
type MTP struct {
	*Model
	target *Model
	// inputs holds the states that enter a pass, because that pass overwrites the results of the one before.
	inputs *device.Scratch
}

// LoadMTP loads the head of a model, of which target is a rank of the last stage. It must be closed before the target.
func LoadMTP(ctx context.Context, spec arch.Spec, source checkpoint.Source, target *Model, host weights.Host) (*MTP, error) {
	if spec.SharesVocabulary && target.spec.Layout.Ranks() > 1 {
		return nil, errors.New("an MTP head cannot share a vocabulary that is split between ranks")
	}
	m, err := Load(ctx, spec, source, target.dev, host)
	if err != nil {
		return nil, err
	}
	if spec.SharesVocabulary {
		m.embedding.tokens = target.weights.Embedding
		m.weights.Head = target.weights.Head
	}
	return &MTP{Model: m, target: target, inputs: device.NewScratch(m.memory)}, nil
}

// Follow runs a batch on the states of the target's last step, which must have had KeepsStates.
// For each of the batch's tokens, rows has the number of a token of that step.
func (h *MTP) Follow(g Group, b *Batch, rows []int32) error {
	return h.run(g, b, h.target.allFinal, h.target.weights.FinalNorm, rows)
}

// Continue runs a batch on the head's own states. For each of its tokens, rows has a logit row of the head's last pass.
func (h *MTP) Continue(g Group, b *Batch, rows []int32) error {
	return h.run(g, b, h.final, h.weights.FinalNorm, rows)
}

func (h *MTP) run(g Group, b *Batch, states device.Tensor, norm *device.Norm, rows []int32) error {
	for _, row := range rows {
		if row < 0 || int(row) >= states.Rows() {
			return fmt.Errorf("row %d is not among the %d states that were kept", row, states.Rows())
		}
	}
	h.inputs.Reset()
	chosen := h.inputs.Tensor(len(rows), states.Width())
	h.dev.Gather(chosen, states, rows)
	h.fusion.states = h.inputs.Tensor(len(rows), states.Width())
	h.dev.Normalize(h.fusion.states, chosen, norm)
	return h.Forward(g, b)
}

// fusion is project([norm(embedded) | norm(state)]), the input of an MTP head.
type fusion struct {
	*weights.Fusion
	states device.Tensor
}

func (f *fusion) forward(s *step, embedded device.Tensor) (device.Tensor, error) {
	rows := embedded.Rows()
	if f.states.Rows() != rows {
		return device.Tensor{}, fmt.Errorf("an MTP head was given %d states for %d tokens", f.states.Rows(), rows)
	}
	tokens, states := s.scratch.Tensor(rows, s.hidden), s.scratch.Tensor(rows, s.hidden)
	s.dev.Normalize(tokens, embedded, f.TokenNorm)
	s.dev.Normalize(states, f.states, f.StateNorm)
	x := s.stream.Tensor(rows, s.hidden)
	s.dev.Multiply(x, f.Projection, s.dev.Concatenate([]device.Tensor{tokens, states}, f.Projection))
	return x, nil
}
