package chat

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode"

	"github.com/lockstep/lockstep/internal/text/jinja"
)

// Input is a conversation. It stays JSON because templates print it back, keys in the client's order.
// It is only ever data to the template.
type Input struct {
	Messages json.RawMessage // a list of objects; templates expect a tool call's arguments as an object, not as text
	Tools    json.RawMessage // a list, null or empty

	AddGenerationPrompt  bool // end with the start of the assistant's turn
	ContinueFinalMessage bool // end inside the last message

	Kwargs json.RawMessage // more variables for the template: an object, null or empty
}

// endMark shows where the template put the end of the final message.
const endMark = "CONTINUE_FINAL_MESSAGE_TAG"

// MemoryToRender returns the most memory that Render holds at one time, given the total length of an Input's
// Messages, Tools and Kwargs. A render that would need more fails.
func MemoryToRender(inputBytes int) int { return jinja.MemoryLimit(inputBytes) }

// Render returns the prompt. An error means that the template does not take this input, that it passed a limit on
// work, memory or depth, or that ctx has ended.
func (t *Template) Render(ctx context.Context, in Input) (string, error) {
	if in.AddGenerationPrompt && in.ContinueFinalMessage {
		return "", errors.New("continue_final_message and add_generation_prompt cannot both be true")
	}
	budget := jinja.NewBudget(ctx, len(in.Messages)+len(in.Tools)+len(in.Kwargs))
	messages, err := parseMessages(budget, in.Messages)
	if err != nil {
		return "", err
	}
	var final string
	if in.ContinueFinalMessage {
		if final, err = markEnd(messages[len(messages)-1].(*jinja.Dict)); err != nil {
			return "", err
		}
	}
	variables, err := t.variables(budget, in)
	if err != nil {
		return "", err
	}
	variables["messages"] = messages
	template := t.plain
	if variables["tools"] != nil {
		template = t.withTools
	}
	prompt, err := template.Render(budget, variables)
	if err != nil {
		return "", fmt.Errorf("chat template: %w", err)
	}
	if !strings.HasPrefix(prompt, t.specials.ChatStart) {
		prompt = t.specials.ChatStart + prompt
	}
	if in.ContinueFinalMessage {
		return cutAtEnd(prompt, final)
	}
	return prompt, nil
}

func (t *Template) variables(budget *jinja.Budget, in Input) (map[string]any, error) {
	variables := map[string]any{"tools": nil, "documents": nil, "add_generation_prompt": in.AddGenerationPrompt}
	for role, text := range t.specials.ByRole {
		variables[role] = text
	}
	tools, err := parse[[]any](budget, "tools", "a list", in.Tools)
	if err != nil {
		return nil, err
	}
	if tools != nil {
		variables["tools"] = tools
	}
	kwargs, err := parse[*jinja.Dict](budget, "chat_template_kwargs", "an object", in.Kwargs)
	if kwargs == nil {
		return variables, err
	}
	for key, value := range kwargs.All {
		if key == "messages" || key == "tools" || key == "add_generation_prompt" {
			return nil, fmt.Errorf("chat_template_kwargs cannot set %s: use the request's own field", key)
		}
		variables[key.(string)] = value
	}
	return variables, nil
}

// parse returns T's zero value for a field that is absent or null.
func parse[T any](budget *jinja.Budget, field, want string, raw json.RawMessage) (typed T, err error) {
	if len(raw) == 0 {
		return typed, nil
	}
	value, err := jinja.FromJSON(budget, raw)
	if err != nil {
		return typed, fmt.Errorf("%s: %w", field, err)
	}
	typed, ok := value.(T)
	if !ok && value != nil {
		return typed, fmt.Errorf("%s must be %s", field, want)
	}
	return typed, nil
}

func parseMessages(budget *jinja.Budget, raw json.RawMessage) ([]any, error) {
	messages, err := parse[[]any](budget, "messages", "a list", raw)
	if err != nil {
		return nil, err
	}
	if len(messages) == 0 {
		return nil, errors.New("messages must not be empty")
	}
	for i, item := range messages {
		message, ok := item.(*jinja.Dict)
		if !ok {
			return nil, fmt.Errorf("messages[%d] must be an object", i)
		}
		messages[i] = normalize(message)
	}
	return messages, nil
}

// normalize drops null fields, which templates would print as None, and copies reasoning to the names that they read.
func normalize(message *jinja.Dict) *jinja.Dict {
	var reasoning any
	for _, name := range []string{"reasoning_content", "thinking", "reasoning"} {
		if reasoning == nil {
			reasoning, _ = message.Get(name)
		}
	}
	normal := new(jinja.Dict)
	set := func(key string, value any) {
		if value != nil {
			normal.Set(key, value)
		}
	}
	set("thinking", reasoning)
	for key, value := range message.All {
		set(key.(string), value)
	}
	set("reasoning_content", reasoning)
	return normal
}

// markEnd appends endMark and a space to a message's last text, and returns that text as it was.
func markEnd(message *jinja.Dict) (string, error) {
	content, _ := message.Get("content")
	if text, ok := content.(string); ok {
		message.Set("content", text+endMark+" ")
		return text, nil
	}
	parts, _ := content.([]any)
	for _, item := range slices.Backward(parts) {
		if part, ok := item.(*jinja.Dict); ok {
			value, _ := part.Get("text")
			if text, ok := value.(string); ok {
				part.Set("text", text+endMark+" ")
				return text, nil
			}
		}
	}
	return "", errors.New("continue_final_message needs text in the last message's content")
}

func cutAtEnd(prompt, final string) (string, error) {
	at := strings.LastIndex(prompt, endMark)
	if at < 0 || !strings.Contains(prompt, strings.TrimSpace(final)) {
		return "", errors.New("continue_final_message: the chat template changes or leaves out the last message's content")
	}
	if strings.HasPrefix(prompt[at:], endMark+" ") {
		return prompt[:at], nil
	}
	return strings.TrimRightFunc(prompt[:at], unicode.IsSpace), nil // the template trims messages
}
