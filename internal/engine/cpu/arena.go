package cpu

import (
	"fmt"
	"unsafe"

	"golang.org/x/sys/unix"
)

const (
	cacheLine = 64
	hugePage  = 2 << 20
)

// Arena is zeroed memory outside the Go heap, which costs nothing until it is touched.
type Arena struct {
	mapped, free []byte
}

// NewArena reserves memory, in huge pages where the system has them.
func NewArena(bytes int64) (*Arena, error) {
	mapped, err := unix.Mmap(-1, 0, int(bytes)+hugePage, unix.PROT_READ|unix.PROT_WRITE, mapFlags)
	if err != nil {
		return nil, fmt.Errorf("reserving %d MiB: %w", bytes>>20, err)
	}
	free := mapped[-address(mapped)%hugePage:][:bytes]
	adviseHugePages(free)
	return &Arena{mapped: mapped, free: free}, nil
}

// Close gives the memory back. Nothing made from the arena may be used afterwards.
func (a *Arena) Close() {
	if a.mapped != nil {
		_ = unix.Munmap(a.mapped) // fails only for memory that Mmap did not return
		*a = Arena{}
	}
}

func (a *Arena) take(bytes int64) []byte {
	taken := a.free[:bytes:bytes]
	a.free = a.free[bytes:]
	return taken
}

func address[T any](x []T) uintptr { return uintptr(unsafe.Pointer(unsafe.SliceData(x))) }

// Resize returns n elements that start on a cache line, in x's memory if it has room. Their values are arbitrary.
func Resize[T byte | float32](x []T, n int) []T {
	if n <= cap(x) {
		return x[:n]
	}
	x = make([]T, max(n, cap(x)+cap(x)/2)+cacheLine)
	return x[-address(x)%cacheLine/unsafe.Sizeof(x[0]):][:n]
}
