package model

import (
	"github.com/lockstep/lockstep/internal/arch"
	"github.com/lockstep/lockstep/internal/engine/device"
	"github.com/lockstep/lockstep/internal/layout"
)

// plan is a batch laid out as rows, one for each token in chunk order.
type plan struct {
	layout layout.Layout
	// late is set if the model has late or borrowing layers.
	late           bool
	encoder        bool
	hasWindowPages bool

	// Only an encoder's tokens have types.
	tokens, positions, types []int32
	// wanted is the rows that need logits, numbered from 0 again.
	all, wanted selection
	// wantedRows lists the rows that need logits. ownWanted has those that are this rank's, counted from its first row.
	wantedRows, ownWanted []int32
	// With keepsStates all rows count as wanted, and logitRows lists those that really need logits.
	keepsStates bool
	logitRows   []int32
	// stateRuns has a run for each chunk, in a model with recurrent layers.
	stateRuns []device.StateRun
}

// selection is some of a step's rows.
type selection struct {
	count int
	// shards has the rows that each sequence shard computes outside attention, and own has this rank's.
	shards []layout.Span
	own    layout.Span
	// The rows' places are in the full pages, and windowed has those in the windowed pages if the model has any.
	places
	windowed places
}

// places has a slot for each row, and a run for each chunk.
type places struct {
	slots []device.Slot
	runs  []device.Run
}

func (s *selection) in(isWindowed bool) *places {
	if isWindowed {
		return &s.windowed
	}
	return &s.places
}

// placeWindowed comes after all chunks have been added.
func (s *selection) placeWindowed(chunks []Chunk) {
	for i, run := range s.runs {
		run.Pages = chunks[i].WindowPages
		s.windowed.runs = append(s.windowed.runs, run)
		for _, slot := range s.slots[run.OutRow:][:run.Tokens] {
			slot.Page = run.Pages[slot.Position/arch.PageTokens]
			s.windowed.slots = append(s.windowed.slots, slot)
		}
	}
}

func (s *selection) reset() {
	*s = selection{shards: s.shards[:0], places: places{s.slots[:0], s.runs[:0]}, windowed: places{s.windowed.slots[:0], s.windowed.runs[:0]}}
}

func (s *selection) add(run device.Run) {
	run.OutRow = s.count
	s.runs = append(s.runs, run)
	s.count += run.Tokens
}

// fill lays out a batch for the rank that is the given one of so many sequence shards.
func (p *plan) fill(b *Batch, shards, shard int) {
	p.tokens = p.tokens[:0]
	p.positions = p.positions[:0]
	p.keepsStates = b.KeepsStates
	p.logitRows = p.logitRows[:0]
	p.types = p.types[:0]
	p.all.reset()
	p.wanted.reset()
	for i := range b.Chunks {
		if p.encoder {
			p.addInput(&b.Chunks[i])
		} else {
			p.addChunk(&b.Chunks[i])
		}
	}
	if p.hasWindowPages {
		p.all.placeWindowed(b.Chunks)
		p.wanted.placeWindowed(b.Chunks)
	}
	p.divide(shards)
	p.all.own = p.all.shards[shard]
	p.wanted.own = p.wanted.shards[shard]
	p.wantedRows = p.wantedRows[:0]
	for _, slot := range p.wanted.slots {
		p.wantedRows = append(p.wantedRows, slot.Row)
	}
	p.ownWanted = p.ownWanted[:0]
	for _, slot := range p.wanted.slots[p.wanted.own.From:p.wanted.own.To] {
		p.ownWanted = append(p.ownWanted, slot.Row-int32(p.all.own.From))
	}
}

func (p *plan) addChunk(chunk *Chunk) {
	firstRow, count := p.all.count, len(chunk.Tokens)
	skipped := count - chunk.Logits
	if p.keepsStates {
		for i := skipped; i < count; i++ {
			p.logitRows = append(p.logitRows, int32(firstRow+i))
		}
		skipped = 0
	}
	p.tokens = append(p.tokens, chunk.Tokens...)
	for i := range count {
		position := int32(chunk.Start + i)
		p.positions = append(p.positions, position)
		p.all.slots = append(p.all.slots, device.Slot{Row: int32(firstRow + i), Page: chunk.Pages[position/arch.PageTokens], Position: position})
	}
	p.all.add(device.Run{Pages: chunk.Pages, Position: chunk.Start, Tokens: count, QueryRow: firstRow})

	// A late layer makes queries only for the rows that need logits. Any other makes them for all.
	queryRow := firstRow + skipped
	if p.late {
		queryRow = p.wanted.count
	}
	p.wanted.slots = append(p.wanted.slots, p.all.slots[firstRow+skipped:]...)
	p.wanted.add(device.Run{Pages: chunk.Pages, Position: chunk.Start + skipped, Tokens: count - skipped, QueryRow: queryRow})
}

// divide gives each shard a run of all rows. A row that needs logits stays with its shard.
func (p *plan) divide(shards int) {
	var wanted layout.Span
	for shard := range shards {
		rows := first(p.all.count)
		if shards > 1 {
			rows = p.layout.Tokens(p.all.count, shard)
		}
		wanted.From = wanted.To
		for wanted.To < p.wanted.count && int(p.wanted.slots[wanted.To].Row) < rows.To {
			wanted.To++
		}
		p.all.shards = append(p.all.shards, rows)
		p.wanted.shards = append(p.wanted.shards, wanted)
	}
}
