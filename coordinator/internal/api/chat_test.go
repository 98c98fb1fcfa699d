package api_test

import (
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/tidwall/gjson"
	"pgregory.net/rapid"

	"github.com/lockstep/lockstep/coordinator/internal/api"
	"github.com/lockstep/lockstep/internal/modeltest"
	"github.com/lockstep/lockstep/internal/text/tokenizer"
)

const (
	countTool = `{"type":"function","function":{"name":"count","parameters":{"type":"object","properties":{"n":{"type":"integer"}},"required":["n"]}}}`
	tools     = `"tools":[` + countTool + `]`
	countCall = "<tool_call>\n" + `{"name": "count", "arguments": {"n":7}}` + "\n</tool_call>"

	// history is a turn in which the model called a tool twice.
	history = `"messages":[{"role":"user","content":"Go"},{"role":"assistant","content":null,"tool_calls":[
		{"id":"1","type":"function","function":{"name":"count","arguments":"{\"n\": 1}"}},
		{"id":"2","type":"function","function":{"name":"count","arguments":"{\"n\": 2}"}}]},
		{"role":"tool","tool_call_id":"1","content":"one"},{"role":"tool","tool_call_id":"2","content":[{"type":"text","text":"two"}]}]`

	hermesTemplate = `{% for t in tools or [] %}{{ t | tojson }}{% endfor %}{% for m in messages %}[{{ m.role }}]{{ m.content }}` +
		`{% for c in m.tool_calls %}<tool_call>{{ c.function.arguments.n }}{% endfor %}{% endfor %}`
	llamaTemplate = `{% for m in messages %}<|start_header_id|>{{ m.role }}{% if 'tool_calls' in m %}` +
		`{% if m.tool_calls | length != 1 %}{{ raise_exception('one call at a time') }}{% endif %}` +
		` parameters {{ m.tool_calls[0].function.arguments | tojson }}{% endif %}{% endfor %}`
)

func TestChatStreamSendsRoleTextFinishAndUsageInThatOrder(t *testing.T) {
	events := setup(t).events(chats, hello+`,"stream_options":{"include_usage":true,"continuous_usage_stats":true}`)
	all := gjson.Parse("[" + strings.ReplaceAll(joined(events, "@this"), "}\n{", "},{") + "]")
	expect(t, all,
		"#.choices.0.delta", `[{"role":"assistant","content":""},{"content":"Hi"},{"content":" there"},{"content":""}]`,
		"#.choices.0.finish_reason", `[null,null,null,"stop"]`, "#.usage.completion_tokens", "[1,1,2,3,3]",
		"4.choices", "[]", "4.object", `"chat.completion.chunk"`)
}

func TestMessagesReachTheTemplateAsText(t *testing.T) {
	f := setup(t)
	answer := f.post(chats, `"messages":[{"role":"developer","content":"Be brief"},
		{"role":"user","name":"u","content":[{"type":"text","text":"{{ 1 }}"},{"type":"text","text":"<b>"}]}]`)
	expect(t, answer, "object", `"chat.completion"`, "choices.0.message", `{"role":"assistant","content":"Hi there"}`)
	f.expectPrompt("<|im_start|>system\nBe brief<|im_end|>\n<|im_start|>user\n{{ 1 }}\n<b><|im_end|>\n<|im_start|>assistant\n")

	f.post(chats, `"continue_final_message":true,"messages":[{"role":"system","content":"s"},{"role":"assistant","content":"Once"}]`)
	f.expectPrompt("<|im_start|>system\ns<|im_end|>\n<|im_start|>assistant\nOnce")

	f = setup(t, withTemplate(`{{ mood }} {{ reasoning_effort }} {{ enable_thinking }}`))
	f.post(chats, hello+`,"chat_template_kwargs":{"mood":"calm"},"reasoning_effort":"none"`)
	f.expectPrompt("calm none False")
}

func TestAnEffortThatTheTemplateRefusesBecomesTheNearestThatItTakes(t *testing.T) {
	const (
		check = `{% if reasoning_effort not in ('xhigh', 'medium', 'low') %}{{ raise_exception('unknown effort') }}{% endif %}`
		show  = `{{ reasoning_effort }} {{ enable_thinking }}`
	)
	for template, prompts := range map[string]map[string]string{
		`{% if enable_thinking %}` + check + `{% endif %}` + show: {
			"none": "none False", "minimal": "low True", "low": "low True", "medium": "medium True", "high": "xhigh True", "max": "xhigh True",
		},
		check + show: {"none": "low False"},
		show:         {"minimal": "minimal True", "high": "high True"},
	} {
		f := setup(t, withTemplate(template))
		for effort, want := range prompts {
			f.post(chats, hello+`,"reasoning_effort":"`+effort+`"`)
			f.expectPrompt(want)
			f.post(responses, `"input":"a","reasoning":{"effort":"`+effort+`"}`)
			f.expectPrompt(want)
		}
	}
	f := setup(t, withTemplate(check+show))
	expectStatus(t, f.do(http.MethodPost, chats, "{"+hello+`,"chat_template_kwargs":{"reasoning_effort":"high"}}`), 400)
}

func (f *fixture) expectPrompt(want string) {
	f.t.Helper()
	if got := f.prompt(); got != want {
		f.t.Errorf("the prompt is\n%q, want\n%q", got, want)
	}
}

func TestChatWithoutATemplateNamesTheFlag(t *testing.T) {
	w := setup(t, func(cfg *api.Config) { cfg.Template = nil }).do(http.MethodPost, chats, "{"+hello+"}")
	if w.Code != http.StatusBadRequest || !strings.Contains(w.Body.String(), "--chat-template") {
		t.Errorf("%d %s", w.Code, w.Body)
	}
}

// editedTiny is a tiny model's tokenizer with members added to the end of its tokenizer.json, where they win.
func editedTiny(t *testing.T, members string) func(*api.Config) {
	dir := modeltest.Tiny(t, modeltest.Shape{Layers: 1})
	path := filepath.Join(dir, "tokenizer.json")
	source := strings.TrimSuffix(strings.TrimSpace(string(must(os.ReadFile(path)))), "}")
	if err := os.WriteFile(path, []byte(source+","+members+"}"), 0o600); err != nil {
		t.Fatal(err)
	}
	return func(cfg *api.Config) { cfg.Tokenizer, cfg.Vocab = must(tokenizer.Load(dir)), 512 }
}

func TestATemplateThatWritesBOSGetsExactlyOne(t *testing.T) {
	f := setup(t, withTemplate(`<|im_start|>{{ messages[0].content }}`), editedTiny(t, `"post_processor":{"type":"TemplateProcessing",
		"single":[{"SpecialToken":{"id":"<|im_start|>","type_id":0}},{"Sequence":{"id":"A","type_id":0}}],
		"special_tokens":{"<|im_start|>":{"id":"<|im_start|>","ids":[257],"tokens":["<|im_start|>"]}}}`))
	f.script = []int32{'a'}
	f.post(chats, hello)
	f.expectPrompt("<|im_start|>Hello")
	expect(t, f.post(completions, `"prompt":"Hello","echo":true,"logprobs":0`),
		"choices.0.text", `"Helloa"`, "choices.0.logprobs.text_offset", "[0,0,1,3,5]")
	f.expectPrompt("<|im_start|>Hello")
}

func TestTagsThatAreSpecialTokensAreStillRecognized(t *testing.T) {
	f := setup(t, editedTiny(t, `"added_tokens":[{"id":256,"content":"<think>","special":true},{"id":257,"content":"</think>","special":true}]`))
	f.script = f.Tokenizer.Encode("<think>a</think>b", false)
	expect(t, f.post(chats, hello), "choices.0.message", `{"role":"assistant","reasoning":"a","content":"b"}`, "usage.completion_tokens", "4")
}

func TestAToolKeepsItsKeyOrderAndCharactersInThePrompt(t *testing.T) {
	const members = hello + `,"tools":[{"type":"function","function":{"name":"f","description":"x\u003cy & \u00e9",
		"parameters":{"properties":{"z":{},"a":{}}}}}]`
	const python = `{"type": "function", "function": {"name": "f", "description": "x<y & é", "parameters": {"properties": {"z": {}, "a": {}}}}}`
	f := setup(t, withTemplate(hermesTemplate))
	f.post(chats, members)
	f.expectPrompt(python + "[user]Hello")

	f = setup(t)
	if f.post(chats, members); !strings.Contains(f.prompt(), "<tools>\n"+python+"\n</tools>") {
		t.Errorf("a template that ignores tools got %q", f.prompt())
	}
}

func TestToolHistoryIsRenderedInTheTemplatesOwnWay(t *testing.T) {
	f := setup(t, withTemplate(hermesTemplate))
	f.post(chats, history)
	f.expectPrompt("[user]Go[assistant]<tool_call>1<tool_call>2[tool]one[tool]two")

	f = setup(t, withTemplate(llamaTemplate))
	f.post(chats, history)
	f.expectPrompt(strings.ReplaceAll(`|user|assistant parameters {"n": 1}|assistant parameters {"n": 2}|tool|tool`, "|", "<|start_header_id|>"))

	f = setup(t)
	f.post(chats, history)
	want := "<|im_start|>assistant\n<tool_call>\n" + `{"name": "count", "arguments": {"n": 1}}` + "\n</tool_call>\n<tool_call>\n" +
		`{"name": "count", "arguments": {"n": 2}}` + "\n</tool_call><|im_end|>\n<|im_start|>user\n" +
		"Here is the result: one\nHere is the result: two\nPlease explain it to me in a sentence, unless another step is needed.<|im_end|>\n<|im_start|>assistant\n"
	if !strings.HasSuffix(f.prompt(), want) {
		t.Errorf("the prompt is %q", f.prompt())
	}
}

func TestToolArgumentsAreTheSameForEverySplit(t *testing.T) {
	f := setup(t)
	f.say(countCall)
	for size := 1; size <= len(f.script); size++ {
		f.group = func() int { return size }
		events := f.events(chats, hello+","+tools)
		got := []string{
			joined(events, "choices.0.delta.tool_calls.0.function.name"), joined(events, "choices.0.delta.tool_calls.0.function.arguments"),
			joined(events, "choices.0.delta.content"), joined(events, "choices.0.finish_reason"),
		}
		if want := []string{"count", `{"n":7}`, "", "tool_calls"}; !slices.Equal(got, want) {
			t.Errorf("%d tokens a step: got %q, want %q", size, got, want)
		}
	}
}

func TestToolFieldsShapeTheReply(t *testing.T) {
	f := setup(t)
	f.say(countCall + "\n" + countCall)
	expect(t, f.post(chats, hello+","+tools).Get("choices.0"),
		"message.content", "null", "message.tool_calls.#.type", `["function","function"]`, "finish_reason", `"tool_calls"`)
	expect(t, f.post(chats, hello+`,"parallel_tool_calls":false,`+tools).Get("choices.0"), "message.tool_calls.#", "1", "finish_reason", `"tool_calls"`)
	if len(f.last().stopped) != 1 {
		t.Error("the sequence went on after its one call")
	}
	expect(t, f.post(chats, hello+`,"max_tokens":17,`+tools).Get("choices.0"), "message.tool_calls.#", "1", "finish_reason", `"length"`)
	expect(t, f.post(chats, hello+`,"tool_choice":"none",`+tools), "choices.0.message.content", asJSON(countCall+"\n"+countCall))
	if strings.Contains(f.prompt(), "count") {
		t.Error("tool_choice none showed the tools")
	}

	f = setup(t, withTemplate(llamaTemplate))
	f.say(`{"name": "count", "parameters": {"n": 7}}`)
	expect(t, f.post(chats, hello+","+tools), "choices.0.message.tool_calls.0.function", `{"name":"count","arguments":"{\"n\": 7}"}`)
}

func TestThinkingGoesToTheReasoningField(t *testing.T) {
	f := setup(t)
	f.say("<think>\nHmm\n</think>\n\nYes")
	expect(t, f.post(chats, hello), "choices.0.message", `{"role":"assistant","reasoning":"Hmm","content":"Yes"}`)
	expect(t, f.post(chats, hello+`,"include_reasoning":false`), "choices.0.message", `{"role":"assistant","content":"Yes"}`)

	f = setup(t, withTemplate("{{ messages[0].content }}<think>\n"))
	f.say("So</think>Yes")
	expect(t, f.post(chats, hello), "choices.0.message.reasoning", `"So"`, "usage.completion_tokens_details.reasoning_tokens", "4")
}

// gathered is all that a client learns of one choice, from chunks or from a whole answer.
type gathered struct {
	Text, Reasoning, Finish, StopReason string
	Calls                               []string
	Lists                               map[string][]string
}

func (g *gathered) add(choice gjson.Result) {
	message := choice.Get("delta")
	if !message.Exists() {
		message = choice.Get("message")
	}
	g.Text += choice.Get("text").Str + message.Get("content").Str
	g.Reasoning += message.Get("reasoning").Str
	g.Finish += choice.Get("finish_reason").Str
	g.StopReason += choice.Get("stop_reason").String()
	for _, call := range message.Get("tool_calls").Array() {
		if call.Get("id").Exists() {
			g.Calls = append(g.Calls, "")
		}
		index := len(g.Calls) - 1
		if given := call.Get("index"); given.Exists() {
			index = int(given.Int())
		}
		g.Calls[index] += call.Get("function.name").Str + call.Get("function.arguments").Str
	}
	for _, path := range []string{
		"token_ids", "prompt_token_ids", "prompt_logprobs", "logprobs.content",
		"logprobs.tokens", "logprobs.text_offset", "logprobs.token_logprobs", "logprobs.top_logprobs",
	} {
		for _, item := range choice.Get(path).Array() {
			g.Lists[path] = append(g.Lists[path], item.Raw)
		}
	}
}

func gather(answers ...gjson.Result) string {
	choices := map[int64]*gathered{}
	for _, answer := range answers {
		for _, choice := range answer.Get("choices").Array() {
			index := choice.Get("index").Int()
			if choices[index] == nil {
				choices[index] = &gathered{Lists: map[string][]string{}}
			}
			choices[index].add(choice)
		}
	}
	return asJSON(choices) + joined(answers, "usage") + joined(answers, "prompt_token_ids") + joined(answers, "prompt_logprobs")
}

// drawScript makes replies that are rich in tags, pieces of tags, stop strings and broken characters.
func (f *fixture) drawScript(t *rapid.T) {
	fragments := rapid.SampledFrom([]string{
		"<think>", "</think>", "<tool_call>", "</tool_call>", countCall, `{"name": "count", "arguments": {`, `{"name":"count","parameters":{}}`,
		"}", `"`, `\`, ";", "<", " ", "\n", "ab", "a", " world", "🦩", "é", "<|im_start|>", "<|im_end|>",
	})
	f.script = f.Tokenizer.Encode(strings.Join(rapid.SliceOfN(fragments, 1, 12).Draw(t, "text"), ""), false)
	for range rapid.IntRange(0, 2).Draw(t, "damage") {
		f.script[rapid.IntRange(0, len(f.script)-1).Draw(t, "at")] = rapid.Int32Range(0, 260).Draw(t, "id")
	}
}

func TestStreamedPiecesJoinToTheWholeAnswerAtAnyGrouping(t *testing.T) {
	fixtures := []*fixture{setup(t), setup(t, withTemplate(llamaTemplate))}
	shared := []string{
		`"stop":["ab","\n\n","wor"]`, `"stop":["🦩a","}\n<"]`, `"n":3`, `"max_tokens":5`, `"ignore_eos":true`, `"return_token_ids":true`,
		`"include_stop_str_in_output":true`, `"skip_special_tokens":false`, `"prompt_logprobs":1`, `"stop_token_ids":[81]`,
	}
	routes := map[string][]string{
		completions: append([]string{`"prompt":["a b","c"]`, `"echo":true`, `"logprobs":2`}, shared...),
		chats:       append([]string{hello, tools, `"parallel_tool_calls":false`, `"logprobs":true,"top_logprobs":2`}, shared...),
	}
	for path, options := range routes {
		rapid.Check(t, func(t *rapid.T) {
			f, members := fixtures[rapid.IntRange(0, 1).Draw(t, "template")], options[0]
			for _, option := range options[1:] {
				if rapid.Bool().Draw(t, option) {
					members += "," + option
				}
			}
			f.drawScript(t)
			f.group = nil
			want := gather(f.post(path, members))
			f.group = func() int { return rapid.IntRange(1, 9).Draw(t, "group") }
			if got := gather(f.events(path, members+`,"stream_options":{"include_usage":true}`)...); got != want {
				t.Fatalf("streamed %s\nwhole    %s", got, want)
			}
		})
	}
}
