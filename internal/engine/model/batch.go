package model

import (
	"fmt"

	"github.com/lockstep/lockstep/internal/arch"
	"github.com/lockstep/lockstep/internal/fault"
)

// Group is a rank's view of the other ranks during one step. A single worker is a group of one.
type Group interface {
	// Enter records that the rank starts a compute phase. It fails once the step is abandoned.
	Enter(layer int, phase fault.Phase) error
	// Exchange is the one collective: it sends out[r] to rank r and fills in[r] from rank r, both
	// indexed by rank in the group. An empty slice moves nothing, so each side must derive every
	// length from the step alone. A rank's own entries are empty. It returns when in is full and
	// out may be reused. With nothing to move it only records the phase, as Enter does.
	Exchange(layer int, phase fault.Phase, out, in [][]float32) error
}

// Batch is the work of one step.
type Batch struct {
	Chunks []Chunk
	// Ulysses splits the tokens over the sequence shards. Otherwise all ranks of a stage are tensor-parallel.
	Ulysses bool
	// KeepsStates takes every token through the last layer, so that an MTP head can follow the step.
	KeepsStates bool
}

// Chunk is a run of one sequence's tokens.
type Chunk struct {
	Tokens []int32
	// Start is the position of the first token.
	Start int
	// Pages lists the sequence's pages from position 0, at least up to the last token's.
	Pages []int32
	// WindowPages lists its windowed pages in the same way, if the model has any. Those that no token's window reaches
	// may be any pages.
	WindowPages []int32
	// Logits is how many of the last tokens need logits, or are pooled. An encoder counts from the first token.
	Logits int
	// PairStart is the position from which tokens have the second type, or zero if none has.
	PairStart int

	// State is the sequence's slot, in a model with recurrent layers. At Start 0 the state begins from zeros. Any other
	// Start must lie between the slot's position and the end of the drafts that it has logged, and accepts those before it.
	State int32
	// Drafts is how many of the last tokens are only logged, and leave the slot's position before them.
	Drafts int
	// Saves are in rising order, from the slot's position to the end of the tokens.
	Saves []Save
}

// Save copies a sequence's state after its first Position tokens to another slot.
type Save struct {
	Position int
	State    int32
}

// check refuses a batch that would read or write outside the model's memory.
func (b *Batch) check(spec *arch.Spec) error {
	c := &spec.Config
	for i, chunk := range b.Chunks {
		n := len(chunk.Tokens)
		switch {
		case n == 0:
			return fmt.Errorf("chunk %d has no tokens", i)
		case chunk.Start < 0 || chunk.Start > c.Context-n:
			return fmt.Errorf("chunk %d has %d tokens from position %d, outside the context of %d", i, n, chunk.Start, c.Context)
		case chunk.Logits < 0 || chunk.Logits > n:
			return fmt.Errorf("chunk %d asks for logits of %d of its %d tokens", i, chunk.Logits, n)
		case c.Encoder && chunk.Start != 0 || chunk.PairStart != 0 && c.TokenTypes < 2:
			return fmt.Errorf("chunk %d is not a whole input with the model's token types", i)
		}
		for _, token := range chunk.Tokens {
			if token < 0 || int(token) >= c.Vocab {
				return fmt.Errorf("chunk %d has token %d, outside the vocabulary of %d", i, token, c.Vocab)
			}
		}
		err := checkPages(chunk.Pages, chunk.Start+n, spec.Pages)
		if err == nil && spec.WindowPages > 0 {
			err = checkPages(chunk.WindowPages, chunk.Start+n, spec.WindowPages)
		}
		if err != nil {
			return fmt.Errorf("chunk %d %w", i, err)
		}
	}
	return nil
}

// checkPages returns an error that continues a sentence about a chunk.
func checkPages(pages []int32, positions, count int) error {
	if positions > len(pages)*arch.PageTokens {
		return fmt.Errorf("has %d pages, too few for %d positions", len(pages), positions)
	}
	for _, page := range pages {
		if page < 0 || int(page) >= count {
			return fmt.Errorf("has page %d, outside the cache of %d", page, count)
		}
	}
	return nil
}
