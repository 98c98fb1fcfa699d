package arch

import (
	"fmt"
	"maps"
	"slices"

	"github.com/lockstep/lockstep/internal/layout"
)

// DType is the type of a stored tensor.
type DType string

// The stored types. Those from Q8_0 to IQ1_M are GGML's blocks, byte for byte.
const (
	F32     DType = "F32"
	F16     DType = "F16"
	BF16    DType = "BF16"
	Q8_0    DType = "Q8_0"
	Q4_0    DType = "Q4_0"
	Q5_0    DType = "Q5_0"
	Q5_1    DType = "Q5_1"
	Q4_K    DType = "Q4_K"
	Q5_K    DType = "Q5_K"
	Q6_K    DType = "Q6_K"
	IQ4_NL  DType = "IQ4_NL"
	IQ4_XS  DType = "IQ4_XS"
	Q2_K    DType = "Q2_K"
	Q3_K    DType = "Q3_K"
	MXFP4   DType = "MXFP4"
	IQ3_S   DType = "IQ3_S"
	IQ3_XXS DType = "IQ3_XXS"
	IQ2_XXS DType = "IQ2_XXS"
	IQ2_XS  DType = "IQ2_XS"
	IQ2_S   DType = "IQ2_S"
	IQ1_S   DType = "IQ1_S"
	IQ1_M   DType = "IQ1_M"
	// F8_E4M3 has blocks of a float32 scale and 32 e4m3fn values. Zeros fill up a row's last block.
	F8_E4M3 DType = "F8_E4M3"
	// INT4_G32 has blocks of a float32 scale and 32 codes of four bits, the first in the lowest bits. The scale's lowest
	// four bits are taken as zeros, and hold a zero point. A weight is (code - zero point)·scale.
	INT4_G32 DType = "INT4_G32"
	// INT4_G128 has the same blocks, with one scale and zero point for each aligned run of Int4Run columns.
	INT4_G128 DType = "INT4_G128"
)

// Int4Run is the number of columns for which INT4_G128 keeps one scale.
const Int4Run = 128

var storedBlocks = map[DType]struct{ weights, bytes int }{
	F32: {1, 4}, F16: {1, 2}, BF16: {1, 2},
	Q8_0: {32, 34}, Q4_0: {32, 18}, Q5_0: {32, 22}, Q5_1: {32, 24}, IQ4_NL: {32, 18}, F8_E4M3: {32, 36},
	Q4_K: {256, 144}, Q5_K: {256, 176}, Q6_K: {256, 210}, IQ4_XS: {256, 136},
	Q2_K: {256, 84}, Q3_K: {256, 110}, IQ3_S: {256, 110}, IQ3_XXS: {256, 98},
	IQ2_XXS: {256, 66}, IQ2_XS: {256, 74}, IQ2_S: {256, 82}, IQ1_S: {256, 50}, IQ1_M: {256, 56},
	MXFP4: {32, 17}, INT4_G32: {32, 20}, INT4_G128: {32, 20},
}

// DTypes lists the stored types.
func DTypes() []DType { return slices.Sorted(maps.Keys(storedBlocks)) }

// GGMLTypes lists the stored types that a GGUF file can have.
func GGMLTypes() []DType {
	return slices.DeleteFunc(DTypes(), func(t DType) bool { return t == F8_E4M3 || t.IsInt4() })
}

// IsInt4 reports whether the type is one of the two that hold four-bit safetensors.
func (t DType) IsInt4() bool { return t == INT4_G32 || t == INT4_G128 }

// BlockWeights is the number of a row's weights that are stored together: 1 for a float type.
func (t DType) BlockWeights() int { return max(storedBlocks[t].weights, 1) }

// BlockBytes is the size of a block, or zero for an unknown type.
func (t DType) BlockBytes() int { return storedBlocks[t].bytes }

// Quantized reports whether the type's weights share scales.
func (t DType) Quantized() bool { return t.BlockWeights() > 1 }

// IsFloat reports whether the type is F32, F16 or BF16.
func (t DType) IsFloat() bool { return storedBlocks[t].weights == 1 }

// Blocks is the run of a row's blocks that covers the columns.
func (t DType) Blocks(cols layout.Span) layout.Span {
	if cols.Len() == 0 {
		return layout.Span{}
	}
	n := t.BlockWeights()
	return layout.Span{From: cols.From / n, To: (cols.To + n - 1) / n}
}

// RowBytes is the size of the blocks that cover the columns of one row.
func (t DType) RowBytes(cols layout.Span) int { return t.Blocks(cols).Len() * t.BlockBytes() }

// TypeOf is the type in which a matrix is stored, which is the same for all of a layer's experts.
// A vector is always of a float type, and only Source.Read says which.
func (c Config) TypeOf(t Tensor) DType {
	if dtype, ok := c.Types[c.typeKey(t)]; ok {
		return dtype
	}
	if t.IsVector() && c.DType.Quantized() {
		return F32
	}
	return c.DType
}

// SetType records a matrix's type, and ignores a vector's. DType and TiedEmbedding must be final by then.
// Copies of a Config share the record.
func (c *Config) SetType(t Tensor, dtype DType) {
	if t.IsVector() || dtype == c.TypeOf(t) {
		return
	}
	if c.Types == nil {
		c.Types = map[string]DType{}
	}
	c.Types[c.typeKey(t)] = dtype
}

func (c Config) typeKey(t Tensor) string {
	t = c.Untie(t)
	if t.Bias {
		return ""
	}
	return fmt.Sprintf("%s.%d", t.Role.typedAs(), t.Layer)
}

// StoredTypes lists the types of the model's matrices, each once.
func (c Config) StoredTypes() []DType {
	all := slices.AppendSeq([]DType{c.DType}, maps.Values(c.Types))
	slices.Sort(all)
	return slices.Compact(all)
}
