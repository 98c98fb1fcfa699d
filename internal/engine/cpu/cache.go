package cpu

import (
	"github.com/lockstep/lockstep/internal/arch"
	"github.com/lockstep/lockstep/internal/layout"
)

// PageTokens is the number of positions in a page: one for each lane.
const PageTokens = arch.PageTokens

// MaxHeadDim is the largest head that attention takes.
const MaxHeadDim = arch.MaxHeadDim

// cache is a device.Cache. It holds keys and values as float16, in the order in which pages are stored:
// [page][layer][head]{keys [dim][position], values [position][dim]}.
type cache struct {
	layers, heads int
	dim           int // dim includes the padding.
	pageValues    int
	data          []uint16
}

func (a *Arena) cache(pages, layers, heads, headDim int) *cache {
	size := arch.PageBytes(layers, heads, headDim)
	return &cache{
		layers: layers, heads: heads, dim: Padded(headDim),
		pageValues: int(size / 2), data: cast[uint16](a.take(int64(pages) * size)),
	}
}

// offset is where a head's keys start in data. Its values follow them.
func (c *cache) offset(page int32, layer, head int) int {
	return int(page)*c.pageValues + (layer*c.heads+head)*2*PageTokens*c.dim
}

// slot is where one head of one token is cached.
type slot struct {
	page                  int32
	layer, head, position int
}

// store rounds a padded key and value to float16 and caches them.
func (c *cache) store(s *scratch, at slot, key, value []float32) {
	size, lane := PageTokens*c.dim, at.position%PageTokens
	head := c.data[c.offset(at.page, at.layer, at.head):][:2*size]
	halves := s.halves[:c.dim]
	active.narrow(halves, key[:c.dim])
	for i, h := range halves {
		head[i*PageTokens+lane] = h
	}
	active.narrow(head[size+lane*c.dim:][:c.dim], value[:c.dim])
}

// bytes is the memory of a run of a page's layers.
func (c *cache) bytes(page int32, from, to int) []byte {
	return cast[byte](c.data[c.offset(page, from, 0):c.offset(page, to, 0)])
}

func (c *cache) Export(dst []byte, page int32) ([]byte, error) {
	return append(dst, c.bytes(page, 0, c.layers)...), nil
}

func (c *cache) Import(page int32, data []byte, layers []layout.Span) error {
	for layer, run := range layers {
		copy(c.bytes(page, layer, layer+1), data[run.From:run.To])
	}
	return nil
}
