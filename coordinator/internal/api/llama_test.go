package api_test

import (
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/lockstep/lockstep/coordinator/internal/api"
	"github.com/lockstep/lockstep/internal/modeltest"
	"github.com/lockstep/lockstep/internal/text/tokenizer"
)

var coder struct {
	sync.Once
	tokenizer *tokenizer.Tokenizer
}

// withInfill renames some of SmolLM2's special tokens to those of Qwen2.5-Coder.
func withInfill(t testing.TB) func(*api.Config) {
	source := filepath.Join(modeltest.SmolLM(t), "tokenizer.json")
	coder.Do(func() {
		renamed := strings.NewReplacer(
			"<issue_start>", "<|fim_prefix|>", "<issue_comment>", "<|fim_suffix|>", "<issue_closed>", "<|fim_middle|>",
			"<repo_name>", "<|repo_name|>", "<file_sep>", "<|file_sep|>",
		).Replace(string(must(os.ReadFile(source))))
		dir := t.TempDir()
		if err := os.WriteFile(filepath.Join(dir, "tokenizer.json"), []byte(renamed), 0o600); err != nil {
			t.Fatal(err)
		}
		coder.tokenizer = must(tokenizer.Load(dir))
	})
	return func(cfg *api.Config) {
		cfg.Tokenizer = coder.tokenizer
		cfg.Generation.EOS = []int32{eos}
	}
}

func TestK7RoutesThatDescribeTheServer(t *testing.T) {
	busy := 1
	f := setup(t, with(api.Options{GenerationOverrides: `{"top_k":7}`}), func(cfg *api.Config) {
		cfg.Slots = 2
		cfg.Busy = func() (int, error) { return busy, nil }
	})
	expect(t, f.get(t, "/props", 200), "total_slots", "2", "model_alias", `"org/smol"`, "chat_template", asJSON(f.Template.Source()), "eos_token", `"<|im_end|>"`,
		"default_generation_settings.n_ctx", "1024", "default_generation_settings.params.top_k", "7", "default_generation_settings.params.n_predict", "-1")
	expect(t, f.get(t, "/slots?fail_on_no_slot=1", 200), "#.is_processing", "[true,false]", "1.id", "1", "0.n_ctx", "1024")
	busy = 2
	f.get(t, "/slots?fail_on_no_slot=1", 503)
	expectStatus(t, f.do(http.MethodPost, "/slots/0?action=save", "{}"), 400)
	expect(t, f.get(t, "/models", 200), "data.0.id", `"org/smol"`)
	expect(t, f.get(t, "/v1/health", 200), "status", `"ok"`)
	expect(t, f.get(t, "/lora-adapters", 200), "@this", "[]")
}

func TestK7RoutesForTextAndTokens(t *testing.T) {
	f := setup(t)
	expect(t, f.post("/chat/completions", history+","+tools), "choices.0.message.content", `"Hi there"`)
	expect(t, f.post("/apply-template", history+","+tools), "prompt", asJSON(f.prompt()))
	expect(t, f.post(chats+"/input_tokens", history+","+tools), "input_tokens", asJSON(len(f.last().request.Sequences[0].Prompt)))
	expect(t, f.post("/tokenize", `"content":"A<|im_end|>"`), "tokens", asJSON([]int{letterA, eos}))
	expect(t, f.post("/tokenize", `"content":"A<|im_end|>","parse_special":false,"with_pieces":true`), "tokens.#.piece", `["A","<","|","im","_","end","|",">"]`)
	expect(t, f.post("/tokenize", `"content":"🦙","with_pieces":true`), "tokens.#.piece|@flatten", "[240,159,166,153]")
	expect(t, f.post("/detokenize", `"tokens":[49]`), "content", `"A"`, "prompt", `"A"`)
	expectStatus(t, f.do(http.MethodPost, "/tokenize", "{"+hello+`,"chat_template":"a"}`), 400)
}

func TestK7CompletionHasLlamaServersShape(t *testing.T) {
	f := setup(t)
	expect(t, f.post(native, `"prompt":"a b","n_probs":1,"return_tokens":true,"temperature":0.5`),
		"content", `"Hi there"`, "tokens", asJSON(f.script), "stop", "true", "stop_type", `"eos"`, "prompt", `"a b"`, "truncated", "false",
		"tokens_predicted", "3", "tokens_evaluated", "2", "timings.cache_n", "1", "timings.prompt_n", "1", "generation_settings.temperature", "0.5",
		"completion_probabilities.0.token", `"Hi"`, "completion_probabilities.0.top_logprobs", `[{"id":49,"token":"A","bytes":[65],"logprob":-1}]`)
	if got := f.last().request.Sequences[0].MaxTokens; got != 1022 {
		t.Errorf("the default limit is %d tokens", got)
	}
	expect(t, f.post(native, `"prompt":"a","stop":[" th"],"n_predict":9999`), "content", `"Hi"`, "stop_type", `"word"`, "stopping_word", `" th"`, "tokens", "[]")
	expect(t, f.post(native, `"prompt":"a","n_predict":0`), "content", `""`, "stop_type", `"limit"`)
	expect(t, f.post(native, `"prompt":["a",[7]],"n_cmpl":2`), "#.index", "[0,1,2,3]")
	expect(t, f.post(native, `"prompt":"a","response_fields":["content","timings/predicted_n","no/such"]`), "@this", `{"content":"Hi there","timings/predicted_n":3}`)

	events := f.events(native, `"prompt":"a"`)
	expect(t, events[0], "stop", "false", "tokens", asJSON(f.script[:1]))
	expect(t, events[len(events)-1], "stop", "true", "content", `""`, "stop_type", `"eos"`, "tokens_predicted", "3")
	if got := joined(events, "content"); got != "Hi there" {
		t.Errorf("streamed %q", got)
	}
}

func TestK7InfillLaysOutTheGapAsTheModelWasTrained(t *testing.T) {
	f := setup(t, withInfill(t))
	f.say("x + 1<|file_sep|>more")
	expect(t, f.post("/infill", `"input_prefix":"def f(x):\n","prompt":"    return ","input_suffix":"\n","input_extra":[{"filename":"a.py","text":"A\n"},{"text":"B"}]`),
		"content", `"x + 1"`, "stop_type", `"eos"`, "truncated", "false")
	f.expectPrompt("<|repo_name|>myproject\n<|file_sep|>a.py\nA\n<|file_sep|>tmp\nB<|file_sep|>filename\n<|fim_prefix|>def f(x):\n    return <|fim_suffix|>\n<|fim_middle|>")

	// The spelling of a special token in source code is only text.
	expect(t, f.post(completions, `"prompt":"a<|fim_middle|>","suffix":"b"`), "choices.0.text", `"x + 1"`)
	if got := f.Tokenizer.Decode(f.last().request.Sequences[0].Prompt, true); got != "a<|fim_middle|>b" {
		t.Errorf("without its special tokens the prompt is %q", got)
	}
	f.expectPrompt("<|fim_prefix|>a<|fim_middle|><|fim_suffix|>b<|fim_middle|>")

	for path, members := range map[string]string{"/infill": generating["/infill"], completions: `"prompt":"a","suffix":"b"`} {
		if got := expectStatus(t, setup(t).do(http.MethodPost, path, "{"+members+"}"), 400).Raw; !strings.Contains(got, "trained to fill in the middle") {
			t.Errorf("a model that cannot fill in says %s", got)
		}
	}
}

func TestAnInfillThatIsTooLongKeepsWhatIsNearestToTheGap(t *testing.T) {
	f := setup(t, withInfill(t), func(cfg *api.Config) { cfg.MaxModelLen = 31 })
	long := func(word string) string { return asJSON(strings.Repeat(word, 100)) }
	expect(t, f.post("/infill", `"n_predict":8,"input_prefix":`+long(" a")+`,"input_suffix":`+long(" b")+`,"input_extra":[{"text":"c"}]`), "truncated", "true")
	f.expectPrompt("<|fim_prefix|>" + strings.Repeat(" a", 15) + "<|fim_suffix|>" + strings.Repeat(" b", 5) + "<|fim_middle|>")
	expect(t, f.post("/infill", `"n_predict":8,"input_prefix":"a","input_suffix":"","input_extra":[{"text":`+long(" c")+`},{"text":"d"}]`), "truncated", "true")
	f.expectPrompt("<|repo_name|>myproject\n<|file_sep|>tmp\nd<|file_sep|>filename\n<|fim_prefix|>a<|fim_suffix|><|fim_middle|>")
	expectStatus(t, f.do(http.MethodPost, completions, `{"prompt":"a","suffix":`+long(" b")+"}"), 400)
	f.expectNothingHeld()
}

func TestAnEditorsLimitsEndACompletionAtALine(t *testing.T) {
	f := setup(t)
	f.say("a\n    b\n      c\n  d\n")
	expect(t, f.post(native, `"prompt":"a","n_indent":4`), "content", `"a\n    b\n      c\n  "`, "stop_type", `"limit"`, "has_new_line", "true")
	if len(f.last().stopped) != 1 {
		t.Error("the engine was not told to stop")
	}
	synctest.Test(t, func(t *testing.T) {
		f.group = func() int {
			time.Sleep(time.Second)
			return 1
		}
		expect(t, f.post(native, `"prompt":"a","t_max_predict_ms":1500`), "content", `"a\n    b\n"`, "stop_type", `"limit"`)
	})
}

func TestK7TheTwoRequestsOfLlamaVim(t *testing.T) {
	const shared = `"id_slot":0,"input_extra":[{"text":"a\n","time":[1,2],"filename":"a.c"}],"stream":false,"cache_prompt":true,"t_max_prompt_ms":500,`
	f := setup(t, withInfill(t))
	expect(t, f.post("/infill", shared+`"input_prefix":"","input_suffix":"","prompt":"","n_predict":0,"temperature":0.0,"samplers":[],
		"t_max_predict_ms":1,"response_fields":[""]`), "@this", "{}")
	expect(t, f.post("/infill", shared+`"input_prefix":"b\n","input_suffix":"\n","prompt":"  c","n_predict":128,"stop":[],"n_indent":2,"top_k":40,"top_p":0.9,
		"samplers":["top_k","top_p","infill"],"t_max_predict_ms":250,"response_fields":["content","timings/predicted_n","truncated"]`),
		"@this", `{"content":"Hi there","timings/predicted_n":3,"truncated":false}`)
}
