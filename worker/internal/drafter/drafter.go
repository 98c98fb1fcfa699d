// Package drafter runs a neural drafter on the sampling rank. It enters no collective, so no other rank depends on it.
package drafter

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/lockstep/lockstep/internal/engine/cpu"
	"github.com/lockstep/lockstep/internal/engine/device"
	"github.com/lockstep/lockstep/internal/engine/model"
	"github.com/lockstep/lockstep/internal/files/checkpoint"
	"github.com/lockstep/lockstep/internal/report"
	"github.com/lockstep/lockstep/internal/wire"
)

// Drafter guesses what follows a step. It runs one call at a time.
type Drafter struct {
	network network
	asks    []ask
}

type network interface {
	// guess fills the tokens of one wire.Guess for each ask.
	guess(ctx context.Context, target *model.Model, asks []ask, into *wire.Guesses) error
	Close()
}

// ask is a chunk that wants guesses, after its draft was judged.
type ask struct {
	*wire.Chunk
	accepted int
	newest   int32 // the token drawn after those accepted
	row      int   // the logit row from which it was drawn
}

// Load reads a drafter for a model with this many pages.
func Load(ctx context.Context, d *wire.Drafter, pages int, source checkpoint.Source, dev device.Device, pool *cpu.Pool) (*Drafter, error) {
	var n network
	var err error
	switch {
	case d.Model != nil:
		n, err = loadDraftModel(ctx, d.Spec(pages), source, dev, pool)
	case d.Speculator != nil:
		n, err = loadSpeculator(ctx, *d.Speculator, source, dev, pool)
	default:
		err = errors.New("this worker does not know its kind")
	}
	if err != nil {
		return nil, err
	}
	return &Drafter{network: n}, nil
}

// Model holds a draft model's pages. It is nil for a speculator, which has none.
func (d *Drafter) Model() *model.Model {
	if m, paged := d.network.(*draftModel); paged {
		return m.Model
	}
	return nil
}

// Close frees its memory.
func (d *Drafter) Close() { d.network.Close() }

// Guess answers the chunks that ask for guesses, given the step's tokens. A failure costs only the guesses.
func (d *Drafter) Guess(ctx context.Context, target *model.Model, chunks []wire.Chunk, tokens []wire.Token) (guesses *wire.Guesses) {
	guesses, d.asks = &wire.Guesses{}, d.asks[:0]
	row := 0
	for i := range chunks {
		c := &chunks[i]
		if first := row + len(c.Given); c.Ahead > 0 {
			accepted := c.Accepted(tokens[first:])
			d.asks = append(d.asks, ask{c, accepted, tokens[first+accepted].ID, first + accepted})
			guesses.Tokens = append(guesses.Tokens, wire.Guess{Chunk: i})
		}
		row += c.Rows()
	}
	defer func() {
		if cause := recover(); cause != nil {
			guesses = &wire.Guesses{Failure: fmt.Sprint(cause)}
		}
	}()
	if err := d.network.guess(ctx, target, d.asks, guesses); err != nil {
		return &wire.Guesses{Failure: err.Error()}
	}
	return guesses
}

func since(start time.Time) report.Micros { return report.Micros(time.Since(start).Microseconds()) }
