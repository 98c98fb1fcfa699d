package api_test

import (
	"net/http"
	"strings"
	"testing"
)

const (
	patchTool = `{"type":"custom","name":"patch","description":"Edits.","format":{"type":"grammar","syntax":"lark",
		"definition":"start: \"*** Begin\" LF line+ \"*** End\"\nline: (\"+\" | \"-\") /(.*)/ LF -> line\n%import common.LF"}}`
	fileTools = `{"type":"namespace","name":"mcp__files__","description":"The project.","tools":[
		{"type":"function","name":"read","parameters":{"type":"object","properties":{"path":{"type":"string"}}}},{"type":"custom","name":"note"}]}`
	agentTools = `"tools":[` + patchTool + "," + fileTools + `,{"type":"shell"},{"type":"local_shell"},{"type":"apply_patch"},
		{"type":"tool_search","execution":"client","description":"Finds tools.","parameters":{"type":"object"}},{"type":"function","name":"rest"}]`
)

func hermesCall(name, arguments string) string {
	return "<tool_call>\n" + `{"name": "` + name + `", "arguments": ` + arguments + "}\n</tool_call>"
}

func TestK4EachTypeOfToolHasItsOwnItemWhichGoesBackIntoThePrompt(t *testing.T) {
	f := setup(t)
	for _, c := range []struct{ function, arguments, item, output string }{
		{"patch", `{"input":"*** Begin\n+a\n*** End"}`, `"type":"custom_tool_call","name":"patch","input":"*** Begin\n+a\n*** End"`, `"output":"fine"`},
		{"mcp__files__read", `{"path":"a"}`, `"type":"function_call","name":"read","namespace":"mcp__files__","arguments":"{\"path\":\"a\"}"`, `"output":"fine"`},
		{"mcp__files__note", `{"input":"a"}`, `"type":"custom_tool_call","name":"note","namespace":"mcp__files__","input":"a"`, `"output":"fine"`},
		{"shell", `{"commands":["ls"]}`, `"type":"shell_call","action":{"commands":["ls"]}`, `"output":[{"stdout":"fine"}]`},
		{"local_shell", `{"type":"exec","command":["ls"],"env":{}}`, `"type":"local_shell_call","action":{"type":"exec","command":["ls"],"env":{}}`, `"output":"fine"`},
		{"apply_patch", `{"type":"delete_file","path":"a","diff":""}`, `"type":"apply_patch_call","operation":{"type":"delete_file","path":"a","diff":""}`, `"status":"completed","output":"fine"`},
		{"tool_search", `{"query":"a"}`, `"type":"tool_search_call","execution":"client","arguments":{"query":"a"}`, `"tools":[{"type":"function","name":"fine"}]`},
	} {
		call := hermesCall(c.function, c.arguments)
		f.say(call)
		events := f.events(responses, `"input":"Go",`+agentTools)
		if !f.allows(call) {
			t.Errorf("the grammar forbids %s", call)
		}
		item := events[len(events)-1].Get("response.output.0")
		expect(t, item, "@this", "{"+c.item+`,"status":"completed","id":`+item.Get("id").Raw+`,"call_id":`+item.Get("call_id").Raw+"}")
		expect(t, events[2], "type", `"response.output_item.added"`, "item.type", item.Get("type").Raw)
		if got := joined(events, "delta"); item.Get("input").Exists() && got != item.Get("input").Str {
			t.Errorf("the deltas of %s are %q", c.function, got)
		}

		kind := strings.Replace(item.Get("type").Str+"_output", "search_call", "search", 1)
		f.post(responses, agentTools+`,"input":[{"role":"user","content":"Go"},`+item.Raw+`,{"type":"`+kind+`","call_id":"1",`+c.output+"}]")
		_, turns, _ := strings.Cut(strings.ReplaceAll(f.prompt(), " ", ""), "<|im_start|>assistant")
		if !strings.Contains(turns, strings.ReplaceAll(call, " ", "")) || !strings.Contains(turns, "fine") {
			t.Errorf("after %s the prompt ends with %q", c.function, turns)
		}
	}
}

func TestAToolInANamespaceIsAlsoKnownByItsOwnNameUnlessThatIsAmbiguous(t *testing.T) {
	f := setup(t)
	f.say(hermesCall("read", "{}"))
	expect(t, f.post(responses, `"input":"Go","tools":[`+fileTools+"]"), "output.0.name", `"read"`, "output.0.namespace", `"mcp__files__"`)
	for _, other := range []string{`{"type":"function","name":"read"}`, strings.Replace(fileTools, "files", "web", 1)} {
		for _, list := range []string{fileTools + "," + other, other + "," + fileTools} {
			expect(t, f.post(responses, `"input":"Go","tools":[`+list+"]"), "output.0.name", `"read"`, "output.0.namespace", "")
		}
	}
}

func TestK4AChoiceOfToolsBecomesAGrammar(t *testing.T) {
	f := setup(t)
	rest, read := hermesCall("rest", "{}"), hermesCall("mcp__files__read", "{}")
	patch := func(text string) string { return hermesCall("patch", `{"input":`+asJSON(text)+"}") }
	allowed := func(mode, tools string) string {
		return `{"type":"allowed_tools","mode":"` + mode + `","tools":[` + tools + "]}"
	}
	for _, c := range []struct{ choice, allowed, forbidden string }{
		{`"auto"`, patch("*** Begin\n+a\n-\"b\"\n*** End"), patch("*** Begin\nb\n*** End")},
		{`{"type":"custom","name":"patch"}`, patch("*** Begin\n+\n*** End"), rest},
		{`{"type":"function","name":"read","namespace":"mcp__files__"}`, read, rest},
		{`{"type":"shell"}`, hermesCall("shell", `{"commands":["ls"]}`), hermesCall("shell", "{}")},
		{allowed("auto", `{"type":"function","name":"rest"}`), "Hi", read},
		{allowed("auto", `{"type":"namespace","name":"mcp__files__"}`), read, rest},
		{allowed("required", `{"type":"function","name":"rest"},{"type":"function","name":"read"}`), rest + "\n" + read, "Hi"},
	} {
		f.post(responses, `"input":"Go",`+agentTools+`,"tool_choice":`+c.choice)
		f.expectGrammar(c.allowed, c.forbidden)
	}
	f.post(chats, hello+`,"tools":[`+countTool+`,{"function":{"name":"rest"}}],
		"tool_choice":{"type":"allowed_tools","allowed_tools":{"mode":"auto","tools":[{"type":"function","function":{"name":"rest"}}]}}`)
	f.expectGrammar(rest, countCall)
}

func TestASearchOfOnlySavedPagesIsNotOfferedToTheModel(t *testing.T) {
	f := setup(t)
	f.post(responses, `"input":"Go"`)
	want := f.prompt()
	const search = `"input":"Go","tools":[{"type":"web_search","external_web_access":false}]`
	f.post(responses, search)
	f.expectPrompt(want)
	expectStatus(t, f.do(http.MethodPost, responses, "{"+search+`,"tool_choice":{"type":"web_search"}}`), 400)
	expectStatus(t, f.do(http.MethodPost, responses, "{"+strings.Replace(search, "false", "true", 1)+"}"), 400)
}

func TestAnUnfinishedLastItemIsContinued(t *testing.T) {
	f := setup(t)
	f.post(responses, `"input":[{"role":"user","content":"Go"},{"role":"assistant","status":"incomplete","content":[{"type":"output_text","text":"It is"}]}]`)
	if !strings.HasSuffix(f.prompt(), "assistant\nIt is") {
		t.Errorf("the prompt is %q", f.prompt())
	}
}

func TestTheServersOwnToolPromptStartsASchemaWithItsType(t *testing.T) {
	f := setup(t)
	f.post(chats, hello+","+tools)
	want := f.prompt()
	f.post(chats, hello+`,"tools":[{"type":"function","function":{"name":"count",
		"parameters":{"properties":{"n":{"type":"integer"}},"required":["n"],"type":"object"}}}]`)
	f.expectPrompt(want)
}
