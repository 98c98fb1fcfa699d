package api_test

import (
	"net/http"
	"strings"
	"testing"

	"github.com/lockstep/lockstep/coordinator/internal/api"
)

const (
	xmlTemplate = `{% for t in tools or [] %}{{ t.function.name }}{% endfor %}{% for m in messages %}[{{ m.role }}]` +
		`{% for c in m.tool_calls %}<tool_call><function={{ c.function.name }}>` +
		`{% for k, v in c.function.arguments | items %}<parameter={{ k }}>{{ v }}{% endfor %}{% endfor %}{% endfor %}`
	noteSchema = `{"properties":{"id":{"type":"string","pattern":"^[0-9]+$"},"text":{"type":"string"},"n":{"$ref":"#/$defs/n"},
		"on":{"type":"boolean"},"mode":{"enum":["a\"",null]},"tags":{"type":"array","items":{"type":"string"}}},
		"required":["id"],"$defs":{"n":{"type":"integer","maximum":9}}}`
	noteTools = `"tools":[{"type":"function","function":{"name":"note","strict":true,"parameters":` + noteSchema + `}},{"function":{"name":"rest"}}]`
)

// xmlCall takes the parameters' names and values in turn.
func xmlCall(name string, parameters ...string) string {
	text := "<tool_call>\n<function=" + name + ">\n"
	for i := 0; i < len(parameters); i += 2 {
		text += "<parameter=" + parameters[i] + ">\n" + parameters[i+1] + "\n</parameter>\n"
	}
	return text + "</function>\n</tool_call>"
}

func TestXMLCallsAreChosenByTheTemplateOrByName(t *testing.T) {
	const want = `{"id": "7", "n": 7, "on": true}`
	for name, f := range map[string]*fixture{
		"the template": setup(t, withTemplate(xmlTemplate)),
		"qwen3_coder":  setup(t, withTemplate(hermesTemplate), with(api.Options{ToolCallParser: "qwen3_coder"})),
		"qwen3_xml":    setup(t, withTemplate(hermesTemplate), with(api.Options{ToolCallParser: "qwen3_xml"})),
	} {
		f.say(xmlCall("note", "id", "7", "n", "7", "on", "True"))
		expect(t, f.post(chats, hello+","+noteTools), "choices.0.finish_reason", `"tool_calls"`,
			"choices.0.message.tool_calls.0.function.name", `"note"`, "choices.0.message.tool_calls.0.function.arguments", asJSON(want))
		streamed := ""
		for _, event := range f.events(chats, hello+","+noteTools) {
			streamed += event.Get("choices.0.delta.tool_calls.0.function.arguments").Str
		}
		if streamed != want {
			t.Errorf("chosen by %s, the stream has %s", name, streamed)
		}
		flat := `"input":"a","tools":[{"type":"function","name":"note","parameters":` + noteSchema + `}]`
		expect(t, f.post(responses, flat), "output.0.arguments", asJSON(want))
	}
}

func TestAnXMLTemplateWritesItsOwnToolsAndHistory(t *testing.T) {
	f := setup(t, withTemplate(xmlTemplate))
	f.post(chats, history+","+tools)
	f.expectPrompt("count[user][assistant]<tool_call><function=count><parameter=n>1<tool_call><function=count><parameter=n>2[tool][tool]")
}

func TestXMLCallsAreHeldToTheirSchemas(t *testing.T) {
	type texts = []string
	note := func(more ...string) string { return xmlCall("note", append(texts{"id", "1"}, more...)...) }
	const open = `"tool_choice":"required","tools":[{"function":{"name":"f","parameters":
		{"properties":{"a":{"type":"string","maxLength":2}},"additionalProperties":{"type":"integer"}}}}]`
	f := setup(t, withTemplate(xmlTemplate))
	for members, c := range map[string]struct{ good, bad texts }{
		noteTools + `,"tool_choice":"required"`: {
			texts{
				note(), note() + "\n" + xmlCall("rest"), note("text", "\"a\"\n<</param>\n"), note("text", ""), note("mode", "None"),
				note("n", "9", "on", "True", "mode", `a"`, "tags", `["a", "b"]`), note("on", "false"),
			},
			texts{
				"Hi", countCall, xmlCall("note"), xmlCall("note", "id", "a"), xmlCall("note", "id", `"1"`), note("n", "10"), note("on", "yes"),
				note("mode", "b"), note("tags", "[1]"), note("other", "1"), note("id", "1"), note("text", "<</parameter>\n"), xmlCall("rest", "a", "1"),
			},
		},
		noteTools: {texts{"Hi", "So:\n\n" + note(), xmlCall("rest", "any", "[thing", "b", "1"), note()[len("<tool_call>"):]},
			texts{note("n", "x"), note("n", "x")[len("<tool_call>"):], xmlCall("other")}},
		open: {
			texts{xmlCall("f"), xmlCall("f", "a", "é\n", "b", "1", "c", "2")},
			texts{xmlCall("f", "a", "abc"), xmlCall("f", "b", "x"), xmlCall("f", "a", "1", "a", "1"), xmlCall("f", "b>", "1")},
		},
	} {
		f.post(chats, hello+","+members)
		for _, text := range c.good {
			if !f.allows(text) {
				t.Errorf("%q is forbidden", text)
			}
		}
		for _, text := range c.bad {
			if f.allows(text) {
				t.Errorf("%q is allowed", text)
			}
		}
	}
}

func TestWhatXMLCannotSpellIsRefused(t *testing.T) {
	f := setup(t, withTemplate(xmlTemplate))
	for _, function := range []string{`"name":"a>b"`, `"name":"f","parameters":{"properties":{"a>b":{}}}`, `"name":"f","parameters":{"const":{}}`} {
		w := f.do(http.MethodPost, chats, "{"+hello+`,"tool_choice":"required","tools":[{"function":{`+function+`}}]}`)
		if message := expectStatus(t, w, 400).Get("error.message").Str; !strings.Contains(message, "call format") {
			t.Errorf("%s: the message is %q", function, message)
		}
	}
}
