package coordinator

import (
	"context"
	"errors"
	"log/slog"
	"strings"
	"testing"
	"time"

	"github.com/lockstep/lockstep/coordinator/internal/awake"
	"github.com/lockstep/lockstep/coordinator/internal/served"
	"github.com/lockstep/lockstep/internal/fault"
	"github.com/lockstep/lockstep/internal/modeltest"
	"github.com/lockstep/lockstep/internal/telemetry/tracing"
)

// runningLoop is a step loop that waits for its worker.
func runningLoop(t *testing.T, recoveryTimeout time.Duration) *loop {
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
	l, err := newLoop(cfg, m, tracing.Off(), "", new(awake.Clock))
	if err != nil {
		t.Fatal(err)
	}
	if err := l.connect(t.Context()); err != nil {
		t.Fatal(err)
	}
	l.start()
	t.Cleanup(l.stop)
	return l
}

func awaitWedged(t *testing.T, l *loop, want bool) {
	t.Helper()
	for start := time.Now(); errors.Is(l.Health(), fault.LoopStuck) != want; time.Sleep(10 * time.Millisecond) {
		if time.Since(start) > time.Minute {
			t.Fatalf("health is still %v", l.Health())
		}
	}
}

func TestStuckLoopIsReportedAndMayComeBack(t *testing.T) {
	l := runningLoop(t, time.Hour)
	blocked, release := context.WithCancel(t.Context())
	l.post(func() { <-blocked.Done() })
	awaitWedged(t, l, true)
	if stalls := l.stalls.List(); len(stalls) != 1 || stalls[0].Rank != fault.NoRank || !strings.Contains(stalls[0].Stacks, "TestStuckLoopIsReported") {
		t.Errorf("want one report, with the stack that blocks the loop; got %d", len(stalls))
	}
	release()
	awaitWedged(t, l, false)
}

func TestLoopThatStaysStuckEndsTheServer(t *testing.T) {
	l := runningLoop(t, 100*time.Millisecond)
	if err := l.call(func() { <-t.Context().Done() }); !errors.Is(err, fault.LoopStuck) {
		t.Errorf("a caller is told %v", err)
	}
}
