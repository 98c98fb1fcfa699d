package generate

import (
	"encoding/json"
	"slices"
	"strings"

	"github.com/lockstep/lockstep/coordinator/internal/api/reply"
)

// These functions write tools, calls and results into the text of messages, for a template that does not.

func writeCall(format *reply.CallFormat, name, arguments string) string {
	if format == reply.Harmony {
		return reply.HarmonyChannel + "commentary " + reply.HarmonyRecipient + name + reply.HarmonyMessage + arguments
	}
	before, after := format.Frame(name, quote(name))
	return before[0] + before[1] + arguments + after
}

// spellOutCalls writes calls into their message's text.
func spellOutCalls(messages []Message, format *reply.CallFormat) []Message {
	for i := range messages {
		m := &messages[i]
		var calls []string
		for _, call := range m.Calls {
			calls = append(calls, writeCall(format, call.Function.Name, string(call.Function.Arguments)))
		}
		if calls != nil && m.Content != "" {
			m.Content += "\n"
		}
		if calls != nil {
			m.Content += format.Join(calls)
		}
		m.Calls = nil
	}
	return messages
}

// afterResults was chosen by trial. Without it, or with the results in tags, a small model repeats its call or the tags.
const afterResults = "Please explain it to me in a sentence, unless another step is needed."

// spellOutResults writes each run of results into one user message. The user's next message becomes part of that,
// since some templates refuse two user turns in a row.
func spellOutResults(messages []Message) (plain []Message) {
	var lines []string
	for i, m := range messages {
		switch {
		case m.Role == tool:
			lines = append(lines, "Here is the result: "+m.Content)
			if i+1 == len(messages) || messages[i+1].Role != tool && messages[i+1].Role != user {
				plain = append(plain, Message{Role: user, Content: strings.Join(append(lines, afterResults), "\n")})
				lines = nil
			}
		case lines != nil:
			plain = append(plain, Message{Role: user, Content: strings.Join(append(lines, m.Content), "\n")})
			lines = nil
		default:
			plain = append(plain, m)
		}
	}
	return plain
}

// describeTools adds the tools to the system message, one to a line. It names no tag but that of a call, because
// a small model writes whichever one it read last.
func describeTools(messages []Message, definitions []string, format *reply.CallFormat) []Message {
	if definitions == nil {
		return messages
	}
	text := []byte("You can call these functions:\n<tools>\n")
	for _, definition := range definitions {
		text = append(appendSpaced(text, withTypeFirst(definition)), '\n')
	}
	example := format.Join([]string{writeCall(format, "the_function", `{"a_parameter": "its value"}`)})
	description := string(text) + "</tools>\nTo call one, write its name and arguments as JSON, like this:\n" + example + "\nIf no function is needed, just answer."
	messages = ensureSystem(messages, true)
	messages[0].Content = paragraphs(messages[0].Content, description)
	return messages
}

// functionsOf writes tools as Phi's templates take them, which is as text and without the outer objects.
func functionsOf(definitions []string) string {
	functions := make([]string, len(definitions))
	for i, definition := range definitions {
		functions[i] = functionOf(definition)
	}
	return string(appendSpaced(nil, "["+strings.Join(functions, ",")+"]"))
}

func functionOf(definition string) string {
	members := withDefaults(definition, "function", "{}")
	return members[slices.IndexFunc(members, func(m [2]string) bool { return m[0] == "function" })][1]
}

// completeDefinition gives a tool the members that OpenAI's API lets it leave out.
func completeDefinition(definition string) string {
	members := withDefaults(functionOf(definition), "description", `""`, "parameters", "{}")
	for i, m := range members {
		if m[0] == "parameters" {
			members[i][1] = objectOf(withDefaults(m[1], "type", `"object"`, "properties", "{}"))
		}
	}
	return `{"type":"function","function":` + objectOf(members) + "}"
}

// withDefaults lists an object's names and values in their order, and then those of some pairs that it lacks or has as null.
func withDefaults(object string, pairs ...string) (members [][2]string) {
	decoder := json.NewDecoder(strings.NewReader(object))
	has := map[string]bool{}
	for _, err := decoder.Token(); err == nil && decoder.More(); {
		token, _ := decoder.Token()
		name, _ := token.(string)
		var value json.RawMessage
		if err = decoder.Decode(&value); err == nil && string(value) != "null" {
			members = append(members, [2]string{name, string(value)})
			has[name] = true
		}
	}
	for i := 0; i < len(pairs); i += 2 {
		if !has[pairs[i]] {
			members = append(members, [2]string{pairs[i], pairs[i+1]})
		}
	}
	return members
}

func objectOf(members [][2]string) string {
	written := make([]string, len(members))
	for i, m := range members {
		written[i] = quote(m[0]) + ":" + m[1]
	}
	return "{" + strings.Join(written, ",") + "}"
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
