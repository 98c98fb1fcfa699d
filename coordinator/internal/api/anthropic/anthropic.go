// Package anthropic is Anthropic's Messages API.
package anthropic

import (
	"cmp"
	"net/http"
	"time"

	"github.com/lockstep/lockstep/coordinator/internal/api/decode"
	"github.com/lockstep/lockstep/coordinator/internal/api/httpx"
	"github.com/lockstep/lockstep/internal/fault"
)

// Protocol serves the routes. It is safe for concurrent use.
type Protocol struct {
	model   *decode.Model
	started time.Time
}

// New returns the protocol.
func New(model *decode.Model) *Protocol { return &Protocol{model: model, started: time.Now()} }

// IsSpokenIn reports whether a request comes from one of Anthropic's clients, which all name the API's version.
func IsSpokenIn(header http.Header) bool { return header.Get("Anthropic-Version") != "" }

// Keys returns the API keys that a request bears. A client that has both kinds of credential sends both.
func (*Protocol) Keys(header http.Header) []string {
	keys := httpx.BearerTokens(header)
	if key := header.Get("X-Api-Key"); key != "" {
		keys = append(keys, key)
	}
	return keys
}

// DemandKey says how to send a key.
func (*Protocol) DemandKey(http.Header) (how string) { return "the header x-api-key" }

// ErrorBody is the JSON that reports an error.
func (*Protocol) ErrorBody(e *httpx.Error) any { return errorBody(e) }

var errorTypes = map[int]string{
	http.StatusUnauthorized:          "authentication_error",
	http.StatusForbidden:             "permission_error",
	http.StatusNotFound:              "not_found_error",
	http.StatusRequestEntityTooLarge: "request_too_large",
	http.StatusTooManyRequests:       "rate_limit_error",
	http.StatusInternalServerError:   "api_error",
	http.StatusServiceUnavailable:    "overloaded_error",
}

type failure struct {
	Type    string         `json:"type"`
	Message string         `json:"message"`
	Details map[string]any `json:"details,omitempty"`
	Fault   *fault.Error   `json:"fault,omitempty"`
}

func errorBody(e *httpx.Error) httpx.Object {
	f := failure{Type: cmp.Or(errorTypes[e.Status], "invalid_request_error"), Message: e.Message, Fault: e.Fault}
	if e.Field == "thread" {
		// The SDK's tool runner asks for a thread by default. This code makes it go on without one.
		f.Details = map[string]any{"error_code": "thread_unsupported_request", "unsupported": []string{e.Field}}
	}
	return typed("error").With("error", f)
}

// typed starts an object in the way that all of this protocol's start.
func typed(name string) httpx.Object { return httpx.NewObject().With("type", name) }

// Messages answers a conversation.
func (p *Protocol) Messages(x *httpx.Exchange) error {
	setRequestID(x)
	return p.model.Generate(x, decodeMessage)
}

// CountTokens returns the length of the prompt that Messages would make of the same body.
func (p *Protocol) CountTokens(x *httpx.Exchange) error {
	setRequestID(x)
	d, err := p.model.Read(x, func(d *decode.Decoder) error {
		_, err := decodeMessage(d)
		return err
	})
	if err != nil {
		return err
	}
	return d.AnswerCount(httpx.NewObject())
}

// setRequestID repeats the id under the name that Anthropic's clients read.
func setRequestID(x *httpx.Exchange) { x.Writer.Header().Set("Request-Id", x.ID()) }

// card has OpenAI's members too, since a proxy may pass this protocol's header on for a client of that one.
func (p *Protocol) card(name string) httpx.Object {
	card := typed("model").With("id", name).With("display_name", name).With("created_at", p.started.UTC().Format(time.RFC3339))
	card = card.With("max_input_tokens", p.model.MaxModelLen).With("max_tokens", p.model.MaxModelLen)
	card = card.With("object", "model").With("created", p.started.Unix()).With("owned_by", "lockstep")
	return card.With("root", p.model.Root).With("max_model_len", p.model.MaxModelLen)
}

// Models lists the names of the model.
func (p *Protocol) Models(x *httpx.Exchange) error {
	names := p.model.Names
	list := httpx.NewObject().With("data", httpx.List{Len: len(names), Item: func(i int) any { return p.card(names[i]) }})
	return x.Send(http.StatusOK, list.With("object", "list").With("has_more", false).With("first_id", names[0]).With("last_id", names[len(names)-1]))
}

// Model describes the model of the name in the path.
func (p *Protocol) Model(x *httpx.Exchange) error {
	name := x.Request.PathValue("name")
	if err := p.model.CheckName(name); err != nil {
		return err
	}
	return x.Send(http.StatusOK, p.card(name))
}
