package model

import (
	"errors"
	"fmt"
	"slices"

	"github.com/lockstep/lockstep/internal/arch"
	"github.com/lockstep/lockstep/internal/engine/device"
	"github.com/lockstep/lockstep/internal/layout"
)

// states is this rank's part of the recurrent states. Every rank of a group keeps the same record of its slots,
// so all of them refuse the same batches.
type states struct {
	held  device.States
	slots []slotRecord
	// isRecurrent is false for a model without recurrent layers, and drafts is the most that a slot can log.
	isRecurrent bool
	drafts      int
	// This rank has the pieces, and its part of each lies at the runs of a stored piece's pieceBytes.
	pieces     layout.Span
	runs       []layout.Span
	pieceBytes int

	// These lists are kept from step to step only for their memory.
	used    []int32
	planned []device.StateRun
	saves   []device.StateSave
}

// slotRecord says what a slot holds. The zero value is an empty slot.
type slotRecord struct {
	// The state is that after position tokens, and the log has the logged drafts that follow them.
	position, logged int
	// imported lists the pieces of an import that has not finished.
	imported []int
}

func newStates(spec arch.Spec, memory device.Memory) states {
	c, pieces := spec.Config, spec.OwnedPieces()
	if !c.IsRecurrent() {
		return states{}
	}
	return states{
		held: memory.States(spec.States, pieces.Len(), spec.StateShape()), slots: make([]slotRecord, spec.States),
		isRecurrent: true, drafts: spec.StateDrafts, pieces: pieces, runs: spec.StateRuns(), pieceBytes: c.StatePieceBytes(),
	}
}

// StatePosition is the number of tokens in a slot's state, without its drafts. It is zero for an empty slot.
func (s *states) StatePosition(slot int32) int {
	if s.checkSlot(slot) != nil {
		return 0
	}
	return s.slots[slot].position
}

// CopyState sets one slot to another, with its position and its log.
func (s *states) CopyState(dst, src int32) error {
	if err := errors.Join(s.checkSlot(dst), s.checkSlot(src)); err != nil || dst == src {
		return err
	}
	from := s.slots[src]
	if from.position+from.logged == 0 {
		return fmt.Errorf("state slot %d is empty, so it cannot be copied", src)
	}
	s.held.Copy(dst, src)
	s.slots[dst] = slotRecord{position: from.position, logged: from.logged}
	return nil
}

// ExportState copies this rank's part of one piece of a slot's state, which is its StateRuns joined. It reuses dst's memory.
func (s *states) ExportState(dst []byte, slot int32, piece int) ([]byte, error) {
	switch err := s.checkSlot(slot); {
	case err != nil:
		return nil, err
	case s.slots[slot].position == 0:
		return nil, fmt.Errorf("state slot %d is empty, so it cannot be exported", slot)
	case !s.pieces.Has(piece):
		return nil, fmt.Errorf("piece %d of a state is not among this rank's, %d to %d", piece, s.pieces.From, s.pieces.To)
	}
	return s.held.Export(dst[:0], slot, piece-s.pieces.From)
}

// ImportState takes this rank's part of one whole piece, if it has any. The slot is empty until FinishImport.
func (s *states) ImportState(slot int32, piece int, whole []byte) error {
	if err := s.checkSlot(slot); err != nil {
		return err
	}
	record := &s.slots[slot]
	*record = slotRecord{imported: record.imported}
	if !s.pieces.Has(piece) {
		return nil
	}
	if len(whole) != s.pieceBytes {
		return fmt.Errorf("a piece of a state of %d bytes is not one of this model's %d", len(whole), s.pieceBytes)
	}
	if err := s.held.Import(slot, piece-s.pieces.From, whole, s.runs); err != nil {
		return err
	}
	if !slices.Contains(record.imported, piece) {
		record.imported = append(record.imported, piece)
	}
	return nil
}

// FinishImport makes the imported pieces the state after so many tokens.
func (s *states) FinishImport(slot int32, position int) error {
	switch err := s.checkSlot(slot); {
	case err != nil:
		return err
	case position < 1:
		return fmt.Errorf("a state cannot be that of %d tokens", position)
	case len(s.slots[slot].imported) != s.pieces.Len():
		return fmt.Errorf("state slot %d has %d of this rank's %d pieces", slot, len(s.slots[slot].imported), s.pieces.Len())
	}
	s.slots[slot] = slotRecord{position: position}
	return nil
}

func (s *states) checkSlot(slot int32) error {
	if slot < 0 || int(slot) >= len(s.slots) {
		return fmt.Errorf("state slot %d is outside the %d that there are", slot, len(s.slots))
	}
	return nil
}

// beginStates gives a run for each of a batch's chunks. Their slots are empty until commitStates, so a failed step leaves no half-made state.
func (s *states) beginStates(b *Batch) ([]device.StateRun, error) {
	s.used, s.planned, s.saves = s.used[:0], s.planned[:0], s.saves[:0]
	row := 0
	for i := range b.Chunks {
		if err := s.plan(&b.Chunks[i], row); err != nil {
			return nil, fmt.Errorf("chunk %d: %w", i, err)
		}
		row += len(b.Chunks[i].Tokens)
	}
	slices.Sort(s.used)
	for i := 1; i < len(s.used); i++ {
		if s.used[i] == s.used[i-1] {
			return nil, fmt.Errorf("state slot %d is used twice in one step", s.used[i])
		}
	}
	for _, slot := range s.used {
		s.slots[slot] = slotRecord{}
	}
	return s.planned, nil
}

func (s *states) plan(chunk *Chunk, row int) error {
	if !s.isRecurrent && len(chunk.Saves) == 0 {
		return nil
	}
	if err := s.checkSlot(chunk.State); err != nil {
		return err
	}
	from, tokens := s.slots[chunk.State], len(chunk.Tokens)
	if chunk.Start == 0 {
		from = slotRecord{}
	}
	switch {
	case chunk.Drafts < 0 || chunk.Drafts > min(tokens, s.drafts):
		return fmt.Errorf("%d of its %d tokens are drafts, and a slot logs at most %d", chunk.Drafts, tokens, s.drafts)
	case chunk.Start < from.position || chunk.Start > from.position+from.logged:
		return fmt.Errorf("it starts at position %d, but state slot %d has %d tokens and %d drafts", chunk.Start, chunk.State, from.position, from.logged)
	}
	s.used = append(s.used, chunk.State)
	firstSave, least := len(s.saves), max(from.position, 1)
	for _, save := range chunk.Saves {
		if err := s.checkSlot(save.State); err != nil {
			return err
		}
		if save.Position < least || save.Position > chunk.Start+tokens {
			return fmt.Errorf("it saves its state at position %d, which is not from %d to %d", save.Position, least, chunk.Start+tokens)
		}
		least = save.Position + 1
		s.used = append(s.used, save.State)
		s.saves = append(s.saves, device.StateSave{Steps: save.Position - from.position, Slot: save.State})
	}
	s.planned = append(s.planned, device.StateRun{
		Slot: chunk.State, Fresh: chunk.Start == 0, Replayed: chunk.Start - from.position,
		Row: row, Tokens: tokens, Drafts: chunk.Drafts, Saves: s.saves[firstSave:],
	})
	return nil
}

// commitStates records what a step that succeeded has left in its slots.
func (s *states) commitStates(b *Batch) {
	for i := range s.planned {
		chunk := &b.Chunks[i]
		s.slots[chunk.State] = slotRecord{position: chunk.Start + len(chunk.Tokens) - chunk.Drafts, logged: chunk.Drafts}
		for _, save := range chunk.Saves {
			s.slots[save.State] = slotRecord{position: save.Position}
		}
	}
}
