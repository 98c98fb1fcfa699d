package cpu

import (
	"fmt"
	"testing"
	"time"

	"github.com/lockstep/lockstep/internal/arch"
	"github.com/lockstep/lockstep/internal/engine/device"
	"github.com/lockstep/lockstep/internal/host"
	"github.com/lockstep/lockstep/internal/layout"
)

// bestRate reports work per nanosecond of the fastest turn, which is steadier than the mean on a shared machine.
func bestRate(b *testing.B, work int, unit string, turn func()) {
	best := time.Hour
	for b.Loop() {
		start := time.Now()
		turn()
		best = min(best, time.Since(start))
	}
	b.ReportMetric(float64(work)/float64(best), unit)
}

// BenchmarkRoofline measures the two limits of a step: how fast the threads read memory,
// and how fast one thread multiplies what is already in its cache.
func BenchmarkRoofline(b *testing.B) {
	for threads := 1; threads <= host.DefaultThreads(); threads *= 2 {
		b.Run(fmt.Sprintf("read/threads=%d", threads), func(b *testing.B) { benchmarkRead(b, threads) })
	}
	for form := range formCount {
		b.Run("multiply/"+forms[form].name, func(b *testing.B) { benchmarkProduct(b, 1, form, 2*Block, 512, groupTokens) })
	}
}

func benchmarkRead(b *testing.B, threads int) {
	const bytes, perTask = 256 << 20, 64 << 10
	values, pool := cast[float32](newArena(b, bytes).take(bytes)), newPool(b, threads)
	for i := range values {
		values[i] = 1
	}
	bestRate(b, bytes, "GB/s", func() {
		pool.For(len(values)/perTask, func(task, _ int) { touch(values[task*perTask:][:perTask]) })
	})
}

// touch reads a value of each cache line, in four streams because fewer leave a core's bandwidth unused.
//
//go:noinline
func touch(x []float32) (sum uint32) {
	words, n := cast[uint32](x), len(x)/4
	for i := 0; i < n; i += cacheLine / 4 {
		sum += words[i] + words[n+i] + words[2*n+i] + words[3*n+i]
	}
	return sum
}

// BenchmarkProduct multiplies by a matrix that no cache holds.
func BenchmarkProduct(b *testing.B) {
	for form := range formCount {
		for _, tokens := range []int{1, 2, 4, 8, 16, 96} {
			b.Run(fmt.Sprintf("%s/%d", forms[form].name, tokens), func(b *testing.B) {
				benchmarkProduct(b, host.DefaultThreads(), form, 192<<10, 576, tokens)
			})
		}
	}
}

func benchmarkProduct(b *testing.B, threads int, form Form, rows, cols, tokens int) {
	m, random := newArena(b, MatrixBytes(form, rows, cols)).Matrix(form, rows, cols), newRandom(1)
	repeatPanel(m, rows, random.matrix(b, form, Block, layout.Span{To: cols}))
	view, d, in := m.Rows(layout.Span{To: rows}), NewDevice(newPool(b, threads)), &Input{}
	in.Reset(view, tokens)
	for token := range tokens {
		in.Set(token, 0, random.values(cols))
	}
	dst := Resize[float32](nil, tokens*rows)
	bestRate(b, rows*cols*tokens, "GMAC/s", func() {
		d.multiplier.multiply(dst, view.Width(), view, in)
		d.multiplier.run()
	})
}

func repeatPanel(m *Matrix, rows int, one *Matrix) {
	for panel := range rows / Block {
		copy(m.headers[panel*m.headerBytes:], one.headers)
		for block := range m.blocks {
			square, _ := one.at(0, block)
			copy(m.data[m.offset(panel, block):], square)
		}
	}
}

// BenchmarkAttention has the heads of SmolLM2-135M, and one layer, which the cache holds.
func BenchmarkAttention(b *testing.B) {
	const kvHeads, group, dim = 3, 3, 64
	for _, run := range []device.Run{{Position: 0, Tokens: 512}, {Position: 3500, Tokens: 64}, {Position: 4000, Tokens: 1}} {
		for _, format := range []arch.KVFormat{arch.Float16KV, arch.Int8KV} {
			b.Run(fmt.Sprintf("%d_at_%d/%s", run.Tokens, run.Position, format.Name()), func(b *testing.B) {
				d := NewDevice(newPool(b, 1))
				a, _ := randomAttention(b, format, kvHeads, group, dim, run)
				bestRate(b, run.Tokens*(run.Position+(run.Tokens+1)/2)*kvHeads*group*2*dim, "GMAC/s", func() { a.attend(d) })
			})
		}
	}
}
