package drafter

import (
	"context"
	"slices"
	"time"

	"github.com/lockstep/lockstep/internal/arch"
	"github.com/lockstep/lockstep/internal/engine/cpu"
	"github.com/lockstep/lockstep/internal/engine/model"
	"github.com/lockstep/lockstep/internal/engine/sample"
	"github.com/lockstep/lockstep/internal/files/checkpoint"
	"github.com/lockstep/lockstep/internal/layout"
	"github.com/lockstep/lockstep/internal/wire"
)

// maxGuessRows bounds the memory of the logits from which guesses are drawn at one time.
const maxGuessRows = 64

// mtp is the model's own head for multi-token prediction. It needs the model's states, which last for one step only, so
// it follows every token that the model computes. A token for which it guesses nothing costs only its keys and values.
type mtp struct {
	*model.MTP
	sampler *sample.Sampler
}

func loadMTP(ctx context.Context, spec arch.Spec, source checkpoint.Source, target *model.Model, pool *cpu.Pool) (network, error) {
	head, err := model.LoadMTP(ctx, spec, source, target, pool)
	if err != nil {
		return nil, err
	}
	return &mtp{head, sample.New(spec.Config, spec.Layout, 0, pool)}, nil
}

func (m *mtp) pages() *model.Model { return m.Model }

func (m *mtp) guess(ctx context.Context, step *judgedStep, into *wire.Guesses) error {
	start, group := time.Now(), alone{ctx}
	batch, rows := following(step)
	if err := m.Follow(group, batch, rows); err != nil {
		return err
	}
	// guessing lists the asks that have a logit row in the last pass.
	var guessing []int
	for i := range step.asks {
		guessing = append(guessing, i)
	}
	for len(guessing) > 0 {
		drawn, err := m.draw(group, step.asks, guessing, into)
		if err != nil {
			return err
		}
		into.Rounds = append(into.Rounds, wire.Round{Tokens: len(guessing), Took: since(start)})
		start = time.Now()

		batch.Chunks, rows = batch.Chunks[:0], rows[:0]
		var unfinished []int
		for row, i := range guessing {
			a, guess := step.asks[i], &into.Tokens[i]
			extend(guess, drawn[row])
			if a.wants(guess) {
				position := a.end() + len(guess.Tokens) - 1
				batch.Chunks = append(batch.Chunks, model.Chunk{Tokens: []int32{drawn[row].ID}, Start: position, Pages: a.Pages, Logits: 1})
				rows = append(rows, int32(row))
				unfinished = append(unfinished, i)
			}
		}
		if guessing = unfinished; len(guessing) > 0 {
			if err := m.Continue(group, batch, rows); err != nil {
				return err
			}
		}
	}
	return nil
}

// following pairs each of a step's tokens that was not rejected with the token after it, and lists their rows.
func following(step *judgedStep) (batch *model.Batch, rows []int32) {
	batch = &model.Batch{}
	first := 0
	for _, c := range step.chunks {
		known := c.known()
		next := slices.Concat(known[1:], []int32{c.newest})
		batch.Chunks = append(batch.Chunks, model.Chunk{Tokens: next, Start: c.Start, Pages: c.Pages, Logits: min(c.Ahead, 1)})
		for i := range known {
			rows = append(rows, int32(first+i))
		}
		first += len(c.Tokens)
	}
	return batch, rows
}

// draw takes the next guess of some asks from the logit rows of the last pass.
func (m *mtp) draw(group alone, asks []judged, guessing []int, earlier *wire.Guesses) (drawn []wire.Token, err error) {
	rows := make([]sample.Row, len(guessing))
	for row, i := range guessing {
		rows[row] = asks[i].guessRow(len(earlier.Tokens[i].Tokens))
	}
	for from := 0; from < len(rows); from += maxGuessRows {
		to := min(from+maxGuessRows, len(rows))
		logits, stride, err := m.Logits(group, layout.Span{From: from, To: to})
		if err != nil {
			return nil, err
		}
		if drawn, err = m.sampler.Sample(group, rows[from:to], logits, stride, drawn); err != nil {
			return nil, err
		}
	}
	return drawn, nil
}
