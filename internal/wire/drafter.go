package wire

import (
	"github.com/lockstep/lockstep/internal/arch"
	"github.com/lockstep/lockstep/internal/layout"
	"github.com/lockstep/lockstep/internal/report"
)

// Drafter is the neural drafter that the sampling rank runs, alone: a draft model, an MTP head or a speculator.
type Drafter struct {
	Model        *arch.Config     `json:"model,omitempty"`
	Quantization string           `json:"quantization,omitempty"`
	Speculator   *arch.Speculator `json:"speculator,omitempty"`

	// InModel says that Model is an MTP head among the weights of the served model, whose digest and stamp it has.
	InModel bool `json:"in_model,omitempty"`
	// SharesVocabulary is as in arch.Spec.
	SharesVocabulary bool `json:"shares_vocabulary,omitempty"`

	Digest string `json:"digest"`
	Stamp  string `json:"stamp,omitempty"` // as in Assignment
	Dir    string `json:"dir,omitempty"`   // a folder or a GGUF file, for a worker on the coordinator's host; others are sent the weights
}

// Spec describes a draft model. Its pages are its own, but have the numbers of the model's.
func (d *Drafter) Spec(pages int) arch.Spec {
	return arch.Spec{Config: *d.Model, Quantization: d.Quantization, Layout: layout.Single(), Pages: pages, SharesVocabulary: d.SharesVocabulary}
}

// Bytes is the memory of its weights and of one page.
func (d *Drafter) Bytes() (weights, page int64) {
	if d.Model == nil {
		return d.Speculator.WeightBytes(), 0
	}
	return d.Spec(1).WeightBytes(), d.Spec(1).PageBytes()
}

// Guesses is the neural drafter's part of a Result.
type Guesses struct {
	Tokens  []Guess `json:"tokens,omitempty"`
	Rounds  []Round `json:"rounds,omitempty"`
	Failure string  `json:"failure,omitempty"` // why there are none
}

// Guess is what may follow the tokens that a chunk gained.
type Guess struct {
	Chunk  int    `json:"chunk"`
	Tokens Int32s `json:"tokens"`
	// Probs has the drafter's probability of each prefix of Tokens, if it states any.
	Probs Float32s `json:"probs,omitempty"`
}

// Round is the cost of one pass of the drafter.
type Round struct {
	Tokens int           `json:"tokens"`
	Took   report.Micros `json:"took_us"`
}
