package bench

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/lockstep/lockstep/cmd/lockstep/internal/bench/workload"
	"github.com/lockstep/lockstep/cmd/lockstep/internal/client"
)

// TakesMessages reports whether a route holds conversations.
func TakesMessages(route string) bool {
	return route != client.Completions && route != client.Embeddings
}

// content is what one request is to say, in no protocol's form.
type content struct {
	// prompt is text, token ids, or a []any of those. It is not used if there are messages.
	prompt    any
	messages  []json.RawMessage
	maxTokens int
	fields    map[string]any
}

func promptOf(turn workload.Turn, vocabulary workload.Vocabulary) any {
	switch {
	case turn.More != nil:
		batch := []any{vocabulary.Prompt(turn.Spans)}
		for _, spans := range turn.More {
			batch = append(batch, vocabulary.Prompt(spans))
		}
		return batch
	case turn.Spans != nil:
		return vocabulary.Prompt(turn.Spans)
	case turn.IDs != nil:
		return turn.IDs
	}
	return turn.Text
}

// composer writes requests for one model in the protocol of the route.
type composer struct {
	*Config
	model string
}

func (c composer) call(what content) client.Call {
	if text, isText := what.prompt.(string); isText && what.messages == nil && TakesMessages(c.Route) {
		what.messages = []json.RawMessage{client.Message("user", text)}
	}
	var body map[string]any
	switch c.Route {
	case client.Completions:
		body = map[string]any{"prompt": what.prompt, "max_tokens": what.maxTokens}
	case client.Chat:
		body = map[string]any{"messages": what.messages, "max_tokens": what.maxTokens}
	case client.Messages:
		body = messagesBody(what)
	case client.Responses:
		body = map[string]any{"input": what.messages, "max_output_tokens": what.maxTokens, "store": false}
	case client.Embeddings:
		body = map[string]any{"input": what.prompt}
	}
	body["model"] = c.model
	maps.Copy(body, c.Defaults)
	maps.Copy(body, what.fields)
	maps.Copy(body, c.Fields)
	return client.Call{Route: c.Route, Body: body, FirstWait: c.QueueTimeout, NextWait: c.StallTimeout, MaxEvents: 4*what.maxTokens + 64}
}

// plainMessage is a message that every protocol can hold.
type plainMessage struct {
	Role    string `json:"role"`
	Content string `json:"content"`
}

// messagesBody takes the system's messages out of the conversation, as Anthropic's protocol wants.
func messagesBody(what content) map[string]any {
	var system []string
	var messages []plainMessage
	for _, raw := range what.messages {
		var message plainMessage
		_ = json.Unmarshal(raw, &message) // CheckRoute has seen to that.
		if message.Role == "system" || message.Role == "developer" {
			system = append(system, message.Content)
		} else {
			messages = append(messages, message)
		}
	}
	body := map[string]any{"messages": messages, "max_tokens": what.maxTokens}
	if system != nil {
		body["system"] = strings.Join(system, "\n\n")
	}
	return body
}

// CheckRoute refuses a file that says more than the route's requests can hold.
func CheckRoute(file *workload.File, route string) error {
	switch {
	case file.HasMessages && !TakesMessages(route):
		return errors.New("the workload has messages, which need --endpoint chat, messages or responses")
	case file.HasIDs && TakesMessages(route):
		return errors.New("the workload has token ids, which need --endpoint completions or embeddings, and no messages beside them")
	case route != client.Messages && route != client.Responses:
		return nil
	}
	for i := range file.Len() {
		for _, turn := range file.Conversation(0, i).Turns {
			if slices.ContainsFunc(slices.Concat(turn.Messages, turn.Recorded), isNotPlain) {
				return fmt.Errorf("conversation %d has tool calls or parts in the form of chat completions, which need --endpoint chat", i+1)
			}
		}
	}
	return nil
}

func isNotPlain(raw json.RawMessage) bool {
	var message struct {
		plainMessage
		Calls []json.RawMessage `json:"tool_calls"`
	}
	return json.Unmarshal(raw, &message) != nil || message.Role == "tool" || len(message.Calls) > 0
}
