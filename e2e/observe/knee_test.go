package observe

import (
	"cmp"
	"encoding/json"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/lockstep/lockstep/e2e/internal/rig"
)

// sweptServer is a server in the load tester's JSON.
type sweptServer struct {
	Version  string            `json:"server_version"`
	Settings map[string]string `json:"server_settings"`
	Levels   []struct {
		Completed    int
		InputTokens  int                `json:"input_tokens"`
		OutputTokens int                `json:"output_tokens"`
		Time         map[string]float64 `json:"server_time_ms"`
	}
}

func sweepOf(t *testing.T, s *rig.Server, flags string) sweptServer {
	saved := filepath.Join(t.TempDir(), "report.json")
	run(t, 0, "bench --warmup 0 --url "+s.URL+" --json "+saved+" "+flags)
	text, err := os.ReadFile(saved)
	check(t, err)
	var result struct{ Servers []sweptServer }
	check(t, json.Unmarshal(text, &result))
	return result.Servers[0]
}

// Where the knee falls depends on the machine's speed, so this checks the ledgers' figures that its reason is drawn from.
func TestASweepFindsWhatItsRequestsWaitedFor(t *testing.T) {
	for flags, want := range map[string][]string{
		"--max-num-seqs 2": {"queue_seqs"},
		"--ctx-size 128":   {"queue_kv", "preempted"},
		"":                 {"other_requests", "queue_compute", "decode"},
	} {
		s := rig.Serve(t, tiny(t), flags+" "+rig.NoSpeculation)
		swept := sweepOf(t, s, "--concurrency 16 --requests 32 --input-len 32 --output-len 32")
		times := swept.Levels[0].Time
		largest := slices.MaxFunc(append(slices.Collect(maps.Keys(times)), ""), func(a, b string) int { return cmp.Compare(times[a], times[b]) })
		if !slices.Contains(want, largest) {
			t.Errorf("with %q, the time went to %v", flags, times)
		}
		if !strings.HasPrefix(swept.Version, "lockstep ") || (swept.Settings["max-num-seqs"] == "2") != strings.Contains(flags, "seqs") {
			t.Errorf("with %q, the report has %q and %v", flags, swept.Version, swept.Settings)
		}
	}
}

func TestTheLoadTesterSpeaksEachProtocol(t *testing.T) {
	s := rig.Serve(t, tiny(t), "--chat-template chatml")
	for _, endpoint := range []string{"chat", "messages", "responses"} {
		swept := sweepOf(t, s, "--concurrency 2 --requests 2 --turns 2 --input-len 4 --output-len 16 --verify=2 --endpoint "+endpoint)
		if level := swept.Levels[0]; level.Completed != 4 || level.OutputTokens != 4*16 || level.InputTokens < 4*4 {
			t.Errorf("%s: got %+v", endpoint, level)
		}
	}
}
