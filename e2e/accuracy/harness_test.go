package accuracy

import (
	"encoding/json"
	"os"
	"testing"

	"github.com/lockstep/lockstep/internal/arch"
	"github.com/lockstep/lockstep/internal/engine/cpu"
	"github.com/lockstep/lockstep/internal/engine/model"
	"github.com/lockstep/lockstep/internal/engine/sample"
	"github.com/lockstep/lockstep/internal/fault"
	"github.com/lockstep/lockstep/internal/files/checkpoint"
	"github.com/lockstep/lockstep/internal/host"
	"github.com/lockstep/lockstep/internal/layout"
	"github.com/lockstep/lockstep/internal/wire"
)

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func readJSON(t *testing.T, path string, target any) {
	t.Helper()
	text, err := os.ReadFile(path)
	check(t, err)
	check(t, json.Unmarshal(text, target))
}

// alone is the group of one.
type alone struct{}

func (alone) Enter(int, fault.Phase) error                              { return nil }
func (alone) Exchange(int, fault.Phase, [][]float32, [][]float32) error { return nil }

// engine runs one sequence at a time on one rank, as a worker would.
type engine struct {
	t       testing.TB
	model   *model.Model
	sampler *sample.Sampler
	pages   []int32
}

const (
	maxTokens   = 1200
	chunkTokens = 256
	sampledRows = 64
)

func open(t testing.TB, dir string) *checkpoint.Checkpoint {
	t.Helper()
	weights, err := checkpoint.Open(dir)
	check(t, err)
	t.Cleanup(func() { weights.Close() })
	return weights
}

func newEngine(t *testing.T, config arch.Config, source checkpoint.Source, quantization string) *engine {
	t.Helper()
	return loadEngine(t, arch.Spec{Config: config, Quantization: quantization, Pages: maxTokens / arch.PageTokens}, source)
}

// loadEngine completes a spec for one sequence on one rank.
func loadEngine(t testing.TB, spec arch.Spec, source checkpoint.Source) *engine {
	t.Helper()
	spec.Layout = layout.Single()
	spec.States = 1
	pool := cpu.NewPool(host.DefaultThreads())
	t.Cleanup(pool.Close)
	e := &engine{t: t, sampler: sample.New(spec.Config, layout.Single(), 0, pool)}
	for page := range int32(spec.Pages) {
		e.pages = append(e.pages, page)
	}
	var err error
	e.model, err = model.Load(t.Context(), spec, source, cpu.NewDevice(pool), pool)
	check(t, err)
	t.Cleanup(e.model.Close)
	return e
}

// step runs tokens from a position on, and answers a row after each of the last ones.
func (e *engine) step(start int, tokens []int32, rows []sample.Row) (answers []wire.Token) {
	chunk := model.Chunk{Tokens: tokens, Start: start, Pages: e.pages, Logits: len(rows)}
	check(e.t, e.model.Forward(alone{}, &model.Batch{Chunks: []model.Chunk{chunk}}))
	for from := 0; from < len(rows); from += sampledRows {
		run := layout.Span{From: from, To: min(from+sampledRows, len(rows))}
		logits, stride, err := e.model.Logits(alone{}, run)
		check(e.t, err)
		answers, err = e.sampler.Sample(alone{}, rows[run.From:run.To], logits, stride, answers)
		check(e.t, err)
	}
	return answers
}

// score gives the logprob of each token after the first.
func (e *engine) score(tokens []int32) (logprobs []float64) {
	for start := 0; start < len(tokens)-1; start += chunkTokens {
		end := min(start+chunkTokens, len(tokens)-1)
		var rows []sample.Row
		for _, next := range tokens[start+1 : end+1] {
			rows = append(rows, sample.Row{Given: next})
		}
		for _, token := range e.step(start, tokens[start:end], rows) {
			logprobs = append(logprobs, float64(token.Logprob))
		}
	}
	return logprobs
}
