//go:build vulkan

package vulkan_test

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/lockstep/lockstep/internal/engine/cpu"
	"github.com/lockstep/lockstep/internal/engine/device"
	"github.com/lockstep/lockstep/internal/engine/vulkan"
	"github.com/lockstep/lockstep/internal/engine/vulkan/vulkantest"
)

// speculate runs every operation of a speculator on seeded values, and returns the results and the best of each row.
func speculate(t *testing.T, dev device.Device) (results []float32, best []int32) {
	const rows, size, width = 3, 150, 160
	memory, err := dev.Allocate(1 << 20)
	if err != nil {
		t.Fatal(err)
	}
	defer memory.Close()
	random, scratch := rand.New(rand.NewPCG(1, 2)), device.NewScratch(memory)
	draw := func(rows, width int) device.Tensor {
		x := scratch.Tensor(rows, width)
		values := dev.Write(x)
		for i := range values {
			values[i] = float32(random.NormFloat64())
		}
		return x
	}
	norm := func() *device.SpeculatorNorm {
		return &device.SpeculatorNorm{Weight: draw(size, 1), Bias: draw(size, 1)}
	}
	state, cell, x := draw(rows, width), draw(rows, width), draw(rows, width)
	gates := device.Gates{Forget: draw(rows, width), Input: draw(rows, width), Output: draw(rows, width), Cell: draw(rows, width)}
	dev.AdvanceLSTM(state, cell, gates, x, &device.LSTM{TokenWeight: 0.7, CellNorm: norm(), StateNorm: norm()})
	dev.AddScaled(x, state, 0.3)
	dev.NormalizeAndGELU(x, norm())
	best = make([]int32, rows)
	if err := dev.ArgMax(best, x, size); err != nil {
		t.Fatal(err)
	}
	for _, result := range []device.Tensor{state, cell, x} {
		values, err := dev.Read(result)
		if err != nil {
			t.Fatal(err)
		}
		results = append(results, values...)
	}
	return results, best
}

func TestSpeculatorOperationsAreCloseToTheCPUs(t *testing.T) {
	got, gotBest := speculate(t, vulkantest.Open(t, vulkan.Options{Arithmetic: vulkan.Native}))
	pool := cpu.NewPool(1)
	defer pool.Close()
	want, wantBest := speculate(t, cpu.NewDevice(pool))
	if !slices.Equal(gotBest, wantBest) {
		t.Errorf("the best are %v, and the CPU's %v", gotBest, wantBest)
	}
	for i := range want {
		if !(math.Abs(float64(got[i]-want[i])) < 1e-4) {
			t.Fatalf("value %d is %g, and the CPU's is %g", i, got[i], want[i])
		}
	}
}
