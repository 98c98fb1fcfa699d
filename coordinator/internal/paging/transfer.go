package paging

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/lockstep/lockstep/coordinator/internal/served"
	"github.com/lockstep/lockstep/internal/layout"
	"github.com/lockstep/lockstep/internal/wire"
	"github.com/lockstep/lockstep/kvcache"
)

var (
	errComplete = errors.New("the transfer is complete")
	errDamaged  = errors.New("damaged frame: it is not about a rank's part of the checkpoint")
)

// transfer is one checkpoint on its way between a group's ranks and the cache layer.
type transfer struct {
	cache      *kvcache.Cache
	model      *served.Model
	layout     layout.Layout
	checkpoint kvcache.Checkpoint
	// writer is nil for a load.
	writer *kvcache.CheckpointWriter

	// life's cause is the outcome.
	life context.Context
	end  context.CancelCauseFunc
	idle *time.Timer

	mu sync.Mutex
	// partial has, by index, the pieces of which some ranks' parts are still to come.
	partial map[int]*piece
	ended   []int
}

// piece is joined from ranks' parts, so that it is the same in every layout.
type piece struct {
	whole []byte
	ranks []int
}

func (t *transfer) answer(r *wire.PieceRequest) ([]byte, error) {
	if r.Rank < 0 || r.Rank >= t.layout.Ranks() {
		return nil, errDamaged
	}
	if r.IsEnd {
		return nil, t.endFor(r.Rank, r.Err)
	}
	spec := t.model.Spec(t.layout, r.Rank)
	if owned := spec.OwnedPieces(); r.Index < owned.From || r.Index >= owned.To {
		return nil, errDamaged
	}
	if t.writer == nil {
		return t.cache.Piece(t.life, t.checkpoint, r.Index)
	}
	whole, err := t.join(r, spec.StateRuns())
	if whole == nil {
		return nil, err
	}
	return nil, t.writer.Put(t.life, r.Index, whole)
}

// join adds a rank's part to its piece, and returns the piece once it is whole.
func (t *transfer) join(r *wire.PieceRequest, runs []layout.Span) ([]byte, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.partial == nil {
		t.partial = map[int]*piece{}
	}
	if t.partial[r.Index] == nil {
		t.partial[r.Index] = &piece{whole: make([]byte, t.checkpoint.PieceBytes)}
	}
	p := t.partial[r.Index]
	if len(r.Data) != totalLen(runs) || slices.Contains(p.ranks, r.Rank) {
		return nil, errDamaged
	}
	scatter(p.whole, runs, r.Data)
	p.ranks = append(p.ranks, r.Rank)
	if len(p.ranks) < t.layout.Ranks()/t.layout.Stages {
		return nil, nil
	}
	delete(t.partial, r.Index)
	return p.whole, nil
}

// endFor takes a rank's last request.
func (t *transfer) endFor(rank int, failure string) error {
	if failure != "" {
		return fmt.Errorf("rank %d: %.200s", rank, failure)
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if !slices.Contains(t.ended, rank) {
		t.ended = append(t.ended, rank)
	}
	if len(t.ended) < t.layout.Ranks() {
		return nil
	}
	if t.writer == nil {
		t.cache.TouchCheckpoint(t.checkpoint)
	}
	t.end(errComplete)
	return nil
}
