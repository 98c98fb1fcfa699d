package cluster

import (
	"encoding/json"
	"net/http"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/lockstep/lockstep/e2e/internal/rig"
	"github.com/lockstep/lockstep/internal/modeltest"
	"github.com/lockstep/lockstep/internal/report"
)

func healthIs(s *rig.Server, want int) func() bool {
	return func() bool {
		status, _ := s.Get("/health")
		return status == want
	}
}

// awaitLoading returns the processes of a group that has its workers and is not yet ready.
func awaitLoading(s *rig.Server) (pids []int) {
	s.T.Helper()
	rig.Eventually(s.T, rig.Patience, "the group is loading", func() bool {
		g := s.Status().Groups[0]
		if g.State == report.Ready {
			s.T.Fatal("the group loaded too quickly to be caught at it")
		}
		for _, rank := range g.Ranks {
			pids = append(pids, rank.PID)
		}
		return pids != nil
	})
	return pids
}

// slowToLoad is a model whose ranks take a good part of a second to make their seeded weights.
func slowToLoad(t *testing.T) (model, flags string) {
	return modeltest.TinyConfig(t, modeltest.Shape{Layers: 32, Hidden: 768, MLP: 3072}), " --load-format dummy -q q8_0 --threads 1 "
}

var oneShortRequest = rig.Request{"prompt": rig.Tokens(0, 4), "max_tokens": 4, "ignore_eos": true, "seed": 1}

func TestA1IdleWorkersAreMissedWithoutARequest(t *testing.T) { killIdleWorkers(t) }

func killIdleWorkers(t testing.TB) {
	s := rig.Launch(t, tiny(t), "-tp 2 --local-workers 0")
	workers := []*rig.Process{join(t, s, ""), join(t, s, "")}
	s.AwaitReady()
	for _, worker := range workers {
		worker.Kill()
	}
	took := rig.Eventually(t, rig.Patience, "/health says 503", healthIs(s, http.StatusServiceUnavailable))
	reportTime(t, "health-503", took, frozenNamedWithin)
	join(t, s, "")
	join(t, s, "")
	awaitLayout(s, "tp 2")
	if !healthIs(s, http.StatusOK)() {
		t.Error("/health does not say 200 again")
	}
	answersRight(t, s)
}

func TestA2NoChildOutlivesAKilledServer(t *testing.T) {
	model, flags := slowToLoad(t)
	flags += "-tp 2"
	killServer := func(s *rig.Server, children []int) {
		rig.Signal(t, s.PID, syscall.SIGKILL)
		rig.Eventually(t, rig.Patience, "no child is left", func() bool { return !slices.ContainsFunc(children, rig.Alive) })
		s.Wait()
	}
	s := rig.Launch(t, model, flags)
	flags += " --port " + s.URL[strings.LastIndexByte(s.URL, ':')+1:] + " --nats-listen " + strings.TrimPrefix(natsURLOf(s), "nats://")
	killServer(s, awaitLoading(s))

	s = rig.Serve(t, model, flags)
	flowing, ended := s.Background(oneShortRequest.With(rig.Request{"max_tokens": 4000}))
	flowing()
	killServer(s, rankPIDs(s))
	if a := ended()[0]; a.Err == nil {
		t.Errorf("the stream ended with %q", a.Finish)
	}

	rig.Serve(t, model, flags).InTurn(oneShortRequest)
}

func TestA3HealthAnswersDuringLongPrompts(t *testing.T) { askHealthDuringLongPrompts(t) }

func askHealthDuringLongPrompts(t testing.TB) {
	s := rig.Serve(t, tiny(t), "--threads 1")
	var requests []rig.Request
	for seed := range 4 {
		requests = append(requests, oneShortRequest.With(rig.Request{"prompt": rig.Tokens(seed, 2000)}))
	}
	done := make(chan []rig.Answer, 1)
	go func() { done <- s.Together(requests...) }()
	var slowest time.Duration
	answeredDuringWork := false
	for len(done) == 0 {
		runningBefore := s.Status().Running
		start := time.Now()
		if !healthIs(s, http.StatusOK)() {
			t.Fatal("/health does not say 200")
		}
		slowest = max(slowest, time.Since(start))
		if runningBefore > 0 && s.Status().Running > 0 {
			answeredDuringWork = true
		}
		time.Sleep(10 * time.Millisecond)
	}
	if !answeredDuringWork {
		t.Error("/health was never answered while a prompt was computed")
	}
	reportTime(t, "slowest-health", slowest, time.Second)
	for _, a := range <-done {
		if a.Err != nil {
			t.Error(a.Err)
		}
	}
	s.NoStall()
}

func TestA4WorkerThatJoinsLeavesAStreamAlone(t *testing.T) {
	t.Parallel()
	model, request := tiny(t), tinyRequests[1].With(rig.Request{"max_tokens": 200})
	want := reference(t, model, "", request)
	// The slow drill stretches the stream over seconds.
	s := rig.Serve(t, model, "--threads 1 --inject action=slow,step=1 "+rig.NoSpeculation)
	epoch := s.Status().Groups[0].Epoch
	flowing, ended := s.Background(request)
	flowing()
	join(t, s, "")
	if status := s.Status(); status.Running != 1 || len(status.Spares) != 1 {
		t.Errorf("want the stream running and one spare, got %+v", status)
	}
	rig.Same(t, ended(), want)
	if s.Status().Groups[0].Epoch != epoch {
		t.Error("the group was formed again")
	}
}

func TestA5RankLostWhileLoadingIsReplaced(t *testing.T) {
	model, flags := slowToLoad(t)
	for _, c := range signalCases {
		s := rig.Launch(t, model, flags+"-tp 2"+quick)
		pid := awaitLoading(s)[1]
		stall, _ := provoke(s, func() { rig.Signal(t, pid, c.signal) })
		blames(t, stall, 1, pid, c.cause)
		s.AwaitReady()
		s.InTurn(oneShortRequest)
		stallCount(t, s, 1)
	}
}

func TestA5StartThatKeepsFailingNamesTheRank(t *testing.T) {
	model, flags := slowToLoad(t)
	s := rig.Launch(t, model, flags+"-tp 2")
	for range 2 {
		kill(s, awaitLoading(s)[1])
	}
	rig.Signal(t, awaitLoading(s)[1], syscall.SIGKILL)
	if code := s.Wait(); code != 1 {
		t.Errorf("exit code %d", code)
	}
	contains(t, s.Output(), "the model did not start in 3 attempts: rank 1 on host")
}

func TestA6UlyssesWithFewerTokensThanRanks(t *testing.T) {
	t.Parallel()
	var requests []rig.Request
	for _, n := range []int{1, 3, 17} {
		requests = append(requests, tinyRequests[1].With(rig.Request{"prompt": rig.Tokens(n, n), "max_tokens": 12}))
	}
	model := tiny(t)
	want := reference(t, model, "", requests...)
	s := rig.Serve(t, model, ulysses2+" --threads 1 --max-num-seqs 3 --no-enable-prefix-caching")
	rig.Same(t, s.InTurn(requests...), want)
	rig.Same(t, s.Together(requests...), want)
	if !slices.ContainsFunc(s.Steps(100), func(step report.Step) bool { return step.Ulysses && step.Tokens == 1 }) {
		t.Error("no step left a rank without a token")
	}
	s.NoStall()
}

func TestA7FramesOverASmallMaxPayload(t *testing.T) {
	t.Parallel()
	model, request := tiny(t), tinyRequests[1].With(rig.Request{"prompt": rig.Tokens(7, 500), "prompt_logprobs": 20, "max_tokens": 4, "stream": false})
	answer := func(s *rig.Server) string { return choicesOf(t, s, request) }
	want := answer(rig.Serve(t, model, "--threads 1 "+rig.Reference))
	nats := startNATS(t, onLoopback+withToken+"max_payload: 64KB")
	s := rig.Launch(t, model, "-tp 2 --threads 1 --local-workers 1 --collectives nats --nats "+nats.url())
	join(t, s, "") // its weights come in pieces too
	s.AwaitReady()
	if got := answer(s); got != want || len(got) < 64<<10 {
		t.Errorf("the answer has %d bytes and the reference %d; equal: %v", len(got), len(want), got == want)
	}
	s.NoStall()
}

// choicesOf is the JSON of the choices of an unstreamed answer.
func choicesOf(t *testing.T, s *rig.Server, r rig.Request) string {
	t.Helper()
	response, err := s.Post(t.Context(), "/v1/completions", r.With(rig.Request{"model": rig.ModelName}))
	if err != nil {
		t.Fatal(err)
	}
	defer response.Body.Close()
	var body struct{ Choices json.RawMessage }
	if err := json.NewDecoder(response.Body).Decode(&body); err != nil || response.StatusCode != http.StatusOK {
		t.Fatalf("status %d: %v", response.StatusCode, err)
	}
	return string(body.Choices)
}
