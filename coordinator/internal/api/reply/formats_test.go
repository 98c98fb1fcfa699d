package reply

import (
	"encoding/json"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

func TestEachFamilysCalls(t *testing.T) {
	const (
		analysis = "<|channel|>analysis<|message|>a<|end|><|start|>assistant"
		r1Call   = "<｜tool▁call▁begin｜>function<｜tool▁sep｜>f\n```json\n" + `{"n":7}` + "\n```<｜tool▁call▁end｜>"
		object   = `{"name": "f", "arguments": {"n":7}}`
	)
	harmony := Syntax{Think: Channels, Calls: Harmony}
	one, two := []Part{callF, withSeven}, []Part{callF, withSeven, callF, withSeven}
	thought := Part{Reasoning, "a"}
	for name, c := range map[string]struct {
		syntax Syntax
		text   string
		want   []Part
	}{
		"a list in Hermes' tags": {Syntax{Calls: Hermes}, "<tool_call>[" + object + ", " + object + "]</tool_call>", two},
		"an empty list":          {Syntax{Calls: Hermes}, "<tool_call>[]</tool_call>", []Part{{Content, "<tool_call>[]</tool_call>"}}},
		"Mistral's list":         {Syntax{Calls: MistralList}, `[TOOL_CALLS] [{"name": "f", "arguments": {"n":7}, "id": "abcdefghi"}, ` + object + "]", two},
		"Mistral's names":        {Syntax{Calls: Mistral}, `b[TOOL_CALLS]f[CALL_ID]abcdefghi[ARGS]{"n":7}[TOOL_CALLS]f[ARGS]{"n":7}`, append([]Part{{Content, "b"}}, two...)},
		"Mistral's tag in prose": {Syntax{Calls: Mistral}, "[TOOL_CALLS] is a tag {}", []Part{{Content, "[TOOL_CALLS] is a tag {}"}}},
		"R1": {Syntax{Think: ThinkTags, IsThinking: true, Calls: DeepSeek},
			"a</think>\n<｜tool▁calls▁begin｜>" + r1Call + "\n" + r1Call + "<｜tool▁calls▁end｜>", append([]Part{thought}, two...)},
		"Phi":         {Syntax{Calls: Phi}, "<|tool_call|>[" + object + "]<|/tool_call|>", one},
		"a module":    {Syntax{Calls: Functools}, "import functools\n", []Part{{Content, "import functools\n"}}},
		"Functionary": {Syntax{Calls: Functionary}, `<function=f>{"n":7}</function>`, one},
		"Gemma": {Syntax{Think: GemmaThink, Calls: Gemma},
			"<|channel>thought\na\n<channel|>" + `<|tool_call>call:f{a b:<|"|>x,"y"\` + "\n" + `}<|"|>,c:[-1.5,true,None,{d:<|"|><|"|>}]}<tool_call|>`,
			[]Part{thought, callF, {Arguments, `{"a b":"x,\"y\"\\\n}","c":[-1.5,true,null,{"d":""}]}`}}},
		"Harmony's answer":         {harmony, analysis + "<|channel|>final<|message|>b<|return|>", []Part{thought, {Content, "b"}}},
		"a call after the channel": {harmony, analysis + `<|channel|>commentary to=functions.f <|constrain|>json<|message|>{"n":7}<|call|>`, append([]Part{thought}, one...)},
		"a call before it":         {harmony, ` to=functions.f<|channel|>commentary json<|message|>{"n":7}`, one},
		"a preamble": {harmony, `<|channel|>commentary<|message|>b<|end|><|start|>assistant<|channel|>analysis to=functions.f<|message|>{"n":7}`,
			append([]Part{{Content, "b"}}, one...)},
		"two thoughts":          {harmony, analysis + analysis + "<|channel|>fin", []Part{{Reasoning, "a\n\na"}}},
		"a tool of its own":     {harmony, "<|channel|>commentary to=python<|message|>a", []Part{thought}},
		"no header":             {harmony, " today", []Part{{Content, " today"}}},
		"thinking in the text":  {Syntax{Think: Channels, ShowsThinking: true}, analysis + "<|channel|>final<|message|>b", []Part{{Content, "a\n\nb"}}},
		"the prompt began call": {Syntax{Calls: Hermes, BegunCall: `<tool_call>{"name": "f", "arguments": {"n"`}, ":7}}</tool_call>", one},
	} {
		expectParts(t, name, c.syntax, c.text+eos, c.want...)
	}
}

func TestArgumentsThatAreNotJSONAreMended(t *testing.T) {
	for written, want := range map[string]string{
		"{\"a\": \"x\ny\tz\"}}":                      `{"a": "x\ny\tz"}`,
		`{"a": "C:\dir\user \u00e9 it\'s"}}`:         `{"a": "C:\\dir\\user \u00e9 it's"}`,
		`{'a': 'x "y"', b: True, "c": None}}`:        `{"a": "x \"y\"", "b": true, "c": null}`,
		`{"a": [1, 2,], "b": 1,}}`:                   `{"a": [1, 2], "b": 1}`,
		`{"a": 1 "b": "x" "c": NaN}}`:                `{"a": 1 ,"b": "x" ,"c": "NaN"}`,
		`{"a": "say "hi", then <b>go"</b>", "b":1}}`: `{"a": "say \"hi\", then <b>go\"</b>", "b":1}`,
		`{"a": [{"b": 1</tool_call>`:                 `{"a": [{"b": 1}]}`,
		`{"a": [1}}`:                                 `{"a": [1]}`,
		`{"a": "x`:                                   `{"a": "x"}`,
		`{"a"`:                                       `{"a":null}`,
	} {
		expectParts(t, written, Syntax{Calls: Hermes}, `<tool_call>{"name": "f", "arguments": `+written+eos, callF, Part{Arguments, want})
	}
	expectParts(t, "elements", xmlSyntax, "<tool_call><function=f><parameter=text>\na\n"+eos, callF, Part{Arguments, `{"text": "a"}`})
}

func TestValidArgumentsPassUnchanged(t *testing.T) {
	text := rapid.StringOfN(rapid.SampledFrom([]rune("a \"'\\,:{}[]<`\n\u00e9")), 0, 8, -1)
	rapid.Check(t, func(t *rapid.T) {
		value := map[string]any{text.Draw(t, "name"): []any{text.Draw(t, "item"), -1.5e30, nil, map[string]any{}}, "z": text.Draw(t, "text")}
		var written strings.Builder
		encoder := json.NewEncoder(&written)
		encoder.SetEscapeHTML(false)
		encoder.SetIndent("", rapid.SampledFrom([]string{"", "  "}).Draw(t, "indent"))
		if err := encoder.Encode(value); err != nil {
			t.Fatal(err)
		}
		arguments := strings.TrimSpace(written.String())
		got := split(Syntax{Calls: Hermes}, `<tool_call>{"name":"f","arguments":`+arguments+"}</tool_call>", rapid.IntRange(1, 9).Draw(t, "size"))
		if want := []Part{callF, {Arguments, arguments}}; !slices.Equal(got, want) {
			t.Fatalf("got %#v, want %#v", got, want)
		}
	})
}

func TestAnyFinishedReplyHasValidArgumentsHoweverItIsCut(t *testing.T) {
	pieces := strings.Fields(`{ } [ ] , : " ' \ \u 00 a 7 True < ` + "` é")
	for _, format := range []*CallFormat{Hermes, Llama, QwenXML, MistralList, Mistral, DeepSeek, Gemma, Harmony, Functionary} {
		before, after := format.Frame("f", `"f"`)
		start := format.Start + before[0] + before[1] + "{"
		syntax := Syntax{Think: ThinkTags, Calls: format, Tools: map[string]Signature{"f": {}}}
		if format == Harmony {
			syntax.Think = Channels
			start = " to=functions.f<|message|>{"
		}
		piece := rapid.SampledFrom(slices.Concat(pieces, format.Tokens, syntax.Think.Tokens, []string{" ", "\n", start, after, "<parameter=a>"}))
		rapid.Check(t, func(t *rapid.T) {
			text := rapid.SampledFrom([]string{"", "<think>"}).Draw(t, "opening") + start + strings.Join(rapid.SliceOfN(piece, 0, 24).Draw(t, "pieces"), "") + eos
			whole := split(syntax, text, len(text))
			for _, size := range []int{1, 2, 5} {
				if got := split(syntax, text, size); !slices.Equal(got, whole) {
					t.Fatalf("%q, %d bytes at a time: got %#v, want %#v", text, size, got, whole)
				}
			}
			for _, part := range whole {
				if part.Kind == Arguments && !json.Valid([]byte(part.Text)) {
					t.Fatalf("%q has the arguments %s", text, part.Text)
				}
			}
		})
	}
}
