package served

import (
	"errors"
	"fmt"

	"github.com/lockstep/lockstep/internal/arch"
	"github.com/lockstep/lockstep/internal/files/checkpoint"
	"github.com/lockstep/lockstep/internal/wire"
)

// defaultMTPTokens is low because a head is trained for one guess, and each further one reads the whole vocabulary again.
const defaultMTPTokens = 3

// HasMTP reports whether the drafter is an MTP head, which follows every token that the model computes.
func (m *Model) HasMTP() bool { return m.HasDraftModel() && m.Drafter.Model.MTP }

// preferMTP adds the model's own MTP head to the drafters, if it has one and the user has not chosen a method.
func (m *Model) preferMTP() {
	limits := &m.Speculation
	if !limits.isDefault || m.files == nil {
		return
	}
	_, err := m.files.MTP()
	switch {
	case err == nil:
		limits.Method = MTP
		limits.NeuralTokens = min(defaultMTPTokens, limits.SuffixTokens)
	case !errors.Is(err, checkpoint.ErrNoMTP):
		limits.UnusableMTP = err
	}
}

// openOwnMTP makes the head that is in the model's files the drafter.
func (m *Model) openOwnMTP() (err error) {
	m.Drafter = &Drafter{Drafter: wire.Drafter{InModel: true, Digest: m.Digest, Stamp: m.Stamp}}
	m.Speculation.NeuralDigest = m.Digest
	head := m.Config.MTPHead()
	if m.files != nil {
		head, err = m.files.MTP()
	}
	if err != nil {
		return fmt.Errorf(`the method mtp does not work with this model, because %w: use another method, or name a file with the head as "model"`, err)
	}
	return m.fitMTP(head)
}

// openSeparateMTP makes the head that is in the drafter's files the drafter.
func (m *Model) openSeparateMTP(dummy bool) error {
	files, err := checkpoint.OpenMTP(m.Drafter.Dir)
	if err != nil {
		return err
	}
	head, err := files.MTP()
	if dummy {
		_ = files.Close()
	} else {
		m.Drafter.files = files
	}
	if err != nil {
		return fmt.Errorf("%s cannot be the drafter, because %w", m.Drafter.Dir, err)
	}
	if head.Hidden != m.Config.Hidden || head.Vocab != m.Config.Vocab {
		return fmt.Errorf("the MTP head has a hidden size of %d and a vocabulary of %d, and the model %d and %d: use the head of this model",
			head.Hidden, head.Vocab, m.Config.Hidden, m.Config.Vocab)
	}
	return m.fitMTP(head)
}

// fitMTP gives a head the model's positions, which --hf-overrides may have changed.
func (m *Model) fitMTP(head arch.Config) error {
	c := &m.Config
	head.Context, head.RopeTheta, head.RopeScaling, head.RopeDivisors = c.Context, c.RopeTheta, c.RopeScaling, c.RopeDivisors
	if !m.Speculation.NeuralTokensGiven {
		m.Speculation.NeuralTokens = min(m.Speculation.NeuralTokens, defaultMTPTokens)
	}
	return m.describeDraftModel(head, m.Speculation.Quantization)
}

// holdsOnlyMTP reports whether a path is a file that has a model's MTP head without the model.
func holdsOnlyMTP(path string) bool {
	if whole, err := checkpoint.Open(path); err == nil {
		_ = whole.Close()
		return false
	}
	files, err := checkpoint.OpenMTP(path)
	if err != nil {
		return false
	}
	defer files.Close()
	_, err = files.MTP()
	return !errors.Is(err, checkpoint.ErrNoMTP)
}
