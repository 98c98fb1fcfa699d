package weights

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/lockstep/lockstep/internal/arch"
	"github.com/lockstep/lockstep/internal/engine/cpu"
	"github.com/lockstep/lockstep/internal/engine/device"
	"github.com/lockstep/lockstep/internal/files/checkpoint"
	"github.com/lockstep/lockstep/internal/layout"
)

const (
	// regionBytes bounds a read, unless one block of rows is bigger.
	regionBytes = 2 << 20
	// extraReaders is how many goroutines can wait for a slow source while the others pack.
	extraReaders = 4
)

// Host is the threads that read and pack weights. A *cpu.Pool is one.
type Host interface {
	Threads() int
	// Tick records that the load has made progress. Any goroutine may call it.
	Tick()
}

// Load reads a rank's share of the weights into memory of the device, in regions that the spec alone fixes.
// The spec must have passed its Check, and the memory must have room for its WeightBytes.
func Load(ctx context.Context, spec arch.Spec, source checkpoint.Source, dev device.Device, memory device.Memory, host Host) (*Set, error) {
	b := builder{Spec: spec, memory: memory}
	set := b.set()
	if err := fill(ctx, regions(b.pieces), source, host); err != nil {
		return nil, err
	}
	for _, v := range b.vectors {
		if v.arrange != nil {
			v.arrange(dev.Write(v.tensor), v.values)
		} else if v.tensor.Buffer != nil {
			copy(dev.Write(v.tensor), v.values)
		}
	}
	return set, nil
}

// region is the rows of a piece that one read fetches.
type region struct {
	*piece
	run layout.Span
}

func regions(pieces []piece) []region {
	var list []region
	for i := range pieces {
		p := &pieces[i]
		if p.cols.run.Len() == 0 {
			continue
		}
		rows := max(arch.Block, regionBytes/p.stored.RowBytes(p.storedCols())/arch.Block*arch.Block)
		for from := p.rows.run.From; from < p.rows.run.To; from += rows {
			list = append(list, region{p, layout.Span{From: from, To: min(from+rows, p.rows.run.To)}})
		}
	}
	return list
}

// fill has goroutines of its own, because a read can block and a task of a pool should not.
func fill(ctx context.Context, list []region, source checkpoint.Source, host Host) error {
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	var next atomic.Int64
	var readers sync.WaitGroup
	unfinished := countRegions(list)
	// Each value in packers is a turn to use a core, and a row of scratch memory.
	packers := make(chan []float32, host.Threads())
	for range cap(packers) {
		packers <- nil
	}
	for range host.Threads() + extraReaders {
		readers.Go(func() {
			var buf []byte
			for i := next.Add(1) - 1; i < int64(len(list)) && ctx.Err() == nil; i = next.Add(1) - 1 {
				stored, data, err := list[i].read(ctx, source, buf)
				if err != nil {
					fail(err)
					return
				}
				packers <- list[i].pack(stored, data, <-packers)
				if err := unfinished.packed(list[i].matrix); err != nil {
					fail(err)
					return
				}
				buf = data
				host.Tick()
			}
		})
	}
	readers.Wait()
	return context.Cause(ctx)
}

// regionCounts finishes each matrix as soon as its last region is packed, so that a GPU's weights pass through the host
// a few matrices at a time.
type regionCounts struct {
	// mu also keeps the device to one call at a time.
	mu   sync.Mutex
	left map[device.Matrix]int
}

func countRegions(list []region) *regionCounts {
	counts := &regionCounts{left: map[device.Matrix]int{}}
	for _, r := range list {
		counts.left[r.matrix]++
	}
	return counts
}

func (c *regionCounts) packed(m device.Matrix) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.left[m]--
	if m == nil || c.left[m] > 0 {
		return nil
	}
	return m.Finish()
}

func (r region) read(ctx context.Context, source checkpoint.Source, buf []byte) (arch.DType, []byte, error) {
	dtype, data, err := source.Read(ctx, arch.Region{Tensor: r.tensor, Rows: r.run, Cols: r.storedCols()}, buf)
	if err != nil {
		return "", nil, err
	}
	if dtype.BlockBytes() == 0 || dtype != r.stored && (dtype.Quantized() || r.stored.Quantized()) {
		return "", nil, fmt.Errorf("reading the %s tensor of layer %d gave %.20q instead of %s", r.tensor.Role, r.tensor.Layer, dtype, r.stored)
	}
	if want := r.run.Len() * dtype.RowBytes(r.storedCols()); len(data) != want {
		return "", nil, fmt.Errorf("reading the %s tensor of layer %d gave %d bytes instead of %d", r.tensor.Role, r.tensor.Layer, len(data), want)
	}
	return dtype, data, nil
}

// pack puts the region in its place, and returns the scratch memory for reuse.
func (r region) pack(dtype arch.DType, data []byte, scratch []float32) []float32 {
	stored, rowBytes := cpu.FormOf(dtype), dtype.RowBytes(r.storedCols())
	if r.matrix == nil {
		scratch = cpu.Resize(scratch, r.run.Len())
		cpu.Widen(scratch, stored, data)
		for i, value := range scratch {
			r.vector[r.rows.place(r.run.From+i)] = value
		}
		return scratch
	}
	covered := dtype.Blocks(r.storedCols()).Times(dtype.BlockWeights())
	scratch = cpu.Resize(scratch, r.cols.end()+covered.Len())
	clear(scratch)
	row, wide := scratch[:r.cols.end()], scratch[r.cols.end():]
	for i := r.run.From; i < r.run.To; i, data = i+1, data[rowBytes:] {
		if r.verbatim {
			r.matrix.SetStored(r.rows.place(i), data[:rowBytes])
			continue
		}
		cpu.Widen(wide, stored, data[:rowBytes])
		r.spread(row, wide[r.storedCols().From-covered.From:])
		r.matrix.SetRow(r.rows.place(i), row)
	}
	return scratch
}

// spread puts each group of a row's values at the start of its interval.
func (p *piece) spread(row, values []float32) {
	for group := range len(row) / p.cols.interval {
		from := group * p.cols.group
		if p.gathered != nil {
			from = p.gathered[group].From
		}
		copy(row[group*p.cols.interval:][:p.cols.group], values[from:])
	}
}
