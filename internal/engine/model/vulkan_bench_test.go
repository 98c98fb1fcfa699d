//go:build vulkan

package model

import (
	"cmp"
	"fmt"
	"os"
	"strconv"
	"testing"
	"time"

	"github.com/lockstep/lockstep/internal/arch"
	"github.com/lockstep/lockstep/internal/engine/device"
	"github.com/lockstep/lockstep/internal/engine/gpu"
	"github.com/lockstep/lockstep/internal/engine/vulkan/vulkantest"
	"github.com/lockstep/lockstep/internal/files/checkpoint"
	"github.com/lockstep/lockstep/internal/layout"
)

var shape8B = arch.Config{
	Layers: 32, Hidden: 4096, Heads: 32, KVHeads: 8, HeadDim: 128, MLP: 14336, Vocab: 128256, Context: 131072,
	NormEpsilon: 1e-5, GatedMLP: true, RopeTheta: 500000, DType: arch.Q8_0,
}

// BenchmarkGPU times whole steps at Q8_0 with the kernels that a worker would pick, beside the device's bandwidth.
// The model has the shape of Llama 3.1 8B, or on a software driver that of SmolLM2-135M.
func BenchmarkGPU(b *testing.B) {
	described := vulkantest.Adapter(b).Describe()
	number, _ := strconv.Atoi(cmp.Or(os.Getenv("LOCKSTEP_TEST_VULKAN"), "0"))
	dev, _, err := gpu.Open(number)
	if err != nil {
		b.Fatal(err)
	}
	b.Cleanup(dev.Close)
	name, config := "8B", shape8B
	if described.IsSoftware {
		name, config = "135M", shape135M
		config.DType = arch.Q8_0
	}
	bandwidth := copyBandwidth(b, dev)
	b.Logf("%s, %s: copies move %.1f GB/s, reads and writes together", described.Model, dev.Kernels, bandwidth/1e9)
	spec := arch.Spec{Config: config, Layout: layout.Single(), Pages: 512}
	m := loadOn(b, dev, spec, checkpoint.Dummy(config))
	fillPages(b, m, 0)
	for _, s := range []struct{ sequences, tokens, context int }{{1, 1, 64}, {1, 4, 64}, {1, 1, 4000}, {64, 1, 60}, {1, 512, 0}} {
		batch := &Batch{}
		for i := range s.sequences {
			tokens := randomTokens(config, uint64(i), s.tokens)
			batch.Chunks = append(batch.Chunks, Chunk{Tokens: tokens, Start: s.context, Pages: pageRun(4*i, s.context+s.tokens), Logits: 1})
		}
		b.Run(fmt.Sprintf("%s/%dx%d_at_%d", name, s.sequences, s.tokens, s.context), func(b *testing.B) {
			best := timeStep(b, m, batch, s.sequences)
			before := dev.Counts()
			for b.Loop() {
				best = min(best, timeStep(b, m, batch, s.sequences))
			}
			reportCounts(b, before, dev.Counts())
			// An untied embedding is held, but only one row of it is read.
			read := float64(spec.WeightBytes())
			if !config.TiedEmbedding {
				read -= float64(config.Vocab * config.DType.RowBytes(first(config.Hidden)))
			}
			b.ReportMetric(100*read/best.Seconds()/bandwidth, "%bandwidth")
			b.ReportMetric(float64(s.sequences*s.tokens)/best.Seconds(), "tokens/s")
		})
	}
}

func reportCounts(b *testing.B, before, after device.Counts) {
	for unit, count := range map[string]int64{
		"dispatches": after.Dispatches - before.Dispatches, "submissions": after.Submissions - before.Submissions,
		"waits": after.Waits - before.Waits, "bytes-in": after.BytesIn - before.BytesIn, "bytes-out": after.BytesOut - before.BytesOut,
	} {
		b.ReportMetric(float64(count)/float64(b.N), unit)
	}
}

// copyBandwidth is the most bytes a second that copies within the device's memory read and write.
func copyBandwidth(b *testing.B, dev device.Device) (best float64) {
	const values, copies = 64 << 20, 8
	memory, err := dev.Allocate(8 * values)
	if err != nil {
		b.Fatal(err)
	}
	defer memory.Close()
	one, other := device.NewVector(memory, values), device.NewVector(memory, values)
	for range 3 {
		start := time.Now()
		for range copies {
			dev.Copy(one, other)
			one, other = other, one
		}
		if _, err := dev.Read(device.Tensor{}); err != nil {
			b.Fatal(err)
		}
		best = max(best, 8*values*copies/time.Since(start).Seconds())
	}
	return best
}
