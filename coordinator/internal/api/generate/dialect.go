package generate

import (
	"encoding/json"
	"strings"

	"github.com/lockstep/lockstep/coordinator/internal/api/reply"
	"github.com/lockstep/lockstep/internal/text/chat"
)

// dialect is what a chat template knows, judged from its source.
type dialect struct {
	calls *reply.CallFormat
	// If the template knows no tools, they and their history are written into the messages, in the Hermes format.
	knowsTools bool
	// If the template has no such role, a developer speaks as the system.
	hasDeveloper bool
}

func dialectOf(template *chat.Template, chosen *reply.CallFormat) dialect {
	if template == nil {
		return dialect{}
	}
	has := func(text string) bool { return strings.Contains(template.Source(), text) }
	d := dialect{calls: reply.Hermes, hasDeveloper: has(`'developer'`) || has(`"developer"`)}
	xml := reply.QwenXML
	switch {
	case !has("tool_calls") || has("[TOOL_CALLS]"):
		// No parser reads Mistral's format.
	case chosen == xml || chosen == nil && has(xml.Open) && has(xml.Function.Start) && has(xml.Parameter.Start):
		d.calls = xml
		d.knowsTools = true
	case has(xml.Function.Start):
		// The template would ask for calls that the parser in use does not read.
	case chosen != nil:
		d.calls = chosen
		d.knowsTools = true
	case has(reply.CallOpen):
		d.knowsTools = true
	case has("<|start_header_id|>") && has("parameters"):
		d.calls = reply.Llama
		d.knowsTools = true
	}
	return d
}

// translate returns the messages and tools as the template needs them. With tool_choice none it gets no tools.
func (d dialect) translate(c *Conversation) (messages []Message, tools json.RawMessage) {
	for _, m := range c.Messages {
		if m.Role == "developer" && !d.hasDeveloper {
			m.Role = "system"
		}
		// Llama's template refuses a message with several calls.
		for ; d.calls == reply.Llama && len(m.Calls) > 1; m.Calls = m.Calls[1:] {
			messages = append(messages, Message{Role: m.Role, Calls: m.Calls[:1]})
		}
		messages = append(messages, m)
	}
	var definitions []string
	if c.Tools.Choice != NoTool {
		for _, t := range c.Tools.All {
			definitions = append(definitions, t.Definition)
		}
	}
	if !d.knowsTools {
		return describeTools(spellOutCalls(messages), definitions), nil
	}
	if definitions != nil {
		tools = json.RawMessage("[" + strings.Join(definitions, ",") + "]")
	}
	return messages, tools
}

// spellOutCalls writes calls into their message's text, and each run of results into one user message.
func spellOutCalls(messages []Message) (plain []Message) {
	var results []string
	for i, m := range messages {
		if m.Role == "tool" {
			results = append(results, "<tool_response>\n"+m.Content+"\n</tool_response>")
			if i+1 == len(messages) || messages[i+1].Role != "tool" {
				plain = append(plain, Message{Role: "user", Content: strings.Join(results, "\n")})
				results = nil
			}
			continue
		}
		if m.Role == "user" && i > 0 && messages[i-1].Role == "tool" {
			// Some templates refuse two user turns in a row.
			plain[len(plain)-1].Content += "\n" + m.Content
			continue
		}
		var lines []string
		if m.Content != "" {
			lines = append(lines, m.Content)
		}
		for _, call := range m.Calls {
			before, after := reply.Hermes.Frame(call.Function.Name, quote(call.Function.Name))
			lines = append(lines, before+string(call.Function.Arguments)+after)
		}
		m.Content = strings.Join(lines, "\n")
		m.Calls = nil
		plain = append(plain, m)
	}
	return plain
}

// The instructions name no tag but that of a call, because a small model writes whichever one it read last.
const toolInstructions = `To call one, write its name and arguments as JSON, like this:
<tool_call>
{"name": "the_function", "arguments": {"a_parameter": "its value"}}
</tool_call>
If no function is needed, just answer.`

// describeTools adds the tools to the system message, one to a line.
func describeTools(messages []Message, definitions []string) []Message {
	if definitions == nil {
		return messages
	}
	text := []byte("You can call these functions:\n<tools>\n")
	for _, definition := range definitions {
		text = append(appendSpaced(text, definition), '\n')
	}
	description := string(text) + "</tools>\n" + toolInstructions
	if len(messages) == 0 || messages[0].Role != "system" {
		return append([]Message{{Role: "system", Content: description}}, messages...)
	}
	messages[0].Content += "\n\n" + description
	return messages
}

// appendSpaced appends valid JSON as Python writes it, which is what models have read,
// and so that the prompt does not depend on how a client spaces or escapes its request.
func appendSpaced(out []byte, source string) []byte {
	for i := 0; i < len(source); i++ {
		switch b := source[i]; b {
		case ' ', '\t', '\r', '\n':
		case ',', ':':
			out = append(out, b, ' ')
		case '"':
			start := i
			for i++; source[i] != '"'; i++ {
				if source[i] == '\\' {
					i++
				}
			}
			var text string
			_ = json.Unmarshal([]byte(source[start:i+1]), &text) // The source is valid.
			out = append(out, quote(text)...)
		default:
			out = append(out, b)
		}
	}
	return out
}
