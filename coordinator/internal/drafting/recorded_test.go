package drafting_test

import (
	"bytes"
	"encoding/json"
	"os"
	"slices"
	"testing"
	"time"

	"github.com/lockstep/lockstep/coordinator/internal/drafting"
	"github.com/lockstep/lockstep/coordinator/internal/pages"
	"github.com/lockstep/lockstep/coordinator/internal/request"
	"github.com/lockstep/lockstep/coordinator/internal/sched"
	"github.com/lockstep/lockstep/internal/arch"
	"github.com/lockstep/lockstep/internal/engine/model"
	"github.com/lockstep/lockstep/internal/engine/sample"
	"github.com/lockstep/lockstep/internal/fault"
	"github.com/lockstep/lockstep/internal/files/checkpoint"
	"github.com/lockstep/lockstep/internal/kernel"
	"github.com/lockstep/lockstep/internal/layout"
	"github.com/lockstep/lockstep/internal/modeltest"
	"github.com/lockstep/lockstep/internal/text/tokenizer"
	"github.com/lockstep/lockstep/internal/wire"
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

// engine is the scheduler, the policy and the real model in one process. It draws every token, and then
// replaces it with the recorded one.
type engine struct {
	model   *model.Model
	sampler *sample.Sampler
	sched   *sched.Scheduler
	policy  *drafting.Policy // nil without speculation
	costs   drafting.Costs

	prefill, decode time.Duration
	steps           int
}

const perPosition = 0.001 // as the coordinator has it for this model

func newEngine(b *testing.B, pool *kernel.Pool) *engine {
	files := must(checkpoint.Open(modeltest.SmolLM(b)))
	defer files.Close()
	spec := arch.Spec{Config: files.Config(), Quantization: "q8_0", Layout: layout.Single(), Pages: 1024}
	e := &engine{
		model: must(model.Load(b.Context(), spec, files, pool)), sampler: sample.New(spec.Config, spec.Layout, 0, pool),
		sched: sched.New(sched.Config{MaxSequences: 1, Pages: spec.Pages, KeepPages: spec.Pages, PrefixCache: true}),
	}
	b.Cleanup(e.model.Close)
	return e
}

func (*engine) Enter(int, fault.Phase) error                          { return nil }
func (*engine) Exchange(_ int, _ fault.Phase, _, _ [][]float32) error { return nil }

func (e *engine) answer(t turn) {
	q := sched.NewSequence(&request.Sequence{Prompt: t.prompt, MaxTokens: len(t.answer), PromptLogprobs: wire.NoLogprobs}, 0, pages.Key{})
	var drafts *drafting.Sequence
	if e.sched.Add(q); e.policy != nil {
		drafts = e.policy.Start("", t.prompt, true)
		defer drafts.Finish()
	}
	for q.Generated() < len(t.answer) {
		start, done := time.Now(), q.Generated()
		if drafts != nil && done > 0 {
			drafts.Length, drafts.Room = len(t.prompt)+done, q.Room()
			e.policy.Choose(&e.costs, []*drafting.Sequence{drafts})
			q.Draft.Tokens = drafts.Draft
		}
		step := e.sched.Plan(sched.Budget{Tokens: 512, Streams: 1, Work: 512})
		for _, out := range e.sched.Commit(step, e.run(step, t.answer[done:])) {
			if drafts != nil {
				e.policy.Advance(drafts, t.answer[done:q.Generated()], out.Drafted, out.Accepted)
			}
		}
		if done == 0 {
			e.prefill += time.Since(start)
		} else {
			e.costs.ObserveStep(step.Work(perPosition), time.Since(start))
			e.decode, e.steps = e.decode+time.Since(start), e.steps+1
		}
	}
}

func (e *engine) run(step *sched.Step, forced []int32) []wire.Token {
	c := &step.Chunks[0]
	must(0, e.model.Forward(e, &model.Batch{Chunks: []model.Chunk{{Tokens: c.Tokens, Start: c.Start, Pages: c.Pages, Logits: c.Draws}}}))
	logits, stride, err := e.model.Logits(e, layout.Span{To: c.Draws})
	must(0, err)
	rows := slices.Repeat([]sample.Row{{Params: &c.Params, Given: sample.Draw, Logprobs: wire.NoLogprobs}}, c.Draws)
	tokens := must(e.sampler.Sample(e, rows, logits, stride, nil))
	for i := range tokens {
		tokens[i].ID = forced[i]
	}
	return tokens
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
			pool := kernel.NewPool(2)
			defer pool.Close()
			on, off := newEngine(b, pool), newEngine(b, pool)
			on.policy = must(drafting.New(must(drafting.Parse("")), perPosition))
			for _, t := range recorded(b, c.workload, c.earlier...) {
				on.policy.Learn(on.policy.ResponseRecord("", t.prompt, t.answer), func(int32) bool { return false })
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
