package model

import (
	"slices"

	"github.com/lockstep/lockstep/internal/engine/device"
	"github.com/lockstep/lockstep/internal/layout"
)

// reduction is a sum over slices that several ranks share. Each contributes its whole subtrees, and every rank
// joins them in the same order, so the sum has the bits that a lone rank would get.
type reduction struct {
	// partners includes this rank, at the index self. The tree's parts are the partners, in the same order.
	partners []partner
	self     int
	tree     device.Tree
}

type partner struct{ rank, subtrees int }

// newReduction describes a sum over count slices, of which each peer computes the run that slicesOf gives.
func newReduction(count int, peers []peer, rank int, slicesOf func(peer) layout.Span) *reduction {
	r := &reduction{self: slices.IndexFunc(peers, func(p peer) bool { return p.rank == rank })}
	terms := map[layout.Span]device.Term{}
	for i, p := range peers {
		subtrees := layout.Subtrees(count, slicesOf(p))
		r.partners = append(r.partners, partner{p.rank, len(subtrees)})
		for j, node := range subtrees {
			terms[node] = device.Term{Part: i, Index: j}
		}
	}
	if count > 0 {
		r.tree.Root = r.climb(first(count), terms)
	}
	return r
}

// climb lists the merges below a node, and returns the term that then holds its sum.
func (r *reduction) climb(node layout.Span, terms map[layout.Span]device.Term) device.Term {
	if t, ok := terms[node]; ok {
		return t
	}
	left, right := layout.Halve(node)
	merge := [2]device.Term{r.climb(left, terms), r.climb(right, terms)}
	r.tree.Merges = append(r.tree.Merges, merge)
	return merge[0]
}
