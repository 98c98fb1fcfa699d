package api

import (
	"encoding/json"
	"time"

	"github.com/lockstep/lockstep/coordinator/internal/api/field"
	"github.com/lockstep/lockstep/coordinator/internal/api/httpx"
	"github.com/lockstep/lockstep/internal/wire"
)

// responses serves the Responses API without its stored state: a client sends the whole conversation each time.
func (s *server) responses(x *httpx.Exchange) error {
	j, err := s.readJob(x)
	if err != nil {
		return err
	}
	j.refuseForResponses()
	s.readMaxTokens(j, j.body.Get("max_output_tokens").Or(j.body.Get("max_tokens")), unlimited, 1)
	c := readInput(j.body)
	s.converse(j, c, j.body.Get("text").Object().Get("format"))
	f := &responseFormat{response: s.newResponse(x, j)}
	if err := s.plan(j, false); err != nil {
		return err
	}
	return s.generate(x, j, f)
}

func (j *job) refuseForResponses() {
	const useChat = "use /v1/chat/completions"
	j.refuseHere("nothing is stored, so send the whole conversation as input",
		"previous_response_id", "conversation", "prompt", "background", "context_management")
	j.refuseHere(useChat, "logprobs", "top_logprobs", "return_token_ids", "echo")
	j.refuseHere("use text.format", "response_format")
	if j.promptLogprobs != wire.NoLogprobs {
		j.body.Get("prompt_logprobs").Refuse("is not supported on this route; %s", useChat)
	}
	if j.n > 1 {
		j.refuseHere(useChat, "n")
	}
	j.body.Get("truncation").OneOf("disabled")
	j.body.Get("store").Bool(false)
	for _, item := range j.body.Get("include").List(maxContentParts) {
		// Clients that store nothing always ask for this. Reasoning comes back as plain text instead.
		item.OneOf("reasoning.encrypted_content")
	}
}

func readInput(body field.Object) *conversation {
	c := readConversation(body, body.Get("input"), body.Get("reasoning").Object().Get("effort"))
	if instructions := body.Get("instructions").Text(); instructions != "" {
		c.messages = append(c.messages, message{Role: "system", Content: instructions})
	}
	if c.source.IsString() {
		c.messages = append(c.messages, message{Role: "user", Content: c.source.Text()})
	} else {
		for _, item := range c.source.List(maxMessages) {
			c.addItem(item.Required().Object())
		}
	}
	c.tools = readTools(body)
	return c
}

func (c *conversation) addItem(item field.Object) {
	switch item.Get("type").OneOf("message", "function_call", "function_call_output", "reasoning") {
	case "function_call":
		turn := c.assistantTurn()
		turn.Calls = append(turn.Calls, readPastCall(item.Get("call_id"), item))
	case "function_call_output":
		output := readContent(item.Get("output").Required())
		c.messages = append(c.messages, message{Role: "tool", Content: output, ToolCallID: item.Get("call_id").Text()})
	case "reasoning":
		c.messages = append(c.messages, message{Role: "assistant", Reasoning: readContent(item.Get("content"))})
	default:
		m := readMessage(item)
		if last := c.last(); m.Role == "assistant" && last.Role == m.Role && last.Content == "" && m.Calls == nil {
			last.Content = m.Content
			return
		}
		c.messages = append(c.messages, m)
	}
}

func (c *conversation) last() *message {
	if len(c.messages) == 0 {
		return &message{}
	}
	return &c.messages[len(c.messages)-1]
}

// assistantTurn is the message that a call belongs to: reasoning, text and calls are separate items, but one turn.
func (c *conversation) assistantTurn() *message {
	if c.last().Role != "assistant" {
		c.messages = append(c.messages, message{Role: "assistant"})
	}
	return c.last()
}

func (s *server) newResponse(x *httpx.Exchange, j *job) response {
	repeat := func(name, fallback string) json.RawMessage {
		if v := j.body.Get(name); v.Present() {
			return json.RawMessage(v.Raw())
		}
		return json.RawMessage(fallback)
	}
	j.body.Get("metadata").Object()
	return response{
		ID: "resp_" + x.ID(), Object: "response", CreatedAt: time.Now().Unix(), Model: s.Names[0],
		Status: inProgress, Output: []*outputItem{},
		Temperature: j.sequence.Params.Temperature, TopP: j.sequence.Params.TopP,
		Instructions:      repeat("instructions", "null"),
		MaxOutputTokens:   repeat("max_output_tokens", "null"),
		Metadata:          repeat("metadata", "{}"),
		ParallelToolCalls: repeat("parallel_tool_calls", "true"),
		Text:              repeat("text", `{"format":{"type":"text"}}`),
		ToolChoice:        repeat("tool_choice", `"auto"`),
		Tools:             repeat("tools", "[]"),
	}
}
