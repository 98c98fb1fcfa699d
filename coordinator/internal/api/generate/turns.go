package generate

import (
	"slices"
	"strings"
)

// These functions change the turns of a conversation for a template that would refuse it, or drop some of its text.
// They may change the slice that they are given.

const paragraphBreak = "\n\n"

func isSystem(m Message) bool { return m.Role == system || m.Role == developer }

// paragraphs joins the texts that are not empty.
func paragraphs(texts ...string) string {
	return strings.Join(slices.DeleteFunc(texts, func(text string) bool { return text == "" }), paragraphBreak)
}

// merged is the last of some messages, with the texts of them all.
func merged(messages []Message) Message {
	var contents, thoughts []string
	for _, m := range messages {
		contents = append(contents, m.Content)
		thoughts = append(thoughts, m.Reasoning)
	}
	m := messages[len(messages)-1]
	m.Content = paragraphs(contents...)
	m.Reasoning = paragraphs(thoughts...)
	return m
}

// mergeSystems makes all system messages one, at the start, as vLLM does.
func mergeSystems(messages []Message) []Message {
	if !slices.ContainsFunc(messages[1:], isSystem) {
		return messages
	}
	all := merged(slices.DeleteFunc(slices.Clone(messages), func(m Message) bool { return !isSystem(m) }))
	all.Role = system
	return slices.Insert(slices.DeleteFunc(messages, isSystem), 0, all)
}

func ensureSystem(messages []Message, isNeeded bool) []Message {
	if isNeeded && messages[0].Role != system {
		return slices.Insert(messages, 0, Message{Role: system})
	}
	return messages
}

// foldSystem puts the system's text before the user's first.
func foldSystem(messages []Message) []Message {
	messages = mergeSystems(messages)
	switch {
	case !isSystem(messages[0]):
		return messages
	case len(messages) > 1 && messages[1].Role == user:
		return slices.Replace(messages, 0, 2, merged(messages[:2]))
	}
	messages[0].Role = user
	return messages
}

// foldSystemUnlessUserIsLast is for Mistral's templates that write the system's text only into a user's last message.
func foldSystemUnlessUserIsLast(messages []Message) []Message {
	if messages[len(messages)-1].Role == user {
		return messages
	}
	return foldSystem(messages)
}

// mergeTurns makes one of each run of the user's messages, or of the assistant's up to a call.
func mergeTurns(messages []Message) (turns []Message) {
	for len(messages) > 0 {
		role, count := messages[0].Role, 1
		for (role == user || role == assistant) && count < len(messages) && messages[count].Role == role && messages[count-1].Calls == nil {
			count++
		}
		turns = append(turns, merged(messages[:count]))
		messages = messages[count:]
	}
	return turns
}

// answerResults gives the assistant a blank turn between a result and the user's next message.
func answerResults(messages []Message) (turns []Message) {
	for i, m := range messages {
		if m.Role == user && i > 0 && messages[i-1].Role == tool {
			turns = append(turns, Message{Role: assistant, Content: " "})
		}
		turns = append(turns, m)
	}
	return turns
}

// openWithUser gives the user an empty turn before an assistant that speaks first.
func openWithUser(messages []Message) []Message {
	if first := slices.IndexFunc(messages, func(m Message) bool { return !isSystem(m) }); first >= 0 && messages[first].Role == assistant {
		return slices.Insert(messages, first, Message{Role: user})
	}
	return messages
}

// dropEmptyTurns leaves out the assistant's messages that have no text and no call.
func dropEmptyTurns(messages []Message, keepsLast bool) (turns []Message) {
	for i, m := range messages {
		if m.Role != assistant || m.Content != "" || m.Calls != nil || keepsLast && i == len(messages)-1 {
			turns = append(turns, m)
		}
	}
	return turns
}
