package drafter

import (
	"github.com/lockstep/lockstep/internal/engine/cpu"
	"github.com/lockstep/lockstep/internal/engine/sample"
	"github.com/lockstep/lockstep/internal/wire"
)

// judgedStep is a step whose tokens have been drawn, and whose drafts are therefore accepted or rejected.
type judgedStep struct {
	chunks []judged
	// asks are those of the chunks that want guesses.
	asks []judged
}

// judged is a chunk after its draft was judged.
type judged struct {
	*wire.Chunk
	accepted int
	// newest is the token after the known ones. If the chunk drew it, row is the logit row that it came from.
	newest int32
	row    int
}

// fill judges a step's chunks, and returns an empty guess for each ask.
func (s *judgedStep) fill(chunks []wire.Chunk, tokens []wire.Token) (guesses []wire.Guess) {
	s.chunks, s.asks = s.chunks[:0], s.asks[:0]
	row := 0
	for i := range chunks {
		c := judged{Chunk: &chunks[i], newest: chunks[i].Next}
		if firstDraw := row + len(c.Given); c.Draws > 0 {
			c.accepted = c.Accepted(tokens[firstDraw:])
			c.row = firstDraw + c.accepted
			c.newest = tokens[c.row].ID
		}
		row += c.Rows()
		s.chunks = append(s.chunks, c)
		if c.Ahead > 0 {
			s.asks = append(s.asks, c)
			guesses = append(guesses, wire.Guess{Chunk: i})
		}
	}
	return guesses
}

// known is the chunk's tokens without those that were rejected.
func (c judged) known() []int32 { return c.Tokens[:len(c.Tokens)-c.Drafted()+c.accepted] }

// end is the position of the newest token.
func (c judged) end() int { return c.Start + len(c.known()) }

// guessRow draws the guess that has so many before it. With the request's seed, the drafter meets the same random
// numbers as the model, so that similar logits give the same token. The row asks for that token's logprob and for no others.
func (c judged) guessRow(earlier int) sample.Row {
	params := c.Params
	params.RepetitionPenalty, params.FrequencyPenalty, params.PresencePenalty = 0, 0, 0
	return sample.Row{Params: &params, Position: c.end() + 1 + earlier, Given: sample.Draw, Logprobs: 0}
}

// wants reports whether a guess is to go on: it is not yet as long as was asked, and the drafter is still sure enough of it.
func (c judged) wants(guess *wire.Guess) bool {
	return len(guess.Tokens) < c.Ahead && (len(guess.Tokens) == 0 || probOf(guess) >= c.LeastProb)
}

// extend adds a token that was drawn for a guessRow.
func extend(guess *wire.Guess, drawn wire.Token) {
	guess.Probs = append(guess.Probs, probOf(guess)*cpu.Exp(drawn.Logprob))
	guess.Tokens = append(guess.Tokens, drawn.ID)
}

func probOf(guess *wire.Guess) float32 {
	if len(guess.Probs) == 0 {
		return 1
	}
	return guess.Probs[len(guess.Probs)-1]
}
