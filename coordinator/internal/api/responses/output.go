package responses

import (
	"encoding/json"
	"strings"

	"github.com/lockstep/lockstep/coordinator/internal/api/field"
	"github.com/lockstep/lockstep/coordinator/internal/api/httpx"
	"github.com/lockstep/lockstep/coordinator/internal/api/openai"
	"github.com/lockstep/lockstep/coordinator/internal/api/reply"
)

// outputItem is a message, reasoning or a call.
type outputItem struct {
	ID        string        `json:"id"`
	Type      string        `json:"type"`
	Status    string        `json:"status"`
	Role      string        `json:"role,omitempty"`
	Content   []contentPart `json:"content,omitzero"`
	Summary   []struct{}    `json:"summary,omitzero"`
	CallID    string        `json:"call_id,omitempty"`
	Name      string        `json:"name,omitempty"`
	Namespace string        `json:"namespace,omitempty"`
	// A call has one of these. A function's arguments are a string, and a tool search's are an object.
	Arguments any             `json:"arguments,omitempty"`
	Input     *string         `json:"input,omitempty"`
	Action    json.RawMessage `json:"action,omitempty"`
	Operation json.RawMessage `json:"operation,omitempty"`
	Execution string          `json:"execution,omitempty"`
}

type contentPart struct {
	Type        string     `json:"type"`
	Text        string     `json:"text"`
	Annotations []struct{} `json:"annotations,omitzero"`
}

// event has the members of every kind of event.
type event struct {
	Type         string          `json:"type"`
	Sequence     int             `json:"sequence_number"`
	Response     *response       `json:"response,omitempty"`
	OutputIndex  *int            `json:"output_index,omitempty"`
	Item         *outputItem     `json:"item,omitempty"`
	ItemID       string          `json:"item_id,omitempty"`
	ContentIndex *int            `json:"content_index,omitempty"`
	Part         *contentPart    `json:"part,omitempty"`
	Delta        string          `json:"delta,omitempty"`
	Text         *string         `json:"text,omitempty"`
	Name         string          `json:"name,omitempty"`
	Arguments    *string         `json:"arguments,omitempty"`
	Input        *string         `json:"input,omitempty"`
	Logprobs     []struct{}      `json:"logprobs,omitzero"`
	Error        *openai.Failure `json:"error,omitempty"`
}

// events numbers a stream's events.
type events struct {
	// out is nil unless the answer is streamed.
	out   *httpx.Exchange
	count int
}

func (s *events) emit(e event) {
	if s.out != nil {
		e.Sequence = s.count
		s.count++
		s.out.Event(e.Type, &e)
	}
}

// The types of item whose text has events of its own.
const (
	messageItem   = "message"
	reasoningItem = "reasoning"
	functionCall  = "function_call"
	customCall    = "custom_tool_call"
)

// textEvents names those events, before .delta or .done.
var textEvents = map[string]string{
	messageItem:   "response.output_text",
	reasoningItem: "response.reasoning_text",
	functionCall:  "response.function_call_arguments",
	customCall:    "response.custom_tool_call_input",
}

// outputWriter turns the parts of a reply into items, and tells of each step in an event.
type outputWriter struct {
	items          *[]*outputItem
	events         *events
	tools          catalog
	sendsReasoning bool
	identity       httpx.Identity
	// key is empty unless the response is stored.
	key string

	// open is the item that is being written, and kind is that of its text.
	open *outputItem
	kind reply.Kind
	text strings.Builder
}

func (w *outputWriter) add(parts []reply.Part) {
	for _, part := range parts {
		if part.Kind == reply.Reasoning && !w.sendsReasoning {
			continue
		}
		if w.open == nil || part.Kind != w.kind {
			w.closeItem(completed)
			w.openItem(part)
		}
		if part.Kind == reply.Call {
			continue
		}
		w.text.WriteString(part.Text)
		// Any other call is made of its function's arguments once they are whole.
		if w.kind != reply.Arguments || w.open.Type == functionCall {
			w.emitDelta(part.Text)
		}
	}
}

// end closes the last item. An empty reply is an empty message.
func (w *outputWriter) end(status string) {
	if len(*w.items) == 0 {
		w.openItem(reply.Part{Kind: reply.Content})
	}
	w.closeItem(status)
}

func (w *outputWriter) openItem(first reply.Part) {
	w.kind = first.Kind
	switch first.Kind {
	case reply.Content:
		w.open = &outputItem{ID: w.newID("msg_"), Type: messageItem, Role: "assistant", Content: []contentPart{}}
	case reply.Reasoning:
		w.open = &outputItem{ID: w.newID("rs_"), Type: reasoningItem, Summary: []struct{}{}, Content: []contentPart{}}
	default:
		w.open = w.newCall(w.tools.find(first.Text))
		w.kind = reply.Arguments
	}
	w.open.Status = inProgress
	w.text.Reset()
	*w.items = append(*w.items, w.open)
	if textEvents[w.open.Type] != "" {
		w.emitItem("response.output_item.added")
	}
	if w.kind != reply.Arguments {
		w.emitPart("response.content_part.added")
	}
}

func (w *outputWriter) newID(prefix string) string {
	if w.key == "" {
		return prefix + w.identity.Part("item", 0, len(*w.items))
	}
	return itemID(prefix, w.key, outputSection, len(*w.items))
}

func (w *outputWriter) newCall(t tool) *outputItem {
	callID := "call_" + w.identity.Part("call", 0, len(*w.items))
	switch t.kind {
	case "function":
		return &outputItem{ID: w.newID("fc_"), Type: functionCall, CallID: callID, Name: t.name, Namespace: t.namespace, Arguments: ""}
	case "custom":
		return &outputItem{ID: w.newID("ctc_"), Type: customCall, CallID: callID, Name: t.name, Namespace: t.namespace, Input: new("")}
	}
	return &outputItem{ID: w.newID(clientTools[t.kind].idPrefix), Type: t.kind + "_call", CallID: callID}
}

func (w *outputWriter) closeItem(status string) {
	if w.open == nil {
		return
	}
	text, done := w.text.String(), w.textEvent(".done")
	switch w.open.Type {
	case messageItem, reasoningItem:
		w.open.Content = []contentPart{w.part()}
		done.Text = &text
		w.events.emit(done)
		w.emitPart("response.content_part.done")
	case functionCall:
		w.open.Arguments = text
		done.Arguments = &text
		done.Name = w.open.Name
		w.events.emit(done)
	case customCall:
		w.open.Input = new(inputOf(text))
		w.emitDelta(*w.open.Input)
		done.Input = w.open.Input
		w.events.emit(done)
	default:
		setClientArguments(w.open, text)
		// Clients expect these calls to be whole from their first event.
		w.emitItem("response.output_item.added")
	}
	w.open.Status = status
	w.emitItem("response.output_item.done")
	w.open = nil
}

// setClientArguments completes a call to one of clientTools. One that was cut short has no arguments.
func setClientArguments(call *outputItem, text string) {
	arguments := json.RawMessage("{}")
	if field.IsObject(text) {
		arguments = json.RawMessage(text)
	}
	switch clientTools[strings.TrimSuffix(call.Type, "_call")].member {
	case "action":
		call.Action = arguments
	case "operation":
		call.Operation = arguments
	default:
		call.Arguments = arguments
		call.Execution = "client"
	}
}

func (w *outputWriter) part() contentPart {
	if w.kind == reply.Reasoning {
		return contentPart{Type: "reasoning_text", Text: w.text.String()}
	}
	return contentPart{Type: "output_text", Text: w.text.String(), Annotations: []struct{}{}}
}

func (w *outputWriter) textEvent(suffix string) event {
	e := event{Type: textEvents[w.open.Type] + suffix, OutputIndex: w.outputIndex(), ItemID: w.open.ID}
	if w.kind != reply.Arguments {
		e.ContentIndex = new(0)
	}
	if w.kind == reply.Content {
		e.Logprobs = []struct{}{}
	}
	return e
}

func (w *outputWriter) outputIndex() *int { return new(len(*w.items) - 1) }

func (w *outputWriter) emitDelta(text string) {
	if text != "" {
		e := w.textEvent(".delta")
		e.Delta = text
		w.events.emit(e)
	}
}

func (w *outputWriter) emitItem(name string) {
	w.events.emit(event{Type: name, OutputIndex: w.outputIndex(), Item: w.open})
}

func (w *outputWriter) emitPart(name string) {
	w.events.emit(event{Type: name, OutputIndex: w.outputIndex(), ItemID: w.open.ID, ContentIndex: new(0), Part: new(w.part())})
}
