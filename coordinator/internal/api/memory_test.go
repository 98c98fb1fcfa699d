package api_test

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"runtime"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tidwall/gjson"

	"github.com/lockstep/lockstep/coordinator/internal/api"
	"github.com/lockstep/lockstep/coordinator/internal/budget"
	"github.com/lockstep/lockstep/internal/wire"
)

const memoryFlag = "--request-memory-bytes"

func withMemory(bytes int64) func(*api.Config) {
	return func(cfg *api.Config) {
		cfg.Memory = budget.New(bytes)
		cfg.MaxModelLen = 8192
	}
}

func liveBytes() int64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}

// start sends a request that runs until it is answered or the test ends. Its status is 200 until then.
func (f *fixture) start(t *testing.T, path, body string) *httptest.ResponseRecorder {
	w := httptest.NewRecorder()
	go f.handler.ServeHTTP(w, httptest.NewRequestWithContext(t.Context(), http.MethodPost, path, strings.NewReader(body)))
	synctest.Wait()
	return w
}

func expectRefusal(t *testing.T, w *httptest.ResponseRecorder, status int, purpose string) {
	t.Helper()
	message := expectStatus(t, w, status).Get("error.message").Str
	if !strings.Contains(message, memoryFlag) || !strings.Contains(message, purpose) {
		t.Errorf("the message is %q, want one about %s and %s", message, purpose, memoryFlag)
	}
}

func (f *fixture) expectNothingHeld() {
	f.t.Helper()
	if held := f.Memory.Usage().InUse; held != 0 {
		f.t.Errorf("%d bytes are still held", held)
	}
}

func TestQueuedSequencesAreAdmittedInBytesAndShareTheirPrompt(t *testing.T) {
	f := setup(t, withMemory(256<<20))
	f.failure = errHang
	body := `{"n":128,"prompt":` + listOf(listOf("7", 8000), 8) + "}"
	synctest.Test(t, func(t *testing.T) {
		before := liveBytes()
		for range 100 {
			if w := f.start(t, completions, body); w.Code != http.StatusOK {
				expectRefusal(t, w, http.StatusTooManyRequests, "no room")
				expectStatus(t, w, http.StatusTooManyRequests, "Retry-After", "1")
			}
		}
		admitted, live, usage := f.submitted(), liveBytes()-before, f.Memory.Usage()
		if admitted < 10 || admitted > 50 || 2*live > usage.InUse || usage.Peak > usage.Limit {
			t.Errorf("%d requests were admitted and keep %d live bytes, with %+v", admitted, live, usage)
		}
		if q := f.last().request.Sequences; &q[0].Prompt[0] != &q[127].Prompt[0] {
			t.Error("two choices have their own copies of a prompt")
		}
		if f.start(t, chats, "{"+hello+"}"); f.submitted() != admitted+1 {
			t.Error("a small request was not admitted beside the costly ones")
		}
	})
	f.expectNothingHeld()
}

func TestARequestThatCanNeverFitGets400ThatNamesTheFlag(t *testing.T) {
	letters := strings.Repeat("a", 8_000_000)
	for purpose, c := range map[string]struct{ path, members string }{
		"its body":               {completions, `"truncate_prompt_tokens":8,"prompt":"` + letters + `"`},
		"tokenizing its prompt":  {completions, `"truncate_prompt_tokens":8,"prompt":"` + letters[:1_200_000] + `"`},
		"rendering its messages": {"/tokenize", `"messages":[{"role":"user","content":"` + strings.Repeat("<", 400_000) + `"}]`},
		"compiling its grammar":  {completions, `"prompt":"a","guided_regex":"\\pL{1000}"`},
		"its sequences":          {completions, `"prompt":[1],"n":128,"logprobs":20,"max_tokens":8000`},
		"its reply":              {"/detokenize", `"tokens":` + listOf("45855", 100_000)},
	} {
		t.Run(purpose, func(t *testing.T) {
			f := setup(t, withMemory(budget.MinBytes))
			expectRefusal(t, f.do(http.MethodPost, c.path, "{"+c.members+"}"), http.StatusBadRequest, purpose)
			f.expectNothingHeld()
		})
	}
}

func TestCostlyWorkWaitsForItsTurnAndSmallRequestsDoNot(t *testing.T) {
	letters := strings.Repeat("a", 100_000)
	for name, c := range map[string]struct{ path, members string }{
		"a long body":        {completions, `"prompt":"a","unknown":"` + letters + letters + letters + `"`},
		"a long text":        {completions, `"truncate_prompt_tokens":8,"prompt":"` + letters + `"`},
		"many short texts":   {completions, `"prompt":` + listOf(`"`+letters[:1000]+`"`, 100)},
		"a long message":     {"/tokenize", `"messages":[{"role":"user","content":"` + letters + `"}]`},
		"a counted pattern":  {completions, `"prompt":"a","guided_regex":"\\pL{1000}"`},
		"a very long answer": {completions, `"echo":true,"logprobs":20,"prompt":` + listOf("7", 8000)},
	} {
		t.Run(name, func(t *testing.T) {
			f := setup(t, withMemory(256<<20))
			synctest.Test(t, func(t *testing.T) {
				if err := f.Cores.Acquire(t.Context()); err != nil {
					t.Fatal(err)
				}
				w := f.start(t, c.path, "{"+c.members+"}")
				f.post(chats, hello+`,"response_format":{"type":"json_schema","json_schema":{"schema":{"type":"string"}}}`)
				if f.Memory.Usage().InUse == 0 {
					t.Errorf("it ended without a turn: %d %.200s", w.Code, w.Body)
				}
				f.Cores.Release()
				synctest.Wait()
				if w.Code != http.StatusOK || !gjson.Valid(w.Body.String()) {
					t.Errorf("after its turn: %d %.200s", w.Code, w.Body)
				}
			})
			f.expectNothingHeld()
		})
	}
}

func TestHugePromptsAtOnceAreTokenizedWithinTheBudget(t *testing.T) {
	f := setup(t, withMemory(80<<20))
	body := `{"truncate_prompt_tokens":8,"prompt":"` + strings.Repeat("a", 300_000) + `"}`
	var clients sync.WaitGroup
	for range 10 {
		clients.Go(func() {
			expect(t, expectStatus(t, f.do(http.MethodPost, completions, body), http.StatusOK), "usage.prompt_tokens", "8")
		})
	}
	clients.Wait()
	if usage := f.Memory.Usage(); usage.Peak > usage.Limit/2 {
		t.Errorf("more than one was tokenized at a time: %+v", usage)
	}
	f.expectNothingHeld()
}

func TestUnfinishedUploadsHoldAQuarterOfTheBudgetAndLockNobodyOut(t *testing.T) {
	f := setup(t, withMemory(64<<20))
	part := strings.Repeat(" ", 2<<20)
	synctest.Test(t, func(t *testing.T) {
		before := liveBytes()
		statuses := make(chan string, 200)
		for range cap(statuses) {
			client := f.dial(t, "", 8<<20)
			go func() { _, _ = io.WriteString(client, part) }()
			go func() {
				line, _ := bufio.NewReader(client).ReadString('\n')
				statuses <- line
			}()
			synctest.Wait()
		}
		time.Sleep(3 * time.Second)
		synctest.Wait()
		usage := f.Memory.Usage()
		if live := liveBytes() - before; usage.Peak > usage.Limit/4 || live > usage.Limit/2 {
			t.Errorf("the uploads keep %d live bytes, with %+v", live, usage)
		}
		f.post(chats, hello)
		f.post(completions, `"prompt":"a","unknown":"`+part+`"`)
		synctest.Wait()
		if len(statuses) < 197 {
			t.Errorf("only %d uploads were refused or evicted", len(statuses))
		}
		for range len(statuses) {
			if line := <-statuses; !strings.HasPrefix(line, "HTTP/1.1 429") {
				t.Fatalf("an upload got %q", line)
			}
		}
	})
	f.expectNothingHeld()
}

// heapWatcher drops an answer, and notes the live heap at every few megabytes of it.
type heapWatcher struct {
	*httptest.ResponseRecorder
	written, mostLive int64
}

func (w *heapWatcher) Write(p []byte) (int, error) {
	if (w.written+int64(len(p)))>>22 > w.written>>22 {
		w.mostLive = max(w.mostLive, liveBytes())
	}
	w.written += int64(len(p))
	return len(p), nil
}

func TestAnEchoWithLogprobsIsScoredOnceAndNeverHeldWhole(t *testing.T) {
	for _, streamed := range []bool{false, true} {
		f := setup(t, withMemory(budget.MinBytes))
		body := fmt.Sprintf(`{"stream":%t,"echo":true,"logprobs":20,"n":10,"max_tokens":1,"prompt":%s}`, streamed, listOf("7", 8191))
		before := liveBytes()
		w := &heapWatcher{ResponseRecorder: httptest.NewRecorder()}
		f.handler.ServeHTTP(w, httptest.NewRequest(http.MethodPost, completions, strings.NewReader(body)))
		if live, peak := w.mostLive-before, f.Memory.Usage().Peak; w.Code != http.StatusOK || w.written < 12<<20 || 2*live > peak {
			t.Fatalf("status %d: %d bytes were written with %d live and %d charged", w.Code, w.written, live, peak/2)
		}
		for i, q := range f.last().request.Sequences {
			if (q.PromptLogprobs != wire.NoLogprobs) != (i == 0) {
				t.Errorf("choice %d asks for %d logprobs of the prompt", i, q.PromptLogprobs)
			}
		}
	}
}

func TestEveryChoiceReportsTheSharedScoresWhicheverStartsFirst(t *testing.T) {
	const members = `"prompt":[[7,52,53],[9,60]],"echo":true,"logprobs":2,"prompt_logprobs":1`
	f := setup(t)
	alone := f.post(completions, members).Get("choices").Array()
	for _, f.delayFirst = range []int{0, 1, 5} {
		whole := f.post(completions, members+`,"n":3`).Get("choices").Array()
		firstChunks := map[int64]gjson.Result{}
		for _, event := range f.events(completions, members+`,"n":3`) {
			if c := event.Get("choices.0"); !firstChunks[c.Get("index").Int()].Exists() {
				firstChunks[c.Get("index").Int()] = c
			}
		}
		for i := range 6 {
			want := alone[i/3]
			expect(t, whole[i], "text", want.Get("text").Raw, "logprobs", want.Get("logprobs").Raw, "prompt_logprobs", want.Get("prompt_logprobs").Raw)
			expect(t, firstChunks[int64(i)], "prompt_logprobs", want.Get("prompt_logprobs").Raw,
				"logprobs.top_logprobs.1", want.Get("logprobs.top_logprobs.1").Raw)
		}
	}
}

// streamSlowly asks for n streamed choices of 8,000 tokens, and reads nothing until the engine has no more to give.
func (f *fixture) streamSlowly(t *testing.T, n int) (held int64, body string) {
	f.script = make([]int32, 8000)
	for i := range f.script {
		f.script[i] = letterA
	}
	client := f.dial(t, fmt.Sprintf(`{"stream":true,"n":%d,%s}`, n, hello), 0)
	time.Sleep(time.Second)
	synctest.Wait()
	held = f.Memory.Usage().InUse
	return held, readAnswer(t, client)
}

func readAnswer(t *testing.T, client net.Conn) string {
	answer, err := http.ReadResponse(bufio.NewReader(client), nil)
	if err != nil {
		t.Fatal(err)
	}
	defer answer.Body.Close()
	return string(must(io.ReadAll(answer.Body)))
}

func TestEventsThatASlowClientHasNotReadAreCharged(t *testing.T) {
	f := setup(t, withMemory(budget.MinBytes))
	synctest.Test(t, func(t *testing.T) {
		held, body := f.streamSlowly(t, 1)
		if held < 8000*200 || !strings.Contains(body, strings.Repeat("A", 7999)) || !strings.Contains(body, `"finish_reason":"length"`) {
			t.Errorf("%d bytes were held, and the answer ends with %q", held, body[len(body)-300:])
		}
		held, body = f.streamSlowly(t, 128)
		if held > budget.MinBytes/2 || !strings.Contains(body, memoryFlag) || f.last().sent[0] > 200 {
			t.Errorf("%d bytes were held after %d steps, and the answer ends with %q", held, f.last().sent[0], body[len(body)-300:])
		}
	})
	f.expectNothingHeld()
}

func TestAReplyThatOutgrowsTheBudgetEndsWithTheReason(t *testing.T) {
	f := setup(t, withMemory(budget.MinBytes))
	f.say(strings.Repeat(" international", 4000))
	expectRefusal(t, f.do(http.MethodPost, chats, `{"n":64,`+hello+"}"), http.StatusBadRequest, "its reply")
	expect(t, f.post(chats, hello), "choices.0.message.content", asJSON(strings.Repeat(" international", 4000)))
	f.expectNothingHeld()
}

func TestAnOrdinaryAnswerThatHasBegunEndsEvenIfTheBudgetFills(t *testing.T) {
	f := setup(t, withMemory(budget.MinBytes))
	f.say(strings.Repeat(" word", 8000))
	others := f.Memory.Open()
	f.group = sync.OnceValue(func() int {
		others.Grow(budget.MinBytes)
		return 1
	})
	expect(t, f.post(chats, hello), "usage.completion_tokens", "8001")
	expectRefusal(t, f.do(http.MethodPost, chats, "{"+hello+"}"), http.StatusTooManyRequests, "its body")
	expectStatus(t, f.do(http.MethodGet, "/health", ""), http.StatusOK)
}

func TestTheRequestIDIsBounded(t *testing.T) {
	f := setup(t)
	long := strings.Repeat("a", 257)
	expect(t, expectStatus(t, f.do(http.MethodPost, chats, `{"request_id":"`+long+`",`+hello+"}"), 400), "error.param", `"request_id"`)
	expectStatus(t, f.do(http.MethodPost, chats, "{"+hello+"}", "X-Request-Id", long), 200)
	if id := f.last().request.ID; len(id) != 32 {
		t.Errorf("the request was given the id %q", id)
	}
}

func TestARunningRequestLetsGoOfItsBody(t *testing.T) {
	padding := `"padding":"` + strings.Repeat("a", 4<<20) + `","request_id":"r","cache_salt":"s","stop":["z"],`
	for _, c := range []struct{ path, members string }{
		{completions, `"prompt":"a","echo":true,"guided_choice":["yes","no"]`},
		{completions, `"prompt":"a","guided_regex":"yes|no"`},
		{chats, hello + "," + tools + `,"tool_choice":"required"`},
		{responses, `"input":"a","instructions":"b","metadata":{"c":"d"},` + flatTools},
	} {
		f := setup(t, withMemory(256<<20))
		body := "{" + padding + c.members + "}"
		// The first request builds the vocabulary for masks.
		f.post(completions, `"prompt":"a","guided_regex":"a"`)
		f.failure = errHang
		synctest.Test(t, func(t *testing.T) {
			before := liveBytes()
			f.start(t, c.path, body)
			if live, held := liveBytes()-before, f.Memory.Usage().InUse; f.submitted() != 2 || live > 2<<20 || held > 1<<20 {
				t.Errorf("%s keeps %d live bytes, and is charged %d", c.members, live, held)
			}
		})
		runtime.KeepAlive(body)
	}
}
