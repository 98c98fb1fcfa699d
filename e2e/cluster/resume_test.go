package cluster

import (
	"encoding/json"
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/lockstep/lockstep/e2e/internal/rig"
)

// ofTheRun matches what an event says about caches, drafts and speed, which differ from run to run.
var ofTheRun = regexp.MustCompile(`"(cached_tokens|(accepted|rejected)_prediction_tokens|input_tokens|cache_read_input_tokens|tokens_cached)":\d+|"timings":\{[^}]*\}`)

// byChoice lists each choice's events, since a step may serve the choices in any order.
func byChoice(events []event) map[int][]string {
	sorted := map[int][]string{}
	for _, e := range events {
		var chunk struct{ Choices []struct{ Index int } }
		index := -1
		if json.Unmarshal([]byte(e.data), &chunk) == nil && len(chunk.Choices) > 0 {
			index = chunk.Choices[0].Index
		}
		sorted[index] = append(sorted[index], e.name+ofTheRun.ReplaceAllString(e.data, ""))
	}
	return sorted
}

func sameEvents(t *testing.T, what string, got, want []event) {
	t.Helper()
	if a, b := fmt.Sprint(byChoice(got)), fmt.Sprint(byChoice(want)); a != b {
		t.Fatalf("%s:\n got %.1500s\nwant %.1500s", what, a, b)
	}
}

var (
	greeting   = []rig.Request{{"role": "user", "content": "Hello"}}
	cityOnly   = rig.Request{"type": "object", "properties": rig.Request{"city": rig.Request{"enum": []string{"Paris", "Rome"}}}, "required": []string{"city"}}
	weatherFor = rig.Request{"name": "weather", "parameters": cityOnly}
)

func TestAnyEventsIDGivesExactlyTheRestAtAnotherCoordinator(t *testing.T) {
	t.Parallel()
	_, leader, standby := startPair(t, "--responses-store jetstream://shared")
	usage := rig.Request{"include_usage": true}
	for _, c := range []struct {
		path    string
		request rig.Request
		has     string
	}{
		{"/v1/completions", rig.Request{"prompt": []string{"a", "bc"}, "n": 2, "max_tokens": 12, "logprobs": 1, "echo": true, "stream_options": usage}, "[DONE]"},
		{"/v1/chat/completions", rig.Request{"messages": greeting, "n": 2, "max_tokens": 40, "stop": "e", "request_id": "named"}, "chatcmpl-named"},
		{"/v1/chat/completions", rig.Request{
			"messages": greeting, "n": 2, "max_tokens": 90, "tool_choice": "required", "tools": []rig.Request{{"type": "function", "function": weatherFor}},
		}, `"call_`},
		{"/v1/messages", rig.Request{
			"messages": greeting, "max_tokens": 90, "tool_choice": rig.Request{"type": "any"}, "tools": []rig.Request{{"name": "weather", "input_schema": cityOnly}},
		}, `"toolu_`},
		{"/v1/responses", rig.Request{
			"input": "Hello", "max_output_tokens": 90, "tool_choice": "required", "tools": []rig.Request{weatherFor.With(rig.Request{"type": "function"})},
		}, `"call_`},
		{"/completion", rig.Request{"prompt": "a", "n_predict": 20}, `"stop":true`},
	} {
		request := c.request.With(rig.Request{"temperature": 1})
		whole, err := readEvents(leader, c.path, request, "", nil)
		if err != nil || !strings.Contains(fmt.Sprint(whole), c.has) {
			t.Fatalf("%s: %v, %v", c.path, err, whole)
		}
		for cut := 1; cut <= len(whole); cut++ {
			if cut > 4 && cut < len(whole)-4 && cut%9 != 0 {
				continue
			}
			rest, err := readEvents(standby, c.path, request, whole[cut-1].id, nil)
			if err != nil {
				t.Fatalf("%s after event %d: %v", c.path, cut, err)
			}
			sameEvents(t, fmt.Sprintf("%s after event %d", c.path, cut), rest, whole[cut:])
			if len(rest) > 1 {
				again := must(readEvents(leader, c.path, request, rest[0].id, nil))
				sameEvents(t, "resumed twice", again, rest[1:])
			}
		}
		if id := regexp.MustCompile(`resp_[0-9a-f]{32}`).FindString(whole[0].data); id != "" {
			if code, body := standby.Get("/v1/responses/" + id); code != http.StatusOK {
				t.Errorf("the other coordinator has no stored response: %s", body)
			}
		}
	}
}

func TestIDOfAnotherStreamIsAConflict(t *testing.T) {
	t.Parallel()
	_, leader, standby := startPair(t, "")
	const path = "/v1/completions"
	request := rig.Request{"prompt": "a", "max_tokens": 30, "temperature": 1, "structured_outputs": rig.Request{"regex": "[a-m]{40}"}}
	id := must(readEvents(leader, path, request, "", nil))[9].id
	for what, c := range map[string]struct {
		change   rig.Request
		id, want string
	}{
		"another prompt":  {rig.Request{"prompt": "b"}, id, "409"},
		"another seed":    {rig.Request{"seed": 1}, id, "409"},
		"more choices":    {rig.Request{"n": 2}, id, "409"},
		"other tokens":    {rig.Request{"structured_outputs": rig.Request{"regex": "[n-z]{40}"}}, id, "409"},
		"an earlier end":  {rig.Request{"structured_outputs": rig.Request{"regex": "a"}}, id, "409"},
		"a part of an id": {rig.Request{}, id[:30], "400"},
	} {
		if events, err := readEvents(standby, path, request.With(c.change), c.id, nil); err == nil || !strings.HasPrefix(err.Error(), c.want) {
			t.Errorf("%s: %d events, error %v", what, len(events), err)
		}
	}
}

func TestStreamCutAtADeadCoordinatorGoesOnAtTheOther(t *testing.T) {
	t.Parallel()
	_, leader, standby := startPair(t, "")
	const path = "/v1/chat/completions"
	request := rig.Request{"messages": greeting, "n": 2, "temperature": 1, "max_tokens": 1000, "ignore_eos": true, "logprobs": true}
	head, err := readEvents(leader, path, request, "", func(count int) {
		if count == 100 {
			leader.Kill()
		}
	})
	if err == nil {
		t.Fatal("the stream was not cut")
	}
	rest := must(readEvents(standby, path, request, head[len(head)-1].id, nil))
	// The first event's id gives the whole answer once more, which no cut has touched.
	whole := slices.Concat(head[:1], must(readEvents(standby, path, request, head[0].id, nil)))
	sameEvents(t, "the two parts", slices.Concat(head, rest), whole)
	if want := 2*1001 + 1; len(whole) != want {
		t.Errorf("%d events, want %d", len(whole), want)
	}
}

func TestEventsHaveNoIDsWithoutFailover(t *testing.T) {
	t.Parallel()
	s := rig.Serve(t, tiny(t), "--threads 1")
	events := must(readEvents(s, "/v1/completions", rig.Request{"prompt": "a", "max_tokens": 3}, "ignored", nil))
	if slices.ContainsFunc(events, func(e event) bool { return e.id != "" }) || s.Status().Leader != nil {
		t.Errorf("events %v, leader %v", events, s.Status().Leader)
	}
}
