package openai

import (
	"encoding/json"
	"strings"

	"github.com/lockstep/lockstep/coordinator/internal/api/field"
	"github.com/lockstep/lockstep/coordinator/internal/api/generate"
)

// readMessages reads a conversation in the chat route's shape, without its tools.
func readMessages(body field.Object) *generate.Conversation {
	source := body.Get("messages")
	c := readConversation(body, source, body.Get("reasoning_effort"))
	for _, item := range source.List(maxMessages) {
		c.Messages = append(c.Messages, readMessage(item.Required().Object()))
	}
	return c
}

// readInputToTokenize reads a prompt or a chat.
func readInputToTokenize(body field.Object) (input generate.Input) {
	prompt, isChat := body.Get("prompt"), body.Get("messages").Present()
	switch {
	case isChat && prompt.Present():
		prompt.Refuse("cannot come with messages; send one of them")
	case isChat:
		input.Conversation = readMessages(body)
		input.Conversation.Tools = readTools(body).Tools
	default:
		input.Prompts = []generate.Source{{Field: nameOf(prompt), IsText: true, Text: prompt.Required().Text()}}
	}
	input.AddsSpecialTokens = body.Get("add_special_tokens").Bool(!isChat)
	return input
}

// readConversation reads all but the messages and tools.
func readConversation(body field.Object, source, effort field.Value) *generate.Conversation {
	c := &generate.Conversation{Field: nameOf(source.Required())}
	continues := body.Get("continue_final_message")
	c.ContinuesFinalMessage = continues.Bool(false)
	if source.IsList() && source.IsEmpty() {
		source.Refuse("must not be empty")
	}
	c.AddsGenerationPrompt = body.Get("add_generation_prompt").Bool(!c.ContinuesFinalMessage)
	if c.AddsGenerationPrompt && c.ContinuesFinalMessage {
		continues.Refuse("needs add_generation_prompt to be false")
	}
	c.Variables = readVariables(body.Get("chat_template_kwargs").Object())
	c.ReasoningEffort = effort.OneOf(generate.Efforts...)
	return c
}

func readVariables(kwargs field.Object) (variables []generate.Variable) {
	for _, name := range []string{"messages", "tools", "add_generation_prompt"} {
		if v := kwargs.Get(name); v.Present() {
			v.Refuse("belongs at the top of the request")
		}
	}
	kwargs.Members(maxTemplateKwargs, func(name string, v field.Value) {
		variables = append(variables, generate.Variable{Name: name, JSON: v.Raw()})
	})
	return variables
}

func readMessage(o field.Object) generate.Message {
	m := generate.Message{
		Role:       o.Get("role").Required().OneOf("system", "developer", "user", "assistant", "tool"),
		Name:       o.Get("name").Text(),
		Reasoning:  o.Get("reasoning").Or(o.Get("reasoning_content")).Text(),
		ToolCallID: o.Get("tool_call_id").Text(),
	}
	content := o.Get("content")
	if m.Role != "assistant" {
		content.Required()
	}
	m.Content = readContent(content)
	calls := o.Get("tool_calls")
	if m.Role != "assistant" && !calls.IsEmpty() {
		calls.Refuse("belongs in an assistant message")
	}
	for _, item := range calls.List(maxTools) {
		call := item.Required().Object()
		call.Get("type").OneOf("function")
		m.Calls = append(m.Calls, readPastCall(call.Get("id"), call.Get("function").Required().Object()))
	}
	return m
}

// readContent reads a string or a list of text parts, which are joined by newlines as vLLM joins them.
func readContent(v field.Value) string {
	if !v.IsList() {
		return v.Text()
	}
	var texts []string
	for _, item := range v.List(maxContentParts) {
		if item.IsString() {
			texts = append(texts, item.Text())
			continue
		}
		part, name := item.Required().Object(), "text"
		if part.Get("type").Required().OneOf("text", "input_text", "output_text", "reasoning_text", "refusal") == "refusal" {
			name = "refusal"
		}
		texts = append(texts, part.Get(name).Required().Text())
	}
	return strings.Join(texts, "\n")
}

func readPastCall(id field.Value, function field.Object) generate.Call {
	call := generate.Call{ID: id.Text(), Type: "function"}
	call.Function.Name = readLabel(function.Get("name").Required())
	v := function.Get("arguments")
	arguments := v.Raw()
	switch {
	case v.IsEmpty():
		arguments = "{}"
	case v.IsString() && field.IsObject(v.Text()):
		arguments = v.Text()
	case !v.IsString():
		v.Object()
	}
	// Any other string stays one: the model may have written broken JSON, and its client must be able to say so.
	call.Function.Arguments = json.RawMessage(arguments)
	return call
}
