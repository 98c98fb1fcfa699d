package reply

import "testing"

const hermesCall = "<tool_call>\n" + `{"name": "f", "arguments": {"n":7}}` + "\n</tool_call>"

var callF, withSeven = Part{Call, "f"}, Part{Arguments, `{"n":7}`}

func TestACallInThinkingCountsOnlyIfTheThinkingIsNeverClosed(t *testing.T) {
	hermes := Syntax{Think: ThinkTags, Calls: Hermes}
	for name, c := range map[string]struct {
		syntax Syntax
		text   string
		want   []Part
	}{
		"never closed":      {hermes, "<think>a\n" + hermesCall + eos, []Part{{Reasoning, "a"}, callF, withSeven}},
		"two calls":         {hermes, "<think>" + hermesCall + hermesCall + eos, []Part{callF, withSeven, callF, withSeven}},
		"closed":            {hermes, "<think>a " + hermesCall + " no</think>b" + eos, []Part{{Reasoning, "a " + hermesCall + " no"}, {Content, "b"}}},
		"drafted and made":  {hermes, "<think>" + hermesCall + "</think>" + hermesCall + eos, []Part{{Reasoning, hermesCall}, callF, withSeven}},
		"only its tag":      {hermes, "<think>a <tool_call> b" + eos, []Part{{Reasoning, "a <tool_call> b"}}},
		"JSON with no name": {hermes, "<think><tool_call>{}" + eos, []Part{{Reasoning, "<tool_call>{}"}}},
		"no tools":          {Syntax{Think: ThinkTags}, "<think>" + hermesCall + eos, []Part{{Reasoning, hermesCall}}},
		"opened by the prompt": {Syntax{Think: ThinkTags, IsThinking: true, Calls: QwenXML, SingleCall: true}, "a" + xmlCall("") + xmlCall("") + eos,
			[]Part{{Reasoning, "a"}, callF, {Arguments, "{}"}}},
		"Gemma's":   {Syntax{Think: GemmaThink, Calls: Gemma}, "<|channel>thought\na<|tool_call>call:f{n:7}<tool_call|>" + eos, []Part{{Reasoning, "a"}, callF, withSeven}},
		"Mistral's": {Syntax{Think: MistralThink, Calls: Mistral}, `[THINK]a[TOOL_CALLS]f[ARGS]{"n":7}` + eos, []Part{{Reasoning, "a"}, callF, withSeven}},
	} {
		expectParts(t, name, c.syntax, c.text, c.want...)
	}
}

func TestStopStringsEndOnlyTheAnswer(t *testing.T) {
	stopping := func(think *ThinkFormat, stops ...string) Syntax {
		return Syntax{Think: think, Stops: NewStops(stops, false)}
	}
	expectParts(t, "a comma", stopping(ThinkTags, ","), "<think>a, b</think>c, d", Part{Reasoning, "a, b"}, Part{Content, "c"})
	expectParts(t, "line breaks", stopping(ThinkTags, "\n\n"), "\n<think>\na\n\nb</think>\n\nc\n\nd", Part{Reasoning, "a\n\nb"}, Part{Content, "c"})
	expectParts(t, "a part of a tag", stopping(ThinkTags, "<"), "<think>a</think>b<c", Part{Reasoning, "a"}, Part{Content, "b"})
	expectParts(t, "no thinking", stopping(ThinkTags, " b"), " \na b", Part{Content, " \na"})
	expectParts(t, "channels", stopping(Channels, ","), "<|channel|>analysis<|message|>a,<|end|><|start|>assistant<|channel|>final<|message|>b,c",
		Part{Reasoning, "a,"}, Part{Content, "b"})
	expectParts(t, "the tag itself", Syntax{Think: ThinkTags, RawStops: NewStops([]string{"</think>"}, false)}, "<think>a</think>b", Part{Reasoning, "a"})
}

func TestAStopInLeadingWhiteSpaceIsMetAtOnce(t *testing.T) {
	s := NewSplitter(&Syntax{Think: ThinkTags, Stops: NewStops([]string{"\n"}, false)})
	if s.Add(nil, "\n", true); s.Met() != "\n" {
		t.Error("the stop waits for the next token")
	}
}
