package api_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/lockstep/lockstep/coordinator/internal/api"
	"github.com/lockstep/lockstep/internal/files/checkpoint"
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

func TestF1TheModelsMaxNewTokensIsOnlyADefault(t *testing.T) {
	for name, c := range map[string]struct {
		overrides         string
		isOperators       bool
		omitted, askedFor int
	}{
		"the model's":                    {"", false, 8, 50},
		"a folder's caps":                {"", true, 8, 8},
		"an override replaces it":        {`{"max_new_tokens":12}`, false, 12, 12},
		"so does the operator's default": {`{"max_tokens":12}`, false, 12, 50},
	} {
		f := setup(t, with(api.Options{GenerationOverrides: c.overrides}), func(cfg *api.Config) {
			cfg.Generation.MaxNewTokens, cfg.Generation.IsOperators = new(8), c.isOperators
		})
		for path, members := range map[string]string{
			completions: `"prompt":[1]`, chats: hello, "/v1/responses": `"input":"a"`, "/v1/messages": hello, "/completion": `"prompt":[1]`,
		} {
			for limit, want := range map[string]int{"": c.omitted, `,"max_tokens":50`: c.askedFor} {
				if f.post(path, members+limit); f.last().request.Sequences[0].MaxTokens != want {
					t.Errorf("%s, %s%s: got %d, want %d", name, path, limit, f.last().request.Sequences[0].MaxTokens, want)
				}
			}
		}
	}
}

func TestF6TheModelSetsPenaltiesAndShowsSpecialTokens(t *testing.T) {
	dir := t.TempDir()
	settings := `{"presence_penalty":1.5,"frequency_penalty":-0.5,"skip_special_tokens":false}`
	must(0, os.WriteFile(filepath.Join(dir, checkpoint.GenerationFile), []byte(settings), 0o600))
	f := setup(t, func(cfg *api.Config) { cfg.Generation = must(checkpoint.ReadGeneration(dir)) })
	f.say("a<|im_start|>b")
	expect(t, f.post(completions, `"prompt":[1]`), "choices.0.text", `"a<|im_start|>b"`)
	if p := f.last().request.Sequences[0].Params; p.PresencePenalty != 1.5 || p.FrequencyPenalty != -0.5 {
		t.Errorf("got %+v", p)
	}
}
