package api_test

import (
	"context"
	"net/http"
	"net/http/httptest"
	"reflect"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tidwall/gjson"

	"github.com/lockstep/lockstep/coordinator/internal/api"
	"github.com/lockstep/lockstep/coordinator/internal/request"
)

// generating has a good body for each route that generates.
var generating = map[string]string{
	completions: `"prompt":"a"`, chats: hello, responses: `"input":"a"`, messages: hello, native: `"prompt":"a"`,
	"/infill": `"input_prefix":"a","input_suffix":"b"`,
}

// These are the fields of vLLM's and llama-server's request types that would change a result and are not honoured.
var refusedFields = []string{
	`"adaptive_target":0.5`, `"allowed_token_ids":[1]`, `"bad_words":["a"]`, `"chat_template":"a"`, `"documents":[{"text":"a"}]`,
	`"dry_multiplier":0.8`, `"dynatemp_range":0.5`, `"ec_transfer_params":{"a":1}`, `"extra_params":{"seed":1}`, `"grammar":"root ::= x"`,
	`"kv_transfer_params":{"a":1}`, `"length_penalty":2`, `"logprob_token_ids":[1]`, `"lora":[{"id":0,"scale":1}]`, `"min_keep":2`,
	`"mirostat":2`, `"post_sampling_probs":true,"n_probs":1`, `"preserved_tokens":["a"]`, `"reasoning_budget_message":"Enough"`,
	`"repeat_last_n":64,"repeat_penalty":1.1`, `"repeat_penalty":1.1,"repetition_penalty":1.2`, `"repetition_detection":{"min_count":2}`,
	`"return_prompt_text":true`, `"samplers":["top_p","top_k"],"top_p":0.5,"top_k":3`, `"samplers":["magic"]`, `"top_n_sigma":1`,
	`"truncation_side":"right","truncate_prompt_tokens":2`, `"typical_p":0.9`, `"use_beam_search":true`, `"vllm_xargs":{"a":1}`,
	`"watermarking":true`, `"xtc_probability":0.5`,
}

// neutralFields is what a front end for llama-server sends when its user has changed nothing.
const neutralFields = `"dynatemp_range":0,"dynatemp_exponent":1,"top_n_sigma":-1,"adaptive_target":-1,"adaptive_decay":0.9,"typical_p":1,
	"xtc_probability":0,"xtc_threshold":0.1,"dry_multiplier":0,"dry_base":1.75,"dry_penalty_last_n":-1,"mirostat":0,"mirostat_tau":5,
	"repeat_penalty":1,"repeat_last_n":64,"min_keep":0,"n_probs":0,"post_sampling_probs":false,"lora":[],"grammar":"","cache_prompt":true,
	"id_slot":-1,"n_keep":0,"n_indent":0,"t_max_predict_ms":-1,"truncation_side":"right","stream_interval":4,"session_id":"a",
	"samplers":["penalties","dry","top_n_sigma","top_k","typ_p","top_p","min_p","xtc","temperature"]`

func TestK1AFieldThatIsNotHonouredIsRefusedOnEveryRoute(t *testing.T) {
	f := setup(t, withInfill(t))
	for path, good := range generating {
		for _, fields := range refusedFields {
			name := strings.Split(fields, `"`)[1]
			if got := expectStatus(t, f.do(http.MethodPost, path, "{"+good+","+fields+"}"), 400).Get("error.message").Str; !strings.HasPrefix(got, name+" ") {
				t.Errorf("%s with %s: got %q", path, fields, got)
			}
		}
		f.expectSameRequest(path, good, `"top_k":40,"min_p":0.05,"temperature":0.8,`+neutralFields, `"top_k":40,"min_p":0.05,"temperature":0.8`)
	}
}

// expectSameRequest checks that two sets of fields give the engine the same to do.
func (f *fixture) expectSameRequest(path, good, fields, equivalent string) {
	f.t.Helper()
	var got [2][]request.Sequence
	for i, members := range []string{fields, equivalent} {
		f.post(path, good+`,"seed":1,`+members)
		got[i] = f.last().request.Sequences
	}
	if !reflect.DeepEqual(got[0], got[1]) {
		f.t.Errorf("%s with %s: got %+v, want %+v", path, fields, got[0], got[1])
	}
}

func TestK1LlamaServersSpellingsAreHonouredOnEveryRoute(t *testing.T) {
	const schema = `{"type":"object","properties":{"n":{"type":"integer"}},"required":["n"]}`
	f := setup(t, withInfill(t))
	for path, good := range generating {
		for fields, equivalent := range map[string]string{
			`"repeat_penalty":1.3`:                    `"repetition_penalty":1.3`,
			`"repeat_penalty":1.3,"repeat_last_n":0`:  `"top_k":0`,
			`"n_predict":3,"max_tokens":9`:            `"max_tokens":3`,
			`"n_predict":-1,"max_tokens":9`:           `"max_tokens":9`,
			`"n_predict":-1`:                          `"max_tokens":-1`,
			`"logit_bias":[[7,1],[9,false],[7,0.5]]`:  `"logit_bias":{"7":1.5,"9":-100}`,
			`"samplers":"kt","top_k":3,"top_p":0.5`:   `"top_k":3`,
			`"samplers":["top_k","infill"],"top_k":3`: `"top_k":3,"temperature":0`,
		} {
			f.expectSameRequest(path, good, fields, equivalent)
		}
		f.post(path, good+`,"json_schema":`+schema)
		f.expectGrammar(`{"n":7}`, "{}")
	}
	for _, path := range []string{completions, chats, native} {
		f.expectSameRequest(path, generating[path], `"n_cmpl":2`, `"n":2`)
		for _, kind := range []string{"json_object", "json_schema"} {
			f.post(path, generating[path]+`,"response_format":{"type":"`+kind+`","schema":`+schema+"}")
			f.expectGrammar(`{"n":7}`, "{}")
		}
	}
	expect(t, f.post(completions, `"prompt":"a","n_probs":2`), "choices.0.logprobs.top_logprobs.0", `{"A":-1,"B":-2,"Hi":-30.5}`)
	expect(t, f.post(chats, hello+`,"n_probs":2`), "choices.0.logprobs.content.0.top_logprobs.#.token", `["A","B"]`)
	expect(t, f.post(chats, hello+`,"timings_per_token":true`), "timings.predicted_n", "3")
	f.post(completions, `"prompt":"a","max_tokens":-1`)
	if got := f.last().request.Sequences[0].MaxTokens; got != f.MaxModelLen-1 {
		t.Errorf("a limit of -1 allows %d tokens", got)
	}
}

func TestK2EveryWayOfBeingTooLongHasThePhrasesThatClientsLookFor(t *testing.T) {
	f := setup(t, func(cfg *api.Config) { cfg.Longest = func() int { return 900 } })
	check := func(path, members string) {
		t.Helper()
		got := expectStatus(t, f.do(http.MethodPost, path, "{"+members+"}"), 400).Get("error.message").Str
		if !strings.Contains(got, "prompt is too long") || !strings.Contains(got, "this model's maximum context length is 1024 tokens") {
			t.Errorf("%s with %.60s: got %q", path, members, got)
		}
	}
	for _, words := range []int{950, 2000, 50_000, 1_000_000} {
		text := asJSON(strings.Repeat(" a", words))
		check(completions, `"prompt":`+text)
		check(native, `"prompt":`+listOf("7", words))
		check(responses, `"input":`+text)
		check(chats, `"messages":[{"role":"user","content":`+text+"}]")
		check(messages, `"max_tokens":1,"messages":[{"role":"user","content":`+text+"}]")
	}
	check(chats, hello+`,"max_tokens":1020`)
}

func TestK5ReasoningIsAlsoSentWhereLlamaServersClientsLook(t *testing.T) {
	plain, repeating := setup(t), setup(t, with(api.Options{ReasoningContent: true}))
	for _, c := range []struct {
		f                         *fixture
		fields, repeated, content string
	}{
		{plain, `"n":1`, "", "Hi"},
		{repeating, `"n":1`, "Hmm", "Hi"},
		{repeating, `"include_reasoning":false`, "", "Hi"},
		{plain, `"reasoning_format":"deepseek"`, "Hmm", "Hi"},
		{repeating, `"reasoning_format":"none"`, "", "<think>Hmm</think>Hi"},
	} {
		c.f.say("<think>Hmm</think>Hi")
		message, events := c.f.post(chats, hello+","+c.fields).Get("choices.0.message"), c.f.events(chats, hello+","+c.fields)
		if message.Get("reasoning_content").Str != c.repeated || message.Get("content").Str != c.content ||
			joined(events, "choices.0.delta.reasoning_content") != c.repeated || c.repeated != "" && message.Get("reasoning").Str != c.repeated {
			t.Errorf("%s: got %s", c.fields, message.Raw)
		}
	}
}

// waitInStream posts a stream to an engine that hangs, leaves after a while, and returns what it has been sent.
func (f *fixture) waitInStream(t *testing.T, path, members string, wait time.Duration) *httptest.ResponseRecorder {
	w := httptest.NewRecorder()
	synctest.Test(t, func(t *testing.T) {
		ctx, leave := context.WithCancel(t.Context())
		time.AfterFunc(wait, leave)
		f.handler.ServeHTTP(w, httptest.NewRequestWithContext(ctx, http.MethodPost, path, strings.NewReader(`{"stream":true,`+members+"}")))
	})
	return w
}

func TestK6ASilentStreamGetsPingsIfTheyAreAskedFor(t *testing.T) {
	const wait = 8500 * time.Millisecond
	f := setup(t, withInfill(t), with(api.Options{KeepAlive: time.Second}))
	f.failure = errHang
	for path, good := range generating {
		for _, f.failAfter = range []int{0, 1} {
			w := f.waitInStream(t, path, good, wait)
			events := strings.Split(strings.TrimSuffix(w.Body.String(), "data: [DONE]\n\n"), "data: ")
			if strings.Count(w.Body.String(), ": ping\n\n") != 8 || !gjson.Get(events[len(events)-1], "error").Exists() {
				t.Errorf("%s after %d steps: want 8 pings and then the failure as an event, got %d %s", path, f.failAfter, w.Code, w.Body)
			}
		}
	}
	f.failAfter = 0
	for interval, want := range map[string]int{"-1": 0, "4": 2} {
		if got := f.waitInStream(t, chats, hello+`,"sse_ping_interval":`+interval, wait).Body.String(); strings.Count(got, ": ping") != want {
			t.Errorf("with an interval of %s: got %s", interval, got)
		}
	}
	f.refusal = queueFull
	expectStatus(t, f.waitInStream(t, chats, hello, wait), 429)
}

func TestEveryRouteButThoseForProbesNeedsTheKey(t *testing.T) {
	f := setup(t, func(cfg *api.Config) { cfg.APIKeys = []string{"k"} })
	for _, path := range []string{
		messages, messages + "/count_tokens", responses + "/input_tokens", responses + "/resp_1", responses + "/resp_1/input_items",
		"/responses", "/responses/input_tokens", "/chat/completions", "/chat/completions/input_tokens", chats + "/input_tokens", "/models",
		native, "/completions", "/infill", "/apply-template", "/props", "/slots", "/slots/0", "/lora-adapters",
	} {
		for _, method := range []string{http.MethodGet, http.MethodPost, http.MethodDelete} {
			expectStatus(t, f.do(method, path, "{}", "X-Api-Key", ""), 401)
		}
	}
	expectStatus(t, f.do(http.MethodGet, "/v1/models", "", "Anthropic-Version", "2023-06-01"), 401)
	f.get(t, "/v1/health", 200)
}
