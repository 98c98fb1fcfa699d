package cpu

import (
	"math"
	"math/rand/v2"
	"os"
	"testing"

	"golang.org/x/sys/unix"
)

type random struct{ *rand.Rand }

func newRandom(seed uint64) random { return random{rand.New(rand.NewPCG(seed, 0))} }

// values use all of their bits, so any change to the order of a sum shows.
func (r random) values(n int) []float32 {
	x := make([]float32, n)
	for i := range x {
		x[i] = float32(r.NormFloat64())
	}
	return x
}

func newArena(t testing.TB, bytes int64) *Arena {
	t.Helper()
	arena, err := NewArena(bytes)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(arena.Close)
	return arena
}

func newPool(t testing.TB, threads int) *Pool {
	pool := NewPool(threads)
	t.Cleanup(pool.Close)
	return pool
}

// fenced copies x to memory that ends at a page which may not be touched.
func fenced[T any](t testing.TB, x []T) []T {
	t.Helper()
	page, bytes := os.Getpagesize(), len(cast[byte](x))
	end := ceilDiv(bytes, page) * page
	memory, err := unix.Mmap(-1, 0, end+page, unix.PROT_READ|unix.PROT_WRITE, mapFlags)
	if err == nil {
		t.Cleanup(func() { _ = unix.Munmap(memory) })
		err = unix.Mprotect(memory[end:], unix.PROT_NONE)
	}
	if err != nil {
		t.Fatal(err)
	}
	copied := cast[T](memory[end-bytes : end])
	copy(copied, x)
	return copied
}

func fencedArena(t testing.TB, bytes int64) *Arena {
	return &Arena{free: fenced(t, make([]byte, bytes))}
}

// forEachISA runs a test on each instruction set that this CPU has, the Go kernels first.
func forEachISA(t *testing.T, test func(t *testing.T)) {
	before := active
	defer func() { active = before }()
	for _, active = range supported {
		t.Run(active.name, test)
	}
}

func wantSameBits(t *testing.T, what string, got, want []float32) {
	t.Helper()
	if len(got) != len(want) {
		t.Fatalf("%s: got %d values, want %d", what, len(got), len(want))
	}
	for i := range want {
		if math.Float32bits(got[i]) != math.Float32bits(want[i]) {
			t.Fatalf("%s: value %d of %d is %x, want %x", what, i, len(want), got[i], want[i])
		}
	}
}
