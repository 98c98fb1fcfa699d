package model

import (
	"fmt"
	"testing"

	"github.com/lockstep/lockstep/internal/arch"
	"github.com/lockstep/lockstep/internal/engine/cpu"
	"github.com/lockstep/lockstep/internal/layout"
)

// quantizedKVSpecs has each kind of attention with int8, and the formats that mix it with float16.
func quantizedKVSpecs() map[string]arch.Spec {
	specs := map[string]arch.Spec{}
	for _, name := range []string{"ragged", "swiftkv", "hybrid", "gemma", "gpt-oss"} {
		specs[name+"/int8"] = arch.Spec{Config: configs()[name], KVFormat: arch.Int8KV}
	}
	for _, format := range []arch.KVFormat{arch.Int8Keys, arch.Int8Values} {
		specs["experts/"+format.Name()] = arch.Spec{Config: configs()["experts"], KVFormat: format}
	}
	return specs
}

func TestAQuantizedKVHasOneAnswer(t *testing.T) {
	layouts := []layout.Layout{layout.Single(), {Stages: 1, Tensor: 3, Sequence: 1}, {Stages: 2, Tensor: 2, Sequence: 2}}
	for name, spec := range quantizedKVSpecs() {
		w := workloadOf(t, spec, 1, 17, 70)
		for i, l := range layouts {
			t.Run(fmt.Sprintf("%s/%s", name, l), func(t *testing.T) {
				useISA(t, cpu.ISAs()[i%len(cpu.ISAs())])
				w.spec.Layout = l
				c := newCluster(t, w.spec, 3-i)
				for _, rank := range c.ranks {
					fillPages(t, rank, 0xff) // Every stale scale is then NaN.
				}
				w.replay(t, c, uint64(i))
			})
		}
	}
}

func TestLongSequencesInInt8GiveTheSameBitsHoweverCut(t *testing.T) {
	w := workloadOf(t, arch.Spec{Config: configs()["ragged"], KVFormat: arch.Int8KV}, 1100)
	w.replay(t, newCluster(t, w.spec, 3), 1)
}

// Whoever has to change a hash has made a new format, which needs a name of its own.
func TestLogitsAreThoseOfThisKVFormat(t *testing.T) {
	want := map[string]string{
		"ragged/int8": "27aecea07547", "swiftkv/int8": "281d6df93eb4", "hybrid/int8": "e649751dfa4a", "gemma/int8": "022733e5ddb5",
		"gpt-oss/int8": "ad713a745ac8", "experts/int8_keys": "56f4a9f4931f", "experts/int8_values": "7c84c0a0212a",
	}
	for name, spec := range quantizedKVSpecs() {
		if got := workloadOf(t, spec, 530).hash(t); got != want[name] {
			t.Errorf("%s: the logits hash to %s, want %s", name, got, want[name])
		}
	}
}

func TestAWarmStepInInt8AllocatesNothing(t *testing.T) {
	config := configs()["llama"]
	m := load(t, arch.Spec{Config: config, KVFormat: arch.Int8KV, Layout: layout.Single(), Pages: 40}, seeded{config}, 2)
	batch := &Batch{Chunks: []Chunk{{Tokens: []int32{1, 2}, Start: 600, Pages: pageRun(0, 602), Logits: 1}}}
	allocations := testing.AllocsPerRun(3, func() {
		if err := m.Forward(alone{}, batch); err != nil {
			t.Fatal(err)
		}
	})
	if allocations != 0 {
		t.Errorf("a warm step allocates %v times", allocations)
	}
}
