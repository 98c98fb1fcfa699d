package served

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/lockstep/lockstep/coordinator/internal/pages"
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

// openDrafter checks that the drafter fits the model, and completes the speculation's limits from its files.
func (m *Model) openDrafter(ctx context.Context, s *Settings) error {
	limits := &m.Speculation
	if limits.Model == "" {
		return m.openOwnMTP()
	}
	dir, err := s.resolve(ctx, limits.Model, limits.Revision)
	if err != nil {
		return err
	}
	if limits.Method == fromModel {
		limits.Method = methodOf(dir)
	}
	m.Drafter = &Drafter{Drafter: wire.Drafter{Dir: dir, Digest: wire.DummyDigest}}
	switch limits.Method {
	case Speculator:
		err = m.openSpeculator(s.DummyWeights)
	case MTP:
		err = m.openSeparateMTP(s.DummyWeights)
	default:
		err = m.openDraftModel(s.DummyWeights)
	}
	if err == nil && m.Drafter.files != nil {
		m.Drafter.Digest, m.Drafter.Stamp, err = identify(ctx, m.Drafter.files.Files(), s.Private)
	}
	limits.NeuralDigest = m.Drafter.Digest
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

func (m *Model) openSpeculator(dummy bool) error {
	d, limits := m.Drafter, &m.Speculation
	config, err := checkpoint.ReadSpeculatorConfig(d.Dir)
	if err != nil {
		return err
	}
	if d.Speculator = &config; !dummy {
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
	return d.Speculator.Check(m.Config)
}

func (m *Model) openDraftModel(dummy bool) error {
	d, limits := m.Drafter, &m.Speculation
	files, config, err := openCheckpoint(d.Dir, dummy)
	if err != nil {
		return err
	} else if files != nil {
		d.files = files
	}
	if config.IsRecurrent() {
		return errors.New("the draft model has recurrent state, which only the served model can have: choose one with attention in every layer")
	}
	if config.Vocab != m.Config.Vocab {
		return fmt.Errorf("the draft model has a vocabulary of %d and the model one of %d: choose one with the same vocab_size, padding included", config.Vocab, m.Config.Vocab)
	}
	return cmp.Or(m.describeDraftModel(config, limits.Quantization), sameTokens(d.Dir, m.Path))
}

func (m *Model) describeDraftModel(config arch.Config, quantization string) (err error) {
	d, limits := m.Drafter, &m.Speculation
	if quantization == "" && !isQuantized(config) {
		quantization = "q8_0" // Its precision cannot change an answer, so by default it is the fast one.
	}
	d.Model = &config
	if d.Quantization, err = quantizationAtLoad(quantization, cmp.Or(d.Dir, m.Path), config); err != nil {
		return err
	}
	limits.NeuralContext = min(limits.NeuralContext, config.Context)
	return d.Spec(1).Check()
}

// DraftKey is that of the draft model's page for the same tokens as a page of the model.
func (m *Model) DraftKey(page pages.Key) pages.Key {
	return pages.Salted(page, arch.DraftIdentityV1(m.Drafter.Digest, *m.Drafter.Model, m.Drafter.Quantization))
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
