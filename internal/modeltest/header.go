package modeltest

import (
	"path/filepath"
	"testing"

	"github.com/lockstep/lockstep/internal/arch"
)

// Bytes is the size of a tensor's data, by its type and shape.
func (t GGUFTensor) Bytes() int64 {
	dtype := arch.DType(t.Type)
	elements := int64(1)
	for _, n := range t.Shape {
		elements *= int64(n)
	}
	return elements / int64(dtype.BlockWeights()) * int64(dtype.BlockBytes())
}

// WriteHeader writes a file that ends before its tensors' data, which is enough for --load-format dummy at any size.
func (f *GGUFFile) WriteHeader(t testing.TB) (path string) {
	t.Helper()
	dir := t.TempDir()
	writeFile(t, dir, "header.gguf", f.header(GGUFTensor.Bytes))
	return filepath.Join(dir, "header.gguf")
}
