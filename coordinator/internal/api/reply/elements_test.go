package reply

import (
	"encoding/json"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

var xmlSyntax = Syntax{Think: ThinkTags, Calls: QwenXML, Tools: map[string]Signature{"f": NewSignature(`{
	"properties": {
		"text": {"type": "string"}, "n": {"type": "integer"}, "flag": {"type": "boolean"}, "list": {"type": "array"},
		"maybe": {"anyOf": [{"type": "string"}, {"type": "null"}]}, "either": {"type": ["string", "number"]},
		"code": {"$ref": "#/$defs/a~1b"}, "loop": {"$ref": "#/properties/loop"}},
	"allOf": [{"$ref": "#/$defs/more"}, {"$ref": "#"}],
	"$defs": {"a/b": {"enum": ["1", "2"]}, "more": {"properties": {"zip": {"const": "7"}}}}}`)}}

func parameter(name, value string) string {
	return "<parameter=" + name + ">\n" + value + "\n</parameter>\n"
}

func xmlCall(parameters string) string {
	return "<tool_call>\n<function=f>\n" + parameters + "</function>\n</tool_call>"
}

func expectParts(t *testing.T, name string, syntax Syntax, text string, want ...Part) {
	t.Helper()
	for size := 1; size <= len(text); size++ {
		if got := split(syntax, text, size); !slices.Equal(got, want) {
			t.Errorf("%s, %d bytes at a time: got %#v, want %#v", name, size, got, want)
			return
		}
	}
}

func TestAParameterIsTypedByTheSchema(t *testing.T) {
	for _, c := range [][3]string{
		{"text", "7", `"7"`}, {"text", "true", `"true"`}, {"text", "", `""`}, {"text", `"a"`, `"\"a\""`},
		{"text", "\n  é\\\x01\t\n", `"\n  é\\\u0001\t\n"`},
		{"text", "a </parameter> b\n</function>\n</tool_call>", `"a </parameter> b\n</function>\n</tool_call>"`},
		{"n", "12345678901234567890", "12345678901234567890"}, {"n", " 7 ", "7"}, {"n", "seven", `"seven"`}, {"n", "None", "null"},
		{"flag", "True", "true"}, {"flag", "false", "false"},
		{"list", `["</parameter>", {"a": 1}]`, `["</parameter>", {"a": 1}]`}, {"list", "[1,", `"[1,"`},
		{"maybe", "None", "null"}, {"maybe", "nul", `"nul"`}, {"maybe", "nullify", `"nullify"`}, {"maybe", "7", `"7"`},
		{"either", "7", "7"}, {"either", "7 up", `"7 up"`}, {"either", "true", `"true"`},
		{"code", "1", `"1"`}, {"zip", "7", `"7"`}, {"loop", "7", "7"},
		{"unknown", `{"a": 1}`, `{"a": 1}`}, {"unknown", "a", `"a"`},
	} {
		text := xmlCall(parameter(c[0], c[1]))
		expectParts(t, text, xmlSyntax, text, Part{Call, "f"}, Part{Arguments, `{"` + c[0] + `": ` + c[2] + "}"})
	}
}

func TestXMLCalls(t *testing.T) {
	call := xmlCall(parameter("n", "7"))
	f, seven := Part{Call, "f"}, Part{Arguments, `{"n": 7}`}
	for name, c := range map[string]struct {
		text string
		want []Part // nil is the text, unchanged
	}{
		"thinking, text and two calls": {"<think>a</think>b\n\n" + call + "\n" + call, []Part{{Reasoning, "a"}, {Content, "b"}, f, seven, f, seven}},
		"two parameters":               {xmlCall(parameter("n", "7") + parameter("text", "a")), []Part{f, {Arguments, `{"n": 7, "text": "a"}`}}},
		"no parameters":                {xmlCall(""), []Part{f, {Arguments, "{}"}}},
		"all on one line":              {strings.ReplaceAll(call, "\n", ""), []Part{f, seven}},
		"an end tag after the value":   {strings.Replace(call, "7\n", "7", 1), []Part{f, seven}},
		"no end to the function":       {strings.Replace(call, "</function>", "", 1) + "a", []Part{f, seven, {Content, "a"}}},
		"cut short in a string":        {"<tool_call><function=f><parameter=text>\na\n</p", []Part{f, {Arguments, `{"text": "a\n</p`}}},
		"cut short in a list":          {"<tool_call><function=f><parameter=list>\n[1", []Part{f, {Arguments, `{"list": [1`}}},
		"cut short in the name":        {"a\n<tool_call>\n<function=f", nil},
		"no outer tag":                 {"a\n" + strings.TrimPrefix(call, "<tool_call>"), []Part{{Content, "a"}, f, seven}},
		"no outer tag, and no tool":    {"a <function=g></function>", nil},
		"no name":                      {"<tool_call>\n<function=>", nil},
		"JSON is no call":              {`<tool_call> {"name": "f"}</tool_call>`, nil},
	} {
		if c.want == nil {
			c.want = []Part{{Content, c.text}}
		}
		expectParts(t, name, xmlSyntax, c.text, c.want...)
	}
	expectParts(t, "only one call", Syntax{Calls: QwenXML, SingleCall: true}, call+call, f, seven)
}

func TestAStringIsStreamedBeforeItEnds(t *testing.T) {
	for _, name := range []string{"text", "maybe", "unknown"} {
		s := NewSplitter(&xmlSyntax)
		parts := s.Add(nil, "<tool_call>\n<function=f>\n<parameter="+name+">\nDear", true)
		if last := parts[len(parts)-1]; last != (Part{Arguments, `"Dear`}) {
			t.Errorf("%s: got %#v", name, parts)
		}
	}
}

func TestAnyXMLTextSplitsTheSameHoweverItIsCut(t *testing.T) {
	piece := rapid.SampledFrom([]string{
		"<tool_call>\n<function=f>", "<tool_call>", "</tool_call>", "</function>", "</parameter>", "\n</parameter>\n", "<parameter=",
		"<parameter=text>", "<parameter=maybe>", "<parameter=n>", "<parameter=any>", "\n", " ", "<", ">", "7", "null", "[", "]", `"`, "é",
	})
	rapid.Check(t, func(t *rapid.T) {
		text := "<tool_call>\n<function=f>\n<parameter=any>" + strings.Join(rapid.SliceOfN(piece, 0, 30).Draw(t, "pieces"), "")
		text += "\n</parameter>\n</function>"
		whole := split(xmlSyntax, text, len(text))
		for size := 1; size < 20; size++ {
			if got := split(xmlSyntax, text, size); !slices.Equal(got, whole) {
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
