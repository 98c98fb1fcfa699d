package generate

import (
	"strings"

	"github.com/lockstep/lockstep/coordinator/internal/api/reply"
)

const space = " \t\r\n"

// beginning is how much of the reply a prompt has written.
type beginning struct {
	// isThinking says that it ends within the thinking, and hasThought that some of that is written.
	isThinking, hasThought bool
	// isPastThinking says that it has closed the thinking, or begun the answer.
	isPastThinking bool
	answer         string
}

// continued returns the assistant's message that the reply goes on with, or nil.
func (c *Conversation) continued() *Message {
	if !c.ContinuesFinalMessage || len(c.Messages) == 0 {
		return nil
	}
	if last := &c.Messages[len(c.Messages)-1]; last.Role == assistant && last.Calls == nil {
		return last
	}
	return nil
}

func beginningOf(c *Conversation, prompt string, think *reply.ThinkFormat) beginning {
	end := strings.TrimRight(prompt, space)
	b := beginning{isThinking: strings.HasSuffix(end, think.Open)}
	b.isPastThinking = think != reply.Channels && strings.HasSuffix(end, think.Close)
	last := c.continued()
	if last == nil || b.isThinking {
		return b
	}
	answer := strings.TrimLeft(last.Content, space)
	if thought, hasTag := strings.CutPrefix(answer, think.Open); hasTag {
		var isClosed bool
		if _, answer, isClosed = strings.Cut(thought, think.Close); !isClosed {
			return beginning{isThinking: true, hasThought: true}
		}
	} else if thought := strings.TrimRight(last.Reasoning, space); answer == "" && thought != "" && strings.HasSuffix(end, thought) {
		return beginning{isThinking: true, hasThought: true}
	}
	b.answer = strings.TrimLeft(answer, space)
	if !strings.HasSuffix(prompt, b.answer) {
		// The template trims messages.
		b.answer = strings.TrimRight(b.answer, space)
	}
	b.isPastThinking = b.isPastThinking || b.answer != ""
	return b
}

// writesItself reports whether a continued message is added to the prompt after the template has run. Templates take
// the last message for a finished one, so they close its thinking or leave it out.
func (d *dialect) writesItself(last *Message) bool {
	hasThinking := last.Reasoning != "" || strings.HasPrefix(strings.TrimLeft(last.Content, space), d.think.Open)
	return hasThinking && (d.thinks || last.Content == "")
}

func writeBeginning(m *Message, think *reply.ThinkFormat) string {
	switch {
	case m.Reasoning == "":
		return m.Content
	case m.Content == "":
		return think.Opening + m.Reasoning
	}
	text := think.Opening + strings.Trim(m.Reasoning, "\n") + think.Closing
	if think == reply.Channels {
		text += finalHeader
	}
	return text + m.Content
}

// withoutEmptyThinking takes away thinking that a template has opened at a prompt's end, closed or not.
func withoutEmptyThinking(prompt string, think *reply.ThinkFormat) string {
	end := strings.TrimSuffix(strings.TrimRight(prompt, space), think.Close)
	if before, ok := strings.CutSuffix(strings.TrimRight(end, space), think.Open); ok {
		return before
	}
	return prompt
}

// skipThinking closes thinking that a template has opened. Harmony's opens none, but its models always begin with some.
func skipThinking(prompt string, think *reply.ThinkFormat) string {
	switch {
	case strings.HasSuffix(strings.TrimRight(prompt, space), think.Open):
		return prompt + think.Closing
	case think == reply.Channels && strings.HasSuffix(prompt, reply.HarmonyStart):
		return prompt + think.Opening + think.Closing
	}
	return prompt
}
