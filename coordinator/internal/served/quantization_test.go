package served

import (
	"strings"
	"testing"

	"github.com/lockstep/lockstep/internal/arch"
	"github.com/lockstep/lockstep/internal/modeltest"
)

func TestWeightsAreQuantizedOnce(t *testing.T) {
	folder, file := t.TempDir(), modeltest.TinyGGUF(t, modeltest.Shape{Layers: 1}, modeltest.GGUF{})
	for _, c := range []struct {
		path          string
		stored        arch.DType
		asked         string
		want, refusal string
	}{
		{file, arch.F16, "q8_0", "q8_0", ""},
		{file, arch.Q8_0, "q8_0", "", ""},
		{file, arch.Q4_K, "gguf", "", ""},
		{file, arch.Q8_0, "q4_0", "", "already quantized (mostly Q8_0)"},
		{folder, arch.F8_E4M3, "fp8", "", ""},
		{folder, arch.F8_E4M3, "compressed-tensors", "", ""},
		{folder, arch.F8_E4M3, "q8_0", "", "already quantized"},
		{folder, arch.INT4_G128, "awq_marlin", "", ""},
		{folder, arch.INT4_G32, "fp8", "", "already quantized"},
		{folder, arch.BF16, "gptq", "", "for a model that is stored so"},
		{folder, arch.BF16, "gguf", "", "is for a model that is stored so"},
	} {
		got, err := quantizationAtLoad(c.asked, c.path, arch.Config{DType: c.stored})
		if got != c.want || (err == nil) != (c.refusal == "") || err != nil && !strings.Contains(err.Error(), c.refusal) {
			t.Errorf("%s of %s: got %q and %v", c.asked, c.stored, got, err)
		}
	}
}
