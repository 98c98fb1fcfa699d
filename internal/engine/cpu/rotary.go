package cpu

import "github.com/lockstep/lockstep/internal/engine/device"

// sincosValues is about how many values a vector kernel passes over in the time that Sincos takes for one.
const sincosValues = 16

// rotary implements the operations of device.AttentionOperations that come before Attend.
type rotary struct {
	threads   []*scratch
	angles    *rowLoop[angleTable]
	rotations *rowLoop[rotation]
}

func newRotary(pool *Pool, threads []*scratch) *rotary {
	return &rotary{
		threads:   threads,
		angles:    newRowLoop(pool, (*angleTable).fill),
		rotations: newRowLoop(pool, (*rotation).apply),
	}
}

func (r *rotary) Angles(dst device.Tensor, rope *device.Rope, positions []int32) {
	r.angles.run(angleTable{dst: rowsOf(dst), rope: rope, positions: positions}, dst.Rows(), dst.Width()*sincosValues)
}

type angleTable struct {
	dst       rows
	rope      *device.Rope
	positions []int32
}

func (t *angleTable) fill(row, _ int) { FillAngles(t.dst.row(row), t.rope, t.positions[row]) }

// FillAngles sets angles to the cosines, and then the sines, by which RoPE turns a head at a position.
func FillAngles(angles []float32, rope *device.Rope, position int32) {
	cos, sin := angles[:len(angles)/2], angles[len(angles)/2:]
	for i, frequency := range rope.Frequencies {
		sin[i], cos[i] = Sincos(float32(position) * frequency)
	}
	if rope.Magnitude != 0 {
		Scale(angles, rope.Magnitude)
	}
}

func (r *rotary) RotateAndCache(x device.Tensor, heads *device.Heads, angles device.Tensor, slots []device.Slot) {
	r.rotations.run(rotation{
		x: rowsOf(x), angles: rowsOf(angles), slots: slots, heads: heads, cache: heads.Cache.(*cache), threads: r.threads,
		bias: valuesOf(heads.Bias), queryNorm: normOf(heads.QueryNorm), keyNorm: normOf(heads.KeyNorm),
	}, x.Rows(), x.Width())
}

type rotation struct {
	x, angles          rows
	slots              []device.Slot
	heads              *device.Heads
	cache              *cache
	threads            []*scratch
	bias               []float32
	queryNorm, keyNorm Norm
}

func (r *rotation) apply(row, thread int) {
	x, token, dim := r.x.row(row), r.slots[row], r.cache.dim
	if r.bias != nil {
		Add(x, r.bias)
	}
	queries := x[:r.heads.Queries*dim]
	cached := x[(r.heads.Queries+r.heads.Gates)*dim:]
	keys, values := cached[:r.heads.Keys*dim], cached[r.heads.Keys*dim:]
	angles := r.angles.row(int(token.Row))
	normalizeAndRotate(queries, dim, &r.queryNorm, angles)
	normalizeAndRotate(keys, dim, &r.keyNorm, angles)
	for head := range r.heads.Keys {
		at := slot{page: token.Page, layer: r.heads.Layer, head: head, position: int(token.Position)}
		value := values[head*dim:][:dim]
		if r.heads.NormalizesValues {
			active.scale(value, value, 1/r.keyNorm.deviation(value))
		}
		r.cache.store(r.threads[thread], at, keys[head*dim:], value)
	}
}

// normalizeAndRotate applies to each head the norm, if it has a weight, and then the angles, if there are any.
func normalizeAndRotate(heads []float32, dim int, norm *Norm, angles []float32) {
	for ; len(heads) > 0; heads = heads[dim:] {
		if norm.Weight != nil {
			norm.Apply(heads, heads)
		}
		if len(angles) > 0 {
			Rotate(heads, angles[:len(angles)/2], angles[len(angles)/2:])
		}
	}
}
