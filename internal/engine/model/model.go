// Package model is the decoder's forward pass on one rank of a group. It computes only through a device.Device, and
// it reads activations back from the device only to send them to another rank, or as logits and hidden states.
package model

import (
	"context"
	"errors"
	"fmt"

	"github.com/lockstep/lockstep/internal/arch"
	"github.com/lockstep/lockstep/internal/engine/device"
	"github.com/lockstep/lockstep/internal/engine/weights"
	"github.com/lockstep/lockstep/internal/fault"
	"github.com/lockstep/lockstep/internal/files/checkpoint"
	"github.com/lockstep/lockstep/internal/layout"
)

// Model is one rank's part of the decoder, with its pages and its recurrent states. It runs one call at a time.
type Model struct {
	pages
	states
	spec    arch.Spec
	dev     device.Device
	memory  device.Memory
	weights *weights.Set

	embedding       *embedding // embedding is nil except in the first stage.
	fusion          fusion     // fusion has no weights except in an MTP head.
	tensor, ulysses *mode
	step            *step
	// final is the last step's residual stream at the rows that need logits. It is empty unless that step succeeded.
	final device.Tensor
	// allFinal is the same at all rows, if that step had KeepsStates.
	allFinal device.Tensor
	// Logits and Hidden each have memory of their own, so that neither overwrites the other's result.
	logits, hidden *device.Scratch
}

// Load puts the rank's share of the weights on a device, and reserves its pages there.
func Load(ctx context.Context, spec arch.Spec, source checkpoint.Source, dev device.Device, host weights.Host) (*Model, error) {
	if err := spec.Check(); err != nil {
		return nil, err
	}
	pageBytes := int64(spec.Pages)*spec.PageBytes() + int64(spec.WindowPages)*spec.WindowPageBytes()
	memory, err := dev.Allocate(spec.WeightBytes() + pageBytes + int64(spec.States)*spec.StateBytes())
	if errors.Is(err, device.ErrNoMemory) {
		return nil, fmt.Errorf("%w: lower --num-gpu-blocks-override, set --quantization or use more ranks", err)
	}
	if err != nil {
		return nil, err
	}
	w, err := weights.Load(ctx, spec, source, dev, memory, host)
	if err != nil {
		memory.Close()
		return nil, err
	}
	pages, states := newPages(spec, memory), newStates(spec, memory)
	return &Model{
		pages: pages, states: states, spec: spec, dev: dev, memory: memory, weights: w,
		embedding: newEmbedding(spec, w),
		fusion:    fusion{Fusion: w.Fusion},
		tensor:    newMode(spec, w, &pages, states.held, false),
		ulysses:   newMode(spec, w, &pages, states.held, true),
		step:      newStep(spec, dev, memory),
		logits:    device.NewScratch(memory),
		hidden:    device.NewScratch(memory),
	}, nil
}

// Close frees the weights and the pages. No call may be running, and later ones fail.
func (m *Model) Close() {
	if m.memory != nil {
		m.memory.Close()
		*m = Model{}
	}
}

// Forward runs this rank's layers on a batch and caches its keys and values. Every rank of the group must
// call it with the same batch. It allocates only for a step that is larger than all before it.
func (m *Model) Forward(g Group, b *Batch) error {
	if m.memory == nil {
		return errors.New("the model is closed")
	}
	m.final, m.allFinal = device.Tensor{}, device.Tensor{}
	if err := b.check(&m.spec); err != nil {
		return err
	}
	runs, err := m.beginStates(b)
	if err != nil {
		return err
	}
	mode := m.tensor
	if b.Ulysses {
		mode = m.ulysses
	}
	m.step.begin(g, mode, b)
	m.step.stateRuns = runs
	if err := m.run(m.step, mode); err != nil {
		return err
	}
	m.commitStates(b)
	return nil
}

func (m *Model) run(s *step, mode *mode) error {
	x, early, err := m.input(s)
	if err != nil {
		return err
	}
	c := &m.spec.Config
	in := shared{angles: s.computeAngles(m.weights.Ropes), early: early}
	if m.weights.Inputs != nil {
		in.inputs = layerInputs(s, m.weights.Inputs, early, c.Hidden)
	}
	for i := range mode.layers {
		l := &mode.layers[i]
		if l.number == c.EarlyLayers() {
			in.early = x
		}
		if l.number == c.PromptLayers() {
			x = s.keepWanted(x)
		}
		x, err = l.forward(s, x, in)
		if err != nil {
			return err
		}
	}
	if m.weights.FinalNorm == nil {
		return s.sendStage(x, in.early)
	}
	m.final, err = s.gatherHidden(x)
	if err == nil && s.keepsStates {
		m.allFinal = m.final
		m.final = s.stream.Tensor(len(s.logitRows), s.hidden)
		s.dev.Gather(m.final, m.allFinal, s.logitRows)
	}
	return err
}

// input returns the residual stream that enters this rank's first layer, and the early state if it exists by then.
func (m *Model) input(s *step) (x, early device.Tensor, err error) {
	if m.embedding == nil {
		isLate := s.mode.layers[0].number > m.spec.Config.EarlyLayers()
		return s.receiveStage(isLate, isLate || m.weights.Inputs != nil)
	}
	x, err = m.embedding.forward(s)
	switch {
	case err != nil:
	case m.fusion.Fusion != nil:
		x, err = m.fusion.forward(s, x)
	case m.weights.Inputs != nil:
		early = s.stream.Tensor(x.Rows(), x.Width())
		s.dev.Copy(early, x)
	}
	return x, early, err
}

// Logits applies this rank's run of the vocabulary to a run of the last step's logit rows, which are numbered
// in chunk order. Row i starts at logits[i·stride], and the next call overwrites it. It waits for no other rank.
func (m *Model) Logits(g Group, rows layout.Span) (logits []float32, stride int, err error) {
	if m.memory == nil || m.weights.Head == nil {
		return nil, 0, errors.New("only an open model of the last stage has logits")
	}
	if rows.From < 0 || rows.From > rows.To || rows.To > m.final.Rows() {
		return nil, 0, fmt.Errorf("logit rows %d to %d are not among the last step's %d", rows.From, rows.To, m.final.Rows())
	}
	if err := g.Enter(fault.NoLayer, fault.Logits); err != nil {
		return nil, 0, err
	}
	head := m.weights.Head
	m.logits.Reset()
	product := m.logits.Tensor(rows.Len(), head.Width())
	m.dev.Multiply(product, head, m.dev.Prepare(m.final.Slice(rows), m.weights.FinalNorm, head))
	if limit := m.spec.Config.LogitCap; limit != 0 {
		m.dev.Cap(product, limit)
	}
	logits, err = m.dev.Read(product)
	return logits, product.Width(), err
}

// Hidden sets dst, of the model's hidden size, to the state after the final norm of one of the last step's logit
// rows. Every rank of the last stage has it, in the same bits, and waits for no other.
func (m *Model) Hidden(row int, dst []float32) error {
	if row < 0 || row >= m.final.Rows() {
		return fmt.Errorf("logit row %d is not among the %d that this rank has of the last step", row, m.final.Rows())
	}
	if len(dst) != m.spec.Config.Hidden {
		return fmt.Errorf("a hidden state has %d values, not %d", m.spec.Config.Hidden, len(dst))
	}
	m.hidden.Reset()
	normed := m.hidden.Tensor(1, m.final.Width())
	m.dev.Normalize(normed, m.final.Slice(layout.Span{From: row, To: row + 1}), m.weights.FinalNorm)
	values, err := m.dev.Read(normed)
	copy(dst, values)
	return err
}
