package embeddings

import (
	"slices"
	"strings"
	"testing"

	"github.com/lockstep/lockstep/e2e/internal/rig"
)

// results asks a small model for all of the reference's texts, several times over.
func results(t *testing.T, s *rig.Server, model string) [][]float32 {
	ref := readReference(t)
	texts := slices.Repeat(ref.Texts, 3)
	if strings.Contains(model, "reranker") {
		return [][]float32{score(s, cut.With(rig.Request{"queries": ref.Query, "documents": texts}))}
	}
	return embed(s, cut.With(rig.Request{"input": texts}))
}

func TestVectorsAreTheSameInEveryLayoutAndAfterAWorkerIsKilled(t *testing.T) {
	const crash = " --inject rank=1,step=2,action=crash"
	for model, variants := range map[string][]string{
		"bert-cls":       {"-tp 2" + crash, "-pp 2 --ulysses-sequence-parallel-size 2 --max-num-seqs 3"},
		"llama-mean":     {"-pp 2" + crash},
		"qwen3-last":     {"-tp 2 --max-num-batched-tokens 50 --kv-store memory://" + crash},
		"qwen3-reranker": {"-dp 2 --max-num-batched-tokens 50"},
	} {
		t.Run(model, func(t *testing.T) {
			plain := rig.Serve(t, folder(t, model), "--threads 1 --no-enable-prefix-caching")
			want := results(t, plain, model)
			plain.Kill()
			for _, flags := range variants {
				s := rig.Serve(t, folder(t, model), flags)
				expectSame(t, flags, results(t, s, model), want)
				if strings.HasSuffix(flags, crash) {
					rig.Eventually(t, rig.Patience, "the killed worker is reported", func() bool { return len(s.Stalls()) == 1 })
				}
				s.AwaitIdle()
				s.Kill()
			}
		})
	}
}

const token = "LOCKSTEP_TOKEN=secret"

func join(s *rig.Server, binary string) *rig.Process {
	flags := strings.Fields(strings.TrimPrefix(s.Status().JoinCommand, "lockstep worker "))
	return rig.Start(s.T, append([]string{token, binary, "worker", "--cache-dir", s.T.TempDir()}, flags...)...)
}

func TestAWorkerWithoutTheFilesIsSentAnEncoder(t *testing.T) {
	const model = "bert-cls"
	want := results(t, rig.Serve(t, folder(t, model), ""), model)
	s := rig.Launch(t, folder(t, model), token+" --local-workers 0")
	join(s, rig.Binary)
	s.AwaitReady()
	expectSame(t, "with weights that were sent", results(t, s, model), want)
}

func TestAReleasedWorkerIsRefusedByCapability(t *testing.T) {
	released := rig.Released(t)
	for _, model := range []string{"bert-cls", "qwen3-last"} {
		worker := join(rig.Launch(t, folder(t, model), token+" --local-workers 0"), released)
		if code := worker.Wait(); code == 0 || !strings.Contains(worker.Output(), "pooling") {
			t.Errorf("%s: the worker ended with %d, saying %s", model, code, worker.Output())
		}
	}
}

func TestAnEncoderHasNoKVToQuantize(t *testing.T) {
	serve := rig.Start(t, rig.Binary, "serve", folder(t, "bert-cls"), "--port", "0", "--kv-cache-dtype", "int8")
	if code := serve.Wait(); code == 0 || !strings.Contains(serve.Output(), "has no KV cache to quantize") {
		t.Errorf("the server ended with %d, saying %s", code, serve.Output())
	}
}
