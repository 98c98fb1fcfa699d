package openai

import (
	"strings"

	"github.com/lockstep/lockstep/coordinator/internal/api/decode"
	"github.com/lockstep/lockstep/coordinator/internal/api/generate"
	"github.com/lockstep/lockstep/coordinator/internal/api/httpx"
	"github.com/lockstep/lockstep/coordinator/internal/api/reply"
	"github.com/lockstep/lockstep/coordinator/internal/api/respond"
)

func (p *Protocol) decodeChat(d *decode.Decoder) (respond.Format, error) {
	body := d.Body
	decode.RefuseHere(body, "use /v1/completions", "echo")
	d.ReadMaxTokens(body.Get("max_completion_tokens").Or(body.Get("max_tokens")), generate.AsManyAsFit, 1)
	d.Request.Output.Logprobs = d.ReadProbs(body.Get("n_probs"))
	top := body.Get("top_logprobs")
	count := top.Int(max(0, d.Request.Output.Logprobs), 0, d.Model.MaxLogprobs)
	if body.Get("logprobs").Bool(false) {
		d.Request.Output.Logprobs = count
	} else if !top.IsEmpty() {
		top.Refuse("needs logprobs to be true")
	}
	d.SetConversation(decode.ReadMessages(body), decode.ReadTools(body), body.Get("response_format"))
	return &chatFormat{
		envelope:         newEnvelope(d, "chatcmpl-", "chat.completion.chunk"),
		sendsReasoning:   body.Get("include_reasoning").Bool(true),
		repeatsReasoning: p.repeatsReasoning || decode.ReadReasoningFormat(body) != "",
	}, nil
}

type chatMessage struct {
	Role      string     `json:"role"`
	Content   *string    `json:"content"`
	Reasoning string     `json:"reasoning,omitempty"`
	Repeated  string     `json:"reasoning_content,omitempty"`
	ToolCalls []toolCall `json:"tool_calls,omitempty"`
}

type toolCall struct {
	// Index is only in chunks.
	Index    *int   `json:"index,omitempty"`
	ID       string `json:"id,omitempty"`
	Type     string `json:"type,omitempty"`
	Function struct {
		Name      string `json:"name,omitempty"`
		Arguments string `json:"arguments"`
	} `json:"function"`
}

// chatDelta is a message in a chunk, which leaves out what it lacks.
type chatDelta struct {
	Role      string     `json:"role,omitempty"`
	Content   *string    `json:"content,omitempty"`
	Reasoning string     `json:"reasoning,omitempty"`
	Repeated  string     `json:"reasoning_content,omitempty"`
	ToolCalls []toolCall `json:"tool_calls,omitempty"`
}

type chatFormat struct {
	envelope
	sendsReasoning bool
	// repeatsReasoning sends it as reasoning_content too, which is where llama-server's clients look.
	repeatsReasoning bool
}

func (f *chatFormat) SendChunk(x *httpx.Exchange, c *generate.Choice) {
	if !c.HasBegun {
		f.sendRole(x, c)
	}
	delta := f.message(c)
	for i := range delta.ToolCalls {
		delta.ToolCalls[i].Index = new(c.Calls() - len(delta.ToolCalls) + i)
	}
	x.Event("", f.chunk(c, f.render(c, "delta", (*chatDelta)(delta))))
}

func (f *chatFormat) sendRole(x *httpx.Exchange, c *generate.Choice) {
	body := httpx.NewObject().With("index", c.Index).With("delta", &chatDelta{Role: "assistant", Content: new("")})
	chunk := f.chunk(c, body.With("logprobs", nil).With("finish_reason", nil).With("stop_reason", nil))
	if c.Index == 0 {
		chunk = f.withPrompt(chunk, c.Prompt)
	}
	x.Event("", chunk)
}

func (f *chatFormat) Whole(choices []generate.Choice) any {
	answer := f.wrapWhole("chat.completion", choices, func(c *generate.Choice) httpx.Object {
		message := f.message(c)
		message.Role = "assistant"
		return f.render(c, "message", message)
	})
	return f.withPrompt(answer, choices[0].Prompt)
}

func (f *chatFormat) render(c *generate.Choice, name string, message any) httpx.Object {
	body := httpx.NewObject().With("index", c.Index).With(name, message).With("logprobs", f.chatScores(c))
	return f.withOutcome(body, c)
}

// message holds a choice's unsent output. Its content is null only beside calls or reasoning.
func (f *chatFormat) message(c *generate.Choice) *chatMessage {
	m := &chatMessage{ToolCalls: toolCallsOf(c.Parts)}
	for i := range m.ToolCalls {
		if call := &m.ToolCalls[i]; call.Type != "" {
			call.ID = "call_" + f.identity.Part("call", c.Index, c.Calls()-len(m.ToolCalls)+i)
		}
	}
	if f.sendsReasoning {
		m.Reasoning = c.Text(reply.Reasoning)
	}
	if f.repeatsReasoning {
		m.Repeated = m.Reasoning
	}
	if content := c.Text(reply.Content); content != "" || m.ToolCalls == nil && m.Reasoning == "" {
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
			call := toolCall{Type: "function"}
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
