// Package sample draws tokens from logits. A draw is a function of the logits, the sampling fields,
// the seed, the choice index and the position, and of nothing else.
package sample

import "github.com/lockstep/lockstep/internal/wire"

// Draw is the Given of a row whose token is to be drawn.
const Draw = -1

// Row asks for the token at one position of one sequence.
type Row struct {
	Params   *wire.Params
	Position int   // of the token asked for
	Given    int32 // a known token to score, such as one of the prompt, or Draw
	Logprobs int   // how many of the likeliest tokens to report beside it, or wire.NoLogprobs

	// History is the tokens before Position, of which the first PromptLen are the prompt.
	// It is empty unless Params.NeedsHistory.
	History   []int32
	PromptLen int

	Banned  []int32 // tokens that may not be drawn here
	Allowed []byte  // bit id%8 of byte id/8 is set for each token that may be drawn; nil allows all
}
