package modeltest

import (
	"maps"
	"path/filepath"
	"slices"
	"testing"

	"github.com/lockstep/lockstep/internal/arch"
	"github.com/lockstep/lockstep/internal/files/gguf"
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
	header := appendGGUF([]byte("GGUF"), uint32(3), uint64(len(f.Tensors)), uint64(len(f.Keys)))
	for _, key := range slices.Sorted(maps.Keys(f.Keys)) {
		header = appendGGUF(appendGGUF(appendGGUF(header, key), ggufKind(f.Keys[key])...), f.Keys[key])
	}
	var offset int64
	for _, tensor := range f.Tensors {
		header = appendGGUF(header, tensor.Name, uint32(len(tensor.Shape)))
		for _, n := range slices.Backward(tensor.Shape) {
			header = appendGGUF(header, uint64(n))
		}
		var id gguf.Type
		for id.String() != tensor.Type {
			id++
		}
		header = appendGGUF(header, uint32(id), uint64(offset))
		offset += (tensor.Bytes() + 31) &^ 31
	}
	dir := t.TempDir()
	writeFile(t, dir, "header.gguf", append(header, make([]byte, -len(header)&31)...))
	return filepath.Join(dir, "header.gguf")
}
