package sched

import (
	"slices"

	"github.com/lockstep/lockstep/coordinator/internal/pages"
	"github.com/lockstep/lockstep/coordinator/internal/request"
	"github.com/lockstep/lockstep/internal/wire"
)

// Step is a planned step.
type Step struct {
	// Chunks lack the earlier tokens that penalties and draft models need. FullChunks adds them.
	Chunks []wire.Chunk
	// Sequences has the sequence of each chunk.
	Sequences []*Sequence
	contexts  []context
	Tokens    int
	Rows      int
	// scores counts the rows that score a prompt's tokens.
	scores int

	// Started lists the sequences that left the queue for this step.
	Started   []*Sequence
	Preempted int

	Saves []Save
	Loads []wire.Page
	// Abandon, Copies and Transfers are as in wire.Step.
	Abandon   []uint64
	Copies    []wire.StateCopy
	Transfers []Transfer
	// UsedCheckpoints has the keys of those that sequences have resumed from, or are likely to return to.
	UsedCheckpoints []pages.Key
	// Lookups and Searches are to be made now. They are no work for the ranks.
	Lookups  []Lookup
	Searches []Search
	// CachedTokens counts the loaded tokens that saved a request's first computing, once the step is committed.
	CachedTokens int
	loaded       []load
}

// context is the earlier tokens that a chunk carries.
type context struct{ history, unseen span }

// FullChunks returns the chunks as the ranks need them. It may copy whole contexts, so it is for another goroutine
// than the step loop's, and is safe there at any time.
func (step *Step) FullChunks() []wire.Chunk {
	chunks := slices.Clone(step.Chunks)
	for i, earlier := range step.contexts {
		chunks[i].History = earlier.history.join()
		chunks[i].Unseen = earlier.unseen.join()
	}
	return chunks
}

// IsEmpty reports whether the ranks would have nothing to do.
func (step *Step) IsEmpty() bool {
	return len(step.Chunks)+len(step.Saves)+len(step.Loads)+len(step.Abandon)+len(step.Copies)+len(step.Transfers) == 0
}

// Work is what a step costs in the units of Budget, apart from scoring prompts.
func (step *Step) Work(perPosition float64) (total float64) {
	for i := range step.Chunks {
		total += work(step.Chunks[i].Start, len(step.Chunks[i].Tokens), perPosition)
	}
	return total
}

func work(start, n int, perPosition float64) float64 {
	return float64(n) * (1 + perPosition*float64(start+(n+1)/2))
}

// Output is what a step added to one sequence.
type Output struct {
	Sequence *Sequence
	request.Event
	// Drafted counts the guesses that the step checked, and Accepted those that were right.
	Drafted, Accepted int
}
