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

// keepsWindows reports whether a worker can be in a group with windowed pages. One of the first release cannot, so its
// group keeps all layers in the same pages.
func (s *seating) keepsWindows(h *wire.Hello) bool {
	return s.KV.WindowPages > 0 && slices.Contains(h.Capabilities, wire.WindowedPages)
}

func (s *seating) allKeepWindows(workers []*member) bool {
	return !slices.ContainsFunc(workers, func(m *member) bool { return !s.keepsWindows(&m.hello) })
}

func (s *seating) sizes(shape layout.Layout, rank int, isWindowed bool) (weights int64, sizes deploy.Sizes) {
	weights, sizes.Page = s.Model.Bytes(shape, rank)
	sizes.Slot = s.Model.StateBytes(shape, rank)
	if isWindowed {
		sizes.Page, sizes.WindowPage = s.Model.WindowBytes(shape, rank)
		sizes.WindowSpan = arch.WindowSpan(s.Model.Window())
	}
	return weights, sizes
}

// bytesNeeded is the least memory with which a worker can be a rank: its weights, and the state of the longest sequence.
func (s *seating) bytesNeeded(shape layout.Layout, rank int, isWindowed bool) int64 {
	weights, sizes := s.sizes(shape, rank, isWindowed)
	return weights + sizes.Sequence(s.leastPages())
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
func (s *seating) leastBytes(isWindowed bool) int64 {
	least := int64(math.MaxInt64)
	layouts := s.Topology.Layouts
	for _, shape := range []layout.Layout{layouts[0], layouts[len(layouts)-1]} {
		for rank := range shape.Ranks() {
			least = min(least, s.bytesNeeded(shape, rank, isWindowed))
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
		for _, isWindowed := range []bool{true, false} {
			if ranks := s.fill(g, shape, workers, isWindowed); !slices.Contains(ranks, nil) {
				return shape, ranks
			}
		}
	}
	return g.full, nil
}

// fill first gives the group's own workers the ranks whose weights they hold, then does so for spares, and then fills
// the other ranks with anyone.
func (s *seating) fill(g *group, shape layout.Layout, workers []*member, isWindowed bool) []*member {
	left := slices.DeleteFunc(slices.Clone(workers), func(m *member) bool { return isWindowed && !s.keepsWindows(&m.hello) })
	ranks := make([]*member, shape.Ranks())
	for _, isPreferred := range []func(m *member, rank int) bool{
		func(m *member, rank int) bool { return m.home == rank && m.group == g },
		func(m *member, rank int) bool { return m.home == rank && m.share != "" },
		func(*member, int) bool { return true },
	} {
		for rank := range ranks {
			needed := s.bytesNeeded(shape, rank, isWindowed)
			fits := func(m *member) bool {
				return isPreferred(m, rank) && s.room(&m.hello) >= needed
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
	isWindowed := s.allKeepWindows(workers)
	rank := slices.Index(s.fill(g, g.full, workers, isWindowed), nil)
	if rank < 0 {
		return ""
	}
	return fmt.Sprintf(", but rank %d needs %s of memory and no worker that is left has that much free: free some, or change --tensor-split",
		rank, host.Size(s.bytesNeeded(g.full, rank, isWindowed)))
}

// capacity is what a worker can hold as a rank.
func (s *seating) capacity(m *member, shape layout.Layout, rank int, isWindowed bool) deploy.Room {
	usable := s.room(&m.hello)
	// A local worker's share of the host's memory is in the plan already.
	if m.child == nil || m.hello.HasGPU() {
		share := int64(s.MemoryUtilization * float64(m.hello.FreeBytes))
		usable = max(s.bytesNeeded(shape, rank, isWindowed), min(usable, share))
	}
	want := s.planned(shape, isWindowed)
	// Nothing else has a use for a GPU's own memory.
	if m.hello.HasOwnMemory && s.KV.IsDefault {
		want.Pages, want.WindowPages = math.MaxInt, math.MaxInt
	}
	if limit := m.hello.MaxLayerBytes; limit > 0 {
		want.Pages = min(want.Pages, int(limit/s.Model.LayerPageBytes(shape, rank)))
		want.Slots = min(want.Slots, int(limit/max(1, s.Model.LayerStateBytes(shape, rank))))
	}
	weights, sizes := s.sizes(shape, rank, isWindowed)
	return want.Within(usable-weights, sizes, s.leastPages(), arch.PagesFor(s.longest))
}

// planned is the room of the plan. A group that cannot keep its windowed pages gets whole ones of the same memory,
// or as many as the longest sequence needs.
func (s *seating) planned(shape layout.Layout, isWindowed bool) deploy.Room {
	if isWindowed || s.KV.WindowPages == 0 {
		return s.KV.Room()
	}
	_, whole := s.Model.Bytes(shape, 0)
	page, windowPage := s.Model.WindowBytes(shape, 0)
	pages := int((int64(s.KV.Pages)*page + int64(s.KV.WindowPages)*windowPage) / whole)
	if s.KV.IsDefault {
		pages = s.KV.Pages
	}
	return deploy.Room{Pages: min(s.KV.Pages, max(pages, s.leastPages()))}
}

// reserved is what a rank is told to make. It does not depend on the other ranks, so that a rank keeps
// its weights when they change. The host's memory is taken only as it is used, and a GPU's at once.
func (s *seating) reserved(m *member, shape layout.Layout, rank int, isWindowed bool) deploy.Room {
	if m.hello.HasGPU() {
		return s.capacity(m, shape, rank, isWindowed)
	}
	return s.planned(shape, isWindowed)
}

// assignment has all that does not depend on the epoch or on the other ranks.
func (s *seating) assignment(m *member, shape layout.Layout, rank int, isWindowed bool) *wire.Assignment {
	own, reserved := s.Assignment, s.reserved(m, shape, rank, isWindowed)
	own.Layout, own.Rank = shape, rank
	own.Pages, own.WindowPages, own.States = reserved.Pages, reserved.WindowPages, reserved.Slots
	own.Drafter = s.Model.DrafterFor(shape, rank, m.child != nil)
	return &own
}

// canReplace reports whether a worker has what it takes to be a rank of a group that serves.
func (s *seating) canReplace(m *member, g *group, rank int) bool {
	isWindowed := g.windowPages > 0
	return g.takes(m) && (!isWindowed || s.keepsWindows(&m.hello)) && s.room(&m.hello) >= s.bytesNeeded(g.layout, rank, isWindowed)
}

// shared is what all of a group's ranks can hold. If that is less than the longest sequence, the latter is lowered.
func (s *seating) shared(shape layout.Layout, ranks []*member) deploy.Room {
	room := deploy.Room{Pages: math.MaxInt, WindowPages: math.MaxInt, Slots: math.MaxInt}
	isWindowed := s.allKeepWindows(ranks)
	for rank, m := range ranks {
		room = room.Least(s.capacity(m, shape, rank, isWindowed))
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
