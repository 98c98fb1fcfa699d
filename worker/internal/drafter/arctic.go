package drafter

import (
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/lockstep/lockstep/internal/arch"
	"github.com/lockstep/lockstep/internal/engine/cpu"
	"github.com/lockstep/lockstep/internal/engine/device"
	"github.com/lockstep/lockstep/internal/layout"
)

// maxBatch bounds the memory for logits. A larger batch would no longer save any reading of weights.
const maxBatch = 64

// arctic is the network of one of Arctic's LSTM and MLP speculators, which docs/drafters.md describes.
// It runs one call at a time.
type arctic struct {
	config arch.Speculator
	stages []stage
	dev    device.Device
	memory device.Memory
	// A tensor from perBatch lasts through all stages, and one from perStage until the next has read the state.
	perBatch, perStage *device.Scratch

	// These lists are kept from call to call only for their memory.
	drafts [][]int32
	order  []int
	tokens []int32
}

// stage guesses one token. Stages can share their weights.
type stage struct {
	embedding, head *matrix
	// projections has one matrix or, for an LSTM, those of the forget, input, output and cell gates.
	projections                           []*matrix
	tokenLayers, stateLayers, innerLayers []normedLinear
	// The other kinds use only the token weight and the state norm of an LSTM.
	device.LSTM
}

// normedLinear is a layer that computes linear·gelu(norm(x)).
type normedLinear struct {
	norm   *device.SpeculatorNorm
	linear *matrix
}

type matrix struct {
	table   device.Matrix
	weights device.Weights
	cols    int
	// tokens gives the token of each row that a head keeps. It is nil for all other matrices.
	tokens []int32
}

// Close frees the weights. No call may be running, and later ones fail.
func (a *arctic) Close() {
	if a.memory != nil {
		a.memory.Close()
		*a = arctic{}
	}
}

// draft guesses greedily what follows each sequence's newest token, given the target's state after its final
// norm at the row from which that token was drawn. Draft i has counts[i] tokens, or the configuration's Predict if
// that is less, and does not depend on the other sequences. The next call overwrites the drafts.
func (a *arctic) draft(states [][]float32, newest []int32, counts []int) ([][]int32, error) {
	if err := a.check(states, newest, counts); err != nil {
		return nil, err
	}
	for len(a.drafts) < len(states) {
		a.drafts = append(a.drafts, make([]int32, 0, a.config.Predict))
	}
	a.order = a.order[:0]
	for i := range states {
		a.drafts[i] = a.drafts[i][:0]
		a.order = append(a.order, i)
	}
	// With the longest drafts first, the rows of each stage are the first rows of the stage before it.
	slices.SortFunc(a.order, func(i, j int) int { return counts[j] - counts[i] })
	for from := 0; from < len(a.order); from += maxBatch {
		batch := a.order[from:min(from+maxBatch, len(a.order))]
		if err := a.draftBatch(batch, states, newest, counts); err != nil {
			return nil, err
		}
	}
	return a.drafts[:len(states)], nil
}

func (a *arctic) check(states [][]float32, newest []int32, counts []int) error {
	if a.memory == nil {
		return errors.New("the speculator is closed")
	}
	if len(newest) != len(states) || len(counts) != len(states) {
		return fmt.Errorf("the speculator got %d states, %d tokens and %d counts", len(states), len(newest), len(counts))
	}
	for i, state := range states {
		switch {
		case len(state) != a.config.Hidden:
			return fmt.Errorf("the speculator got a state of %d values, not %d", len(state), a.config.Hidden)
		case newest[i] < 0 || int(newest[i]) >= a.config.Vocab:
			return fmt.Errorf("the speculator got token %d, outside its vocabulary of %d", newest[i], a.config.Vocab)
		case counts[i] < 0:
			return fmt.Errorf("the speculator was asked for %d tokens", counts[i])
		}
	}
	return nil
}

// draftBatch appends to the drafts of the listed sequences.
func (a *arctic) draftBatch(batch []int, states [][]float32, newest []int32, counts []int) error {
	a.tokens = a.tokens[:0]
	for _, i := range batch {
		a.tokens = append(a.tokens, newest[i])
	}
	state, cell := a.start(batch, states)
	for depth := range min(counts[batch[0]], a.config.Predict) {
		for counts[batch[len(batch)-1]] <= depth {
			batch = batch[:len(batch)-1]
		}
		s, rows, tokens := &a.stages[depth], layout.Span{To: len(batch)}, a.tokens[:len(batch)]
		state = a.advance(s, state.Slice(rows), cell.Slice(rows), tokens)
		if err := a.dev.ArgMax(tokens, a.linear(state, s.head), len(s.head.tokens)); err != nil {
			return err
		}
		for row, i := range batch {
			if tokens[row] < 0 {
				return errors.New("the speculator's logits are not numbers")
			}
			tokens[row] = s.head.tokens[tokens[row]]
			a.drafts[i] = append(a.drafts[i], tokens[row])
		}
	}
	return nil
}

// start puts the target's states of the listed sequences on the device, with an LSTM cell of zeros for each.
func (a *arctic) start(batch []int, states [][]float32) (state, cell device.Tensor) {
	a.perBatch.Reset()
	state = a.perBatch.Tensor(len(batch), arch.Padded(a.config.Hidden))
	cell = a.perBatch.Tensor(len(batch), arch.Padded(a.config.Inner[0]))
	clear(a.dev.Write(cell))
	values := a.dev.Write(state)
	clear(values)
	for row, i := range batch {
		scale := float32(1)
		if a.config.ScaleInput {
			scale = cpu.InverseRMS(states[i]) / math.Sqrt2
		}
		for col, value := range states[i] {
			values[row*state.Width()+col] = scale * value
		}
	}
	return state, cell
}

// advance returns the state that follows from a state and the newest tokens. An LSTM also updates its cell.
func (a *arctic) advance(s *stage, state, cell device.Tensor, tokens []int32) device.Tensor {
	previous := a.dev.Prepare(state, nil, s.projections[0].weights)
	a.perStage.Reset()
	embedded := a.perStage.Tensor(len(tokens), arch.Padded(s.embedding.cols))
	a.dev.Embed(embedded, s.embedding.table, tokens)

	if a.config.Kind == arch.LSTM {
		gates := device.Gates{
			Forget: a.multiply(s.projections[0], previous),
			Input:  a.multiply(s.projections[1], previous),
			Output: a.multiply(s.projections[2], previous),
			Cell:   a.multiply(s.projections[3], previous),
		}
		state = a.perStage.Tensor(cell.Rows(), cell.Width())
		a.dev.AdvanceLSTM(state, cell, gates, embedded, &s.LSTM)
		return state
	}

	state = a.apply(s.stateLayers, a.multiply(s.projections[0], previous))
	a.dev.AddScaled(state, a.apply(s.tokenLayers, embedded), s.TokenWeight)
	state = a.apply(s.innerLayers, state)
	a.dev.NormalizeAndGELU(state, s.StateNorm)
	return state
}

func (a *arctic) apply(layers []normedLinear, x device.Tensor) device.Tensor {
	for _, l := range layers {
		a.dev.NormalizeAndGELU(x, l.norm)
		x = a.linear(x, l.linear)
	}
	return x
}

func (a *arctic) linear(x device.Tensor, m *matrix) device.Tensor {
	return a.multiply(m, a.dev.Prepare(x, nil, m.weights))
}

func (a *arctic) multiply(m *matrix, in device.Input) device.Tensor {
	product := a.perStage.Tensor(in.Rows(), m.weights.Width())
	a.dev.Multiply(product, m.weights, in)
	return product
}
