package kvcache

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/lockstep/lockstep/internal/stores/entry"
)

// A piece is queued only while its tier has no more than this queued, which leaves room for pages.
const maxPieceQueueBytes = maxQueueBytes * 3 / 4

var errNoTier = errors.New("no store takes the checkpoint")

// Checkpoint names and describes a model's recurrent state at one position. Each piece is an entry of its own, and so is
// a manifest, which is written last. In a tier that is full, checkpoints keep up to half of its size.
type Checkpoint struct {
	// Key may be that of the page after which the state was taken.
	Key                Key
	Pieces, PieceBytes int
}

func (p Checkpoint) manifest() []byte { return entry.Manifest(p.Pieces, p.PieceBytes) }

// FindCheckpoint returns the index of the first candidate whose manifest is stored, or -1. A piece of it may still be missing.
func (c *Cache) FindCheckpoint(ctx context.Context, candidates []Checkpoint) int {
	first := slices.IndexFunc(candidates, func(p Checkpoint) bool { return c.queued(entry.ManifestKey(p.Key), len(p.manifest())) != nil })
	if first >= 0 {
		candidates = candidates[:first]
	}
	for _, t := range c.tiers {
		if found := firstIn(ctx, t, candidates); found >= 0 {
			first = found
			candidates = candidates[:first]
		}
	}
	return first
}

// firstIn is FindCheckpoint for one tier.
func firstIn(ctx context.Context, t *queuedTier, candidates []Checkpoint) (index int) {
	if len(candidates) == 0 || !t.Usable() {
		return -1
	}
	isFound := false
	name := func(i int) string { return entry.ManifestKey(candidates[i].Key) }
	// The end of ctx is a miss like any other.
	_ = t.ReadEach(ctx, len(candidates), name, len(candidates[0].manifest()), func(sealed []byte, err error) bool {
		isFound = err == nil && slices.Equal(entry.Payload(sealed), candidates[index].manifest())
		if !isFound {
			index++
		}
		return !isFound
	})
	if !isFound {
		return -1
	}
	return index
}

// Piece reads one piece of a checkpoint, which must not be changed. If the piece is lost or damaged, the error wraps
// ErrMiss, and FindCheckpoint no longer finds the checkpoint.
func (c *Cache) Piece(ctx context.Context, p Checkpoint, index int) ([]byte, error) {
	name := entry.PieceKey(p.Key, index)
	sealed, faster, err := c.get(ctx, name, p.PieceBytes)
	if errors.Is(err, ErrMiss) {
		for _, t := range c.tiers {
			t.Remove(entry.ManifestKey(p.Key))
		}
	}
	if err != nil {
		return nil, fmt.Errorf("piece %d of a checkpoint: %w", index, err)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	faster = c.withRoom(holding(faster, p), p.PieceBytes)
	c.enqueueLocked(faster, name, p.PieceBytes, func() []byte { return sealed })
	if index == p.Pieces-1 {
		c.enqueueUnsealed(faster, entry.ManifestKey(p.Key), p.manifest())
	}
	return entry.Payload(sealed), nil
}

// TouchCheckpoint tells eviction that a checkpoint was used. It never blocks.
func (c *Cache) TouchCheckpoint(p Checkpoint) {
	names := make([]string, p.Pieces, p.Pieces+1)
	for index := range names {
		names[index] = entry.PieceKey(p.Key, index)
	}
	names = append(names, entry.ManifestKey(p.Key))
	for _, t := range c.tiers {
		t.Use(names)
	}
}

// holding picks the tiers that are large enough for a checkpoint.
func holding(tiers []*queuedTier, p Checkpoint) []*queuedTier {
	return slices.DeleteFunc(slices.Clone(tiers), func(t *queuedTier) bool { return !t.HoldsCheckpoint(p.Pieces, p.PieceBytes) })
}

// withRoom picks the tiers that would take a piece now. The caller holds c.mu.
func (c *Cache) withRoom(tiers []*queuedTier, bytes int) []*queuedTier {
	return slices.DeleteFunc(slices.Clone(tiers), func(t *queuedTier) bool {
		return !c.takes(t, bytes) || t.queue.bytes > 0 && t.queue.bytes+bytes > maxPieceQueueBytes
	})
}

// CheckpointWriter takes the pieces of one checkpoint, in any order and from any goroutine. One that is dropped
// before its last piece leaves only pieces behind, which eviction removes.
type CheckpointWriter struct {
	cache      *Cache
	checkpoint Checkpoint

	// These are guarded by the cache's mu. The tiers are those that have taken every piece so far.
	tiers   []*queuedTier
	written map[int]bool
}

// WriteCheckpoint starts a checkpoint. It never blocks.
func (c *Cache) WriteCheckpoint(p Checkpoint) *CheckpointWriter {
	return &CheckpointWriter{cache: c, checkpoint: p, tiers: holding(c.tiers, p), written: map[int]bool{}}
}

// Put takes ownership of a piece. It waits until the fastest tier has room for it, and a tier that has none by then
// goes without the checkpoint. After the last piece the checkpoint can be found.
func (w *CheckpointWriter) Put(ctx context.Context, index int, piece []byte) error {
	if p := w.checkpoint; index < 0 || index >= p.Pieces || len(piece) != p.PieceBytes {
		return fmt.Errorf("piece %d with %d bytes is not one of a checkpoint's %d with %d", index, len(piece), p.Pieces, p.PieceBytes)
	}
	for {
		shortened, err := w.offer(index, piece)
		if shortened == nil {
			return err
		}
		select {
		case <-shortened:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// offer queues a piece, or fails, or returns a channel that says when to offer it again.
func (w *CheckpointWriter) offer(index int, piece []byte) (shortened <-chan struct{}, _ error) {
	c, p := w.cache, w.checkpoint
	c.mu.Lock()
	defer c.mu.Unlock()
	ready := c.withRoom(w.tiers, len(piece))
	if len(ready) == 0 {
		if !slices.ContainsFunc(w.tiers, func(t *queuedTier) bool { return c.takes(t, 0) && t.queue.bytes > 0 }) {
			return nil, errNoTier
		}
		if c.shortened == nil {
			c.shortened = make(chan struct{})
		}
		return c.shortened, nil
	}
	w.tiers = ready
	c.enqueueUnsealed(ready, entry.PieceKey(p.Key, index), piece)
	w.written[index] = true
	if len(w.written) == p.Pieces {
		c.enqueueUnsealed(ready, entry.ManifestKey(p.Key), p.manifest())
	}
	return nil, nil
}

// enqueueUnsealed queues one of a checkpoint's entries. The caller holds c.mu.
func (c *Cache) enqueueUnsealed(tiers []*queuedTier, name string, payload []byte) {
	c.enqueueLocked(tiers, name, len(payload), sync.OnceValue(func() []byte { return entry.Seal(name, 0, payload) }))
}
