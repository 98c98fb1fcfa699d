package state

import (
	"bytes"
	"cmp"
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/lockstep/lockstep/e2e/internal/rig"
	"github.com/lockstep/lockstep/internal/engine/cpu"
	"github.com/lockstep/lockstep/internal/modeltest"
	"github.com/lockstep/lockstep/internal/testsize"
)

var (
	servers   = flag.Int("servers", testsize.Pick(4, 10), "how many random servers the property test starts")
	firstSeed = flag.Uint64("seed", 1, "the seed of the first of them")
)

// The seeds go through these in turn. The model has 6 value heads over 2 key heads, and two stages of three have no attention.
var layouts = []string{
	"", "-tp 2", "-pp 3", "--ulysses-sequence-parallel-size 2 --enable-shift-parallel --shift-parallel-threshold 8",
	"--prefill-replicas 1 --prefill-layout tp=3 --prefill-threshold 64", "-tp 2 -pp 2", "-dp 2", "--ulysses-sequence-parallel-size 3",
	"-tp 2 --tensor-split 3,1 --collectives nats", "-pp 2 --prefill-replicas 1 --prefill-layout ulysses=2 --prefill-threshold 100",
}

// randomFlags describes a server. All servers share one store, so that each reads what other layouts have written.
func randomFlags(seed uint64, store string) string {
	random := rand.New(rand.NewPCG(seed, 0))
	pick := func(choices ...string) string { return choices[random.IntN(len(choices))] }
	layout := layouts[seed%uint64(len(layouts))]
	limit := pick("", "", "--ctx-checkpoints 2", "--checkpoint-memory-bytes 400k", "--ctx-checkpoints 0")
	if strings.Contains(layout, "prefill") {
		limit = ""
	}
	// The Go kernels are slow, and the engine's own tests compare them with the others.
	isas := slices.DeleteFunc(cpu.ISAs(), func(isa string) bool { return isa == "generic" && len(cpu.ISAs()) > 1 })
	fault := fmt.Sprintf("--stall-timeout 1s --inject step=%d,action=%s", 5+random.IntN(30), pick("crash", "crash", "stall"))
	return strings.Join([]string{
		"LOCKSTEP_ISA=" + pick(isas...), layout, limit, pick("", fault), pick("", "--threads 1", "--threads 2"),
		pick("", "--max-num-batched-tokens 7", "--max-num-batched-tokens 45"), pick("", "--num-gpu-blocks-override 24"),
		pick("", "--max-num-seqs 3"), pick("", `-sc {"method":"suffix"}`+rig.SteadyDrafts, rig.NoSpeculation), pick("", "--kv-store "+store, "--kv-store memory:// --kv-store "+store),
	}, " ")
}

// workload has prompts that share beginnings and that go on from answers. Few tokens are favoured, so that drafts are
// often right and often wrong.
func workload(t *testing.T, s *rig.Server) (requests []rig.Request, want []reply) {
	base := rig.Request{"max_tokens": 50, "ignore_eos": true, "logprobs": 1, "logit_bias": rig.Request{"65": 12, "66": 10}}
	for i, length := range []int{1, 16, 33, 130, 200} {
		first := base.With(rig.Request{"prompt": rig.Tokens(0, length), "seed": i, "temperature": float64(i%3) / 2})
		answer := s.InTurn(first)[0].Tokens
		requests = append(requests, first,
			first.With(rig.Request{"prompt": slices.Concat(rig.Tokens(0, length), answer, rig.Tokens(1+i, 9))}),
			first.With([]rig.Request{{"n": 3, "temperature": 1}, {"prompt_logprobs": 1}}[i%2]))
	}
	for _, r := range requests {
		answer, err := post(s, "/v1/completions", r)
		check(t, err)
		want = append(want, answer)
	}
	return requests, want
}

func TestNoServerChangesAnAnswerWithRecurrentState(t *testing.T) {
	seen := tryServers(t, modeltest.Shape{Hybrid: true, Heads: 6, KVHeads: 2, Experts: 4, MTP: true}, "", *servers)
	wantSeen(t, seen, "stalls", "preemptions", "accepted drafts", "rejected drafts", "checkpoints resumed", "checkpoints saved", "checkpoints loaded")
}

func TestNoServerChangesAnAnswerWithAWindow(t *testing.T) {
	seen := tryServers(t, modeltest.Shape{Window: 37, FullLayers: []int{2}, Heads: 6, KVHeads: 2}, "", (*servers+1)/2)
	wantSeen(t, seen, "stalls", "accepted drafts", "rejected drafts", "pages restored", "windowed pages")
}

func TestNoServerChangesAnAnswerOfGemmaOrGptOss(t *testing.T) {
	for family, layers := range map[string]int{"gemma4_text": 6, "gpt_oss": 4} {
		t.Run(family, func(t *testing.T) {
			seen := tryServers(t, modeltest.Shape{Family: family, Layers: layers, Window: 37, Heads: 6, KVHeads: 2, Experts: 4}, "", (*servers+1)/2)
			wantSeen(t, seen, "stalls", "accepted drafts", "pages restored", "windowed pages")
		})
	}
}

func TestNoServerChangesAnAnswerWithAQuantizedKV(t *testing.T) {
	t.Run("recurrent state", func(t *testing.T) {
		shape := modeltest.Shape{Hybrid: true, Heads: 6, KVHeads: 2, MTP: true}
		wantSeen(t, tryServers(t, shape, "--kv-cache-dtype fp8", (*servers+1)/2), "stalls", "accepted drafts", "rejected drafts", "checkpoints resumed")
	})
	t.Run("a window", func(t *testing.T) {
		shape := modeltest.Shape{Window: 37, FullLayers: []int{2}, Heads: 6, KVHeads: 2}
		wantSeen(t, tryServers(t, shape, "-ctk q8_0 -ctv q8_0", (*servers+2)/3), "accepted drafts", "pages restored", "windowed pages")
	})
}

func wantSeen(t *testing.T, seen map[string]int, events ...string) {
	t.Log(seen)
	for _, event := range events {
		if seen[event] == 0 && *servers >= len(layouts) {
			t.Errorf("the servers never came to: %s", event)
		}
	}
}

// tryServers compares random servers with a plain one that has the same format of KV, and counts what happened in them.
func tryServers(t *testing.T, shape modeltest.Shape, kvFlags string, count int) map[string]int {
	model, store := modeltest.Tiny(t, shape), "file://"+t.TempDir()
	weights := cmp.Or(map[string]string{"gemma4_text": " --load-format dummy -q q8_0 ", "gpt_oss": " --load-format dummy -q mxfp4 "}[shape.Family], " -q q8_0 ") + kvFlags + " "
	plain := rig.Serve(t, model, weights+rig.Reference)
	requests, want := workload(t, plain)
	plain.Kill()
	seen := map[string]int{}
	for seed := *firstSeed; seed < *firstSeed+uint64(count); seed++ {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			flags := randomFlags(seed, store)
			t.Log(flags)
			s := rig.Serve(t, model, flags+weights)
			for range 2 {
				sendAll(t, s, requests, want)
			}
			s.AwaitIdle()
			countEvents(s, seen)
			s.Stop()
		})
	}
	return seen
}

func sendAll(t *testing.T, s *rig.Server, requests []rig.Request, want []reply) {
	var clients errgroup.Group
	for i, r := range requests {
		clients.Go(func() error {
			got, err := post(s, "/v1/completions", r)
			// A request that arrives while its group recovers is told to come back.
			for end := time.Now().Add(rig.Patience); err != nil && strings.Contains(err.Error(), "status 503") && time.Now().Before(end); {
				time.Sleep(20 * time.Millisecond)
				got, err = post(s, "/v1/completions", r)
			}
			if err == nil && !bytes.Equal(got.Choices, want[i].Choices) {
				err = fmt.Errorf("request %d got %.400s, want %.400s", i, got.Choices, want[i].Choices)
			}
			return err
		})
	}
	check(t, clients.Wait())
}

func countEvents(s *rig.Server, seen map[string]int) {
	status := s.Status()
	totals := status.Totals
	seen["windowed pages"] += status.Groups[0].WindowPages
	for _, tier := range status.Tiers {
		seen["pages restored"] += int(tier.Hits)
	}
	accepted := s.Metric("vllm:spec_decode_num_accepted_tokens_total")
	seen["stalls"] += int(totals.Stalls)
	seen["preemptions"] += int(totals.Preemptions)
	seen["accepted drafts"] += int(accepted)
	seen["rejected drafts"] += int(s.Metric("vllm:spec_decode_num_draft_tokens_total") - accepted)
	for _, event := range []string{"resumed", "saved", "loaded"} {
		seen["checkpoints "+event] += checkpoints(s, event)
	}
}
