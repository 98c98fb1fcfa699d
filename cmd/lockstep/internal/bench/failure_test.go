package bench

import (
	"fmt"
	"net/http"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/lockstep/lockstep/cmd/lockstep/internal/bench/benchtest"
	"github.com/lockstep/lockstep/cmd/lockstep/internal/bench/report"
	"github.com/lockstep/lockstep/cmd/lockstep/internal/client"
)

func TestEachFailureIsCountedAsItsKindAndTheSweepGoesOn(t *testing.T) {
	type misdeed = func(http.ResponseWriter, *benchtest.Request)
	status := func(code int) misdeed {
		return func(w http.ResponseWriter, _ *benchtest.Request) { benchtest.Fail(w, code, "because") }
	}
	write := func(text string) misdeed {
		return func(w http.ResponseWriter, _ *benchtest.Request) { fmt.Fprint(w, text) }
	}
	forever := func(text string) misdeed {
		return func(w http.ResponseWriter, r *benchtest.Request) {
			for sleep(r.Context, time.Second) {
				fmt.Fprint(w, text)
				w.(http.Flusher).Flush()
			}
		}
	}
	hang := func(_ http.ResponseWriter, r *benchtest.Request) { <-r.Context.Done() }
	drop := func(http.ResponseWriter, *benchtest.Request) { panic(http.ErrAbortHandler) }
	for name, c := range map[string]struct {
		token   int
		do      misdeed
		kind    client.Kind
		example string
	}{
		"429":                            {0, status(429), client.Refused, "HTTP 429: because"},
		"503":                            {0, status(503), client.Unavailable, "because"},
		"400":                            {0, status(400), client.Rejected, "because"},
		"500":                            {0, status(500), client.ServerError, "because"},
		"no reply":                       {0, drop, client.Connection, "EOF"},
		"not a stream":                   {0, write("{}"), client.Broken, "not an event stream"},
		"silence before the first token": {0, hang, client.Queued, "no first token in 20s"},
		"silence after it":               {3, hang, client.Stalled, "silent for 15s"},
		"keep-alives are silence":        {3, forever(": ping\n\n"), client.Stalled, "silent"},
		"an endless stream":              {3, forever(`data: {"choices":[{"text":"a"}]}` + "\n\n"), client.Broken, "past max_tokens"},
		"an error event":                 {3, write(`data: {"error":{"message":"rank 1 died"}}` + "\n\n"), client.StreamError, "rank 1 died"},
		"a named error event":            {3, write("event: error\r\ndata: boom\r\n\r\n"), client.StreamError, "boom"},
		"no finish_reason":               {3, write("data: [DONE]\n\n"), client.Broken, "finish_reason"},
		"a cut connection":               {3, drop, client.Broken, "cut"},
		"malformed JSON":                 {3, write("data: {\n\n"), client.Broken, "malformed"},
	} {
		inFakeTime(t, name, func(t *testing.T) {
			server := clockwork()
			server.Intercept = func(w http.ResponseWriter, r *benchtest.Request, token int) bool {
				if r.Number != 3 || token != c.token {
					return false
				}
				c.do(w, r)
				return true
			}
			cfg := configFor(t, server, 2, 4)
			cfg.QueueTimeout = 20 * time.Second
			result, levels := mustRun(t, cfg)
			failures := levels[0].Failures
			if len(failures) != 1 || failures[0].Kind != c.kind || !strings.Contains(failures[0].Example, c.example) || levels[0].Completed != 15 || levels[1].Completed != 16 {
				t.Errorf("got:\n%s", table(t, result))
			}
			if c.kind == client.Stalled {
				wantOutcome(t, result, report.HadStalls)
			} else {
				wantOutcome(t, result, report.HadErrors)
			}
		})
	}
}

func TestAStallThatTheServerRecoversFromIsNamedAtItsLevel(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const verdict = "rank 1 on host b stopped in step 9, layer 3, attention all-reduce: its process is frozen"
		server := clockwork()
		server.AddStall("an old stall")
		server.Intercept = func(_ http.ResponseWriter, r *benchtest.Request, token int) bool {
			if r.Number == 20 && token == 10 {
				time.Sleep(3 * time.Second)
				server.AddStall(verdict)
			}
			return false
		}
		result, levels := mustRun(t, configFor(t, server, 1, 2, 4))
		text := table(t, result)
		if !strings.Contains(text, "concurrency 2: stall: "+verdict+" (longest pause in a stream: 3.0 s; before a first token: 0.1 s)") ||
			len(levels[0].Stalls)+len(levels[2].Stalls) != 0 || levels[1].Completed != 16 || levels[2].Completed != 16 {
			t.Errorf("got:\n%s", text)
		}
		wantOutcome(t, result, report.HadStalls)
	})
}

func TestAStallInTheWarmUpIsReportedWithTheFirstLevel(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server := clockwork()
		server.Intercept = func(_ http.ResponseWriter, r *benchtest.Request, token int) bool {
			if r.Number == 2 && token == 1 {
				server.AddStall("rank 1 stopped")
			}
			return false
		}
		cfg := configFor(t, server, 1, 2)
		cfg.Warmup = 4
		result, levels := mustRun(t, cfg)
		if len(levels[0].Stalls) != 1 || levels[0].Stalls[0].Verdict != "rank 1 stopped; that was in the warm-up" || levels[1].Stalls != nil {
			t.Errorf("got:\n%s", table(t, result))
		}
		wantOutcome(t, result, report.HadStalls)
	})
}

func TestAServerThatHangsForGoodEndsItsTest(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server := clockwork()
		server.Intercept = func(_ http.ResponseWriter, r *benchtest.Request, _ int) bool {
			if r.Number > 5 {
				<-r.Context.Done()
			}
			return r.Number > 5
		}
		cfg := configFor(t, server, 1, 2, 4, 8)
		cfg.Requests = 1000
		start := time.Now()
		result, levels := mustRun(t, cfg)
		if took := time.Since(start); took > 3*cfg.QueueTimeout || len(levels) != 2 || len(result.Notes) != 1 {
			t.Errorf("after %v:\n%s", took, table(t, result))
		}
	})
}

func TestARefusedClientWaitsForRetryAfter(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server := clockwork()
		server.Intercept = func(w http.ResponseWriter, r *benchtest.Request, _ int) bool {
			if r.Number >= probes {
				time.Sleep(2 * time.Millisecond)
				benchtest.Fail(w, http.StatusTooManyRequests, "full")
			}
			return r.Number >= probes
		}
		cfg := configFor(t, server, 1)
		cfg.Duration = 10 * time.Second
		_, levels := mustRun(t, cfg)
		near(t, "refusals", float64(levels[0].Failed(client.Refused)), 10)
		near(t, "refusal time", levels[0].Refusal.Max, 2)
	})
}

func TestVerifyFindsAnAnswerThatDependsOnTheLoad(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server := clockwork()
		var mu sync.Mutex
		together := map[time.Time]int{}
		server.Intercept = func(_ http.ResponseWriter, r *benchtest.Request, token int) bool {
			mu.Lock()
			defer mu.Unlock()
			if token == 0 {
				together[r.Arrived]++
			}
			return false
		}
		server.Word = func(r *benchtest.Request, token int) string {
			mu.Lock()
			defer mu.Unlock()
			if together[r.Arrived] >= 4 && token == 1 {
				return " drift"
			}
			return fmt.Sprint(" ", r.Fields["seed"])
		}
		cfg := configFor(t, server, 2, 4)
		cfg.Verify = 3
		result, levels := mustRun(t, cfg)
		if levels[0].Verified != 3 || len(levels[0].Mismatches) != 0 || len(levels[1].Mismatches) != 3 || levels[1].Requests != 16 {
			t.Errorf("got:\n%s", table(t, result))
		}
		if again := server.Requests()[probes+16]; again.Fields["cache_salt"] == nil || again.Fields["seed"] == nil {
			t.Errorf("the second request is unseeded or may use the cache: %v", again.Fields)
		}
		near(t, "tokens/s", levels[0].OutputRate, 2*30*1000.0/answerMs)
		wantOutcome(t, result, report.Mismatched)
	})
}

func TestVerifyAlwaysChecksTheLongestPause(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server := clockwork()
		server.Word = func(r *benchtest.Request, token int) string {
			if r.Number == 7 && token == 5 {
				time.Sleep(3 * time.Second)
				return " damaged"
			}
			return " fine"
		}
		cfg := configFor(t, server, 1)
		cfg.Verify = 1
		if result, levels := mustRun(t, cfg); len(levels[0].Mismatches) != 1 {
			t.Errorf("got:\n%s", table(t, result))
		}
	})
}
