package model

import (
	"slices"

	"github.com/lockstep/lockstep/internal/arch"
	"github.com/lockstep/lockstep/internal/engine/cpu"
	"github.com/lockstep/lockstep/internal/layout"
)

// mode is how a stage divides a step. Tensor parallelism is Ulysses with one sequence shard,
// so the forward pass has one path. Both modes are views of the same weights.
type mode struct {
	// shards are the ranks that split the tokens between them, and swap them for heads around attention.
	shards []peer
	shard  int // this rank's place among them
	layers []views
	// The other ranks in these sums have the same tokens as this one.
	attentionSum, mlpSum, expertSum reduction
	experts                         layout.Span // those that this rank computes
	expertSubtrees                  []layout.Span
}

// peer is a rank of the same stage and what it owns.
type peer struct {
	rank int
	layout.Share
}

// views are the parts of a layer's matrices that a mode multiplies by.
type views struct {
	heads   [][][]*cpu.View // [projection][shard][matrix]: the heads that the shard attends with
	output  *cpu.View
	mlp     mlpViews
	router  []*cpu.View // of one
	experts []mlpViews
}

func newMode(s arch.Spec, layers []layer, ulysses bool) *mode {
	shape := s.Config.Shape()
	stage, tensor, sequence := s.Layout.Place(s.Rank)
	m, share := &mode{}, func(rank int) layout.Share { return owned(s, rank) }
	if ulysses {
		m.shard, share = sequence, func(rank int) layout.Share { return s.Layout.Held(shape, rank) }
	}
	var partners []peer
	for ranks, rank := s.Layout.StageRanks(stage), 0; rank < s.Layout.Ranks(); rank++ {
		_, t, sq := s.Layout.Place(rank)
		if ranks.Has(rank) && (rank == s.Rank || ulysses && t == tensor) {
			m.shards = append(m.shards, peer{rank, owned(s, rank)})
		}
		if ranks.Has(rank) && (!ulysses || sq == sequence) {
			partners = append(partners, peer{rank, share(rank)})
		}
	}
	m.attentionSum = newReduction(shape.Heads, partners, s.Rank, func(p peer) layout.Span { return p.Heads })
	m.mlpSum = newReduction(shape.MLPSlices, partners, s.Rank, func(p peer) layout.Span { return p.MLPSlices })
	m.expertSum = newReduction(shape.Experts, partners, s.Rank, func(p peer) layout.Span { return p.Experts })
	own, held := share(s.Rank), s.Held()
	m.experts, m.expertSubtrees = own.Experts, layout.Subtrees(shape.Experts, own.Experts)
	for i := range layers {
		m.layers = append(m.layers, m.view(&layers[i], s.Config, own, held))
	}
	return m
}

func (m *mode) view(l *layer, c arch.Config, own, held layout.Share) views {
	shape, dim := c.Shape(), cpu.Padded(c.HeadDim)
	headEdge := func(head int) int { return (head - held.Heads.From) * dim }
	v := views{output: l.output.Rows(first(c.Hidden)).Sliced(layout.Subtrees(shape.Heads, own.Heads), headEdge)}
	for _, p := range l.projections {
		var shards [][]*cpu.View
		for _, shard := range m.shards {
			shards = append(shards, p.views(shard.Share, held, dim))
		}
		v.heads = append(v.heads, shards)
	}
	if l.router != nil {
		v.router = []*cpu.View{l.router.Rows(first(c.Experts))}
		for expert := own.Experts.From; expert < own.Experts.To; expert++ {
			v.experts = append(v.experts, l.experts[expert-held.Experts.From].views(first(cpu.Padded(c.ExpertMLP)), c.Hidden, true))
		}
		return v
	}
	edge := func(slice int) int { return c.MLPRun(layout.Span{From: held.MLPSlices.From, To: slice}).Len() }
	v.mlp = l.mlp.views(layout.Span{From: cpu.Padded(edge(own.MLPSlices.From)), To: cpu.Padded(edge(own.MLPSlices.To))}, c.Hidden, c.GatedMLP)
	v.mlp.down = v.mlp.down.Sliced(layout.Subtrees(shape.MLPSlices, own.MLPSlices), edge)
	return v
}

// views has, for each matrix, a share's heads among those held.
func (p *projection) views(share, held layout.Share, dim int) (list []*cpu.View) {
	for _, matrix := range p.matrices {
		var runs []layout.Span
		start := 0
		for _, role := range matrix.roles {
			runs = append(runs, shift(headsOf(share, role), headsOf(held, role).From-start).Times(dim))
			start += headsOf(held, role).Len()
		}
		list = append(list, matrix.Rows(runs...))
	}
	return list
}

// reduction is a sum over slices that several ranks share. Each contributes its whole subtrees.
type reduction struct {
	partners []partner // this rank too
	self     int
	// merges climbs the tree: each adds a right child to its left sibling, in place.
	merges [][2]term
	root   term
}

type partner struct{ rank, subtrees int }

// term is one of a partner's subtrees.
type term struct{ partner, subtree int }

func newReduction(count int, peers []peer, rank int, run func(peer) layout.Span) reduction {
	r := reduction{self: slices.IndexFunc(peers, func(p peer) bool { return p.rank == rank })}
	terms := map[layout.Span]term{}
	for i, p := range peers {
		subtrees := layout.Subtrees(count, run(p))
		r.partners = append(r.partners, partner{p.rank, len(subtrees)})
		for j, node := range subtrees {
			terms[node] = term{i, j}
		}
	}
	if count > 0 {
		r.root = r.climb(first(count), terms)
	}
	return r
}

// climb lists the merges below a node, and returns the term that then holds its sum.
func (r *reduction) climb(node layout.Span, terms map[layout.Span]term) term {
	if t, ok := terms[node]; ok {
		return t
	}
	left, right := layout.Halve(node)
	merge := [2]term{r.climb(left, terms), r.climb(right, terms)}
	r.merges = append(r.merges, merge)
	return merge[0]
}
