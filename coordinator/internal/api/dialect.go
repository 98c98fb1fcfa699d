package api

import (
	"encoding/json"
	"strings"

	"github.com/lockstep/lockstep/coordinator/internal/api/reply"
	"github.com/lockstep/lockstep/internal/text/chat"
)

// dialect is what a chat template knows, judged from its source.
type dialect struct {
	calls      reply.CallFormat
	knowsTools bool // if not, tools and their history are written into the messages, in the Hermes format
	developer  bool // it has that role; elsewhere a developer speaks as the system
}

func dialectOf(template *chat.Template, chosen reply.CallFormat) dialect {
	if template == nil {
		return dialect{}
	}
	has := func(text string) bool { return strings.Contains(template.Source(), text) }
	d := dialect{calls: reply.Hermes, developer: has(`'developer'`) || has(`"developer"`)}
	switch {
	case !has("tool_calls") || has("[TOOL_CALLS]") || has("<function="): // no parser reads those two formats
	case chosen != reply.NoCalls:
		d.calls, d.knowsTools = chosen, true
	case has(reply.CallOpen):
		d.knowsTools = true
	case has("<|start_header_id|>") && has("parameters"):
		d.calls, d.knowsTools = reply.Llama, true
	}
	return d
}

// translate returns the messages and tools as the template needs them. With tool_choice none it gets no tools.
func (d dialect) translate(c *conversation) (messages []message, tools json.RawMessage) {
	for _, m := range c.messages {
		if m.Role == "developer" && !d.developer {
			m.Role = "system"
		}
		// Llama's template refuses a message with several calls.
		for ; d.calls == reply.Llama && len(m.Calls) > 1; m.Calls = m.Calls[1:] {
			messages = append(messages, message{Role: m.Role, Calls: m.Calls[:1]})
		}
		messages = append(messages, m)
	}
	var definitions []string
	if c.tools.choice != noTool {
		for _, t := range c.tools.all {
			definitions = append(definitions, t.definition)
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

// callFrame returns the text around a call's arguments, and between two calls.
func callFrame(format reply.CallFormat, name string) (before, after, between string) {
	if format == reply.Llama {
		return `{"name": ` + quote(name) + `, "parameters": `, "}", "; "
	}
	return reply.CallOpen + "\n" + `{"name": ` + quote(name) + `, "arguments": `, "}\n" + reply.CallClose, "\n"
}

// spellOutCalls writes calls into their message's text, and each run of results into one user message.
func spellOutCalls(messages []message) (plain []message) {
	var results []string
	for i, m := range messages {
		if m.Role == "tool" {
			results = append(results, "<tool_response>\n"+m.Content+"\n</tool_response>")
			if i+1 == len(messages) || messages[i+1].Role != "tool" {
				plain, results = append(plain, message{Role: "user", Content: strings.Join(results, "\n")}), nil
			}
			continue
		}
		if m.Role == "user" && i > 0 && messages[i-1].Role == "tool" { // some templates refuse two user turns in a row
			plain[len(plain)-1].Content += "\n" + m.Content
			continue
		}
		var lines []string
		if m.Content != "" {
			lines = append(lines, m.Content)
		}
		for _, call := range m.Calls {
			before, after, _ := callFrame(reply.Hermes, call.Function.Name)
			lines = append(lines, before+string(call.Function.Arguments)+after)
		}
		m.Content, m.Calls = strings.Join(lines, "\n"), nil
		plain = append(plain, m)
	}
	return plain
}

const toolInstructions = `To call one, write its name and arguments as JSON, like this:
<tool_call>
{"name": "the_function", "arguments": {"a_parameter": "its value"}}
</tool_call>
The result comes back in <tool_response> tags. If no function is needed, just answer.`

// describeTools adds the tools to the system message, one to a line.
func describeTools(messages []message, definitions []string) []message {
	if definitions == nil {
		return messages
	}
	text := []byte("You can call these functions:\n<tools>\n")
	for _, definition := range definitions {
		text = append(appendSpaced(text, definition), '\n')
	}
	description := string(text) + "</tools>\n" + toolInstructions
	if len(messages) == 0 || messages[0].Role != "system" {
		return append([]message{{Role: "system", Content: description}}, messages...)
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
			_ = json.Unmarshal([]byte(source[start:i+1]), &text) // the source is valid
			out = append(out, quote(text)...)
		default:
			out = append(out, b)
		}
	}
	return out
}
