package observe

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/lockstep/lockstep/e2e/internal/rig"
	"github.com/lockstep/lockstep/internal/modeltest"
)

type level struct {
	Requests, Completed int
	Rate                float64 `json:"requests_per_s"`
	Failures            []struct {
		Kind  string
		Count int
	}
	Refusal struct{ P50, P99, Max float64 } `json:"refusal_ms"`
}

// sweep runs `lockstep bench` to its end, and calls meanwhile every second.
func sweep(b *testing.B, s *rig.Server, flags string, meanwhile func()) (levels []level, exitCode int) {
	saved := filepath.Join(b.TempDir(), "report.json")
	flags += " --input-len 32 --output-len 30 --knee-time 0 --queue-timeout 10m --url " + s.URL + " --json " + saved
	tester := rig.Start(b, append([]string{rig.Binary, "bench"}, strings.Fields(flags)...)...)
	for ; !tester.Ended(); time.Sleep(time.Second) {
		meanwhile()
	}
	var result struct{ Servers []struct{ Levels []level } }
	text, err := os.ReadFile(saved)
	check(b, err)
	check(b, json.Unmarshal(text, &result))
	return result.Servers[0].Levels, tester.Wait()
}

// BenchmarkShiftingSpeculation sweeps across the thresholds of both shift parallelism and speculation, at which ranks
// that decided for themselves would disagree. Every other sweep is biased so that the speculator is often right.
func BenchmarkShiftingSpeculation(b *testing.B) {
	config := fmt.Sprintf(`{"method":"arctic","model":%q,"num_speculative_tokens":3,"enable_suffix_decoding":true,"disable_by_batch_size":64}`,
		modeltest.EchoSpeculator(b, 576, 49152))
	s := rig.Serve(b, modeltest.SmolLM(b), "-q q8_0 --ulysses-sequence-parallel-size 2 --enable-shift-parallel --shift-parallel-threshold 256 -sc "+config)
	biases, requests := []string{`--extra-body {"logit_bias":{"260":9,"28":9}}`, ""}, 0
	for turn := 0; b.Loop(); turn++ {
		for clients := 1; clients <= 256; clients *= 2 {
			flags := fmt.Sprintf("--concurrency %d --requests %d --warmup 0 --verify=1 %s", clients, max(clients, 4), biases[turn%2])
			levels, code := sweep(b, s, flags, func() {})
			if code != 0 {
				b.Fatalf("%s: exit code %d: %+v", flags, code, levels)
			}
			requests += levels[0].Completed
		}
	}
	s.NoStall()
	b.ReportMetric(b.Elapsed().Seconds(), "seconds")
	b.ReportMetric(float64(requests), "requests")
	for _, d := range s.Status().Speculation {
		b.ReportMetric(float64(d.Drafted), d.Name+"-drafted")
		b.ReportMetric(float64(d.Accepted), d.Name+"-accepted")
	}
}

// BenchmarkOverload offers ten times the load that the server holds, for five minutes.
func BenchmarkOverload(b *testing.B) {
	s := rig.Serve(b, modeltest.SmolLM(b), "-q q8_0")
	held, _ := sweep(b, s, "--concurrency 64 --requests 64", func() {})
	worker := s.Status().Groups[0].Ranks[0].PID
	var resident []float64
	levels, _ := sweep(b, s, fmt.Sprintf("--request-rate %.1f --duration 5m", 10*held[0].Rate), func() {
		resident = append(resident, residentMiB(b, s.PID)+residentMiB(b, worker))
	})
	s.NoStall()
	l := levels[0]
	for _, failure := range l.Failures {
		if failure.Kind != "refused" {
			b.Errorf("%d accepted requests ended as %s", failure.Count, failure.Kind)
		}
	}
	b.ReportMetric(10*held[0].Rate, "offered/s")
	b.ReportMetric(float64(l.Completed), "completed")
	b.ReportMetric(float64(l.Requests-l.Completed), "refused")
	b.ReportMetric(l.Refusal.P50, "refusal-p50-ms")
	b.ReportMetric(l.Refusal.P99, "refusal-p99-ms")
	b.ReportMetric(l.Refusal.Max, "refusal-max-ms")
	for minute := range len(resident) / 60 {
		b.ReportMetric(slices.Max(resident[minute*60:][:60]), fmt.Sprintf("minute%d-MiB", minute+1))
	}
}

func residentMiB(b *testing.B, pid int) float64 {
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	if err != nil {
		b.Skip("resident memory is read from /proc:", err)
	}
	kib, err := strconv.ParseFloat(string(regexp.MustCompile(`VmRSS:\s*(\d+)`).FindSubmatch(status)[1]), 64)
	check(b, err)
	return kib / 1024
}
