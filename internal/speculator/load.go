package speculator

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"

	"github.com/lockstep/lockstep/internal/files/checkpoint"
	"github.com/lockstep/lockstep/internal/kernel"
	"github.com/lockstep/lockstep/internal/layout"
)

// maxReadElements keeps a read within 8 MB in the widest type.
const maxReadElements = 2_000_000

var storedForms = map[checkpoint.DType]kernel.Form{checkpoint.F32: kernel.F32, checkpoint.F16: kernel.F16, checkpoint.BF16: kernel.BF16}

// WeightBytes is the most memory that Load takes for matrices, or 0 for a Config that it refuses.
func (c Config) WeightBytes() int64 {
	if c.validate() != nil {
		return 0
	}
	return newNetwork(c).matrixBytes(kernel.Q8)
}

// Load reads a speculator and quantizes its matrices to q8_0. It and the speculator compute on the pool.
func Load(ctx context.Context, c Config, source checkpoint.Source, pool *kernel.Pool) (*Speculator, error) {
	return load(ctx, c, source, pool, kernel.Q8)
}

func load(ctx context.Context, c Config, source checkpoint.Source, pool *kernel.Pool, form kernel.Form) (*Speculator, error) {
	if err := c.validate(); err != nil {
		return nil, fmt.Errorf("the speculator's configuration is invalid: %w", err)
	}
	n := newNetwork(c)
	arena, err := kernel.NewArena(n.matrixBytes(form))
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
			return nil, fmt.Errorf("loading the speculator's %s: %w", t.name, err)
		}
	}
	return newSpeculator(c, n.stages, arena, pool), nil
}

type loader struct {
	source checkpoint.Source
	pool   *kernel.Pool
	arena  *kernel.Arena
	form   kernel.Form

	notFinite atomic.Bool

	// The last read.
	dtype checkpoint.DType
	data  []byte
}

// region names a run of whole rows to a Source.
func (t *tensor) region(rows layout.Span) checkpoint.Region {
	return checkpoint.Region{Tensor: checkpoint.Tensor{Role: checkpoint.Role(t.name)}, Rows: rows, Cols: layout.Span{To: t.cols}}
}

func (l *loader) read(ctx context.Context, t *tensor, run layout.Span) (err error) {
	if l.dtype, l.data, err = l.source.Read(ctx, t.region(run), l.data); err != nil {
		return err
	}
	if _, ok := storedForms[l.dtype]; !ok || len(l.data) != run.Len()*t.cols*l.dtype.BlockBytes() {
		return fmt.Errorf("got %d bytes of type %.20q for %d values", len(l.data), l.dtype, run.Len()*t.cols)
	}
	return nil
}

func (l *loader) fill(ctx context.Context, t *tensor) error {
	if !t.isVector {
		return l.fillMatrix(ctx, t)
	}
	if err := l.read(ctx, t, layout.Span{To: t.rows}); err != nil {
		return err
	}
	t.vector = make([]float32, t.rows)
	l.widen(t.vector, l.data)
	return nil
}

// widen also looks for the infinities and NaNs of a training run that diverged, which quantizing would hide.
func (l *loader) widen(dst []float32, data []byte) {
	kernel.Widen(dst, storedForms[l.dtype], data)
	if slices.ContainsFunc(dst, func(x float32) bool { return x*0 != 0 }) {
		l.notFinite.Store(true)
	}
}

// fillMatrix keeps only the first of a head's rows of zeros: the others tie with it, and lose by their ids.
// So a speculator that was trained on a part of the vocabulary costs only that part.
func (l *loader) fillMatrix(ctx context.Context, t *tensor) error {
	t.matrix = l.arena.Matrix(l.form, t.rows, t.cols)
	var wide rows
	wide.reset(l.pool.Threads(), t.cols)
	clear(wide.data)
	filled, sawZeros := 0, false
	for from, most := 0, maxReadElements/t.cols; from < t.rows; from += most {
		if err := l.read(ctx, t, layout.Span{From: from, To: min(from+most, t.rows)}); err != nil {
			return err
		}
		var kept [][]byte
		for i, row := range slices.Collect(slices.Chunk(l.data, t.cols*l.dtype.BlockBytes())) {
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
			l.widen(wide.row(thread)[:t.cols], kept[i])
			t.matrix.SetRow(filled+i, wide.row(thread))
		})
		filled += len(kept)
	}
	t.view = t.matrix.Rows(layout.Span{To: filled})
	return nil
}
