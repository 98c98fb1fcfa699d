package model

import (
	"bytes"
	"encoding/json"
	"os"
	"slices"
	"testing"
	"time"

	"github.com/lockstep/lockstep/internal/arch"
	"github.com/lockstep/lockstep/internal/engine/cpu"
	"github.com/lockstep/lockstep/internal/engine/sample"
	"github.com/lockstep/lockstep/internal/files/checkpoint"
	"github.com/lockstep/lockstep/internal/layout"
	"github.com/lockstep/lockstep/internal/modeltest"
	"github.com/lockstep/lockstep/internal/text/tokenizer"
	"github.com/lockstep/lockstep/internal/wire"
	"github.com/lockstep/lockstep/spec"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

type turn struct{ prompt, answer []int32 }

// recorded has the assistant's turns of some of a workload's conversations.
func recorded(b *testing.B, workload string, conversations ...int) (turns []turn) {
	tok := must(tokenizer.Load(modeltest.SmolLM(b)))
	lines := slices.Collect(bytes.Lines(must(os.ReadFile(modeltest.Shared(b, "data/workloads/"+workload+".jsonl")))))
	for _, i := range conversations {
		var conversation struct {
			Messages []struct{ Role, Content string }
		}
		must(0, json.Unmarshal(lines[i], &conversation))
		var history []int32
		for _, m := range conversation.Messages {
			history = append(history, tok.Encode("\n<|im_start|>"+m.Role+"\n", false)...)
			content := tok.Encode(m.Content+"<|im_end|>", false)
			if m.Role == "assistant" {
				turns = append(turns, turn{history, content})
			}
			history = append(history, content...)
		}
	}
	return turns
}

// replayer is the drafting policy and the real model, for one sequence at a time. It draws every token, and then
// replaces it with the recorded one.
type replayer struct {
	model   *Model
	sampler *sample.Sampler
	// policy is nil without speculation.
	policy *spec.Policy
	costs  spec.Costs
	// cached has the tokens whose keys and values are in the pages.
	cached []int32

	prefill, decode time.Duration
	steps           int
}

// perPosition is the coordinator's figure for this model.
const perPosition = 0.001

func newReplayer(b *testing.B, pool *cpu.Pool) *replayer {
	files := must(checkpoint.Open(modeltest.SmolLM(b)))
	defer files.Close()
	s := arch.Spec{Config: files.Config(), Quantization: "q8_0", Layout: layout.Single(), Pages: 1024}
	r := &replayer{model: must(Load(b.Context(), s, files, cpu.NewDevice(pool), pool)), sampler: sample.New(s.Config, s.Layout, 0, pool)}
	b.Cleanup(r.model.Close)
	return r
}

// readPrompt computes what the last turn did not, from the start of a page as the prefix cache does.
func (r *replayer) readPrompt(prompt []int32) {
	start, shared := time.Now(), 0
	for shared < min(len(r.cached), len(prompt)-1) && r.cached[shared] == prompt[shared] {
		shared++
	}
	r.cached = r.cached[:shared/arch.PageTokens*arch.PageTokens]
	for chunk := range slices.Chunk(prompt[len(r.cached):], 512) {
		r.step(chunk, (len(r.cached)+len(chunk))/len(prompt))
		r.cached = append(r.cached, chunk...)
	}
	r.prefill += time.Since(start)
}

func (r *replayer) answer(t turn) {
	r.readPrompt(t.prompt)
	turns := make([]spec.Turn, 1)
	if r.policy != nil {
		turns[0].Stream = r.policy.Start(spec.TenantOf(""), t.prompt, true)
		defer r.policy.Finish(turns[0].Stream)
		r.policy.Advance(turns[0].Stream, t.answer[:1], 0, 0)
	}
	for done := 1; done < len(t.answer); {
		start := time.Now()
		if r.policy != nil {
			turns[0].Room = len(t.answer) - done - 1
			r.policy.Choose(&r.costs, turns)
		}
		draft, accepted := turns[0].Draft, 0
		tokens := append([]int32{t.answer[done-1]}, draft...)
		r.step(tokens, len(tokens))
		for accepted < len(draft) && draft[accepted] == t.answer[done+accepted] {
			accepted++
		}
		work := float64(len(tokens)) * (1 + perPosition*float64(len(r.cached)))
		r.cached = append(r.cached, tokens[:1+accepted]...)
		if r.policy != nil {
			r.policy.Advance(turns[0].Stream, t.answer[done:][:1+accepted], len(draft), accepted)
		}
		done += 1 + accepted
		r.costs.ObserveStep(work, time.Since(start))
		r.decode += time.Since(start)
		r.steps++
	}
}

func (r *replayer) step(tokens []int32, draws int) {
	chunk := Chunk{Tokens: tokens, Start: len(r.cached), Pages: pageRun(0, len(r.cached)+len(tokens)), Logits: draws}
	must(0, r.model.Forward(alone{}, &Batch{Chunks: []Chunk{chunk}}))
	logits, stride, err := r.model.Logits(alone{}, first(draws))
	must(0, err)
	rows := slices.Repeat([]sample.Row{{Params: &wire.Params{}, Given: sample.Draw, Logprobs: wire.NoLogprobs}}, draws)
	must(r.sampler.Sample(alone{}, rows, logits, stride, nil))
}

// BenchmarkRecordedAnswers forces recorded answers through real steps, turn by turn with speculation and without.
// It is for text that no small model writes by itself. Run it with -benchtime 1x.
func BenchmarkRecordedAnswers(b *testing.B) {
	for _, c := range []struct {
		name, workload string
		earlier, timed []int // the earlier ones only fill the corpus
	}{
		{"code edits", "edit_humanevalfix", nil, []int{0, 14, 28, 42, 56, 70, 84, 98, 112, 126, 140, 154}},
		{"new agent turns", "agent_taubench", []int{5, 6, 7, 8, 9}, []int{1}},
		{"a second try at an agent's task", "agent_taubench", []int{1}, []int{51}},
		{"repeated agent turns", "agent_taubench", []int{1}, []int{1}},
		{"chat", "chat_arena_hard", nil, []int{0, 1, 2}},
	} {
		b.Run(c.name, func(b *testing.B) {
			pool := cpu.NewPool(2)
			defer pool.Close()
			on, off := newReplayer(b, pool), newReplayer(b, pool)
			on.policy = must(spec.NewPolicy(spec.PolicyConfig{SuffixTokens: 48, PerPosition: perPosition}))
			for _, t := range recorded(b, c.workload, c.earlier...) {
				earlier := on.policy.Start(spec.TenantOf(""), t.prompt, true)
				on.policy.Advance(earlier, t.answer, 0, 0)
				on.policy.Finish(earlier)
			}
			for _, t := range recorded(b, c.workload, c.timed...) {
				on.answer(t)
				off.answer(t)
			}
			b.ReportMetric(float64(off.steps)/float64(on.steps), "tokens/step")
			b.ReportMetric(off.decode.Seconds()/on.decode.Seconds(), "x-decode")
			b.ReportMetric((off.prefill+off.decode).Seconds()/(on.prefill+on.decode).Seconds(), "x-with-prefill")
		})
	}
}
