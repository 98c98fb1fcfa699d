// Package openai is OpenAI's protocol for completions and chats, with the fields and routes that vLLM and llama-server
// add to it. Each route decodes its body into a generate.Request, and has a format in which the choices are written.
package openai

import (
	"net/http"
	"time"

	"github.com/lockstep/lockstep/coordinator/internal/api/decode"
	"github.com/lockstep/lockstep/coordinator/internal/api/httpx"
)

// Protocol serves the routes. It is safe for concurrent use.
type Protocol struct {
	model *decode.Model
	// repeatsReasoning sends reasoning under llama-server's name too.
	repeatsReasoning bool
	started          time.Time
}

// New returns the protocol. With repeatsReasoning, a chat's reply has reasoning_content beside reasoning.
func New(model *decode.Model, repeatsReasoning bool) *Protocol {
	return &Protocol{model: model, repeatsReasoning: repeatsReasoning, started: time.Now()}
}

// Keys returns the API key that a request bears, if any.
func (*Protocol) Keys(header http.Header) []string { return httpx.BearerTokens(header) }

// DemandKey sets the answer's headers for a request without a good key, and says how to send one.
func (*Protocol) DemandKey(header http.Header) (how string) {
	header.Set("WWW-Authenticate", "Bearer")
	return "the header Authorization: Bearer KEY"
}

// ErrorBody is the JSON that reports an error.
func (*Protocol) ErrorBody(e *httpx.Error) any { return ErrorBody(e) }

// Completions serves text completions.
func (p *Protocol) Completions(x *httpx.Exchange) error { return p.model.Generate(x, decodeCompletion) }

// Chat serves chat completions.
func (p *Protocol) Chat(x *httpx.Exchange) error { return p.model.Generate(x, p.decodeChat) }

// CountChat returns the length of a chat's prompt.
func (p *Protocol) CountChat(x *httpx.Exchange) error {
	d, err := p.model.Read(x, func(d *decode.Decoder) error {
		_, err := p.decodeChat(d)
		return err
	})
	if err != nil {
		return err
	}
	return d.AnswerCount(httpx.NewObject().With("object", "response.input_tokens"))
}

func (p *Protocol) card(name string) httpx.Object {
	card := httpx.NewObject().With("id", name).With("object", "model").With("created", p.started.Unix()).With("owned_by", "lockstep")
	return card.With("root", p.model.Root).With("max_model_len", p.model.MaxModelLen)
}

// Models lists the names of the model.
func (p *Protocol) Models(x *httpx.Exchange) error {
	cards := httpx.List{Len: len(p.model.Names), Item: func(i int) any { return p.card(p.model.Names[i]) }}
	return x.Send(http.StatusOK, httpx.NewObject().With("data", cards).With("object", "list"))
}

// Model describes the model of the name in the path.
func (p *Protocol) Model(x *httpx.Exchange) error {
	name := x.Request.PathValue("name")
	if err := p.model.CheckName(name); err != nil {
		return err
	}
	return x.Send(http.StatusOK, p.card(name))
}
