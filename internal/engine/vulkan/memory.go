//go:build vulkan

package vulkan

import (
	"github.com/lockstep/lockstep/internal/arch"
	"github.com/lockstep/lockstep/internal/engine/device"
	"github.com/lockstep/lockstep/internal/engine/vulkan/internal/vk"
	"github.com/lockstep/lockstep/internal/layout"
)

// memory is a device.Memory.
type memory struct {
	// Weights and pages are in fixed, and buffers, which may grow, in growing.
	fixed, growing *pool
	kernels        *kernels
	bridge         *bridge
	// codebooks has the address of each type's codebook, once a matrix has needed it.
	codebooks map[arch.DType]uint64
}

func (m *memory) Buffer() device.Buffer { return &buffer{pool: m.growing} }

func (m *memory) Close() {
	m.fixed.close()
	m.growing.close()
}

// buffer is a device.Buffer.
type buffer struct {
	pool *pool
	span vk.Span
	// shadow is host memory of the same size, for Read and Write. It is made when one of them first needs it.
	shadow vk.Span
	// shadowBatch is the last batch that copies from the shadow.
	shadowBatch uint64
}

func (b *buffer) Reserve(values int) {
	if size := 4 * int64(values); size > b.span.Size {
		size = max(size, min(b.span.Size+b.span.Size/2, b.pool.queue.dev.MaxAllocation))
		b.pool.giveBack(b.span, onDevice)
		b.pool.giveBack(b.shadow, onHost)
		*b = buffer{pool: b.pool, span: b.pool.take(size, onDevice)}
	}
}

// words makes room for so many values of four bytes, and returns their address.
func (b *buffer) words(count int) uint64 {
	b.Reserve(count)
	return b.span.Address
}

func (b *buffer) tensor(rows, width int) device.Tensor {
	b.Reserve(rows * width)
	return device.NewTensor(b, rows, width)
}

func spanOf(t device.Tensor) vk.Span {
	if t.Len() == 0 {
		return vk.Span{}
	}
	return t.Buffer.(*buffer).span.Slice(4*int64(t.Offset), 4*int64(t.Len()))
}

// addressOf is zero for a tensor without values, which kernels take as absent.
func addressOf(t device.Tensor) uint64 { return spanOf(t).Address }

func shadowOf(t device.Tensor) vk.Span {
	b := t.Buffer.(*buffer)
	if b.shadow.Size == 0 {
		b.shadow = b.pool.take(b.span.Size, onHost)
	}
	return b.shadow.Slice(4*int64(t.Offset), 4*int64(t.Len()))
}

const bridgeBytes = 16 << 20

// bridge moves weights and pages between Go's memory and the device's, and waits for them.
type bridge struct {
	queue *queue
	host  vk.Span
}

// run is some of Go's memory and its place on the device.
type run struct {
	data   []byte
	device vk.Span
}

// move copies the runs to the device, or from it, as many at a time as the bridge holds.
func (b *bridge) move(runs []run, toDevice bool) error {
	for len(runs) > 0 {
		var crossing []run
		var transfers []transfer
		for used := int64(0); len(runs) > 0 && used < b.host.Size; {
			next := &runs[0]
			size := min(next.device.Size, b.host.Size-used)
			staged, there := b.host.Slice(used, size), next.device.Slice(0, size)
			if toDevice {
				copy(staged.Host, next.data)
				transfers = append(transfers, transfer{there, staged})
			} else {
				crossing = append(crossing, run{next.data[:size], staged})
				transfers = append(transfers, transfer{staged, there})
			}
			used += size
			*next = run{next.data[size:], next.device.Slice(size, next.device.Size-size)}
			if next.device.Size == 0 {
				runs = runs[1:]
			}
		}
		b.queue.copy(transfers...)
		if err := b.queue.drain(); err != nil {
			return err
		}
		for _, arrived := range crossing {
			copy(arrived.data, arrived.device.Host)
		}
	}
	return nil
}

// cache is a device.Cache. Each layer has memory of its own, because one allocation may hold as little as a gigabyte.
// Within a layer, a page is laid out as it is stored.
type cache struct {
	bridge  *bridge
	kernels *cacheKernels
	layers  []vk.Span
	// dim includes the padding, and pageBytes is for one layer.
	heads, dim int
	pageBytes  int64
}

func (m *memory) Cache(format arch.KVFormat, pages, layers, heads, headDim int) device.Cache {
	c := &cache{
		bridge: m.bridge, kernels: m.kernels.forFormat(format),
		heads: heads, dim: arch.Padded(headDim), pageBytes: int64(heads * format.HeadBytes(headDim)),
	}
	for range layers {
		c.layers = append(c.layers, m.fixed.take(int64(pages)*c.pageBytes, onDevice))
	}
	return c
}

func (c *cache) page(layer int, page int32) vk.Span {
	return c.layers[layer].Slice(int64(page)*c.pageBytes, c.pageBytes)
}

func (c *cache) Export(dst []byte, page int32) ([]byte, error) {
	start := len(dst)
	dst = append(dst, make([]byte, len(c.layers)*int(c.pageBytes))...)
	runs := make([]run, len(c.layers))
	for layer := range runs {
		runs[layer] = run{dst[start+layer*int(c.pageBytes):], c.page(layer, page)}
	}
	return dst, c.bridge.move(runs, false)
}

func (c *cache) Import(page int32, data []byte, layers []layout.Span) error {
	runs := make([]run, len(layers))
	for layer, part := range layers {
		runs[layer] = run{data[part.From:part.To], c.page(layer, page)}
	}
	return c.bridge.move(runs, true)
}

// cacheArguments is Cache in cache.glsl.
type cacheArguments struct {
	start      uint64
	heads, dim uint32
}

func (c *cache) arguments(layer int) cacheArguments {
	return cacheArguments{c.layers[layer].Address, uint32(c.heads), uint32(c.dim)}
}
