package cpu

import (
	"github.com/lockstep/lockstep/internal/arch"
	"github.com/lockstep/lockstep/internal/layout"
)

// PageTokens is the number of positions in a page: one for each lane.
const PageTokens = arch.PageTokens

// MaxHeadDim is the largest head that attention takes.
const MaxHeadDim = arch.MaxHeadDim

// cache is a device.Cache. It holds keys and values in the order in which pages are stored:
// [page][layer][head]{keys, values}. As float16, keys are [dim][position] and values are [position][dim].
// As int8, both start with a float32 scale for each position. Keys then are [dim/2][position][2], and values are
// [dim/16][position/2][16][2], so both are made of strips.
type cache struct {
	layers, heads int
	dim           int // dim includes the padding.
	// data has a float16 or a pair of int8 in each element. The sizes and offsets below count its elements.
	data                        []uint16
	pageSize, headSize, keySize int
	// keyStrips and valueStrips say where each strip lies in a head. They are nil for float16.
	keyStrips, valueStrips []int
}

// scalesSize is the number of a cache's elements that a page's scales take.
const scalesSize = 2 * PageTokens

func (a *Arena) cache(format arch.KVFormat, pages, layers, heads, headDim int) *cache {
	bytes := format.PageBytes(layers, heads, headDim)
	c := &cache{
		layers: layers, heads: heads, dim: Padded(headDim), data: cast[uint16](a.take(int64(pages) * bytes)),
		pageSize: int(bytes / 2), headSize: format.HeadBytes(headDim) / 2, keySize: format.KeyBytes(headDim) / 2,
	}
	for strip := range c.dim / lanes {
		if format.QuantizesKeys() {
			c.keyStrips = append(c.keyStrips, scalesSize+strip*stripSize)
		}
		if format.QuantizesValues() {
			c.valueStrips = append(c.valueStrips, c.keySize+scalesSize+strip*stripSize)
		}
	}
	return c
}

func (c *cache) hasInt8Keys() bool   { return c.keyStrips != nil }
func (c *cache) hasInt8Values() bool { return c.valueStrips != nil }

// offset is where a head's keys start in data. Its values follow them.
func (c *cache) offset(page int32, layer, head int) int {
	return int(page)*c.pageSize + (layer*c.heads+head)*c.headSize
}

// slot is where one head of one token is cached.
type slot struct {
	page                  int32
	layer, head, position int
}

// store rounds a padded key and value, and caches them.
func (c *cache) store(s *scratch, at slot, key, value []float32) {
	head, lane := c.data[c.offset(at.page, at.layer, at.head):][:c.headSize], at.position%PageTokens
	keys, values := head[:c.keySize], head[c.keySize:]
	if c.hasInt8Keys() {
		s.int8.storeKey(keys, lane, key[:c.dim])
	} else {
		halves := s.halves[:c.dim]
		active.narrow(halves, key[:c.dim])
		for i, h := range halves {
			keys[i*PageTokens+lane] = h
		}
	}
	if c.hasInt8Values() {
		s.int8.storeValue(values, lane, value[:c.dim])
	} else {
		active.narrow(values[lane*c.dim:][:c.dim], value[:c.dim])
	}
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
