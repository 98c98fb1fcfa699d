package coordinator

import (
	"strings"
	"testing"

	"github.com/lockstep/lockstep/internal/arch"
)

func TestConfigThatWouldMisleadIsRefused(t *testing.T) {
	for want, cfg := range map[string]Config{
		"API key is empty": {APIKeys: []string{"a", ""}},
		"WorkerCommand":    {LocalWorkers: 2},
		"give only one":    {KVTokens: 1024, KVBytes: 1 << 30},
	} {
		cfg.Model = "m"
		if err := cfg.complete(); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestFinishedSequencesKeepBoundedMemory(t *testing.T) {
	const context, pageBytes = 1 << 17, 2 << 20 // Llama 3.1 8B, whose context takes 16 GiB
	for name, c := range map[string]struct {
		cfg         Config
		pages, keep int
	}{
		"by default":                {Config{}, context / arch.PageTokens, 2048},
		"a limit in bytes is final": {Config{KVBytes: 1 << 30, PrefixCacheBytes: 8 << 30}, 512, 512},
	} {
		plan, err := wantedKV(&c.cfg, context, pageBytes, pageBytes)
		if err != nil || plan.pages != c.pages || min(plan.keep, plan.pages) != c.keep {
			t.Errorf("%s: got %+v (%v), want %d pages that keep %d", name, plan, err, c.pages, c.keep)
		}
	}
}
