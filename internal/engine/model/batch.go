// Package model is the decoder's forward pass on one rank of a group.
package model

import "github.com/lockstep/lockstep/internal/fault"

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
}

// Chunk is a run of one sequence's tokens.
type Chunk struct {
	Tokens []int32
	Start  int     // position of Tokens[0]
	Pages  []int32 // the sequence's pages from position 0, covering at least Start+len(Tokens)
	Logits int     // how many of the last tokens need logits
}
