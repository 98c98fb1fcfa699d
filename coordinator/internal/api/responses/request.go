package responses

import (
	"github.com/lockstep/lockstep/coordinator/internal/api/decode"
	"github.com/lockstep/lockstep/coordinator/internal/api/field"
	"github.com/lockstep/lockstep/coordinator/internal/api/generate"
)

func refuseUnsupported(d *decode.Decoder) {
	body := d.Body
	decode.RefuseHere(body, "use previous_response_id, or send the whole conversation as input",
		"conversation", "prompt", "context_management", "previous_input_messages", "previous_response")
	decode.RefuseHere(body, "use a request without it", "background", "enable_response_messages")
	decode.RefuseHere(body.Get("prompt_cache_options").Object(), "use a request without it", "prewarm")
	decode.RefuseHere(body, "use text.format", "response_format")
	decode.RefuseTokenReports(d)
	body.Get("truncation").OneOf("disabled")
	body.Get("metadata").Object()
	for _, item := range body.Get("include").List(decode.MaxContentParts) {
		// Clients that store nothing always ask for this. Reasoning comes back as plain text instead.
		item.OneOf("reasoning.encrypted_content")
	}
}

// readRequest fills the request, and returns what its tools are to the client.
func readRequest(d *decode.Decoder, in *input) catalog {
	body := d.Body
	d.ReadMaxTokens(body.Get("max_output_tokens").Or(body.Get("max_tokens")), generate.AsManyAsFit, 1)
	reasoning := body.Get("reasoning").Object()
	c := decode.ReadConversation(body, in.source, reasoning.Get("effort").Or(body.Get("reasoning_effort")))
	var h history
	if instructions := body.Get("instructions").Text(); instructions != "" {
		h.messages = append(h.messages, generate.Message{Role: "system", Content: instructions})
	}
	for _, item := range in.items {
		h.addItem(item.Required().Object())
	}
	if reasoning.Get("context").OneOf("auto", "current_turn", "all_turns") == "current_turn" {
		h.dropEarlierReasoning()
	}
	c.Messages = h.messages
	if in.isUnfinished() && !body.Get("continue_final_message").Or(body.Get("add_generation_prompt")).Present() {
		c.ContinuesFinalMessage = true
		c.AddsGenerationPrompt = false
	}
	tools := readTools(body, h.tools)
	d.SetConversation(c, tools.set, body.Get("text").Object().Get("format"))
	d.Request.Output.IsRepeated = true
	return tools.catalog
}

// typeOf is an item's type. A message need not state it, and neither need a reference, which has only an id.
func typeOf(item field.Object) string {
	switch kind := item.Get("type").Text(); {
	case kind != "":
		return kind
	case item.Get("id").Present() && !item.Get("role").Present():
		return "item_reference"
	}
	return "message"
}
