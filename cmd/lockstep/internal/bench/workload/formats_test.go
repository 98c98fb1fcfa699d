package workload

import (
	"encoding/json"
	"fmt"
	"math"
	"math/rand/v2"
	"strings"
	"testing"
	"time"
)

// sent shows all that each request would say, and the file's notes.
func sent(file *File) string {
	var requests []string
	for i := range file.Len() {
		var turns []string
		for _, turn := range file.Conversation(0, i).Turns {
			text := turn.Text
			for _, raw := range turn.Messages {
				var message struct{ Role, Content string }
				_ = json.Unmarshal(raw, &message)
				text += fmt.Sprintf("<%s %s>", message.Role, message.Content)
			}
			for _, span := range turn.Spans {
				text += fmt.Sprintf("[%d]", span.Tokens)
			}
			fields, _ := json.Marshal(turn.Fields)
			for _, part := range []string{fmt.Sprint(turn.IDs), fmt.Sprint("out ", turn.MaxTokens), fmt.Sprint("at ", turn.At), fmt.Sprint("after ", turn.Delay), string(fields)} {
				if !strings.Contains("[] out 0 at 0s after 0s null", part) {
					text += " " + part
				}
			}
			turns = append(turns, text)
		}
		requests = append(requests, strings.Join(turns, ", then "))
	}
	return strings.Join(append(requests, file.Notes...), "; ")
}

func TestL1AllThatARecordSaysIsSentOrTheFileIsRefused(t *testing.T) {
	const user = `{"role":"user","content":"a"}`
	for name, c := range map[string]struct{ file, want string }{
		"vLLM's custom.jsonl": {`{"prompt":"a","output_tokens":7}{"prompt":"b","output_tokens":900}`, "a out 7; b out 900"},
		"other limits.jsonl":  {`{"prompt":"a","max_new_tokens":"7"}{"prompt":"b","max_completion_tokens":8,"output_len":9}`, "a out 7; b out 8; these keys of other limits.jsonl are not sent: output_len"},
		"fields.jsonl":        {`{"id":1,"prompt":"a","temperature":0,"stop":["x"],"extra":{"mirostat":2,"max_tokens":3}}`, `a out 3 {"mirostat":2,"stop":["x"],"temperature":0}`},
		"ids.jsonl":           {`{"prompt":[1,2]}{"prompt_token_ids":[3]}`, " [1 2];  [3]"},
		"labels.jsonl":        {`{"prompt":"a","prompt_id":1,"topic":"b","n":1}`, "a; these keys of labels.jsonl are not sent: topic"},
		"a batch.jsonl":       {`{"custom_id":"r","url":"/v1","body":{"messages":[` + user + `,` + user + `],"max_tokens":2,"top_a":1}}`, `<user a><user a> out 2 {"top_a":1}`},
		"Alpaca.json":         {`[{"instruction":"a","input":"b"}]`, "a\n\nb"},
		"MT-Bench.jsonl":      {`{"question_id":1,"turns":["a","b"]}`, "<user a>, then <user b>"},

		"aiperf's single_turn.jsonl": {`{"text":"a","timestamp":1000,"output_length":2}{"texts":["b"],"timestamp":1500}`, "a out 2; b at 500ms"},
		"aiperf's multi_turn.jsonl":  {`{"session_id":"s","turns":[{"text":"a"},{"text":"b","delay":20,"output_length":2}]}`, "<user a>, then <user b> out 2 after 20ms"},
		"aiperf's sessions.jsonl":    {`{"session_id":1,"text":"a"}{"text":"c"}{"session_id":1,"text":"b"}`, "<user a>, then <user b>; c"},
		"guidellm.csv":               {"system_prompt;question;output_tokens_count\r\ns;\"1;2\";5\r\n;;\r\n", "<system s><user 1;2> out 5"},
		"lengths.csv":                {"prompt_tokens_count,output_tokens_count\n4,5\n", "[4] out 5"},
		"lines.txt":                  {"a\r\n\r\n12\r\n", "a; 12"},
		"BurstGPT.csv":               {"Timestamp,Request tokens,Response tokens,Total tokens,Log Type\n5,4,1,5,API\n7,3,2,5,API\n", "[4] out 1; [3] out 2 at 2s"},
		"Azure.csv":                  {"TIMESTAMP,ContextTokens,GeneratedTokens\n2023-11-16 18:15:46.6805900,4,1\n2023-11-16 18:15:47.1805900,3,2\n", "[4] out 1; [3] out 2 at 500ms"},

		"an image.jsonl":         {`{"text":"a","image":"a.png"}`, `line 1: "image" cannot be sent`},
		"an unknown limit.jsonl": {`{"prompt":"a"}` + "\n" + `{"prompt":"a","answerLength":7}`, `line 2: "answer_length" cannot be sent`},
		"choices.jsonl":          {`{"prompt":"a","extra":{"n":4}}`, `line 1: "n" cannot be sent`},
		"in a turn.jsonl":        {`{"turns":[{"text":"a","audio":"a.wav"}]}`, `line 1: turn 1: "audio" cannot be sent`},
		"a decimal comma.csv":    {"prompt;temperature\na;0,5\n", `line 2: "temperature" is "0,5"`},
		"a thousand.csv":         {"prompt;max_tokens\na;1.000\n", "line 2: a length of 1.000"},
		"an old Mac's.csv":       {"CONTEXTTOKENS,Top P\r4,\"0.5\"\r", `[4] {"top_p":0.5}`},
		"no columns.csv":         {"a,5\nb,6\n", "line 1 names no column"},
		"a loose comma.csv":      {"prompt,max_tokens\na, b,5\n", "line 2 has 3 cells"},
	} {
		file, err := parse(name, []byte(c.file), Options{})
		if err != nil && !strings.HasPrefix(err.Error(), c.want) {
			t.Errorf("%s: got %q, want %q", name, err, c.want)
		} else if err == nil && sent(file) != c.want {
			t.Errorf("%s: got %q, want %q", name, sent(file), c.want)
		}
	}
	if file, err := parse("", []byte(`{"text":"a","Image":"a.png"}`), Options{IgnoredKeys: []string{"image"}}); err != nil || sent(file) != "a" {
		t.Errorf("an ignored key gave %v", err)
	}
}

func TestL2ATraceHasBlocksOfAnySize(t *testing.T) {
	const second = `{"timestamp":%v,"input_length":40,"hash_ids":[%s]%s}`
	for name, c := range map[string]struct {
		time       any
		ids, more  string
		options    Options
		wantPrefix string
	}{
		"blocks of 16":            {2, "1,2,3", "", Options{}, "[16]; [16][16][8] at 2ms"},
		"only whole blocks":       {2, "1,2", "", Options{BlockSize: 16}, "[16]; [16][16][8] at 2ms"},
		"a size that is given":    {2, `1,"x"`, "", Options{BlockSize: 25, TimeUnit: time.Second}, "[16]; [25][15] at 2s"},
		"vLLM's seconds":          {0.5, "1,2,3", "", Options{}, "[16]; [16][16][8] at 500ms; the timestamps are read as seconds"},
		"Bailian's seconds":       {2, "1,2,3", `,"chat_id":1,"parent_chat_id":-1,"turn":1`, Options{}, "[16]; [16][16][8] at 2s"},
		"Mooncake's milliseconds": {0.5, "1", "", Options{}, "[16]; [40] at 500µs; the timestamps are read as milliseconds"},
	} {
		text := `{"timestamp":0,"input_length":16,"hash_ids":[1]}` + fmt.Sprintf(second, c.time, c.ids, c.more)
		file, err := parse("trace", []byte(text), c.options)
		if err != nil {
			t.Fatalf("%s: %v", name, err)
		}
		a, b := file.Conversation(7, 0).Turns[0].Spans[0], file.Conversation(7, 1).Turns[0].Spans[0]
		if !strings.HasPrefix(sent(file), c.wantPrefix) || a.Seed != b.Seed || a.Serial != b.Serial {
			t.Errorf("%s: got %q, with the first blocks %v and %v", name, sent(file), a, b)
		}
	}
}

func TestLengthsHaveTheirDistribution(t *testing.T) {
	const draws = 50000
	for text, want := range map[string][2]float64{
		"7": {7, 0}, "100-299": {199.5, 57.7}, "normal:500,50": {500, 50}, "lognormal:500,250": {500, 250}, "exponential:200": {200, 200},
		"normal:500,50,600,600": {600, 0},
	} {
		length, err := ParseLength(text)
		if err != nil {
			t.Fatal(err)
		}
		random := rand.New(rand.NewPCG(1, 2))
		var sum, squares float64
		for range draws {
			n := float64(length.Draw(random))
			sum, squares = sum+n, squares+n*n
		}
		mean := sum / draws
		if stddev := math.Sqrt(squares/draws - mean*mean); math.Abs(mean-want[0]) > 0.02*want[0] || math.Abs(stddev-want[1]) > 0.03*want[1] {
			t.Errorf("%s: mean %g and deviation %g, want %v", text, mean, stddev, want)
		}
	}
	for _, text := range []string{"", "0", "-5", "9-5", "1e9", "normal:5", "normal:NaN,1", "zipf:1,2", "exponential:5,9,1"} {
		if _, err := ParseLength(text); err == nil {
			t.Errorf("%q was taken", text)
		}
	}
}

func TestAMixKeepsItsPairsAndWeights(t *testing.T) {
	mix, err := ParseMix("10,1:25; 20|0,2:75")
	if err != nil {
		t.Fatal(err)
	}
	counts, prefixes := map[[2]int]int{}, map[Span]bool{}
	for i := range 4000 {
		turn := Synthetic{Mix: mix, Prefix: 4, Prefixes: 3}.Conversation(1, i).Turns[0]
		counts[[2]int{turn.Spans[0].Tokens + turn.Spans[1].Tokens, turn.MaxTokens}]++
		prefixes[turn.Spans[0]] = true
	}
	if short := counts[[2]int{10, 1}]; short < 900 || short > 1100 || short+counts[[2]int{20, 2}] != 4000 || len(prefixes) != 3 {
		t.Errorf("got %v and %d prefixes", counts, len(prefixes))
	}
}
