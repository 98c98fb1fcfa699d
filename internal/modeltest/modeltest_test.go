package modeltest

import (
	"testing"

	"github.com/lockstep/lockstep/internal/files/checkpoint"
)

func TestEveryModelOpensWithItsShape(t *testing.T) {
	for name, c := range map[string]struct {
		dir                    func(testing.TB) string
		layers, heads, kvHeads int
	}{
		"SmolLM":            {SmolLM, 30, 9, 3},
		"GPT-2":             {GPT2, 12, 12, 12},
		"tiny":              {func(t testing.TB) string { return Tiny(t, Shape{}) }, 4, 9, 3},
		"tiny with 4 heads": {func(t testing.TB) string { return Tiny(t, Shape{Layers: 1, Heads: 4, Vocab: 5000}) }, 1, 4, 4},
	} {
		t.Run(name, func(t *testing.T) {
			weights, err := checkpoint.Open(c.dir(t))
			if err != nil {
				t.Fatal(err)
			}
			defer weights.Close()
			if got := weights.Config(); got.Layers != c.layers || got.Heads != c.heads || got.KVHeads != c.kvHeads {
				t.Errorf("got %+v", got)
			}
		})
	}
}
