package model

import (
	"slices"

	"github.com/lockstep/lockstep/internal/arch"
	"github.com/lockstep/lockstep/internal/engine/device"
	"github.com/lockstep/lockstep/internal/engine/weights"
	"github.com/lockstep/lockstep/internal/fault"
	"github.com/lockstep/lockstep/internal/layout"
)

// embedding turns tokens into the residual stream. Each rank of the first stage holds a run of the vocabulary, looks up
// the tokens in it, and sends them to the ranks that need them. Those ranks are numbered from 0.
type embedding struct {
	tokens, positions, types device.Matrix
	scale                    float32
	rank                     int
	vocabs                   []layout.Span // vocabs has each rank's run of the vocabulary.

	// These lists are kept from step to step only for their memory.
	ids, order []int32
}

// newEmbedding returns nil for a rank outside the first stage.
func newEmbedding(spec arch.Spec, w *weights.Set) *embedding {
	if spec.Owned().Layers.From > 0 {
		return nil
	}
	e := &embedding{tokens: w.Embedding, positions: w.Positions, types: w.TokenTypes, scale: spec.Config.EmbeddingScale, rank: spec.Rank}
	for rank := range spec.Layout.StageRanks(0).Len() {
		share := spec.Layout.Owned(spec.Config.Shape(), rank)
		e.vocabs = append(e.vocabs, spec.Config.VocabRun(share.VocabSlices))
	}
	return e
}

func (e *embedding) forward(s *step) (device.Tensor, error) {
	if err := s.group.Enter(fault.NoLayer, fault.Embed); err != nil {
		return device.Tensor{}, err
	}
	own, vocab := s.all.own, e.vocabs[e.rank]
	e.ids = e.ids[:0]
	for _, token := range s.tokens {
		if vocab.Has(int(token)) {
			e.ids = append(e.ids, token-int32(vocab.From))
		}
	}
	// The rows that this rank looks up come first, and after them those that it receives.
	missing := own.Len() - among(s.tokens, vocab, own).Len()
	found := s.scratch.Tensor(len(e.ids)+missing, s.hidden)
	s.dev.Embed(found.Slice(first(len(e.ids))), e.tokens, e.ids)
	if err := s.gatherEmbeddings(found, e.vocabs); err != nil {
		return device.Tensor{}, err
	}

	x := s.stream.Tensor(own.Len(), s.hidden)
	s.dev.Gather(x, found, e.locate(s.tokens, own))
	if e.scale != 0 {
		s.dev.Scale(x, e.scale)
	}
	if e.types != nil {
		s.dev.AddEmbedding(x, e.types, s.types[own.From:own.To])
	}
	if e.positions != nil {
		s.dev.AddEmbedding(x, e.positions, s.positions[own.From:own.To])
	}
	return x, nil
}

// locate gives, for each of a run of rows, where its embedding is among those that gatherEmbeddings has completed.
func (e *embedding) locate(tokens []int32, rows layout.Span) []int32 {
	e.order = slices.Grow(e.order[:0], rows.Len())[:rows.Len()]
	lookedUp := among(tokens, e.vocabs[e.rank], rows).From
	received := len(e.ids)
	for rank, vocab := range e.vocabs {
		next := &received
		if rank == e.rank {
			next = &lookedUp
		}
		for i, token := range tokens[rows.From:rows.To] {
			if vocab.Has(int(token)) {
				e.order[i] = int32(*next)
				*next++
			}
		}
	}
	return e.order
}

// among says where a run of rows lies among the rows whose tokens are in vocab.
func among(tokens []int32, vocab, rows layout.Span) (found layout.Span) {
	for row, token := range tokens[:rows.To] {
		if vocab.Has(int(token)) {
			found.To++
			if row < rows.From {
				found.From++
			}
		}
	}
	return found
}
