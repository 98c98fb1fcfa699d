package api

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/lockstep/lockstep/coordinator/internal/api/field"
	"github.com/lockstep/lockstep/coordinator/internal/api/httpx"
	"github.com/lockstep/lockstep/coordinator/internal/api/reply"
	"github.com/lockstep/lockstep/coordinator/internal/budget"
	"github.com/lockstep/lockstep/internal/text/chat"
)

// conversation is what a chat template is given, from whichever route.
type conversation struct {
	source    field.Value // the field that holds the messages
	messages  []message
	tools     toolSet
	kwargs    []string // JSON members
	addPrompt bool
	continues bool
}

// message has the members that templates read, in the order that transformers' examples give them.
type message struct {
	Role       string     `json:"role"`
	Content    string     `json:"content"`
	Name       string     `json:"name,omitempty"`
	Reasoning  string     `json:"reasoning_content,omitempty"`
	Calls      []pastCall `json:"tool_calls,omitempty"`
	ToolCallID string     `json:"tool_call_id,omitempty"`
}

type pastCall struct {
	ID       string `json:"id,omitempty"`
	Type     string `json:"type"`
	Function struct {
		Name      string          `json:"name"`
		Arguments json.RawMessage `json:"arguments"` // templates expect an object, where clients send a string
	} `json:"function"`
}

func readChat(body field.Object) *conversation {
	c := readConversation(body, body.Get("messages"), body.Get("reasoning_effort"))
	for _, item := range c.source.List(maxMessages) {
		c.messages = append(c.messages, readMessage(item.Required().Object()))
	}
	c.tools = readTools(body)
	return c
}

// readConversation reads all but the messages and tools.
func readConversation(body field.Object, source, effort field.Value) *conversation {
	c := &conversation{source: source.Required(), continues: body.Get("continue_final_message").Bool(false)}
	if source.IsList() && source.IsEmpty() {
		source.Refuse("must not be empty")
	}
	c.addPrompt = body.Get("add_generation_prompt").Bool(!c.continues)
	if c.addPrompt && c.continues {
		body.Get("continue_final_message").Refuse("needs add_generation_prompt to be false")
	}
	kwargs := body.Get("chat_template_kwargs").Object()
	refuseReservedKwargs(kwargs)
	kwargs.Members(maxTemplateKwargs, func(name string, v field.Value) { c.kwargs = append(c.kwargs, quote(name)+":"+v.Raw()) })
	level := effort.OneOf("none", "minimal", "low", "medium", "high", "xhigh", "max")
	if level != "" && !kwargs.Get("reasoning_effort").Present() {
		c.kwargs = append(c.kwargs, `"reasoning_effort":`+quote(level))
	}
	if level != "" && !kwargs.Get("enable_thinking").Present() {
		c.kwargs = append(c.kwargs, fmt.Sprintf(`"enable_thinking":%t`, level != "none"))
	}
	return c
}

func refuseReservedKwargs(kwargs field.Object) {
	for _, name := range []string{"messages", "tools", "add_generation_prompt"} {
		if v := kwargs.Get(name); v.Present() {
			v.Refuse("belongs at the top of the request")
		}
	}
}

func readMessage(o field.Object) message {
	m := message{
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

func readPastCall(id field.Value, function field.Object) pastCall {
	call := pastCall{ID: id.Text(), Type: "function"}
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

// render applies the chat template. It returns nothing once the request has a mistake.
func (s *server) render(e *expenses, c *conversation) string {
	s.needTokenizer(c.source)
	if s.Template == nil {
		c.source.Refuse("needs a chat template, and this model has none; start the server with --chat-template, or use /v1/completions")
	}
	if c.source.Err() != nil {
		return ""
	}
	messages, tools := s.dialect.translate(c)
	input := chat.Input{Tools: tools, AddGenerationPrompt: c.addPrompt, ContinueFinalMessage: c.continues}
	kwargs := c.kwargs
	s.Defaults.kwargs.Members(maxTemplateKwargs, func(name string, v field.Value) {
		key := quote(name) + ":"
		if !slices.ContainsFunc(c.kwargs, func(member string) bool { return strings.HasPrefix(member, key) }) {
			kwargs = append(kwargs, key+v.Raw())
		}
	})
	if kwargs != nil {
		input.Kwargs = json.RawMessage("{" + strings.Join(kwargs, ",") + "}")
	}
	var text string
	var err error
	size := c.source.Raw()
	inputBytes := int64(len(tools)+len(input.Kwargs)) + httpx.EscapedLen(size)
	e.spend(budget.Cost{Purpose: "rendering its messages", ScratchBytes: 4 * inputBytes, IsSlow: inputBytes > quickTextBytes}, func() {
		if input.Messages, err = json.Marshal(messages); err == nil {
			text, err = s.Template.Render(e.ctx, input)
		}
	})
	e.reserve(int64(len(text)), "its prompt")
	if err != nil {
		c.source.Refuse("does not suit the chat template: %v", err)
	}
	return text
}

// leastBytes is the text that any template renders. Some drop parts of the assistant's earlier turns.
func (c *conversation) leastBytes() (size int) {
	for _, m := range c.messages {
		if m.Role != "assistant" {
			size += len(m.Content)
		}
	}
	return size
}

// converse makes a conversation the job's prompt, and says how to read the reply.
func (s *server) converse(j *job, c *conversation, format field.Value) {
	if s.Tokenizer != nil && !j.truncates() {
		s.refuseBySize(c.source, c.leastBytes())
	}
	text := s.render(j.expenses, c)
	constrained := s.constrain(j, &c.tools, format)
	thinking := strings.HasSuffix(strings.TrimRight(text, " \n"), reply.ThinkOpen)
	if thinking && constrained {
		// A grammar holds from the first token, so reasoning that the template opened is closed, empty.
		text, thinking = text+"\n"+reply.ThinkClose+"\n\n", false
	}
	j.prompts = []prompt{{source: c.source, text: text, isText: true}}
	j.syntax, j.showTags = reply.Syntax{MayThink: !constrained, Thinking: thinking}, true
	if s.Defaults.keepThinking {
		j.syntax = reply.Syntax{}
	}
	if c.tools.choice != noTool {
		j.syntax.Calls, j.syntax.Tools, j.syntax.SingleCall = s.dialect.calls, c.tools.names(), c.tools.single
	}
}

// quote writes a JSON string, leaving < > & as they are.
func quote(text string) string {
	var out strings.Builder
	encoder := json.NewEncoder(&out)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(text) // a string always encodes
	return strings.TrimSuffix(out.String(), "\n")
}
