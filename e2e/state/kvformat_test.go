package state

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/lockstep/lockstep/e2e/internal/rig"
	"github.com/lockstep/lockstep/internal/modeltest"
)

// The folder pins the keys and the bytes of int8 pages. A change to either needs a format with a new name.
func TestStoredInt8PagesHitInEveryLayoutAndInNoOtherFormat(t *testing.T) {
	const golden = "testdata/store.int8"
	model, r := modeltest.Tiny(t, modeltest.Shape{Layers: 2, Heads: 4, KVHeads: 2}), request(1, 33)
	if _, err := os.Stat(golden); err != nil && *update {
		dir, _ := filepath.Abs(golden)
		s := rig.Serve(t, model, "--kv-cache-dtype int8 --kv-store file://"+dir+" "+rig.NoSpeculation)
		s.InTurn(r)
		s.Stop()
	}
	serve := func(flags string) *rig.Server {
		dir := t.TempDir()
		check(t, os.CopyFS(dir, os.DirFS(golden)))
		return rig.Serve(t, model, flags+" --kv-store file://"+dir)
	}
	want := reference(t, model, "--kv-cache-dtype int8", r)
	for _, flags := range []string{"--kv-cache-dtype fp8", "-ctk q8_0 -ctv q8_0 -tp 2 -pp 2"} {
		s := serve(flags)
		wantHit(s, r, want, 32)
		s.Kill()
	}
	for _, flags := range []string{"", "-ctk q8_0"} {
		s := serve(flags)
		if cached := s.InTurn(r)[0].Cached; cached != 0 {
			t.Errorf("%q: %d tokens came from another format's pages", flags, cached)
		}
		s.Kill()
	}
}

func TestInt8PagesGoFurtherInTheSameMemory(t *testing.T) {
	model := modeltest.Tiny(t, modeltest.Shape{Layers: 4, HeadDim: 64, Heads: 4, KVHeads: 4})
	// A page has 16 heads of 4,096 bytes or of 2,176, and takes an odd number of 4 KiB.
	for name, pageKiB := range map[string]int{"float16": 68, "int8": 36} {
		s := rig.Serve(t, model, "--kv-cache-memory-bytes 612K --kv-cache-dtype "+name)
		if pages := s.Status().Groups[0].Pages; pages != 612/pageKiB {
			t.Errorf("%s has %d pages, want %d", name, pages, 612/pageKiB)
		}
		if _, metrics := s.Get("/metrics"); !strings.Contains(metrics, `cache_dtype="`+name+`"`) {
			t.Errorf("the metrics do not name %s", name)
		}
		s.Kill()
	}
}
