package workload

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/lockstep/lockstep/cmd/lockstep/internal/client"
)

type shareGPTMessage struct{ From, Value string }

var shareGPTRoles = map[string]string{
	"system": "system", "human": "user", "user": "user", "observation": "tool", "tool": "tool",
	"gpt": "assistant", "chatgpt": "assistant", "bing": "assistant", "bard": "assistant",
	"assistant": "assistant", "function_call": "assistant",
}

// shareGPTTurns may return no turns: the public dumps are cut into pieces, some empty and some that open with an answer.
func shareGPTTurns(conversation []shareGPTMessage) ([]Turn, error) {
	var messages []json.RawMessage
	for i, message := range conversation {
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
