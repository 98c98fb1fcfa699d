package api_test

import (
	"encoding/json"
	"flag"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"

	"github.com/tidwall/gjson"

	"github.com/lockstep/lockstep/coordinator/internal/api"
	"github.com/lockstep/lockstep/coordinator/internal/budget"
	"github.com/lockstep/lockstep/internal/modeltest"
	"github.com/lockstep/lockstep/internal/text/chat"
	"github.com/lockstep/lockstep/internal/text/tokenizer"
)

const (
	completions = "/v1/completions"
	chats       = "/v1/chat/completions"
	responses   = "/v1/responses"
	messages    = "/v1/messages"
	native      = "/completion"

	hello = `"messages":[{"role":"user","content":"Hello"}]`

	// Ids in SmolLM2's vocabulary.
	eos     = 2
	letterA = 49
)

// TestMain fixes the property tests' seed, which -rapid.seed still overrides.
func TestMain(m *testing.M) {
	if err := flag.Set("rapid.seed", "1"); err != nil {
		panic(err)
	}
	m.Run()
}

var smolLM struct {
	sync.Mutex
	dir       string
	tokenizer *tokenizer.Tokenizer
	template  *chat.Template
}

// fixture is the API over a scripted engine, with SmolLM2's tokenizer and template.
type fixture struct {
	*engine
	api.Config
	t       testing.TB
	handler http.Handler
}

func setup(t testing.TB, changes ...func(*api.Config)) *fixture {
	t.Helper()
	smolLM.Lock()
	defer smolLM.Unlock()
	if smolLM.template == nil {
		smolLM.dir = modeltest.SmolLM(t)
		smolLM.tokenizer = must(tokenizer.Load(smolLM.dir))
		smolLM.template = must(chat.Load(smolLM.dir))
	}
	f := &fixture{t: t, engine: new(engine)}
	f.Config = api.Config{
		Engine: f.engine, Memory: budget.New(1 << 30), Cores: budget.NewCores(2), Tokenizer: smolLM.tokenizer, Template: smolLM.template,
		Names: []string{"org/smol", "alias"}, Root: "hub", MaxModelLen: 1024, Vocab: smolLM.tokenizer.Size(), Version: "1.2.3",
	}
	f.say("Hi there")
	for _, change := range changes {
		change(&f.Config)
	}
	f.handler = api.New(f.Config)
	return f
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func withTemplate(source string) func(*api.Config) {
	return func(cfg *api.Config) { cfg.Template = must(chat.Parse(source, smolLM.dir)) }
}

// say scripts a text and then the end of the sequence.
func (f *fixture) say(text string) { f.script = append(f.Tokenizer.Encode(text, false), eos) }

// prompt is the text that the engine last got.
func (f *fixture) prompt() string {
	return f.Tokenizer.Decode(f.last().request.Sequences[0].Prompt, false)
}

func (f *fixture) do(method, path, body string, header ...string) *httptest.ResponseRecorder {
	req := httptest.NewRequest(method, path, strings.NewReader(body))
	for i := 0; i < len(header); i += 2 {
		req.Header.Set(header[i], header[i+1])
	}
	w := httptest.NewRecorder()
	f.handler.ServeHTTP(w, req)
	return w
}

// post sends an object with the given members, and returns the answer, which must be a success.
func (f *fixture) post(path, members string) gjson.Result {
	f.t.Helper()
	w := f.do(http.MethodPost, path, "{"+members+"}")
	if w.Code != http.StatusOK || !json.Valid(w.Body.Bytes()) {
		f.t.Fatalf("%s {%s}: status %d: %s", path, members, w.Code, w.Body)
	}
	return gjson.Parse(w.Body.String())
}

// events asks for a stream and returns its events, without the [DONE] that must end a completion.
func (f *fixture) events(path, members string) (events []gjson.Result) {
	f.t.Helper()
	w := f.do(http.MethodPost, path, `{"stream":true,`+members+"}")
	text, done := strings.CutSuffix(w.Body.String(), "data: [DONE]\n\n")
	if !strings.HasPrefix(w.Header().Get("Content-Type"), "text/event-stream") || done != strings.HasSuffix(path, "/completions") {
		f.t.Fatalf("%s {%s}: not a whole stream: %d %s", path, members, w.Code, w.Body)
	}
	for block := range strings.SplitSeq(strings.TrimSuffix(text, "\n\n"), "\n\n") {
		name, data, _ := strings.Cut(block, "data: ")
		event := gjson.Parse(data)
		if !json.Valid([]byte(data)) || (path == responses || path == messages) && name != "event: "+event.Get("type").Str+"\n" {
			f.t.Fatalf("malformed event %q", block)
		}
		events = append(events, event)
	}
	return events
}

// joined concatenates what the events hold at a path.
func joined(events []gjson.Result, path string) string {
	var text strings.Builder
	for _, event := range events {
		text.WriteString(event.Get(path).String())
	}
	return text.String()
}

// expect takes pairs of a path in the answer and the JSON that must be there.
func expect(t testing.TB, answer gjson.Result, pairs ...string) {
	t.Helper()
	for i := 0; i < len(pairs); i += 2 {
		if got := answer.Get(pairs[i]).Raw; canonical(got) != canonical(pairs[i+1]) {
			t.Errorf("%s is %s, want %s, in %s", pairs[i], got, pairs[i+1], answer.Raw)
		}
	}
}

func canonical(source string) string {
	var value any
	if json.Unmarshal([]byte(source), &value) != nil {
		return source
	}
	return asJSON(value)
}

func asJSON(value any) string { return string(must(json.Marshal(value))) }
