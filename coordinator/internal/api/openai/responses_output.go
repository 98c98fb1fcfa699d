package openai

import (
	"encoding/json"
	"strings"

	"github.com/lockstep/lockstep/coordinator/internal/api/generate"
	"github.com/lockstep/lockstep/coordinator/internal/api/httpx"
	"github.com/lockstep/lockstep/coordinator/internal/api/reply"
	"github.com/lockstep/lockstep/coordinator/internal/request"
)

// The statuses of a response and of its items.
const (
	inProgress = "in_progress"
	completed  = "completed"
	incomplete = "incomplete"
	failed     = "failed"
)

type response struct {
	ID         string            `json:"id"`
	Object     string            `json:"object"`
	CreatedAt  int64             `json:"created_at"`
	Model      string            `json:"model"`
	Status     string            `json:"status"`
	Error      map[string]string `json:"error"`
	Incomplete map[string]string `json:"incomplete_details"`
	Output     []*outputItem     `json:"output"`
	Usage      *responseUsage    `json:"usage"`

	// The request's settings, repeated.
	Store             bool            `json:"store"`
	Temperature       float32         `json:"temperature"`
	TopP              float32         `json:"top_p"`
	Instructions      json.RawMessage `json:"instructions"`
	MaxOutputTokens   json.RawMessage `json:"max_output_tokens"`
	Metadata          json.RawMessage `json:"metadata"`
	ParallelToolCalls json.RawMessage `json:"parallel_tool_calls"`
	Text              json.RawMessage `json:"text"`
	ToolChoice        json.RawMessage `json:"tool_choice"`
	Tools             json.RawMessage `json:"tools"`
}

type responseUsage struct {
	InputTokens   int            `json:"input_tokens"`
	InputDetails  map[string]int `json:"input_tokens_details"`
	OutputTokens  int            `json:"output_tokens"`
	OutputDetails map[string]int `json:"output_tokens_details"`
	TotalTokens   int            `json:"total_tokens"`
}

// outputItem is a message, reasoning or a function call.
type outputItem struct {
	ID        string        `json:"id"`
	Type      string        `json:"type"`
	Status    string        `json:"status"`
	Role      string        `json:"role,omitempty"`
	Content   []contentPart `json:"content,omitzero"`
	Summary   []struct{}    `json:"summary,omitzero"`
	CallID    string        `json:"call_id,omitempty"`
	Name      string        `json:"name,omitempty"`
	Arguments *string       `json:"arguments,omitempty"`
}

type contentPart struct {
	Type        string     `json:"type"`
	Text        string     `json:"text"`
	Annotations []struct{} `json:"annotations,omitzero"`
}

// responseEvent has the members of every kind of event.
type responseEvent struct {
	Type         string       `json:"type"`
	Sequence     int          `json:"sequence_number"`
	Response     *response    `json:"response,omitempty"`
	OutputIndex  *int         `json:"output_index,omitempty"`
	Item         *outputItem  `json:"item,omitempty"`
	ItemID       string       `json:"item_id,omitempty"`
	ContentIndex *int         `json:"content_index,omitempty"`
	Part         *contentPart `json:"part,omitempty"`
	Delta        string       `json:"delta,omitempty"`
	Text         *string      `json:"text,omitempty"`
	Name         string       `json:"name,omitempty"`
	Arguments    *string      `json:"arguments,omitempty"`
	Logprobs     []struct{}   `json:"logprobs,omitzero"`
	Error        *failure     `json:"error,omitempty"`
}

// textEvents names the events that carry each kind of text, before .delta or .done.
var textEvents = map[reply.Kind]string{
	reply.Content:   "response.output_text",
	reply.Reasoning: "response.reasoning_text",
	reply.Arguments: "response.function_call_arguments",
}

// responseFormat builds the response item by item. A whole answer is a stream whose events go nowhere.
type responseFormat struct {
	response response
	// out is nil unless the answer is streamed.
	out    *httpx.Exchange
	events int

	// open is the item that is being written, and kind is that of its text.
	open *outputItem
	kind reply.Kind
	text strings.Builder
}

func (f *responseFormat) SendChunk(x *httpx.Exchange, c *generate.Choice) {
	f.out = x
	if !c.HasBegun {
		f.emit(responseEvent{Type: "response.created", Response: &f.response})
		f.emit(responseEvent{Type: "response.in_progress", Response: &f.response})
	}
	for _, part := range c.Parts {
		if f.open == nil || part.Kind != f.kind {
			f.closeItem(completed)
			f.openItem(part)
		}
		if part.Kind != reply.Call {
			f.text.WriteString(part.Text)
			event := f.textEvent(".delta")
			event.Delta = part.Text
			f.emit(event)
		}
	}
}

func (f *responseFormat) SendEnd(_ *httpx.Exchange, choices []generate.Choice) {
	r := &f.response
	r.Status = completed
	if choices[0].Finish == request.Length {
		r.Status = incomplete
		r.Incomplete = map[string]string{"reason": "max_output_tokens"}
	}
	if len(r.Output) == 0 {
		f.openItem(reply.Part{Kind: reply.Content})
	}
	f.closeItem(r.Status)
	u := usageOf(generate.TotalUsage(choices))
	r.Usage = &responseUsage{
		InputTokens: u.PromptTokens, OutputTokens: u.CompletionTokens, TotalTokens: u.TotalTokens,
		InputDetails:  map[string]int{"cached_tokens": u.Prompt.Cached, "cache_write_tokens": 0},
		OutputDetails: map[string]int{"reasoning_tokens": u.Completion.Reasoning},
	}
	f.emit(responseEvent{Type: "response." + r.Status, Response: r})
}

// SendFailure also gives the event an error member, which is what makes OpenAI's clients raise.
func (f *responseFormat) SendFailure(_ *httpx.Exchange, cause *httpx.Error) {
	f.closeItem(incomplete)
	f.response.Status = failed
	f.response.Error = map[string]string{"code": "server_error", "message": cause.Message}
	f.emit(responseEvent{Type: "response.failed", Response: &f.response, Error: failureOf(cause)})
}

func (f *responseFormat) Whole(choices []generate.Choice) any {
	f.SendChunk(nil, &choices[0])
	f.SendEnd(nil, choices)
	return &f.response
}

func (f *responseFormat) openItem(first reply.Part) {
	var item *outputItem
	f.kind = first.Kind
	switch first.Kind {
	case reply.Content:
		item = &outputItem{ID: "msg_" + httpx.RandomID(), Type: "message", Role: "assistant", Content: []contentPart{}}
	case reply.Reasoning:
		item = &outputItem{ID: "rs_" + httpx.RandomID(), Type: "reasoning", Summary: []struct{}{}, Content: []contentPart{}}
	default:
		item = &outputItem{ID: "fc_" + httpx.RandomID(), Type: "function_call", CallID: "call_" + httpx.RandomID(), Name: first.Text, Arguments: new("")}
		f.kind = reply.Arguments
	}
	item.Status = inProgress
	f.open = item
	f.text.Reset()
	f.response.Output = append(f.response.Output, item)
	f.emitItem("response.output_item.added")
	if f.kind != reply.Arguments {
		f.emitPart("response.content_part.added")
	}
}

func (f *responseFormat) closeItem(status string) {
	if f.open == nil {
		return
	}
	text, done := f.text.String(), f.textEvent(".done")
	if f.kind == reply.Arguments {
		f.open.Arguments = &text
		done.Arguments = &text
		done.Name = f.open.Name
		f.emit(done)
	} else {
		f.open.Content = []contentPart{f.part()}
		done.Text = &text
		f.emit(done)
		f.emitPart("response.content_part.done")
	}
	f.open.Status = status
	f.emitItem("response.output_item.done")
	f.open = nil
}

func (f *responseFormat) part() contentPart {
	if f.kind == reply.Reasoning {
		return contentPart{Type: "reasoning_text", Text: f.text.String()}
	}
	return contentPart{Type: "output_text", Text: f.text.String(), Annotations: []struct{}{}}
}

func (f *responseFormat) textEvent(suffix string) responseEvent {
	event := responseEvent{Type: textEvents[f.kind] + suffix, OutputIndex: f.outputIndex(), ItemID: f.open.ID}
	if f.kind != reply.Arguments {
		event.ContentIndex = new(0)
	}
	if f.kind == reply.Content {
		event.Logprobs = []struct{}{}
	}
	return event
}

func (f *responseFormat) outputIndex() *int { return new(len(f.response.Output) - 1) }

func (f *responseFormat) emitItem(name string) {
	f.emit(responseEvent{Type: name, OutputIndex: f.outputIndex(), Item: f.open})
}

func (f *responseFormat) emitPart(name string) {
	f.emit(responseEvent{Type: name, OutputIndex: f.outputIndex(), ItemID: f.open.ID, ContentIndex: new(0), Part: new(f.part())})
}

func (f *responseFormat) emit(event responseEvent) {
	if f.out != nil {
		event.Sequence = f.events
		f.events++
		f.out.Event(event.Type, &event)
	}
}
