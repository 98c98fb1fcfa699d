package anthropic

import (
	"encoding/json"
	"slices"
	"strings"

	"github.com/lockstep/lockstep/coordinator/internal/api/decode"
	"github.com/lockstep/lockstep/coordinator/internal/api/field"
	"github.com/lockstep/lockstep/coordinator/internal/api/generate"
)

func readMessages(system, source field.Value) (messages []generate.Message) {
	if texts := slices.DeleteFunc(readTexts(system), isNoInstruction); len(texts) > 0 {
		messages = append(messages, textMessage("system", texts))
	}
	for _, item := range source.List(decode.MaxMessages) {
		o := item.Required().Object()
		role, content := o.Get("role").Required().OneOf("user", "assistant", "system"), o.Get("content").Required()
		decode.RefuseHere(o, "set it for the whole request", "output_config")
		o.Get("clear_at").OneOf("never")
		switch {
		case !content.IsList():
			messages = append(messages, generate.Message{Role: role, Content: content.Text()})
		case role == "assistant":
			messages = append(messages, readAssistantTurn(content))
		default:
			messages = append(messages, readTurn(role, content)...)
		}
		// Each tool result becomes a message.
		if len(messages) > decode.MaxMessages+1 {
			source.Refuse("has more than the limit of %d messages and tool results", decode.MaxMessages)
			break
		}
	}
	return messages
}

// isNoInstruction reports an empty block, or the line of billing data that Claude Code puts first. That line differs
// in every request, so nothing after it would ever be found in the prefix cache.
func isNoInstruction(text string) bool {
	return text == "" || strings.HasPrefix(text, "x-anthropic-billing-header:") && !strings.Contains(text, "\n")
}

func textMessage(role string, texts []string) generate.Message {
	return generate.Message{Role: role, Content: strings.Join(texts, "\n")}
}

func readAssistantTurn(content field.Value) generate.Message {
	var texts, thoughts []string
	var calls []generate.Call
	for _, item := range content.List(decode.MaxContentParts) {
		block := item.Required().Object()
		// Only Anthropic can read redacted thinking, so there is no text in it to lose.
		switch block.Get("type").Required().OneOf("text", "thinking", "redacted_thinking", "tool_use") {
		case "text":
			texts = append(texts, block.Get("text").Required().Text())
		case "thinking":
			thoughts = append(thoughts, block.Get("thinking").Text())
		case "tool_use":
			calls = append(calls, readCall(block))
		}
	}
	m := textMessage("assistant", texts)
	m.Reasoning = strings.Join(thoughts, "\n")
	m.Calls = calls
	return m
}

func readCall(block field.Object) generate.Call {
	call := generate.Call{ID: block.Get("id").Text(), Type: "function"}
	call.Function.Name = decode.ReadLabel(block.Get("name").Required())
	call.Function.Arguments = json.RawMessage("{}")
	if input := block.Get("input").Object(); input.Present() {
		call.Function.Arguments = json.RawMessage(input.Raw())
	}
	return call
}

// readTurn makes a message of each tool result. The texts come after them, since templates want results next to their calls.
func readTurn(role string, content field.Value) (messages []generate.Message) {
	var texts []string
	for _, item := range content.List(decode.MaxContentParts) {
		block := item.Required().Object()
		if block.Get("type").Text() != "tool_result" {
			texts = append(texts, readText(block))
			continue
		}
		result := generate.Message{Role: "tool", ToolCallID: block.Get("tool_use_id").Required().Text()}
		result.Content = strings.Join(readTexts(block.Get("content")), "\n")
		if block.Get("is_error").Bool(false) {
			// Templates have no place for the flag.
			result.Content = "Error: " + result.Content
		}
		messages = append(messages, result)
	}
	if len(texts) > 0 || len(messages) == 0 {
		messages = append(messages, textMessage(role, texts))
	}
	return messages
}

// readTexts reads a string, or a list of blocks that hold text.
func readTexts(v field.Value) (texts []string) {
	if !v.IsList() {
		return []string{v.Text()}
	}
	for _, item := range v.List(decode.MaxContentParts) {
		texts = append(texts, readText(item.Required().Object()))
	}
	return texts
}

// readText reads a block that holds only text. The title of a document or of a search result comes before that.
func readText(block field.Object) string {
	kind := block.Get("type").Required()
	var lines []string
	switch kind.Text() {
	case "text":
		return block.Get("text").Required().Text()
	case "tool_reference":
		return block.Get("tool_name").Required().Text()
	case "document":
		source := block.Get("source").Required().Object()
		source.Get("type").Required().OneOf("text", "content")
		lines = []string{block.Get("title").Text(), block.Get("context").Text(), decode.ReadContent(source.Get("data").Or(source.Get("content")))}
	case "search_result":
		lines = []string{block.Get("title").Text(), block.Get("source").Text(), decode.ReadContent(block.Get("content"))}
	default:
		kind.Refuse("is %s, but this model takes only text", field.Shorten(kind.Raw()))
	}
	if citations := block.Get("citations").Object().Get("enabled"); citations.Bool(false) {
		citations.Refuse("is not supported; use a request without it")
	}
	return strings.Join(slices.DeleteFunc(lines, func(line string) bool { return line == "" }), "\n")
}
