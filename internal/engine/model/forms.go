package model

import (
	"maps"
	"slices"

	"github.com/lockstep/lockstep/internal/files/checkpoint"
	"github.com/lockstep/lockstep/internal/kernel"
)

var quantizedForms = map[string]kernel.Form{"q8_0": kernel.Q8, "q4_0": kernel.Q4, "fp8": kernel.FP8}

// Quantizations lists the values of Spec.Quantization.
func Quantizations() []string { return slices.Sorted(maps.Keys(quantizedForms)) }

// TensorTypes lists the quantizations and stored types that this build computes with.
func TensorTypes() []string { return appendNames(Quantizations(), checkpoint.DTypes()) }

// TensorTypes lists those that a rank of this model needs.
func (s Spec) TensorTypes() (names []string) {
	if s.Quantization != "" {
		names = append(names, s.Quantization)
	}
	return appendNames(names, s.Config.StoredTypes())
}

func appendNames(names []string, types []checkpoint.DType) []string {
	for _, dtype := range types {
		names = append(names, string(dtype))
	}
	return names
}

// storedForm holds a known type exactly.
func storedForm(dtype checkpoint.DType) kernel.Form {
	form, _ := kernel.StoredForm(string(dtype))
	return form
}

// form is how a matrix is held. It never depends on the layout, and nothing is quantized twice.
func (s Spec) form(t checkpoint.Tensor) kernel.Form {
	c, stored := s.Config, s.Config.TypeOf(t)
	switch {
	case stored.Quantized() && t.Role == checkpoint.Output && c.HeadDim%kernel.Block != 0:
		return kernel.F32 // padding the heads cuts the stored blocks
	case stored.Quantized() || s.Quantization == "" || t.Role == checkpoint.Positions || t.Role == checkpoint.Router:
		return storedForm(stored)
	case t.Role != checkpoint.Embedding && t.Role != checkpoint.Head:
		return quantizedForms[s.Quantization]
	// Quantizing the vocabulary costs the most accuracy. The output of a final LayerNorm, such as GPT-2's,
	// has a few channels so large that they leave the rest of their blocks no bits.
	case !c.LayerNorm:
		return kernel.Q8
	case stored == checkpoint.BF16:
		return kernel.BF16
	}
	return kernel.F16
}
