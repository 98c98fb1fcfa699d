package arch

import (
	"fmt"
	"slices"
)

// KVFormat says how pages hold keys and values. Its spellings are in frames and in the keys of stored pages, so a
// format whose bytes or arithmetic differ needs a new one.
type KVFormat string

// The formats. What is not int8 is float16.
const (
	Float16KV  KVFormat = ""
	Int8KV     KVFormat = "int8"
	Int8Keys   KVFormat = "int8_keys"
	Int8Values KVFormat = "int8_values"
)

// QuantizedKVFormats lists all formats but the default.
func QuantizedKVFormats() []KVFormat { return []KVFormat{Int8KV, Int8Keys, Int8Values} }

// Check refuses a spelling that is no format's.
func (f KVFormat) Check() error {
	if f == Float16KV || slices.Contains(QuantizedKVFormats(), f) {
		return nil
	}
	return fmt.Errorf("--kv-cache-dtype %q is not supported: use one of %q, or leave it out for float16", f, QuantizedKVFormats())
}

// Name is what the format is called where an empty string would not do.
func (f KVFormat) Name() string {
	if f == Float16KV {
		return "float16"
	}
	return string(f)
}

// QuantizesKeys reports whether keys are int8.
func (f KVFormat) QuantizesKeys() bool { return f == Int8KV || f == Int8Keys }

// QuantizesValues reports whether values are int8.
func (f KVFormat) QuantizesValues() bool { return f == Int8KV || f == Int8Values }

// KeyBytes is the size of one head's keys in a page. Its values follow them.
func (f KVFormat) KeyBytes(headDim int) int { return vectorsBytes(headDim, f.QuantizesKeys()) }

// HeadBytes is the size of one head's part of a page: its keys and its values.
func (f KVFormat) HeadBytes(headDim int) int {
	return f.KeyBytes(headDim) + vectorsBytes(headDim, f.QuantizesValues())
}

// vectorsBytes is the size of one head's keys in a page, or of its values. An int8 vector has a float32 scale.
func vectorsBytes(headDim int, isQuantized bool) int {
	if isQuantized {
		return PageTokens * (4 + Padded(headDim))
	}
	return PageTokens * 2 * Padded(headDim)
}

// PageBytes is the memory that a page of so many layers and heads takes on a device.
func (f KVFormat) PageBytes(layers, heads, headDim int) int64 {
	// An odd number of 4 KiB keeps one head's part of successive pages out of each other's cache sets.
	const unit = 4 << 10
	return int64(ceilDiv(layers*heads*f.HeadBytes(headDim), unit)|1) * unit
}
