package reply

import (
	"flag"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

// TestMain fixes the property tests' seed, which -rapid.seed still overrides.
func TestMain(m *testing.M) {
	if err := flag.Set("rapid.seed", "1"); err != nil {
		panic(err)
	}
	m.Run()
}

// eos ends a text that the model has ended itself. Any other was cut short.
const eos = "\x03"

// split feeds text in pieces of a given size, and joins neighbouring parts of one kind.
func split(syntax Syntax, text string, size int) (joined []Part) {
	text, isComplete := strings.CutSuffix(text, eos)
	s := NewSplitter(&syntax)
	var parts []Part
	for piece := range slices.Chunk([]byte(text), size) {
		if parts = s.Add(parts, string(piece), true); s.Ended() {
			break
		}
	}
	for _, part := range s.Flush(parts, "", true, isComplete) {
		if last := len(joined) - 1; last >= 0 && joined[last].Kind == part.Kind && part.Kind != Call {
			joined[last].Text += part.Text
		} else {
			joined = append(joined, part)
		}
	}
	return joined
}

func TestSplitter(t *testing.T) {
	hermes, llama := Syntax{Think: ThinkTags, Calls: Hermes}, Syntax{Think: ThinkTags, Calls: Llama, Tools: map[string]Signature{"f": {}}}
	const call = "<tool_call>\n" + `{"name": "f", "arguments": {"n":7}}` + "\n</tool_call>"
	f, seven := Part{Call, "f"}, Part{Arguments, `{"n":7}`}
	for name, c := range map[string]struct {
		syntax Syntax
		text   string
		want   []Part // nil is the text, unchanged
	}{
		"tags mean nothing unless asked":       {Syntax{}, " <think>a</think>" + call, nil},
		"plain text keeps its white space":     {hermes, " \n a < b <tool\n ", nil},
		"thinking only opens a reply":          {hermes, "a <think>b</think>", nil},
		"half a tag is text":                   {hermes, " <thi", nil},
		"reasoning, then content":              {hermes, "\n<think>\na <b\n</think>\n\nc", []Part{{Reasoning, "a <b"}, {Content, "c"}}},
		"the prompt opened the reasoning":      {Syntax{Think: ThinkTags, IsThinking: true}, "a</think>b", []Part{{Reasoning, "a"}, {Content, "b"}}},
		"reasoning cut short":                  {hermes, "<think>a</thi", []Part{{Reasoning, "a</thi"}}},
		"a call in thinking that is cut short": {hermes, "<think>" + call, []Part{{Reasoning, call}}},
		"text around parallel calls":           {hermes, "a\n" + call + "\n" + call + "\nb", []Part{{Content, "a"}, f, seven, f, seven, {Content, "b"}}},
		"only one call if so asked":            {Syntax{Calls: Hermes, SingleCall: true}, call + call, []Part{f, seven}},
		"braces and tags within strings": {hermes, `<tool_call>{"name":"f","arguments":{"a":["}\"</tool_call>\\",{}]}}</tool_call>`,
			[]Part{f, {Arguments, `{"a":["}\"</tool_call>\\",{}]}`}}},
		"arguments before the name":   {hermes, `<tool_call>{"arguments":{"n":7},"name":"f"}</tool_call>`, []Part{f, seven}},
		"arguments in a string":       {hermes, `<tool_call>{"name":"f","arguments":"{\"n\":7}"}</tool_call>`, []Part{f, seven}},
		"no arguments":                {hermes, `<tool_call>{"name":"f"}</tool_call>`, []Part{f, {Arguments, "{}"}}},
		"no closing tag":              {hermes, strings.TrimSuffix(call, "call>"), []Part{f, seven}},
		"a forgotten brace":           {hermes, `<tool_call>{"name":"f","arguments":{"n":7}</tool_call>` + call, []Part{f, seven, f, seven}},
		"cut short in the arguments":  {hermes, `<tool_call>{"name":"f","arguments":{"n`, []Part{f, {Arguments, `{"n`}}},
		"cut short before them":       {hermes, "a\n<tool_call>\n" + `{"name":"f"`, nil},
		"a tag with no JSON is text":  {hermes, "<tool_call> f(7) </tool_call>", nil},
		"JSON with no name is text":   {hermes, `<tool_call>{"n":7}</tool_call>`, nil},
		"Llama calls":                 {llama, `<|python_tag|>{"name": "f", "parameters": {"n":7}}; {"type":"function","name":"f","parameters":{"n":7}}`, []Part{f, seven, f, seven}},
		"Llama JSON that is no call":  {llama, ` {"name": "Ada", "parameters": {"n":7}} ok`, nil},
		"Llama JSON with only a name": {llama, `{"name": "f"}`, nil},
		"Llama JSON after some text":  {llama, `Try {"name": "f", "parameters": {}}`, nil},
	} {
		if c.want == nil {
			c.want = []Part{{Content, c.text}}
		}
		for size := 1; size <= len(c.text); size++ {
			if got := split(c.syntax, c.text, size); !slices.Equal(got, c.want) {
				t.Errorf("%s, %d bytes at a time: got %#v, want %#v", name, size, got, c.want)
				break
			}
		}
	}
}

func TestStopperAgreesWithAPlainSearchAndHoldsBackNoMoreThanItMust(t *testing.T) {
	word := rapid.StringMatching("[ab]{1,5}")
	rapid.Check(t, func(t *rapid.T) {
		stops := rapid.SliceOfN(word, 0, 3).Draw(t, "stops")
		stopper := NewStops(stops, false).NewStopper()
		var all, sent string
		for _, piece := range rapid.SliceOf(word).Draw(t, "pieces") {
			text, met := stopper.Add(piece, true)
			all, sent = all+piece, sent+text
			stopsAt, mayStopAt := len(all), len(all)
			for at := len(all) - 1; at >= 0; at-- {
				for _, stop := range stops {
					if strings.HasPrefix(all[at:], stop) {
						stopsAt = at
					} else if strings.HasPrefix(stop, all[at:]) {
						mayStopAt = at
					}
				}
			}
			if stopsAt < len(all) {
				if sent != all[:stopsAt] || met == "" || !strings.HasPrefix(all[stopsAt:], met) {
					t.Fatalf("%q: sent %q and met %q", all, sent, met)
				}
				return
			}
			if sent != all[:mayStopAt] || met != "" {
				t.Fatalf("%q: sent %q and met %q, want %q", all, sent, met, all[:mayStopAt])
			}
		}
		if sent += stopper.Flush(); sent != all {
			t.Fatalf("sent %q of %q", sent, all)
		}
	})
}
