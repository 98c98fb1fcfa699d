// Package responses is OpenAI's Responses API. With a store, a request can build on earlier responses.
package responses

import (
	"cmp"

	"github.com/lockstep/lockstep/coordinator/internal/api/decode"
	"github.com/lockstep/lockstep/coordinator/internal/api/httpx"
	"github.com/lockstep/lockstep/coordinator/internal/api/responses/store"
)

// Protocol serves the routes, whose keys and errors are those of package openai. It is safe for concurrent use.
type Protocol struct {
	model *decode.Model
	// store is nil if nothing is stored.
	store *store.Store
}

// New returns the protocol. The store may be nil.
func New(model *decode.Model, s *store.Store) *Protocol { return &Protocol{model: model, store: s} }

// Create answers a conversation.
func (p *Protocol) Create(x *httpx.Exchange) error {
	var format *responseFormat
	d, err := p.read(x, func(d *decode.Decoder, in *input, tools catalog) (err error) {
		format, err = newFormat(d, tools)
		if err == nil && d.Body.Get("store").Bool(true) && p.store != nil {
			err = format.keepIn(p.store, x, in)
		}
		return err
	})
	if err != nil {
		return err
	}
	return d.Answer(format)
}

// CountTokens returns the length of the prompt that Create would make of the same body.
func (p *Protocol) CountTokens(x *httpx.Exchange) error {
	d, err := p.read(x, func(*decode.Decoder, *input, catalog) error { return nil })
	if err != nil {
		return err
	}
	return d.AnswerCount(httpx.NewObject().With("object", "response.input_tokens"))
}

// read decodes a body in two turns on the cores, so that it holds none while it waits for the store.
func (p *Protocol) read(x *httpx.Exchange, finish func(*decode.Decoder, *input, catalog) error) (*decode.Decoder, error) {
	var in *input
	d, err := p.model.Read(x, func(d *decode.Decoder) error {
		refuseUnsupported(d)
		in = listInput(d.Body)
		return nil
	})
	if err != nil {
		return nil, err
	}
	if err := in.resolve(&reader{store: p.store, exchange: x}); err != nil {
		return nil, err
	}
	return d, x.Decode(int64(len(d.Body.Raw()))+in.storedBytes, func() error {
		tools := readRequest(d, in)
		if err := d.Body.Err(); err != nil {
			return err
		}
		err := finish(d, in, tools)
		return cmp.Or(d.Body.Err(), err)
	})
}
