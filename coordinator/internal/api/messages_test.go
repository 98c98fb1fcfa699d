package api_test

import (
	"errors"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/tidwall/gjson"
	"pgregory.net/rapid"

	"github.com/lockstep/lockstep/coordinator/internal/api"
	"github.com/lockstep/lockstep/coordinator/internal/request"
)

const (
	blocksTools   = `"tools":[{"name":"count","input_schema":{"type":"object","properties":{"n":{"type":"integer"}},"required":["n"]}}]`
	blocksHistory = `"messages":[{"role":"user","content":[{"type":"text","text":"Go","cache_control":{"type":"ephemeral"}}]},
		{"role":"assistant","content":[{"type":"thinking","thinking":"Hmm","signature":"x"},{"type":"redacted_thinking","data":"y"},
			{"type":"tool_use","id":"1","name":"count","input":{"n": 1}},{"type":"tool_use","id":"2","name":"count","input":{"n": 2}}]},
		{"role":"user","content":[{"type":"tool_result","tool_use_id":"1","content":"one"},
			{"type":"tool_result","tool_use_id":"2","content":[{"type":"text","text":"two"}]}]}]`
)

func TestMessageHasABlockForThinkingTextAndEachCall(t *testing.T) {
	f := setup(t)
	f.say("<think>Hmm</think>Counting.\n" + countCall + countCall)
	answer := f.post(messages, hello+`,"max_tokens":200,`+blocksTools)
	prompt := len(f.last().request.Sequences[0].Prompt)
	expect(t, answer, "type", `"message"`, "role", `"assistant"`, "model", `"org/smol"`, "stop_reason", `"tool_use"`, "stop_sequence", "null",
		"content.#.type", `["thinking","text","tool_use","tool_use"]`, "content.0.thinking", `"Hmm"`, "content.1.text", `"Counting."`,
		"content.3.name", `"count"`, "content.3.input", `{"n":7}`, "usage.output_tokens", asJSON(len(f.script)),
		"usage.cache_read_input_tokens", asJSON(prompt/2), "usage.input_tokens", asJSON(prompt-prompt/2))
	expect(t, f.post(messages+"/count_tokens?beta=true", hello+","+blocksTools), "input_tokens", asJSON(prompt))
	expect(t, f.post(messages, hello+`,"thinking":{"type":"adaptive","display":"omitted"}`), "content.0.thinking", `""`)
}

func TestMessageSaysWhyItStopped(t *testing.T) {
	f := setup(t, func(cfg *api.Config) { cfg.MaxModelLen = 64 })
	expect(t, f.post(messages, hello+`,"max_tokens":32000`), "stop_reason", `"end_turn"`, "content", `[{"type":"text","text":"Hi there"}]`)
	expect(t, f.post(messages, hello+`,"max_tokens":1`), "stop_reason", `"max_tokens"`)
	expect(t, f.post(messages, hello+`,"stop_sequences":[" th"]`), "stop_reason", `"stop_sequence"`, "stop_sequence", `" th"`, "content.0.text", `"Hi"`)
	f.say(strings.Repeat(" a", 100))
	expect(t, f.post(messages, hello+`,"max_tokens":32000`), "stop_reason", `"model_context_window_exceeded"`)
}

func TestMessagesMakeTheSamePromptAsAChat(t *testing.T) {
	f := setup(t)
	f.post(chats, strings.Replace(history, "[", `[{"role":"system","content":"Be brief"},`, 1)+","+tools)
	want := f.prompt()
	f.post(messages, blocksHistory+","+blocksTools+`,"context_management":{"edits":[{"type":"clear_thinking_20251015","keep":"all"}]},
		"system":[{"type":"text","text":"x-anthropic-billing-header: cch=a5145;"},{"type":"text","text":"Be brief"}]`)
	f.expectPrompt(want)
}

func TestEveryTextOfABlockReachesThePrompt(t *testing.T) {
	f := setup(t)
	f.post(messages, `"tools":[{"name":"f","description":"t1","input_schema":{},"input_examples":[{"a":"t2"}]}],"messages":[
		{"role":"user","content":[{"type":"document","title":"t3","context":"t4","source":{"type":"text","data":"t5"}},
			{"type":"search_result","title":"t6","source":"t7","content":[{"type":"text","text":"t8"}]}]},
		{"role":"assistant","content":[{"type":"text","text":"t9"},{"type":"tool_use","id":"1","name":"f","input":{}}]},
		{"role":"user","content":[{"type":"text","text":"t10"},{"type":"tool_result","tool_use_id":"1","is_error":true,"content":"t11"}]},
		{"role":"system","content":"t12"}]`)
	for _, text := range []string{"t1", "t2", "t3\nt4\nt5", "t6\nt7\nt8", "t9", "t10", "Error: t11", "t12"} {
		if !strings.Contains(f.prompt(), text) {
			t.Errorf("%q is not in %q", text, f.prompt())
		}
	}
}

func TestALastMessageOfTheAssistantsIsContinued(t *testing.T) {
	f := setup(t)
	for prefill, end := range map[string]string{`"It is"`: "assistant\nIt is", `[]`: "Hello<|im_end|>\n<|im_start|>assistant\n"} {
		f.post(messages, `"messages":[{"role":"user","content":"Hello"},{"role":"assistant","content":`+prefill+`}]`)
		if !strings.HasSuffix(f.prompt(), end) {
			t.Errorf("with %s the prompt is %q", prefill, f.prompt())
		}
	}
}

func TestThinkingFieldsReachTheTemplate(t *testing.T) {
	f := setup(t, withTemplate(`{{ enable_thinking }}/{{ reasoning_effort }}/{% for m in messages %}{{ m.reasoning_content }}{% endfor %}.`))
	const turn = `{"role":"assistant","content":[{"type":"thinking","thinking":"T"},{"type":"text","text":"a"}]},{"role":"user","content":"b"}`
	for fields, want := range map[string]string{
		`"thinking":null`:                "//TT.",
		`"thinking":{"type":"disabled"}`: "False/none/TT.",
		`"thinking":{"type":"adaptive"},"output_config":{"effort":"low"}`:     "True/low/TT.",
		`"context_management":{"edits":[{"type":"clear_thinking_20251015"}]}`: "//T.",
	} {
		f.post(messages, `"messages":[{"role":"user","content":"a"},`+turn+","+turn+`],`+fields)
		f.expectPrompt(want)
	}
}

func TestToolChoiceAndFormatOfAMessageBecomeAGrammar(t *testing.T) {
	f := setup(t)
	for _, c := range []struct{ fields, allowed, forbidden string }{
		{blocksTools + `,"tool_choice":{"type":"any"}`, countCall + "\n" + countCall, "Hi"},
		{blocksTools + `,"tool_choice":{"type":"any","disable_parallel_tool_use":true}`, countCall, countCall + "\n" + countCall},
		{blocksTools + `,"tool_choice":{"type":"tool","name":"count"}`, countCall, strings.Replace(countCall, "7", "true", 1)},
		{`"output_config":{"format":{"type":"json_schema","schema":{"type":"integer"}}}`, "7", "true"},
		{`"output_format":{"type":"json_schema","schema":{"type":"integer"}}`, "7", "true"},
	} {
		f.post(messages, hello+","+c.fields)
		f.expectGrammar(c.allowed, c.forbidden)
	}
}

// messageOf builds a message from its events, as Anthropic's clients do.
func messageOf(t *rapid.T, events []gjson.Result) (blocks []string) {
	var order []string
	for _, event := range events {
		order = append(order, event.Get("type").Str)
		if block := event.Get("content_block"); block.Exists() {
			blocks = append(blocks, block.Get("type").Str+" "+block.Get("name").Str+" ")
		}
		if index := event.Get("index"); index.Exists() {
			if int(index.Int()) != len(blocks)-1 {
				t.Fatalf("%s is not about the open block", event.Raw)
			}
			blocks[index.Int()] += event.Get("delta.text").Str + event.Get("delta.thinking").Str + event.Get("delta.partial_json").Str
		}
	}
	const want = `^message_start( content_block_start( content_block_delta)* content_block_stop)+ message_delta message_stop$`
	if !regexp.MustCompile(want).MatchString(strings.Join(order, " ")) {
		t.Fatalf("the events are %q", order)
	}
	return blocks
}

func TestMessageEventsJoinToTheWholeAnswer(t *testing.T) {
	f := setup(t)
	rapid.Check(t, func(t *rapid.T) {
		f.drawScript(t)
		f.group = nil
		whole := f.post(messages, hello+","+blocksTools)
		f.group = func() int { return rapid.IntRange(1, 9).Draw(t, "group") }
		events := f.events(messages, hello+","+blocksTools)
		streamed := messageOf(t, events)
		isSame := slices.EqualFunc(streamed, whole.Get("content").Array(), func(got string, block gjson.Result) bool {
			head := block.Get("type").Str + " " + block.Get("name").Str + " "
			if input := block.Get("input").Raw; input != "" {
				arguments := strings.TrimPrefix(got, head)
				return canonical(arguments) == canonical(input) || input == "{}" && !gjson.Valid(arguments)
			}
			return got == head+block.Get("text").Str+block.Get("thinking").Str
		})
		end := events[len(events)-2]
		if !isSame || end.Get("delta.stop_reason").Raw != whole.Get("stop_reason").Raw || end.Get("usage").Raw != whole.Get("usage").Raw {
			t.Fatalf("streamed %q and %s\nwhole %s", streamed, end.Raw, whole.Raw)
		}
	})
}

func TestMessagesTakeAnthropicsKeyHeaderAndFailInItsShape(t *testing.T) {
	f := setup(t, func(cfg *api.Config) { cfg.APIKeys = []string{"k"} })
	key := []string{"X-Api-Key", "k"}
	fails := func(status int, kind, path, body string, header ...string) {
		t.Helper()
		expect(t, expectStatus(t, f.do(http.MethodPost, path, body, header...), status), "type", `"error"`, "error.type", asJSON(kind))
	}
	expectStatus(t, f.do(http.MethodPost, messages, "{"+hello+"}", "X-Api-Key", "k", "X-Request-Id", "r"), 200, "Request-Id", "r")
	expectStatus(t, f.do(http.MethodPost, messages, "{"+hello+"}", "X-Api-Key", "other", "Authorization", "Bearer k"), 200)
	expect(t, expectStatus(t, f.do(http.MethodGet, "/v1/models", "", "X-Api-Key", "k", "Anthropic-Version", "2023-06-01"), 200),
		"data.0.type", `"model"`, "data.0.id", `"org/smol"`, "has_more", "false")
	fails(401, "authentication_error", messages, "{"+hello+"}", "X-Api-Key", "other")
	fails(400, "invalid_request_error", messages, "{", key...)
	fails(404, "not_found_error", messages, `{"model":"claude",`+hello+"}", key...)
	fails(404, "not_found_error", messages+"/batches", "{}", key...)
	fails(413, "request_too_large", messages, strings.Repeat(" ", 8<<20+1), key...)
	f.refusal = queueFull
	fails(429, "rate_limit_error", messages, "{"+hello+"}", key...)
	f.refusal = request.RetryLater(errors.New("no workers"))
	fails(503, "overloaded_error", messages, "{"+hello+"}", key...)

	f = setup(t)
	f.failAfter, f.failure = 1, errors.New("broken")
	events := f.events(messages, hello)
	expect(t, events[len(events)-1], "@this", `{"type":"error","error":{"type":"api_error","message":"broken"}}`)
}

func TestABadMessageIsRefusedByName(t *testing.T) {
	f := setup(t)
	for fields, name := range map[string]string{
		`"messages":[]`: "messages",
		`"messages":[{"role":"tool","content":"a"}]`:                               "messages[0].role",
		`"messages":[{"role":"user","content":[{"type":"image","source":{}}]}]`:    "messages[0].content[0].type",
		`"messages":[{"role":"user","content":[{"type":"tool_result"}]}]`:          "messages[0].content[0].tool_use_id",
		`"messages":[{"role":"assistant","content":[{"type":"server_tool_use"}]}]`: "messages[0].content[0].type",
		`"system":7`:             "system",
		`"max_tokens":-5`:        "max_tokens",
		`"stop_sequences":[""]`:  "stop_sequences[0]",
		`"tools":[{"name":"f"}]`: "tools[0].input_schema",
		`"tools":[{"type":"web_search_20250305","name":"web_search"}]`:         "tools[0].type",
		blocksTools + `,"tool_choice":{"type":"tool","name":"other"}`:          "tool_choice.name",
		`"tool_choice":{"type":"any"}`:                                         "tool_choice",
		`"thinking":{"type":"enabled","budget_tokens":"a"}`:                    "thinking.budget_tokens",
		`"mcp_servers":[{}]`:                                                   "mcp_servers",
		`"context_management":{"edits":[{"type":"clear_tool_uses_20250919"}]}`: "context_management.edits[0].type",
		`"n":2`: "n",
	} {
		got := expectStatus(t, f.do(http.MethodPost, messages, "{"+hello+","+fields+"}"), 400).Get("error.message").Str
		if !strings.HasPrefix(got, name+" ") {
			t.Errorf("%s: got %q, want a message about %s", fields, got, name)
		}
	}
}

func (f *fixture) expectGrammar(allowed, forbidden string) {
	f.t.Helper()
	if !f.allows(allowed) || f.allows(forbidden) {
		f.t.Errorf("the grammar should allow %q and forbid %q", allowed, forbidden)
	}
}
