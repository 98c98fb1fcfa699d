package api

import (
	"strings"

	"github.com/lockstep/lockstep/coordinator/internal/api/reply"
	"github.com/lockstep/lockstep/internal/wire"
)

func (s *server) chatCompletions(x *exchange) error {
	j, err := s.readJob(x)
	if err != nil {
		return err
	}
	j.refuseHere("use /v1/completions", "echo")
	s.readMaxTokens(j, j.body.Get("max_completion_tokens").Or(j.body.Get("max_tokens")), unlimited, 1)
	top := j.body.Get("top_logprobs")
	if count := top.Int(0, 0, s.Defaults.maxLogprobs); j.body.Get("logprobs").Bool(false) {
		j.sequence.Logprobs = count
	} else if count > 0 {
		top.Refuse("needs logprobs to be true")
	}
	f := &chatFormat{
		envelope:  newEnvelope[chatChoice]("chatcmpl-"+x.id, "chat.completion.chunk", s.Names[0]),
		reasoning: j.body.Get("include_reasoning").Bool(true),
	}
	s.converse(x.req.Context(), j, readChat(j.body), j.body.Get("response_format"))
	sequences, err := s.plan(j, false)
	if err != nil {
		return err
	}
	for i := 1; i < len(sequences); i++ {
		sequences[i].PromptLogprobs = wire.NoLogprobs // the answer reports the prompt once
	}
	return s.generate(x, j, sequences, f)
}

type chatChoice struct {
	Index    int           `json:"index"`
	Message  *chatMessage  `json:"message,omitempty"`
	Delta    *chatDelta    `json:"delta,omitempty"`
	Logprobs *chatLogprobs `json:"logprobs"`
	outcome
}

type chatMessage struct {
	Role      string     `json:"role"`
	Content   *string    `json:"content"`
	Reasoning string     `json:"reasoning,omitempty"`
	ToolCalls []toolCall `json:"tool_calls,omitempty"`
}

type chatDelta struct {
	Role      string     `json:"role,omitempty"`
	Content   *string    `json:"content,omitempty"`
	Reasoning string     `json:"reasoning,omitempty"`
	ToolCalls []toolCall `json:"tool_calls,omitempty"`
}

type toolCall struct {
	Index    *int   `json:"index,omitempty"` // in deltas
	ID       string `json:"id,omitempty"`
	Type     string `json:"type,omitempty"`
	Function struct {
		Name      string `json:"name,omitempty"`
		Arguments string `json:"arguments"`
	} `json:"function"`
}

type chatFormat struct {
	envelope[chatChoice]
	reasoning bool // is sent
}

func (f *chatFormat) sendChunk(x *exchange, c *choice) {
	if !c.begun {
		if c.index == 0 {
			f.promptReport = c.promptReport()
		}
		f.sendChoice(x, c, chatChoice{Index: c.index, Delta: &chatDelta{Role: "assistant", Content: new("")}})
	}
	delta := f.message(c)
	for i := range delta.ToolCalls {
		delta.ToolCalls[i].Index = new(c.splitter.Calls() - len(delta.ToolCalls) + i)
	}
	f.sendChoice(x, c, chatChoice{Index: c.index, Delta: (*chatDelta)(delta), Logprobs: c.chatLogprobs(), outcome: c.outcome()})
}

func (f *chatFormat) whole(choices []choice) any {
	for i := range choices {
		c := &choices[i]
		message := f.message(c)
		message.Role = "assistant"
		f.Choices = append(f.Choices, chatChoice{Index: i, Message: message, Logprobs: c.chatLogprobs(), outcome: c.outcome()})
	}
	f.Object, f.Usage, f.promptReport = "chat.completion", usageOf(choices), choices[0].promptReport()
	return &f.envelope
}

// message holds a choice's unsent output. Its content is null only beside calls or reasoning.
func (f *chatFormat) message(c *choice) *chatMessage {
	m := &chatMessage{ToolCalls: toolCallsOf(c.parts)}
	if f.reasoning {
		m.Reasoning = c.text(reply.Reasoning)
	}
	if content := c.text(reply.Content); content != "" || m.ToolCalls == nil && m.Reasoning == "" {
		m.Content = &content
	}
	return m
}

// toolCallsOf gathers calls. Arguments that continue a call begun in an earlier chunk get an entry with no name.
func toolCallsOf(parts []reply.Part) (calls []toolCall) {
	var arguments strings.Builder
	for _, part := range parts {
		switch part.Kind {
		case reply.Call:
			call := toolCall{ID: "call_" + randomID(), Type: "function"}
			call.Function.Name = part.Text
			calls = append(calls, call)
			arguments.Reset()
		case reply.Arguments:
			if calls == nil {
				calls = []toolCall{{}}
			}
			arguments.WriteString(part.Text)
			calls[len(calls)-1].Function.Arguments = arguments.String()
		}
	}
	return calls
}
