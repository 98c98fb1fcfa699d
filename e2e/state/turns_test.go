package state

import (
	"bytes"
	"encoding/json"
	"flag"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/lockstep/lockstep/e2e/internal/rig"
	"github.com/lockstep/lockstep/internal/arch"
	"github.com/lockstep/lockstep/internal/modeltest"
)

var (
	template      = flag.String("template", "testdata/thinking.jinja", "the chat template of the recorded workloads")
	conversations = flag.Int("conversations", 1, "how many conversations of each workload are replayed")
	mostTurns     = flag.Int("turns", 6, "how many turns of each")
)

type message = map[string]any

// conversation is replayed a turn at a time.
type conversation struct {
	// turns has the body of each request.
	turns []rig.Request
	// previous is the last prompt.
	previous []int
}

// readWorkload joins so many of the recorded conversations into each of its own, since a recorded chat has one turn.
func readWorkload(t *testing.T, name string, joined int) (all []*conversation) {
	data, err := os.ReadFile(modeltest.Shared(t, "data/workloads/"+name+".jsonl"))
	check(t, err)
	var messages []message
	count := 0
	for line := range bytes.Lines(data) {
		var recorded struct{ Messages []message }
		check(t, json.Unmarshal(line, &recorded))
		messages = append(messages, recorded.Messages...)
		if count++; count%joined == 0 && len(all) < *conversations {
			all = append(all, newConversation(fmt.Sprint(name, count), messages))
			messages = nil
		}
	}
	return all
}

// newConversation adds thinking to each answer, and makes tool calls of those that the recording spells out.
func newConversation(salt string, messages []message) *conversation {
	var tools []message
	var ends []int
	for i, m := range messages {
		if m["role"] == "tool" {
			m["tool_call_id"] = fmt.Sprint("call", i-1)
		}
		if m["role"] != "assistant" {
			continue
		}
		ends = append(ends, i)
		m["reasoning_content"] = strings.Repeat(fmt.Sprintf("Let me think about step %d. ", i), 3+i%7)
		text := m["content"].(string)
		lastLine := strings.LastIndexByte(text, '\n') + 1
		var call struct {
			Name      string
			Arguments json.RawMessage
		}
		if json.Unmarshal([]byte(text[lastLine:]), &call) == nil && call.Name != "" {
			m["content"] = text[:lastLine]
			m["tool_calls"] = []message{{"id": fmt.Sprint("call", i), "type": "function", "function": message{"name": call.Name, "arguments": string(call.Arguments)}}}
			if !slices.ContainsFunc(tools, func(tool message) bool { return tool["function"].(message)["name"] == call.Name }) {
				tools = append(tools, message{"type": "function", "function": message{"name": call.Name, "parameters": message{"type": "object"}}})
			}
		}
	}
	c := &conversation{}
	for _, end := range ends[:min(len(ends), *mostTurns)] {
		c.turns = append(c.turns, rig.Request{"messages": messages[:end], "tools": tools, "cache_salt": salt, "max_tokens": 4})
	}
	return c
}

// tally counts tokens over the turns after the first.
type tally struct{ turns, prompt, beyond, worst int }

// send makes a turn, and counts the tokens that it computed although the prompt before had them too.
func (c *conversation) send(t *testing.T, s *rig.Server, turn int, total *tally) {
	body := c.turns[turn]
	prompt, err := post(s, "/tokenize", rig.Request{"messages": body["messages"], "tools": body["tools"]})
	check(t, err)
	answer, err := post(s, "/v1/chat/completions", body)
	if check(t, err); answer.Usage.Prompt != len(prompt.Tokens) {
		t.Fatalf("the prompt has %d tokens, and /tokenize gave %d", answer.Usage.Prompt, len(prompt.Tokens))
	}
	shared := 0
	for shared < min(len(c.previous), len(prompt.Tokens)) && c.previous[shared] == prompt.Tokens[shared] {
		shared++
	}
	c.previous = prompt.Tokens
	beyond := max(0, shared-answer.Usage.Details.Cached)
	if beyond > 2*arch.PageTokens {
		t.Errorf("turn %d of %s shares %d tokens with the one before, and %d were cached", turn, body["cache_salt"], shared, answer.Usage.Details.Cached)
	}
	if turn > 0 {
		*total = tally{total.turns + 1, total.prompt + len(prompt.Tokens), total.beyond + beyond, max(total.worst, beyond)}
	}
}

func TestTurnRecomputesAtMostTwoPagesOfWhatItShares(t *testing.T) {
	model := modeltest.TinyConfig(t, modeltest.Shape{Hybrid: true, Hidden: 64, MLP: 512, Heads: 1, Vocab: 49152, Context: 1 << 16})
	flags := "--load-format dummy -q q8_0 --tokenizer " + modeltest.SmolLM(t) + " --chat-template " + *template
	read := func(t *testing.T) []*conversation {
		return slices.Concat(readWorkload(t, "agent_taubench", 1), readWorkload(t, "agent_swe", 1), readWorkload(t, "chat_arena_hard", 4))
	}
	t.Run("in memory", func(t *testing.T) {
		var total tally
		s := rig.Serve(t, model, flags)
		for group := range slices.Chunk(read(t), 16) {
			for turn := range *mostTurns {
				sendTurn(t, s, group, turn, &total)
			}
		}
		t.Logf("%+v", total)
	})
	t.Run("with a restart before each turn", func(t *testing.T) {
		var total tally
		all, store := read(t), " --kv-store file://"+t.TempDir()
		for turn := 0; slices.ContainsFunc(all, func(c *conversation) bool { return turn < len(c.turns) }); turn++ {
			s := rig.Serve(t, model, flags+store)
			sendTurn(t, s, all, turn, &total)
			s.Stop()
		}
		t.Logf("%+v", total)
	})
}

func sendTurn(t *testing.T, s *rig.Server, all []*conversation, turn int, total *tally) {
	for _, c := range all {
		if turn < len(c.turns) {
			c.send(t, s, turn, total)
		}
	}
}
