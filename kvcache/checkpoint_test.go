package kvcache

import (
	"bytes"
	"context"
	"errors"
	"maps"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/lockstep/lockstep/internal/stores/entry"
)

func checkpointOf(seed, pieces, pieceBytes int) Checkpoint {
	return Checkpoint{Key: prompt(seed, 1)[0], Pieces: pieces, PieceBytes: pieceBytes}
}

func pieceOf(p Checkpoint, index int) []byte {
	return bytes.Repeat([]byte{p.Key[0], byte(index)}, p.PieceBytes/2)
}

func putCheckpoint(t *testing.T, c *Cache, p Checkpoint) {
	t.Helper()
	w := c.WriteCheckpoint(p)
	for index := p.Pieces - 1; index >= 0; index-- {
		if c.FindCheckpoint(t.Context(), []Checkpoint{p}) >= 0 {
			t.Fatalf("it is found before piece %d is put", index)
		}
		check(t, w.Put(t.Context(), index, pieceOf(p, index)))
	}
}

// isWhole reads a checkpoint as a server does.
func isWhole(t *testing.T, c *Cache, p Checkpoint) bool {
	t.Helper()
	if c.FindCheckpoint(t.Context(), []Checkpoint{p}) < 0 {
		return false
	}
	for index := range p.Pieces {
		piece, err := c.Piece(t.Context(), p, index)
		if errors.Is(err, ErrMiss) {
			return false
		}
		if err != nil || !bytes.Equal(piece, pieceOf(p, index)) {
			t.Fatalf("piece %d is not what was put: %v", index, err)
		}
	}
	return true
}

func TestCheckpointOfVersion1IsWrittenAndReadAsEver(t *testing.T) {
	const golden = "testdata/checkpoint.v1"
	p := checkpointOf(7, 2, 16)
	written := newFake()
	c := over(t, written)
	putCheckpoint(t, c, p)
	settle(c)
	files, err := os.ReadDir(golden)
	check(t, err)
	old := newFake()
	for _, file := range files {
		old.entries[file.Name()], err = os.ReadFile(filepath.Join(golden, file.Name()))
		check(t, err)
	}
	if !maps.EqualFunc(old.entries, written.entries, bytes.Equal) || !isWhole(t, over(t, old), p) {
		t.Errorf("the entries are not those of %s: %x", golden, written.entries)
	}
}

func TestFirstStoredCandidateIsFoundWhicheverTierHasIt(t *testing.T) {
	fast, slow := newFake(), newFake()
	candidates := []Checkpoint{checkpointOf(1, 3, 64), checkpointOf(2, 3, 64), checkpointOf(3, 3, 64)}
	for i, s := range []Store{slow, fast} {
		c := over(t, s)
		putCheckpoint(t, c, candidates[1+i])
		settle(c)
	}
	c := over(t, fast, slow)
	if got := c.FindCheckpoint(t.Context(), candidates); got != 1 || !isWhole(t, c, candidates[1]) {
		t.Errorf("found candidate %d", got)
	}
	if settle(c); !isWhole(t, over(t, fast), candidates[1]) {
		t.Error("reading has not brought the pieces to the faster tier")
	}
	if c.FindCheckpoint(t.Context(), []Checkpoint{checkpointOf(2, 4, 64)}) >= 0 {
		t.Error("a checkpoint of another shape is found")
	}
}

func TestDamagedOrLostPieceMakesACheckpointAMissUntilItIsPutAgain(t *testing.T) {
	p := checkpointOf(1, 3, 64)
	name := entry.PieceKey(p.Key, 1)
	for harm, do := range map[string]func(entries map[string][]byte){
		"lost":       func(entries map[string][]byte) { delete(entries, name) },
		"altered":    func(entries map[string][]byte) { entries[name][100] ^= 1 },
		"cut":        func(entries map[string][]byte) { entries[name] = entries[name][:100] },
		"misordered": func(entries map[string][]byte) { entries[name] = entries[entry.PieceKey(p.Key, 0)] },
	} {
		s := newFake()
		c := over(t, s)
		putCheckpoint(t, c, p)
		settle(c)
		s.change(func() { do(s.entries) })
		if isWhole(t, c, p) {
			t.Errorf("%s: it is read", harm)
		}
		putCheckpoint(t, c, p)
		if settle(c); !isWhole(t, c, p) {
			t.Errorf("%s: it is not mended", harm)
		}
	}
}

func TestCheckpointsKeepToHalfOfAFullStore(t *testing.T) {
	const entryBytes = 8 << 10
	c := at(t, "memory://?size=1M")
	putAll(c, prompt(0, 60), entryBytes)
	for seed := 1; seed <= 20; seed++ {
		putCheckpoint(t, c, checkpointOf(seed, 10, entryBytes))
		settle(c)
	}
	wantPrefix(t, c, prompt(0, 60), entryBytes, 60)
	putAll(c, prompt(1, 200), entryBytes)
	if settle(c); !isWhole(t, c, checkpointOf(16, 10, entryBytes)) || isWhole(t, c, checkpointOf(10, 10, entryBytes)) {
		t.Errorf("want the newest checkpoints and no others: %+v", c.Status())
	}
	if err := c.WriteCheckpoint(checkpointOf(30, 70, entryBytes)).Put(t.Context(), 0, make([]byte, entryBytes)); err == nil {
		t.Error("a checkpoint of over half the store is taken")
	}
}

func TestCheckpointWaitsForASlowStoreAndLeavesRoomForPages(t *testing.T) {
	const pieceBytes = 32 << 20
	s := newFake()
	c := over(t, s)
	defer s.freeze()()
	p := checkpointOf(1, 8, pieceBytes)
	w, piece := c.WriteCheckpoint(p), make([]byte, pieceBytes)
	ctx, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
	defer cancel()
	taken := 0
	for taken < p.Pieces && w.Put(ctx, taken, piece) == nil {
		taken++
	}
	if taken != maxPieceQueueBytes/pieceBytes || ctx.Err() == nil || !c.HasRoom(pieceBytes) {
		t.Errorf("%d pieces were taken: %+v", taken, c.Status())
	}
}

func TestReachFindsWhereTheStoredPagesEnd(t *testing.T) {
	for _, stored := range []int{0, 1, 37, 100} {
		s := newFake()
		c := over(t, s)
		putAll(c, prompt(0, stored), 64)
		settle(c)
		if got := c.Reach(t.Context(), prompt(0, 100), 64); got != stored {
			t.Errorf("got %d, want %d", got, stored)
		}
	}
}
