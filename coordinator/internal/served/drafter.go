package served

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/lockstep/lockstep/internal/arch"
	"github.com/lockstep/lockstep/internal/files/checkpoint"
	"github.com/lockstep/lockstep/internal/text/tokenizer"
	"github.com/lockstep/lockstep/internal/wire"
)

// Drafter is what the coordinator knows of the neural drafter.
type Drafter struct {
	wire.Drafter
	files checkpoint.Weights // It is nil for dummy weights.
}

func (d *Drafter) close() {
	if d != nil && d.files != nil {
		_ = d.files.Close()
	}
}

// drafterOpener checks that a drafter fits its target, and completes the speculation's limits from the drafter's files.
type drafterOpener struct {
	target   *Model
	settings *Settings
	limits   *Speculation
	drafter  Drafter
}

// openDrafter returns nil if the model is to have no neural drafter.
func openDrafter(ctx context.Context, target *Model, s *Settings) (*Drafter, error) {
	o := &drafterOpener{target: target, settings: s, limits: &target.Speculation}
	o.preferMTP()
	if o.limits.NeuralTokens == 0 {
		return nil, nil
	}
	if err := o.open(ctx); err != nil {
		o.drafter.close()
		return nil, fmt.Errorf("--speculative-config: %w", err)
	}
	o.limits.NeuralDigest = o.drafter.Digest
	return &o.drafter, nil
}

func (o *drafterOpener) open(ctx context.Context) (err error) {
	d, limits := &o.drafter, o.limits
	if limits.Model == "" {
		return o.openOwnMTP()
	}
	d.Digest = wire.DummyDigest
	if d.Dir, err = o.settings.resolve(ctx, limits.Model, limits.Revision); err != nil {
		return err
	}
	if limits.Method == fromModel {
		limits.Method = methodOf(d.Dir)
	}
	switch limits.Method {
	case Speculator:
		err = o.openSpeculator()
	case MTP:
		err = o.openSeparateMTP()
	default:
		err = o.openDraftModel()
	}
	if err == nil && d.files != nil {
		d.Digest, d.Stamp, err = identify(ctx, d.files.Files(), o.settings.Private)
	}
	return err
}

// methodOf tells from a drafter's files what kind it is.
func methodOf(path string) Method {
	switch {
	case checkpoint.IsSpeculator(path):
		return Speculator
	case holdsOnlyMTP(path):
		return MTP
	}
	return DraftModel
}

func (o *drafterOpener) openSpeculator() error {
	d, limits := &o.drafter, o.limits
	config, err := checkpoint.ReadSpeculatorConfig(d.Dir)
	if err != nil {
		return err
	}
	if d.Speculator = &config; !o.settings.DummyWeights {
		files, err := checkpoint.OpenSpeculator(d.Dir)
		if err != nil {
			return err
		}
		d.files = files
	}
	switch {
	case limits.Quantization != "" && limits.Quantization != "q8_0":
		return fmt.Errorf("a speculator runs in q8_0, not %q: leave quantization out", limits.Quantization)
	case !limits.NeuralTokensGiven:
		limits.NeuralTokens = d.Speculator.Predict
	case limits.NeuralTokens > d.Speculator.Predict:
		return fmt.Errorf("num_speculative_tokens is %d, but the speculator predicts at most %d: lower it", limits.NeuralTokens, d.Speculator.Predict)
	}
	return d.Speculator.Check(o.target.Config)
}

func (o *drafterOpener) openDraftModel() error {
	d, limits := &o.drafter, o.limits
	files, config, err := openCheckpoint(d.Dir, o.settings.DummyWeights)
	if err != nil {
		return err
	} else if files != nil {
		d.files = files
	}
	if config.IsRecurrent() {
		return errors.New("the draft model has recurrent state, which only the served model can have: choose one with attention in every layer")
	}
	if config.Vocab != o.target.Config.Vocab {
		return fmt.Errorf("the draft model has a vocabulary of %d and the model one of %d: choose one with the same vocab_size, padding included", config.Vocab, o.target.Config.Vocab)
	}
	return cmp.Or(o.describeDraftModel(config, limits.Quantization), sameTokens(d.Dir, o.target.Path))
}

func (o *drafterOpener) describeDraftModel(config arch.Config, quantization string) (err error) {
	d, limits := &o.drafter, o.limits
	if quantization == "" && !isQuantized(config) {
		quantization = "q8_0" // Its precision cannot change an answer, so by default it is the fast one.
	}
	d.Model = &config
	if d.Quantization, err = quantizationAtLoad(quantization, cmp.Or(d.Dir, o.target.Path), config); err != nil {
		return err
	}
	limits.NeuralContext = min(limits.NeuralContext, config.Context)
	return d.Spec(1).Check()
}

// sameTokens refuses a draft model whose ids mean other text than the model's.
func sameTokens(draftPath, modelPath string) error {
	if !tokenizer.Exists(draftPath) || !tokenizer.Exists(modelPath) {
		return nil // the size is all there is to compare
	}
	draft, draftErr := tokenizer.Load(draftPath)
	target, targetErr := tokenizer.Load(modelPath)
	if err := cmp.Or(draftErr, targetErr); err != nil {
		return err
	}
	for id := range int32(max(draft.Size(), target.Size())) {
		if draft.Piece(id) != target.Piece(id) {
			return fmt.Errorf("token %d is %q to the draft model and %q to the model: choose a draft model with the same tokenizer", id, draft.Piece(id), target.Piece(id))
		}
	}
	return nil
}
