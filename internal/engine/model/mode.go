package model

import (
	"slices"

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

func newMode(spec arch.Spec, w *weights.Set, kv *pages, states device.States, ulysses bool) *mode {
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
		spec: spec, config: spec.Config, weights: w, kv: kv, states: states, shards: m.shards,
		owned: spec.Owned(), share: shareOf(shape, spec.Rank),
		attentionSum:  newReduction(shape.Heads, partners, spec.Rank, func(p peer) layout.Span { return p.Heads }),
		recurrenceSum: newReduction(shape.ValueHeads, partners, spec.Rank, func(p peer) layout.Span { return p.ValueHeads }),
		mlpSum:        newReduction(shape.MLPSlices, partners, spec.Rank, func(p peer) layout.Span { return p.MLPSlices }),
		expertSum:     newReduction(shape.Experts, partners, spec.Rank, func(p peer) layout.Span { return p.Experts }),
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
	spec    arch.Spec
	kv      *pages
	states  device.States
	shards  []peer
	// The rank attends with the owned heads, and computes its share of every sum.
	owned, share                                   layout.Share
	attentionSum, recurrenceSum, mlpSum, expertSum *reduction
}

func (b *layerBuilder) layer(number int) layer {
	described := b.config.Layer(number)
	w := b.weights.Layers[number-b.owned.Layers.From]
	if b.config.Encoder {
		return b.encoderLayer(number, w)
	}
	late := number >= b.config.PromptLayers()
	l := layer{
		number:    number,
		mixer:     b.mixer(number, described, w),
		wantedIn:  late,
		wantedOut: late || number == b.config.Layers-1,
		postNorms: w.PostNorms,
		input:     w.Input,
		scale:     w.Scale,
	}
	switch f := w.FeedForward; described.FeedForward {
	case arch.DenseMLP:
		l.feedForward = b.mlp(f)
	case arch.MixtureOfExperts:
		l.feedForward = b.experts(f, f.Norm)
	case arch.MLPAndExperts:
		l.branches = []branch{{b.mlp(f), f.MLPPostNorm}, {b.experts(f, f.ExpertsNorm), f.ExpertsPostNorm}}
	}
	return l
}

func (b *layerBuilder) mixer(number int, described arch.Layer, w weights.Layer) mixer {
	if described.Mixer == arch.Recurrence {
		return b.recurrence(number, w.Recurrence)
	}
	return b.attention(number, described, w.Attention)
}

// before is the rank's layers that come before one.
func (b *layerBuilder) before(number int) layout.Span {
	return layout.Span{From: b.owned.Layers.From, To: number}
}

func (b *layerBuilder) input(number int, p *weights.Projection, norm *device.Norm) mixerInput {
	in := mixerInput{layer: number, norm: *norm}
	for _, shard := range b.shards {
		in.shards = append(in.shards, b.weights.Heads(p, shard.Share))
	}
	return in
}

// widths gives the number of values that each sequence shard's heads hand to an output projection.
func (b *layerBuilder) widths(number int, output arch.Role) (widths []int) {
	for _, shard := range b.shards {
		heads, size := b.config.At(number).HeadsOf(output, shard.Share)
		widths = append(widths, heads.Len()*arch.Padded(size))
	}
	return widths
}

func (b *layerBuilder) recurrence(number int, w *weights.Recurrence) mixer {
	d := b.config.Delta
	return &recurrence{
		input: b.input(number, w.In, w.Norm),
		delta: device.Recurrence{
			States: b.states, Layer: b.config.Pieces(b.before(number)).Len(), KeyDim: d.KeyDim,
			FirstHead: b.owned.ValueHeads.From, Groups: headGroups(b.owned.ValueHeads, b.owned.KeyHeads, d.Group()),
			Taps: w.Taps, Rate: w.Rate, Bias: w.Bias, Norm: w.OutputNorm,
		},
		output: mixerOutput{layer: number, widths: b.widths(number, arch.DeltaOutput), weights: b.weights.RecurrenceOutput(w, b.share), sum: b.recurrenceSum},
	}
}

func (b *layerBuilder) attention(number int, described arch.Layer, w *weights.Attention) mixer {
	c := b.config.At(number)
	pool, cacheLayer := b.kv.find(c.Lender(number))
	cache, kvHeads, isWindowed := pool.cache, c.KVHeadsOf(b.owned), b.spec.IsWindowed(number)
	project := func(p *weights.Projection, norm *device.Norm, queries, keys int) projection {
		heads := device.Heads{
			Queries: queries, Keys: keys, Bias: p.Bias, QueryNorm: w.QueryNorm, KeyNorm: w.KeyNorm, Cache: cache, Layer: cacheLayer,
			NormalizesValues: c.ValueNorm && keys > 0,
		}
		if c.GatedAttention {
			heads.Gates = queries
		}
		return projection{mixerInput: b.input(number, p, norm), heads: heads, rope: ropeOf(c, number), isWindowed: isWindowed}
	}
	output := attentionOutput{
		mixerOutput: mixerOutput{
			layer: number, widths: b.widths(number, arch.Output), weights: b.weights.Output(w, b.share), bias: w.OutputBias, sum: b.attentionSum,
		},
		isWindowed: isWindowed,
		attention: device.Attention{
			Cache: cache, Layer: cacheLayer, HeadDim: c.HeadDim, Window: described.Window, Gated: c.GatedAttention,
			Groups: headGroups(b.owned.Heads, kvHeads, c.Heads/c.KVHeads), Scale: c.ScoreScale, Sinks: w.Sinks,
		},
	}
	queries, keys := b.owned.Heads.Len(), kvHeads.Len()
	switch described.Mixer {
	case arch.BorrowingAttention:
		return &borrowingAttention{q: project(w.Q, w.Norm, queries, 0), output: output}
	case arch.LateAttention:
		return &lateAttention{kv: project(w.KV, b.weights.LateNorm, 0, keys), q: project(w.Q, w.Norm, queries, 0), output: output}
	}
	return &attention{qkv: project(w.QKV, w.Norm, queries, keys), output: output}
}

func (b *layerBuilder) mlp(w *weights.FeedForward) feedForward {
	return &denseMLP{norm: *w.Norm, mlp: b.weights.MLP(w, b.share), bias: w.DownBias, sum: b.mlpSum}
}

func (b *layerBuilder) experts(w *weights.FeedForward, norm *device.Norm) feedForward {
	return &mixtureOfExperts{norm: *norm, experts: b.weights.Experts(w, b.share), sum: b.expertSum}
}

func ropeOf(c arch.Config, layer int) ropeKind {
	switch {
	case slices.Contains(c.UnrotatedLayers, layer):
		return noRope
	case c.UsesFull(layer):
		return fullRope
	}
	return usualRope
}

// headGroups lists the heads that use each of the shared ones, counted from the first head. A whole group has so many.
func headGroups(heads, shared layout.Span, size int) (groups []layout.Span) {
	for i := shared.From; i < shared.To; i++ {
		group := layout.Span{From: max(i*size, heads.From), To: min((i+1)*size, heads.To)}
		groups = append(groups, group.Plus(-heads.From))
	}
	return groups
}
