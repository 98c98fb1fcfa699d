package cpu

import (
	"unsafe"

	"github.com/lockstep/lockstep/internal/arch"
)

// PageTokens is the number of positions in a page: one for each lane.
const PageTokens = arch.PageTokens

// MaxHeadDim is the largest head that attention takes.
const MaxHeadDim = arch.MaxHeadDim

// Cache holds keys and values as float16: [page][layer][head]{keys [dim][position], values [position][dim]}.
type Cache struct {
	heads, dim int // dim is padded
	pageValues int
	data       []uint16
}

// PageBytes is the memory that a page takes from the arena.
func PageBytes(layers, heads, headDim int) int64 {
	// An odd number of 4 KiB keeps one head's part of successive pages out of each other's cache sets.
	const unit = 4 << 10
	return int64(ceilDiv(layers*heads*2*PageTokens*Padded(headDim)*2, unit)|1) * unit
}

// Cache makes a cache.
func (a *Arena) Cache(pages, layers, heads, headDim int) *Cache {
	size := PageBytes(layers, heads, headDim)
	return &Cache{heads: heads, dim: Padded(headDim), pageValues: int(size / 2), data: cast[uint16](a.take(int64(pages) * size))}
}

// offset is where a head's keys start in data. Its values follow them.
func (c *Cache) offset(page int32, layer, head int) int {
	return int(page)*c.pageValues + (layer*c.heads+head)*2*PageTokens*c.dim
}

// Slot is where one head of one token is cached.
type Slot struct {
	Page                  int32
	Layer, Head, Position int
}

// Store rounds a padded key and value to float16 and caches them. It is for a task on the given thread.
func (d *Device) Store(thread int, c *Cache, at Slot, key, value []float32) {
	size, lane := PageTokens*c.dim, at.Position%PageTokens
	head := c.data[c.offset(at.Page, at.Layer, at.Head):][:2*size]
	halves := d.scratch[thread].halves[:c.dim]
	active.narrow(halves, key[:c.dim])
	for i, h := range halves {
		head[i*PageTokens+lane] = h
	}
	active.narrow(head[size+lane*c.dim:][:c.dim], value[:c.dim])
}

// HeadBytes is the size of one head's part of a page.
func HeadBytes(headDim int) int { return 2 * PageTokens * Padded(headDim) * 2 }

// Layer is the memory of one layer of a page, head after head. It is the same bytes on every CPU.
func (c *Cache) Layer(page int32, layer int) []byte {
	values := c.data[c.offset(page, layer, 0):c.offset(page, layer+1, 0)]
	return unsafe.Slice((*byte)(unsafe.Pointer(unsafe.SliceData(values))), 2*len(values))
}
