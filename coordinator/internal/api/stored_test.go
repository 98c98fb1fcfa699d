package api_test

import (
	"fmt"
	"net/http"
	"os"
	"strings"
	"testing"

	"github.com/tidwall/gjson"

	"github.com/lockstep/lockstep/coordinator/internal/api"
	"github.com/lockstep/lockstep/coordinator/internal/api/responses/store"
)

func withStore(t testing.TB, url string) func(*api.Config) {
	s := must(store.Open(t.Context(), store.Config{URL: url, Bytes: store.MinBytes}, nil))
	t.Cleanup(s.Close)
	return func(cfg *api.Config) { cfg.Responses = s }
}

func (f *fixture) get(t *testing.T, path string, status int) gjson.Result {
	t.Helper()
	return expectStatus(t, f.do(http.MethodGet, path, ""), status)
}

func TestAPreviousResponseStandsForItsConversationButNotItsInstructions(t *testing.T) {
	f := setup(t, withStore(t, "memory://"))
	f.say("Counting.\n" + countCall)
	first := f.post(responses, `"input":"Go","instructions":"Old",`+flatTools)
	result := `{"type":"function_call_output","call_id":` + first.Get("output.1.call_id").Raw + `,"output":"seven"}`
	f.say("Done")
	events := f.events(responses, `"previous_response_id":`+first.Get("id").Raw+`,"input":[`+result+`],`+flatTools)
	second := events[len(events)-1].Get("response")
	expect(t, second, "store", "true", "previous_response_id", first.Get("id").Raw)

	// The conversation outlives its first response.
	expectStatus(t, f.do(http.MethodDelete, responses+"/"+first.Get("id").Str, ""), 200)
	f.post(responses, `"previous_response_id":`+second.Get("id").Raw+`,"input":"More","instructions":"New",`+flatTools)
	got := f.prompt()
	f.post(responses, `"instructions":"New",`+flatTools+`,"input":[{"role":"user","content":"Go"},`+
		first.Get("output.0").Raw+","+first.Get("output.1").Raw+","+result+`,{"role":"assistant","content":"Done"},{"role":"user","content":"More"}]`)
	f.expectPrompt(got)
	f.expectNothingHeld()
}

func TestK3AReferenceStandsForItsItem(t *testing.T) {
	f := setup(t, withStore(t, "memory://"))
	f.say("<think>Hmm</think>Counting.\n" + countCall)
	first := f.post(responses, `"input":"Go",`+flatTools)
	asked := f.get(t, responses+"/"+first.Get("id").Str+"/input_items", 200).Get("data.0")
	var whole, references []string
	for i, item := range append([]gjson.Result{asked}, first.Get("output").Array()...) {
		whole = append(whole, item.Raw)
		// A reference need not state its type.
		references = append(references, []string{`{"type":"item_reference",`, `{`}[i%2]+`"id":`+item.Get("id").Raw+"}")
	}
	const result = `,{"type":"function_call_output","call_id":"1","output":"seven"}],`
	f.post(responses, `"input":[`+strings.Join(whole, ",")+result+flatTools)
	want := f.prompt()
	f.post(responses, `"input":[`+strings.Join(references, ",")+result+flatTools)
	f.expectPrompt(want)
	expect(t, f.post(responses+"/input_tokens", `"input":[`+strings.Join(references, ",")+result+flatTools),
		"input_tokens", asJSON(len(f.last().request.Sequences[0].Prompt)))
	for _, id := range []string{"msg_other", first.Get("output.0.id").Str + "9", "msg_" + strings.Repeat("0", 32) + "o0"} {
		w := f.do(http.MethodPost, responses, `{"input":[{"type":"item_reference","id":"`+id+`"}]}`)
		expect(t, expectStatus(t, w, 404), "error.param", `"input[0].id"`)
	}
	f.expectNothingHeld()
}

func TestAStoredResponseCanBeFetchedUntilItIsDeleted(t *testing.T) {
	f := setup(t, withStore(t, "memory://"))
	// Two requests with one id of the client's must not share a place.
	create := func(input string) gjson.Result { return f.post(responses, `"request_id":"same","input":`+input) }
	answer, other := create(`[{"role":"user","content":"a"},{"role":"assistant","content":"b"},{"role":"user","content":"c"}]`), create(`"d"`)
	path := responses + "/" + answer.Get("id").Str
	expect(t, f.get(t, path, 200), "@this", answer.Raw)

	page := f.get(t, path+"/input_items?limit=2", 200)
	expect(t, page, "data.#.content.0.text", `["c","b"]`, "data.#.content.0.type", `["input_text","output_text"]`, "has_more", "true")
	expect(t, f.get(t, path+"/input_items?after="+page.Get("last_id").Str, 200), "data.#.content.0.text", `["a"]`, "has_more", "false")
	expect(t, f.get(t, path+"/input_items?order=asc", 200), "data.#.role", `["user","assistant","user"]`)
	expect(t, f.get(t, path+"/input_items?limit=many", 400), "error.param", `"limit"`)
	expect(t, f.get(t, path+"?stream=true", 400), "error.param", `"stream"`)

	expect(t, expectStatus(t, f.do(http.MethodDelete, path, ""), 200), "deleted", "true")
	expectStatus(t, f.do(http.MethodDelete, path, ""), 404)
	f.get(t, path, 404)
	f.get(t, responses+"/"+other.Get("id").Str, 200)
	w := f.do(http.MethodPost, responses, `{"input":"a","previous_response_id":`+answer.Get("id").Raw+"}")
	expect(t, expectStatus(t, w, 404), "error.param", `"previous_response_id"`)

	unstored := f.post(responses, `"input":"a","store":false`)
	expect(t, unstored, "store", "false")
	f.get(t, responses+"/"+unstored.Get("id").Str, 404)
	f.get(t, responses+"/..%2Fsecret", 404)
}

func TestWithoutAStoreEveryRefusalNamesTheFlag(t *testing.T) {
	f := setup(t)
	path := responses + "/" + f.post(responses, `"input":"a"`).Get("id").Str
	for _, c := range []struct {
		method, path, body string
		status             int
	}{
		{http.MethodPost, responses, `{"input":"a","previous_response_id":"resp_1"}`, 400},
		{http.MethodPost, responses, `{"input":[{"type":"item_reference","id":"msg_1"}]}`, 400},
		{http.MethodGet, path, "", 404},
		{http.MethodGet, path + "/input_items", "", 404},
		{http.MethodDelete, path, "", 404},
	} {
		if got := expectStatus(t, f.do(c.method, c.path, c.body), c.status).Get("error.message").Str; !strings.Contains(got, "--responses-store") {
			t.Errorf("%s %s: got %q", c.method, c.path, got)
		}
	}
}

func TestAResponseThatCouldNotBeStoredNeverSaysThatItWas(t *testing.T) {
	folder := t.TempDir()
	f := setup(t, withStore(t, "file://"+folder))
	padding := strings.Repeat("a", store.MinBytes/2)
	for param, members := range map[string]string{
		"input": `"input":[{"role":"user","content":"a","other":"` + padding + `"}]`,
		"store": `"input":"a","metadata":{"a":"` + padding + `"}`,
	} {
		expect(t, expectStatus(t, f.do(http.MethodPost, responses, "{"+members+"}"), 400), "error.param", asJSON(param))
	}
	if err := os.Remove(folder); err != nil {
		t.Fatal(err)
	}
	expectStatus(t, f.do(http.MethodPost, responses, `{"input":"a"}`), 503)
	events := f.events(responses, `"input":"a"`)
	expect(t, events[len(events)-1], "type", `"response.failed"`, "response.store", "false")
	f.expectNothingHeld()
}

func TestShortReferencesCannotBuyUnboundedWork(t *testing.T) {
	f := setup(t, withStore(t, "memory://"))
	padding := strings.Repeat("a", 300_000)
	reference := func(id gjson.Result) string { return `{"id":` + id.Raw + "}" }
	large := f.post(responses, `"input":[{"role":"user","content":"a","other":"`+padding+`"}],"metadata":{"a":"`+padding[:100_000]+`"}`)
	item := f.get(t, responses+"/"+large.Get("id").Str+"/input_items", 200).Get("data.0.id")
	small := f.post(responses, `"input":"a"`)
	for limit, references := range map[string]string{
		"8 MiB":   reference(item),
		"128 MiB": reference(large.Get("output.0.id")) + "," + reference(small.Get("output.0.id")),
	} {
		w := f.do(http.MethodPost, responses, fmt.Sprintf(`{"input":%s}`, listOf(references, 4000)))
		if got := expectStatus(t, w, 400).Get("error.message").Str; !strings.Contains(got, "limit of "+limit) {
			t.Errorf("got %q, want the limit of %s", got, limit)
		}
	}
	f.expectNothingHeld()
}
