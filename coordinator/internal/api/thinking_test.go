package api_test

import (
	"strings"
	"testing"

	"github.com/lockstep/lockstep/coordinator/internal/api"
)

const (
	opensThinking = "{% for m in messages %}[{{ m.role }}]{{ m.content }}{% endfor %}{% if add_generation_prompt %}[assistant]<think>\n{% endif %}"
	// mayThink leaves it to the model, as Qwen3's template does.
	mayThink = "{% for m in messages %}[{{ m.role }}]{{ m.content }}{% endfor %}{% if add_generation_prompt %}[assistant]" +
		"{% if enable_thinking is false %}<think></think>{% endif %}{% endif %}"

	numberFormat = `"response_format":{"type":"json_schema","json_schema":{"name":"a","schema":{"properties":{"n":{"type":"integer"}},"required":["n"]}}}`
	strictCount  = `"tools":[{"function":{"name":"count","strict":true,"parameters":{"properties":{"n":{"type":"integer"}},"required":["n"]}}}]`
)

func (f *fixture) expectTexts(good, bad []string) {
	f.t.Helper()
	for _, text := range good {
		if !f.allows(text) {
			f.t.Errorf("%q is forbidden", text)
		}
	}
	for _, text := range bad {
		if f.allows(text) {
			f.t.Errorf("%q is allowed", text)
		}
	}
}

func continuing(message string) string {
	return `"continue_final_message":true,"messages":[{"role":"user","content":"Go"},{"role":"assistant",` + message + `}]`
}

func TestT2ACallInThinkingThatIsNeverClosedIsACall(t *testing.T) {
	f := setup(t)
	f.say("<think>Hmm\n" + countCall)
	expect(t, f.post(chats, hello+","+tools), "choices.0.finish_reason", `"tool_calls"`, "choices.0.message.reasoning", `"Hmm"`,
		"choices.0.message.tool_calls.#.function.arguments", `["{\"n\":7}"]`)
	f.say("<think>" + countCall + " is not needed</think>No")
	expect(t, f.post(chats, hello+","+tools), "choices.0.finish_reason", `"stop"`, "choices.0.message.content", `"No"`)
}

func TestT3StopStringsDoNotEndTheThinking(t *testing.T) {
	f := setup(t)
	f.say("<think>One, two</think>Three, four")
	expect(t, f.post(chats, hello+`,"stop":[","]`).Get("choices.0"), "message", `{"role":"assistant","reasoning":"One, two","content":"Three"}`, "stop_reason", `","`)
	expect(t, f.post(chats, hello+`,"stop":["</think>"]`).Get("choices.0"), "message.reasoning", `"One, two"`, "message.content", "null")
}

func TestT8ARawLineBreakInACallsStringIsEscaped(t *testing.T) {
	f := setup(t)
	f.say("<tool_call>\n{\"name\": \"count\", \"arguments\": {\"n\": \"a\nb\"}}\n</tool_call>")
	expect(t, f.post(chats, hello+","+tools), "choices.0.message.tool_calls.0.function.arguments", asJSON(`{"n": "a\nb"}`))
}

func TestT4AGrammarHoldsOnlyWhatFollowsTheThinking(t *testing.T) {
	type texts = []string
	const seven = `{"n": 7}`
	badCall := strings.Replace(countCall, "7", "true", 1)
	f := setup(t, withTemplate(opensThinking))
	f.say("So\n</think>\n\n" + seven)
	expect(t, f.post(chats, hello+","+numberFormat), "choices.0.message", `{"role":"assistant","reasoning":"So","content":"{\"n\": 7}"}`)
	f.expectPrompt("[user]Hello[assistant]<think>\n")
	f.expectTexts(texts{"a < b {\n</think>\n\n" + seven, "</think>" + seven}, texts{seven, "So", "</think>No", "</think></think>" + seven})

	f.post(chats, hello+`,"tool_choice":"required",`+tools)
	f.expectTexts(texts{"So</think>\n\n" + countCall, badCall + "</think>" + countCall}, texts{"So</think>No", "</think>" + badCall})
	f.post(chats, hello+","+strictCount)
	f.expectTexts(texts{"So</think>No", "So " + countCall, "A <tool_call> tag</think>" + countCall}, texts{"So " + badCall, "</think>" + badCall})

	f = setup(t, withTemplate(mayThink))
	f.post(chats, hello+","+numberFormat)
	f.expectTexts(texts{seven, "<think>So</think>" + seven}, texts{"<think>So", "So</think>" + seven})
	f.post(chats, hello+`,"reasoning_effort":"none",`+numberFormat)
	f.expectTexts(texts{seven}, texts{"<think>So</think>" + seven})

	f = setup(t, withTemplate(llamaTemplate), with(api.Options{ReasoningParser: "qwen3"}))
	f.post(chats, hello+","+strictCount)
	f.expectTexts(texts{`<think>a</think>{"name": "count", "parameters": {"n":7}}`, "No"}, texts{`<think>a</think>{"name": "count", "parameters": {}}`})
}

func TestThinkingThatMustNotHappenIsClosedInThePrompt(t *testing.T) {
	const closed = "[user]Hello[assistant]<think>\n\n</think>\n\n"
	f := setup(t, withTemplate(opensThinking))
	for _, off := range []string{`"reasoning_effort":"none"`, `"thinking_token_budget":0`, `"chat_template_kwargs":{"enable_thinking":false}`} {
		expect(t, f.post(chats, hello+","+off), "choices.0.message.content", `"Hi there"`)
		f.expectPrompt(closed)
	}
	f = setup(t, withTemplate(opensThinking), with(api.Options{ReasoningParser: "none"}))
	f.post(chats, hello+","+numberFormat)
	f.expectPrompt(closed)
}

func TestT5ABudgetClosesTheThinking(t *testing.T) {
	type texts = []string
	const two = hello + `,"thinking_token_budget":2`
	f := setup(t)
	f.post(chats, two+`,"ignore_eos":true`)
	f.expectTexts(texts{"No thinking, and <|im_start|> any token", "<think> one two</think> Yes", "<think> one</think> Yes, and more"},
		texts{"<think> one two three</think> Yes", "<think> one two"})

	f = setup(t, withTemplate(opensThinking))
	f.say("One two</think>Yes")
	expect(t, f.post(chats, two), "choices.0.message.content", `"Yes"`, "usage.completion_tokens_details.reasoning_tokens", "2")
	f.post(chats, two+","+numberFormat)
	f.expectTexts(texts{"One two</think>\n\n" + `{"n": 7}`}, texts{`One two three</think>{"n": 7}`, "One two</think> Yes"})
}

func TestTheServersBudgetHoldsWhereARequestHasNone(t *testing.T) {
	f := setup(t, withTemplate(opensThinking), with(api.Options{ThinkingBudget: 1}))
	f.post(chats, hello)
	f.expectTexts([]string{"One</think>Yes"}, []string{"One two three</think>Yes"})
	f.post(chats, hello+`,"thinking_token_budget":9`)
	f.expectTexts([]string{"One two three</think>Yes"}, nil)
}

// A small model that is shown the tag of a result writes that instead of a call. tools/tool_calls.py measures it.
func TestT1ToolsAreDescribedWithNoTagButACalls(t *testing.T) {
	f := setup(t)
	if f.post(chats, hello+","+tools); !strings.Contains(f.prompt(), "<tool_call>") || strings.Contains(f.prompt(), "tool_response") {
		t.Errorf("the prompt is %q", f.prompt())
	}
}

func TestAContinuedMessageGoesOnThinking(t *testing.T) {
	for _, template := range []string{opensThinking, mayThink} {
		f := setup(t, withTemplate(template))
		f.say(" two</think>Yes")
		for _, message := range []string{`"reasoning":"One"`, `"content":"<think>\nOne"`} {
			expect(t, f.post(chats, continuing(message)), "choices.0.message", `{"role":"assistant","reasoning":" two","content":"Yes"}`)
			f.expectPrompt("[user]Go[assistant]<think>\nOne")
		}
		f.say(" more")
		expect(t, f.post(chats, continuing(`"reasoning":"One","content":"Yes"`)), "choices.0.message.content", `" more"`)
		f.expectPrompt("[user]Go[assistant]<think>\nOne\n</think>\n\nYes")
	}
}

func TestAContinuedMessageFinishesItsJSONOrItsCall(t *testing.T) {
	type texts = []string
	f := setup(t)
	f.post(chats, continuing(`"content":"{\"n\":"`)+","+numberFormat)
	f.expectTexts(texts{" 7}"}, texts{`{"n": 7}`})
	f.post(chats, continuing(`"content":"Here it is:"`)+","+numberFormat)
	f.expectTexts(texts{`{"n": 7}`}, nil)

	begun, rest, _ := strings.Cut(countCall, "7")
	f.say("7" + rest)
	expect(t, f.post(chats, continuing(`"content":`+asJSON(begun))+`,"tool_choice":"required",`+tools).Get("choices.0.message"),
		"content", "null", "tool_calls.0.function.arguments", asJSON(`{"n":7}`))
	f.expectTexts(texts{"7" + rest}, texts{countCall})
}

func TestT6T7NullAndAnyOrderOfOptionalPropertiesAreAllowed(t *testing.T) {
	f := setup(t)
	f.post(chats, hello+`,"guided_json":{"properties":{"pet":{"type":"string","nullable":true}},"required":["pet"]}`)
	f.expectTexts([]string{`{"pet": null}`}, []string{`{"pet": 1}`})
	f.post(chats, hello+`,"tool_choice":"required","tools":[{"function":{"name":"f","parameters":{"properties":{"high":{},"low":{}}}}}]`)
	f.expectTexts([]string{"<tool_call>\n" + `{"name": "f", "arguments": {"low":3,"high":8}}` + "\n</tool_call>"}, nil)
}
