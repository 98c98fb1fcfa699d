package workload

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/lockstep/lockstep/cmd/lockstep/internal/client"
)

// Dataset is prompts or conversations of real text, in the order of their file.
type Dataset struct {
	MaxTurns int // of each conversation; zero is all

	name          string
	conversations []Conversation
	hasMessages   bool
	skipped       int
}

func newDataset(name string, records []record) (*Dataset, error) {
	d := &Dataset{name: name}
	for _, r := range records {
		turns, err := r.turns()
		if err != nil {
			return nil, fmt.Errorf("line %d: %w", r.line, err)
		}
		if len(turns) == 0 {
			d.skipped++
			continue
		}
		for i := range turns {
			turns[i].MaxTokens = r.outputLimit()
		}
		d.hasMessages = d.hasMessages || turns[0].Messages != nil
		d.conversations = append(d.conversations, Conversation{Turns: turns})
	}
	if len(d.conversations) == 0 {
		return nil, errors.New("no conversation has a message from a human")
	}
	return d, nil
}

func (r *record) turns() ([]Turn, error) {
	switch {
	case r.Messages != nil:
		turns, err := splitTurns(r.Messages)
		if err == nil && len(turns) == 0 {
			err = errors.New(`"messages" has nothing to answer; add a user message`)
		}
		return turns, err
	case r.Conversations != nil:
		return r.shareGPTTurns()
	case r.Prompt == nil:
		return nil, errors.New(`no "prompt", "messages" or "conversations" field`)
	case *r.Prompt == "":
		return nil, errors.New(`"prompt" is empty`)
	}
	return []Turn{{Text: *r.Prompt}}, nil
}

var shareGPTRoles = map[string]string{
	"system": "system", "human": "user", "user": "user", "observation": "tool", "tool": "tool",
	"gpt": "assistant", "chatgpt": "assistant", "bing": "assistant", "bard": "assistant",
	"assistant": "assistant", "function_call": "assistant",
}

// shareGPTTurns may return no turns: the public dumps are cut into pieces, some empty and some that open with an answer.
func (r *record) shareGPTTurns() ([]Turn, error) {
	var messages []json.RawMessage
	for i, message := range r.Conversations {
		role, ok := shareGPTRoles[strings.ToLower(message.From)]
		if !ok {
			return nil, fmt.Errorf(`message %d is "from" %q; use human, gpt or system`, i+1, message.From)
		}
		if role != "assistant" || len(messages) > 0 {
			messages = append(messages, client.Message(role, message.Value))
		}
	}
	return splitTurns(messages)
}

var roles = []string{"system", "developer", "user", "assistant", "tool"}

// splitTurns ends a turn wherever the model would speak: before an assistant message, between two user messages, and at the end.
func splitTurns(messages []json.RawMessage) ([]Turn, error) {
	var turns []Turn
	var pending []json.RawMessage
	asked, previous := false, ""
	endTurn := func() { turns, pending, asked = append(turns, Turn{Messages: pending}), nil, false }
	for i, raw := range messages {
		var message struct {
			Role    string
			Content any
		}
		if json.Unmarshal(raw, &message) != nil || message.Role == "" {
			return nil, fmt.Errorf(`message %d is not an object with a "role"`, i+1)
		}
		role := message.Role
		if !slices.Contains(roles, role) {
			return nil, fmt.Errorf("message %d has the role %q; use one of %s", i+1, role, strings.Join(roles, ", "))
		}
		if message.Content == nil && role != "assistant" { // which may have only tool calls
			return nil, fmt.Errorf(`message %d has no "content"`, i+1)
		}
		if asked && (role == "assistant" || role == "user" && previous == "user") {
			endTurn()
		}
		if role == "assistant" && len(turns) > 0 && pending == nil {
			last := &turns[len(turns)-1]
			last.Recorded = append(last.Recorded, raw)
		} else {
			pending = append(pending, raw)
			asked = asked || role == "user" || role == "tool"
		}
		previous = role
	}
	if asked {
		endTurn()
	}
	return turns, nil
}

// Conversation implements Workload. Past the end it starts over.
func (d *Dataset) Conversation(_ uint64, i int) Conversation {
	c := d.conversations[i%len(d.conversations)]
	if d.MaxTurns > 0 && len(c.Turns) > d.MaxTurns {
		c.Turns = c.Turns[:d.MaxTurns]
	}
	return c
}

// Len implements Workload.
func (d *Dataset) Len() int { return len(d.conversations) }

// HasMessages reports whether the dataset needs the chat endpoint.
func (d *Dataset) HasMessages() bool { return d.hasMessages }

func (d *Dataset) String() string {
	turns := 0
	for i := range d.conversations {
		turns += len(d.Conversation(0, i).Turns)
	}
	text := fmt.Sprintf("%s, %d prompts", d.name, turns)
	if turns > d.Len() {
		text += fmt.Sprintf(" in %d conversations", d.Len())
	}
	if d.skipped > 0 {
		text += fmt.Sprintf(" (%d with no question left out)", d.skipped)
	}
	return text
}
