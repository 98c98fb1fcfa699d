package api_test

import (
	"fmt"
	"net/http"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/tidwall/gjson"

	"github.com/lockstep/lockstep/coordinator/internal/api"
	"github.com/lockstep/lockstep/coordinator/internal/request"
	"github.com/lockstep/lockstep/internal/files/checkpoint"
	"github.com/lockstep/lockstep/internal/modeltest"
	"github.com/lockstep/lockstep/internal/text/tokenizer"
	"github.com/lockstep/lockstep/internal/wire"
)

func TestCompletionHasOpenAIsShape(t *testing.T) {
	f := setup(t)
	expect(t, f.post(completions, `"model":"alias","prompt":[5,6,7,8],"request_id":"r1","return_token_ids":true`),
		"id", `"cmpl-r1"`, "object", `"text_completion"`, "model", `"org/smol"`,
		"choices", `[{"index":0,"text":"Hi there","logprobs":null,"finish_reason":"stop","stop_reason":null,
			"prompt_token_ids":[5,6,7,8],"token_ids":`+asJSON(f.script)+`}]`,
		"usage", `{"prompt_tokens":4,"completion_tokens":3,"total_tokens":7,"prompt_tokens_details":{"cached_tokens":2},
			"completion_tokens_details":{"reasoning_tokens":0,"accepted_prediction_tokens":3,"rejected_prediction_tokens":2}}`)
}

func TestFieldsReachTheEngine(t *testing.T) {
	f := setup(t)
	f.post(completions, `"prompt":[9],"temperature":0.5,"top_p":0.25,"top_k":7,"min_p":0.125,"seed":9007199254740993,
		"repetition_penalty":1.5,"frequency_penalty":-2,"presence_penalty":2,"logit_bias":{"30":1e6,"4":-0.5},"max_tokens":20.0,
		"min_tokens":2,"stop_token_ids":[40,1],"logprobs":3,"prompt_logprobs":0,"priority":-4,"cache_salt":"s","request_id":"r"`)
	want := &request.Request{ID: "r", Priority: -4, CacheSalt: "s", Sequences: []request.Sequence{{
		Prompt: []int32{9}, MaxTokens: 20, MinTokens: 2, StopTokens: []int32{1, eos, 40}, Logprobs: 3,
		Params: wire.Params{
			Temperature: 0.5, TopP: 0.25, TopK: 7, MinP: 0.125, Seed: 9007199254740993, RepetitionPenalty: 1.5,
			FrequencyPenalty: -2, PresencePenalty: 2, Bias: []wire.Bias{{Token: 4, Value: -0.5}, {Token: 30, Value: 100}},
		},
	}}}
	got := f.last().request
	want.Memory = got.Memory
	if !reflect.DeepEqual(got, want) || got.Memory == nil {
		t.Errorf("got  %+v\nwant %+v", got, want)
	}
}

func TestTheModelsDefaultsFillOmittedFields(t *testing.T) {
	f := setup(t, func(cfg *api.Config) {
		cfg.Generation = checkpoint.Generation{
			EOS: []int32{0}, Temperature: new(float32(0.5)), TopP: new(float32(0.75)), TopK: new(20), MaxNewTokens: new(50),
		}
	})
	f.post(completions, `"prompt":"a","seed":1,"top_k":-1,"temperature":null,"max_tokens":99`)
	got := f.last().request.Sequences[0]
	want := wire.Params{Temperature: 0.5, TopP: 0.75, RepetitionPenalty: 1, Seed: 1}
	if !reflect.DeepEqual(got.Params, want) || got.MaxTokens != 99 || !slices.Equal(got.StopTokens, []int32{0, eos}) {
		t.Errorf("got %+v", got)
	}
}

func TestOutputLimit(t *testing.T) {
	f := setup(t, func(cfg *api.Config) { cfg.MaxModelLen = 40 })
	ids := func(n int) string { return `"prompt":` + asJSON(make([]int, n)) }
	for name, c := range map[string]struct {
		path, members  string
		prompt, output int
	}{
		"a completion has 16":             {completions, ids(3), 3, 16},
		"or what room is left":            {completions, ids(39), 39, 1},
		"a chat has all the room":         {chats, hello, 31, 9},
		"the newer name wins":             {chats, hello + `,"max_tokens":2,"max_completion_tokens":3`, 31, 3},
		"a full context can be scored":    {completions, ids(40) + `,"echo":true,"max_tokens":0`, 40, 0},
		"a prompt is truncated if asked":  {completions, ids(99) + `,"truncate_prompt_tokens":5`, 5, 16},
		"to what fits before the output":  {completions, ids(99) + `,"truncate_prompt_tokens":-1,"max_tokens":4`, 36, 4},
		"text of any length is truncated": {completions, `"truncate_prompt_tokens":5,"prompt":"` + strings.Repeat("a ", 9999) + `"`, 5, 16},
	} {
		f.post(c.path, c.members)
		if got := f.last().request.Sequences[0]; len(got.Prompt) != c.prompt || got.MaxTokens != c.output {
			t.Errorf("%s: %d + %d tokens, want %d + %d", name, len(got.Prompt), got.MaxTokens, c.prompt, c.output)
		}
	}
}

func TestEachUnseededPromptIsGivenItsOwnSeed(t *testing.T) {
	f := setup(t)
	seeds := map[uint64]bool{}
	for _, seed := range []string{"null", "-1"} {
		f.post(completions, `"prompt":["a","a"],"seed":`+seed)
		for _, q := range f.last().request.Sequences {
			seeds[q.Params.Seed] = true
		}
	}
	if len(seeds) != 4 {
		t.Errorf("four prompts got the seeds %v", seeds)
	}
}

func TestChoicesAreNumberedPromptByPrompt(t *testing.T) {
	f := setup(t)
	expect(t, f.post(completions, `"prompt":"a","n":9,"max_tokens":8`), "choices.#.index", "[0,1,2,3,4,5,6,7,8]")
	expect(t, f.post(completions, `"prompt":[[7],[8,9]],"n":2,"seed":5,"return_token_ids":true`),
		"choices.#.prompt_token_ids", "[[7],[7],[8,9],[8,9]]", "usage.prompt_tokens", "3", "usage.completion_tokens", "12")
	for i, q := range f.last().request.Sequences {
		if q.Params.Choice != i%2 || q.Params.Seed != 5 {
			t.Errorf("sequence %d has choice %d and seed %d", i, q.Params.Choice, q.Params.Seed)
		}
	}
}

// expectText checks a completion both streamed and whole, at every grouping of its tokens.
func (f *fixture) expectText(members, text, finish, stopReason string) {
	f.t.Helper()
	for size := 1; size <= len(f.script); size++ {
		f.group = func() int { return size }
		expect(f.t, f.post(completions, `"prompt":"a",`+members).Get("choices.0"),
			"text", asJSON(text), "finish_reason", asJSON(finish), "stop_reason", stopReason)
		events := f.events(completions, `"prompt":"a",`+members)
		if got := joined(events, "choices.0.text"); got != text || joined(events, "choices.0.finish_reason") != finish {
			f.t.Errorf("%s, %d tokens a step: streamed %q, want %q and then %s", members, size, got, text, finish)
		}
	}
}

func TestTextBeforeAStopStringInTheSameTokenIsSent(t *testing.T) {
	f := setup(t)
	f.script = f.Tokenizer.Encode(`Why?" he said`, false)
	if token := string(f.Tokenizer.Bytes(f.script[1])); token != `?"` {
		t.Fatalf("the second token is %q", token)
	}
	f.expectText(`"stop":["\""]`, "Why?", "stop", `"\""`)
	f.expectText(`"stop":"\"","include_stop_str_in_output":true`, `Why?"`, "stop", `"\""`)
}

func TestHalfAStopStringIsSentWhenTheLimitComesFirst(t *testing.T) {
	f := setup(t)
	f.say("one two three")
	f.expectText(`"stop":" two three","max_tokens":2`, "one two", "length", "null")
	f.expectText(`"stop":"three four"`, "one two three", "stop", "null")
}

func TestTheEarliestStopStringWinsInEitherOrder(t *testing.T) {
	f := setup(t)
	f.say("Hello world and more")
	f.expectText(`"stop":["ld","wo"]`, "Hello ", "stop", `"wo"`)
	f.expectText(`"stop":["wo","ld"]`, "Hello ", "stop", `"wo"`)
}

func TestAStopStringEndsTheSequenceAndTheCount(t *testing.T) {
	f := setup(t)
	f.say("a b c d e f g")
	f.group = func() int { return 4 }
	expect(t, f.post(completions, `"prompt":"a","stop":"b","return_token_ids":true`),
		"usage.completion_tokens", "2", "choices.0.token_ids", asJSON(f.script[:2]))
	if s := f.last(); !slices.Equal(s.stopped, []int{0}) || s.steps != 1 {
		t.Errorf("stopped %v after %d steps", s.stopped, s.steps)
	}
}

func TestStopTokens(t *testing.T) {
	f := setup(t)
	f.say("a b a b")
	stop := fmt.Sprint(f.script[1])
	f.expectText(`"stop_token_ids":[`+stop+`]`, "a", "stop", stop)
	f.expectText(`"stop_token_ids":[`+stop+`],"include_stop_str_in_output":true`, "a b", "stop", stop)
	f.expectText(`"ignore_eos":true`, "a b a b", "length", "null")
	f.expectText(`"ignore_eos":true,"skip_special_tokens":false`, "a b a b<|im_end|>", "length", "null")
	f.expectText(`"stop":"b","min_tokens":2`, "a b a ", "stop", `"b"`)
}

func withTiny(t *testing.T) func(*api.Config) {
	return func(cfg *api.Config) {
		cfg.Tokenizer, cfg.Vocab = must(tokenizer.Load(modeltest.Tiny(t, modeltest.Shape{Layers: 1}))), 512
	}
}

func TestCharactersArriveWholeAndBrokenOnesAreReplaced(t *testing.T) {
	f := setup(t, withTiny(t))
	f.script = nil
	for _, b := range []byte("😀a\xffb😀") {
		f.script = append(f.script, int32(b))
	}
	var pieces []string
	for _, event := range f.events(completions, `"prompt":"a","max_tokens":9`) {
		pieces = append(pieces, event.Get("choices.0.text").Str)
	}
	if want := []string{"", "", "", "😀", "a", "\ufffd", "b", "", "\ufffd"}; !slices.Equal(pieces, want) {
		t.Errorf("streamed %q, want %q", pieces, want)
	}
	f.expectText(`"max_tokens":9`, "😀a\ufffdb\ufffd", "length", "null")
	expect(t, f.post(chats, hello+`,"max_tokens":1,"logprobs":true,"top_logprobs":1`), "choices.0.logprobs.content",
		`[{"token":"bytes:\\xf0","logprob":-30.5,"bytes":[240],"top_logprobs":[{"token":"1","logprob":-1,"bytes":[49]}]}]`)
}

func TestEchoScoresThePromptAsHarnessesExpect(t *testing.T) {
	f := setup(t)
	expect(t, f.post(completions, `"prompt":"é is","echo":true,"logprobs":1,"max_tokens":1`).Get("choices.0"),
		"text", `"é isHi"`, "logprobs", `{"text_offset":[0,1,4],"tokens":["é"," is","Hi"],"token_logprobs":[null,-30.5,-30.5],
			"top_logprobs":[null,{"A":-1," is":-30.5},{"A":-1,"Hi":-30.5}]}`)
	expect(t, f.post(completions, `"prompt":[1,50],"echo":true,"logprobs":0,"max_tokens":0,"return_tokens_as_token_ids":true`),
		"choices.0.text", `"<|im_start|>B"`, "choices.0.logprobs.tokens", `["token_id:1","token_id:50"]`, "usage.completion_tokens", "0")
}

func TestPromptLogprobsHaveAnEntryPerTokenAndTheFirstIsNull(t *testing.T) {
	f := setup(t)
	expect(t, f.post(completions, `"prompt":[7,52],"prompt_logprobs":1,"echo":true,"logprobs":2`), "choices.0.prompt_logprobs",
		`[null,{"49":{"logprob":-1,"rank":1,"decoded_token":"A"},"52":{"logprob":-30.5,"rank":31,"decoded_token":"D"}}]`)
	expect(t, f.post(chats, hello+`,"prompt_logprobs":0,"n":2`), "prompt_logprobs.#", "31", "prompt_logprobs.0", "null")
}

func TestWithoutATokenizerOnlyIdsWork(t *testing.T) {
	f := setup(t, func(cfg *api.Config) { cfg.Tokenizer, cfg.Template = nil, nil })
	expect(t, f.post(completions, `"prompt":[1,2],"echo":true,"logprobs":1`), "choices.0.text", `""`, "usage.completion_tokens", "3")
	if events := f.events(completions, `"prompt":[1]`); len(events) != 3 {
		t.Errorf("three steps sent %d chunks", len(events))
	}
	for _, c := range [][2]string{
		{completions, `{"prompt":"a"}`}, {completions, `{"prompt":[1],"stop":"a"}`}, {chats, "{" + hello + "}"},
		{completions, `{"prompt":[1],"response_format":{"type":"json_object"}}`},
		{responses, `{"input":"a"}`}, {"/tokenize", `{"prompt":"a"}`}, {"/detokenize", `{"tokens":[1]}`},
	} {
		w := f.do(http.MethodPost, c[0], c[1])
		if w.Code != http.StatusBadRequest || !strings.Contains(gjson.Get(w.Body.String(), "error.message").Str, "tokenizer") {
			t.Errorf("%s: %d %s", c, w.Code, w.Body)
		}
	}
}

func TestTokenizeAndDetokenize(t *testing.T) {
	f := setup(t)
	ids := asJSON(f.Tokenizer.Encode("Hi there", true))
	expect(t, f.post("/tokenize", `"prompt":"Hi there","return_token_strs":true`),
		"@this", `{"count":2,"max_model_len":1024,"tokens":`+ids+`,"token_strs":["Hi","Ġthere"]}`)
	expect(t, f.post("/detokenize", `"tokens":`+ids), "prompt", `"Hi there"`)
	expect(t, f.post("/tokenize", `"prompt":""`), "tokens", "[]")
	expect(t, f.post("/tokenize", `"prompt":"\ud83d\u0041"`), "tokens", asJSON(f.Tokenizer.Encode("\ufffdA", true)))
	f.post(chats, hello)
	expect(t, f.post("/tokenize", hello), "tokens", asJSON(f.last().request.Sequences[0].Prompt))
}

func BenchmarkStreamedToken(b *testing.B) {
	f := setup(b, func(cfg *api.Config) { cfg.MaxModelLen = 2048 })
	f.say(strings.Repeat(" word", 999))
	b.ReportAllocs()
	for b.Loop() {
		f.do(http.MethodPost, chats, `{"stream":true,"stop":["\n\n"],`+hello+`}`)
		f.streams = nil
	}
	b.ReportMetric(float64(b.Elapsed().Nanoseconds())/float64(b.N*len(f.script)), "ns/token")
}
