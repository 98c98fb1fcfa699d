package survival

import (
	"encoding/json"
	"flag"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/lockstep/lockstep/e2e/internal/rig"
	"github.com/lockstep/lockstep/internal/modeltest"
)

var (
	seed       = flag.Uint64("seed", 1, "chooses the costly requests")
	duration   = flag.Duration("duration", 10*time.Minute, "how long a benchmark keeps up its load")
	serveFlags = flag.String("serve", "", "more flags for a benchmark's server")
	realModel  = flag.Bool("real", false, "benchmarks serve SmolLM2-135M instead of the tiny model")
)

// The tiny model has these in common with SmolLM2-135M.
const (
	contextTokens = 8192
	vocabulary    = 49152
	// longToken is "#" 80 times, so a grammar has 80 steps to take for it.
	longToken = "45855"
)

func TestMain(m *testing.M) { rig.Main(m) }

// asCoder gives three of SmolLM2's special tokens the names of those that fill in the middle.
var asCoder = strings.NewReplacer("<issue_start>", "<|fim_prefix|>", "<issue_comment>", "<|fim_suffix|>", "<issue_closed>", "<|fim_middle|>")

// tiny is a model with next to no weights, and with SmolLM2's tokenizer, template and context. Those decide what a
// request costs the coordinator, and fast steps leave it the least time.
func tiny(t testing.TB) string {
	t.Helper()
	shape := modeltest.Shape{Layers: 1, Heads: 2, KVHeads: 1, Hidden: 32, MLP: 64, Vocab: vocabulary, Context: contextTokens}
	dir := modeltest.Tiny(t, shape)
	copyTokenizer(t, dir)
	setKeys(t, filepath.Join(dir, "config.json"), object{"bos_token_id": 1, "eos_token_id": 2})
	return dir
}

func copyTokenizer(t testing.TB, dir string) {
	t.Helper()
	for _, name := range []string{"tokenizer.json", "tokenizer_config.json", "generation_config.json"} {
		content, err := os.ReadFile(filepath.Join(modeltest.SmolLM(t), name))
		check(t, err)
		check(t, os.WriteFile(filepath.Join(dir, name), []byte(asCoder.Replace(string(content))), 0o600))
	}
}

// serveForBenchmark starts the server that the command line asks for.
func serveForBenchmark(b *testing.B, flags string) *rig.Server {
	b.Helper()
	if *realModel {
		dir := b.TempDir()
		copyTokenizer(b, dir)
		return rig.Serve(b, modeltest.SmolLM(b), flags+" -q q8_0 --tokenizer "+dir+" "+*serveFlags)
	}
	return rig.Serve(b, tiny(b), flags+" "+*serveFlags)
}

// object is a JSON object.
type object = map[string]any

// setKeys changes a file that holds a JSON object.
func setKeys(t testing.TB, path string, keys object) {
	t.Helper()
	content, err := os.ReadFile(path)
	check(t, err)
	var old rig.Request
	check(t, json.Unmarshal(content, &old))
	check(t, os.WriteFile(path, []byte(encode(old.With(keys))), 0o600))
}

func encode(value any) string {
	text, err := json.Marshal(value)
	if err != nil {
		panic(err)
	}
	return string(text)
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// survived fails the test unless the server never stalled, and holds nothing for clients that have gone.
func survived(s *rig.Server) {
	s.T.Helper()
	if s.Ended() {
		s.T.Fatalf("the server exited with code %d", s.Wait())
	}
	s.NoStall()
	s.AwaitIdle()
	// The connection that reads the figure is charged for too.
	rig.Eventually(s.T, rig.Patience, "the memory of the requests is given back", func() bool {
		s.Client.CloseIdleConnections()
		return s.Metric("lockstep_request_memory_used_bytes") < mebibyte
	})
}
