package cluster

import (
	"context"
	"flag"
	"fmt"
	"net/http"
	"os"
	"reflect"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/lockstep/lockstep/e2e/internal/rig"
	"github.com/lockstep/lockstep/internal/fault"
	"github.com/lockstep/lockstep/internal/modeltest"
	"github.com/lockstep/lockstep/internal/report"
)

const token = "the-test-token"

func TestMain(m *testing.M) {
	if config := os.Getenv(natsConfigVariable); config != "" {
		runNATS(config)
	}
	_ = os.Setenv("LOCKSTEP_TOKEN", token) // fails only for a malformed name
	// The parallel tests mostly wait for timeouts, so more of them than cores can run. A flag on the command line wins.
	_ = flag.Set("test.parallel", "4")
	rig.Main(m)
}

func tiny(t testing.TB) string { return modeltest.Tiny(t, modeltest.Shape{}) }

// tinyRequests cover greedy decoding, sampling, penalties and stop strings.
var tinyRequests = func() (requests []rig.Request) {
	for i, fields := range []rig.Request{
		{"temperature": 0},
		{"temperature": 1, "top_p": 0.9},
		{"temperature": 0.7, "top_k": 20, "frequency_penalty": 0.5, "repetition_penalty": 1.2},
		{"temperature": 1.5, "stop": []string{"q", "Z"}, "min_tokens": 30},
	} {
		requests = append(requests, fields.With(rig.Request{"prompt": rig.Tokens(i, 5+13*i), "seed": i, "max_tokens": 60, "ignore_eos": true}))
	}
	return requests
}()

// reference answers requests on one undisturbed worker.
func reference(t testing.TB, model, flags string, requests ...rig.Request) []rig.Answer {
	t.Helper()
	s := rig.Serve(t, model, flags+" --threads 1 "+rig.Reference)
	defer s.Kill()
	return s.InTurn(requests...)
}

var tinyAnswers struct {
	sync.Mutex
	answers []rig.Answer
}

// tinyReference is the reference for tinyRequests, computed once.
func tinyReference(t testing.TB) []rig.Answer {
	t.Helper()
	tinyAnswers.Lock()
	defer tinyAnswers.Unlock()
	if tinyAnswers.answers == nil {
		tinyAnswers.answers = reference(t, tiny(t), "", tinyRequests...)
	}
	return tinyAnswers.answers
}

// answersRight fails the test unless a server of the tiny model answers as the reference does.
func answersRight(t testing.TB, s *rig.Server) {
	t.Helper()
	rig.Same(t, s.Together(tinyRequests...), tinyReference(t))
}

// startWorker runs a worker with no weights. Flags may override those before them, and prefix is the start of its command line.
func startWorker(t testing.TB, flags string, prefix ...string) *rig.Process {
	t.Helper()
	return rig.Start(t, slices.Concat(prefix, []string{rig.Binary, "worker", "--threads", "1", "--cache-dir", t.TempDir()}, strings.Fields(flags))...)
}

// joinFlags are those of the command that a server gives for joining it.
func joinFlags(s *rig.Server) string {
	return strings.TrimPrefix(s.Status().JoinCommand, "lockstep worker ")
}

// join starts a worker and waits until the server has admitted it.
func join(t testing.TB, s *rig.Server, flags string) *rig.Process {
	t.Helper()
	worker := startWorker(t, joinFlags(s)+" "+flags)
	worker.Await("joined")
	return worker
}

// rankPIDs are the processes of the first group, by rank.
func rankPIDs(s *rig.Server) (pids []int) {
	for _, rank := range s.Status().Groups[0].Ranks {
		pids = append(pids, rank.PID)
	}
	return pids
}

func awaitLayout(s *rig.Server, layout string) {
	s.T.Helper()
	rig.Eventually(s.T, rig.Patience, "the group serves as "+layout, func() bool {
		g := s.Status().Groups[0]
		return g.State == report.Ready && g.Layout == layout
	})
}

// provoke causes a fault, and returns the report that follows and how long that took to show.
func provoke(s *rig.Server, cause func()) (report.Stall, time.Duration) {
	s.T.Helper()
	before := s.Stalls()
	start := time.Now()
	cause()
	rig.Eventually(s.T, rig.Patience, "a stall is reported", func() bool {
		_, brief := s.Get("/debug/stalls?brief")
		return strings.Count(brief, `"verdict"`) > len(before)
	})
	took := time.Since(start)
	return s.Stalls()[len(before)], took
}

func blames(t testing.TB, stall report.Stall, rank, pid int, cause fault.Cause) {
	t.Helper()
	if stall.Rank != rank || stall.PID != pid || stall.Cause != cause {
		t.Errorf("blamed rank %d, pid %d, for %s; want rank %d, pid %d, for %s: %s",
			stall.Rank, stall.PID, string(stall.Cause), rank, pid, string(cause), stall.Verdict)
	}
}

func stallCount(t testing.TB, s *rig.Server, want int) {
	t.Helper()
	if stalls := s.Stalls(); len(stalls) != want {
		t.Errorf("%d stalls, want %d", len(stalls), want)
		for _, stall := range stalls {
			t.Log(stall.Verdict)
		}
	}
}

func contains(t testing.TB, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("no %q in: %.1000s", part, text)
		}
	}
}

// traffic keeps a stream of each request open, one after another, and fails the test for any that is
// taken and does not end as the reference did. A refusal with 503 is tried again.
type traffic struct {
	t       testing.TB
	cancel  context.CancelFunc
	clients sync.WaitGroup

	mu       sync.Mutex
	lastSent []time.Time // by client, of its last request that was answered
	answers  int
	tokens   int
	refusals int
	// longestGap is since the last awaitAnswers.
	longestGap, longestEver time.Duration
}

func tinyTraffic(t testing.TB, s *rig.Server) *traffic {
	return startTraffic(t, s, tinyRequests, tinyReference(t))
}

func startTraffic(t testing.TB, s *rig.Server, requests []rig.Request, want []rig.Answer) *traffic {
	tr := openTraffic(t, s, requests, want)
	tr.awaitAnswers()
	return tr
}

func openTraffic(t testing.TB, s *rig.Server, requests []rig.Request, want []rig.Answer) *traffic {
	running, cancel := context.WithCancel(t.Context())
	tr := &traffic{t: t, cancel: cancel, lastSent: make([]time.Time, len(requests))}
	t.Cleanup(tr.stop)
	for i, r := range requests {
		tr.clients.Go(func() {
			for running.Err() == nil {
				sent := time.Now()
				if a := s.Stream(t.Context(), r, nil); t.Context().Err() == nil {
					tr.check(i, sent, a, want[i])
				}
				time.Sleep(5 * time.Millisecond)
			}
		})
	}
	return tr
}

func (tr *traffic) check(client int, sent time.Time, got, want rig.Answer) {
	tr.mu.Lock()
	defer tr.mu.Unlock()
	switch {
	case got.Status == http.StatusServiceUnavailable && got.RetryAfter != "":
		tr.refusals++
	case got.Err != nil || !reflect.DeepEqual(got.Output, want.Output):
		tr.t.Errorf("request %d: error %v, tokens %v, want %v", client, got.Err, got.Tokens, want.Tokens)
		tr.cancel()
	default:
		tr.lastSent[client], tr.longestGap = sent, max(tr.longestGap, got.LongestGap)
		tr.longestEver = max(tr.longestEver, got.LongestGap)
		tr.answers, tr.tokens = tr.answers+1, tr.tokens+got.CompletionTokens
	}
}

// awaitAnswers waits until every client has the answer to a request that it sent after this call.
// It returns the longest pause of a stream since the last call.
func (tr *traffic) awaitAnswers() (longestGap time.Duration) {
	tr.t.Helper()
	start := time.Now()
	rig.Eventually(tr.t, rig.Patience, "every client is answered", func() bool {
		if tr.t.Failed() {
			tr.t.FailNow()
		}
		tr.mu.Lock()
		defer tr.mu.Unlock()
		longestGap, tr.longestGap = max(longestGap, tr.longestGap), 0
		return !slices.ContainsFunc(tr.lastSent, start.After)
	})
	return longestGap
}

// stop lets the open streams end.
func (tr *traffic) stop() {
	tr.cancel()
	tr.clients.Wait()
}

func (tr *traffic) String() string {
	tr.mu.Lock()
	defer tr.mu.Unlock()
	return fmt.Sprintf("%d streams and %d tokens were right, and %d requests were told to retry", tr.answers, tr.tokens, tr.refusals)
}

func logCount(t testing.TB, p *rig.Process, text string, want int) {
	t.Helper()
	if got := strings.Count(p.Output(), text); got != want {
		t.Errorf("the log has %q %d times, want %d", text, got, want)
	}
}

// memoryIsShared checks with which ranks each rank of the first group shares memory.
func memoryIsShared(t testing.TB, s *rig.Server, want string) {
	t.Helper()
	var got [][]int
	for _, rank := range s.Status().Groups[0].Ranks {
		got = append(got, rank.SharesMemoryWith)
	}
	if fmt.Sprint(got) != want {
		t.Errorf("the ranks share memory with %v, want %s", got, want)
	}
}
