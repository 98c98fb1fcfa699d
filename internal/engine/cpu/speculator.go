package cpu

import (
	"math"

	"github.com/lockstep/lockstep/internal/engine/device"
)

// speculatorOperations implements device.SpeculatorOperations. Go may fuse the products here, and math.Erf differs
// between architectures; that can change a draft, but never an answer.
type speculatorOperations struct {
	activations *rowLoop[normedGELU]
	recurrences *rowLoop[lstmStep]
	searches    *rowLoop[argMax]
}

func newSpeculatorOperations(pool *Pool) *speculatorOperations {
	return &speculatorOperations{
		activations: newRowLoop(pool, (*normedGELU).apply),
		recurrences: newRowLoop(pool, (*lstmStep).advance),
		searches:    newRowLoop(pool, (*argMax).find),
	}
}

func (o *speculatorOperations) AddScaled(dst, x device.Tensor, scale float32) {
	addScaled(valuesOf(dst), valuesOf(x), scale)
}

func addScaled(dst, x []float32, scale float32) {
	for i, v := range x {
		dst[i] += scale * v
	}
}

func (o *speculatorOperations) NormalizeAndGELU(x device.Tensor, norm *device.SpeculatorNorm) {
	// Erf is slow enough for every row to be a task.
	o.activations.run(normedGELU{x: rowsOf(x), norm: norm}, x.Rows(), valuesPerTask)
}

type normedGELU struct {
	x    rows
	norm *device.SpeculatorNorm
}

func (n *normedGELU) apply(row, _ int) { normalizeAndGELU(n.x.row(row), n.norm) }

func normalizeAndGELU(x []float32, norm *device.SpeculatorNorm) {
	weight, bias := valuesOf(norm.Weight), valuesOf(norm.Bias)
	scale := InverseRMS(x[:len(weight)])
	for i, w := range weight {
		v := float64(x[i]*scale*w + bias[i])
		x[i] = float32(v / 2 * (1 + math.Erf(v*(1/math.Sqrt2))))
	}
	clear(x[len(weight):])
}

// InverseRMS is the factor by which a speculator's norms multiply x.
func InverseRMS(x []float32) float32 {
	const epsilon = 1e-6
	var squares float64
	for _, v := range x {
		squares += float64(v) * float64(v)
	}
	return float32(1 / math.Sqrt(squares/float64(len(x))+epsilon))
}

func (o *speculatorOperations) AdvanceLSTM(state, cell device.Tensor, gates device.Gates, embedded device.Tensor, lstm *device.LSTM) {
	o.recurrences.run(lstmStep{
		state: rowsOf(state), cell: rowsOf(cell), embedded: rowsOf(embedded), lstm: lstm,
		forget: rowsOf(gates.Forget), input: rowsOf(gates.Input), output: rowsOf(gates.Output), candidate: rowsOf(gates.Cell),
	}, state.Rows(), valuesPerTask)
}

type lstmStep struct {
	state, cell, embedded            rows
	forget, input, output, candidate rows
	lstm                             *device.LSTM
}

func (s *lstmStep) advance(row, _ int) {
	forget, input, output := s.forget.row(row), s.input.row(row), s.output.row(row)
	for _, gate := range [...][]float32{forget, input, output} {
		addScaled(gate, s.embedded.row(row), s.lstm.TokenWeight)
		sigmoid(gate)
	}
	candidate := s.candidate.row(row)
	addScaled(candidate, s.embedded.row(row), s.lstm.TokenWeight)
	normalizeAndGELU(candidate, s.lstm.CellNorm)

	cell, state := s.cell.row(row), s.state.row(row)
	for i := range cell {
		cell[i] = forget[i]*cell[i] + input[i]*candidate[i]
	}
	copy(state, cell)
	normalizeAndGELU(state, s.lstm.StateNorm)
	for i := range state {
		state[i] *= output[i]
	}
}

func sigmoid(x []float32) {
	ExpSum(x, x, 0, -1)
	for i, e := range x {
		x[i] = 1 / (1 + e)
	}
}

func (o *speculatorOperations) ArgMax(best []int32, x device.Tensor, count int) error {
	o.searches.run(argMax{best: best, x: rowsOf(x), count: count}, x.Rows(), count)
	return nil
}

type argMax struct {
	best  []int32
	x     rows
	count int
}

func (a *argMax) find(row, _ int) {
	values := a.x.row(row)[:a.count]
	a.best[row] = -1
	if best := Find(values, Max(values)); best < a.count {
		a.best[row] = int32(best)
	}
}
