package coordinator

import (
	"strings"
	"testing"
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
