package coordinator

import (
	"context"
	"encoding/json"
	"errors"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/lockstep/lockstep/coordinator/internal/awake"
	"github.com/lockstep/lockstep/coordinator/internal/deploy"
	"github.com/lockstep/lockstep/coordinator/internal/observe"
	"github.com/lockstep/lockstep/coordinator/internal/served"
	"github.com/lockstep/lockstep/internal/fault"
	"github.com/lockstep/lockstep/internal/modeltest"
	"github.com/lockstep/lockstep/internal/report"
	"github.com/lockstep/lockstep/internal/telemetry/tracing"
)

// runningEngine is a step loop that waits for its worker.
func runningEngine(t *testing.T, recoveryTimeout time.Duration) *engine {
	t.Helper()
	cfg := &Config{
		Model: modeltest.TinyConfig(t, modeltest.Shape{}), DummyWeights: true, StallDir: t.TempDir(),
		StallTimeout: minStallTimeout, RecoveryTimeout: recoveryTimeout, Log: slog.New(slog.DiscardHandler),
	}
	if err := cfg.complete(); err != nil {
		t.Fatal(err)
	}
	m, err := served.Open(t.Context(), cfg.modelSettings())
	if err != nil {
		t.Fatal(err)
	}
	kv, err := deploy.PlanKV(cfg.topology(), cfg.memory(m))
	if err != nil {
		t.Fatal(err)
	}
	l, err := startEngine(t.Context(), &parts{cfg: cfg, model: m, kv: kv, observer: observe.New(cfg.observerSettings(kv, tracing.Off(), "")), uptime: new(awake.Clock)}, term{})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { stopEngine(l) })
	return l
}

func awaitWedged(t *testing.T, l *engine, want bool) {
	t.Helper()
	for start := time.Now(); errors.Is(l.Health(), fault.LoopStuck) != want; time.Sleep(10 * time.Millisecond) {
		if time.Since(start) > time.Minute {
			t.Fatalf("health is still %v", l.Health())
		}
	}
}

func TestStuckLoopIsReportedAndMayComeBack(t *testing.T) {
	l := runningEngine(t, time.Hour)
	blocked, release := context.WithCancel(t.Context())
	go l.onLoop(func() { <-blocked.Done() }) //nolint:errcheck // The test reads the health instead.
	awaitWedged(t, l, true)
	reply := httptest.NewRecorder()
	l.observer.DebugRoutes(l.onLoop, nil).ServeHTTP(reply, httptest.NewRequest(http.MethodGet, "/debug/stalls", nil))
	var listed report.Stalls
	if err := json.Unmarshal(reply.Body.Bytes(), &listed); err != nil {
		t.Fatal(err)
	}
	if stalls := listed.Stalls; len(stalls) != 1 || stalls[0].Rank != fault.NoRank || !strings.Contains(stalls[0].Stacks, "TestStuckLoopIsReported") {
		t.Errorf("want one report, with the stack that blocks the loop; got %d", len(stalls))
	}
	release()
	awaitWedged(t, l, false)
}

func TestLoopThatStaysStuckEndsTheServer(t *testing.T) {
	l := runningEngine(t, 100*time.Millisecond)
	if err := l.onLoop(func() { <-t.Context().Done() }); !errors.Is(err, fault.LoopStuck) {
		t.Errorf("a caller is told %v", err)
	}
}
