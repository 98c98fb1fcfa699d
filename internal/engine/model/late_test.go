package model

import (
	"testing"

	"github.com/lockstep/lockstep/internal/arch"
	"github.com/lockstep/lockstep/internal/layout"
)

// What tensor-parallel ranks send is the rows that they computed: a sum for attention and one for the MLP.
func TestLateLayersComputeOnlyRowsThatNeedLogits(t *testing.T) {
	config := configs()["swiftkv"]
	config.MLP = 128 // so that each rank has one subtree
	c := newCluster(t, arch.Spec{Config: config, Layout: layout.Layout{Stages: 1, Tensor: 2, Sequence: 1}, Pages: 3}, 1)
	const tokens, wanted = 40, 3
	c.step(&Batch{Chunks: []Chunk{{Tokens: randomTokens(config, 0, tokens), Pages: pageRun(0, tokens), Logits: wanted}}})
	const embeddings = tokens
	want := embeddings + 2*2*(config.EarlyLayers()*tokens+config.LateLayers*wanted)
	if got := (c.links[0].sent + c.links[1].sent) / config.Hidden; got != want {
		t.Errorf("the ranks sent %d rows, want %d", got, want)
	}
}
