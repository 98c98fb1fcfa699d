package bench

import (
	"context"
	"math"
	"math/rand/v2"
	"net/http"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/lockstep/lockstep/cmd/lockstep/internal/bench/benchtest"
	"github.com/lockstep/lockstep/cmd/lockstep/internal/bench/report"
)

// lastLevel is the number of the first request at the last of the loads 1, 2 and 4.
const lastLevel = probes + 2*minRequests

func TestL6ADisturbedLastLevelLeavesTheKneeUnknown(t *testing.T) {
	type trouble = func(server *benchtest.Server, interrupt func())
	for want, cause := range map[string]trouble{
		"the server stalled":               func(server *benchtest.Server, _ func()) { server.AddStall("rank 1 stopped") },
		"requests failed":                  func(*benchtest.Server, func()) { panic(http.ErrAbortHandler) },
		"the test was interrupted":         func(_ *benchtest.Server, interrupt func()) { interrupt() },
		"no request got a token for 5.0 s": func(*benchtest.Server, func()) { time.Sleep(5 * time.Second) },
	} {
		// With two slots the levels would show a knee, and with eight that throughput still rises.
		for _, slots := range []int{2, 8} {
			inFakeTime(t, want, func(t *testing.T) {
				ctx, interrupt := context.WithCancel(t.Context())
				defer interrupt()
				server := clockwork()
				server.Slots = slots
				server.Intercept = func(_ http.ResponseWriter, r *benchtest.Request, token int) bool {
					if r.Number >= lastLevel+4 && r.Number < lastLevel+8 && token == 5 {
						cause(server, interrupt)
					}
					return false
				}
				result, err := Run(ctx, configFor(t, server, 1, 2, 4))
				if err != nil {
					t.Fatal(err)
				}
				s := result.Servers[0]
				if text := table(t, result); s.Knee != nil || !strings.Contains(s.KneeUnknown, want) || !strings.Contains(text, "Knee: unknown") {
					t.Error(text)
				}
			})
		}
	}
}

func TestL6ASweepThatEndsEarlyLeavesTheKneeUnknown(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, interrupt := context.WithCancel(t.Context())
		defer interrupt()
		server := clockwork()
		server.Slots = 1
		cfg := configFor(t, server, 1, 2, 4)
		cfg.Progress = writerFunc(func(line string) {
			if strings.HasPrefix(line, "concurrency 2: 16 of 16") {
				interrupt()
			}
		})
		result, _ := Run(ctx, cfg)
		if s := result.Servers[0]; s.Knee != nil || s.KneeUnknown != "the test was interrupted before concurrency 4" {
			t.Error(table(t, result))
		}
	})
}

type writerFunc func(string)

func (w writerFunc) Write(text []byte) (int, error) {
	w(string(text))
	return len(text), nil
}

func TestADisturbedLevelIsMeasuredAgain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server := clockwork()
		server.Slots = 2
		server.Intercept = func(_ http.ResponseWriter, r *benchtest.Request, token int) bool {
			if r.Number == lastLevel && token == 5 {
				time.Sleep(10 * time.Second)
				server.AddStall("rank 1 stopped")
			}
			return false
		}
		cfg := configFor(t, server, 1, 2, 4)
		cfg.KneeTime = time.Hour
		result, levels := mustRun(t, cfg)
		near(t, "tokens/s", levels[2].OutputRate, levels[1].OutputRate)
		if text := table(t, result); !strings.Contains(text, "Knee: concurrency 2 (") || !strings.Contains(text, "the rounds agree; without 1 disturbed round") {
			t.Error(text)
		}
		wantOutcome(t, result, report.HadStalls)
	})
}

func TestL7SweepsOfANoisyServerGiveRangesThatOverlap(t *testing.T) {
	low, high := 0.0, math.Inf(1)
	for seed := range uint64(5) {
		synctest.Test(t, func(t *testing.T) {
			var mu sync.Mutex
			random, slowness := rand.New(rand.NewPCG(seed, 0)), map[int64]time.Duration{}
			server := clockwork()
			server.Slots = 4
			// The machine's speed changes every second, by up to a quarter.
			server.Intercept = func(_ http.ResponseWriter, _ *benchtest.Request, token int) bool {
				mu.Lock()
				second := time.Now().Unix()
				if slowness[second] == 0 {
					slowness[second] = time.Duration(1 + random.Int64N(int64(prefill)))
				}
				pause := slowness[second]
				mu.Unlock()
				if token == 0 {
					time.Sleep(pause)
				}
				return false
			}
			cfg := configFor(t, server, 1, 2, 4, 8, 16)
			cfg.KneeTime = time.Hour
			result, levels := mustRun(t, cfg)
			bounds := result.Servers[0].KneeRange
			if bounds == nil || len(levels[0].Rounds) > 0 || len(levels[4].Rounds) < 3 {
				t.Fatal(table(t, result))
			}
			low = max(low, bounds.Low)
			if bounds.High != nil {
				high = min(high, *bounds.High)
			}
		})
	}
	if low != 4 || high != 4 {
		t.Errorf("the ranges share %g to %g, want 4", low, high)
	}
}

func TestRepeatsKeepToTheirTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cfg := configFor(t, clockwork(), 1, 2)
		cfg.KneeTime = time.Second
		result, levels := mustRun(t, cfg)
		if text := table(t, result); levels[1].Requests != 16 || !strings.Contains(text, "it has no range") || !strings.Contains(text, "--knee-time 1s") {
			t.Error(text)
		}
	})
}

func TestBurstinessShapesTheGapsAndKeepsTheRate(t *testing.T) {
	const count = 20000
	for _, shape := range []float64{0.25, 1, 4, math.Inf(1)} {
		arrival := randomArrivals(rand.New(rand.NewPCG(1, 2)), count, count*float64(time.Second), shape)
		var last, squares float64
		for i := range count {
			at := arrival(i).Seconds()
			squares += (at - last - 1) * (at - last - 1)
			last = at
		}
		if variance := squares / count; math.Abs(variance-1/shape) > 0.1/shape+0.001 || last < count-50 || last > count {
			t.Errorf("shape %g: the gaps' variance is %g, and the last arrival at %g", shape, variance, last)
		}
	}
}
