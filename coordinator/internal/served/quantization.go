package served

import (
	"fmt"
	"slices"
	"strings"

	"github.com/lockstep/lockstep/internal/arch"
	"github.com/lockstep/lockstep/internal/files/checkpoint"
	"github.com/lockstep/lockstep/internal/files/gguf"
)

const ggufMethod = "gguf"

// These are vLLM's values of --quantization that only say what the files are.
var (
	int4Methods   = []string{checkpoint.CompressedTensorsMethod, checkpoint.AWQMethod, "awq_marlin", checkpoint.GPTQMethod, "gptq_marlin", "moe_wna16"}
	storedMethods = append([]string{ggufMethod, checkpoint.MXFP4Method}, int4Methods...)
)

func checkQuantization(name string) error {
	if name == "" || slices.Contains(storedMethods, name) || slices.Contains(arch.Quantizations(), name) {
		return nil
	}
	return fmt.Errorf("--quantization %q is not supported: use %s, or leave it out to keep the weights' precision",
		name, strings.Join(arch.Quantizations(), " or "))
}

func isQuantized(config arch.Config) bool {
	return slices.ContainsFunc(config.StoredTypes(), arch.DType.Quantized)
}

// quantizationAtLoad is what is left to do when a quantization is asked of the model at path.
// Weights are never quantized twice, which would add the losses of both.
func quantizationAtLoad(asked, path string, config arch.Config) (string, error) {
	isFP8 := slices.Contains(config.StoredTypes(), arch.F8_E4M3)
	switch {
	case asked == "",
		asked == ggufMethod && gguf.IsFile(path),
		isFP8 && (asked == checkpoint.FP8Method || asked == checkpoint.CompressedTensorsMethod),
		slices.ContainsFunc(config.StoredTypes(), arch.DType.IsInt4) && slices.Contains(int4Methods, asked),
		asked == checkpoint.MXFP4Method && slices.Contains(config.StoredTypes(), arch.MXFP4),
		config.DType.Quantized() && strings.EqualFold(asked, string(config.DType)):
		return "", nil
	case isQuantized(config):
		return "", fmt.Errorf("quantization %s is asked for, but %s is already quantized (mostly %s): leave it out, or use the unquantized model",
			asked, path, config.DType)
	case slices.Contains(storedMethods, asked):
		return "", fmt.Errorf("quantization %s is for a model that is stored so, and %s is not: use %s, or leave it out",
			asked, path, strings.Join(arch.Quantizations(), " or "))
	}
	return asked, nil
}
