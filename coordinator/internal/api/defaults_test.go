package api_test

import (
	"strings"
	"testing"

	"github.com/lockstep/lockstep/coordinator/internal/api"
)

func with(options api.Options) func(*api.Config) {
	return func(cfg *api.Config) { cfg.Defaults = must(api.NewDefaults(options)) }
}

func TestDefaultsFillOnlyWhatARequestOmits(t *testing.T) {
	f := setup(t, with(api.Options{GenerationOverrides: `{"temperature":0.5,"top_k":7,"presence_penalty":1,"seed":9,"ignore_eos":true,"max_tokens":5000}`}))
	f.post(completions, `"prompt":[1],"top_k":3,"temperature":null`)
	q := f.last().request.Sequences[0]
	if p := q.Params; p.Temperature != 0.5 || p.TopK != 3 || p.PresencePenalty != 1 || p.Seed != 9 || len(q.StopTokens) != 0 || q.MaxTokens != 1023 {
		t.Errorf("got %+v", q)
	}
}

func TestMaxTokensIsADefaultAndMaxNewTokensACap(t *testing.T) {
	for overrides, want := range map[string][2]int{`{"max_tokens":4}`: {4, 40}, `{"max_new_tokens":4}`: {4, 4}, `{"max_tokens":-1}`: {1023, 40}} {
		f := setup(t, with(api.Options{GenerationOverrides: overrides}))
		for i, limit := range []string{"null", "40"} {
			if f.post(completions, `"prompt":[1],"max_tokens":`+limit); f.last().request.Sequences[0].MaxTokens != want[i] {
				t.Errorf("%s and max_tokens %s: got %d, want %d", overrides, limit, f.last().request.Sequences[0].MaxTokens, want[i])
			}
		}
	}
}

func TestAnswerEndsWhereMemoryDoes(t *testing.T) {
	f := setup(t, func(cfg *api.Config) { cfg.Longest = func() int { return 32 } })
	if f.post(completions, `"prompt":[1,2],"max_tokens":1000`); f.last().request.Sequences[0].MaxTokens != 30 {
		t.Errorf("got %+v", f.last().request.Sequences[0])
	}
}

func TestRequestsTemplateVariablesWinOverTheDefaults(t *testing.T) {
	f := setup(t, withTemplate(`{{ a }} {{ enable_thinking }}`), with(api.Options{ChatTemplateKwargs: `{"a":1,"enable_thinking":false}`}))
	for members, want := range map[string]string{``: "1 False", `,"chat_template_kwargs":{"a":2}`: "2 False", `,"reasoning_effort":"high"`: "1 True"} {
		if f.post(chats, hello+members); f.prompt() != want {
			t.Errorf("%s: got %q, want %q", members, f.prompt(), want)
		}
	}
}

func TestChosenParsersReadTheReply(t *testing.T) {
	f := setup(t, withTemplate(hermesTemplate), with(api.Options{ToolCallParser: "llama3_json", ReasoningParser: "none"}))
	f.say(`{"name": "f", "parameters": {}}`)
	expect(t, f.post(chats, hello+`,"tools":[{"type":"function","function":{"name":"f"}}]`), "choices.0.message.tool_calls.0.function.name", `"f"`)
	f.say("<think>a</think>b")
	expect(t, f.post(chats, hello), "choices.0.message.content", `"<think>a</think>b"`)
}

func TestBadDefaultsAreNamed(t *testing.T) {
	for want, options := range map[string]api.Options{
		"top_p must be":                               {GenerationOverrides: `{"top_p":2}`},
		"num_beams is not one":                        {GenerationOverrides: `{"num_beams":2}`},
		"ignore_eos must be":                          {GenerationOverrides: `{"ignore_eos":"yes"}`},
		"kwargs: messages":                            {ChatTemplateKwargs: `{"messages":[]}`},
		"hermes, llama3_json, qwen3_coder, qwen3_xml": {ToolCallParser: "pythonic"},
		"--reasoning-parser":                          {ReasoningParser: "granite"},
		"--max-logprobs":                              {MaxLogprobs: 5000},
	} {
		if _, err := api.NewDefaults(options); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%+v: got %v, want %q", options, err, want)
		}
	}
}
