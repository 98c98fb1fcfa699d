// Package decode reads the fields that several protocols share into a generate.Request: sampling, stops, messages,
// tools and output formats, in the spellings of OpenAI, vLLM and llama-server. It refuses those that it cannot honour.
package decode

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

// Model is the served model as clients see it.
type Model struct {
	Generator *generate.Generator
	// Names has at least one. Replies use the first.
	Names []string
	// Root says where the model came from.
	Root                            string
	Vocab, MaxModelLen, MaxLogprobs int
	Defaults                        Defaults
	// KeepAlive is how long a stream may be silent before it gets a comment. Zero sends none.
	KeepAlive time.Duration
	// IsResumable gives events ids, from which a client can resume a stream.
	IsResumable bool
}

// Generate serves a generating route. It reads the shared fields, and leaves the others to read.
func (m *Model) Generate(x *httpx.Exchange, read func(*Decoder) (respond.Format, error)) error {
	var format respond.Format
	d, err := m.Read(x, func(d *Decoder) (err error) {
		format, err = read(d)
		return err
	})
	if err != nil {
		return err
	}
	return d.Answer(format)
}

// Read is the first half of Generate, for a route that has more to do before it answers.
func (m *Model) Read(x *httpx.Exchange, read func(*Decoder) error) (*Decoder, error) {
	d := &Decoder{Model: m, Exchange: x, Request: new(m.Defaults.Request)}
	if m.IsResumable {
		var err error
		if d.resumption, err = respond.NewResumption(x); err != nil {
			return nil, err
		}
	}
	return d, m.ReadBody(x, func(body field.Object) error {
		x.SuggestID(ReadLabel(body.Get("request_id")))
		d.Body = body
		d.readShared()
		return read(d)
	})
}

// ReadBody reads a body that may name a model. It returns the first mistake that read has noted in it.
func (m *Model) ReadBody(x *httpx.Exchange, read func(field.Object) error) error {
	return x.ReadJSON(func(text string) error {
		body, err := field.Parse(text)
		if err != nil {
			return err
		}
		if name := body.Get("model").Text(); name != "" {
			if err := m.CheckName(name); err != nil {
				return err
			}
		}
		err = read(body)
		return cmp.Or(body.Err(), err)
	})
}

// CheckName returns a 404 unless the model is served under a name.
func (m *Model) CheckName(name string) error {
	if slices.Contains(m.Names, name) {
		return nil
	}
	unknown := httpx.Errorf(http.StatusNotFound, "model %q does not exist; this server has %s", field.Shorten(name), strings.Join(m.Names, ", "))
	unknown.Field = "model"
	return unknown
}
