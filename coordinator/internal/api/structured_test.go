package api_test

import (
	"net/http"
	"strings"
	"testing"
)

// allows reports whether the grammar that the engine last got lets a reply be exactly text.
func (f *fixture) allows(text string) bool {
	state := *f.last().request.Sequences[0].Grammar
	for _, id := range append(f.Tokenizer.Encode(text, false), eos) {
		if state.Mask()[id/8]&(1<<(id%8)) == 0 {
			return false
		}
		state, _ = state.Next(id)
	}
	return true
}

func TestTheEngineGetsTheGrammarThatWasAskedFor(t *testing.T) {
	const (
		schema    = `{"type":"object","properties":{"n":{"$ref":"#/$defs/n"}},"required":["n"],"$defs":{"n":{"type":"integer"}}}`
		asSchema  = `"response_format":{"type":"json_schema","json_schema":{"name":"a","schema":` + schema + `}}`
		strict    = `"tools":[{"function":{"name":"count","strict":true,"parameters":` + schema + `}},{"function":{"name":"rest"}}]`
		restCall  = "<tool_call>\n" + `{"name": "rest", "arguments": {}}` + "\n</tool_call>"
		llamaCall = `{"name": "count", "parameters": {"n":7}}`
		seven     = `{"n": 7}`
	)
	spoil := func(text string) string { return strings.Replace(text, "7", "true", 1) }
	type texts = []string
	hermes, llama := setup(t), setup(t, withTemplate(llamaTemplate))
	for name, c := range map[string]struct {
		f             *fixture
		path, members string
		good, bad     texts
	}{
		"any object":          {hermes, chats, `"response_format":{"type":"json_object"}`, texts{seven, "{}"}, texts{"[]", `{"a":"<|im_start|>"}`}},
		"a schema":            {hermes, chats, asSchema, texts{seven}, texts{"{}", spoil(seven)}},
		"for a response":      {hermes, responses, `"text":{"format":{"type":"json_schema","schema":` + schema + `}}`, texts{seven}, texts{"{}"}},
		"in a string":         {hermes, completions, `"guided_json":` + asJSON(schema), texts{seven}, texts{"{}"}},
		"a pattern":           {hermes, completions, `"structured_outputs":{"regex":"a+b"}`, texts{"aab"}, texts{"aa", "abb"}},
		"a choice":            {hermes, chats, `"structured_outputs":{"choice":["yes","no"]}`, texts{"no"}, texts{"n", "maybe"}},
		"required calls":      {hermes, chats, strict + `,"tool_choice":"required"`, texts{countCall, restCall + "\n" + countCall}, texts{"", "Hi", spoil(countCall)}},
		"one required call":   {hermes, chats, tools + `,"tool_choice":"required","parallel_tool_calls":false`, texts{countCall}, texts{countCall + "\n" + countCall, spoil(countCall)}},
		"a named call":        {hermes, responses, strict + `,"tool_choice":{"type":"function","name":"rest"}`, texts{restCall}, texts{countCall}},
		"a schema or a call":  {hermes, chats, tools + "," + asSchema, texts{seven, countCall}, texts{"Hi"}},
		"text, then strictly": {hermes, chats, strict, texts{"", "<think>a<<tool_call <b></think>", "So:\n" + countCall}, texts{"<tool_call>", "<" + spoil(countCall)}},
		"Llama's calls":       {llama, chats, tools + `,"tool_choice":"required"`, texts{llamaCall + "; " + llamaCall}, texts{countCall}},
		"Llama's, strictly":   {llama, chats, strict, texts{llamaCall, "Hi\n{"}, texts{spoil(llamaCall), " {}"}},
	} {
		c.f.post(c.path, hello+`,"input":"a",`+c.members+map[string]string{completions: `,"prompt":"a"`}[c.path])
		for _, text := range c.good {
			if !c.f.allows(text) {
				t.Errorf("%s: %q is forbidden", name, text)
			}
		}
		for _, text := range c.bad {
			if c.f.allows(text) {
				t.Errorf("%s: %q is allowed", name, text)
			}
		}
	}
}

func TestPlainTextAndLooseToolsHaveNoGrammar(t *testing.T) {
	f := setup(t)
	if f.post(chats, hello+`,"response_format":{"type":"text"},`+tools); f.last().request.Sequences[0].Grammar != nil {
		t.Error("the sequence has a grammar")
	}
}

func TestAKeywordThatIsNotEnforcedIsRefusedByName(t *testing.T) {
	w := setup(t).do(http.MethodPost, chats, "{"+hello+`,"guided_json":{"type":"array","contains":{}}}`)
	if message := expectStatus(t, w, 400).Get("error.message").Str; !strings.Contains(message, "contains") {
		t.Errorf("the message is %q", message)
	}
}
