package sched

import (
	"github.com/lockstep/lockstep/coordinator/internal/request"
	"github.com/lockstep/lockstep/internal/wire"
)

// A pooled sequence ends with its prompt, and its last chunk yields a vector instead of a token.

// isWhole reports whether the sequence cannot be cut into chunks.
func (q *Sequence) isWhole() bool { return q.spec.Pooled != nil && q.spec.Pooled.IsWhole }

// fits reports whether the step can take any of a sequence. An empty step takes a whole one of any length, and
// the server's limit on an input keeps that within its limit on a step.
func (b *stepBuilder) fits(q *Sequence) bool {
	return !q.isWhole() || len(b.step.Chunks) == 0 || q.len() <= b.left.Tokens
}

// OwesVectors reports whether the step's chunks ask for just so many vectors, of just these sizes.
func (step *Step) OwesVectors(vectors []wire.Float32s) bool {
	for i := range step.Chunks {
		pool := step.Chunks[i].Pool
		if pool == nil {
			continue
		}
		if len(vectors) == 0 || len(vectors[0]) != pool.Size {
			return false
		}
		vectors = vectors[1:]
	}
	return len(vectors) == 0
}

// FinishPooled ends the sequences whose vectors a step has brought. It comes before the step's Commit, which frees their pages.
func FinishPooled(step *Step, vectors []wire.Float32s) (outputs []Output) {
	for i, q := range step.Sequences {
		if step.Chunks[i].Pool == nil {
			continue
		}
		if !q.isFinished {
			q.isFinished = true
			event := request.Event{Index: q.rank.Index, Vector: vectors[0], Finish: request.Stopped, CachedTokens: q.cached}
			outputs = append(outputs, Output{Sequence: q, Event: event})
		}
		vectors = vectors[1:]
	}
	return outputs
}
