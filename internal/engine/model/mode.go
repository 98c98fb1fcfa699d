package model

import (
	"github.com/lockstep/lockstep/internal/arch"
	"github.com/lockstep/lockstep/internal/engine/device"
	"github.com/lockstep/lockstep/internal/engine/weights"
	"github.com/lockstep/lockstep/internal/layout"
)

// mode is how a stage divides a step. Tensor parallelism is Ulysses with one sequence shard,
// so the forward pass has one path. Both modes are views of the same weights.
type mode struct {
	// shards are the ranks that split the tokens between them, and swap them for heads around attention.
	shards []peer
	// shard is this rank's place among them.
	shard  int
	layers []layer
}

// peer is a rank of the same stage and what it computes.
type peer struct {
	rank int
	layout.Share
}

func newMode(spec arch.Spec, w *weights.Set, cache device.Cache, ulysses bool) *mode {
	l, shape := spec.Layout, spec.Config.Shape()
	stage, tensor, sequence := l.Place(spec.Rank)
	m := &mode{}
	// Outside attention, a Ulysses rank computes with all the weights that it holds.
	shareOf := l.Owned
	if ulysses {
		m.shard = sequence
		shareOf = l.Held
	}
	// The partners have the same tokens as this rank, and share its sums.
	var partners []peer
	ranks := l.StageRanks(stage)
	for rank := ranks.From; rank < ranks.To; rank++ {
		_, theirTensor, theirSequence := l.Place(rank)
		if rank == spec.Rank || ulysses && theirTensor == tensor {
			m.shards = append(m.shards, peer{rank, l.Owned(shape, rank)})
		}
		if !ulysses || theirSequence == sequence {
			partners = append(partners, peer{rank, shareOf(shape, rank)})
		}
	}
	b := layerBuilder{
		config: spec.Config, weights: w, cache: cache, shards: m.shards,
		owned: spec.Owned(), share: shareOf(shape, spec.Rank), groups: queryGroups(spec.Config, spec.Owned()),
		attentionSum: newReduction(shape.Heads, partners, spec.Rank, func(p peer) layout.Span { return p.Heads }),
		mlpSum:       newReduction(shape.MLPSlices, partners, spec.Rank, func(p peer) layout.Span { return p.MLPSlices }),
		expertSum:    newReduction(shape.Experts, partners, spec.Rank, func(p peer) layout.Span { return p.Experts }),
	}
	for _, shard := range m.shards {
		b.widths = append(b.widths, shard.Heads.Len()*arch.Padded(spec.Config.HeadDim))
	}
	for number := b.owned.Layers.From; number < b.owned.Layers.To; number++ {
		m.layers = append(m.layers, b.layer(number))
	}
	return m
}

// layerBuilder makes a mode's layers from the description in package arch.
type layerBuilder struct {
	config  arch.Config
	weights *weights.Set
	cache   device.Cache
	shards  []peer
	// The rank attends with the owned heads, and computes its share of every sum.
	owned, share                    layout.Share
	attentionSum, mlpSum, expertSum *reduction
	// All layers share these lists, which attentionOutput and device.Attention describe.
	widths []int
	groups []layout.Span
}

func (b *layerBuilder) layer(number int) layer {
	described := b.config.Layer(number)
	w := b.weights.Layers[number-b.owned.Layers.From]
	late := described.Mixer == arch.LateAttention
	return layer{
		number:      number,
		mixer:       b.mixer(number, described, w.Attention),
		feedForward: b.feedForward(described, w.FeedForward),
		wantedIn:    late,
		wantedOut:   late || number == b.config.Layers-1,
	}
}

func (b *layerBuilder) mixer(number int, described arch.Layer, w *weights.Attention) mixer {
	cacheLayer := number - b.owned.Layers.From
	project := func(p *weights.Projection, norm *device.Norm, queries, keys int) projection {
		heads := device.Heads{
			Queries: queries, Keys: keys, Bias: p.Bias, QueryNorm: w.QueryNorm, KeyNorm: w.KeyNorm, Cache: b.cache, Layer: cacheLayer,
		}
		var shards []device.Weights
		for _, shard := range b.shards {
			shards = append(shards, b.weights.Heads(p, shard.Share))
		}
		return projection{layer: number, norm: *norm, shards: shards, heads: heads}
	}
	output := attentionOutput{
		layer: number,
		attention: device.Attention{
			Cache: b.cache, Layer: cacheLayer, HeadDim: b.config.HeadDim, Groups: b.groups, Window: described.Window,
		},
		weights: b.weights.Output(w, b.share), bias: w.OutputBias, widths: b.widths, sum: b.attentionSum,
	}
	queries, keys := b.owned.Heads.Len(), b.owned.KVHeads.Len()
	if described.Mixer == arch.LateAttention {
		return &lateAttention{kv: project(w.KV, b.weights.LateNorm, 0, keys), q: project(w.Q, w.Norm, queries, 0), output: output}
	}
	return &attention{qkv: project(w.QKV, w.Norm, queries, keys), output: output}
}

func (b *layerBuilder) feedForward(described arch.Layer, w *weights.FeedForward) feedForward {
	if described.FeedForward == arch.MixtureOfExperts {
		return &mixtureOfExperts{norm: *w.Norm, experts: b.weights.Experts(w, b.share), sum: b.expertSum}
	}
	return &denseMLP{norm: *w.Norm, mlp: b.weights.MLP(w, b.share), bias: w.DownBias, sum: b.mlpSum}
}

// queryGroups lists the owned query heads of each owned KV head, counted from the first owned one.
func queryGroups(c arch.Config, owned layout.Share) (groups []layout.Span) {
	heads, size := owned.Heads, c.Heads/c.KVHeads
	for kvHead := owned.KVHeads.From; kvHead < owned.KVHeads.To; kvHead++ {
		group := layout.Span{From: max(kvHead*size, heads.From), To: min((kvHead+1)*size, heads.To)}
		groups = append(groups, group.Plus(-heads.From))
	}
	return groups
}
