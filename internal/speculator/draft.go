package speculator

import (
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/lockstep/lockstep/internal/arch"
	"github.com/lockstep/lockstep/internal/engine/cpu"
)

// maxBatch bounds the memory for logits. A larger batch would no longer save any reading of weights.
const maxBatch = 64

// Speculator is a loaded network. It runs one call at a time.
type Speculator struct {
	config      arch.Speculator
	stages      []stage
	tokenWeight float32 // of the token's embedding, against 1 for the projected state
	arena       *cpu.Arena
	pool        *cpu.Pool
	device      *cpu.Device

	drafts [][]int32
	order  []int // the sequences, longest draft first, so that the rows of a stage are the first of the last one's

	// The stage in progress, with a row for each sequence.
	stage                         *stage
	newest                        []int32
	state, cell, embedded, logits rows
	projected                     [gates]rows
	input                         cpu.Input
	// Method values, made once because making one allocates.
	gateTask, pickTask func(row, thread int)
}

func newSpeculator(c arch.Speculator, stages []stage, arena *cpu.Arena, pool *cpu.Pool) *Speculator {
	// The target's state is to make up half of the last stage's, in variance.
	stateShare := math.Pow(0.5, 1/float64(c.Predict))
	s := &Speculator{
		config: c, stages: stages, arena: arena, pool: pool, device: cpu.NewDevice(pool),
		tokenWeight: float32(math.Sqrt((1 - stateShare) / stateShare * float64(c.Inner[0]) / 2)),
	}
	s.gateTask, s.pickTask = s.gate, s.pick
	return s
}

// Close frees the weights. No call may be running, and later ones fail.
func (s *Speculator) Close() {
	if s.arena != nil {
		s.arena.Close()
		*s = Speculator{}
	}
}

// Draft guesses greedily what follows each sequence's newest token, given the target's state after its final
// norm at the row from which that token was drawn. Draft i has counts[i] tokens, or Config.Predict if that is
// less, and does not depend on the other sequences. The next call overwrites the drafts.
func (s *Speculator) Draft(states [][]float32, newest []int32, counts []int) ([][]int32, error) {
	if err := s.check(states, newest, counts); err != nil {
		return nil, err
	}
	for len(s.drafts) < len(states) {
		s.drafts = append(s.drafts, make([]int32, 0, s.config.Predict))
	}
	s.order = s.order[:0]
	for i := range states {
		s.drafts[i], s.order = s.drafts[i][:0], append(s.order, i)
	}
	slices.SortFunc(s.order, func(a, b int) int { return counts[b] - counts[a] })
	for from := 0; from < len(s.order); from += maxBatch {
		batch := s.order[from:min(from+maxBatch, len(s.order))]
		s.start(batch, states, newest)
		for depth := range min(counts[batch[0]], s.config.Predict) {
			for counts[batch[len(batch)-1]] <= depth {
				batch = batch[:len(batch)-1]
			}
			s.advance(&s.stages[depth], len(batch))
			for row, i := range batch {
				if s.newest[row] < 0 {
					return nil, errors.New("the speculator's logits are not numbers")
				}
				s.drafts[i] = append(s.drafts[i], s.newest[row])
			}
		}
	}
	return s.drafts[:len(states)], nil
}

func (s *Speculator) check(states [][]float32, newest []int32, counts []int) error {
	if s.arena == nil {
		return errors.New("the speculator is closed")
	}
	if len(newest) != len(states) || len(counts) != len(states) {
		return fmt.Errorf("the speculator got %d states, %d tokens and %d counts", len(states), len(newest), len(counts))
	}
	for i, state := range states {
		switch {
		case len(state) != s.config.Hidden:
			return fmt.Errorf("the speculator got a state of %d values, not %d", len(state), s.config.Hidden)
		case newest[i] < 0 || int(newest[i]) >= s.config.Vocab:
			return fmt.Errorf("the speculator got token %d, outside its vocabulary of %d", newest[i], s.config.Vocab)
		case counts[i] < 0:
			return fmt.Errorf("the speculator was asked for %d tokens", counts[i])
		}
	}
	return nil
}

func (s *Speculator) start(batch []int, states [][]float32, newest []int32) {
	s.state.reset(len(batch), s.config.Hidden)
	s.cell.reset(len(batch), s.config.Inner[0])
	clear(s.state.data)
	clear(s.cell.data)
	s.newest = s.newest[:0]
	for row, i := range batch {
		scale := float32(1)
		if s.config.ScaleInput {
			scale = inverseRMS(states[i]) / math.Sqrt2
		}
		addScaled(s.state.row(row), states[i], scale)
		s.newest = append(s.newest, newest[i])
	}
}

// advance replaces the state and the newest token of the first count rows.
func (s *Speculator) advance(st *stage, count int) {
	s.stage, s.state.count = st, count
	s.embedded.reset(count, st.embedding.Cols)
	for row := range count {
		st.embedding.matrix.Row(s.embedded.row(row), int(s.newest[row]))
	}
	s.setInput(st.projections[0], &s.state)
	for i, projection := range st.projections {
		s.multiply(&s.projected[i], projection, count)
	}
	if s.config.Kind == arch.LSTM {
		s.state.reset(count, st.head.Cols)
		s.pool.For(count, s.gateTask)
	} else {
		s.mix()
	}
	s.setInput(st.head, &s.state)
	s.multiply(&s.logits, st.head, count)
	s.pool.For(count, s.pickTask)
}

// gate is the LSTM's recurrence.
func (s *Speculator) gate(row, _ int) {
	var g [gates][]float32
	for i := range g {
		g[i] = s.projected[i].row(row)
		addScaled(g[i], s.embedded.row(row), s.tokenWeight)
	}
	for _, x := range g[:cellGate] {
		sigmoid(x)
	}
	s.stage.cellNorm.activate(g[cellGate])
	cell, state := s.cell.row(row), s.state.row(row)
	for i := range cell {
		cell[i] = g[forgetGate][i]*cell[i] + g[inputGate][i]*g[cellGate][i]
	}
	copy(state, cell)
	s.stage.stateNorm.activate(state)
	for i := range state {
		state[i] *= g[outputGate][i]
	}
}

// mix is the recurrence of the other kinds.
func (s *Speculator) mix() {
	s.state, s.projected[0] = s.projected[0], s.state
	s.apply(s.stage.tokenLayers, &s.embedded)
	s.apply(s.stage.stateLayers, &s.state)
	addScaled(s.state.data, s.embedded.data, s.tokenWeight)
	s.apply(s.stage.innerLayers, &s.state)
	s.state.activate(s.stage.stateNorm)
}

func (s *Speculator) apply(layers []layer, x *rows) {
	for _, l := range layers {
		x.activate(l.norm)
		s.setInput(l.linear, x)
		s.multiply(x, l.linear, x.count)
	}
}

// pick takes the likeliest token, the lower id on a tie, or -1 if every logit is NaN.
func (s *Speculator) pick(row, _ int) {
	tokens := s.stage.head.tokens
	logits := s.logits.row(row)[:len(tokens)]
	s.newest[row] = -1
	if best := cpu.Find(logits, cpu.Max(logits)); best < len(tokens) {
		s.newest[row] = tokens[best]
	}
}

func (s *Speculator) setInput(t *tensor, x *rows) {
	s.input.Reset(t.view, x.count)
	for row := range x.count {
		s.input.Set(row, 0, x.row(row))
	}
}

func (s *Speculator) multiply(dst *rows, t *tensor, count int) {
	dst.reset(count, t.view.Width())
	s.device.Multiply(dst.data, t.view, &s.input)
}
