package arch

import (
	"maps"
	"slices"
)

// FP8 is e4m3fn values with a power of two for each block. No file has it: weights are rounded to it at load.
const FP8 DType = "FP8"

var quantizedTypes = map[string]DType{"q8_0": Q8_0, "q4_0": Q4_0, "fp8": FP8}

// These matrices are small, and an error in them reaches every result.
var unquantizedRoles = []Role{Positions, TokenTypes, Pooler, Classifier}

// Quantizations lists the values of Spec.Quantization.
func Quantizations() []string { return slices.Sorted(maps.Keys(quantizedTypes)) }

// TensorTypes lists the quantizations and stored types that this build computes with.
func TensorTypes() []string { return appendNames(Quantizations(), DTypes()) }

// TensorTypes lists the quantization and the stored types that a rank of this model computes with.
func (s Spec) TensorTypes() (names []string) {
	if s.Quantization != "" {
		names = append(names, s.Quantization)
	}
	return appendNames(names, s.Config.StoredTypes())
}

func appendNames(names []string, types []DType) []string {
	for _, dtype := range types {
		names = append(names, string(dtype))
	}
	return names
}

// HeldType is the type in which a rank holds a matrix. It never depends on the layout, and nothing is quantized twice.
func (s Spec) HeldType(t Tensor) DType {
	c := s.Config.At(t.Layer)
	stored := c.TypeOf(t)
	switch {
	case stored.Quantized() && (t.Role == Output && c.HeadDim%Block != 0 || t.Role == DeltaOutput && c.Delta.ValueDim%Block != 0):
		return F32 // Padding the heads cuts the stored blocks.
	case stored.Quantized() || s.Quantization == "" || slices.Contains(unquantizedRoles, t.Role) || t.Role.Steers():
		return stored
	case t.Role != Embedding && t.Role != Head && t.Role != InputEmbedding:
		return quantizedTypes[s.Quantization]
	// Quantizing the vocabulary costs the most accuracy. The output of a final LayerNorm, such as GPT-2's,
	// has a few channels so large that they leave the rest of their blocks no bits.
	case !c.LayerNorm:
		return Q8_0
	case stored == BF16:
		return BF16
	}
	return F16
}
