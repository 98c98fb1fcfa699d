package survival

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/lockstep/lockstep/e2e/internal/rig"
	"github.com/lockstep/lockstep/internal/modeltest"
)

// serveWithBudget starts a server. Calling withinBudget fails the test if the coordinator has ever grown by more than
// the memory that it has for requests.
func serveWithBudget(t *testing.T, model string, budgetBytes int64) (s *rig.Server, withinBudget func()) {
	t.Helper()
	s = rig.Serve(t, model, fmt.Sprint("--request-memory-bytes ", budgetBytes))
	idle := memoryOf(t, s.PID, peakResident)
	return s, func() {
		t.Helper()
		survived(s)
		grown := memoryOf(t, s.PID, peakResident) - idle
		t.Logf("the coordinator grew by %d MiB", grown/mebibyte)
		if grown > budgetBytes {
			t.Errorf("that is over its budget of %d MiB", budgetBytes/mebibyte)
		}
	}
}

func TestManyChoicesOfLongPromptsAreAdmittedByBytes(t *testing.T) {
	s, withinBudget := serveWithBudget(t, tiny(t), 256*mebibyte)
	others := startBystanders(s)
	costly := newCrowd(s)
	const requests = 100
	for i := range requests {
		prompts := list(8, func(j int) []int { return rig.Tokens(8*i+j, 8000) })
		costly.start(encode(object{"prompt": prompts, "n": 128, "max_tokens": 16, "ignore_eos": true}))
	}
	rig.Eventually(t, rig.Patience, "most are refused", func() bool { return t.Failed() || costly.count(busy) > requests/2 })
	others.awaitAnswers()
	costly.leave()
	others.stop()
	withinBudget()
}

func TestHugeTextsAreTokenizedWithinTheBudget(t *testing.T) {
	s, withinBudget := serveWithBudget(t, tiny(t), 1024*mebibyte)
	others := startBystanders(s)
	costly := newCrowd(s)
	body := encode(object{"prompt": strings.Repeat("a", 8_000_000), "truncate_prompt_tokens": 8, "max_tokens": 1})
	for range 10 {
		costly.start(body)
	}
	costly.clients.Wait()
	others.stop()
	if costly.count(served) == 0 {
		t.Errorf("none was served: %v", costly)
	}
	withinBudget()
}

func TestUnfinishedUploadsLeaveRoomForOthers(t *testing.T) {
	s, withinBudget := serveWithBudget(t, tiny(t), 256*mebibyte)
	others := startBystanders(s)
	const size = 8 * mebibyte
	header := fmt.Sprintf("POST %s HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n\r\n", completions, size)
	unfinished := []byte(header + strings.Repeat(" ", size-1))
	var uploads sync.WaitGroup
	connections := list(200, func(int) net.Conn {
		conn, err := net.Dial("tcp", strings.TrimPrefix(s.URL, "http://"))
		check(t, err)
		t.Cleanup(func() { conn.Close() })
		check(t, conn.SetDeadline(time.Now().Add(rig.Patience)))
		uploads.Go(func() { _, _ = conn.Write(unfinished) }) // The server may close an upload that it has no room for.
		return conn
	})
	uploads.Wait()
	others.awaitAnswers()
	others.stop()
	t.Logf("the longest gap of the stream was %v", others.stream.longestGap)
	for _, conn := range connections {
		conn.Close()
	}
	withinBudget()
}

func TestScoredEchoesAreWrittenWithinTheBudget(t *testing.T) {
	s, withinBudget := serveWithBudget(t, tiny(t), 256*mebibyte)
	request := rig.Request{"prompt": rig.Tokens(0, contextTokens-1), "echo": true, "logprobs": 20, "max_tokens": 1}
	if result, err := send(t.Context(), s, completions, encode(request.With(object{"n": 10}))); result != served {
		t.Errorf("10 choices: %v", err)
	}
	// This reply is larger than the budget. Its start shows that it was not put together in memory.
	response, err := s.Post(t.Context(), completions, request.With(object{"n": 128}))
	check(t, err)
	if _, err := io.CopyN(io.Discard, response.Body, mebibyte); err != nil {
		t.Errorf("128 choices: status %d, %v", response.StatusCode, err)
	}
	response.Body.Close()
	withinBudget()
}

func TestGrammarStatesThatOutgrowTheirRoomAreCharged(t *testing.T) {
	s := rig.Serve(t, modeltest.Tiny(t, modeltest.Shape{Layers: 1, Heads: 1, Hidden: 32, MLP: 32}), "--request-memory-bytes 16M")
	// The model opens a list whenever it may.
	request := rig.Request{"prompt": "a", "guided_json": object{"type": "array"}, "logit_bias": object{fmt.Sprint('['): 100}, "max_tokens": 2000}
	if result, err := send(t.Context(), s, completions, encode(request)); result != served {
		t.Errorf("one choice: %v", err)
	}
	result, err := send(t.Context(), s, completions, encode(request.With(object{"n": 16})))
	if result != tooLarge || !strings.Contains(err.Error(), "nests so deep") {
		t.Errorf("16 choices: %s, %v", result, err)
	}
	survived(s)
}

// costlyTemplates would each end the server or hold a core, if a render had no budget.
var costlyTemplates = map[string]string{
	"deep list": `{% set ns = namespace(a=[], b=[]) %}{% for i in range(3000) %}{% for j in range(3000) %}` +
		`{% set ns.a = [ns.a] %}{% set ns.b = [ns.b] %}{% endfor %}{% endfor %}{{ ns.a == ns.b }}`,
	"hoarded strings": `{% set ns = namespace(all=[]) %}{% for i in range(50) %}` +
		`{% set ns.all = ns.all + ['x' * 60000000 ~ i] %}{% endfor %}{{ ns.all | length }}`,
	"doubled list": `{% set ns = namespace(a=[1]) %}{% for i in range(40) %}{% set ns.a = ns.a + ns.a %}{% endfor %}`,
	"nested loops": `{% for i in range(99999) %}{% for j in range(99999) %}{% set a = range(99999) | list %}` +
		`{% endfor %}{% endfor %}`,
}

func TestCostlyTemplatesAreRefused(t *testing.T) {
	// One template holds them all, and the message chooses among them.
	template := `{{ messages[0].content }}`
	for name, text := range costlyTemplates {
		template += fmt.Sprintf("{%% if messages[0].content == '%s' %%}%s{%% endif %%}", name, text)
	}
	model := tiny(t)
	setKeys(t, filepath.Join(model, "tokenizer_config.json"), object{"chat_template": template})
	s, withinBudget := serveWithBudget(t, model, 256*mebibyte)
	say := func(text string) (status int, reply string) {
		ctx, cancel := context.WithTimeout(t.Context(), rig.Patience)
		defer cancel()
		response, err := s.Post(ctx, chat, object{"messages": []object{{"role": "user", "content": text}}, "max_tokens": 1})
		check(t, err)
		defer response.Body.Close()
		body, err := io.ReadAll(response.Body)
		check(t, err)
		return response.StatusCode, string(body)
	}
	for name := range costlyTemplates {
		status, reply := say(name)
		t.Logf("%s: %s", name, reply)
		if status != http.StatusBadRequest || !strings.Contains(reply, "template") {
			t.Errorf("%s: got %d, want a 400 that blames the template", name, status)
		}
	}
	if status, reply := say("Hello"); status != http.StatusOK {
		t.Errorf("an ordinary message: %d %s", status, reply)
	}
	withinBudget()
}
