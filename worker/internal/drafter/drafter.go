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
	step    judgedStep
}

type network interface {
	// guess fills the tokens of one wire.Guess for each ask.
	guess(ctx context.Context, step *judgedStep, into *wire.Guesses) error
	// pages returns the model that holds its pages, or nil if it has none.
	pages() *model.Model
	Close()
}

// Load reads a drafter for a model with this many pages. It must be closed before that model.
func Load(ctx context.Context, d *wire.Drafter, target *model.Model, pages int, source checkpoint.Source, dev device.Device, pool *cpu.Pool) (*Drafter, error) {
	var n network
	var err error
	switch {
	case d.Model != nil && d.Model.MTP:
		n, err = loadMTP(ctx, d.Spec(pages), source, target, pool)
	case d.Model != nil:
		n, err = loadDraftModel(ctx, d.Spec(pages), source, dev, pool)
	case d.Speculator != nil:
		n, err = loadSpeculator(ctx, *d.Speculator, source, target, dev, pool)
	default:
		err = errors.New("this worker does not know its kind")
	}
	if err != nil {
		return nil, err
	}
	return &Drafter{network: n}, nil
}

// Model holds the pages of a draft model or an MTP head. It is nil for a speculator, which has none.
func (d *Drafter) Model() *model.Model { return d.network.pages() }

// Close frees its memory.
func (d *Drafter) Close() { d.network.Close() }

// Guess answers the chunks that ask for guesses, given the step's tokens. A failure costs only the guesses.
func (d *Drafter) Guess(ctx context.Context, chunks []wire.Chunk, tokens []wire.Token) (guesses *wire.Guesses) {
	guesses = &wire.Guesses{Tokens: d.step.fill(chunks, tokens)}
	defer func() {
		if cause := recover(); cause != nil {
			guesses = &wire.Guesses{Failure: fmt.Sprint(cause)}
		}
	}()
	if err := d.network.guess(ctx, &d.step, guesses); err != nil {
		return &wire.Guesses{Failure: err.Error()}
	}
	return guesses
}

func since(start time.Time) report.Micros { return report.Micros(time.Since(start).Microseconds()) }
