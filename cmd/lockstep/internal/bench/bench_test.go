package bench

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/lockstep/lockstep/cmd/lockstep/internal/bench/benchtest"
	"github.com/lockstep/lockstep/cmd/lockstep/internal/bench/report"
	"github.com/lockstep/lockstep/cmd/lockstep/internal/bench/workload"
	"github.com/lockstep/lockstep/cmd/lockstep/internal/client"
)

const (
	prefill, step = 100 * time.Millisecond, 10 * time.Millisecond
	answerMs      = 100 + 29*10
	probes        = 1 // requests that precede the first level, with no warm-up
)

func clockwork() *benchtest.Server { return &benchtest.Server{Prefill: prefill, Step: step} }

func configFor(t *testing.T, server http.Handler, loads ...float64) Config {
	return Config{
		Targets: []Target{{URL: "server"}}, Transport: benchtest.InMemory(t, server), Progress: io.Discard,
		Workload: workload.Synthetic{Input: workload.Exactly(32)}, OutputLen: workload.Exactly(30), Route: client.Completions, Seed: 1,
		Axis: report.Concurrency, Loads: loads, Rounds: 1, QueueTimeout: time.Minute, StallTimeout: 15 * time.Second,
	}
}

func mustRun(t *testing.T, cfg Config) (*report.Report, []report.Level) {
	t.Helper()
	result, err := Run(t.Context(), cfg)
	if err != nil {
		t.Fatal(err)
	}
	return result, result.Servers[0].Levels
}

func near(t *testing.T, name string, got, want float64) {
	t.Helper()
	if !(math.Abs(got-want) <= 0.001*want) {
		t.Errorf("%s is %g, want %g", name, got, want)
	}
}

func wantOutcome(t *testing.T, result *report.Report, want error) {
	t.Helper()
	if got := result.Err(); !errors.Is(got, want) {
		t.Errorf("the outcome is %q, want %q", got, want)
	}
}

func table(t *testing.T, result *report.Report) string {
	var text strings.Builder
	if err := result.WriteTable(&text); err != nil {
		t.Fatal(err)
	}
	return text.String()
}

func load(t *testing.T, lines ...string) workload.Workload {
	return loadWith(t, workload.Options{}, lines...)
}

func loadWith(t *testing.T, options workload.Options, lines ...string) workload.Workload {
	path := filepath.Join(t.TempDir(), "workload.jsonl")
	if err := os.WriteFile(path, []byte(strings.Join(lines, "\n")), 0o600); err != nil {
		t.Fatal(err)
	}
	w, err := workload.Load(path, options)
	if err != nil {
		t.Fatal(err)
	}
	return w
}

func inFakeTime(t *testing.T, name string, test func(*testing.T)) {
	t.Run(name, func(t *testing.T) { synctest.Test(t, test) })
}

func TestFiguresAreTheTruth(t *testing.T) {
	for _, route := range []string{client.Completions, client.Chat} {
		inFakeTime(t, route, func(t *testing.T) {
			server := clockwork()
			server.Slots, server.EarlyRole = 4, true
			cfg := configFor(t, server, 1, 2, 4, 8)
			cfg.Route, cfg.Warmup = route, 2
			result, levels := mustRun(t, cfg)
			for _, l := range levels {
				served, waited := min(l.Load, 4), max(0, l.Load/4-1)*answerMs
				near(t, "requests/s", l.RequestRate, served*1000/answerMs)
				near(t, "goodput", l.Goodput, l.RequestRate)
				near(t, "tokens/s", l.OutputRate, 30*served*1000/answerMs)
				near(t, "TTFT", l.TTFT.P50, waited+100)
				near(t, "TPOT", l.TPOT.P99, 10)
				near(t, "ITL", l.ITL.Max, 10)
				near(t, "latency", l.Latency.P90, waited+answerMs)
			}
			if knee := result.Servers[0].Knee; knee == nil || *knee != 4 {
				t.Errorf("want the knee at 4:\n%s", table(t, result))
			}
			wantOutcome(t, result, nil)
		})
	}
	inFakeTime(t, "tokens come from usage, not events", func(t *testing.T) {
		server := clockwork()
		server.PerEvent = 4
		cfg := configFor(t, server, 1)
		cfg.OutputLen = workload.Exactly(29)
		_, levels := mustRun(t, cfg)
		near(t, "tokens/s", levels[0].OutputRate, 29/0.17)
		near(t, "TPOT", levels[0].TPOT.P50, 2.5)
		near(t, "ITL", levels[0].ITL.P50, 10)
		near(t, "cache hits", *levels[0].CacheHits, 0.25)
		near(t, "acceptance", *levels[0].DraftAcceptance, 0.5)
	})
	inFakeTime(t, "tokens with no text and no usage", func(t *testing.T) {
		server := clockwork()
		server.NoTokenizer, server.NoUsage, server.Word = true, true, func(*benchtest.Request, int) string { return "" }
		result, levels := mustRun(t, configFor(t, server, 1))
		near(t, "TTFT", levels[0].TTFT.P50, 100)
		near(t, "TPOT", levels[0].TPOT.P50, 10)
		if !strings.Contains(table(t, result), "sends no usage") {
			t.Error("the report does not say that tokens were guessed")
		}
	})
}

func TestOpenLoopKeepsItsScheduleWhenTheServerFallsBehind(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server := clockwork()
		server.Slots = 1
		cfg := configFor(t, server, 100)
		cfg.Axis, cfg.Duration, cfg.OutputLen, cfg.QueueTimeout = report.RequestRate, 10*time.Second, workload.Exactly(1), time.Hour
		_, levels := mustRun(t, cfg)
		requests := server.Requests()[probes:]
		span := requests[len(requests)-1].Arrived.Sub(requests[0].Arrived)
		if len(requests) != 1000 || span < 9900*time.Millisecond || span > 10*time.Second {
			t.Fatalf("%d requests arrived over %v, want 1000 over 10s", len(requests), span)
		}
		short := 0.0
		for i := 1; i < len(requests); i++ {
			if requests[i].Arrived.Sub(requests[i-1].Arrived) < 10*time.Millisecond {
				short++
			}
		}
		if want := 1 - 1/math.E; math.Abs(short/999-want) > 0.04 {
			t.Errorf("%.2f of the gaps are below the mean, want an exponential's %.2f", short/999, want)
		}
		near(t, "the last TTFT", levels[0].TTFT.Max, milliseconds(1000*prefill-span))
	})
}

func TestALateRequestIsTimedFromWhenItWasDue(t *testing.T) {
	due := time.Now()
	sent, first := due.Add(time.Second), due.Add(time.Second+prefill)
	var tally tally
	tally.add(exchange{due: due, sent: sent, answer: client.Answer{Arrivals: []time.Time{first}, End: first}}, nil)
	figures := tally.figures(due)
	near(t, "TTFT", figures.TTFT.Max, 1100)
	near(t, "send lag", figures.SendLag.Max, 1000)
}

func TestPromptsAreExactAndNeverRepeat(t *testing.T) {
	for name, server := range map[string]*benchtest.Server{
		"ids of words":                     {},
		"ids with no tokenizer":            {NoTokenizer: true},
		"ids of a tiny vocabulary":         {NoTokenizer: true, Vocabulary: 128},
		"text, for a server that adds BOS": {NoIDs: true},
	} {
		inFakeTime(t, name, func(t *testing.T) {
			cfg := configFor(t, server, 1, 8)
			cfg.Workload, cfg.Rounds, cfg.Warmup, cfg.OutputLen = workload.Synthetic{Input: workload.Exactly(32), Prefix: 8}, 2, 2, workload.Exactly(2)
			mustRun(t, cfg)
			prompts, prefixes := map[string]bool{}, map[string]bool{}
			for _, request := range server.Requests()[probes:] {
				if len(request.Tokens) != 32 {
					t.Fatalf("a prompt has %d tokens", len(request.Tokens))
				}
				prompts[fmt.Sprint(request.Tokens[:16])], prefixes[fmt.Sprint(request.Tokens[:8])] = true, true
			}
			if want := 2 + 2*(16+32); len(prompts) != want || len(prefixes) != 1 {
				t.Errorf("%d first pages and %d prefixes, want %d and 1", len(prompts), len(prefixes), want)
			}
		})
	}
}

func TestServersTakeTurnsOnTheSamePrompts(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		fast, slow := clockwork(), &benchtest.Server{Prefill: 2 * prefill, Step: 2 * step, Key: "secret"}
		mux := http.NewServeMux()
		mux.Handle("fast/", fast)
		mux.Handle("slow/", slow)
		cfg := configFor(t, mux, 1)
		cfg.Targets, cfg.Rounds, cfg.Requests = []Target{{URL: "fast"}, {URL: "http://slow/v1/", Key: "secret"}}, 3, 1
		result, _ := mustRun(t, cfg)
		for round, fastFirst := range []bool{true, false, true} {
			a, b := fast.Requests()[probes+round], slow.Requests()[probes+round]
			if !slices.Equal(a.Tokens, b.Tokens) || a.Arrived.Before(b.Arrived) != fastFirst {
				t.Errorf("round %d: other prompts, or the wrong order", round)
			}
		}
		if text := table(t, result); !strings.Contains(text, "fast ÷ slow") || !strings.Contains(text, "2.00×  0.50×") {
			t.Errorf("no ratios in:\n%s", text)
		}
	})
}

func TestSearchFindsTheHighestLoadWithinTheSLO(t *testing.T) {
	for name, c := range map[string]struct {
		ttft, highest, want float64
		outcome             error
	}{
		"between two doublings": {150, 1024, 11, nil},
		"the upper bound holds": {150, 6, 6, nil},
		"no load meets it":      {50, 1024, 0, report.MissedSLO},
	} {
		inFakeTime(t, name, func(t *testing.T) {
			server := clockwork()
			server.Slots = 11
			cfg := configFor(t, server, 1, c.highest)
			cfg.Search, cfg.SLO, cfg.OutputLen = true, &report.SLO{TTFT: c.ttft, Percent: 99}, workload.Exactly(2)
			result, _ := mustRun(t, cfg)
			if best := result.Servers[0].BestSLO; best == nil != (c.want == 0) || best != nil && *best != c.want {
				t.Errorf("want %g:\n%s", c.want, table(t, result))
			}
			wantOutcome(t, result, c.outcome)
		})
	}
	for _, capacity := range []float64{0.013, 1, 7.3, 900} {
		var server report.Server
		for load, more := 0.01, true; more; load, more = searchNext(server.Levels, 0.01, 1e4, false) {
			server.Add(report.Level{Load: load, MeetsSLO: new(load <= capacity)})
		}
		if best := *server.BestSLO; best > capacity || best*searchPrecision < capacity {
			t.Errorf("the search for a rate of %g found %g", capacity, best)
		}
	}
}

func TestGoodputCountsOnlyRequestsWithinEveryLimit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server := clockwork()
		server.Intercept = func(_ http.ResponseWriter, r *benchtest.Request, token int) bool {
			if r.Number%4 == 0 && token == 5 {
				time.Sleep(time.Second)
			}
			return false
		}
		cfg := configFor(t, server, 1)
		cfg.SLO = &report.SLO{TTFT: 100, ITL: 500, Percent: 99}
		result, levels := mustRun(t, cfg)
		near(t, "goodput", levels[0].Goodput, 0.75*levels[0].RequestRate)
		wantOutcome(t, result, report.MissedSLO)
	})
}

func TestConversationsCarryTheirHistory(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server := clockwork()
		server.Word = func(*benchtest.Request, int) string { return "live" }
		cfg := configFor(t, server, 1)
		cfg.Route, cfg.OutputLen = client.Chat, workload.Length{}
		cfg.Workload = load(t, `{"max_tokens":1,"messages":[{"role":"user","content":"a"},{"role":"user","content":"b"},`+
			`{"role":"assistant","content":"recorded"},{"role":"tool","content":"c"}]}`)
		mustRun(t, cfg)
		var got []string
		for _, request := range server.Requests()[probes:] {
			got = append(got, fmt.Sprint(request.Messages))
		}
		want := []string{"[{user a}]", "[{user a} {assistant live} {user b}]", "[{user a} {assistant live} {user b} {assistant recorded} {tool c}]"}
		if !slices.Equal(got, want) {
			t.Errorf("got %q", got)
		}
	})
}

func TestAFileIsNotRepeatedUnlessAsked(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cfg := configFor(t, clockwork(), 1, 2)
		cfg.Workload = load(t, `{"prompt":"a"}`, `{"prompt":"b"}`, `{"prompt":"c"}`)
		if _, levels := mustRun(t, cfg); levels[0].Completed != 1 || levels[1].Completed != 2 {
			t.Errorf("the levels did not share the file: %+v", levels)
		}
		cfg.Duration = time.Minute
		if result, levels := mustRun(t, cfg); len(levels) != 1 || levels[0].CutShort == "" || len(result.Notes) != 1 {
			t.Errorf("the report does not say that the prompts ran out:\n%s", table(t, result))
		}
		cfg.Duration, cfg.Requests = 0, 5
		if _, err := Run(t.Context(), cfg); err == nil || !strings.Contains(err.Error(), "--repeat-prompts") {
			t.Errorf("got %v", err)
		}
		cfg.Repeat = true
		if _, levels := mustRun(t, cfg); levels[1].Completed != 5 {
			t.Errorf("completed %d", levels[1].Completed)
		}
	})
}

func TestATraceKeepsItsTimingAndSharing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server := clockwork()
		cfg := configFor(t, server, 1, 4)
		cfg.Axis, cfg.OutputLen = report.TraceSpeed, workload.Length{}
		lines := []string{
			`{"timestamp":5000,"input_length":8192,"output_length":64,"hash_ids":[0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15]}`,
			`{"timestamp":7000,"input_length":1280,"output_length":32,"hash_ids":[0,1,16]}`,
		}
		cfg.Workload = load(t, lines...)
		if _, err := Run(t.Context(), cfg); err == nil || !strings.Contains(err.Error(), "--length-scale 0.25") {
			t.Fatalf("a trace longer than the context gave %v", err)
		}
		cfg.Workload = loadWith(t, workload.Options{LengthScale: 1.0 / 16}, lines...)
		mustRun(t, cfg)
		requests := server.Requests()[probes:]
		for level, gap := range []time.Duration{2 * time.Second, time.Second / 2} {
			a, b := requests[2*level], requests[2*level+1]
			if b.Arrived.Sub(a.Arrived) != gap || len(a.Tokens) != 512 || len(b.Tokens) != 80 || b.MaxTokens != 2 {
				t.Errorf("level %d: gap %v, %d and %d tokens in, %d out", level, b.Arrived.Sub(a.Arrived), len(a.Tokens), len(b.Tokens), b.MaxTokens)
			}
			if !slices.Equal(a.Tokens[:64], b.Tokens[:64]) || a.Tokens[64] == b.Tokens[64] {
				t.Errorf("level %d: the prompts do not share exactly two blocks", level)
			}
		}
		if slices.Equal(requests[0].Tokens[:16], requests[2].Tokens[:16]) {
			t.Error("the second level would hit the first one's cache")
		}
	})
}

func TestCtrlCKeepsWhatWasMeasured(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), prefill+(16*answerMs+2*answerMs+50)*time.Millisecond)
		defer cancel()
		result, err := Run(ctx, configFor(t, clockwork(), 1, 2, 4))
		if err != nil {
			t.Fatal(err)
		}
		levels := result.Servers[0].Levels
		if len(levels) != 2 || levels[0].Completed != 16 || levels[1].Requests != 4 || levels[1].Completed != 4 || levels[1].CutShort == "" {
			t.Errorf("got:\n%s", table(t, result))
		}
		wantOutcome(t, result, report.Interrupted)
	})
}
