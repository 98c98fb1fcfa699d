package generate

import (
	"cmp"
	"encoding/json"
	"slices"
	"strconv"
)

// Conversation is what a chat template is given.
type Conversation struct {
	// Field holds the messages.
	Field    Field
	Messages []Message
	Tools    Tools

	// Variables are more values for the template.
	Variables []Variable
	// ReasoningEffort sets the variables that templates read for it, unless they are given. It may be empty.
	ReasoningEffort string
	// ThinkingBudget is the most tokens that the reply may think for. It is nil if there is no limit.
	ThinkingBudget *int
	BudgetField    Field

	AddsGenerationPrompt  bool
	ContinuesFinalMessage bool
}

// Message has the members that templates read, in the order that transformers' examples give them.
type Message struct {
	Role       string `json:"role"`
	Content    string `json:"content"`
	Name       string `json:"name,omitempty"`
	Reasoning  string `json:"reasoning_content,omitempty"`
	Calls      []Call `json:"tool_calls,omitempty"`
	ToolCallID string `json:"tool_call_id,omitempty"`
}

// Call is a tool call in an earlier turn.
type Call struct {
	ID       string `json:"id,omitempty"`
	Type     string `json:"type"`
	Function struct {
		Name string `json:"name"`
		// Arguments should be an object, which is what templates expect.
		Arguments json.RawMessage `json:"arguments"`
	} `json:"function"`
}

// Variable is a value for the template.
type Variable struct{ Name, JSON string }

// Tool is a function that the model may call.
type Tool struct {
	Name string
	// Definition is JSON in the shape of OpenAI's chat route, which is the one that templates expect.
	Definition string
	// Parameters is the JSON schema within it, and may be empty.
	Parameters string
	// Arguments is nil unless they must match a schema.
	Arguments *Constraint
}

// ToolChoice says whether the model calls a tool.
type ToolChoice uint8

// The choices.
const (
	NoTool ToolChoice = iota
	MaybeTool
	SomeTool
)

// Tools is a request's tools, and what it asks the model to do with them.
type Tools struct {
	Field Field
	// All are shown to the model, and Callable are those of them that it may call.
	All, Callable []Tool
	Choice        ToolChoice
	// IsSingle ends the reply with its first call.
	IsSingle bool
}

// variables lists the conversation's own, then those of its reasoning effort, then the defaults that are still missing.
func (c *Conversation) variables(defaults []Variable, substitutes map[string]string) []Variable {
	all := slices.Clone(c.Variables)
	values := map[string]string{}
	for _, v := range all {
		values[v.Name] = v.JSON
	}
	if effort := c.ReasoningEffort; effort != "" {
		level := cmp.Or(substitutes[effort], effort)
		for _, v := range []Variable{{"reasoning_effort", quote(level)}, {"enable_thinking", strconv.FormatBool(effort != noEffort)}} {
			if cmp.Or(values[v.Name], "null") == "null" {
				all = append(all, v)
				values[v.Name] = v.JSON
			}
		}
	}
	for _, v := range defaults {
		if values[v.Name] == "" {
			all = append(all, v)
		}
	}
	return all
}

// leastBytes is the text that any template renders. Some drop parts of the assistant's earlier turns.
func (c *Conversation) leastBytes() (size int) {
	for _, m := range c.Messages {
		if m.Role != "assistant" {
			size += len(m.Content)
		}
	}
	return size
}

// approximateBytes is about the size of the conversation as JSON.
func (c *Conversation) approximateBytes() (size int) {
	const punctuationBytes = 64
	for _, m := range c.Messages {
		size += punctuationBytes + len(m.Content) + len(m.Name) + len(m.Reasoning) + len(m.ToolCallID)
		for _, call := range m.Calls {
			size += punctuationBytes + len(call.ID) + len(call.Function.Name) + len(call.Function.Arguments)
		}
	}
	for _, t := range c.Tools.All {
		size += len(t.Definition)
	}
	for _, v := range c.Variables {
		size += len(v.Name) + len(v.JSON)
	}
	return size
}
