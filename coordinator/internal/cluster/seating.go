package cluster

import (
	"fmt"
	"math"
	"slices"

	"github.com/lockstep/lockstep/coordinator/internal/deploy"
	"github.com/lockstep/lockstep/internal/arch"
	"github.com/lockstep/lockstep/internal/host"
	"github.com/lockstep/lockstep/internal/layout"
	"github.com/lockstep/lockstep/internal/wire"
)

// seating matches workers to ranks, by their memory and by the weights that they hold.
type seating struct {
	*scope
	// longest is the longest sequence that may exist. It falls no further once a group has served.
	longest int
}

// bytesNeeded is the least memory with which a worker can be a rank: its weights, and the state of the longest sequence.
func (s *seating) bytesNeeded(shape layout.Layout, rank int) int64 {
	weights, page := s.Model.Bytes(shape, rank)
	return weights + int64(s.leastPages())*page + s.Model.StateBytes(shape, rank)
}

func (s *seating) leastPages() int {
	if !s.hasServed {
		return arch.PagesFor(min(s.longest, deploy.MinContext))
	}
	return arch.PagesFor(s.longest)
}

// room is the most memory that a worker can give to weights and pages.
func (s *seating) room(h *wire.Hello) int64 {
	if h.HasGPU() {
		return max(0, h.FreeBytes-s.StepBytes)
	}
	return h.FreeBytes
}

// leastBytes is what the smallest rank needs. The groups of one kind have one layout, so the first and the last stand for all.
func (s *seating) leastBytes() int64 {
	least := int64(math.MaxInt64)
	layouts := s.Topology.Layouts
	for _, shape := range []layout.Layout{layouts[0], layouts[len(layouts)-1]} {
		for rank := range shape.Ranks() {
			least = min(least, s.bytesNeeded(shape, rank))
		}
	}
	return least
}

// choose finds the largest layout that the workers have the memory for. The ranks are nil if there is none.
func (s *seating) choose(g *group, workers []*member) (layout.Layout, []*member) {
	if !g.hasServed && len(workers) < g.full.Ranks() {
		return g.full, nil
	}
	for count := min(len(workers), g.full.Ranks()); count > 0; count-- {
		shape := g.full.Shrink(count)
		if ranks := s.fill(g, shape, slices.Clone(workers)); !slices.Contains(ranks, nil) {
			return shape, ranks
		}
	}
	return g.full, nil
}

// fill first gives each worker the rank whose weights it holds, and then fills the other ranks with anyone.
func (s *seating) fill(g *group, shape layout.Layout, left []*member) []*member {
	ranks := make([]*member, shape.Ranks())
	for _, onlyAtHome := range []bool{true, false} {
		for rank := range ranks {
			needed := s.bytesNeeded(shape, rank)
			fits := func(m *member) bool {
				return (!onlyAtHome || m.home == rank && m.group == g) && s.room(&m.hello) >= needed
			}
			if i := slices.IndexFunc(left, fits); ranks[rank] == nil && i >= 0 {
				ranks[rank] = left[i]
				left = slices.Delete(left, i, i+1)
			}
		}
	}
	return ranks
}

// shortfall continues a sentence with why enough workers do not make a group, if they do not.
func (s *seating) shortfall(g *group, workers []*member) string {
	if len(workers) < g.full.Ranks() {
		return ""
	}
	rank := slices.Index(s.fill(g, g.full, slices.Clone(workers)), nil)
	if rank < 0 {
		return ""
	}
	return fmt.Sprintf(", but rank %d needs %s of memory and no worker that is left has that much free: free some, or change --tensor-split",
		rank, host.Size(s.bytesNeeded(g.full, rank)))
}

// capacity is what a worker can hold as a rank.
func (s *seating) capacity(m *member, shape layout.Layout, rank int) deploy.Room {
	usable := s.room(&m.hello)
	// A local worker's share of the host's memory is in the plan already.
	if m.child == nil || m.hello.HasGPU() {
		share := int64(s.MemoryUtilization * float64(m.hello.FreeBytes))
		usable = max(s.bytesNeeded(shape, rank), min(usable, share))
	}
	want := s.planned()
	// Nothing else has a use for a GPU's own memory.
	if m.hello.HasOwnMemory && s.KV.IsDefault {
		want.Pages = math.MaxInt
	}
	if limit := m.hello.MaxLayerBytes; limit > 0 {
		want.Pages = min(want.Pages, int(limit/s.Model.LayerPageBytes(shape, rank)))
		want.Slots = min(want.Slots, int(limit/max(1, s.Model.LayerStateBytes(shape, rank))))
	}
	weights, page := s.Model.Bytes(shape, rank)
	return want.Within(usable-weights, page, s.Model.StateBytes(shape, rank), s.leastPages())
}

func (s *seating) planned() deploy.Room {
	return deploy.Room{Pages: s.KV.Pages, Slots: s.KV.Slots}
}

// reserved is what a rank is told to make. It does not depend on the other ranks, so that a rank keeps
// its weights when they change. The host's memory is taken only as it is used, and a GPU's at once.
func (s *seating) reserved(m *member, shape layout.Layout, rank int) deploy.Room {
	if m.hello.HasGPU() {
		return s.capacity(m, shape, rank)
	}
	return s.planned()
}

// shared is what all of a group's ranks can hold. If that is less than the longest sequence, the latter is lowered.
func (s *seating) shared(shape layout.Layout, ranks []*member) deploy.Room {
	room := deploy.Room{Pages: math.MaxInt, Slots: math.MaxInt}
	for rank, m := range ranks {
		own := s.capacity(m, shape, rank)
		room = deploy.Room{Pages: min(room.Pages, own.Pages), Slots: min(room.Slots, own.Slots)}
	}
	if tokens := room.Pages * arch.PageTokens; tokens < s.longest {
		s.longest = tokens
		s.emit(ContextLowered{tokens})
		s.warn(deploy.ShortContextWarning, "tokens", tokens, "context", s.KV.Context)
	}
	return room
}

// keepPages is the size to which a group's prefix cache grows. In a GPU's own memory, a page costs nothing to keep.
func (s *seating) keepPages(g *group) int {
	if slices.ContainsFunc(g.ranks, func(m *member) bool { return !m.hello.HasOwnMemory }) {
		return s.KV.KeepPages
	}
	return g.pages
}
