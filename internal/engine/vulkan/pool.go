//go:build vulkan

package vulkan

import (
	"fmt"
	"slices"

	"github.com/lockstep/lockstep/internal/engine/vulkan/internal/vk"
	"github.com/lockstep/lockstep/internal/host"
)

// place says whose memory something is in.
type place int

const (
	onDevice place = iota
	onHost
)

// alignment suits any load of a kernel, and starts a matrix's lines on those of a GPU's cache.
const alignment = 256

// pool hands out memory that is freed together. A device allows only a few thousand allocations,
// so small pieces share one.
type pool struct {
	queue *queue
	// chunkBytes is the size of a shared allocation, by place. A piece of more than an eighth of that gets its own.
	chunkBytes [2]int64
	// spare is what is left of the newest shared allocation, by place.
	spare       [2]vk.Span
	allocations []*vk.Allocation
}

func newPool(q *queue, deviceChunkBytes int64) *pool {
	return &pool{queue: q, chunkBytes: [2]int64{onDevice: deviceChunkBytes, onHost: 4 << 20}}
}

func (p *pool) isLarge(size int64, at place) bool { return size > p.chunkBytes[at]/8 }

// take fails the queue if there is no memory, and then returns a span that has nothing but its size.
func (p *pool) take(size int64, at place) vk.Span {
	if p.isLarge(size, at) {
		return p.allocate(size, at)
	}
	padded := (size + alignment - 1) / alignment * alignment
	if p.spare[at].Size < padded {
		p.spare[at] = p.allocate(p.chunkBytes[at], at)
	}
	spare := p.spare[at]
	p.spare[at] = spare.Slice(padded, spare.Size-padded)
	return spare.Slice(0, size)
}

func (p *pool) allocate(size int64, at place) vk.Span {
	if limit := p.queue.dev.MaxAllocation; size > limit {
		p.queue.fail(fmt.Errorf("its driver allows %s in one piece, and %s is needed: use --quantization, more tensor-parallel ranks "+
			"or a lower --max-num-batched-tokens", host.Size(limit), host.Size(size)))
	}
	if p.queue.err == nil {
		a, err := p.queue.dev.Allocate(size, at == onHost)
		if err == nil {
			p.allocations = append(p.allocations, a)
			return a.Span
		}
		p.queue.fail(err)
	}
	if at == onHost {
		return vk.Span{Size: size, Host: make([]byte, size)}
	}
	return vk.Span{Size: size}
}

// giveBack frees a piece that has an allocation of its own, once the device has finished with it.
func (p *pool) giveBack(piece vk.Span, at place) {
	i := slices.IndexFunc(p.allocations, func(a *vk.Allocation) bool { return a.Address == piece.Address })
	if p.isLarge(piece.Size, at) && i >= 0 && p.queue.drain() == nil {
		p.queue.dev.Free(p.allocations[i])
		p.allocations = slices.Delete(p.allocations, i, i+1)
	}
}

func (p *pool) close() {
	// A failure has been reported by the call that met it, or concerns work that nobody waits for.
	_ = p.queue.drain()
	for _, a := range p.allocations {
		p.queue.dev.Free(a)
	}
	p.allocations = nil
}

const (
	listChunkBytes = 1 << 20
	// With more chunks than this in use, the next operation waits for the device so that they can be used again.
	maxListChunks = 16
)

// lists carries the small arrays that kernels read, such as token ids and page tables, to the device's own memory.
type lists struct {
	pool   *pool
	chunks []listChunk
	// current is the chunk that is being filled.
	current int
}

type listChunk struct {
	host, device vk.Span
	used, copied int64
}

func (l *lists) isCrowded() bool { return l.current >= maxListChunks }

func (l *lists) reset() {
	for i := range l.chunks {
		l.chunks[i].used = 0
		l.chunks[i].copied = 0
	}
	l.current = 0
}

// stage returns where a copy of the values will be on the device. It lasts until the end of the operation.
func stage[T any](q *queue, values []T) vk.Span {
	l, data := &q.lists, bytesOf(values)
	size := int64(len(data))
	for l.current < len(l.chunks) && l.chunks[l.current].used+size > l.chunks[l.current].host.Size {
		l.current++
	}
	if l.current == len(l.chunks) {
		chunkBytes := (size/listChunkBytes + 1) * listChunkBytes
		l.chunks = append(l.chunks, listChunk{host: l.pool.take(chunkBytes, onHost), device: l.pool.take(chunkBytes, onDevice)})
	}
	c := &l.chunks[l.current]
	copy(c.host.Host[c.used:], data)
	staged := c.device.Slice(c.used, size)
	c.used += (size + 15) &^ 15
	return staged
}

// recordCopies records the copies of all that was staged since the last call, and returns their size.
func (l *lists) recordCopies(commands vk.Commands) (bytes int64) {
	for i := range l.chunks {
		if c := &l.chunks[i]; c.used > c.copied {
			commands.Copy(c.device.Slice(c.copied, c.used-c.copied), c.host.Slice(c.copied, c.used-c.copied))
			bytes += c.used - c.copied
			c.copied = c.used
		}
	}
	return bytes
}

// keep puts values that never change on the device, for as long as the pool lasts.
func keep[T any](p *pool, values []T) uint64 {
	staged := stage(p.queue, values)
	kept := p.take(staged.Size, onDevice)
	p.queue.copy(transfer{kept, staged})
	return kept.Address
}
