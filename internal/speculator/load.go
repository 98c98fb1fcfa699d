package speculator

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"

	"github.com/lockstep/lockstep/internal/arch"
	"github.com/lockstep/lockstep/internal/engine/cpu"
	"github.com/lockstep/lockstep/internal/files/checkpoint"
	"github.com/lockstep/lockstep/internal/layout"
)

var storedForms = map[arch.DType]cpu.Form{arch.F32: cpu.F32, arch.F16: cpu.F16, arch.BF16: cpu.BF16}

// Load reads a speculator and quantizes its matrices to q8_0. It and the speculator compute on the pool.
func Load(ctx context.Context, c arch.Speculator, source checkpoint.Source, pool *cpu.Pool) (*Speculator, error) {
	return load(ctx, c, source, pool, cpu.Q8)
}

func load(ctx context.Context, c arch.Speculator, source checkpoint.Source, pool *cpu.Pool, form cpu.Form) (*Speculator, error) {
	if err := c.Validate(); err != nil {
		return nil, fmt.Errorf("the speculator's configuration is invalid: %w", err)
	}
	n := newNetwork(c)
	arena, err := cpu.NewArena(n.matrixBytes(form))
	if err != nil {
		return nil, fmt.Errorf("loading the speculator: %w", err)
	}
	l := loader{source: source, pool: pool, arena: arena, form: form}
	for _, t := range n.tensors {
		err := l.fill(ctx, t)
		if l.notFinite.Load() {
			err = errors.New("it holds values that are not finite numbers: train or download it again")
		}
		if err != nil {
			arena.Close()
			return nil, fmt.Errorf("loading the speculator's %s: %w", t.Name, err)
		}
	}
	return newSpeculator(c, n.stages, arena, pool), nil
}

type loader struct {
	source checkpoint.Source
	pool   *cpu.Pool
	arena  *cpu.Arena
	form   cpu.Form

	notFinite atomic.Bool

	// The last read.
	dtype arch.DType
	data  []byte
}

func (l *loader) read(ctx context.Context, t *tensor, run layout.Span) (err error) {
	if l.dtype, l.data, err = l.source.Read(ctx, t.Region(run), l.data); err != nil {
		return err
	}
	if _, ok := storedForms[l.dtype]; !ok || len(l.data) != run.Len()*t.Cols*l.dtype.BlockBytes() {
		return fmt.Errorf("got %d bytes of type %.20q for %d values", len(l.data), l.dtype, run.Len()*t.Cols)
	}
	return nil
}

func (l *loader) fill(ctx context.Context, t *tensor) error {
	if !t.IsVector {
		return l.fillMatrix(ctx, t)
	}
	if err := l.read(ctx, t, layout.Span{To: t.Rows}); err != nil {
		return err
	}
	t.vector = make([]float32, t.Rows)
	l.widen(t.vector, l.data)
	return nil
}

// widen also looks for the infinities and NaNs of a training run that diverged, which quantizing would hide.
func (l *loader) widen(dst []float32, data []byte) {
	cpu.Widen(dst, storedForms[l.dtype], data)
	if slices.ContainsFunc(dst, func(x float32) bool { return x*0 != 0 }) {
		l.notFinite.Store(true)
	}
}

// fillMatrix keeps only the first of a head's rows of zeros: the others tie with it, and lose by their ids.
// So a speculator that was trained on a part of the vocabulary costs only that part.
func (l *loader) fillMatrix(ctx context.Context, t *tensor) error {
	t.matrix = l.arena.Matrix(l.form, t.Rows, t.Cols)
	var wide rows
	wide.reset(l.pool.Threads(), t.Cols)
	clear(wide.data)
	filled, sawZeros := 0, false
	for from, most := 0, t.RowsPerRead(); from < t.Rows; from += most {
		if err := l.read(ctx, t, layout.Span{From: from, To: min(from+most, t.Rows)}); err != nil {
			return err
		}
		var kept [][]byte
		for i, row := range slices.Collect(slices.Chunk(l.data, t.Cols*l.dtype.BlockBytes())) {
			if t.tokens != nil {
				zeros := !slices.ContainsFunc(row, func(b byte) bool { return b != 0 })
				if zeros && sawZeros {
					continue
				}
				t.tokens, sawZeros = append(t.tokens, int32(from+i)), sawZeros || zeros
			}
			kept = append(kept, row)
		}
		l.pool.For(len(kept), func(i, thread int) {
			l.widen(wide.row(thread)[:t.Cols], kept[i])
			t.matrix.SetRow(filled+i, wide.row(thread))
		})
		filled += len(kept)
	}
	t.view = t.matrix.Rows(layout.Span{To: filled})
	return nil
}
