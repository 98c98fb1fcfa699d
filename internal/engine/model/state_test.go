package model

import (
	"bytes"
	"crypto/sha256"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/lockstep/lockstep/internal/arch"
	"github.com/lockstep/lockstep/internal/engine/cpu"
	"github.com/lockstep/lockstep/internal/fault"
	"github.com/lockstep/lockstep/internal/layout"
)

// history is a workload with each sequence's stored state after every number of tokens, from one token a step on one rank.
type history struct {
	*workload
	states [][][][]byte // [sequence][position][piece]
}

const (
	// Each sequence has a slot of its own, and so many for its checkpoints.
	checkpointsEach = 2
	mostDrafts      = 20
)

func newHistory(t *testing.T, name string, lengths ...int) *history {
	h := &history{workload: newWorkload(t, configs()[name], "", lengths...)}
	h.spec.States, h.spec.StateDrafts = len(lengths)*(1+checkpointsEach), mostDrafts
	c := newCluster(t, h.spec, 1)
	for _, tokens := range h.tokens {
		states := [][][]byte{nil}
		for i := range tokens {
			c.step(&Batch{Chunks: []Chunk{{Tokens: tokens[i : i+1], Start: i, Pages: pageRun(0, len(tokens))}}})
			states = append(states, c.exportState(0))
		}
		h.states = append(h.states, states)
	}
	return h
}

// exportState joins the ranks' parts of each piece.
func (c *cluster) exportState(slot int32) (pieces [][]byte) {
	for piece := range c.spec.Config.StatePieces() {
		whole := make([]byte, c.spec.Config.StatePieceBytes())
		for _, m := range c.ranks {
			if !m.spec.OwnedPieces().Has(piece) {
				continue
			}
			part := must(m.ExportState(nil, slot, piece))
			for _, run := range m.spec.StateRuns() {
				part = part[copy(whole[run.From:run.To], part):]
			}
		}
		pieces = append(pieces, whole)
	}
	return pieces
}

func (c *cluster) importState(slot int32, position int, pieces [][]byte) {
	for _, m := range c.ranks {
		for piece, whole := range pieces {
			must(0, m.ImportState(slot, piece, whole))
		}
		must(0, m.FinishImport(slot, position))
	}
}

// walker takes one sequence to its end by a random way.
type walker struct {
	*rand.Rand
	tokens []int32
	want   [][]float32
	states [][][]byte
	pages  []int32
	slots  []int32 // the first is the live one
	// The live slot has done tokens that are right, of which the last few may be in its log.
	done int
	// saved has the position of the good checkpoint in each slot, or zero.
	saved map[int32]int
	vocab int32
}

// next makes a chunk whose drafts go wrong at some point, and returns how many of its tokens are right.
func (w *walker) next(c *cluster) (chunk Chunk, right int) {
	n := min(1+w.IntN([]int{1, 4, 24, 90}[w.IntN(4)]), len(w.tokens)-w.done)
	chunk = Chunk{Tokens: slices.Clone(w.tokens[w.done:][:n]), Start: w.done, Pages: w.pages, State: w.slots[0], Logits: w.IntN(n + 1)}
	chunk.Drafts = w.IntN(min(n, mostDrafts) + 1)
	right = n - w.IntN(chunk.Drafts+1)
	for i := right; i < n; i++ {
		chunk.Tokens[i] = (chunk.Tokens[i] + 1) % w.vocab
	}
	least := max(1, c.ranks[0].StatePosition(chunk.State))
	if w.done == 0 {
		least = 1
	}
	for _, slot := range w.slots[1:] {
		if least <= w.done+n && w.IntN(2) == 0 {
			position := least + w.IntN(w.done+n+1-least)
			chunk.Saves, least = append(chunk.Saves, Save{Position: position, State: slot}), position+1
		}
	}
	return chunk, right
}

// check takes the logits of a chunk.
func (w *walker) check(c *cluster, chunk Chunk, right int, logits [][]float32) error {
	for i, row := range logits {
		if token := len(chunk.Tokens) - chunk.Logits + i; token < right && !sameBits(row, w.want[w.done+token]) {
			return fmt.Errorf("the logits at position %d differ", w.done+token)
		}
	}
	w.done += right
	for _, save := range chunk.Saves {
		w.saved[save.State] = 0
		if save.Position > w.done {
			continue
		}
		w.saved[save.State] = save.Position
		if !slices.EqualFunc(c.exportState(save.State), w.states[save.Position], bytes.Equal) {
			return fmt.Errorf("the state that was saved at position %d differs", save.Position)
		}
	}
	return nil
}

// disturb sometimes loses the live state, and goes on from a checkpoint, from a stored state, from a fork or from the start.
func (w *walker) disturb(c *cluster) {
	live, other := w.slots[0], w.slots[1+w.IntN(checkpointsEach)]
	copyState := func(dst, src int32) {
		for _, m := range c.ranks {
			must(0, m.CopyState(dst, src))
		}
	}
	switch event := w.IntN(16); {
	case w.done == 0:
	case event < 2 && 0 < w.saved[other] && w.saved[other] <= w.done:
		copyState(live, other)
		w.done = w.saved[other]
	case event == 2:
		w.done = max(1, w.done-w.IntN(8))
		c.importState(live, w.done, w.states[w.done])
	case event == 3:
		copyState(other, live)
		w.slots[0], w.slots[slices.Index(w.slots, other)] = other, live
		w.saved[other], w.saved[live] = 0, 0
	case event == 4 && w.done < 16:
		w.done = 0
	}
}

// wander runs the sequences together, and compares every logit and every checkpoint with the history's.
func (h *history) wander(t *testing.T, c *cluster, seed uint64) {
	t.Helper()
	random := rand.New(rand.NewPCG(seed, 2))
	var walkers []*walker
	pages := 0
	for i, tokens := range h.tokens {
		walkers = append(walkers, &walker{
			Rand: random, tokens: tokens, want: h.want[i], states: h.states[i], pages: pageRun(pages, len(tokens)),
			slots: pageRun(i*(1+checkpointsEach), (1+checkpointsEach)*arch.PageTokens), saved: map[int32]int{}, vocab: int32(h.spec.Config.Vocab),
		})
		pages += arch.PagesFor(len(tokens))
	}
	for step := 0; len(walkers) > 0; step++ {
		random.Shuffle(len(walkers), func(i, j int) { walkers[i], walkers[j] = walkers[j], walkers[i] })
		b, right := &Batch{Ulysses: random.IntN(2) == 0}, make([]int, 1+random.IntN(len(walkers)))
		b.Chunks = make([]Chunk, len(right))
		for i := range right {
			walkers[i].disturb(c)
			b.Chunks[i], right[i] = walkers[i].next(c)
		}
		logits := c.step(b)
		for i, chunk := range b.Chunks {
			if err := walkers[i].check(c, chunk, right[i], logits[:chunk.Logits]); err != nil {
				t.Fatalf("seed %d, step %d: %v; the chunk is %+v", seed, step, err, chunk)
			}
			logits = logits[chunk.Logits:]
		}
		walkers = slices.DeleteFunc(walkers, func(w *walker) bool { return w.done == len(w.tokens) })
	}
}

var hybridLayouts = []layout.Layout{
	layout.Single(), {Stages: 1, Tensor: 2, Sequence: 1}, {Stages: 1, Tensor: 3, Sequence: 1, Split: []float64{1, 5, 2}},
	{Stages: 1, Tensor: 4, Sequence: 1}, {Stages: 1, Tensor: 1, Sequence: 3}, {Stages: 1, Tensor: 2, Sequence: 2},
	{Stages: 2, Tensor: 1, Sequence: 1}, {Stages: 3, Tensor: 1, Sequence: 1}, {Stages: 2, Tensor: 2, Sequence: 2},
}

func TestDraftsCheckpointsAndLayoutsChangeNoBitOfARecurrentModel(t *testing.T) {
	for _, name := range []string{"hybrid", "tiled"} {
		h := newHistory(t, name, 2, 37, 110)
		for i, l := range hybridLayouts {
			if l.Check(h.spec.Config.Shape()) != nil {
				continue
			}
			t.Run(fmt.Sprintf("%s/%s", name, l), func(t *testing.T) {
				spec := h.spec
				spec.Layout = l
				c := newCluster(t, spec, 1)
				for seed := range 4 {
					h.wander(t, c, uint64(10*i+seed))
				}
			})
		}
		for i, isa := range cpu.ISAs() {
			t.Run(name+"/"+isa, func(t *testing.T) {
				useISA(t, isa)
				h.wander(t, newCluster(t, h.spec, 1+i), uint64(1000+i))
			})
		}
	}
}

// Stores keep these bytes, so a change to their order needs a new format of checkpoint.
func TestAStoredStateHasTheBytesOfTheFirstFormat(t *testing.T) {
	h := newHistory(t, "hybrid", 9)
	if got := fmt.Sprintf("%.6x", sha256.Sum256(slices.Concat(h.states[0][9]...))); got != "3441f16eb6ff" {
		t.Errorf("the state hashes to %s", got)
	}
}

func TestABatchThatMisusesItsStatesIsRefusedAndHarmsNothing(t *testing.T) {
	h := newHistory(t, "hybrid", 16)
	tokens, pages := h.tokens[0], pageRun(0, 16)
	c := newCluster(t, h.spec, 1)
	c.step(&Batch{Chunks: []Chunk{{Tokens: tokens[:8], Pages: pages, Drafts: 2}}})
	for want, chunks := range map[string][]Chunk{
		"starts at position 5":       {{Start: 5}},
		"starts at position 9":       {{Start: 9}},
		"slot 1 has 0 tokens":        {{Start: 7, State: 1}},
		"slot 3 is outside":          {{State: 3}},
		"slot -1 is outside":         {{Saves: []Save{{1, -1}}}},
		"3 of its 2 tokens":          {{Drafts: 3}},
		"at position 5, which":       {{Start: 7, Saves: []Save{{5, 1}}}},
		"at position 10, which":      {{Start: 7, Saves: []Save{{10, 1}}}},
		"at position 7, which":       {{Start: 7, Saves: []Save{{8, 1}, {7, 2}}}},
		"slot 0 is used twice":       {{Start: 7, Saves: []Save{{8, 0}}}},
		"state slot 1 is used twice": {{State: 1}, {State: 1}},
	} {
		for i := range chunks {
			chunks[i].Tokens, chunks[i].Pages = tokens[:2], pages
		}
		if err := c.ranks[0].Forward(alone{}, &Batch{Chunks: chunks}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want an error with %q", err, want)
		}
	}
	if got := c.step(&Batch{Chunks: []Chunk{{Tokens: tokens[7:], Start: 7, Pages: pages, Logits: 1}}}); !sameBits(got[0], h.want[0][15]) {
		t.Error("the refused batches changed the state")
	}
}

// abandoning fails a step at its last layer.
type abandoning struct{ alone }

func (abandoning) Enter(layer int, _ fault.Phase) error {
	if layer == 2 {
		return errors.New("abandoned")
	}
	return nil
}

func TestAHalfMadeStateIsEmpty(t *testing.T) {
	h := newHistory(t, "hybrid", 8)
	tokens, m := h.tokens[0], load(t, h.spec, seeded{h.spec.Config}, 1)
	must(0, m.Forward(alone{}, &Batch{Chunks: []Chunk{{Tokens: tokens[:4], Pages: []int32{0}, Saves: []Save{{2, 1}, {3, 2}}}}}))
	err := m.Forward(abandoning{}, &Batch{Chunks: []Chunk{{Tokens: tokens[4:], Start: 4, Pages: []int32{0}, Saves: []Save{{5, 1}}}}})
	if got := []int{m.StatePosition(0), m.StatePosition(1), m.StatePosition(2)}; err == nil || !slices.Equal(got, []int{0, 0, 3}) {
		t.Errorf("after a step that ended with %v, the slots are at %v", err, got)
	}
	if _, err := m.ExportState(nil, 0, 0); err == nil || m.CopyState(2, 0) == nil {
		t.Error("an empty slot can be exported or copied")
	}
	for range 2 {
		must(0, m.ImportState(2, 1, h.states[0][6][1]))
	}
	if m.ImportState(2, 0, h.states[0][6][0][1:]) == nil || m.FinishImport(2, 6) == nil || m.StatePosition(2) != 0 {
		t.Error("an import that lacks a piece gives a state")
	}
}
