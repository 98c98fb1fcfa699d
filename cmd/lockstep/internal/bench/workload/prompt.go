package workload

import (
	"encoding/json"
	"slices"
	"strings"

	"github.com/lockstep/lockstep/cmd/lockstep/internal/client"
)

// promptForm is what the rest of a record says about how its prompt is meant.
type promptForm struct {
	isOneRequest, isInSession bool
	ignored                   []string
}

// readPrompt returns nil if the record has no text, and no turns if it has text but no question.
func readPrompt(f *fields, form promptForm) []Turn {
	var messages []json.RawMessage
	var shared []shareGPTMessage
	var listed []json.RawMessage
	var turns []Turn
	var err error
	switch {
	case f.take(&messages, messagesKeys...):
		if turns, err = splitTurns(messages); err == nil && len(turns) == 0 {
			f.fail(`"messages" has nothing to answer; add a user message`)
		}
		if form.isOneRequest {
			turns = []Turn{{Messages: messages}}
		}
		if len(turns) > 0 {
			turns[0].Restarts = true
		}
	case f.take(&shared, "conversations"):
		turns, err = shareGPTTurns(shared)
	case f.take(&listed, "turns"):
		turns = listedTurns(f, listed, form.ignored)
	case f.first("prompt_token_ids") != "" || isListOfNumbers(f.unread["prompt"]):
		turns = []Turn{{}}
		if f.take(&turns[0].IDs, "prompt_token_ids", "prompt"); len(turns[0].IDs) == 0 {
			f.fail("the list of token ids is empty")
		}
		return turns
	case f.first(textKeys...) != "":
		// aiperf's "text" is a message, and the lines of one session are a conversation.
		isMessage := form.isInSession && f.first("prompt", "text_input") == ""
		if turns = []Turn{{Text: readText(f)}}; isMessage {
			turns[0].asMessage("user")
		}
	default:
		return nil
	}
	if err != nil {
		f.fail("%w", err)
	}
	var system string
	if f.take(&system, systemKeys...); system != "" && len(turns) > 0 {
		turns[0].asMessage("user")
		turns[0].Messages = slices.Insert(turns[0].Messages, 0, client.Message("system", system))
	}
	return append([]Turn{}, turns...)
}

func isListOfNumbers(value json.RawMessage) bool {
	return strings.HasPrefix(string(value), "[") && json.Unmarshal(value, new([]float64)) == nil
}

func (t *Turn) asMessage(role string) {
	if t.Messages == nil {
		t.Messages, t.Text = []json.RawMessage{client.Message(role, t.Text)}, ""
	}
}

// readText reads a prompt of plain text. An instruction comes with its input, as in Alpaca, and a question with its context.
func readText(f *fields) string {
	key := f.first(textKeys...)
	parts := make([]string, 1)
	if key == "texts" {
		f.take(&parts, key)
	} else {
		f.take(&parts[0], key)
	}
	for _, other := range []string{"input", "context"} {
		var part string
		if key != "prompt" && key != "text_input" && key != "text" && f.take(&part, other) && part != "" {
			parts = append(parts, part)
		}
	}
	text := strings.Join(parts, "\n\n")
	if text == "" {
		f.fail("%q is empty", key)
	}
	return text
}

// listedTurns reads the user's messages, which are strings in MT-Bench and objects in aiperf's multi_turn.
func listedTurns(outer *fields, listed []json.RawMessage, ignored []string) (turns []Turn) {
	if len(listed) == 0 {
		outer.fail(`"turns" is empty`)
	}
	for i, item := range listed {
		var values map[string]json.RawMessage
		if json.Unmarshal(item, &values) != nil {
			values = map[string]json.RawMessage{"text": item}
		}
		f := newFields(values, ignored)
		turn := readCommon(f)
		role := "user"
		if f.take(&role, "role"); role != "user" {
			f.fail(`the role %q is not the user's; write the conversation as "messages"`, role)
		}
		if f.first(textKeys...) == "" {
			f.fail(`no "text"`)
		}
		turn.Text = readText(f)
		turn.asMessage(role)
		// The record that holds the turn names what is not sent.
		for _, key := range f.leftOver() {
			outer.unread[key] = f.unread[key]
		}
		if f.err != nil {
			outer.fail("turn %d: %w", i+1, f.err)
		}
		turns = append(turns, turn)
	}
	return turns
}
