//go:build vulkan

// Package vulkan runs a model on a GPU, with the CPU's bits. Its kernels are the GLSL files in shaders, and the Go
// kernels of package cpu are their specification.
//
// An operation only records commands. They are submitted a few layers at a time, and the host waits only in Read.
package vulkan

import (
	"fmt"
	"strings"
	"sync"

	"github.com/lockstep/lockstep/internal/arch"
	"github.com/lockstep/lockstep/internal/engine/device"
	"github.com/lockstep/lockstep/internal/engine/vulkan/internal/vk"
	"github.com/lockstep/lockstep/internal/fault"
	"github.com/lockstep/lockstep/internal/host"
)

// Arithmetic says how kernels add and multiply floats.
type Arithmetic string

const (
	// Native uses the device's float32 operations, which may flush subnormals or split a fused multiply-add.
	Native Arithmetic = "native"
	// Emulated computes each in float64, and rounds it by hand.
	Emulated Arithmetic = "emulated"
)

// Adapter is a device that has not been opened.
type Adapter struct{ physical *vk.Physical }

// Adapters lists the devices. Their numbers are their places in the list.
var Adapters = sync.OnceValues(func() (adapters []Adapter, err error) {
	instance, err := vk.NewInstance()
	if err != nil {
		return nil, err
	}
	all, err := instance.Devices()
	for _, physical := range all {
		adapters = append(adapters, Adapter{physical})
	}
	return adapters, err
})

// Describe reads what the driver says of the device now.
func (a Adapter) Describe() device.Description {
	p := a.physical
	d := device.Description{
		Model: p.Name, Driver: p.Driver, UUID: p.UUID, LargestPiece: p.MaxAllocation,
		IsSoftware: p.Kind == vk.Software, IsIntegrated: p.Kind == vk.Integrated,
	}
	if len(p.Lacks) > 0 {
		d.Problem = "it lacks " + strings.Join(p.Lacks, ", ")
		return d
	}
	d.TotalBytes, d.FreeBytes = p.Memory()
	// Such a device's memory is the host's, of which its driver may promise more than there is.
	if d.IsSoftware || d.IsIntegrated {
		d.FreeBytes = min(d.FreeBytes, host.FreeBytes())
	}
	return d
}

// Options choose between kernels that should all give the same bits.
type Options struct {
	Arithmetic Arithmetic
	// Cooperative uses int8 cooperative matrices for many tokens.
	Cooperative bool
}

func (o Options) String() string {
	if o.Cooperative {
		return string(o.Arithmetic) + " operations and cooperative matrices"
	}
	return string(o.Arithmetic) + " operations"
}

// Candidates lists the options that the device can run, fastest first. Only a self-test can tell which are exact.
func (a Adapter) Candidates() (candidates []Options) {
	for _, arithmetic := range []Arithmetic{Native, Emulated} {
		if arithmetic == Emulated && !a.physical.HasFloat64 {
			break
		}
		if a.physical.Cooperative != (vk.Shape{}) {
			candidates = append(candidates, Options{arithmetic, true})
		}
		candidates = append(candidates, Options{arithmetic, false})
	}
	return candidates
}

// Device is a device.Queued. Each group of operations is a type of its own, and they share one queue.
type Device struct {
	*rowOperations
	*elementOperations
	*products
	*mixture
	*attention
	*recurrence
	*fullAttention
	*speculatorOperations

	adapter Adapter
	queue   *queue
	kernels *kernels
	// own holds the memory that operations need between their kernels.
	own    *pool
	bridge *bridge
}

var _ device.Queued = (*Device)(nil)

const (
	// These bound the multiply-adds of one submission to a few milliseconds on a large GPU, and to under a second on a small one.
	hardwareWorkLimit = 1 << 35
	softwareWorkLimit = 1 << 28
	bufferChunkBytes  = 4 << 20
)

// Open compiles the kernels that do not depend on a type of weights. The adapter must have no Problem.
func (a Adapter) Open(options Options) (*Device, error) {
	dev, err := a.physical.Open()
	if err != nil {
		return nil, fmt.Errorf("%s: %w", a.physical.Name, err)
	}
	q := &queue{dev: dev, workLimit: hardwareWorkLimit}
	if dev.Kind == vk.Software {
		q.workLimit = softwareWorkLimit
	}
	own := newPool(q, bufferChunkBytes)
	q.open(own)
	var shape vk.Shape
	if options.Cooperative {
		shape = dev.Cooperative
	}
	k, scratch := newKernels(q, options.Arithmetic, shape), buffer{pool: own}
	dense := &products{queue: q, kernels: k, prepared: newInput(own), activated: newInput(own), projected: scratch}
	d := &Device{
		rowOperations:     &rowOperations{queue: q, kernels: k},
		elementOperations: &elementOperations{kernels: k},
		products:          dense,
		mixture: &mixture{
			products: dense, scores: scratch, choices: scratch, picks: scratch, tiles: scratch, results: scratch,
			sharedChoices: scratch, sharedResults: scratch,
		},
		recurrence:           &recurrence{queue: q, kernels: k, prepared: scratch, drafted: scratch},
		attention:            &attention{queue: q, kernels: k, partials: scratch},
		fullAttention:        &fullAttention{queue: q, kernels: k},
		speculatorOperations: &speculatorOperations{queue: q, kernels: k, best: scratch},
		adapter:              a, queue: q, kernels: k, own: own, bridge: &bridge{q, own.take(bridgeBytes, onHost)},
	}
	if err := q.err; err != nil {
		d.Close()
		return nil, err
	}
	return d, nil
}

// Close must come after that of all memory that was allocated.
func (d *Device) Close() {
	d.own.close()
	d.kernels.close()
	d.queue.close()
	d.queue.dev.Close()
}

// Allocate checks the size against the driver's budget, because some drivers grant any amount and fail later.
func (d *Device) Allocate(bytes int64) (device.Memory, error) {
	if d.queue.err != nil {
		return nil, d.queue.err
	}
	if described := d.adapter.Describe(); bytes > described.FreeBytes {
		return nil, fmt.Errorf("%w on %s: the weights and pages need %s, and %s is free",
			device.ErrNoMemory, described.Model, host.Size(bytes), host.Size(described.FreeBytes))
	}
	// A chunk's end may be wasted, so chunks are small beside the whole.
	chunkBytes := min(max(bytes/32, bufferChunkBytes), 256<<20) / alignment * alignment
	return &memory{codebooks: map[arch.DType]uint64{}, fixed: newPool(d.queue, chunkBytes), growing: newPool(d.queue, bufferChunkBytes), kernels: d.kernels, bridge: d.bridge}, nil
}

// Read implements device.Device.
func (d *Device) Read(t device.Tensor) ([]float32, error) { return read(d.queue, t) }

func read(q *queue, t device.Tensor) ([]float32, error) {
	if t.Len() == 0 {
		return nil, q.drain()
	}
	shadow := shadowOf(t)
	q.copy(transfer{shadow, spanOf(t)})
	return valuesOf[float32](shadow.Host), q.drain()
}

// Write implements device.Device. The copy is recorded by the next call, when the caller has filled the memory.
func (d *Device) Write(t device.Tensor) []float32 {
	if t.Len() == 0 {
		return nil
	}
	q, b := d.queue, t.Buffer.(*buffer)
	if b.shadowBatch > q.finished {
		// An earlier write has not left the shadow yet. Those that the caller is still filling must stay unrecorded.
		unfilled := q.writes
		q.writes = nil
		_ = q.drain()
		q.writes = unfilled
	}
	shadow := shadowOf(t)
	q.writes = append(q.writes, write{transfer{spanOf(t), shadow}, b})
	return valuesOf[float32](shadow.Host)
}

// Watch implements device.Queued.
func (d *Device) Watch(w device.Watcher) { d.queue.progress.watcher = w }

// Mark implements device.Queued.
func (d *Device) Mark(layer int, phase fault.Phase) { d.queue.progress.mark(layer, phase) }

// Counts implements device.Queued.
func (d *Device) Counts() device.Counts { return d.queue.counts }

// Err implements device.Queued.
func (d *Device) Err() error { return d.queue.err }

// Hang implements device.Queued. What follows really waits on the device, for a timeline that nobody raises.
func (d *Device) Hang() (release func()) {
	q := d.queue
	q.submit()
	q.gateValue++
	value := q.gateValue
	return func() { _ = q.dev.Raise(q.gate, value) }
}

// Lose implements device.Queued.
func (d *Device) Lose() { d.queue.fail(vk.DeviceLost) }
