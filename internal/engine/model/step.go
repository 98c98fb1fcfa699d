package model

import (
	"fmt"

	"github.com/lockstep/lockstep/internal/arch"
	"github.com/lockstep/lockstep/internal/engine/cpu"
	"github.com/lockstep/lockstep/internal/layout"
)

// step is a batch laid out as rows, one for each token in chunk order.
type step struct {
	slots []slot
	// live is the rows that go on through the layers: all of them, until the late layers start or the last layer
	// has cached its keys and values. Then it is wanted, the rows that need logits, numbered from 0 again.
	live, all, wanted *selection
	wantedRows        []int // their numbers among all
}

type slot struct {
	token, page int32
	position    int
	wanted      bool
}

// selection is some of a step's rows.
type selection struct {
	count  int
	shards []layout.Span // those of each sequence shard
	runs   []cpu.Run
}

// check refuses a batch that would read or write outside the model's memory.
func (m *Model) check(b *Batch) error {
	c := m.spec.Config
	for i, chunk := range b.Chunks {
		n := len(chunk.Tokens)
		switch {
		case n == 0:
			return fmt.Errorf("chunk %d has no tokens", i)
		case chunk.Start < 0 || chunk.Start > c.Context-n:
			return fmt.Errorf("chunk %d has %d tokens from position %d, outside the context of %d", i, n, chunk.Start, c.Context)
		case chunk.Logits < 0 || chunk.Logits > n:
			return fmt.Errorf("chunk %d asks for logits of %d of its %d tokens", i, chunk.Logits, n)
		case chunk.Start+n > len(chunk.Pages)*arch.PageTokens:
			return fmt.Errorf("chunk %d has %d pages, too few for %d positions", i, len(chunk.Pages), chunk.Start+n)
		}
		for _, token := range chunk.Tokens {
			if token < 0 || int(token) >= c.Vocab {
				return fmt.Errorf("chunk %d has token %d, outside the vocabulary of %d", i, token, c.Vocab)
			}
		}
		for _, page := range chunk.Pages {
			if page < 0 || int(page) >= m.spec.Pages {
				return fmt.Errorf("chunk %d has page %d, outside the cache of %d", i, page, m.spec.Pages)
			}
		}
	}
	return nil
}

func (s *step) plan(b *Batch, l layout.Layout, shards int, late bool) {
	all, wanted := s.all, s.wanted
	s.live, s.slots, s.wantedRows = all, s.slots[:0], s.wantedRows[:0]
	*all = selection{shards: all.shards[:0], runs: all.runs[:0]}
	*wanted = selection{shards: wanted.shards[:0], runs: wanted.runs[:0]}
	for _, chunk := range b.Chunks {
		n := len(chunk.Tokens)
		skipped := n - chunk.Logits
		for i, token := range chunk.Tokens {
			position := chunk.Start + i
			s.slots = append(s.slots, slot{token, chunk.Pages[position/arch.PageTokens], position, i >= skipped})
			if i >= skipped {
				s.wantedRows = append(s.wantedRows, all.count+i)
			}
		}
		queryRow := all.count + skipped
		if late { // those layers make no queries for other rows
			queryRow = wanted.count
		}
		wanted.add(cpu.Run{Pages: chunk.Pages, Position: chunk.Start + skipped, Tokens: chunk.Logits, QueryRow: queryRow})
		all.add(cpu.Run{Pages: chunk.Pages, Position: chunk.Start, Tokens: n, QueryRow: all.count})
	}
	var kept layout.Span
	for shard := range shards {
		run := first(all.count)
		if shards > 1 {
			run = l.Tokens(all.count, shard)
		}
		kept.From = kept.To
		for _, slot := range s.slots[run.From:run.To] {
			if slot.wanted {
				kept.To++
			}
		}
		all.shards, wanted.shards = append(all.shards, run), append(wanted.shards, kept)
	}
}

func (s *selection) add(run cpu.Run) {
	run.OutRow = s.count
	s.runs, s.count = append(s.runs, run), s.count+run.Tokens
}
