package api_test

import (
	"encoding/json"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"

	"github.com/tidwall/gjson"

	"github.com/lockstep/lockstep/coordinator/internal/api"
	"github.com/lockstep/lockstep/coordinator/internal/api/field"
	"github.com/lockstep/lockstep/coordinator/internal/request"
)

type badRequest struct{ path, body, param string }

func listOf(item string, count int) string {
	return "[" + strings.Repeat(item+",", count-1) + item + "]"
}

func badRequests() []badRequest {
	var all []badRequest
	// Each row is members of the body, then the field to blame. Of two members with one name the later counts.
	add := func(path, good string, rows ...string) {
		for i := 0; i < len(rows); i += 2 {
			all = append(all, badRequest{path, "{" + good + "," + rows[i] + "}", rows[i+1]})
		}
	}
	for _, body := range []string{"", "{", "[]", "null", `"a"`, `{"prompt":"a"} x`, `{"prompt":"a",}`, `{"prompt":NaN}`, "{\"prompt\":\"\xff\"}"} {
		all = append(all, badRequest{completions, body, ""})
	}
	add(completions, `"prompt":"a"`, slices.Concat(badPrompts, badSampling, badFormats)...)
	add(chats, hello, slices.Concat(badChats, badTools)...)
	add(responses, `"input":"a"`,
		`"input":null`, "input",
		`"input":[]`, "input",
		`"input":7`, "input",
		`"input":[{"type":"item_reference"}]`, "input[0].id",
		`"input":[{"type":"web_search_call"}]`, "input[0].type",
		`"input":[{"type":"function_call_output"}]`, "input[0].output",
		`"input":[{"role":"user","content":[{"type":"input_image"}]}]`, "input[0].content[0].type",
		`"previous_response_id":"resp_1"`, "previous_response_id",
		`"background":true`, "background",
		`"truncation":"auto"`, "truncation",
		`"include":["message.output_text.logprobs"]`, "include[0]",
		`"n":2`, "n",
		`"max_output_tokens":0`, "max_output_tokens",
		`"tools":[{"type":"web_search"}]`, "tools[0].type",
		`"text":{"format":{"type":"json_schema"}}`, "text.format.schema",
	)
	add("/tokenize", `"prompt":"a"`, `"prompt":null`, "prompt", `"prompt":[1]`, "prompt", hello, "prompt")
	add("/detokenize", `"tokens":[1]`, `"tokens":null`, "tokens", `"tokens":"a"`, "tokens", `"tokens":[49152]`, "tokens[0]")
	return all
}

var badPrompts = []string{
	`"prompt":null`, "prompt",
	`"prompt":""`, "prompt",
	`"prompt":[]`, "prompt",
	`"prompt":[[]]`, "prompt[0]",
	`"prompt":["a",""]`, "prompt[1]",
	`"prompt":["a",null]`, "prompt[1]",
	`"prompt":7`, "prompt",
	`"prompt":{}`, "prompt",
	`"prompt":[1,"a"]`, "prompt[1]",
	`"prompt":[-1]`, "prompt[0]",
	`"prompt":[1.5]`, "prompt[0]",
	`"prompt":[[1],[49152]]`, "prompt[1][0]",
	`"prompt":[4294967297]`, "prompt[0]",
	`"prompt":` + listOf("1", 1024), "prompt",
	`"prompt":` + listOf("1", 1025), "prompt",
	`"prompt":` + listOf(`"a"`, 1025), "prompt",
	`"n":100,"prompt":` + listOf(`"a"`, 11), "prompt",
	`"prompt":"` + strings.Repeat("a", 200_000) + `"`, "prompt",
	`"prompt":"` + strings.Repeat("a", 70_000) + `"`, "prompt",
	`"extra":` + strings.Repeat("[", 100_000), "extra",
	`"truncate_prompt_tokens":0`, "truncate_prompt_tokens",
	`"add_special_tokens":"no"`, "add_special_tokens",
}

var badSampling = []string{
	`"model":7`, "model",
	`"temperature":-0.1`, "temperature",
	`"temperature":2.1`, "temperature",
	`"temperature":"1"`, "temperature",
	`"temperature":1e999`, "temperature",
	`"top_p":0`, "top_p",
	`"top_p":1e-99`, "top_p",
	`"top_p":1.1`, "top_p",
	`"top_k":-2`, "top_k",
	`"top_k":1.5`, "top_k",
	`"min_p":2`, "min_p",
	`"repetition_penalty":0`, "repetition_penalty",
	`"frequency_penalty":2.5`, "frequency_penalty",
	`"presence_penalty":-3`, "presence_penalty",
	`"seed":9223372036854775808`, "seed",
	`"n":0`, "n",
	`"n":1000000000`, "n",
	`"max_tokens":0`, "max_tokens",
	`"max_tokens":-2`, "max_tokens",
	`"max_tokens":1024`, "max_tokens",
	`"max_tokens":1e30`, "max_tokens",
	`"min_tokens":17`, "min_tokens",
	`"stop":""`, "stop",
	`"stop":["a",7]`, "stop[1]",
	`"stop":{}`, "stop",
	`"stop":` + listOf(`"a"`, 129), "stop",
	`"stop":"` + strings.Repeat("a", 1025) + `"`, "stop",
	`"stop_token_ids":[49152]`, "stop_token_ids[0]",
	`"logit_bias":[[1]]`, "logit_bias[0]",
	`"logit_bias":{"a":1}`, "logit_bias",
	`"logit_bias":{"49152":1}`, "logit_bias",
	`"logit_bias":{"1":"a"}`, "logit_bias.1",
	`"logprobs":21`, "logprobs",
	`"logprobs":true`, "logprobs",
	`"prompt_logprobs":-1`, "prompt_logprobs",
	`"stream":1`, "stream",
	`"stream_options":{"include_usage":true}`, "stream_options",
	`"stream":true,"stream_options":{"include_usage":1}`, "stream_options.include_usage",
	`"cache_salt":""`, "cache_salt",
	`"priority":"high"`, "priority",
	`"request_id":"a\r\nSet-Cookie: b"`, "request_id",
	`"best_of":2`, "best_of",
	`"suffix":"a"`, "suffix",
	`"use_beam_search":true`, "use_beam_search",
	`"bad_words":["a"]`, "bad_words",
	`"allowed_token_ids":[1]`, "allowed_token_ids",
	`"length_penalty":2`, "length_penalty",
	tools, "tools",
}

var badFormats = []string{
	`"response_format":"json"`, "response_format",
	`"response_format":{}`, "response_format.type",
	`"response_format":{"type":"yaml"}`, "response_format.type",
	`"response_format":{"type":"json_schema"}`, "response_format.json_schema",
	`"response_format":{"type":"json_schema","json_schema":{"name":"a"}}`, "response_format.json_schema.schema",
	`"response_format":{"type":"json_schema","json_schema":{"schema":{"type":"colour"}}}`, "response_format.json_schema.schema",
	`"response_format":{"type":"json_object"},"guided_regex":"a"`, "guided_regex",
	`"response_format":{"type":"json_object"},"ignore_eos":true`, "ignore_eos",
	`"response_format":{"type":"json_object"},"min_tokens":1`, "min_tokens",
	`"structured_outputs":{"json":"{"}`, "structured_outputs.json",
	`"structured_outputs":{"json":{"$ref":"#/nowhere"}}`, "structured_outputs.json",
	`"structured_outputs":{"json":{"description":"` + strings.Repeat("a", 300_000) + `"}}`, "structured_outputs.json",
	`"structured_outputs":{"regex":"("}`, "structured_outputs.regex",
	`"structured_outputs":{"choice":[]}`, "structured_outputs.choice",
	`"structured_outputs":{"choice":[1]}`, "structured_outputs.choice[0]",
	`"structured_outputs":{"grammar":"root ::= x"}`, "structured_outputs.grammar",
}

var badChats = []string{
	`"messages":null`, "messages",
	`"messages":[]`, "messages",
	`"messages":"a"`, "messages",
	`"messages":[null]`, "messages[0]",
	`"messages":["a"]`, "messages[0]",
	`"messages":[{"content":"a"}]`, "messages[0].role",
	`"messages":[{"role":"robot","content":"a"}]`, "messages[0].role",
	`"messages":[{"role":"user"}]`, "messages[0].content",
	`"messages":[{"role":"user","content":7}]`, "messages[0].content",
	`"messages":[{"role":"user","content":[{"type":"image_url"}]}]`, "messages[0].content[0].type",
	`"messages":[{"role":"user","content":[{"type":"text"}]}]`, "messages[0].content[0].text",
	`"messages":[{"role":"assistant","tool_calls":[{}]}]`, "messages[0].tool_calls[0].function",
	`"messages":[{"role":"assistant","tool_calls":[{"function":{"name":"f","arguments":7}}]}]`, "messages[0].tool_calls[0].function.arguments",
	`"messages":` + listOf(`{"role":"user","content":"a"}`, 8193), "messages",
	`"messages":` + listOf(`{"role":"user","content":"a"}`, 300), "messages",
	`"messages":[{"role":"user","content":"` + strings.Repeat("a", 200_000) + `"}]`, "messages",
	`"max_completion_tokens":1000`, "max_completion_tokens",
	`"logprobs":1`, "logprobs",
	`"top_logprobs":2`, "top_logprobs",
	`"logprobs":true,"top_logprobs":21`, "top_logprobs",
	`"continue_final_message":true,"add_generation_prompt":true`, "continue_final_message",
	`"chat_template_kwargs":[]`, "chat_template_kwargs",
	`"chat_template_kwargs":{"messages":[]}`, "chat_template_kwargs.messages",
	`"chat_template":"{{ 1 }}"`, "chat_template",
	`"reasoning_effort":"huge"`, "reasoning_effort",
	`"modalities":["audio"]`, "modalities[0]",
	`"echo":true`, "echo",
}

var badTools = []string{
	`"tools":{}`, "tools",
	`"tools":[{"type":"function"}]`, "tools[0].function",
	`"tools":[{"type":"custom"}]`, "tools[0].type",
	`"tools":[{"function":{"name":""}}]`, "tools[0].function.name",
	`"tools":[{"function":{"name":"f","parameters":"a"}}]`, "tools[0].function.parameters",
	`"tools":` + listOf(countTool, 2), "tools[1].function.name",
	`"tools":[{"function":{"name":"f","parameters":{"type":"string"}}}],"tool_choice":"required"`, "tools[0].function.parameters.type",
	`"tools":[{"function":{"name":"f","strict":true,"parameters":{"$ref":"#/nowhere"}}}]`, "tools[0].function.parameters",
	`"tool_choice":"required"`, "tool_choice",
	tools + `,"tool_choice":"any"`, "tool_choice",
	tools + `,"tool_choice":{"type":"function","function":{"name":"other"}}`, "tool_choice.function.name",
	`"functions":[{"name":"f"}]`, "functions",
}

func TestABadRequestGets400ThatNamesItsFieldAndNeverReachesTheEngine(t *testing.T) {
	f := setup(t)
	for _, c := range badRequests() {
		w := f.do(http.MethodPost, c.path, c.body)
		got := gjson.Get(w.Body.String(), "error")
		message := got.Get("message").Str
		if w.Code != http.StatusBadRequest || got.Get("param").Str != c.param || got.Get("type").Str != "BadRequestError" ||
			!strings.HasPrefix(message, c.param) || len(message) > 300 || strings.Contains(message, "\n") {
			t.Errorf("%s %.150s: got %d %.400s, want a 400 about %q", c.path, c.body, w.Code, w.Body, c.param)
		}
	}
	if n := f.submitted(); n != 0 {
		t.Errorf("%d of them reached the engine", n)
	}
	expect(t, f.post(completions, `"prompt":"a"`), "choices.0.text", `"Hi there"`)
}

func TestAStreamWhosePromptIsTooLongGets400WithBothLengths(t *testing.T) {
	f := setup(t, func(cfg *api.Config) { cfg.MaxModelLen = 128 })
	for _, prompt := range []string{listOf("5", 200), asJSON(strings.Repeat(" a", 200))} {
		w := f.do(http.MethodPost, completions, `{"stream":true,"prompt":`+prompt+`}`)
		message := expectStatus(t, w, 400, "Content-Type", "application/json").Get("error.message").Str
		if !strings.Contains(message, "200 tokens") || !strings.Contains(message, "128 tokens") {
			t.Errorf("the message is %q", message)
		}
	}
}

func TestBracketsInStringsAreNotNesting(t *testing.T) {
	deep := strings.Repeat("[", 200)
	for text, want := range map[string]bool{
		`{"a":"` + deep + `"}`: true, `{"a":"\"` + deep + `"}`: true, `{"a":"\\\"` + deep + `"}`: true,
		`{"a":"\\","b":` + deep + strings.Repeat("]", 200) + `}`: false, `{"a":"`: false,
	} {
		if field.IsObject(text) != want {
			t.Errorf("%.20s: want %v", text, want)
		}
	}
}

func TestABodyOverTheLimitGets413WithOrWithoutALength(t *testing.T) {
	f := setup(t)
	body := strings.Repeat(" ", 8<<20+1)
	expectStatus(t, f.do(http.MethodPost, completions, body), 413)
	w := httptest.NewRecorder()
	f.handler.ServeHTTP(w, httptest.NewRequest(http.MethodPost, completions, io.MultiReader(strings.NewReader(body))))
	expectStatus(t, w, 413)
}

// FuzzRequest checks that any body gets an answer or a 4xx, and that the engine gets only what it is promised.
func FuzzRequest(fuzz *testing.F) {
	paths := []string{completions, chats, responses, "/tokenize", "/detokenize", messages, native, "/infill", "/apply-template"}
	for _, c := range badRequests() {
		if len(c.body) < 1000 {
			fuzz.Add(uint8(slices.Index(paths, c.path)), c.body)
		}
	}
	fuzz.Add(uint8(0), `{"prompt":["a",[1,2]],"echo":true,"logprobs":2,"stream":true,"stop":["r"],"truncate_prompt_tokens":-1,"n":2}`)
	fuzz.Add(uint8(1), "{"+history+","+tools+`,"tool_choice":"required","chat_template_kwargs":{"a":[1]}}`)
	fuzz.Add(uint8(2), `{"input":[{"type":"function_call","name":"f","arguments":"{"}],"metadata":{},"stream":true,`+flatTools+"}")
	fuzz.Add(uint8(2), `{"input":"a","tool_choice":"required","tools":[`+patchTool+","+fileTools+`,{"type":"shell"}]}`)
	fuzz.Add(uint8(5), "{"+blocksHistory+","+blocksTools+`,"thinking":{"type":"enabled","budget_tokens":2},"stream":true}`)
	fuzz.Add(uint8(6), `{"prompt":["a",[1]],"n_probs":2,"n_indent":1,"samplers":"kpt","logit_bias":[[1,false]],"response_fields":["timings/prompt_n"]}`)
	fuzz.Add(uint8(7), `{"input_prefix":"a","input_suffix":"b","prompt":"c","input_extra":[{"text":"d"}],"n_predict":0}`)
	f := setup(fuzz, withInfill(fuzz), withStore(fuzz, "memory://"))
	fuzz.Fuzz(func(t *testing.T, route uint8, body string) {
		f.streams = nil
		w := f.do(http.MethodPost, paths[int(route)%len(paths)], body)
		streamed := strings.HasPrefix(w.Header().Get("Content-Type"), "text/event-stream")
		if w.Code >= 500 || !streamed && !json.Valid(w.Body.Bytes()) || w.Code != http.StatusOK && f.submitted() > 0 {
			t.Fatalf("%d %s", w.Code, w.Body)
		}
		for _, s := range f.streams {
			if len(s.request.Sequences) == 0 || slices.ContainsFunc(s.request.Sequences, f.breaksPromise) {
				t.Fatalf("the engine got %+v", s.request)
			}
		}
	})
}

func (f *fixture) breaksPromise(q request.Sequence) bool {
	outside := func(id int32) bool { return id < 0 || int(id) >= f.Vocab }
	return len(q.Prompt) == 0 || len(q.Prompt)+q.MaxTokens > f.MaxModelLen || q.MinTokens < 0 || q.MinTokens > q.MaxTokens ||
		slices.ContainsFunc(q.Prompt, outside) || slices.ContainsFunc(q.StopTokens, outside)
}

// BenchmarkRefusal times requests that are as large as a body may be, and one refused for overload.
func BenchmarkRefusal(b *testing.B) {
	const size = 8<<20 - 100
	f := setup(b, func(cfg *api.Config) { cfg.MaxModelLen = 8192 })
	for _, c := range []struct {
		name, path, body string
		unhealthy        error
	}{
		{"overload", chats, `{"messages":[{"role":"user","content":"` + strings.Repeat("word ", 2000) + `"}]}`, queueFull},
		{"text", completions, `{"prompt":"` + strings.Repeat("a", size) + `"}`, nil},
		{"letters_to_tokenize", completions, `{"prompt":"` + strings.Repeat("a", 600_000) + `"}`, nil},
		{"spaces_to_tokenize", completions, `{"prompt":"` + strings.Repeat(" ", 600_000) + `"}`, nil},
		{"ids", completions, `{"prompt":` + listOf("1234", size/5) + `}`, nil},
		{"message", chats, `{"messages":[{"role":"user","content":"` + strings.Repeat("a", size) + `"}]}`, nil},
		{"messages", chats, `{"messages":` + listOf(`{"role":"user","content":"a"}`, size/30) + `}`, nil},
		{"nesting", chats, `{"tools":` + strings.Repeat("[", size), nil},
	} {
		b.Run(c.name, func(b *testing.B) {
			f.unhealthy = c.unhealthy
			for b.Loop() {
				if w := f.do(http.MethodPost, c.path, c.body); w.Code/100 != 4 {
					b.Fatal(w.Code)
				}
			}
		})
	}
}
