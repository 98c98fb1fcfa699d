package observe

import (
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/lockstep/lockstep/kvcache"
)

func TestMetricsByTier(t *testing.T) {
	log := slog.New(slog.DiscardHandler)
	cache, err := kvcache.Open(kvcache.Config{URLs: []string{"memory://"}, Log: log})
	if err != nil {
		t.Fatal(err)
	}
	defer cache.Close()
	o := New(Settings{ModelName: "m", Log: log})
	o.WatchCache(cache)
	keys := [][32]byte{{1}, {2}, {3}}
	for depth, key := range keys[:2] {
		cache.Put(key, make([]byte, 64), depth)
	}
	for start := time.Now(); cache.Status()[0].Written < 2 && time.Since(start) < time.Minute; {
		time.Sleep(time.Millisecond)
	}
	cache.Prefix(t.Context(), keys, 64)
	reply := httptest.NewRecorder()
	o.Metrics().ServeHTTP(reply, httptest.NewRequest(http.MethodGet, "/metrics", nil))
	for name, value := range map[string]string{"hits_total": "2", "misses_total": "1", "written_total": "2", "up": "1"} {
		line := "lockstep_kv_store_" + name + `{model_name="m",tier="` + cache.Status()[0].Name + `"} ` + value + "\n"
		if !strings.Contains(reply.Body.String(), line) {
			t.Errorf("there is no line %s", line)
		}
	}
}
