package e2e

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/lockstep/lockstep/e2e/internal/rig"
)

// refused expects `serve` to end with one line that matches want.
func refused(t *testing.T, want string, args ...string) {
	t.Helper()
	output, code := rig.Run(t, append([]string{"serve", "--port", "0"}, args...)...)
	if code == 0 || strings.Count(output, "\n") != 1 || !regexp.MustCompile(want).MatchString(output) {
		t.Errorf("serve %v: exit code %d and %q, want one line with %s", args, code, output, want)
	}
}

func edited(t *testing.T, file string, edit func(string) string) string {
	t.Helper()
	dir := tiny(t)
	text, err := os.ReadFile(filepath.Join(dir, file))
	if err == nil {
		err = os.WriteFile(filepath.Join(dir, file), []byte(edit(string(text))), 0o600)
	}
	if err != nil {
		t.Fatal(err)
	}
	return dir
}

func TestBadStartEndsWithOneLine(t *testing.T) {
	taken, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer taken.Close()
	gate := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("X-Error-Code", "GatedRepo")
		w.WriteHeader(http.StatusUnauthorized)
	}))
	defer gate.Close()
	t.Setenv("HF_ENDPOINT", gate.URL)
	t.Setenv("HF_HOME", t.TempDir())
	model := tiny(t)
	for want, args := range map[string][]string{
		`model.safetensors.*(truncated|cut short)`: {edited(t, "model.safetensors", func(s string) string { return s[:len(s)/2] })},
		`Mamba.*Llama`:                        {edited(t, "config.json", strings.NewReplacer("Llama", "Mamba", "llama", "mamba").Replace)},
		`tokenizer.json`:                      {edited(t, "tokenizer.json", func(s string) string { return s[:100] })},
		`gated.*HF_TOKEN`:                     {"someone/gated-model"},
		`too little memory.*--quantization`:   {model, "--gpu-memory-utilization", "0.000001"},
		`in use.*--port`:                      {model, "--port", fmt.Sprint(taken.Addr().(*net.TCPAddr).Port)},
		`cannot listen.*--nats-listen`:        {model, "--nats-listen", taken.Addr().String()},
		`10 .* has 9.*--tensor-parallel-size`: {model, "-tp", "10"},
		`5 pipeline stages .* has 4`:          {model, "-pp", "5"},
		`3 shares.*2 ranks`:                   {model, "-tp", "2", "--tensor-split", "1,1,1"},
		`8192 .* 4096`:                        {model, "--max-model-len", "8K"},
		`"hqq".*q8_0`:                         {model, "--quantization", "hqq"},
		`unknown flag: --nope`:                {model, "--nope"},
		`no model`:                            {},
	} {
		refused(t, want, args...)
	}
}

func TestSIGTERMFinishesStreamsAndLeavesNothing(t *testing.T) {
	model, requests := tiny(t), mix(40, 5, 9)
	s := rig.Serve(t, model, "-tp 2 --inject step=1,action=slow "+rig.NoSpeculation)
	ranks := s.Status().Groups[0].Ranks
	flowing, answers := s.Background(requests...)
	flowing()
	rig.Signal(t, s.PID, syscall.SIGTERM)
	s.Await("finishing running requests")
	if late := s.Stream(t.Context(), requests[0], nil); late.Err == nil {
		t.Error("a request was taken after SIGTERM")
	}
	rig.Same(t, answers(), reference(t, model, "", requests...))
	if code := s.Wait(); code != 0 {
		t.Errorf("exit code %d", code)
	}
	for _, rank := range ranks {
		rig.Eventually(t, rig.Patience, "the worker is gone", func() bool { return !rig.Alive(rank.PID) })
	}
}

func TestDrainWaitsForAClientThatReadsSlowly(t *testing.T) {
	s := rig.Serve(t, tiny(t), "")
	unread, err := s.Post(t.Context(), "/v1/completions", mix(1000, 5)[0].With(rig.Request{"stream": true, "logprobs": 20, "n": 16, "temperature": 1}))
	if err != nil {
		t.Fatal(err)
	}
	defer unread.Body.Close()
	s.AwaitIdle() // with more written than the socket holds
	rig.Signal(t, s.PID, syscall.SIGTERM)
	time.Sleep(2 * time.Second) // longer than a server that has stopped waits for its connections
	if body, err := io.ReadAll(unread.Body); err != nil || !strings.HasSuffix(string(body), "data: [DONE]\n\n") || strings.Contains(string(body), `{"error"`) {
		t.Errorf("the answer ends with %q (%v)", body[max(0, len(body)-200):], err)
	}
	if code := s.Wait(); code != 0 {
		t.Errorf("exit code %d", code)
	}
}

func TestStreamThatOutlastsTheDrainEndsWithAnError(t *testing.T) {
	s := rig.Serve(t, tiny(t), "--drain-timeout 100ms --inject step=1,action=slow "+rig.NoSpeculation)
	flowing, answers := s.Background(mix(4000, 5)...)
	flowing()
	rig.Signal(t, s.PID, syscall.SIGTERM)
	if a := answers()[0]; a.Err == nil || !strings.Contains(a.Err.Error(), "error event: the server is shutting down") {
		t.Errorf("the stream ended with %v and finish reason %q", a.Err, a.Finish)
	}
}

func TestDummyWeightsNeedOnlyAConfig(t *testing.T) {
	dir := tiny(t)
	want := reference(t, dir, "", mix(5, 9)...)[0]
	for _, file := range []string{"model.safetensors", "tokenizer.json"} {
		if err := os.Remove(filepath.Join(dir, file)); err != nil {
			t.Fatal(err)
		}
	}
	if got := rig.Serve(t, dir, "--load-format dummy").InTurn(mix(5, 9)...)[0]; fmt.Sprint(got.Tokens, got.Logprobs) != fmt.Sprint(want.Tokens, want.Logprobs) {
		t.Errorf("got %v, want %v", got.Output, want.Output)
	}
}
