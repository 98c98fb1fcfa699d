package responses

import (
	"encoding/json"
	"slices"
	"strings"

	"github.com/lockstep/lockstep/coordinator/internal/api/decode"
	"github.com/lockstep/lockstep/coordinator/internal/api/field"
	"github.com/lockstep/lockstep/coordinator/internal/api/generate"
)

// history gathers the items of an input into messages.
type history struct {
	messages []generate.Message
	// tools are lists of tools that came into the conversation later.
	tools []field.Value
}

func (h *history) addItem(item field.Object) {
	switch kind := typeOf(item); kind {
	case "message":
		h.addMessage(decode.ReadMessage(item))
	case "reasoning":
		text := decode.ReadContent(item.Get("content"))
		if text == "" {
			text = readSummary(item.Get("summary"))
		}
		h.messages = append(h.messages, generate.Message{Role: "assistant", Reasoning: text})
	case "function_call":
		call := decode.ReadPastCall(item.Get("call_id"), item)
		call.Function.Name = flatName(readNamespace(item), call.Function.Name)
		h.addCall(call)
	case "custom_tool_call":
		name, text := decode.ReadLabel(item.Get("name").Required()), item.Get("input").Required().Text()
		h.addCall(newCall(item, flatName(readNamespace(item), name), `{"input":`+decode.Quote(text)+`}`))
	case "function_call_output", "custom_tool_call_output", "local_shell_call_output":
		h.addResult(item, decode.ReadContent(item.Get("output").Required()))
	case "shell_call_output":
		h.addResult(item, item.Get("output").Required().Raw())
	case "apply_patch_call_output":
		h.addResult(item, strings.TrimSuffix(item.Get("status").Required().Text()+"\n"+item.Get("output").Text(), "\n"))
	case "tool_search_output":
		h.tools = append(h.tools, item.Get("tools"))
		h.addResult(item, item.Get("tools").Required().Raw())
	case "additional_tools":
		h.tools = append(h.tools, item.Get("tools"))
	default:
		name, isCall := strings.CutSuffix(kind, "_call")
		tool, isKnown := clientTools[name]
		if !isCall || !isKnown {
			item.Get("type").Refuse("is %q, which is not supported; send messages, reasoning, and the calls and outputs of tools that the client runs", field.Shorten(kind))
			return
		}
		h.addCall(newCall(item, name, item.Get(tool.member).Required().Object().Raw()))
	}
}

func readSummary(v field.Value) string {
	var texts []string
	for _, part := range v.List(decode.MaxContentParts) {
		texts = append(texts, part.Required().Object().Get("text").Text())
	}
	return strings.Join(texts, "\n")
}

func newCall(item field.Object, name, arguments string) generate.Call {
	call := generate.Call{ID: item.Get("call_id").Text(), Type: "function"}
	call.Function.Name = name
	call.Function.Arguments = json.RawMessage(arguments)
	return call
}

// addMessage and addCall add to the assistant's turn: reasoning, text and calls are separate items, but one message.
func (h *history) addMessage(m generate.Message) {
	if last := h.last(); m.Role == "assistant" && last.Role == m.Role && last.Content == "" && m.Calls == nil {
		last.Content = m.Content
		return
	}
	h.messages = append(h.messages, m)
}

func (h *history) addCall(call generate.Call) {
	if h.last().Role != "assistant" {
		h.messages = append(h.messages, generate.Message{Role: "assistant"})
	}
	h.last().Calls = append(h.last().Calls, call)
}

// addResult takes the item's id for the call's if it must, since that is where local_shell has it.
func (h *history) addResult(item field.Object, text string) {
	h.messages = append(h.messages, generate.Message{Role: "tool", Content: text, ToolCallID: item.Get("call_id").Or(item.Get("id")).Text()})
}

func (h *history) last() *generate.Message {
	if len(h.messages) == 0 {
		return &generate.Message{}
	}
	return &h.messages[len(h.messages)-1]
}

// dropEarlierReasoning keeps only the reasoning that follows the user's last message.
func (h *history) dropEarlierReasoning() {
	isEarlier := false
	for i, m := range slices.Backward(h.messages) {
		isEarlier = isEarlier || m.Role == "user"
		if isEarlier {
			h.messages[i].Reasoning = ""
		}
	}
}
