package survival

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/lockstep/lockstep/e2e/internal/rig"
)

// heavyRequest has prompts that no other has. It is large enough that memory runs out before the queue's places do.
func heavyRequest(number int) string {
	d := newDraft(rand.New(rand.NewPCG(*seed, uint64(number))), completions)
	d.choices = 4
	d.outputTokens = 16
	d.set(object{"prompt": list(4, func(int) []int { return d.tokens(2000) }), "logprobs": 5})
	return d.finish(number%2 == 0)
}

// heldRate is how many heavy requests a second the server finishes when it always has some waiting.
func heldRate(s *rig.Server) float64 {
	const clients = 8
	c := newCrowd(s)
	var next atomic.Int64
	start := time.Now()
	for range clients {
		c.clients.Go(func() {
			for time.Since(start) < 10*time.Second {
				c.send(c.present, "a heavy request", completions, heavyRequest(int(next.Add(-1))))
			}
		})
	}
	c.clients.Wait()
	if c.count(served) != c.ended() {
		s.T.Fatalf("the server does not hold %d requests at once: %v", clients, c)
	}
	return float64(c.count(served)) / time.Since(start).Seconds()
}

// BenchmarkTenfoldLoad offers ten times the load that the server holds, for -duration, and reports the coordinator's
// highest resident memory in each minute. Run it with -benchtime 1x.
func BenchmarkTenfoldLoad(b *testing.B) {
	s := serveForBenchmark(b, "--request-memory-bytes 256M")
	s.InTurn(smallRequest)
	idle := float64(memoryOf(b, s.PID, resident)) / mebibyte
	budget := s.Metric("lockstep_request_memory_limit_bytes") / mebibyte
	rate := 10 * heldRate(s)

	c := newCrowd(s)
	minutes := make([]float64, (*duration+time.Minute-1)/time.Minute)
	start := time.Now()
	sent := 0
	for elapsed := time.Duration(0); elapsed < *duration && !b.Failed(); elapsed = time.Since(start) {
		for ; float64(sent) < rate*elapsed.Seconds(); sent++ {
			c.start(heavyRequest(sent))
		}
		minute := &minutes[elapsed/time.Minute]
		*minute = max(*minute, float64(memoryOf(b, s.PID, resident))/mebibyte)
		time.Sleep(10 * time.Millisecond)
	}
	c.leave()
	survived(s)

	b.Logf("%.1f requests a second: %v", rate, c)
	b.Logf("MiB: %.0f idle, a budget of %.0f, and by minute %.0f", idle, budget, minutes)
	if c.count(busy) == 0 || c.count(served) == 0 {
		b.Error("want some requests served and some refused")
	}
	b.ReportMetric(rate, "offered/s")
	b.ReportMetric(idle, "idle-MiB")
	b.ReportMetric(budget, "budget-MiB")
	for i, highest := range minutes {
		b.ReportMetric(highest, fmt.Sprintf("minute%02d-MiB", i+1))
	}
	reportBelow(b, "above-idle-MiB", slices.Max(minutes)-idle, budget)
	if len(minutes) > 2 {
		reportBelow(b, "growth-after-minute2-%", 100*(slices.Max(minutes[1:])/minutes[1]-1), 10)
	}
}
