package model

import (
	"bytes"
	"context"
	"fmt"
	"math"
	"math/rand/v2"
	"sync"
	"testing"

	"github.com/lockstep/lockstep/internal/arch"
	"github.com/lockstep/lockstep/internal/engine/cpu"
	"github.com/lockstep/lockstep/internal/fault"
	"github.com/lockstep/lockstep/internal/files/checkpoint"
	"github.com/lockstep/lockstep/internal/layout"
)

// seeded gives every element a value of its own, the same on every CPU, and of a size at which every part
// of the model affects the logits. Each value is exact in all three float types. Quantized tensors are Dummy's.
type seeded struct{ arch.Config }

func (s seeded) value(t arch.Tensor, row, col int) float32 {
	key := uint64(t.Layer + 100*t.Expert)
	for _, c := range []byte(t.Role) {
		key = key*131 + uint64(c)
	}
	if t.Bias {
		key = ^key
	}
	n := float32(int8(rand.NewPCG(key, uint64(row)<<32|uint64(col)).Uint64()))
	role := t.Role
	if role.IsNorm() || role == arch.LayerScale || role == arch.ExpertScales {
		role = arch.FinalNorm
	}
	switch role {
	case arch.FinalNorm:
		if !t.Bias {
			return 1 + float32(int(n)/4)/128
		}
	case arch.DecayRate:
		return (n/2 - 64) / 128
	case arch.DecayBias:
		return n/64 - 2
	case arch.Embedding, arch.Positions, arch.QueryTaps, arch.KeyTaps, arch.ValueTaps:
		return n / 256
	}
	return n / 512
}

func (s seeded) Read(ctx context.Context, r arch.Region, buf []byte) (arch.DType, []byte, error) {
	dtype := s.TypeOf(r.Tensor)
	if dtype.Quantized() {
		return checkpoint.Dummy(s.Config).Read(ctx, r, buf)
	}
	buf = buf[:0]
	for row := r.Rows.From; row < r.Rows.To; row++ {
		for col := r.Cols.From; col < r.Cols.To; col++ {
			bits := math.Float32bits(s.value(r.Tensor, row, col))
			switch {
			case dtype == arch.F32:
				buf = append(buf, byte(bits), byte(bits>>8), byte(bits>>16), byte(bits>>24))
			case dtype == arch.BF16 || bits == 0:
				buf = append(buf, byte(bits>>16), byte(bits>>24))
			default:
				half := bits>>31<<15 | (bits<<1>>14 - (127-15)<<10)
				buf = append(buf, byte(half), byte(half>>8))
			}
		}
	}
	return dtype, buf, nil
}

type message struct {
	site   fault.Site
	values []float32
}

// link is one rank's end of an in-memory group. It insists that both sides agree on every exchange.
type link struct {
	ctx   context.Context
	rank  int
	wires [][]chan message // [from][to]
	sites []fault.Site
	sent  int
}

func (l *link) Enter(layer int, phase fault.Phase) error {
	l.sites = append(l.sites, fault.Site{Step: 1, Layer: layer, Phase: phase})
	return context.Cause(l.ctx)
}

func (l *link) Exchange(layer int, phase fault.Phase, out, in [][]float32) error {
	if err := l.Enter(layer, phase); err != nil {
		return err
	}
	site := l.sites[len(l.sites)-1]
	if site.Phase == fault.StageSend {
		site.Phase = fault.StageReceive
	}
	if len(out[l.rank])+len(in[l.rank]) != 0 {
		return fmt.Errorf("rank %d exchanges with itself in %s", l.rank, site)
	}
	for to, values := range out {
		if len(values) > 0 {
			l.sent += len(values)
			l.wires[l.rank][to] <- message{site, append([]float32(nil), values...)}
		}
	}
	for from, values := range in {
		if len(values) == 0 {
			continue
		}
		select {
		case m := <-l.wires[from][l.rank]:
			if m.site != site || len(m.values) != len(values) {
				return fmt.Errorf("rank %d wants %d values in %s, but rank %d sent %d in %s", l.rank, len(values), site, from, len(m.values), m.site)
			}
			copy(values, m.values)
		case <-l.ctx.Done():
			return context.Cause(l.ctx)
		}
	}
	return nil
}

// alone is a group of one.
type alone struct{}

func (alone) Enter(int, fault.Phase) error                          { return nil }
func (alone) Exchange(_ int, _ fault.Phase, _, _ [][]float32) error { return nil }

// cluster is all the ranks of a layout.
type cluster struct {
	t     testing.TB
	spec  arch.Spec
	ranks []*Model
	links []*link // of the last step
}

func load(t testing.TB, spec arch.Spec, source checkpoint.Source, threads int) *Model {
	t.Helper()
	pool := cpu.NewPool(threads)
	t.Cleanup(pool.Close)
	m, err := Load(t.Context(), spec, source, cpu.NewDevice(pool), pool)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(m.Close)
	return m
}

func newCluster(t testing.TB, spec arch.Spec, threads int) *cluster {
	t.Helper()
	c := &cluster{t: t, spec: spec}
	for spec.Rank = range spec.Layout.Ranks() {
		c.ranks = append(c.ranks, load(t, spec, seeded{spec.Config}, threads))
	}
	return c
}

// step runs a batch on every rank, and returns whole rows of logits.
func (c *cluster) step(b *Batch) [][]float32 {
	c.t.Helper()
	c.forward(b)
	return c.logits(b)
}

func (c *cluster) forward(b *Batch) {
	c.t.Helper()
	ctx, fail := context.WithCancelCause(c.t.Context())
	defer fail(nil)
	wires := make([][]chan message, len(c.ranks))
	for from := range wires {
		for range c.ranks {
			wires[from] = append(wires[from], make(chan message, 64))
		}
	}
	c.links = nil
	var ranks sync.WaitGroup
	for rank, m := range c.ranks {
		l := &link{ctx: ctx, rank: rank, wires: wires}
		c.links = append(c.links, l)
		ranks.Go(func() {
			if err := m.Forward(l, b); err != nil {
				fail(err)
			}
		})
	}
	ranks.Wait()
	if err := context.Cause(ctx); err != nil {
		c.t.Fatal(err)
	}
	for from := range wires {
		for to, wire := range wires[from] {
			if len(wire) > 0 {
				c.t.Fatalf("rank %d never took what rank %d sent in %s", to, from, (<-wire).site)
			}
		}
	}
}

func (c *cluster) logits(b *Batch) (rows [][]float32) {
	c.t.Helper()
	for _, chunk := range b.Chunks {
		rows = append(rows, make([][]float32, chunk.Logits)...)
	}
	const atOnce = 7
	last := c.spec.Layout.StageRanks(c.spec.Layout.Stages - 1)
	for rank := last.From; rank < last.To; rank++ {
		vocab := c.spec.Config.VocabRun(c.spec.Layout.Owned(c.spec.Config.Shape(), rank).VocabSlices)
		for from := 0; from < len(rows); from += atOnce {
			run := layout.Span{From: from, To: min(from+atOnce, len(rows))}
			logits, stride, err := c.ranks[rank].Logits(alone{}, run)
			if err != nil {
				c.t.Fatal(err)
			}
			for i := range run.Len() {
				rows[from+i] = append(rows[from+i], logits[i*stride:][:vocab.Len()]...)
			}
		}
	}
	return rows
}

// fillPages sets every byte of a model's cache.
func fillPages(t testing.TB, m *Model, value byte) {
	t.Helper()
	whole := bytes.Repeat([]byte{value}, m.spec.WholePageBytes())
	for page := range int32(m.spec.Pages) {
		if err := m.ImportPage(page, 0, whole); err != nil {
			t.Fatal(err)
		}
	}
}
