package workload

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"

	"github.com/lockstep/lockstep/internal/modeltest"
)

// outline shows each turn as its text, or as the numbers of messages sent and recorded.
func outline(w Workload) string {
	var text strings.Builder
	for i := range w.Len() {
		for _, turn := range w.Conversation(0, i).Turns {
			if turn.Messages != nil {
				fmt.Fprintf(&text, "%d+%d ", len(turn.Messages), len(turn.Recorded))
			} else {
				fmt.Fprintf(&text, "%s:%d ", turn.Text, turn.MaxTokens)
			}
		}
		text.WriteString("| ")
	}
	return text.String()
}

func TestParse(t *testing.T) {
	const prompts, read = `{"prompt":"é"}` + "\n" + `{"prompt":"b","max_tokens":5.0}`, "é:0 | b:5 | "
	utf16, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(prompts)
	const system, user, assistant = `{"role":"system","content":"a"},`, `{"role":"user","content":"a"},`, `{"role":"assistant"},`
	messages := func(list string) string { return `{"messages":[` + strings.TrimSuffix(list, ",") + `]}` }
	for name, c := range map[string]struct{ file, want string }{
		"prompts":                   {prompts, read},
		"BOM, CRLF and blank lines": {"\ufeff\r\n" + strings.ReplaceAll(prompts, "\n", "\r\n \r\n") + "\r\n\r\n", read},
		"UTF-16":                    {utf16, read},
		"an array":                  {"[\n" + strings.ReplaceAll(prompts, "\n", ",\n") + "\n]\n", read},
		"recorded turns":            {messages(system + user + assistant + assistant + user + assistant), "2+2 1+1 | "},
		"turns to be answered live": {messages(user + user), "1+0 1+0 | "},
		"a greeting is context":     {messages(assistant + user), "2+0 | "},
		"ShareGPT, with its scraps": {`[{"conversations":[]},{"conversations":[{"from":"gpt"},{"from":"human"},{"from":"gpt"}]}]`, "1+1 | "},
		"a trace, by arrival": {
			`{"timestamp":9,"text_input":"b","session_id":1}{"timestamp":1,"text_input":"a","output_length":0}{"text_input":"c","session_id":1}`,
			"a:1 | b:0 c:0 | ",
		},

		"empty":                {" \n", "no requests"},
		"no content":           {`{"messages":[{"role":"user"}]}`, `line 1: message 1 has no "content"`},
		"bad JSON":             {prompts + "\n\n{oops}\n", "line 4: not valid JSON"},
		"an unclosed line":     {`{"prompt":"a"` + "\n" + prompts, "line 1: not valid JSON"},
		"cut short":            {prompts + "\n" + `{"prompt":"a`, "line 3: the JSON is cut short"},
		"an unclosed array":    {`[{"prompt":"a"}`, "line 1: the"},
		"a stray bracket":      {prompts + "\n]\n" + prompts, "line 3: stray text"},
		"a wrong type":         {prompts + "\n" + `{"prompt":7}`, `line 3: "prompt" cannot be a JSON number`},
		"not an object":        {`"hello"`, "line 1: a JSON string where an object"},
		"an unknown format":    {"[\n" + `{"prompt":"a"},` + "\n" + `{"query":"a"}]`, `line 3: no "prompt"`},
		"Latin-1":              {prompts + "\n{\"prompt\":\"\xe9\"}", "line 3 is not UTF-8"},
		"a huge length":        {`{"timestamp":0,"input_length":1e12}`, "line 1: a length of 1e12"},
		"no question":          {messages(system), `line 1: "messages" has nothing to answer`},
		"no role":              {`{"messages":["hi"]}`, "line 1: message 1"},
		"an unknown role":      {messages(user + `{"role":"User","content":"a"}`), `line 1: message 2 has the role "User"`},
		"no timestamp":         {`{"input_length":5}{"input_length":5,"timestamp":0}`, `line 1: no "timestamp"`},
		"blocks of other size": {`{"timestamp":0,"input_length":600,"hash_ids":[1]}`, `line 1: 1 "hash_ids" for 600 tokens`},
	} {
		t.Run(name, func(t *testing.T) {
			path := filepath.Join(t.TempDir(), "file")
			if err := os.WriteFile(path, []byte(c.file), 0o600); err != nil {
				t.Fatal(err)
			}
			w, err := Load(path, Options{})
			if err != nil && !strings.HasPrefix(err.Error(), path+": "+c.want) {
				t.Errorf("got %q, want %q", err, c.want)
			} else if err == nil && outline(w) != c.want {
				t.Errorf("got %q, want %q", outline(w), c.want)
			}
		})
	}
}

func TestPublicWorkloadsLoad(t *testing.T) {
	for file, conversations := range map[string]int{
		"workloads/spec_bench.jsonl": 480, "workloads/agent_taubench.jsonl": 60, "workloads/agent_swe.jsonl": 10,
		"workloads/edit_humanevalfix.jsonl": 164, "workloads/chat_arena_hard.jsonl": 492,
		"mooncake/conversation_trace.jsonl": 12031, "mooncake/synthetic_trace.jsonl": 3993,
	} {
		if w, err := Load(modeltest.Shared(t, filepath.Join("data", file)), Options{}); err != nil || w.Len() != conversations {
			t.Errorf("%s: got %v, %v", file, w, err)
		}
	}
}

func TestShortPromptsDoNotRepeatUntilTheyMust(t *testing.T) {
	pool := []int32{1, 2, 3, 4, 5, 6, 7}
	for seed := range uint64(20) {
		seen := map[string]bool{}
		for i := range 7 * 7 * 7 {
			seen[fmt.Sprint(draw(pool, Synthetic{Input: Exactly(3)}.Conversation(seed, i).Turns[0].Spans))] = true
		}
		if len(seen) != 7*7*7 {
			t.Fatalf("seed %d: %d distinct prompts", seed, len(seen))
		}
	}
}

func FuzzParse(f *testing.F) {
	f.Add(`{"prompt":"a"}` + "\n" + `{"messages":[{"role":"user","content":"b"}]}`)
	f.Add(`[{"conversations":[{"from":"human","value":"a"}]}]`)
	f.Add(`{"timestamp":0,"input_length":600,"output_length":1,"hash_ids":[1,2],"session_id":"a"}{"input_length":1,"session_id":"a"}`)
	f.Fuzz(func(t *testing.T, file string) {
		w, err := parse("file", []byte(file), Options{})
		if err != nil {
			return
		}
		for i := range w.Len() {
			if c := w.Conversation(0, i); len(c.Turns) == 0 || c.At < 0 {
				t.Errorf("%v: conversation %d is %+v", w, i, c)
			}
		}
	})
}
