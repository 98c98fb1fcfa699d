package e2e

import (
	"encoding/json"
	"fmt"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/lockstep/lockstep/e2e/internal/rig"
	"github.com/lockstep/lockstep/internal/arch"
	"github.com/lockstep/lockstep/internal/files/checkpoint"
	"github.com/lockstep/lockstep/internal/modeltest"
)

const (
	vllmLine = `serve MODEL --quantization fp8 --tensor-parallel-size 1 --ulysses-sequence-parallel-size 2 --enable-shift-parallel ` +
		`--gpu-memory-utilization 0.7 --shift-parallel-threshold 256 --max-model-len 65536 --speculative-config ` +
		`{"method":"arctic","model":"SPECULATOR","num_speculative_tokens":3,"enable_suffix_decoding":true,"disable_by_batch_size":64} --port 18099`
	llamaLine = `serve --tensor-split 1,1,1 --temp 0.6 --top-p 0.95 --top-k 20 --min-p 0.01 --threads 14 --batch-size 4096 --ubatch-size 1024 ` +
		`--cache-ram 8192 --ctx-size 131072 --no-mmap --kv-unified --flash-attn on --ctx-checkpoints 128 --n-gpu-layers 999 --parallel 2 ` +
		`--host 127.0.0.1 --port 8033 --jinja --alias NAME --model ./model-IQ4_NL.gguf`
)

// launchLine runs a line as it is written, unless something else on this host has its port.
func launchLine(t *testing.T, line string) *rig.Server {
	t.Helper()
	words := strings.Fields(line)
	port := &words[slices.Index(words, "--port")+1]
	if free, err := net.Listen("tcp", "127.0.0.1:"+*port); err == nil {
		free.Close()
	} else {
		*port = "0"
	}
	s := &rig.Server{Client: http.DefaultClient}
	s.Process = rig.Start(t, append([]string{"LOCKSTEP_TOKEN=", "XDG_CACHE_HOME=" + t.TempDir(), rig.Binary}, words...)...)
	s.URL = s.Await(`listening url=(\S+)`)[1]
	return s
}

func expectCard(t *testing.T, s *rig.Server, want ...string) {
	t.Helper()
	_, card := s.Get("/v1/models")
	for _, part := range want {
		if !strings.Contains(card, part) {
			t.Errorf("/v1/models lacks %s: %s", part, card)
		}
	}
}

func TestVLLMsLineServesSwiftKVInFP8WithASpeculator(t *testing.T) {
	model := modeltest.Tiny(t, modeltest.Shape{LateLayers: 2, Context: 131072})
	// The long prompt runs sequence-parallel, and the bias makes the speculator's guesses right.
	requests := append(mix(12, 5, 300, 40), mix(60, 7)[0].With(rig.Request{"logit_bias": map[string]int{"65": 100}}))
	for i := range requests {
		requests[i]["model"] = nil // each server has its own name for it
	}
	s := launchLine(t, strings.NewReplacer("MODEL", model, "SPECULATOR", modeltest.EchoSpeculator(t, 96, 512)).Replace(vllmLine))
	s.AwaitReady()
	rig.Same(t, s.Together(requests...), reference(t, model, "-q fp8", requests...))
	expectCard(t, s, `"max_model_len":65536`)
	if ranks := s.Status().Groups[0].Ranks; len(ranks) != 2 || s.Metric("vllm:spec_decode_num_accepted_tokens_total") == 0 {
		t.Errorf("%d ranks, or no draft was accepted", len(ranks))
	}
	s.NoStall()
}

func TestLlamaServersLineServesAGGUFWithTwoJoinedWorkers(t *testing.T) {
	// The sizes are whole blocks of every type, and the first stage has no layer of attention.
	shape := modeltest.Shape{Layers: 8, Hidden: 256, Heads: 8, KVHeads: 2, Delta: arch.DeltaShape{KeyHeads: 2, ValueHeads: 6, ValueDim: 128}}
	types := []arch.DType{arch.IQ4_NL, arch.IQ3_S, arch.Q8_0, arch.Q6_K, arch.IQ4_XS}
	file := modeltest.TinyGGUF(t, shape, modeltest.GGUF{Architecture: "qwen35moe", Types: types})
	t.Chdir(filepath.Dir(file))
	if err := os.Rename(file, "model-IQ4_NL.gguf"); err != nil {
		t.Fatal(err)
	}
	s := launchLine(t, llamaLine)
	join := strings.Fields(s.Await(`waiting for 2 workers; start each with: (.*)\n`)[1])
	join[slices.Index(join, "lockstep")] = rig.Binary
	for range 2 {
		rig.Start(t, append([]string{"XDG_CACHE_HOME=" + t.TempDir()}, join...)...)
	}
	s.AwaitReady()

	var bare, spelledOut []rig.Request
	for i, length := range []int{5, 70, 17} {
		bare = append(bare, rig.Request{"model": "NAME", "prompt": rig.Tokens(i, length), "seed": i, "max_tokens": 24, "ignore_eos": true})
		spelledOut = append(spelledOut, bare[i].With(rig.Request{"model": rig.ModelName, "temperature": 0.6, "top_p": 0.95, "top_k": 20, "min_p": 0.01}))
	}
	rig.Same(t, s.Together(bare...), reference(t, "model-IQ4_NL.gguf", "", spelledOut...))
	wantCached(t, "the same prompt again", s.InTurn(bare[1])[0], 64)
	expectCard(t, s, `"id":"NAME"`, `"max_model_len":4096`)
	if g := s.Status().Groups[0]; g.Layout != "pp 3" || g.States != 2 || g.Checkpoints < 128 || g.Ranks[0].Threads > runtime.NumCPU() {
		t.Errorf("want three stages, two states, 128 checkpoints, and no more threads than cores: %+v", g)
	}
	for _, flag := range []string{"--no-mmap", "--kv-unified", "--flash-attn", "--n-gpu-layers", "--jinja"} {
		if lines := strings.Count(s.Output(), flag+" has no effect"); lines != 1 {
			t.Errorf("%d lines of the log are about %s", lines, flag)
		}
	}
	s.NoStall()
}

func TestContextBeyondMemoryStartsAndRefusesOnlyWhatCannotFit(t *testing.T) {
	// A token's KV is 256 KiB, so the context would take 4 TiB.
	model := modeltest.TinyConfig(t, modeltest.Shape{Layers: 16, Heads: 32, HeadDim: 128, Hidden: 32, MLP: 32, Context: 1 << 24})
	for name, flags := range map[string]string{"local": "--max-model-len 16M", "joined": "--ctx-size 16M --local-workers 0 --nats-listen 127.0.0.1:0"} {
		t.Run(name, func(t *testing.T) {
			s := rig.Launch(t, model, "LOCKSTEP_TOKEN=secret --load-format dummy "+flags)
			if name == "joined" {
				rig.Start(t, "LOCKSTEP_TOKEN=secret", rig.Binary, "worker", "--nats", s.Await(`--nats (nats://\S+)`)[1])
			}
			s.AwaitReady()
			var held int
			if _, err := fmt.Sscan(s.Await(`memory holds less than one full context.* tokens=(\d+) `)[1], &held); err != nil {
				t.Fatal(err)
			}
			expectCard(t, s, `"max_model_len":16777216`)
			stopsAtOnce := rig.Request{"prompt": []int{1}, "max_tokens": 1 << 23, "logit_bias": map[string]int{"7": 100}, "stop_token_ids": []int{7}}
			if status, text := post(t, s, "/v1/completions", stopsAtOnce); status != http.StatusOK {
				t.Errorf("a short answer with a high limit: %d %s", status, text)
			}
			if held > 3<<20 {
				t.Skip("this host holds more tokens than a request's body does")
			}
			status, text := post(t, s, "/v1/completions", rig.Request{"prompt": make([]int, held)})
			if status != http.StatusBadRequest || !strings.Contains(text, fmt.Sprint("memory holds a context length of ", held)) {
				t.Errorf("a prompt that fills memory: %d %s", status, text)
			}
		})
	}
}

func TestServerSeedMakesARunRepeatable(t *testing.T) {
	model, request := tiny(t), rig.Request{"prompt": []int{1, 2}, "max_tokens": 12, "ignore_eos": true}
	run := func(flags string) []rig.Answer { return rig.Serve(t, model, flags).InTurn(request, request) }
	first := run("--seed 3")
	if rig.Same(t, run("--seed 3"), first); slices.Equal(first[0].Tokens, first[1].Tokens) {
		t.Error("as in vLLM, two requests of one run should differ")
	}
	each := run("--seed 3 -ngl 0")
	rig.Same(t, each[:1], each[1:])
}

func TestOverridesAndGenerationConfigActLikeTheModelsFiles(t *testing.T) {
	const rope = `"rope_scaling":{"rope_type":"yarn","factor":4,"original_max_position_embeddings":4096}`
	stretched := edited(t, checkpoint.ConfigFile, func(s string) string { return "{" + rope + "," + s[1:] })
	greedy := edited(t, checkpoint.GenerationFile, func(string) string { return `{"temperature":0,"max_new_tokens":9}` })
	request := rig.Request{"prompt": rig.Tokens(1, 30), "ignore_eos": true}
	want := reference(t, stretched, "", request.With(rig.Request{"temperature": 0, "max_tokens": 9}))
	s := rig.Serve(t, tiny(t), "--rope-scaling yarn --rope-scale 4 --generation-config "+greedy)
	rig.Same(t, s.InTurn(request), want)
	expectCard(t, s, `"max_model_len":16384`)

	s = rig.Serve(t, greedy, "--hf-overrides {"+rope+"} --generation-config vllm --max-logprobs 40")
	if got := s.InTurn(request.With(rig.Request{"temperature": 0}))[0].Tokens; len(got) != 16 || !slices.Equal(got[:9], want[0].Tokens) {
		t.Errorf("got %v, want 16 tokens that start with %v", got, want[0].Tokens)
	}
	var reply struct {
		Choices []struct {
			Logprobs struct {
				Top []map[string]float64 `json:"top_logprobs"`
			}
		}
	}
	_, text := post(t, s, "/v1/completions", request.With(rig.Request{"logprobs": 40, "temperature": 0, "return_tokens_as_token_ids": true}))
	if err := json.Unmarshal([]byte(text), &reply); err != nil || len(reply.Choices) != 1 || len(reply.Choices[0].Logprobs.Top[0]) != 40 {
		t.Errorf("want 40 logprobs: %.200s", text)
	}
	refused(t, `--hf-overrides: "hidden_size" cannot be overridden`, greedy, "--hf-overrides.hidden_size", "64")
	refused(t, `temperature must be`, "not/downloaded", "--offline", "--temp", "hot")
	refused(t, `not complete in the cache /no/models`, "not/downloaded", "--offline", "--download-dir", "/no/models")
}

func TestDummyWeightsCoverASpeculator(t *testing.T) {
	model, speculator := modeltest.TinyConfig(t, modeltest.Shape{}), modeltest.EchoSpeculator(t, 96, 512)
	if err := os.Remove(filepath.Join(speculator, checkpoint.WeightsFile)); err != nil {
		t.Fatal(err)
	}
	s := rig.Serve(t, model, "--load-format dummy -sc.model "+speculator+rig.SteadyDrafts)
	rig.Same(t, s.InTurn(mix(40, 5)...), reference(t, model, "--load-format dummy", mix(40, 5)...))
	if s.Metric("vllm:spec_decode_num_draft_tokens_total") == 0 {
		t.Error("nothing was drafted")
	}
}
