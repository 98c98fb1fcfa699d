package arch

import (
	"fmt"
	"slices"
)

// SpeculatorKind is a speculator's recurrence, and with it the names of its tensors.
type SpeculatorKind string

// The kinds. RNN is MLP with optional extra layers.
const (
	LSTM SpeculatorKind = "sum_lstm"
	RNN  SpeculatorKind = "sum_rnn"
	MLP  SpeculatorKind = "mlp"
)

// Speculator describes one of Arctic's LSTM and MLP speculators: a small recurrent network that guesses the next few
// tokens from the target's last hidden state. It travels to workers in frames.
type Speculator struct {
	Kind    SpeculatorKind `json:"kind"`
	Hidden  int            `json:"hidden"` // of the target
	Vocab   int            `json:"vocab"`
	Predict int            `json:"predict"` // the longest draft

	// Inner is the width at which token and state meet, then that of each layer after it. Only RNN has such
	// layers, or any that come before the two meet.
	Inner       []int `json:"inner"`
	TokenLayers int   `json:"token_layers"`
	StateLayers int   `json:"state_layers"`

	Tied       bool `json:"tied"` // the stages share their weights, but for the first one's projection
	ScaleInput bool `json:"scale_input"`
}

// Check refuses a speculator that was not made for a model of the target's shape.
func (s Speculator) Check(target Config) error {
	const fix = "use a speculator that was trained for this model"
	switch {
	case s.Vocab != target.Vocab:
		return fmt.Errorf("the speculator has a vocabulary of %d tokens and the model one of %d: %s", s.Vocab, target.Vocab, fix)
	case s.Hidden != target.Hidden:
		return fmt.Errorf("the speculator reads a hidden size of %d and the model has %d: %s", s.Hidden, target.Hidden, fix)
	}
	return nil
}

// Validate keeps every size far from overflow, and one row of a matrix within a read.
func (s Speculator) Validate() error {
	const maxWidth, maxVocab, maxStages, maxLayers = 1 << 17, 1 << 22, 64, 16
	var problem error
	within := func(name string, value, most int) {
		if problem == nil && (value < 1 || value > most) {
			problem = fmt.Errorf("%s is %d, not from 1 to %d", name, value, most)
		}
	}
	within("the input's hidden size", s.Hidden, maxWidth)
	within("vocab_size", s.Vocab, maxVocab)
	within("n_predict", s.Predict, maxStages)
	for _, width := range s.Inner {
		within("inner_dim", width, maxWidth)
	}
	depths := []int{len(s.Inner), 1 + s.TokenLayers, 1 + s.StateLayers}
	for _, depth := range depths {
		within("the number of layers", depth, maxLayers)
	}
	switch {
	case problem != nil:
		return problem
	case s.Kind != LSTM && s.Kind != RNN && s.Kind != MLP:
		return fmt.Errorf("the method is %.40q, not %s or %s", s.Kind, LSTM, RNN)
	case s.Kind != RNN && slices.Max(depths) > 1:
		return fmt.Errorf("%s has one layer, not %d", s.Kind, slices.Max(depths))
	}
	return nil
}
