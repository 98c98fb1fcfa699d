package spec

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"hash/crc32"
	"math"
	"os"
	"slices"
	"strconv"
	"testing"

	"github.com/lockstep/lockstep/internal/modeltest"
	"github.com/lockstep/lockstep/internal/text/tokenizer"
)

// baseline is what tools/suffix_replay.py measured of Arctic's suffix cache.
type baseline struct {
	Workload, Limits string
	Apart            bool
	Depth, Tokens    int
	Factor, Offset   float64
	MinProb          float64 `json:"min_prob"`
	Checksum         uint32
	ResponseTokens   int `json:"response_tokens"`
	Steps, Drafted   int
}

func readBaselines(t testing.TB) (baselines []baseline) {
	data, err := os.ReadFile("testdata/arctic.json")
	if err == nil {
		err = json.Unmarshal(data, &baselines)
	}
	if err != nil {
		t.Fatal(err)
	}
	return baselines
}

type turn struct {
	conversation     int
	prompt, response []int32
}

var workloads = map[string][]turn{}

// readTurns tokenizes a workload as tools/suffix_replay.py does.
func readTurns(t testing.TB, workload string) []turn {
	if turns, ok := workloads[workload]; ok {
		return turns
	}
	data, err := os.ReadFile(modeltest.Shared(t, "data/workloads/"+workload+".jsonl"))
	if err != nil {
		t.Fatal(err)
	}
	tok, err := tokenizer.Load(modeltest.SmolLM(t))
	if err != nil {
		t.Fatal(err)
	}
	var turns []turn
	for i, line := range slices.Collect(bytes.Lines(data)) {
		var conversation struct {
			Messages []struct{ Role, Content string }
		}
		if err := json.Unmarshal(line, &conversation); err != nil {
			t.Fatal(err)
		}
		var history []int32
		for _, m := range conversation.Messages {
			history = append(history, tok.Encode("\n<|im_start|>"+m.Role+"\n", false)...)
			content := tok.Encode(m.Content+"<|im_end|>", false)
			if m.Role == "assistant" {
				turns = append(turns, turn{i, history, content})
			}
			history = append(history, content...)
		}
	}
	workloads[workload] = turns
	return turns
}

func checksum(turns []turn) (sum uint32) {
	for _, turn := range turns {
		data, _ := binary.Append(nil, binary.LittleEndian, slices.Concat(turn.prompt, turn.response))
		sum = crc32.Update(sum, crc32.IEEETable, data)
	}
	return sum
}

// advance drafts once and appends what a model that writes rest would. It returns how many tokens that is.
func advance(q *Sequence, rest []int32, limit int, minProb float32) (n int, probs []float32) {
	draft, probs := q.Draft(limit, minProb)
	for n < min(len(draft), len(rest)-1) && draft[n] == rest[n] {
		n++
	}
	q.Append(rest[:n+1]...)
	return n + 1, probs
}

type replayTally struct {
	steps, drafted    int
	expected, correct float64
}

func replay(t testing.TB, b baseline) (sum replayTally) {
	s := mustSuffix(t, Config{MaxDepth: b.Depth, MaxSpecFactor: b.Factor, MaxSpecOffset: b.Offset, MinTokenProb: b.MinProb})
	for _, turn := range readTurns(t, b.Workload) {
		salt := ""
		if b.Apart {
			salt = strconv.Itoa(turn.conversation)
		}
		q := s.Start(salt, turn.prompt)
		for rest := turn.response; len(rest) > 0; sum.steps++ {
			n, probs := advance(q, rest, b.Tokens, 0)
			rest = rest[n:]
			sum.drafted += len(probs)
			sum.correct += float64(n - 1)
			before := float32(1)
			for _, p := range probs[:min(n, len(probs))] { // up to the first wrong token
				sum.expected += float64(p / before)
				before = p
			}
		}
		q.Finish()
	}
	return sum
}

func TestReplayTakesNoMoreStepsThanArctic(t *testing.T) {
	for _, b := range readBaselines(t) {
		t.Run(b.Workload+"/"+b.Limits, func(t *testing.T) {
			if sum := checksum(readTurns(t, b.Workload)); sum != b.Checksum {
				t.Fatalf("the tokens have checksum %d, but Arctic's had %d", sum, b.Checksum)
			}
			got := replay(t, b)
			t.Logf("tokens a step %.3f (Arctic %.3f); drafted a step %.2f (%.2f); accepted/estimated %.2f",
				float64(b.ResponseTokens)/float64(got.steps), float64(b.ResponseTokens)/float64(b.Steps),
				float64(got.drafted)/float64(got.steps), float64(b.Drafted)/float64(b.Steps), got.correct/got.expected)
			if got.steps > b.Steps {
				t.Errorf("took %d steps, and Arctic %d", got.steps, b.Steps)
			}
			if math.Abs(math.Log(got.correct/got.expected)) > math.Log(1.25) {
				t.Errorf("%.0f tokens were accepted, but the probabilities add up to %.0f", got.correct, got.expected)
			}
		})
	}
}

func mustSuffix(t testing.TB, cfg Config) *Suffix {
	t.Helper()
	s, err := NewSuffix(cfg)
	if err != nil {
		t.Fatal(err)
	}
	return s
}
