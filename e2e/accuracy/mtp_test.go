package accuracy

import (
	"slices"
	"testing"

	"github.com/x448/float16"

	"github.com/lockstep/lockstep/internal/arch"
	"github.com/lockstep/lockstep/internal/engine/cpu"
	"github.com/lockstep/lockstep/internal/files/checkpoint"
)

func mtpValues(t *testing.T, path string) map[arch.Tensor][]float32 {
	files, err := checkpoint.OpenMTP(path)
	if err != nil {
		t.Fatal(err)
	}
	defer files.Close()
	head, err := files.MTP()
	if err != nil {
		t.Fatal(err)
	}
	all := map[arch.Tensor][]float32{}
	for _, tensor := range head.Tensors() {
		whole := head.Whole(tensor)
		dtype, data, err := checkpoint.MTPOf(files).Read(t.Context(), whole, nil)
		if err != nil {
			t.Fatal(err)
		}
		all[tensor] = make([]float32, whole.Rows.Len()*whole.Cols.Len())
		cpu.Widen(all[tensor], cpu.FormOf(dtype), data)
	}
	return all
}

func TestMTPHeadIsTheSameAfterLlamaCppsConverter(t *testing.T) {
	want, got := mtpValues(t, "testdata/tiny-qwen3.5"), mtpValues(t, "testdata/tiny-qwen3.5.gguf")
	if len(got) != len(want) || len(want[arch.Tensor{Role: arch.Fusion}]) == 0 {
		t.Fatalf("the GGUF's head has %d tensors, and the folder's %d", len(got), len(want))
	}
	for tensor, values := range want {
		// The converter adds one to a norm's weights in float16.
		isSame := func(a, b float32) bool {
			return a == b || tensor.Role.IsNorm() && a == float16.Fromfloat32(b).Float32()
		}
		if !slices.EqualFunc(got[tensor], values, isSame) {
			t.Errorf("%+v differs", tensor)
		}
	}
}
