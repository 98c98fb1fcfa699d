package openai

import (
	"encoding/json"
	"time"

	"github.com/lockstep/lockstep/coordinator/internal/api/field"
	"github.com/lockstep/lockstep/coordinator/internal/api/generate"
	"github.com/lockstep/lockstep/coordinator/internal/api/httpx"
	"github.com/lockstep/lockstep/coordinator/internal/api/respond"
	"github.com/lockstep/lockstep/coordinator/internal/budget"
	"github.com/lockstep/lockstep/internal/wire"
)

func decodeResponse(d *decoder) (respond.Format, error) {
	body := d.body
	refuseForResponses(body, d.request)
	d.readMaxTokens(body.Get("max_output_tokens").Or(body.Get("max_tokens")), generate.AsManyAsFit, 1)
	d.setConversation(readInput(body), readTools(body), body.Get("text").Object().Get("format"))
	d.request.Output.IsRepeated = true
	body.Get("metadata").Object()
	f := &responseFormat{response: response{
		ID: "resp_" + d.id, Object: "response", CreatedAt: time.Now().Unix(), Model: d.config.Names[0],
		Status: inProgress, Output: []*outputItem{},
		Temperature: d.request.Params.Temperature, TopP: d.request.Params.TopP,
	}}
	return f, repeatSettings(&f.response, body, d.account)
}

// repeatSettings copies the fields that an answer repeats as the client wrote them.
func repeatSettings(r *response, body field.Object, account *budget.Account) error {
	// Each is kept, escaped by the encoder, and buffered.
	const copies = 3
	for _, setting := range []struct {
		name, fallback string
		to             *json.RawMessage
	}{
		{"instructions", "null", &r.Instructions},
		{"max_output_tokens", "null", &r.MaxOutputTokens},
		{"metadata", "{}", &r.Metadata},
		{"parallel_tool_calls", "true", &r.ParallelToolCalls},
		{"text", `{"format":{"type":"text"}}`, &r.Text},
		{"tool_choice", `"auto"`, &r.ToolChoice},
		{"tools", "[]", &r.Tools},
	} {
		text := setting.fallback
		if v := body.Get(setting.name); v.Present() {
			text = v.Raw()
		}
		if err := account.Reserve(copies*httpx.EscapedLen(text), "its reply"); err != nil {
			return err
		}
		*setting.to = json.RawMessage(text)
	}
	return nil
}

func refuseForResponses(body field.Object, r *generate.Request) {
	const useChat = "use /v1/chat/completions"
	refuseHere(body, "nothing is stored, so send the whole conversation as input",
		"previous_response_id", "conversation", "prompt", "background", "context_management")
	refuseHere(body, useChat, "logprobs", "top_logprobs", "return_token_ids", "echo")
	refuseHere(body, "use text.format", "response_format")
	if r.Output.PromptLogprobs != wire.NoLogprobs {
		body.Get("prompt_logprobs").Refuse("is not supported on this route; %s", useChat)
	}
	if r.Choices > 1 {
		refuseHere(body, useChat, "n")
	}
	body.Get("truncation").OneOf("disabled")
	body.Get("store").Bool(false)
	for _, item := range body.Get("include").List(maxContentParts) {
		// Clients that store nothing always ask for this. Reasoning comes back as plain text instead.
		item.OneOf("reasoning.encrypted_content")
	}
}

func readInput(body field.Object) *generate.Conversation {
	source := body.Get("input")
	c := readConversation(body, source, body.Get("reasoning").Object().Get("effort"))
	var h history
	if instructions := body.Get("instructions").Text(); instructions != "" {
		h.messages = append(h.messages, generate.Message{Role: "system", Content: instructions})
	}
	if source.IsString() {
		h.messages = append(h.messages, generate.Message{Role: "user", Content: source.Text()})
	} else {
		for _, item := range source.List(maxMessages) {
			h.addItem(item.Required().Object())
		}
	}
	c.Messages = h.messages
	return c
}

// history gathers the items of an input into messages.
type history struct{ messages []generate.Message }

func (h *history) addItem(item field.Object) {
	switch item.Get("type").OneOf("message", "function_call", "function_call_output", "reasoning") {
	case "function_call":
		turn := h.assistantTurn()
		turn.Calls = append(turn.Calls, readPastCall(item.Get("call_id"), item))
	case "function_call_output":
		output := readContent(item.Get("output").Required())
		h.messages = append(h.messages, generate.Message{Role: "tool", Content: output, ToolCallID: item.Get("call_id").Text()})
	case "reasoning":
		h.messages = append(h.messages, generate.Message{Role: "assistant", Reasoning: readContent(item.Get("content"))})
	default:
		m := readMessage(item)
		if last := h.last(); m.Role == "assistant" && last.Role == m.Role && last.Content == "" && m.Calls == nil {
			last.Content = m.Content
			return
		}
		h.messages = append(h.messages, m)
	}
}

func (h *history) last() *generate.Message {
	if len(h.messages) == 0 {
		return &generate.Message{}
	}
	return &h.messages[len(h.messages)-1]
}

// assistantTurn is the message that a call belongs to: reasoning, text and calls are separate items, but one turn.
func (h *history) assistantTurn() *generate.Message {
	if h.last().Role != "assistant" {
		h.messages = append(h.messages, generate.Message{Role: "assistant"})
	}
	return h.last()
}
