package api_test

import (
	"flag"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/tidwall/gjson"

	"github.com/lockstep/lockstep/coordinator/internal/api"
	"github.com/lockstep/lockstep/internal/text/chat"
)

var templatesPattern = flag.String("templates", "testdata/*.jinja", "the chat templates to try, as a pattern of file names")

const (
	weatherTools = `"tools":[{"type":"function","function":{"name":"weather","description":"Forecasts","parameters":{"type":"object","properties":{
		"city":{"type":"string","description":"Where"},"days":{"type":"integer","description":"How long"},
		"hours":{"type":"array","description":"When","items":{"type":"integer"}}},"required":["city"]}}},{"type":"function","function":{"name":"clock"}}]`
	weatherArguments = `{"city":"Zürich \"HB\", <b>\nx","days":2,"hours":[1,2]}`
)

func turn(role, text string) string { return `{"role":"` + role + `","content":` + asJSON(text) + `}` }

func calling(text string, ids ...string) string {
	var calls []string
	for _, id := range ids {
		calls = append(calls, `{"id":"call_`+id+`","type":"function","function":{"name":"weather","arguments":`+asJSON(`{"city":"`+id+`"}`)+`}}`)
	}
	return `{"role":"assistant","content":` + asJSON(text) + `,"tool_calls":[` + strings.Join(calls, ",") + `]}`
}

func result(id, text string) string {
	return `{"role":"tool","tool_call_id":"call_` + id + `","content":` + asJSON(text) + `}`
}

// conversations has what clients send. Each word that begins with "Keep" must reach the prompt.
var conversations = map[string][]string{
	"text parts":            {`{"role":"user","content":[{"type":"text","text":"KeepA"},{"type":"text","text":"KeepB"}]}`},
	"a system message":      {turn("system", "KeepA"), turn("user", "KeepB"), turn("assistant", "KeepC"), turn("user", "KeepD")},
	"a developer too":       {turn("system", "KeepA"), turn("developer", "KeepB"), turn("user", "KeepC")},
	"a late system message": {turn("system", "KeepA"), turn("user", "KeepB"), turn("assistant", "KeepC"), turn("system", "KeepD"), turn("user", "KeepE")},
	"turns in a row":        {turn("user", "KeepA"), turn("user", "KeepB"), turn("assistant", "KeepC"), turn("assistant", "KeepD"), turn("user", "KeepE")},
	"a greeting":            {turn("system", "KeepA"), turn("assistant", "KeepB"), turn("user", "KeepC")},
	"an empty answer":       {turn("user", "KeepA"), turn("assistant", ""), turn("user", "KeepB")},
	"a result":              {turn("system", "KeepA"), turn("user", "KeepB"), calling("", "KeepC"), result("KeepC", "KeepD")},
	"two results":           {turn("user", "KeepA"), calling("", "KeepB", "KeepC"), result("KeepC", "KeepD"), result("KeepB", "KeepE")},
	"text before a call":    {turn("user", "KeepA"), calling("KeepB", "KeepC"), result("KeepC", "KeepD")},
	"text before old calls": {turn("user", "KeepA"), calling("KeepB", "KeepC"), result("KeepC", "KeepD"), turn("assistant", "KeepE"), turn("user", "KeepF")},
	"a user after a result": {turn("user", "KeepA"), calling("", "KeepB"), result("KeepB", "KeepC"), turn("user", "KeepD")},
	"two rounds": {
		turn("user", "KeepA"), calling("", "KeepB"), result("KeepB", "KeepC"), turn("assistant", "KeepD"), turn("user", "KeepE"), calling("", "KeepF"), result("KeepF", "KeepG"),
	},
	"broken arguments": {turn("user", "KeepA"), strings.Replace(calling("", "KeepB"), `\"}"`, `"`, 1), result("KeepB", "KeepC")},
}

func eachTemplate(t *testing.T, try func(t *testing.T, f *fixture)) {
	paths := must(filepath.Glob(*templatesPattern))
	if len(paths) == 0 {
		t.Fatalf("no file matches %s", *templatesPattern)
	}
	for _, path := range paths {
		t.Run(filepath.Base(path), func(t *testing.T) {
			try(t, setup(t, withTemplate(string(must(os.ReadFile(path)))), func(cfg *api.Config) { cfg.MaxModelLen = 8192 }))
		})
	}
}

// isOldThought is for Harmony, where text before a call is thinking, which is left out once its turn has an answer.
func isOldThought(prompt, conversation, word string) bool {
	return strings.Contains(prompt, "<|channel|>") && conversation == "text before old calls" && word == "KeepB"
}

func TestT10NoTemplateRefusesAConversationOrDropsItsText(t *testing.T) {
	eachTemplate(t, func(t *testing.T, f *fixture) {
		for name, messages := range conversations {
			body := strings.Join(messages, ",")
			for _, tools := range []string{"", "," + weatherTools} {
				if w := f.do(http.MethodPost, chats, `{"messages":[`+body+"]"+tools+"}"); w.Code != http.StatusOK {
					t.Errorf("%s: %s", name, w.Body)
					break
				}
				prompt := f.prompt()
				for _, letter := range "ABCDEFG" {
					if word := "Keep" + string(letter); strings.Contains(body, word) && !strings.Contains(prompt, word) && !isOldThought(prompt, name, word) {
						t.Errorf("%s: %s is not in the prompt", name, word)
					}
				}
				if tools != "" && !strings.Contains(prompt, "Forecasts") {
					t.Errorf("%s: the tools are not in the prompt", name)
				}
			}
		}
	})
}

// The tests of package chat compare what a template renders with transformers.
func TestAConversationThatATemplateTakesWholeIsNotChanged(t *testing.T) {
	const messages = `[{"role":"system","content":"KeepA"},{"role":"user","content":"KeepB"},{"role":"assistant","content":"","tool_calls":[
		{"id":"abcdefghi","type":"function","function":{"name":"weather","arguments":{"city":"KeepC"}}}]},
		{"role":"tool","content":"KeepD","tool_call_id":"abcdefghi"},{"role":"assistant","content":"KeepE"},{"role":"user","content":"KeepF"}]`
	list := "[" + gjson.Get("{"+weatherTools+"}", "tools.0").Raw + "]"
	eachTemplate(t, func(t *testing.T, f *fixture) {
		want, err := f.Template.Render(t.Context(), chat.Input{Messages: []byte(messages), Tools: []byte(list), AddGenerationPrompt: true})
		if err != nil || strings.Count(want, "Keep") < strings.Count(messages, "Keep") || !strings.Contains(want, "Forecasts") {
			t.Skip("the template does not take it whole")
		}
		f.post(chats, `"messages":`+messages+`,"tools":`+list)
		f.expectPrompt(want)
	})
}

// recordedCall is what the prompt for a finished turn has beyond the one for its question, up to the end of the call.
func (f *fixture) recordedCall() string {
	const lastArgument = "2]"
	call := `{"role":"assistant","tool_calls":[{"id":"abcdefghi","type":"function","function":{"name":"weather","arguments":` + asJSON(weatherArguments) + `}}]}`
	f.post(chats, `"messages":[`+turn("user", "Question")+","+call+","+result("abcdefghi", "Result")+"],"+weatherTools)
	_, text, _ := strings.Cut(f.prompt(), "Question")
	text, _, _ = strings.Cut(text, "Result")
	for _, start := range []string{
		" to=functions.", "<|tool_call>", "[TOOL_CALLS]", "<｜tool▁calls▁begin｜>", "<tool_calls>", "<TOOLCALL>", "<tool_call>", "<function=", "functools", "<|tool_call|>", `{"name"`,
	} {
		if at := strings.Index(text, start); at >= 0 && strings.Contains(text[at:], lastArgument) {
			text = text[at:]
			break
		}
	}
	for _, end := range []string{"<｜tool▁calls▁end｜>", "<|/tool_call|>", "</tool_calls>", "</TOOLCALL>", "</tool_call>", "<tool_call|>", "</function>", "}]", "}}", "]}"} {
		if at := strings.LastIndex(text, end); at >= 0 {
			return text[:at+len(end)]
		}
	}
	return text
}

func TestACallAsATemplateWritesItIsReadBackAndIsInTheGrammar(t *testing.T) {
	eachTemplate(t, func(t *testing.T, f *fixture) {
		call := f.recordedCall()
		members := hello + `,"reasoning_effort":"none",` + weatherTools
		f.say(call)
		for _, size := range []int{1, 3} {
			f.group = func() int { return size }
			events := f.events(chats, members)
			name, arguments := joined(events, "choices.0.delta.tool_calls.0.function.name"), joined(events, "choices.0.delta.tool_calls.0.function.arguments")
			if content := joined(events, "choices.0.delta.content"); name != "weather" || canonical(arguments) != canonical(weatherArguments) || content != "" {
				t.Fatalf("%q is read as %q with %s and %q", call, name, arguments, content)
			}
		}
		f.post(chats, members+`,"tool_choice":"required"`)
		f.expectTexts([]string{call}, []string{"Hi", strings.Replace(call, "days", "weeks", 1)})
	})
}

func family(t *testing.T, name string) *fixture {
	return setup(t, func(cfg *api.Config) { withTemplate(must(chat.ReadFile("testdata/" + name + ".jinja")))(cfg) })
}

func TestF13EachFamilySeesItsOwnFormat(t *testing.T) {
	members := `"messages":[` + strings.Join(conversations["a result"], ",") + "]," + weatherTools
	for name, want := range map[string]string{
		"gemma4":       `<|tool_call>call:weather{city:<|"|>KeepC<|"|>}<tool_call|>`,
		"harmony":      `<|start|>assistant to=functions.weather<|channel|>commentary json<|message|>{"city": "KeepC"}<|call|>`,
		"mistral":      `[TOOL_CALLS]weather[CALL_ID]callKeepC[ARGS]{"city": "KeepC"}`,
		"mistral-list": `[TOOL_CALLS][{"name": "weather", "arguments": {"city": "KeepC"}, "id": "callKeepC"}]`,
		"r1":           "<｜tool▁calls▁begin｜><｜tool▁call▁begin｜>function<｜tool▁sep｜>weather\n```json\n{\"city\":\"KeepC\"}\n```<｜tool▁call▁end｜><｜tool▁calls▁end｜>",
		"phi":          `<|tool|>[{"name": "weather", "description": "Forecasts"`,
	} {
		f := family(t, name)
		if f.post(chats, members); !strings.Contains(f.prompt(), want) || strings.Contains(f.prompt(), "<tool_call>") {
			t.Errorf("%s: the prompt is %q", name, f.prompt())
		}
	}
}

func TestHarmonysHeadersComeBeforeAHeldAnswer(t *testing.T) {
	const analysis, final = "<|channel|>analysis<|message|>So<|end|><|start|>assistant", "<|channel|>final<|message|>"
	f := family(t, "harmony")
	f.say(analysis + final + `{"n": 7}`)
	expect(t, f.post(chats, hello+","+numberFormat), "choices.0.message", `{"role":"assistant","reasoning":"So","content":"{\"n\": 7}"}`)
	f.expectTexts([]string{analysis + final + `{"n": 7}`, final + `{"n": 7}`}, []string{`{"n": 7}`, analysis + final + "No", analysis})
	f.post(chats, hello+`,"thinking_token_budget":50,`+tools)
	f.expectTexts([]string{analysis + final + "No", analysis + `<|channel|>commentary to=functions.count <|constrain|>json<|message|>{"n":7}`},
		[]string{analysis + analysis + final + "No"})
}

func TestAParsersNameDescribesToolsInItsFormat(t *testing.T) {
	f := setup(t, with(api.Options{ToolCallParser: "mistral", ReasoningParser: "mistral"}))
	f.say(`[THINK]So[/THINK][TOOL_CALLS]count[ARGS]{"n":7}`)
	expect(t, f.post(chats, hello+","+tools).Get("choices.0.message"), "reasoning", `"So"`, "tool_calls.0.function.name", `"count"`)
	if !strings.Contains(f.prompt(), "[TOOL_CALLS]the_function[ARGS]") {
		t.Errorf("the prompt is %q", f.prompt())
	}
}
