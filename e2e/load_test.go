package e2e

import (
	"context"
	"encoding/json"
	"io"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/lockstep/lockstep/e2e/internal/rig"
	"github.com/lockstep/lockstep/internal/report"
)

// slow makes every step last 20 ms and give one token, so that requests overlap on any machine.
const slow = " --inject step=1,action=slow " + rig.NoSpeculation

func post(t *testing.T, s *rig.Server, path string, body any) (int, string) {
	t.Helper()
	response, err := s.Post(t.Context(), path, body)
	if err != nil {
		t.Fatal(err)
	}
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	if err != nil {
		t.Fatal(err)
	}
	return response.StatusCode, string(text)
}

func awaitZeroGauges(t *testing.T, s *rig.Server) {
	t.Helper()
	rig.Eventually(t, rig.Patience, "the gauges return to zero", func() bool {
		return s.Metric("vllm:num_requests_running")+s.Metric("vllm:num_requests_waiting")+s.Metric("vllm:kv_cache_usage_perc") == 0
	})
}

func TestE1EmptyPromptsAreNeverBroadcast(t *testing.T) {
	model := tiny(t)
	s := rig.Serve(t, model, "")
	for _, bad := range [][2]string{
		{"/v1/completions", `{"prompt":""}`}, {"/v1/completions", `{"prompt":[]}`}, {"/v1/completions", `{"prompt":[[]]}`},
		{"/v1/chat/completions", `{"messages":[]}`},
	} {
		if status, body := post(t, s, bad[0], bad[1]); status != http.StatusBadRequest {
			t.Errorf("%s: %d %s", bad[1], status, body)
		}
	}
	if steps := s.Steps(1); len(steps) != 0 {
		t.Errorf("a step was sent: %v", steps)
	}
	rig.Same(t, s.InTurn(mix(8, 5)...), reference(t, model, "", mix(8, 5)...))
}

func TestE2StreamsThatShareAnID(t *testing.T) {
	model, request := tiny(t), mix(30, 5)[0].With(rig.Request{"request_id": "twin"})
	s := rig.Serve(t, model, slow)
	first, closeFirst := context.WithCancel(t.Context())
	defer closeFirst()
	go s.Stream(first, request.With(rig.Request{"max_tokens": 4000}), nil, "X-Request-Id", "twin")
	rig.Eventually(t, rig.Patience, "the first runs", func() bool { return s.Status().Running == 1 })
	rig.Same(t, []rig.Answer{s.Stream(t.Context(), request, closeFirst, "X-Request-Id", "twin")}, reference(t, model, "", request))
	awaitZeroGauges(t, s)
}

func TestE3MoreChoicesThanPlaces(t *testing.T) {
	s := rig.Serve(t, tiny(t), "--max-num-seqs 4")
	var answer struct{ Choices []struct{ Index int } }
	_, body := post(t, s, "/v1/completions", `{"prompt":"hello","n":9,"max_tokens":8}`)
	if err := json.Unmarshal([]byte(body), &answer); err != nil || len(answer.Choices) != 9 {
		t.Fatalf("%v: %s", err, body)
	}
	for i, choice := range answer.Choices {
		if choice.Index != i {
			t.Errorf("choice %d has index %d", i, choice.Index)
		}
	}
	before := s.Metric("go_memstats_alloc_bytes_total")
	if status, body := post(t, s, "/v1/completions", `{"prompt":"hello","n":1000000000}`); status != http.StatusBadRequest || !strings.Contains(body, `"param":"n"`) {
		t.Errorf("%d %s", status, body)
	}
	if allocated := s.Metric("go_memstats_alloc_bytes_total") - before; allocated > 16<<20 {
		t.Errorf("the refusal allocated %v bytes", allocated)
	}
}

func TestE4LongPromptIsRefusedBeforeTheStreamStarts(t *testing.T) {
	a := rig.Serve(t, tiny(t), "--max-model-len 128").Stream(t.Context(), mix(1, 200)[0], nil)
	if a.Status != http.StatusBadRequest || !strings.Contains(a.Err.Error(), "128") || !strings.Contains(a.Err.Error(), "200") {
		t.Errorf("%d: %v", a.Status, a.Err)
	}
}

func TestE5ClientThatLeavesCostsNoMoreCompute(t *testing.T) {
	s := rig.Serve(t, tiny(t), slow)
	ctx, leave := context.WithCancel(t.Context())
	defer leave()
	go s.Stream(ctx, rig.Request{"prompt": "hello", "max_tokens": 4000, "ignore_eos": true, "n": 2, "stream": false, "stream_options": nil}, nil)
	rig.Eventually(t, rig.Patience, "both decode", func() bool { return s.Status().Totals.GeneratedTokens > 4 })
	leave()
	whenLeft := s.Status().Totals.GeneratedTokens
	s.AwaitIdle()
	// A step or two may pass before the server hears of it. Each step gives two tokens.
	if more := s.Status().Totals.GeneratedTokens - whenLeft; more > 100 {
		t.Errorf("%d more tokens were generated after the client had left", more)
	}
}

func TestE6BurstsPastTheQueue(t *testing.T) {
	model, good := tiny(t), mix(5, 7)[0]
	want, s := reference(t, model, "", good), rig.Serve(t, model, "--max-num-seqs 2 --max-queue 2"+slow)
	burst := slices.Repeat([]rig.Request{good, good, good.With(rig.Request{"temperature": -1})}, 7)[:20]
	for range 5 {
		counts := map[int]int{}
		for _, a := range s.Together(burst...) {
			if counts[a.Status]++; a.Status == http.StatusOK {
				rig.Same(t, []rig.Answer{a}, want)
			} else if !strings.Contains(a.Err.Error(), `{"error":{`) || a.Status == http.StatusTooManyRequests && a.RetryAfter == "" {
				t.Errorf("%v, with Retry-After %q", a.Err, a.RetryAfter)
			}
		}
		if counts[200] < 4 || counts[429] == 0 || counts[400] != 6 || len(counts) != 3 {
			t.Errorf("statuses %v, want at least four 200s, six 400s and the rest 429", counts)
		}
		awaitZeroGauges(t, s)
	}
	rig.Same(t, s.InTurn(good), want)
}

func TestFullQueueIsStillHealthy(t *testing.T) {
	s := rig.Serve(t, tiny(t), "--max-num-seqs 1 --max-queue 1 --max-queue-wait 1s"+slow)
	flowing, _ := s.Background(mix(4000, 5)...)
	flowing()
	_, queued := s.Background(mix(5, 5)...)
	rig.Eventually(t, rig.Patience, "one waits", func() bool { return s.Status().Waiting == 1 })
	if status, body := s.Get("/health"); status != http.StatusOK {
		t.Errorf("/health: %d %s", status, body)
	}
	if a := queued()[0]; a.Status != http.StatusServiceUnavailable || a.RetryAfter == "" || !strings.Contains(a.Err.Error(), "--max-queue-wait") {
		t.Errorf("%d: %v", a.Status, a.Err)
	}
}

func TestClientThatStopsReadingHoldsUpNobody(t *testing.T) {
	model := tiny(t)
	s := rig.Serve(t, model, "")
	unread, err := s.Post(t.Context(), "/v1/completions", mix(1000, 5)[0].With(rig.Request{"stream": true, "logprobs": 20, "n": 16, "temperature": 1}))
	if err != nil {
		t.Fatal(err)
	}
	defer unread.Body.Close()
	s.AwaitIdle() // with more written than the socket holds
	rig.Same(t, s.InTurn(mix(8, 5)...), reference(t, model, "", mix(8, 5)...))
}

func TestLongPromptSharesEveryStepWithAStream(t *testing.T) {
	s := rig.Serve(t, tiny(t), "--max-num-batched-tokens 256"+slow)
	flowing, _ := s.Background(mix(4000, 5)[0].With(rig.Request{"request_id": "stream"}))
	flowing()
	s.InTurn(mix(1, 3000)[0].With(rig.Request{"request_id": "long"}))
	has := func(step report.Step, id string) bool {
		return slices.ContainsFunc(step.Requests, func(request string) bool { return strings.HasSuffix(request, id) })
	}
	steps := slices.DeleteFunc(s.Steps(1000), func(step report.Step) bool { return !has(step, "long") })
	if len(steps) < 12 || slices.ContainsFunc(steps, func(step report.Step) bool { return !has(step, "stream") }) {
		t.Errorf("the prompt took %d steps, and the stream missed some", len(steps))
	}
}
