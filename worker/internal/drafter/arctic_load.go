package drafter

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"sync/atomic"

	"github.com/lockstep/lockstep/internal/arch"
	"github.com/lockstep/lockstep/internal/engine/cpu"
	"github.com/lockstep/lockstep/internal/engine/device"
	"github.com/lockstep/lockstep/internal/files/checkpoint"
	"github.com/lockstep/lockstep/internal/layout"
)

// loadArctic puts a speculator on a device, with its matrices rounded to the given type on the pool's threads.
func loadArctic(ctx context.Context, c arch.Speculator, held arch.DType, source checkpoint.Source, dev device.Device, pool *cpu.Pool) (*arctic, error) {
	if err := c.Validate(); err != nil {
		return nil, fmt.Errorf("the speculator's configuration is invalid: %w", err)
	}
	network := c.Network()
	memory, err := dev.Allocate(network.MatrixBytes(held))
	if err != nil {
		return nil, fmt.Errorf("loading the speculator: %w", err)
	}
	l := arcticLoader{
		source: source, dev: dev, memory: memory, pool: pool, held: held,
		matrices: map[*arch.NamedTensor]*matrix{}, vectors: map[*arch.NamedTensor]device.Tensor{},
	}
	for _, t := range network.Tensors {
		isHead := slices.ContainsFunc(network.Stages, func(s arch.Stage) bool { return s.Head == t })
		if err := l.load(ctx, t, isHead); err != nil {
			memory.Close()
			return nil, fmt.Errorf("loading the speculator's %s: %w", t.Name, err)
		}
	}
	a := &arctic{config: c, dev: dev, memory: memory, perBatch: device.NewScratch(memory), perStage: device.NewScratch(memory)}
	for _, described := range network.Stages {
		a.stages = append(a.stages, l.stage(described, tokenWeight(c)))
	}
	return a, nil
}

// tokenWeight multiplies a token's embedding where it meets the projected state. It is chosen so that the target's
// state makes up half of the variance of the last stage's.
func tokenWeight(c arch.Speculator) float32 {
	stateShare := math.Pow(0.5, 1/float64(c.Predict))
	return float32(math.Sqrt((1 - stateShare) / stateShare * float64(c.Inner[0]) / 2))
}

type arcticLoader struct {
	source checkpoint.Source
	dev    device.Device
	memory device.Memory
	pool   *cpu.Pool
	held   arch.DType

	matrices map[*arch.NamedTensor]*matrix
	vectors  map[*arch.NamedTensor]device.Tensor
	// buf is reused from read to read.
	buf []byte
}

func (l *arcticLoader) load(ctx context.Context, t *arch.NamedTensor, isHead bool) error {
	if !t.IsVector {
		return l.loadMatrix(ctx, t, isHead)
	}
	dtype, data, err := l.read(ctx, t, layout.Span{To: t.Rows})
	if err != nil {
		return err
	}
	l.vectors[t] = device.NewVector(l.memory, t.Rows)
	if !widenFinite(l.dev.Write(l.vectors[t]), dtype, data) {
		return errNotFinite
	}
	return nil
}

func (l *arcticLoader) read(ctx context.Context, t *arch.NamedTensor, rows layout.Span) (arch.DType, []byte, error) {
	dtype, data, err := l.source.Read(ctx, t.Region(rows), l.buf)
	if err != nil {
		return "", nil, err
	}
	l.buf = data
	if !dtype.IsFloat() || len(data) != rows.Len()*t.Cols*dtype.BlockBytes() {
		return "", nil, fmt.Errorf("got %d bytes of type %.20q for %d values", len(data), dtype, rows.Len()*t.Cols)
	}
	return dtype, data, nil
}

var errNotFinite = errors.New("it holds values that are not finite numbers: train or download it again")

// widenFinite converts stored floats, and reports whether all are finite. Quantizing would hide the infinities and NaNs
// of a training run that diverged.
func widenFinite(dst []float32, dtype arch.DType, data []byte) bool {
	cpu.Widen(dst, cpu.FormOf(dtype), data)
	return !slices.ContainsFunc(dst, func(x float32) bool { return x*0 != 0 })
}

// loadMatrix keeps only the first of a head's rows of zeros: the others tie with it, and lose by their ids.
// So a speculator that was trained on a part of the vocabulary costs only that part.
func (l *arcticLoader) loadMatrix(ctx context.Context, t *arch.NamedTensor, isHead bool) error {
	m := &matrix{table: l.memory.Matrix(l.held, t.Rows, layout.Span{To: t.Cols}), cols: t.Cols}
	filled, sawZeros := 0, false
	for from := 0; from < t.Rows; from += t.RowsPerRead() {
		dtype, data, err := l.read(ctx, t, layout.Span{From: from, To: min(from+t.RowsPerRead(), t.Rows)})
		if err != nil {
			return err
		}
		var kept [][]byte
		for i, row := range slices.Collect(slices.Chunk(data, t.Cols*dtype.BlockBytes())) {
			if isHead {
				zeros := !slices.ContainsFunc(row, func(b byte) bool { return b != 0 })
				if zeros && sawZeros {
					continue
				}
				m.tokens = append(m.tokens, int32(from+i))
				sawZeros = sawZeros || zeros
			}
			kept = append(kept, row)
		}
		if err := l.setRows(m, filled, dtype, kept); err != nil {
			return err
		}
		filled += len(kept)
	}
	if err := m.table.Finish(); err != nil {
		return err
	}
	m.weights = l.memory.Weights(device.View{Matrix: m.table, Rows: []layout.Span{{To: filled}}})
	l.matrices[t] = m
	return nil
}

func (l *arcticLoader) setRows(m *matrix, first int, dtype arch.DType, rows [][]byte) error {
	width := arch.Padded(m.cols)
	widened := make([]float32, l.pool.Threads()*width)
	var notFinite atomic.Bool
	l.pool.For(len(rows), func(i, thread int) {
		row := widened[thread*width:][:width]
		if !widenFinite(row[:m.cols], dtype, rows[i]) {
			notFinite.Store(true)
		}
		m.table.SetRow(first+i, row)
	})
	if notFinite.Load() {
		return errNotFinite
	}
	return nil
}

func (l *arcticLoader) stage(described arch.Stage, tokenWeight float32) stage {
	s := stage{
		embedding:   l.matrices[described.Embedding],
		head:        l.matrices[described.Head],
		tokenLayers: l.layers(described.TokenLayers),
		stateLayers: l.layers(described.StateLayers),
		innerLayers: l.layers(described.InnerLayers),
		LSTM:        device.LSTM{TokenWeight: tokenWeight, CellNorm: l.norm(described.CellNorm), StateNorm: l.norm(described.StateNorm)},
	}
	for _, projection := range described.Projections {
		s.projections = append(s.projections, l.matrices[projection])
	}
	return s
}

func (l *arcticLoader) layers(described []arch.NormedLinear) (layers []normedLinear) {
	for _, layer := range described {
		layers = append(layers, normedLinear{l.norm(layer.Norm), l.matrices[layer.Linear]})
	}
	return layers
}

func (l *arcticLoader) norm(described arch.NamedNorm) *device.SpeculatorNorm {
	return &device.SpeculatorNorm{Weight: l.vectors[described.Weight], Bias: l.vectors[described.Bias]}
}
