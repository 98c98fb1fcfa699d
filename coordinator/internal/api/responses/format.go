package responses

import (
	"encoding/json"
	"strings"

	"github.com/lockstep/lockstep/coordinator/internal/api/decode"
	"github.com/lockstep/lockstep/coordinator/internal/api/field"
	"github.com/lockstep/lockstep/coordinator/internal/api/generate"
	"github.com/lockstep/lockstep/coordinator/internal/api/httpx"
	"github.com/lockstep/lockstep/coordinator/internal/api/openai"
	"github.com/lockstep/lockstep/coordinator/internal/api/responses/store"
	"github.com/lockstep/lockstep/coordinator/internal/budget"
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
	Previous          string          `json:"previous_response_id,omitempty"`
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

// responseFormat writes a response, and stores it. A whole answer is a stream whose events go nowhere.
type responseFormat struct {
	response response
	events   events
	output   outputWriter

	// store is nil unless the response is to be stored, together with this input.
	store *store.Store
	input string
}

func newFormat(d *decode.Decoder, tools catalog) (*responseFormat, error) {
	f := &responseFormat{response: response{
		ID: responsePrefix + d.Exchange.ID(), Object: "response", CreatedAt: d.Exchange.Identity().Created, Model: d.Model.Names[0],
		Status: inProgress, Output: []*outputItem{}, Previous: strings.Clone(d.Body.Get("previous_response_id").Text()),
		Temperature: d.Request.Params.Temperature, TopP: d.Request.Params.TopP,
	}}
	f.output = outputWriter{items: &f.response.Output, events: &f.events, tools: tools, sendsReasoning: d.Body.Get("include_reasoning").Bool(true)}
	f.output.identity = d.Exchange.Identity()
	return f, repeatSettings(&f.response, d.Body, d.Exchange.Account)
}

// repeatSettings copies the fields that an answer repeats as the client wrote them.
func repeatSettings(r *response, body field.Object, account *budget.Account) error {
	// Each is kept, escaped by the encoder, and buffered.
	const copies = 3
	for _, setting := range []struct {
		name, fallback string
		to             *json.RawMessage
	}{
		{"instructions", "null", &r.Instructions},
		{"max_output_tokens", "null", &r.MaxOutputTokens},
		{"metadata", "{}", &r.Metadata},
		{"parallel_tool_calls", "true", &r.ParallelToolCalls},
		{"text", `{"format":{"type":"text"}}`, &r.Text},
		{"tool_choice", `"auto"`, &r.ToolChoice},
		{"tools", "[]", &r.Tools},
	} {
		text := setting.fallback
		if v := body.Get(setting.name); v.Present() {
			text = v.Raw()
		}
		if err := account.Reserve(copies*httpx.EscapedLen(text), "its reply"); err != nil {
			return err
		}
		*setting.to = json.RawMessage(text)
	}
	return nil
}

// keepIn has the response stored once it is complete. It refuses an input that the store could not hold.
func (f *responseFormat) keepIn(s *store.Store, x *httpx.Exchange, in *input) error {
	// The input is kept, and copied into the record.
	const copies = 2
	size := in.jsonBytes()
	if size > s.MaxRecordBytes() {
		in.source.Refuse("takes %d bytes, and a stored response may take %d; set store to false, or raise --responses-store-bytes", size, s.MaxRecordBytes())
		return nil
	}
	if err := x.Account.Reserve(copies*size, "storing it"); err != nil {
		return err
	}
	f.store = s
	f.input = in.json()
	f.output.key = x.Identity().Unique()
	f.response.ID = responsePrefix + f.output.key
	f.response.Store = true
	return nil
}

func (f *responseFormat) SendChunk(x *httpx.Exchange, c *generate.Choice) {
	f.begin(x)
	f.output.add(c.Parts)
}

func (f *responseFormat) begin(x *httpx.Exchange) {
	if f.events.out == nil {
		f.events.out = x
		f.events.emit(event{Type: "response.created", Response: &f.response})
		f.events.emit(event{Type: "response.in_progress", Response: &f.response})
	}
}

// Keep completes the response, and stores it before the client can ask for it.
func (f *responseFormat) Keep(x *httpx.Exchange, choices []generate.Choice) error {
	c, r := &choices[0], &f.response
	// A stream has no parts left.
	f.output.add(c.Parts)
	r.Status = completed
	if c.Finish == request.Length {
		r.Status = incomplete
		r.Incomplete = map[string]string{"reason": "max_output_tokens"}
	}
	f.output.end(r.Status)
	u := c.Usage()
	r.Usage = &responseUsage{
		InputTokens: u.Prompt, OutputTokens: u.Generated, TotalTokens: u.Prompt + u.Generated,
		InputDetails:  map[string]int{"cached_tokens": u.Cached, "cache_write_tokens": 0},
		OutputDetails: map[string]int{"reasoning_tokens": u.Reasoned},
	}
	if f.store == nil {
		return nil
	}
	text, err := json.Marshal(r)
	if err != nil {
		return err
	}
	return explain(f.store.Save(x.Context(), f.output.key, store.Record{Response: string(text), Input: f.input}))
}

func (f *responseFormat) SendEnd(*httpx.Exchange, []generate.Choice) {
	f.events.emit(event{Type: "response." + f.response.Status, Response: &f.response})
}

// SendFailure also gives the event an error member, which is what makes OpenAI's clients raise.
func (f *responseFormat) SendFailure(x *httpx.Exchange, cause *httpx.Error) {
	f.begin(x)
	f.output.closeItem(incomplete)
	f.response.Status = failed
	f.response.Store = false
	f.response.Error = map[string]string{"code": "server_error", "message": cause.Message}
	f.events.emit(event{Type: "response.failed", Response: &f.response, Error: openai.FailureOf(cause)})
}

func (f *responseFormat) Whole([]generate.Choice) any { return &f.response }
