//go:build vulkan

package model

import (
	"bytes"
	"fmt"
	"slices"
	"testing"

	"github.com/lockstep/lockstep/internal/arch"
	"github.com/lockstep/lockstep/internal/engine/cpu"
	"github.com/lockstep/lockstep/internal/engine/device"
	"github.com/lockstep/lockstep/internal/engine/vulkan"
	"github.com/lockstep/lockstep/internal/engine/vulkan/vulkantest"
	"github.com/lockstep/lockstep/internal/files/checkpoint"
	"github.com/lockstep/lockstep/internal/layout"
)

// exactGPU has the kernels that are exact on any device, with cooperative matrices if it has them.
func exactGPU(t testing.TB) *vulkan.Device {
	candidates := vulkantest.Adapter(t).Candidates()
	return vulkantest.Open(t, candidates[slices.IndexFunc(candidates, func(o vulkan.Options) bool { return o.Arithmetic == vulkan.Emulated })])
}

func loadOn(t testing.TB, dev device.Device, spec arch.Spec, source checkpoint.Source) *Model {
	t.Helper()
	pool := cpu.NewPool(2)
	defer pool.Close()
	m, err := Load(t.Context(), spec, source, dev, pool)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(m.Close)
	return m
}

// mixedCluster has one rank on the GPU, and any others on the CPU.
func mixedCluster(t *testing.T, dev device.Device, spec arch.Spec, gpuRank int) *cluster {
	c := newCluster(t, spec, 1)
	spec.Rank = gpuRank
	c.ranks[gpuRank] = loadOn(t, dev, spec, seeded{spec.Config})
	return c
}

func TestGPUGivesTheCPUsLogitsForEveryArchitectureAndType(t *testing.T) {
	dev := exactGPU(t)
	for name, config := range configs() {
		for _, quantization := range changing(config, append(arch.Quantizations(), "")...) {
			t.Run(name+"/"+quantization, func(t *testing.T) {
				w := newWorkload(t, config, quantization, 1, 17, 70)
				w.replay(t, mixedCluster(t, dev, w.spec, 0), 1)
			})
		}
	}
}

func TestGPUAndCPURanksTogetherGiveOneRanksLogits(t *testing.T) {
	dev := exactGPU(t)
	layouts := []layout.Layout{
		{Stages: 1, Tensor: 2, Sequence: 1}, {Stages: 2, Tensor: 1, Sequence: 1}, {Stages: 1, Tensor: 4, Sequence: 1}, {Stages: 1, Tensor: 2, Sequence: 2},
	}
	for name, config := range configs() {
		w := newWorkload(t, config, changing(config, "q8_0")[0], 1, 40)
		for i, l := range layouts {
			for _, rank := range []int{0, l.Ranks() - 1} {
				if l.Check(config.Shape()) != nil {
					continue
				}
				t.Run(fmt.Sprintf("%s/%s/rank %d", name, l, rank), func(t *testing.T) {
					spec := w.spec
					spec.Layout = l
					w.replay(t, mixedCluster(t, dev, spec, rank), uint64(i))
				})
			}
		}
	}
}

func TestGPUGivesTheCPUsLogitsOverSeveralSegments(t *testing.T) {
	w := newWorkload(t, configs()["cut"], "", 1100)
	w.replay(t, mixedCluster(t, exactGPU(t), w.spec, 0), 1)
}

func TestGPUGivesTheCPUsLogitsWithAQuantizedKV(t *testing.T) {
	dev, specs := exactGPU(t), quantizedKVSpecs()
	for _, dim := range []int{96, arch.MaxHeadDim} {
		config := configs()["cut"]
		config.HeadDim = dim
		specs[fmt.Sprint("heads of ", dim)] = arch.Spec{Config: config, KVFormat: arch.Int8KV}
	}
	for name, spec := range specs {
		t.Run(name, func(t *testing.T) {
			w := workloadOf(t, spec, 1, 40)
			c := mixedCluster(t, dev, w.spec, 0)
			fillPages(t, c.ranks[0], 0xff)
			w.replay(t, c, 1)
		})
	}
}

func TestGPUsPagesAreTheCPUs(t *testing.T) {
	dev := exactGPU(t)
	for _, format := range append(arch.QuantizedKVFormats(), arch.Float16KV) {
		t.Run(format.Name(), func(t *testing.T) { comparePages(t, dev, format) })
	}
}

func comparePages(t *testing.T, dev device.Device, format arch.KVFormat) {
	w := workloadOf(t, arch.Spec{Config: configs()["ragged"], Quantization: "q8_0", KVFormat: format}, 33)
	tokens := w.tokens[0]
	onCPU, onGPU := newCluster(t, w.spec, 1), mixedCluster(t, dev, w.spec, 0)
	for _, c := range []*cluster{onCPU, onGPU} {
		c.step(&Batch{Chunks: []Chunk{{Tokens: tokens[:arch.PageTokens], Pages: []int32{1}}}})
	}
	want, _ := onCPU.ranks[0].ExportPage(nil, 1, 0)
	if got, err := onGPU.ranks[0].ExportPage(nil, 1, 0); err != nil || !bytes.Equal(got, want) {
		t.Fatalf("the GPU's page differs (%v)", err)
	}
	if err := onGPU.ranks[0].ImportPage(2, 0, want); err != nil {
		t.Fatal(err)
	}
	got := onGPU.step(&Batch{Chunks: []Chunk{{Tokens: tokens[arch.PageTokens:], Start: arch.PageTokens, Pages: []int32{2, 0, 1}, Logits: 1}}})
	if !sameBits(got[0], w.want[0][len(tokens)-1]) {
		t.Error("the logits after an imported page differ")
	}
}

func TestWarmDecodeStepWaitsForTheGPUOnlyForItsLogits(t *testing.T) {
	dev := exactGPU(t)
	for _, name := range []string{"llama", "experts"} {
		spec := arch.Spec{Config: configs()[name], Quantization: "q8_0", Layout: layout.Single(), Pages: 1}
		c := mixedCluster(t, dev, spec, 0)
		var before device.Counts
		for position := range 3 {
			before = dev.Counts()
			c.step(&Batch{Chunks: []Chunk{{Tokens: []int32{7}, Start: position, Pages: []int32{0}, Logits: 1}}})
		}
		after := dev.Counts()
		if waits, out := after.Waits-before.Waits, after.BytesOut-before.BytesOut; waits != 1 || out != int64(4*arch.Padded(spec.Config.Vocab)) {
			t.Errorf("%s: the step waited %d times, and read %d bytes", name, waits, out)
		}
	}
}

func TestGPUsDraftsAndCheckpointsAreTheCPUs(t *testing.T) {
	dev, h := exactGPU(t), newHistory(t, "hybrid", 2, 20, 100)
	for i, l := range []layout.Layout{layout.Single(), {Stages: 1, Tensor: 2, Sequence: 2}} {
		spec := h.spec
		spec.Layout = l
		c := mixedCluster(t, dev, spec, i)
		for seed := range 3 {
			h.wander(t, c, uint64(10*i+seed))
		}
	}
}

func TestGPUGivesTheCPUsLogitsForAnMTPHead(t *testing.T) {
	dev := exactGPU(t)
	got := mtpLogits(t, layout.Single(), false, func(spec arch.Spec, source checkpoint.Source) *Model { return loadOn(t, dev, spec, source) })
	if !slices.EqualFunc(got, mtpLogits(t, layout.Single(), false, onCPU(t)), sameBits) {
		t.Error("the logits are not the CPU's")
	}
}
