package drafter

import (
	"context"
	"slices"
	"time"

	"github.com/lockstep/lockstep/internal/arch"
	"github.com/lockstep/lockstep/internal/engine/cpu"
	"github.com/lockstep/lockstep/internal/engine/device"
	"github.com/lockstep/lockstep/internal/engine/model"
	"github.com/lockstep/lockstep/internal/engine/sample"
	"github.com/lockstep/lockstep/internal/fault"
	"github.com/lockstep/lockstep/internal/files/checkpoint"
	"github.com/lockstep/lockstep/internal/layout"
	"github.com/lockstep/lockstep/internal/wire"
)

// A sequence that is far behind catches up in pieces of this size, which bounds the memory of a pass.
const catchUpTokens = 256

// draftModel is a small decoder. It computes a sequence only when asked to guess, so it costs nothing while it does not pay.
type draftModel struct {
	*model.Model
	sampler *sample.Sampler
}

func loadDraftModel(ctx context.Context, spec arch.Spec, source checkpoint.Source, dev device.Device, pool *cpu.Pool) (network, error) {
	m, err := model.Load(ctx, spec, source, dev, pool)
	if err != nil {
		return nil, err
	}
	return &draftModel{m, sample.New(spec.Config, spec.Layout, 0, pool)}, nil
}

// alone is a group of one, for as long as the epoch lasts.
type alone struct{ ctx context.Context }

func (a alone) Enter(int, fault.Phase) error                          { return a.ctx.Err() }
func (a alone) Exchange(_ int, _ fault.Phase, _, _ [][]float32) error { return a.ctx.Err() }

func (d *draftModel) pages() *model.Model { return d.Model }

func (d *draftModel) guess(ctx context.Context, step *judgedStep, into *wire.Guesses) error {
	asks := step.asks
	next := make([]model.Chunk, len(asks))
	for i, a := range asks {
		next[i] = model.Chunk{Tokens: slices.Concat(a.Unseen, a.known(), []int32{a.newest}), Start: a.Start - len(a.Unseen), Pages: a.Pages, Logits: 1}
		for c := &next[i]; len(c.Tokens) > catchUpTokens; c.Tokens, c.Start = c.Tokens[catchUpTokens:], c.Start+catchUpTokens {
			if _, err := d.round(ctx, []model.Chunk{{Tokens: c.Tokens[:catchUpTokens], Start: c.Start, Pages: c.Pages}}, nil, into); err != nil {
				return err
			}
		}
	}
	for {
		var chunks []model.Chunk
		var rows []sample.Row
		var members []int
		for i, tokens := 0, 0; i < len(asks) && tokens < catchUpTokens; i++ {
			if c := next[i]; asks[i].wants(&into.Tokens[i]) {
				chunks, members, tokens = append(chunks, c), append(members, i), tokens+len(c.Tokens)
				rows = append(rows, asks[i].guessRow(len(into.Tokens[i].Tokens)))
			}
		}
		if len(chunks) == 0 {
			return nil
		}
		drawn, err := d.round(ctx, chunks, rows, into)
		if err != nil {
			return err
		}
		for row, i := range members {
			extend(&into.Tokens[i], drawn[row])
			next[i].Tokens, next[i].Start = []int32{drawn[row].ID}, rows[row].Position
		}
	}
}

func (d *draftModel) round(ctx context.Context, chunks []model.Chunk, rows []sample.Row, into *wire.Guesses) ([]wire.Token, error) {
	start, group := time.Now(), alone{ctx}
	if err := d.Forward(group, &model.Batch{Chunks: chunks}); err != nil {
		return nil, err
	}
	logits, stride, err := d.Logits(group, layout.Span{To: len(rows)})
	if err != nil {
		return nil, err
	}
	drawn, err := d.sampler.Sample(group, rows, logits, stride, nil)
	round := wire.Round{Took: since(start)}
	for _, c := range chunks {
		round.Tokens += len(c.Tokens)
	}
	into.Rounds = append(into.Rounds, round)
	return drawn, err
}
