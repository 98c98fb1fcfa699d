package generate

import (
	"cmp"
	"encoding/json"
	"slices"
	"strconv"
	"strings"
)

// These functions change a conversation's calls and results for a template that would refuse them, or drop some of
// their text. They may change the slice that they are given, and its calls.

func eachCall(messages []Message, change func(*Call)) []Message {
	for _, m := range messages {
		for i := range m.Calls {
			change(&m.Calls[i])
		}
	}
	return messages
}

func (c *Call) hasObject() bool { return !strings.HasPrefix(string(c.Function.Arguments), `"`) }

// wrapBrokenArguments puts arguments that are not JSON into an object, or one bad call would end a conversation.
func wrapBrokenArguments(messages []Message) []Message {
	return eachCall(messages, func(call *Call) {
		if !call.hasObject() {
			call.Function.Arguments = json.RawMessage(`{"arguments":` + string(call.Function.Arguments) + "}")
		}
	})
}

func quoteArguments(messages []Message) []Message {
	return eachCall(messages, func(call *Call) {
		if call.hasObject() {
			call.Function.Arguments = json.RawMessage(quote(string(appendSpaced(nil, string(call.Function.Arguments)))))
		}
	})
}

// shortenIDs makes each id nine letters and digits, as Mistral's are. Like vLLM, it keeps an id's end.
// Calls and results that have none are numbered in their order.
func shortenIDs(messages []Message) []Message {
	calls, results := 0, 0
	for i := range messages {
		m := &messages[i]
		for j := range m.Calls {
			calls++
			m.Calls[j].ID = shortID(cmp.Or(m.Calls[j].ID, strconv.Itoa(calls)))
		}
		if m.Role == tool {
			results++
			m.ToolCallID = shortID(cmp.Or(m.ToolCallID, strconv.Itoa(results)))
		}
	}
	return messages
}

func shortID(id string) string {
	const length = 9
	id = strings.Repeat("0", length) + strings.Map(func(r rune) rune {
		if 'a' <= r && r <= 'z' || 'A' <= r && r <= 'Z' || '0' <= r && r <= '9' {
			return r
		}
		return -1
	}, id)
	return id[len(id)-length:]
}

// nameResults gives a result the name of the function that its call had.
func nameResults(messages []Message) []Message {
	names := map[string]string{}
	latest := ""
	for i, m := range messages {
		for _, call := range m.Calls {
			latest = call.Function.Name
			names[call.ID] = latest
		}
		if m.Role == tool {
			messages[i].Name = cmp.Or(m.Name, names[m.ToolCallID], latest)
		}
	}
	return messages
}

// joinTextToThought is for Harmony's template, which takes either before a call, but not both.
func joinTextToThought(messages []Message) []Message {
	for i, m := range messages {
		if m.Calls != nil && m.Reasoning != "" {
			messages[i].Reasoning = paragraphs(m.Reasoning, m.Content)
			messages[i].Content = ""
		}
	}
	return messages
}

func separateTextFromCalls(messages []Message) (turns []Message) {
	for _, m := range messages {
		if m.Calls != nil && m.Content != "" {
			turns = append(turns, Message{Role: m.Role, Content: m.Content})
			m.Content = ""
		}
		turns = append(turns, m)
	}
	return turns
}

// moveTextToAnswer is for Mistral's templates that write no text beside calls, and take only one other message of the
// assistant's in a turn. The text goes before the turn's answer, or before its calls if it has no answer yet.
func moveTextToAnswer(messages []Message) []Message {
	var texts []string
	firstCall := 0
	for i := range messages {
		switch m := &messages[i]; {
		case m.Calls != nil && m.Content != "":
			if texts == nil {
				firstCall = i
			}
			texts = append(texts, m.Content)
			m.Content = ""
		case m.Role == assistant && m.Calls == nil && texts != nil:
			m.Content = paragraphs(append(texts, m.Content)...)
			texts = nil
		}
	}
	if texts == nil {
		return messages
	}
	return slices.Insert(messages, firstCall, Message{Role: assistant, Content: paragraphs(texts...)})
}

// splitCalls gives each call a message of its own. The first keeps the text.
func splitCalls(messages []Message) (turns []Message) {
	for _, m := range messages {
		for len(m.Calls) > 1 {
			rest := m.Calls[1:]
			m.Calls = m.Calls[:1]
			turns = append(turns, m)
			m = Message{Role: m.Role, Calls: rest}
		}
		turns = append(turns, m)
	}
	return turns
}

// pairCallsWithResults is splitCalls, with each result right after its call.
func pairCallsWithResults(messages []Message) (turns []Message) {
	for len(messages) > 0 {
		count := 1
		for messages[0].Calls != nil && count < len(messages) && messages[count].Role == tool {
			count++
		}
		results := messages[1:count]
		for _, call := range splitCalls(messages[:1]) {
			turns = append(turns, call)
			if len(results) > 0 {
				// A result with an unknown id is taken to be in its place.
				at := max(0, slices.IndexFunc(results, func(m Message) bool { return m.ToolCallID == call.Calls[0].ID }))
				turns = append(turns, results[at])
				copy(results[1:], results[:at])
				results = results[1:]
			}
		}
		turns = append(turns, results...)
		messages = messages[count:]
	}
	return turns
}
