package state

import (
	"context"
	"flag"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/lockstep/lockstep/e2e/internal/rig"
	"github.com/lockstep/lockstep/internal/arch"
	"github.com/lockstep/lockstep/internal/files/checkpoint"
	"github.com/lockstep/lockstep/internal/modeltest"
)

var update = flag.Bool("update", false, "write the golden store if it is missing")

// wantHit sends a request, which must get its answer with so many cached tokens.
func wantHit(s *rig.Server, r rig.Request, want []rig.Answer, cached int) {
	s.T.Helper()
	got := s.InTurn(r)
	if rig.Same(s.T, got, want); got[0].Cached != cached {
		s.T.Errorf("%d cached tokens, want %d", got[0].Cached, cached)
	}
}

// entries lists the files of a store whose keys have a prefix, the largest first.
func entries(t *testing.T, dir, prefix string) (paths []string) {
	sizes := map[string]int64{}
	check(t, filepath.Walk(dir, func(path string, info os.FileInfo, err error) error {
		if err == nil && !info.IsDir() && strings.HasPrefix(info.Name(), prefix) {
			paths = append(paths, path)
			sizes[path] = info.Size()
		}
		return err
	}))
	slices.SortStableFunc(paths, func(a, b string) int { return int(sizes[b] - sizes[a]) })
	return paths
}

// The folder pins the keys and the contents of a checkpoint. A change to either needs a new version.
func TestCheckpointOfVersion1StillHitsInEveryLayout(t *testing.T) {
	const golden = "testdata/store.v1"
	shape := modeltest.Shape{Hybrid: true, Heads: 2, KVHeads: 1, Delta: arch.DeltaShape{KeyHeads: 1, ValueHeads: 3}}
	model, r := modeltest.Tiny(t, shape), request(1, 33)
	if _, err := os.Stat(golden); err != nil && *update {
		dir, _ := filepath.Abs(golden)
		s := rig.Serve(t, model, "--kv-store file://"+dir+" "+rig.NoSpeculation)
		s.InTurn(r)
		s.Stop()
	}
	want := reference(t, model, "", r)
	for _, layout := range []string{"", "-tp 2", "-pp 2 --ulysses-sequence-parallel-size 2"} {
		dir := t.TempDir()
		check(t, os.CopyFS(dir, os.DirFS(golden)))
		s := rig.Serve(t, model, layout+" --kv-store file://"+dir)
		wantHit(s, r, want, 32)
		s.Kill()
	}
}

func TestDamagedCheckpointIsAMissAndIsStoredAgain(t *testing.T) {
	model, short, long, original := modeltest.Tiny(t, costly), request(1, 200), request(1, 600), t.TempDir()
	want := reference(t, model, "", long)
	s := rig.Serve(t, model, "--kv-store file://"+original)
	s.InTurn(short)
	s.Stop()
	earlier := len(original)
	older := append(entries(t, original, "c1-"), entries(t, original, "p1-")...)
	s = rig.Serve(t, model, "--kv-store file://"+original)
	wantHit(s, long, want, 192)
	s.Stop()
	newest := func(prefix string) string {
		return slices.DeleteFunc(entries(t, original, prefix), func(path string) bool { return slices.Contains(older, path) })[0][earlier:]
	}
	for name, harm := range map[string]func(dir string) error{
		"a piece is altered": func(dir string) error { return flipByte(dir + newest("c1-")) },
		"a piece is lost":    func(dir string) error { return os.Remove(dir + newest("c1-")) },
		"a page is altered":  func(dir string) error { return flipByte(dir + newest("p1-")) },
	} {
		t.Run(name, func(t *testing.T) {
			dir := t.TempDir()
			check(t, os.CopyFS(dir, os.DirFS(original)))
			check(t, harm(dir))
			s := rig.Serve(t, model, "-tp 2 --kv-store file://"+dir)
			wantHit(s, long, want, 192)
			s.Stop()
			wantHit(rig.Serve(t, model, "--kv-store file://"+dir), long, want, 592)
		})
	}
}

func flipByte(path string) error {
	data, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	data[len(data)/2] ^= 1
	return os.WriteFile(path, data, 0o600)
}

func TestPrefillGroupHandsOverItsState(t *testing.T) {
	model, requests := modeltest.Tiny(t, costly), []rig.Request{request(1, 600), request(2, 300)}
	s := rig.Serve(t, model, "--prefill-replicas 1 --prefill-layout tp=2,pp=2 "+rig.NoSpeculation)
	rig.Same(t, s.Together(requests...), reference(t, model, "", requests...))
	computed := map[int]int{}
	for _, step := range s.Steps(2048) {
		computed[step.Group] += step.Tokens
	}
	if computed[1] != 900 || computed[0] != 8+12+2*7 {
		t.Errorf("the prefill group computed %d tokens, and the decode group %d", computed[1], computed[0])
	}
}

func TestCtxCheckpointsBoundsThoseOfAChat(t *testing.T) {
	model := modeltest.Tiny(t, costly)
	for flags, want := range map[string]int{"": 5, "--ctx-checkpoints 2": 2, "-ctxcp 0": 0, "--checkpoint-memory-bytes 400k": 4} {
		s := rig.Serve(t, model, flags+" "+rig.NoSpeculation)
		last := s.InTurn(request(1, 70), request(1, 134), request(1, 198), request(1, 262), request(1, 326))[4]
		if kept := s.Status().Groups[0].CheckpointsKept; kept != want || last.Cached != 256*min(want, 1) {
			t.Errorf("%q: %d checkpoints are kept and %d tokens were cached", flags, kept, last.Cached)
		}
		s.Kill()
	}
}

// largest has the recurrent layers of Qwen3.5-397B-A17B, and little else.
var largest = modeltest.Shape{
	Hybrid: true, Layers: 60, Hidden: 32, MLP: 32, Heads: 2, KVHeads: 1, Delta: arch.DeltaShape{KeyHeads: 16, ValueHeads: 64, KeyDim: 128, ValueDim: 128},
}

func TestCheckpointOf186MiBMovesWhileAStreamGoesOn(t *testing.T) {
	model, r := modeltest.TinyConfig(t, largest), request(1, 50).With(rig.Request{"max_tokens": 2})
	config, err := checkpoint.ReadConfig(model)
	if check(t, err); config.WholeStateBytes()>>20 != 186 {
		t.Fatalf("a checkpoint has %d bytes", config.WholeStateBytes())
	}
	flags := " --load-format dummy -q q8_0 --ctx-checkpoints 2 --stall-timeout 20s --kv-store file://" + t.TempDir() + " " + rig.NoSpeculation
	s := rig.Serve(t, model, "-tp 2"+flags)
	want := s.InTurn(r)
	s.Stop()

	s = rig.Serve(t, model, flags)
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	var events atomic.Int64
	go s.Stream(ctx, request(2, 1).With(rig.Request{"max_tokens": 4000}), func() { events.Add(1) })
	rig.Eventually(t, rig.Patience, "the stream flows", func() bool { return events.Load() > 0 })
	before := events.Load()
	wantHit(s, r, want, 48)
	// The request itself shares two steps with the stream.
	if meanwhile := events.Load() - before; meanwhile < 4 || checkpoints(s, "loaded") != 1 {
		t.Errorf("the stream got %d tokens while %d checkpoints were loaded", meanwhile, checkpoints(s, "loaded"))
	}
	s.NoStall()
}

// BenchmarkLargeCheckpoint reports the longest gap between a stream's tokens beside a request whose checkpoint is loaded
// from a file store, and beside one that finds it in memory. It also reports the longest turn of the step loop.
func BenchmarkLargeCheckpoint(b *testing.B) {
	model, r := modeltest.TinyConfig(b, largest), request(1, 49).With(rig.Request{"max_tokens": 1})
	flags := "--load-format dummy -q q8_0 --ctx-checkpoints 2 --kv-store file://" + b.TempDir() + " " + rig.NoSpeculation
	s := rig.Serve(b, model, flags)
	s.InTurn(r)
	s.Stop()
	for b.Loop() {
		s = rig.Serve(b, model, flags)
		// This touches the memory of two live states.
		s.Together(request(3, 1), request(4, 1))
		for _, name := range []string{"loaded", "in-memory"} {
			flowing, answers := s.Background(request(2, 1).With(rig.Request{"max_tokens": 60}))
			flowing()
			began := time.Now()
			took := s.InTurn(r)[0].Ended.Sub(began)
			b.ReportMetric(float64(took.Milliseconds()), name+"-ms")
			b.ReportMetric(float64(answers()[0].LongestGap.Milliseconds()), name+"-gap-ms")
		}
		b.ReportMetric(1000*s.Metric("lockstep_loop_longest_turn_seconds"), "turn-ms")
		s.Kill()
	}
	b.ReportMetric(0, "ns/op")
}
