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

// preferMTP adds the model's own MTP head to the drafters, if it has one and the user has not chosen a method.
func (o *drafterOpener) preferMTP() {
	limits := o.limits
	if !limits.isDefault || o.target.files == nil {
		return
	}
	_, err := o.target.files.MTP()
	switch {
	case err == nil:
		limits.Method = MTP
		limits.NeuralTokens = min(defaultMTPTokens, limits.SuffixTokens)
	case !errors.Is(err, checkpoint.ErrNoMTP):
		limits.UnusableMTP = err
	}
}

// openOwnMTP makes the head that is in the model's files the drafter.
func (o *drafterOpener) openOwnMTP() (err error) {
	o.drafter.Drafter = wire.Drafter{InModel: true, Digest: o.target.Digest, Stamp: o.target.Stamp}
	head := o.target.Config.MTPHead()
	if o.target.files != nil {
		head, err = o.target.files.MTP()
	}
	if err != nil {
		return fmt.Errorf(`the method mtp does not work with this model, because %w: use another method, or name a file with the head as "model"`, err)
	}
	return o.fitMTP(head)
}

// openSeparateMTP makes the head that is in the drafter's files the drafter.
func (o *drafterOpener) openSeparateMTP() error {
	files, err := checkpoint.OpenMTP(o.drafter.Dir)
	if err != nil {
		return err
	}
	head, err := files.MTP()
	if o.settings.DummyWeights {
		_ = files.Close()
	} else {
		o.drafter.files = files
	}
	if err != nil {
		return fmt.Errorf("%s cannot be the drafter, because %w", o.drafter.Dir, err)
	}
	if head.Hidden != o.target.Config.Hidden || head.Vocab != o.target.Config.Vocab {
		return fmt.Errorf("the MTP head has a hidden size of %d and a vocabulary of %d, and the model %d and %d: use the head of this model",
			head.Hidden, head.Vocab, o.target.Config.Hidden, o.target.Config.Vocab)
	}
	return o.fitMTP(head)
}

// fitMTP gives a head the model's positions, which --hf-overrides may have changed.
func (o *drafterOpener) fitMTP(head arch.Config) error {
	c := &o.target.Config
	head.Context, head.RopeTheta, head.RopeScaling, head.RopeDivisors = c.Context, c.RopeTheta, c.RopeScaling, c.RopeDivisors
	if !o.limits.NeuralTokensGiven {
		o.limits.NeuralTokens = min(o.limits.NeuralTokens, defaultMTPTokens)
	}
	return o.describeDraftModel(head, o.limits.Quantization)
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
