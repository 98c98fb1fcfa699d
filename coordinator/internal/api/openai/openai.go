// Package openai is OpenAI's protocol, with the fields and routes that vLLM adds to it. Each route decodes its body
// into a generate.Request, and has a format in which the choices are written.
package openai

import (
	"cmp"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/lockstep/lockstep/coordinator/internal/api/field"
	"github.com/lockstep/lockstep/coordinator/internal/api/generate"
	"github.com/lockstep/lockstep/coordinator/internal/api/httpx"
	"github.com/lockstep/lockstep/coordinator/internal/api/respond"
)

// Config describes the model as clients see it.
type Config struct {
	Generator *generate.Generator
	// Names has at least one. Replies use the first.
	Names []string
	// Root says where the model came from.
	Root                            string
	Vocab, MaxModelLen, MaxLogprobs int
	Defaults                        Defaults
}

// Protocol serves the routes. It is safe for concurrent use.
type Protocol struct {
	config  Config
	started int64
}

// New returns the protocol.
func New(cfg Config) *Protocol { return &Protocol{config: cfg, started: time.Now().Unix()} }

// Key returns the API key that a request bears, if any.
func (*Protocol) Key(header http.Header) (key string, ok bool) {
	scheme, key, _ := strings.Cut(header.Get("Authorization"), " ")
	return strings.TrimSpace(key), strings.EqualFold(scheme, "Bearer")
}

// DemandKey sets the answer's headers for a request without a good key, and says how to send one.
func (*Protocol) DemandKey(header http.Header) (how string) {
	header.Set("WWW-Authenticate", "Bearer")
	return "the header Authorization: Bearer KEY"
}

// ErrorBody is the JSON that reports an error.
func (*Protocol) ErrorBody(e *httpx.Error) any { return ErrorBody(e) }

// Completions serves text completions.
func (p *Protocol) Completions(x *httpx.Exchange) error { return p.generate(x, decodeCompletion) }

// Chat serves chat completions.
func (p *Protocol) Chat(x *httpx.Exchange) error { return p.generate(x, decodeChat) }

// Responses serves the Responses API without its stored state: a client sends the whole conversation each time.
func (p *Protocol) Responses(x *httpx.Exchange) error { return p.generate(x, decodeResponse) }

// generate reads the fields that the generating routes share, and leaves the others to decode.
func (p *Protocol) generate(x *httpx.Exchange, decode func(*decoder) (respond.Format, error)) error {
	request := p.config.Defaults.Request
	var format respond.Format
	err := p.readBody(x, func(body field.Object) (err error) {
		x.SuggestID(readLabel(body.Get("request_id")))
		d := &decoder{config: &p.config, body: body, request: &request, id: x.ID(), account: x.Account}
		d.readShared()
		format, err = decode(d)
		return err
	})
	if err != nil {
		return err
	}
	return respond.Generate(x, p.config.Generator, &request, format)
}

// readBody reads a body that may name a model. It returns the first mistake that decode has noted in it.
func (p *Protocol) readBody(x *httpx.Exchange, decode func(field.Object) error) error {
	return x.ReadJSON(func(text string) error {
		body, err := field.Parse(text)
		if err != nil {
			return err
		}
		if name := body.Get("model").Text(); name != "" {
			if err := p.checkModel(name); err != nil {
				return err
			}
		}
		err = decode(body)
		return cmp.Or(body.Err(), err)
	})
}

// Tokenize returns the tokens of a text or of a conversation.
func (p *Protocol) Tokenize(x *httpx.Exchange) error {
	var input generate.Input
	var hasPieces bool
	err := p.readBody(x, func(body field.Object) error {
		input = readInputToTokenize(body)
		hasPieces = body.Get("return_token_strs").Bool(false)
		return nil
	})
	if err != nil {
		return err
	}
	ids, err := p.config.Generator.Tokenize(x.Context(), x.Account, &input)
	if err != nil {
		return err
	}
	var pieces any
	if hasPieces {
		pieces = httpx.List{Len: len(ids), Item: func(i int) any { return p.config.Generator.Piece(ids[i]) }}
	}
	answer := httpx.NewObject().With("count", len(ids)).With("max_model_len", p.config.MaxModelLen)
	return x.Send(http.StatusOK, answer.With("tokens", listOfIDs(ids)).With("token_strs", pieces))
}

// Detokenize returns the text of tokens.
func (p *Protocol) Detokenize(x *httpx.Exchange) error {
	var source generate.Source
	err := p.readBody(x, func(body field.Object) error {
		tokens := body.Get("tokens").Required()
		source = generate.Source{Field: nameOf(tokens), Tokens: tokens.Tokens(p.config.Vocab, maxDetokenized)}
		return nil
	})
	if err != nil {
		return err
	}
	text, err := p.config.Generator.Detokenize(x.Context(), x.Account, &source)
	if err != nil {
		return err
	}
	return x.Send(http.StatusOK, httpx.NewObject().With("prompt", text))
}

type modelCard struct {
	ID          string `json:"id"`
	Object      string `json:"object"`
	Created     int64  `json:"created"`
	OwnedBy     string `json:"owned_by"`
	Root        string `json:"root"`
	MaxModelLen int    `json:"max_model_len"`
}

func (p *Protocol) card(name string) modelCard {
	return modelCard{name, "model", p.started, "lockstep", p.config.Root, p.config.MaxModelLen}
}

// Models lists the names of the model.
func (p *Protocol) Models(x *httpx.Exchange) error {
	cards := make([]modelCard, len(p.config.Names))
	for i, name := range p.config.Names {
		cards[i] = p.card(name)
	}
	return x.Send(http.StatusOK, map[string]any{"object": "list", "data": cards})
}

// Model describes the model of the name in the path.
func (p *Protocol) Model(x *httpx.Exchange) error {
	name := x.Request.PathValue("name")
	if err := p.checkModel(name); err != nil {
		return err
	}
	return x.Send(http.StatusOK, p.card(name))
}

func (p *Protocol) checkModel(name string) error {
	if slices.Contains(p.config.Names, name) {
		return nil
	}
	unknown := httpx.Errorf(http.StatusNotFound, "model %q does not exist; this server has %s", field.Shorten(name), strings.Join(p.config.Names, ", "))
	unknown.Field = "model"
	return unknown
}
