package model

import (
	"github.com/lockstep/lockstep/internal/arch"
	"github.com/lockstep/lockstep/internal/engine/cpu"
	"github.com/lockstep/lockstep/internal/layout"
)

// Model is one rank's part of the decoder, with its pages. It runs one call at a time.
type Model struct {
	spec  arch.Spec
	owned layout.Share
	weights
	arena           *cpu.Arena
	cache           *cpu.Cache
	device          *cpu.Device
	tensor, ulysses *mode
	headView        []*cpu.View   // of one
	vocabs          []layout.Span // of each rank of the stage
	groups          []layout.Span // the owned query heads of each owned KV head
	frequencies     []float32
	hidden, headDim int // padded

	// The step in progress.
	group     Group
	mode      *mode
	step      step
	logitRows int // of the last step, once it has succeeded

	x                              rows // the residual stream: every live row, though only this shard's are kept up
	early                          rows // x as it was before the late layers: all rows, though only this shard's are kept
	qkv, attended                  rows // all rows, owned heads
	angles, logits, normed, gateUp rows
	routing                        routing
	inbox                          []rows // one for each peer in an exchange
	out, in                        [][]float32
	inputs                         [3]cpu.Input // one for each view that was prepared for
	activated                      cpu.Input
	loop                           *rowLoop
	bodies                         bodies
	args
}

// bodies are the functions that loops run on each row, as method values made once: making one allocates.
type bodies struct {
	lookUp, addPosition, turn, normalize, store, setHeads, gate, route, addExperts, addSum func(row, thread int)
}

// args is what the loop in progress needs beside the step.
type args struct {
	layerIndex int // among the held layers
	source     source
	prepared   int // how many of the inputs
	projection *projection
	apart      *mlpViews
	firstRow   int // the row of x that is the first of the sums in inbox
	sum        *reduction
	bias       []float32
	lookups    []int32
}

func newModel(s arch.Spec, w weights, arena *cpu.Arena, pool *cpu.Pool) *Model {
	c, mine := s.Config, s.Owned()
	stage, _, _ := s.Layout.Place(s.Rank)
	ranks := s.Layout.StageRanks(stage)
	m := &Model{
		spec: s, owned: mine, weights: w, arena: arena,
		cache:  arena.Cache(s.Pages, mine.Layers.Len(), mine.KVHeads.Len(), c.HeadDim),
		device: cpu.NewDevice(pool),
		tensor: newMode(s, w.layers, false), ulysses: newMode(s, w.layers, true),
		frequencies: frequencies(c), hidden: cpu.Padded(c.Hidden), headDim: cpu.Padded(c.HeadDim),
		step:  step{all: &selection{}, wanted: &selection{}},
		inbox: make([]rows, ranks.Len()),
		out:   make([][]float32, s.Layout.Ranks()), in: make([][]float32, s.Layout.Ranks()),
		loop: newRowLoop(pool, c.Hidden),
	}
	m.bodies = bodies{m.lookUp, m.addPosition, m.turn, m.normalize, m.store, m.setHeads, m.gate, m.route, m.addExperts, m.addSum}
	m.normed.reset(pool.Threads(), m.hidden)
	for rank := ranks.From; rank < ranks.To; rank++ {
		m.vocabs = append(m.vocabs, c.VocabRun(owned(s, rank).VocabSlices))
	}
	if w.head != nil {
		m.headView = []*cpu.View{w.head.Rows(first(c.VocabRun(mine.VocabSlices).Len()))}
	}
	for head, per := mine.KVHeads.From, c.Heads/c.KVHeads; head < mine.KVHeads.To; head++ {
		group := layout.Span{From: max(head*per, mine.Heads.From), To: min((head+1)*per, mine.Heads.To)}
		m.groups = append(m.groups, shift(group, mine.Heads.From))
	}
	return m
}

// Close frees the weights and the pages. No call may be running, and later ones fail.
func (m *Model) Close() {
	if m.arena != nil {
		m.arena.Close()
		*m = Model{}
	}
}

// own is the live rows that this rank computes outside attention.
func (m *Model) own() layout.Span { return m.step.live.shards[m.mode.shard] }
