package clients

import (
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/lockstep/lockstep/e2e/internal/rig"
	"github.com/lockstep/lockstep/internal/modeltest"
	"github.com/lockstep/lockstep/internal/testsize"
)

var good = rig.Request{"prompt": "good", "seed": 1, "max_tokens": 100, "ignore_eos": true}

func TestBadInputLeavesAStreamBesideItAlone(t *testing.T) {
	model := modeltest.Tiny(t, modeltest.Shape{})
	want := rig.Serve(t, model, rig.Reference).InTurn(good)
	s := rig.Serve(t, model, "--max-model-len 128")
	refuse := func(route, body string, wantStatus int, words ...string) {
		t.Helper()
		status, text, err := post(s, route, body)
		if status != wantStatus || !json.Valid([]byte(text)) || slices.ContainsFunc(words, func(word string) bool { return !strings.Contains(text, word) }) {
			t.Errorf("%.80s: got %d %.200s (%v), want %d and %q", body, status, text, err, wantStatus, words)
		}
	}
	for _, prompt := range []string{`""`, `[]`, `[[]]`} { // case E1
		refuse("/v1/completions", `{"prompt":`+prompt+`}`, 400, `"param":"prompt`)
	}
	refuse("/v1/chat/completions", `{"messages":[]}`, 400, `"param":"messages"`)
	refuse("/v1/completions", `{"stream":true,"prompt":[`+strings.Repeat("65,", 199)+`65]}`, 400, "200", "128") // case E4
	if steps := s.Status().Totals.Steps; steps != 0 {
		t.Errorf("%d steps were broadcast for bad requests", steps)
	}

	flowing, answers := s.Background(good)
	flowing()
	refuse("/v1/completions", `{"prompt":"a","n":1000000000}`, 400, `"param":"n"`)
	refuse("/v1/completions", `{"prompt":`+strings.Repeat("[", 100_000), 400)
	refuse("/v1/completions", `{"prompt":"`+strings.Repeat("a", 4<<20)+`"}`, 400, `"param":"prompt"`)
	refuse("/v1/responses", `{"input":"a","text":{"format":{"type":"json_schema","schema":{"not":{"pattern":"a"}}}}}`, 400, `\"not\"`)
	for _, letter := range []string{"a", " "} { // case D6
		var reply struct{ Count int }
		if ask(t, s, "/tokenize", object{"prompt": strings.Repeat(letter, 130_000)}, &reply); reply.Count == 0 {
			t.Errorf("130,000 of %q have no tokens", letter)
		}
	}
	rig.Same(t, answers(), want)
	s.NoStall()
}

// Fields at the ends of their ranges, in random company, reach real workers. None may harm them, and a request
// that is taken gives the same answer streamed and whole.
func TestAnyAcceptedRequestStreamsWhatItAnswersWhole(t *testing.T) {
	s := rig.Serve(t, modeltest.Tiny(t, modeltest.Shape{}), "-tp 2 --max-model-len 64")
	fields := []struct {
		name   string
		values []any
	}{
		{"prompt", []any{"é", "a a a a a a a", []int{511}, rig.Tokens(1, 63), rig.Tokens(1, 64)}},
		{"max_tokens", []any{0, 1, 30, nil}}, {"min_tokens", []any{1, 8}},
		{"temperature", []any{0, 1e-30, 2}}, {"top_p", []any{1e-30, 0.5}}, {"top_k", []any{1, 1 << 30}}, {"min_p", []any{0.5, 1}},
		{"repetition_penalty", []any{1e-30, 100}}, {"frequency_penalty", []any{-2, 2}}, {"presence_penalty", []any{-2, 2}},
		{"logit_bias", []any{object{"240": 100}, object{"97": 100, "98": 100}, object{"97": -100}}},
		{"stop", []any{"a", []string{"ab", "ba"}, "\uFFFD"}}, {"stop_token_ids", []any{[]int{97}, []int{97, 98}}},
		{"logprobs", []any{nil, 0, 20}}, {"prompt_logprobs", []any{0, 20}}, {"echo", []any{true}}, {"ignore_eos", []any{true}},
		{"include_stop_str_in_output", []any{true}}, {"truncate_prompt_tokens", []any{1, -1}},
		{"structured_outputs", []any{object{"choice": []string{"", "é"}}, object{"regex": "a+"}, object{"json_object": true}}},
	}
	random, accepted := rand.New(rand.NewPCG(1, 1)), 0
	requests := testsize.Pick(60, 150)
	for seed := range requests {
		r := rig.Request{"prompt": "x", "seed": seed}
		for _, field := range fields {
			if random.IntN(4) == 0 {
				r[field.name] = field.values[random.IntN(len(field.values))]
			}
		}
		streamed := s.Stream(t.Context(), r, nil)
		if streamed.Status == http.StatusBadRequest {
			continue
		}
		accepted++
		whole := s.Stream(t.Context(), r.With(rig.Request{"stream": false, "stream_options": nil}), nil)
		if rig.Same(t, []rig.Answer{streamed, whole}, []rig.Answer{whole, whole}); t.Failed() {
			t.Fatalf("the request was %v", r)
		}
	}
	if s.NoStall(); accepted < requests/2 {
		t.Errorf("only %d requests were accepted", accepted)
	}
}

func TestHTTPSAndJSONLogsWithoutPrompts(t *testing.T) {
	issuer := httptest.NewTLSServer(nil) // for its certificate of 127.0.0.1, and a client that trusts it
	defer issuer.Close()
	key, err := x509.MarshalPKCS8PrivateKey(issuer.TLS.Certificates[0].PrivateKey)
	check(t, err)
	certFile, keyFile := filepath.Join(t.TempDir(), "cert.pem"), filepath.Join(t.TempDir(), "key.pem")
	check(t, os.WriteFile(certFile, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: issuer.Certificate().Raw}), 0o600))
	check(t, os.WriteFile(keyFile, pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key}), 0o600))
	s := rig.Launch(t, modeltest.Tiny(t, modeltest.Shape{}), "--log-format json --log-level debug --ssl-certfile "+certFile+" --ssl-keyfile "+keyFile)
	s.Client = issuer.Client()
	s.AwaitReady()
	s.InTurn(good.With(rig.Request{"prompt": "confidential", "request_id": "mine"}))
	if rig.Signal(t, s.PID, syscall.SIGTERM); s.Wait() != 0 || !strings.HasPrefix(s.URL, "https://") {
		t.Errorf("the server at %s did not stop cleanly", s.URL)
	}
	for line := range strings.Lines(s.Output()) {
		if !json.Valid([]byte(line)) || strings.Contains(line, "confidential") {
			t.Errorf("the log has the line %s", line)
		}
	}
	s.Await(`"msg":"request","id":"mine"`)
}

// The server ends for want of a model before it takes any connection.
func TestListeningBeyondLoopbackWithNoKeyIsWarnedOf(t *testing.T) {
	for flags, want := range map[string]bool{"--host 0.0.0.0": true, "--host 0.0.0.0 --api-key k": false, "--host 127.0.0.1": false} {
		output, _ := rig.Run(t, append([]string{"serve", t.TempDir(), "--port", "0"}, strings.Fields(flags)...)...)
		if strings.Contains(output, "set --api-key") != want {
			t.Errorf("%s: %s", flags, output)
		}
	}
}
