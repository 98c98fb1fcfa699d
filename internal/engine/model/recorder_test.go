package model

import (
	"fmt"
	"math"
	"slices"
	"testing"

	"github.com/lockstep/lockstep/internal/arch"
	"github.com/lockstep/lockstep/internal/engine/cpu"
	"github.com/lockstep/lockstep/internal/engine/device"
	"github.com/lockstep/lockstep/internal/layout"
)

// recorder treats the CPU as a GPU's back end treats its device: it runs nothing until a Read, and the host sees only
// copies of its memory. A model that relied on more than package device promises would get other bits from it.
type recorder struct {
	device.Device
	queue []func()
	reads int
}

func (r *recorder) record(operation func()) { r.queue = append(r.queue, operation) }

func (r *recorder) flush() {
	for _, operation := range r.queue {
		operation()
	}
	r.queue = nil
}

func (r *recorder) Read(t device.Tensor) ([]float32, error) {
	r.reads++
	r.flush()
	values, err := r.Device.Read(inner(t))
	return slices.Clone(values), err
}

func (r *recorder) Write(t device.Tensor) []float32 {
	staging := slices.Repeat([]float32{float32(math.NaN())}, t.Len())
	r.record(func() { copy(r.Device.Write(inner(t)), staging) })
	return staging
}

func (r *recorder) Allocate(bytes int64) (device.Memory, error) {
	memory, err := r.Device.Allocate(bytes)
	return recordedMemory{memory, r}, err
}

type recordedMemory struct {
	device.Memory
	recorder *recorder
}

func (m recordedMemory) Buffer() device.Buffer { return recordedBuffer{m.Memory.Buffer(), m.recorder} }

type recordedBuffer struct {
	inner    device.Buffer
	recorder *recorder
}

// Reserve spoils the values, so that a tensor that is used after its scratch has handed the buffer out again shows.
func (b recordedBuffer) Reserve(values int) {
	b.recorder.record(func() {
		b.inner.Reserve(values)
		spoiled := b.recorder.Device.Write(device.NewTensor(b.inner, values, 1))
		for i := range spoiled {
			spoiled[i] = float32(math.NaN())
		}
	})
}

func inner(t device.Tensor) device.Tensor {
	if t.Buffer != nil {
		t.Buffer = t.Buffer.(recordedBuffer).inner
	}
	return t
}

func innerList(tensors []device.Tensor) (list []device.Tensor) {
	for _, t := range tensors {
		list = append(list, inner(t))
	}
	return list
}

func innerNorm(n *device.Norm) *device.Norm {
	if n == nil {
		return nil
	}
	return &device.Norm{Size: n.Size, Epsilon: n.Epsilon, Weight: inner(n.Weight), Bias: inner(n.Bias)}
}

// futureInput gets its input when the operation that makes it runs.
type futureInput struct {
	rows  int
	input device.Input
}

func (f *futureInput) Rows() int { return f.rows }

func (r *recorder) recordInput(rows int, operation func() device.Input) device.Input {
	future := &futureInput{rows: rows}
	r.record(func() { future.input = operation() })
	return future
}

func (r *recorder) Embed(dst device.Tensor, table device.Matrix, ids []int32) {
	ids = slices.Clone(ids)
	r.record(func() { r.Device.Embed(inner(dst), table, ids) })
}

func (r *recorder) AddEmbedding(x device.Tensor, table device.Matrix, ids []int32) {
	ids = slices.Clone(ids)
	r.record(func() { r.Device.AddEmbedding(inner(x), table, ids) })
}

func (r *recorder) Copy(dst, src device.Tensor) {
	r.record(func() { r.Device.Copy(inner(dst), inner(src)) })
}

func (r *recorder) Gather(dst, src device.Tensor, rows []int32) {
	rows = slices.Clone(rows)
	r.record(func() { r.Device.Gather(inner(dst), inner(src), rows) })
}

func (r *recorder) Normalize(dst, x device.Tensor, norm *device.Norm) {
	r.record(func() { r.Device.Normalize(inner(dst), inner(x), innerNorm(norm)) })
}

func (r *recorder) AddSum(x device.Tensor, parts []device.Tensor, tree *device.Tree, bias device.Tensor) {
	parts = innerList(parts)
	r.record(func() { r.Device.AddSum(inner(x), parts, tree, inner(bias)) })
}

func (r *recorder) Clear(x device.Tensor) { r.record(func() { r.Device.Clear(inner(x)) }) }

func (r *recorder) Add(x, y device.Tensor) { r.record(func() { r.Device.Add(inner(x), inner(y)) }) }

func (r *recorder) Scale(x device.Tensor, factor float32) {
	r.record(func() { r.Device.Scale(inner(x), factor) })
}

func (r *recorder) Cap(x device.Tensor, limit float32) {
	r.record(func() { r.Device.Cap(inner(x), limit) })
}

func (r *recorder) GeGLU(x, y device.Tensor) { r.record(func() { r.Device.GeGLU(inner(x), inner(y)) }) }

func (r *recorder) Prepare(x device.Tensor, norm *device.Norm, w device.Weights) device.Input {
	return r.recordInput(x.Rows(), func() device.Input { return r.Device.Prepare(inner(x), innerNorm(norm), w) })
}

func (r *recorder) Concatenate(parts []device.Tensor, w device.Weights) device.Input {
	parts = innerList(parts)
	return r.recordInput(parts[0].Rows(), func() device.Input { return r.Device.Concatenate(parts, w) })
}

func (r *recorder) Multiply(dst device.Tensor, w device.Weights, in device.Input) {
	r.record(func() { r.Device.Multiply(inner(dst), w, in.(*futureInput).input) })
}

func innerMLP(m device.MLP) device.MLP {
	m.Biases, m.DownBias = [2]device.Tensor(innerList(m.Biases[:])), inner(m.DownBias)
	return m
}

func (r *recorder) Activate(in device.Input, mlp *device.MLP) device.Input {
	m := innerMLP(*mlp)
	return r.recordInput(in.Rows(), func() device.Input { return r.Device.Activate(in.(*futureInput).input, &m) })
}

func (r *recorder) MixExperts(dst, x device.Tensor, norm *device.Norm, described *device.Experts) {
	e := *described
	e.RouterNorm, e.RouterBias, e.Scales, e.MLPs = innerNorm(e.RouterNorm), inner(e.RouterBias), inner(e.Scales), nil
	for _, m := range described.MLPs {
		e.MLPs = append(e.MLPs, innerMLP(m))
	}
	r.record(func() { r.Device.MixExperts(inner(dst), inner(x), innerNorm(norm), &e) })
}

func (r *recorder) Angles(dst device.Tensor, rope *device.Rope, positions []int32) {
	positions = slices.Clone(positions)
	r.record(func() { r.Device.Angles(inner(dst), rope, positions) })
}

func (r *recorder) RotateAndCache(x device.Tensor, heads *device.Heads, angles device.Tensor, slots []device.Slot) {
	h := *heads
	h.Bias = inner(h.Bias)
	h.QueryNorm = innerNorm(h.QueryNorm)
	h.KeyNorm = innerNorm(h.KeyNorm)
	slots = slices.Clone(slots)
	r.record(func() { r.Device.RotateAndCache(inner(x), &h, inner(angles), slots) })
}

func (r *recorder) Attend(dst, queries device.Tensor, described *device.Attention, runs []device.Run) {
	a := *described
	a.Sinks = inner(a.Sinks)
	runs = slices.Clone(runs)
	for i := range runs {
		runs[i].Pages = slices.Clone(runs[i].Pages)
	}
	r.record(func() { r.Device.Attend(inner(dst), inner(queries), &a, runs) })
}

func (r *recorder) Recur(dst, x device.Tensor, described *device.Recurrence, runs []device.StateRun) {
	d := *described
	d.Taps, d.Rate, d.Bias, d.Norm = inner(d.Taps), inner(d.Rate), inner(d.Bias), innerNorm(d.Norm)
	runs = slices.Clone(runs)
	for i := range runs {
		runs[i].Saves = slices.Clone(runs[i].Saves)
	}
	r.record(func() { r.Device.Recur(inner(dst), inner(x), &d, runs) })
}

func (r *recorder) AttendToAll(dst, heads device.Tensor, a *device.FullAttention, runs []device.Run) {
	full := *a
	full.Bias = inner(full.Bias)
	runs = slices.Clone(runs)
	r.record(func() { r.Device.AttendToAll(inner(dst), inner(heads), &full, runs) })
}

func loadRecorded(t *testing.T, spec arch.Spec) (*Model, *recorder) {
	t.Helper()
	pool := cpu.NewPool(1)
	t.Cleanup(pool.Close)
	dev := &recorder{Device: cpu.NewDevice(pool)}
	m, err := Load(t.Context(), spec, seeded{spec.Config}, dev, pool)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(m.Close)
	return m, dev
}

func TestADeviceThatRecordsItsOperationsGivesTheSameBits(t *testing.T) {
	layouts := []layout.Layout{
		layout.Single(), {Stages: 1, Tensor: 3, Sequence: 1}, {Stages: 3, Tensor: 1, Sequence: 1}, {Stages: 2, Tensor: 2, Sequence: 2},
	}
	for name, config := range configs() {
		w := newWorkload(t, config, "", 1, 37, 70)
		for i, l := range layouts {
			if l.Check(config.Shape()) != nil {
				continue
			}
			t.Run(fmt.Sprintf("%s/%s", name, l), func(t *testing.T) {
				spec := w.spec
				spec.Layout = l
				c := &cluster{t: t, spec: spec}
				for spec.Rank = range l.Ranks() {
					m, _ := loadRecorded(t, spec)
					c.ranks = append(c.ranks, m)
				}
				w.replay(t, c, uint64(i))
			})
		}
	}
}

func TestALoneRankWaitsForItsDeviceOnlyForLogits(t *testing.T) {
	for name, config := range configs() {
		m, dev := loadRecorded(t, arch.Spec{Config: config, Layout: layout.Single(), Pages: 2, States: 1})
		batch := &Batch{Chunks: []Chunk{{Tokens: randomTokens(config, 0, 20), Pages: pageRun(0, 20), Logits: 2}}}
		if err := m.Forward(alone{}, batch); err != nil {
			t.Fatal(err)
		}
		if _, _, err := m.Logits(alone{}, first(2)); err != nil {
			t.Fatal(err)
		}
		if dev.reads != 1 {
			t.Errorf("%s: a step and its logits read from the device %d times, want once", name, dev.reads)
		}
	}
}
