package cpu

import (
	"fmt"

	"github.com/lockstep/lockstep/internal/engine/device"
)

// Device is the CPU as a device.Device. It runs each operation at once, on the threads of a pool.
// Each group of operations is a type of its own, which keeps its arguments where the pool's tasks can read them.
type Device struct {
	*rowOperations
	*elementOperations
	*linear
	*mixture
	*rotary
	*attention
	*recurrence
	*fullAttention
	*speculatorOperations
}

var _ device.Device = (*Device)(nil)

// scratch is one thread's memory for products and attention. It is big enough for Go to start it on a page,
// so the arrays that come first start on cache lines.
type scratch struct {
	gate, up        [groupTokens * Block]float32
	queries, scores [maxTileTokens * rowStride]float32
	total, part     [maxTileTokens * (MaxHeadDim + lanes)]float32
	factors         [lanes]float32
	halves          [MaxHeadDim]uint16
	int8            int8KV
	tile            tile
	segment         segment
	// These are allocated apart, so that they start on cache lines too.
	pass     *pass
	expander *expander
}

// NewDevice makes a device that computes on the pool's threads.
func NewDevice(pool *Pool) *Device {
	threads := make([]*scratch, pool.Threads())
	for i := range threads {
		threads[i] = &scratch{pass: new(pass), expander: new(expander)}
	}
	products := newLinear(pool, threads)
	return &Device{
		rowOperations:        newRowOperations(pool),
		elementOperations:    newElementOperations(pool),
		linear:               products,
		mixture:              newMixture(pool, products),
		rotary:               newRotary(pool, threads),
		attention:            newAttention(pool, threads),
		recurrence:           newRecurrence(pool),
		fullAttention:        newFullAttention(pool, threads),
		speculatorOperations: newSpeculatorOperations(pool),
	}
}

// Allocate reserves memory outside the Go heap. It fails if LOCKSTEP_ISA asks for what this CPU cannot run.
func (d *Device) Allocate(bytes int64) (device.Memory, error) {
	if _, err := ISA(); err != nil {
		return nil, err
	}
	arena, err := NewArena(bytes)
	if err != nil {
		return nil, fmt.Errorf("%w: %w", device.ErrNoMemory, err)
	}
	return memory{arena}, nil
}

// Read returns the tensor's own memory.
func (d *Device) Read(t device.Tensor) ([]float32, error) { return valuesOf(t), nil }

// Write returns the tensor's own memory.
func (d *Device) Write(t device.Tensor) []float32 { return valuesOf(t) }
