package drafter

import (
	"context"
	"slices"
	"time"

	"github.com/lockstep/lockstep/internal/arch"
	"github.com/lockstep/lockstep/internal/engine/cpu"
	"github.com/lockstep/lockstep/internal/engine/device"
	"github.com/lockstep/lockstep/internal/engine/model"
	"github.com/lockstep/lockstep/internal/files/checkpoint"
	"github.com/lockstep/lockstep/internal/report"
	"github.com/lockstep/lockstep/internal/wire"
)

// recurrent is an LSTM or MLP speculator, which starts from the model's hidden state and keeps nothing between steps.
type recurrent struct {
	*arctic
	target *model.Model
	states [][]float32
	newest []int32
	counts []int
}

func loadSpeculator(ctx context.Context, config arch.Speculator, source checkpoint.Source, target *model.Model, dev device.Device, pool *cpu.Pool) (network, error) {
	// A draft never changes an answer, so the matrices are always quantized.
	a, err := loadArctic(ctx, config, arch.Q8_0, source, dev, pool)
	if err != nil {
		return nil, err
	}
	return &recurrent{arctic: a, target: target}, nil
}

func (r *recurrent) pages() *model.Model { return nil }

func (r *recurrent) guess(_ context.Context, step *judgedStep, into *wire.Guesses) error {
	start, asks := time.Now(), step.asks
	r.newest, r.counts = r.newest[:0], r.counts[:0]
	for i, a := range asks {
		if i == len(r.states) {
			r.states = append(r.states, make([]float32, r.config.Hidden))
		}
		if err := r.target.Hidden(a.row, r.states[i]); err != nil {
			return err
		}
		r.newest = append(r.newest, a.newest)
		r.counts = append(r.counts, a.Ahead)
	}
	drafts, err := r.draft(r.states[:len(asks)], r.newest, r.counts)
	if err != nil {
		return err
	}
	for i, draft := range drafts {
		into.Tokens[i].Tokens = draft
	}
	rounds := slices.Max(r.counts)
	into.Rounds = slices.Repeat([]wire.Round{{Tokens: len(asks), Took: since(start) / report.Micros(rounds)}}, rounds)
	return nil
}
