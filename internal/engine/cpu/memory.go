package cpu

import (
	"github.com/lockstep/lockstep/internal/arch"
	"github.com/lockstep/lockstep/internal/engine/device"
	"github.com/lockstep/lockstep/internal/layout"
)

// memory is a device.Memory. Matrices and pages are in the arena, and buffers are on the Go heap.
type memory struct{ arena *Arena }

func (m memory) Matrix(dtype arch.DType, rows int, cols layout.Span) device.Matrix {
	return m.arena.Shard(FormOf(dtype), rows, cols)
}

func (m memory) Gathered(dtype arch.DType, rows int, cols []layout.Span) device.Matrix {
	return m.arena.place(gatheredShape(FormOf(dtype), rows, cols), rows)
}

func (m memory) Weights(views ...device.View) device.Weights {
	w := &weights{}
	w.views = w.storage[:0]
	for _, described := range views {
		view := described.Matrix.(*Matrix).Rows(described.Rows...)
		if described.Slices != nil {
			view = view.Sliced(described.Slices.Subtrees, described.Slices.Edge)
		}
		w.views = append(w.views, *view)
		w.width += view.Width()
	}
	return w
}

func (m memory) Cache(format arch.KVFormat, pages, layers, heads, headDim int) device.Cache {
	return m.arena.cache(format, pages, layers, heads, headDim)
}

func (m memory) States(slots, layers int, shape arch.StateShape) device.States {
	return &states{shape: shape, layers: layers, data: cast[float32](m.arena.take(4 * int64(slots*layers) * int64(shape.Values())))}
}

func (m memory) Buffer() device.Buffer { return &buffer{} }

func (m memory) Close() { m.arena.Close() }

// weights is views whose outputs lie side by side.
type weights struct {
	views []View
	width int
	// storage keeps the views next to this struct. A decode step evicts all of a layer's descriptions from the core's
	// cache before it comes round again, so each further pointer would cost a miss.
	storage [device.MaxViews]View
}

func (w *weights) Width() int { return w.width }

type buffer struct{ values []float32 }

func (b *buffer) Reserve(values int) { b.values = Resize(b.values, values) }

// valuesOf returns a tensor's memory, or nil if it has no values.
func valuesOf(t device.Tensor) []float32 {
	if t.Len() == 0 {
		return nil
	}
	end := t.Offset + t.Len()
	return t.Buffer.(*buffer).values[t.Offset:end:end]
}

// normOf returns a norm in host memory. For nil it returns the zero Norm, which has no weight.
func normOf(n *device.Norm) Norm {
	if n == nil {
		return Norm{}
	}
	return Norm{Size: n.Size, Epsilon: n.Epsilon, Weight: valuesOf(n.Weight), Bias: valuesOf(n.Bias)}
}

// rows is a tensor in host memory.
type rows struct {
	data  []float32
	width int
}

func rowsOf(t device.Tensor) rows { return rows{valuesOf(t), t.Width()} }

// reset makes room for so many rows, and leaves arbitrary values in them.
func (r *rows) reset(count, width int) {
	r.data = Resize(r.data, count*width)
	r.width = width
}

func (r *rows) row(i int) []float32 { return r.data[i*r.width:][:r.width] }

func (r *rows) run(run layout.Span) []float32 { return r.data[run.From*r.width : run.To*r.width] }
