package state

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/lockstep/lockstep/e2e/internal/rig"
	"github.com/lockstep/lockstep/internal/arch"
	"github.com/lockstep/lockstep/internal/modeltest"
)

// As in Gemma 4, five layers with a window of 1,024 come before one that sees all.
func TestKVOf32000TokensIsWithinATenthOfWhatTheLayersSee(t *testing.T) {
	const tokens, window, headDim = 32000, 1024, 64
	shape := modeltest.Shape{Layers: 6, Window: window, FullLayers: []int{5}, Heads: 1, HeadDim: headDim, Hidden: 32, MLP: 32, Context: 1 << 17}
	needed := (tokens + 5*window) * arch.Float16KV.HeadBytes(headDim) / arch.PageTokens
	s := rig.Serve(t, modeltest.TinyConfig(t, shape), fmt.Sprintf("--load-format dummy --max-model-len %d --kv-cache-memory-bytes %d", tokens+8, needed*11/10))
	g := s.Status().Groups[0]
	reserved := int64(g.Pages)*arch.Float16KV.PageBytes(1, 1, headDim) + int64(g.WindowPages)*arch.Float16KV.PageBytes(5, 1, headDim)
	t.Logf("%d pages and %d windowed ones take %d bytes, and the layers see %d", g.Pages, g.WindowPages, reserved, needed)
	if reserved > int64(needed*11/10) {
		t.Error("that is too much")
	}
	r := request(1, tokens)
	wantHit(s, r, s.InTurn(r), tokens-arch.PageTokens)
}

// The KV has the real sizes of Gemma 4 26B-A4B. Only pages that are written take memory, so no prompt is needed to plan them.
func TestGemma4sKVOf32000TokensIsWithinATenthOfWhatItsLayersSee(t *testing.T) {
	const tokens, window = 32000, 1024
	dir := t.TempDir()
	check(t, os.WriteFile(filepath.Join(dir, "config.json"), []byte(`{"model_type": "gemma4_text", "num_hidden_layers": 6, "hidden_size": 32,
		"intermediate_size": 32, "vocab_size": 512, "hidden_size_per_layer_input": 0, "sliding_window": 1024, "num_attention_heads": 16,
		"num_key_value_heads": 8, "head_dim": 256, "num_global_key_value_heads": 2, "global_head_dim": 512, "attention_k_eq_v": true}`), 0o644))
	needed := int64(tokens*2*arch.Float16KV.HeadBytes(512)+5*window*8*arch.Float16KV.HeadBytes(256)) / arch.PageTokens
	s := rig.Serve(t, dir, fmt.Sprintf("--load-format dummy --max-model-len %d --kv-cache-memory-bytes %d", tokens, needed*11/10))
	g := s.Status().Groups[0]
	reserved := int64(g.Pages)*arch.Float16KV.PageBytes(1, 2, 512) + int64(g.WindowPages)*arch.Float16KV.PageBytes(5, 8, 256)
	t.Logf("%d pages and %d windowed ones take %d bytes, and the layers see %d", g.Pages, g.WindowPages, reserved, needed)
	if reserved > needed*11/10 || g.Pages < arch.PagesFor(tokens) || g.WindowPages < arch.WindowSpan(window) {
		t.Error("that is too much, or holds too little")
	}
	r := request(1, 1500)
	wantHit(s, r, s.InTurn(r), 1488)
}

func TestAReleasedWorkerIsRefusedAGemma(t *testing.T) {
	model := modeltest.Tiny(t, modeltest.Shape{Family: "gemma4_text", Layers: 4, Window: 37, Experts: 2})
	s := rig.Launch(t, model, "--load-format dummy --local-workers 0 --token secret --nats-listen 127.0.0.1:0")
	worker := rig.Start(t, rig.Released(t), "worker", "--nats", s.Await(`nats://\S+`)[0], "--token", "secret", "--cache-dir", t.TempDir())
	worker.Await("layers of Gemma")
}

// serveReleased starts a server of the last release, which keeps every layer in the same pages.
func serveReleased(t *testing.T, model, flags string) *rig.Server {
	command := append([]string{rig.Released(t), "serve", model, "--port", "0", "--served-model-name", rig.ModelName}, strings.Fields(flags)...)
	s := &rig.Server{Process: rig.Start(t, command...), Client: http.DefaultClient}
	s.URL = s.Await(`listening url=(\S+)`)[1]
	s.AwaitReady()
	return s
}

func TestWindowedModelSharesAnswersPagesAndAGroupWithTheRelease(t *testing.T) {
	for name, fullLayers := range map[string][]int{"some layers": {1, 3}, "all layers": nil} {
		t.Run(name, func(t *testing.T) {
			model := modeltest.Tiny(t, modeltest.Shape{Window: 37, FullLayers: fullLayers, Hidden: 128, MLP: 1024, Heads: 2, KVHeads: 2})
			store, first, second := " --kv-store file://"+t.TempDir(), request(1, 300), request(1, 500)
			s := serveReleased(t, model, store)
			wantFirst := s.InTurn(first)
			s.Stop()

			s = rig.Serve(t, model, "-tp 2"+store)
			wantHit(s, first, wantFirst, 288)
			wantSecond := s.InTurn(second)
			s.Stop()
			wantHit(serveReleased(t, model, store), second, wantSecond, 496)

			s = rig.Launch(t, model, "-pp 2 --local-workers 1 --token secret --nats-listen 127.0.0.1:0")
			rig.Start(t, rig.Released(t), "worker", "--nats", s.Await(`nats://\S+`)[0], "--token", "secret", "--cache-dir", t.TempDir())
			s.AwaitReady()
			if wantHit(s, second, wantSecond, 0); s.Status().Groups[0].WindowPages != 0 {
				t.Error("a group with a released worker has windowed pages")
			}
		})
	}
}
