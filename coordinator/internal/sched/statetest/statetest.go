// Package statetest is a rank's slots for recurrent state and its windowed pages, for simulations. Each holds the tokens
// that went into it, so that a wrong, stale or half-loaded one shows.
package statetest

import (
	"fmt"
	"slices"

	"github.com/lockstep/lockstep/internal/wire"
)

// Slots follows the rules of the real model.
type Slots struct {
	count, maxDrafts int
	held             map[int32]state
}

type state struct{ committed, drafts []int32 }

// New returns empty slots.
func New(count, maxDrafts int) *Slots {
	return &Slots{count: count, maxDrafts: maxDrafts, held: map[int32]state{}}
}

// Get returns the tokens of a slot's committed state.
func (s *Slots) Get(slot int32) []int32 { return s.held[slot].committed }

// Set gives a slot the state after some tokens.
func (s *Slots) Set(slot int32, tokens []int32) { s.held[slot] = state{committed: tokens} }

// Copy makes a step's copies.
func (s *Slots) Copy(copies []wire.StateCopy) {
	for _, c := range copies {
		s.held[c.To] = s.held[c.From]
	}
}

// Forward computes a step's chunks, and returns for each the tokens that its state had before it.
func (s *Slots) Forward(chunks []wire.Chunk) (earlier [][]int32, _ error) {
	if err := s.check(chunks); err != nil {
		return nil, err
	}
	for _, c := range chunks {
		held := s.held[c.State]
		if c.Start == 0 {
			held = state{}
		}
		accepted := c.Start - len(held.committed)
		if accepted < 0 || accepted > len(held.drafts) {
			return nil, fmt.Errorf("slot %d has %d tokens and %d drafts, and a chunk starts at %d", c.State, len(held.committed), len(held.drafts), c.Start)
		}
		all := slices.Concat(held.committed, held.drafts[:accepted], c.Tokens)
		earlier = append(earlier, all[:c.Start])
		for _, taken := range c.Checkpoints {
			if taken.Position <= c.Start || taken.Position > len(all) {
				return nil, fmt.Errorf("a chunk from %d to %d takes a checkpoint at %d", c.Start, len(all), taken.Position)
			}
			s.Set(taken.Slot, all[:taken.Position])
		}
		s.held[c.State] = state{all[:len(all)-c.Drafted()], all[len(all)-c.Drafted():]}
	}
	return earlier, nil
}

func (s *Slots) check(chunks []wire.Chunk) error {
	var written []int32
	for _, c := range chunks {
		if c.Drafted() > s.maxDrafts {
			return fmt.Errorf("a draft has %d tokens, and a slot logs %d", c.Drafted(), s.maxDrafts)
		}
		written = append(written, c.State)
		for _, taken := range c.Checkpoints {
			written = append(written, taken.Slot)
		}
	}
	for i, slot := range written {
		if slot < 0 || int(slot) >= s.count || slices.Contains(written[:i], slot) {
			return fmt.Errorf("a step writes the slots %v of %d", written, s.count)
		}
	}
	return nil
}
