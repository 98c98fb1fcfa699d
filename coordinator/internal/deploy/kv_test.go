package deploy

import (
	"log/slog"
	"testing"

	"github.com/lockstep/lockstep/internal/arch"
	"github.com/lockstep/lockstep/internal/layout"
)

// These are the sizes of Llama 3.1 8B, whose context takes 16 GiB.
const context, weightBytes, pageBytes = 1 << 17, 16 << 30, 2 << 20

func plan(t *testing.T, m Memory) KV {
	t.Helper()
	m.ModelContext, m.Utilization, m.Log = context, DefaultUtilization, slog.New(slog.DiscardHandler)
	m.RankBytes = func(layout.Layout, int) (int64, int64) { return weightBytes, pageBytes }
	kv, err := PlanKV(Topology{Layouts: []layout.Layout{layout.Single()}, Decoders: 1, LocalWorkers: 1}, m)
	if err != nil {
		t.Fatal(err)
	}
	return kv
}

func TestFinishedSequencesKeepBoundedMemory(t *testing.T) {
	for name, c := range map[string]struct {
		memory      Memory
		pages, keep int
	}{
		"by default":                {Memory{FreeBytes: 1 << 40}, context / arch.PageTokens, 2048},
		"a limit in bytes is final": {Memory{FreeBytes: 1 << 40, KVBytes: 1 << 30, PrefixCacheBytes: 8 << 30}, 512, 512},
	} {
		if kv := plan(t, c.memory); kv.Pages != c.pages || min(kv.KeepPages, kv.Pages) != c.keep {
			t.Errorf("%s: got %+v, want %d pages that keep %d", name, kv, c.pages, c.keep)
		}
	}
}

func TestRequestsMemoryIsTakenOutBeforeKV(t *testing.T) {
	kv := plan(t, Memory{FreeBytes: 22 << 30, RequestBytes: 2 << 30})
	// Nine tenths of the remaining 20 GiB leave 2 GiB beside the weights.
	if kv.Pages != 1024 || kv.Context != 1024*arch.PageTokens || kv.RequestBytes != 2<<30 {
		t.Errorf("got %+v", kv)
	}
}

func TestSlotsAndPagesShareMemory(t *testing.T) {
	const slotBytes = 128 << 20
	for name, c := range map[string]struct {
		memory                        Memory
		pages, sequences, checkpoints int
	}{
		"with memory to spare":           {Memory{FreeBytes: 1 << 40}, 8192, 256, 32},
		"a limit for each asks for more": {Memory{FreeBytes: 1 << 40, SequenceCheckpoints: 128}, 8192, 256, 128},
		"a budget is final":              {Memory{FreeBytes: 1 << 40, SequenceCheckpoints: 128, CheckpointBytes: 1 << 30}, 8192, 256, 8},
		"with none":                      {Memory{FreeBytes: 1 << 40, SequenceCheckpoints: -1}, 8192, 256, 0},
		// These leave 20 GiB and 2 GiB beside the weights.
		"slots keep a quarter":        {Memory{FreeBytes: 42 << 30}, 7680, 20, 20},
		"a given context comes first": {Memory{FreeBytes: 22 << 30, MaxModelLen: 896 * arch.PageTokens}, 896, 1, 1},
		"slots take what pages leave": {Memory{FreeBytes: 42 << 30, KVBytes: 4 << 30}, 2048, 96, 32},
	} {
		c.memory.MaxSequences, c.memory.RequestBytes = 256, 2<<30
		c.memory.StateBytes = func(layout.Layout, int) int64 { return slotBytes }
		kv := plan(t, c.memory)
		if sequences, checkpoints := kv.Divide(kv.Slots); kv.Pages != c.pages || sequences != c.sequences || checkpoints != c.checkpoints {
			t.Errorf("%s: got %d pages, %d sequences and %d checkpoints", name, kv.Pages, sequences, checkpoints)
		}
	}
}

func TestWindowedPagesLeaveTheirMemoryToTheContext(t *testing.T) {
	// These are the sizes of Gemma 4 26B-A4B, whose context takes 2.5 GiB in the global layers, and 25 GiB in the others.
	const page, windowPage = 320 << 10, 3200 << 10
	for name, c := range map[string]struct {
		memory             Memory
		pages, windowPages int
	}{
		"by default":                       {Memory{FreeBytes: 1 << 40}, 8192, 2048},
		"tokens count for both":            {Memory{FreeBytes: 1 << 40, KVTokens: 16000}, 1000, 1000},
		"bytes hold a context if they can": {Memory{FreeBytes: 1 << 40, KVBytes: 8 << 30}, 8194, 1802},
		"or are halved":                    {Memory{FreeBytes: 1 << 40, KVBytes: 1 << 30}, 1796, 148},
		"a given context comes first":      {Memory{FreeBytes: 1 << 40, KVBytes: 1 << 30, MaxModelLen: 40000}, 2506, 77},
		"less than a window":               {Memory{FreeBytes: 1 << 40, KVBytes: 100 << 20}, 29, 29},
	} {
		c.memory.Window = 1024
		c.memory.WindowBytes = func(layout.Layout, int) (int64, int64) { return page, windowPage }
		if kv := plan(t, c.memory); kv.Pages != c.pages || kv.WindowPages != c.windowPages {
			t.Errorf("%s: got %d pages and %d windowed ones", name, kv.Pages, kv.WindowPages)
		}
	}
}
