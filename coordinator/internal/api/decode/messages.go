package decode

import (
	"encoding/json"
	"math"
	"strings"

	"github.com/lockstep/lockstep/coordinator/internal/api/field"
	"github.com/lockstep/lockstep/coordinator/internal/api/generate"
)

// ReadMessages reads a conversation in the chat route's shape, without its tools.
func ReadMessages(body field.Object) *generate.Conversation {
	source := body.Get("messages")
	c := ReadConversation(body, source, body.Get("reasoning_effort"))
	for _, item := range source.List(MaxMessages) {
		c.Messages = append(c.Messages, ReadMessage(item.Required().Object()))
	}
	return c
}

// ReadConversation reads all but the messages and tools.
func ReadConversation(body field.Object, source, effort field.Value) *generate.Conversation {
	c := &generate.Conversation{Field: NameOf(source.Required())}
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
	for _, name := range budgetFields {
		ReadThinkingBudget(c, body.Get(name))
	}
	return c
}

// budgetFields are llama-server's two names for the limit on thinking, and vLLM's. The last that is given counts.
var budgetFields = []string{"thinking_budget_tokens", "reasoning_budget_tokens", "thinking_token_budget"}

// ReadThinkingBudget limits a conversation's thinking, unless the value is absent or -1.
func ReadThinkingBudget(c *generate.Conversation, v field.Value) {
	if tokens := v.Int(-1, -1, math.MaxInt32); tokens >= 0 {
		c.ThinkingBudget = &tokens
		c.BudgetField = NameOf(v)
	}
}

// ReadReasoningFormat reads llama-server's field, which says where reasoning goes. It is empty if that is absent.
func ReadReasoningFormat(body field.Object) string {
	return body.Get("reasoning_format").OneOf("auto", "deepseek", "none")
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

// ReadMessage reads one message in the chat route's shape.
func ReadMessage(o field.Object) generate.Message {
	m := generate.Message{
		Role:       o.Get("role").Required().OneOf("system", "developer", "user", "assistant", "tool"),
		Name:       o.Get("name").Text(),
		Reasoning:  o.Get("reasoning").Or(o.Get("reasoning_content")).Text(),
		ToolCallID: o.Get("tool_call_id").Text(),
	}
	RefuseHere(o, "use tool_calls", "function_call")
	RefuseHere(o, "messages take only text and tool calls", "audio", "tools")
	content := o.Get("content").Or(o.Get("refusal"))
	if m.Role != "assistant" {
		content.Required()
	}
	m.Content = ReadContent(content)
	calls := o.Get("tool_calls")
	if m.Role != "assistant" && !calls.IsEmpty() {
		calls.Refuse("belongs in an assistant message")
	}
	for _, item := range calls.List(MaxTools) {
		call := item.Required().Object()
		call.Get("type").OneOf("function")
		m.Calls = append(m.Calls, ReadPastCall(call.Get("id"), call.Get("function").Required().Object()))
	}
	return m
}

// ReadContent reads a string or a list of text parts, which are joined by newlines as vLLM joins them.
func ReadContent(v field.Value) string {
	if !v.IsList() {
		return v.Text()
	}
	var texts []string
	for _, item := range v.List(MaxContentParts) {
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

// ReadPastCall reads a call of an earlier turn, from an object that has its name and arguments.
func ReadPastCall(id field.Value, function field.Object) generate.Call {
	call := generate.Call{ID: id.Text(), Type: "function"}
	call.Function.Name = ReadLabel(function.Get("name").Required())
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
