package survival

import (
	"context"
	"encoding/json"
	"math/rand/v2"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/lockstep/lockstep/e2e/internal/rig"
	"github.com/lockstep/lockstep/internal/report"
	"github.com/lockstep/lockstep/internal/testsize"
)

// costlyFlags turn on all that the generator's requests use.
const costlyFlags = " --responses-store memory:// --sse-keep-alive-interval 100ms"

// costlyClients is how many costly requests are open at a time.
const costlyClients = 8

// startCostlyClients sends the generator's requests, in the order of their numbers, until the crowd leaves.
func startCostlyClients(s *rig.Server, longestPatience time.Duration) *crowd {
	c := newCrowd(s)
	var next atomic.Int64
	for range costlyClients {
		c.clients.Go(func() {
			for c.present.Err() == nil && !s.T.Failed() {
				sendCostly(c, generate(*seed, int(next.Add(1)), longestPatience))
			}
		})
	}
	return c
}

func sendCostly(c *crowd, r costlyRequest) {
	ctx, cancel := context.WithTimeout(c.present, r.patience)
	defer cancel()
	body, result, err := afterStoring(ctx, c.server, r)
	if result == failed {
		c.server.T.Errorf("storing for %s: %v", r.name, err)
	}
	if result != served {
		c.note(result)
		return
	}
	if r.isUnread {
		if response, err := c.server.Post(ctx, r.route, body); err == nil {
			<-ctx.Done()
			response.Body.Close()
		}
		c.note(abandoned)
		return
	}
	if c.send(ctx, r.name, r.route, body) == busy {
		// Without a pause, making requests would take the cores that the server needs.
		time.Sleep(100 * time.Millisecond)
	}
}

func TestGeneratorFollowsItsSeed(t *testing.T) {
	for number := range 6 {
		r := generate(1, number, time.Second)
		if r != generate(1, number, time.Second) || r.body == generate(2, number, time.Second).body {
			t.Errorf("%s: want the same again, and another for another seed", r.name)
		}
	}
}

// isRepeat reports a cost that a route leaves to code which it shares with a route that is tested with that cost alone.
// The generator still mixes it into that route's requests.
func isRepeat(c cost, route string) bool {
	own, sharesCode := map[string][]string{
		messages: {"messages", "tool results", "parts", "union", "required tools"},
		native:   {"many prompts", "logprobs", "stop strings", "union"},
		infill:   {"files"},
	}[route]
	return sharesCode && !slices.Contains(own, c.name)
}

// shortRoute is the one route on which the short form of the test tries a cost. The routes take turns.
func shortRoute(c cost, turn int) string {
	routes := slices.DeleteFunc(slices.Clone(c.routes), func(route string) bool { return isRepeat(c, route) })
	return routes[turn%len(routes)]
}

func TestEachCostAtItsLimitIsServedAlone(t *testing.T) {
	s := rig.Serve(t, tiny(t), "--request-memory-bytes 1G"+costlyFlags)
	for i, c := range costs {
		if !testsize.Covers(i, 3) {
			continue
		}
		for j, route := range c.routes {
			if isRepeat(c, route) || !testsize.IsLong() && route != shortRoute(c, i/3) {
				continue
			}
			t.Run(c.name+" to "+strings.Split(strings.TrimPrefix(route, "/v1"), "/")[1], func(t *testing.T) {
				d := newDraft(rand.New(rand.NewPCG(*seed, uint64(i))), route)
				d.isAtLimit = true
				c.apply(d)
				ctx, cancel := context.WithTimeout(t.Context(), 3*rig.Patience)
				defer cancel()
				body, result, err := afterStoring(ctx, s, costlyRequest{body: d.finish((i+j)%2 == 0), earlier: d.earlier})
				if result == served {
					result, err = send(ctx, s, route, body)
				}
				if result != served {
					t.Errorf("%s: %v", result, err)
				}
			})
		}
	}
	survived(s)
}

func TestCostlyRequestsDisturbNobody(t *testing.T) {
	requests := testsize.Pick(30, 90)
	s := rig.Serve(t, tiny(t), "--request-memory-bytes 512M --kv-cache-memory-bytes 32M"+costlyFlags)
	others := startBystanders(s)
	costly := startCostlyClients(s, 4*time.Second)
	others.awaitAnswers()
	rig.Eventually(t, 3*rig.Patience, "the costly requests have been sent, and some served", func() bool {
		return t.Failed() || costly.ended() >= requests && costly.count(served) > 0
	})
	costly.leave()
	others.stop()
	t.Log(costly)
	survived(s)
}

// BenchmarkCostlyRequests runs the generator for -duration under a cap on memory, beside ordinary clients. It fails
// where a figure is past what the manual promises. Run it with -benchtime 1x.
func BenchmarkCostlyRequests(b *testing.B) {
	const capBytes = 2048 * mebibyte
	s := serveForBenchmark(b, capMemory(b, capBytes)+costlyFlags)
	peak := watchMemory(s)
	others := startBystanders(s)
	costly := startCostlyClients(s, 20*time.Second)
	for end := time.Now().Add(*duration); time.Now().Before(end) && !b.Failed(); {
		time.Sleep(time.Second)
	}
	costly.leave()
	others.stop()
	survived(s)

	for _, result := range []outcome{served, busy, tooLarge, abandoned} {
		b.ReportMetric(float64(costly.count(result)), string(result))
	}
	b.ReportMetric(float64(others.stream.answers.Load()), "ordinary-streams")
	b.ReportMetric(float64(others.small.answers.Load()), "small-requests")
	slowest := max(others.small.slowestStart+others.small.longestGap, others.stream.slowestStart)
	reportBelow(b, "longest-gap-ms", 1000*others.stream.longestGap.Seconds(), 1000)
	reportBelow(b, "slowest-small-ms", 1000*slowest.Seconds(), 5000)
	reportBelow(b, "longest-turn-ms", 1000*s.Metric("lockstep_loop_longest_turn_seconds"), 50)
	reportBelow(b, "peak-MiB", float64(peak())/mebibyte, capBytes/mebibyte)
	b.ReportMetric(float64(memoryOf(b, s.PID, peakResident))/mebibyte, "coordinator-peak-MiB")
	b.ReportMetric(s.Metric("lockstep_request_memory_limit_bytes")/mebibyte, "budget-MiB")
	b.Log(costly)
	logSlowestSteps(s)
}

// logSlowestSteps shows whether a long gap was the worker's or the coordinator's.
func logSlowestSteps(s *rig.Server) {
	_, text := s.Get("/debug/steps?slowest=3")
	var slowest report.Steps
	check(s.T, json.Unmarshal([]byte(text), &slowest))
	for _, step := range slowest.Steps {
		var computing report.Micros
		for _, rank := range step.Ranks {
			computing = max(computing, rank.End-rank.Start)
		}
		s.T.Logf("step %d of %d tokens in %d chunks took %v, of which a rank worked for %v",
			step.Number, step.Tokens, len(step.Requests), (step.Done - step.Sent).Duration(), computing.Duration())
	}
}

// reportBelow reports a figure, which must be under its bound. It is logged too, since a benchmark that fails
// prints no metrics.
func reportBelow(b *testing.B, unit string, value, bound float64) {
	b.Helper()
	b.ReportMetric(value, unit)
	if value >= bound {
		b.Errorf("%s: %.1f, which is not under %.1f", unit, value, bound)
		return
	}
	b.Logf("%s: %.1f", unit, value)
}
