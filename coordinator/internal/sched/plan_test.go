package sched

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/lockstep/lockstep/coordinator/internal/pages"
	"github.com/lockstep/lockstep/coordinator/internal/request"
	"github.com/lockstep/lockstep/internal/wire"
)

// add queues a prompt that is one token repeated, so that equal tokens make shared prefixes.
func add(s *Scheduler, id uint64, token int32, length, priority int) *Sequence {
	return addChoices(s, id, token, length, priority, 1)[0]
}

func addChoices(s *Scheduler, id uint64, token int32, length, priority, n int) (choices []*Sequence) {
	spec := &request.Sequence{Prompt: slices.Repeat([]int32{token}, length), MaxTokens: 100, PromptLogprobs: wire.NoLogprobs}
	prompt := NewPrompt(spec.Prompt, pages.Key{})
	for index := range n {
		choices = append(choices, NewSequence(spec, prompt, Rank{priority, id, index}))
		s.Add(choices[index])
	}
	return choices
}

// run plans and commits a step, and writes each chunk as id:start+tokens.
func run(s *Scheduler) (chunks string) {
	const tokens = 64
	step := s.Plan(Budget{Tokens: tokens, Streams: tokens, StreamWork: 6, Work: tokens})
	for i, c := range step.Chunks {
		chunks += fmt.Sprintf(" %d:%d+%d", step.Sequences[i].rank.Request, c.Start, len(c.Tokens))
	}
	s.Commit(step, make([]wire.Token, step.Rows))
	return chunks[1:]
}

func TestPlans(t *testing.T) {
	for name, c := range map[string]struct {
		pages  int
		arrive func(*Scheduler)
		want   []string
	}{
		"a long prompt leaves room for a short one, whose stream then comes first": {64, func(s *Scheduler) {
			add(s, 1, 1, 200, 0)
			add(s, 2, 2, 10, 0)
		}, []string{"1:0+48 2:0+10", "2:10+1 1:48+63"}},
		"a twin waits for the pages that the first is computing": {64, func(s *Scheduler) {
			add(s, 1, 1, 40, 0)
			add(s, 2, 1, 40, 0)
		}, []string{"1:0+40", "1:40+1 2:32+8"}},
		"priority goes before age": {64, func(s *Scheduler) {
			add(s, 1, 1, 64, 1)
			add(s, 2, 2, 64, 0)
		}, []string{"2:0+64", "2:64+1 1:0+63"}},
		"the youngest gives up its pages": {2, func(s *Scheduler) {
			add(s, 1, 1, 16, 0)
			add(s, 2, 2, 16, 0)
		}, []string{"1:0+16 2:0+16", "1:16+1"}},
		"a prompt without pages is not overtaken": {4, func(s *Scheduler) {
			add(s, 1, 1, 20, 0)
			add(s, 2, 2, 40, 0)
			add(s, 3, 3, 5, 0)
		}, []string{"1:0+20", "1:20+1"}},
		"a short prompt does not wait for all the long ones": {640, func(s *Scheduler) {
			add(s, 1, 1, 400, 0)
			add(s, 2, 2, 400, 0)
			add(s, 3, 3, 16, 0)
		}, []string{"1:0+48 3:0+16"}},
		"a request that has all places gives one up": {64, func(s *Scheduler) {
			addChoices(s, 1, 1, 2, 0, 20)
			run(s)
			add(s, 2, 2, 5, 0)
		}, []string{"1:2+1 1:2+1 1:2+1 1:2+1 1:2+1 1:2+1 2:0+5"}},
		"choices take turns in a step that cannot hold all streams": {64, func(s *Scheduler) {
			addChoices(s, 1, 1, 2, 0, 7)
			add(s, 2, 2, 5, 0)
			run(s)
		}, []string{"1:2+1 2:5+1 1:2+1 1:2+1 1:2+1 1:2+1", "1:2+1 2:6+1 1:2+1 1:3+1 1:3+1 1:3+1"}},
		"a light sequence takes the pages of a heavy one": {64, func(s *Scheduler) {
			add(s, 1, 1, 500, 0)
			add(s, 2, 2, 500, 0)
			run(s)
			add(s, 3, 3, 5, 0)
		}, []string{"1:48+48 3:0+5"}},
		"a right draft is computed once, and a wrong one again": {64, func(s *Scheduler) {
			q := add(s, 1, 1, 5, 0)
			run(s)
			q.draft.Tokens = []int32{0, 0, 7, 0}
		}, []string{"1:5+5", "1:8+1"}},
		"a draft preempts nobody": {2, func(s *Scheduler) {
			q := add(s, 1, 1, 14, 0)
			add(s, 2, 2, 5, 0)
			run(s)
			q.draft.Tokens = []int32{0, 0, 0}
		}, []string{"1:14+1 2:5+1"}},
		"a draft waits until a paused stream has caught up": {64, func(s *Scheduler) {
			q, paused := add(s, 1, 1, 5, 0), add(s, 2, 2, 5, 0)
			run(s)
			s.HandOver(paused)
			s.Add(paused)
			q.draft.Tokens = []int32{0, 0, 0}
		}, []string{"1:5+1 2:0+6", "1:6+1 2:6+1"}},
		"a draft does not wait for a new prompt": {64, func(s *Scheduler) {
			q := add(s, 1, 1, 5, 0)
			run(s)
			add(s, 2, 2, 5, 0)
			q.draft.Tokens = []int32{0, 0, 0}
		}, []string{"1:5+4 2:0+5"}},
	} {
		t.Run(name, func(t *testing.T) {
			s := New(Config{MaxSequences: 8, Pages: c.pages, KeepPages: c.pages, PrefixCache: true})
			c.arrive(s)
			for i, want := range c.want {
				if got := run(s); got != want {
					t.Fatalf("step %d is %q, want %q", i, got, want)
				}
			}
		})
	}
}

func TestBudgetFollowsMeasuredCost(t *testing.T) {
	s, pace := New(Config{MaxSequences: 8, Pages: 1000}), Pace{MaxTokens: 2048, Stages: 1}
	add(s, 1, 1, 100, 0)
	step := s.Plan(pace.Budget(s))
	pace.Observe(step, 100*2*time.Millisecond)
	if work := pace.Budget(s).Work; work != 300 {
		t.Errorf("at 2 ms a token, a step without streams may do %v, want 300", work)
	}
	s.Commit(step, make([]wire.Token, 1))
	if work := pace.Budget(s).Work; work != 100 {
		t.Errorf("beside a stream it may do %v, want 100", work)
	}
}

func TestScoringAPromptIsPaidFromTheBudget(t *testing.T) {
	s, pace := New(Config{MaxSequences: 8, Pages: 1000}), Pace{MaxTokens: 2048, Stages: 1, PerScore: 3}
	add(s, 1, 1, 5000, 0).spec.PromptLogprobs = 1
	step := s.Plan(pace.Budget(s))
	if step.Tokens != unmeasuredWork/4 {
		t.Errorf("a step has %d scored tokens, want a quarter of %d", step.Tokens, unmeasuredWork)
	}
	pace.Observe(step, unmeasuredWork*2*time.Millisecond)
	s.Commit(step, make([]wire.Token, step.Rows))
	add(s, 2, 1, 5000, 0)
	step = s.Plan(pace.Budget(s))
	// The plain prompt gets what the scored one leaves, and each of its tokens costs a quarter as much.
	if work := step.Tokens + 3*step.Chunks[0].Rows(); len(step.Chunks) != 2 || work != 300 {
		t.Errorf("at 2 ms a plain token, %d chunks do the work of %d, want 2 and 300", len(step.Chunks), work)
	}
}

// failAt runs a sequence until it ends or is found guilty. A step fails if it computes a position for which fails is true.
func failAt(t *testing.T, length int, fails func(from, to, failures int) bool) (guilty bool, failures int) {
	cfg := Config{MaxSequences: 8, Pages: 1000}
	s := New(cfg)
	q := add(s, 1, 1, length, 0)
	for q.Generated() == 0 && !q.IsGuilty() {
		step := s.Plan(Budget{Tokens: 2048, Streams: 1, Work: 2048})
		if c := step.Chunks[0]; !fails(c.Start, c.Start+len(c.Tokens), failures) {
			s.Commit(step, make([]wire.Token, step.Rows))
			continue
		}
		if failures++; failures > 9 {
			t.Fatal("no verdict after 9 failures")
		}
		q.Strike()
		s.Drain()
		s = New(cfg)
		s.Add(q)
	}
	return q.IsGuilty(), failures
}

func TestATokenThatStopsTheGroupIsFound(t *testing.T) {
	for _, poison := range []int{0, 1, 2047, 2048, 5000, 7999} {
		if guilty, failures := failAt(t, 8000, func(from, to, _ int) bool { return from <= poison && poison < to }); !guilty || failures > 6 {
			t.Errorf("position %d: guilty is %v after %d failures", poison, guilty, failures)
		}
	}
}

// In a pipeline, a failure strikes the sequences of every step in flight.
func TestASuspectWaitsForTheStepsOfOthers(t *testing.T) {
	s := New(Config{MaxSequences: 8, Pages: 64})
	budget := Budget{Tokens: 64, Streams: 64, StreamWork: 64, Work: 64}
	innocent, poison := add(s, 1, 1, 10, 0), add(s, 2, 2, 1, 0)
	innocent.suspicion = suspicion{from: 9, to: 10, strikes: 3}
	poison.suspicion = suspicion{from: 0, to: 1, strikes: 3}

	replay := s.Plan(budget)
	if !slices.Equal(replay.Sequences, []*Sequence{innocent}) || !s.Plan(budget).IsEmpty() {
		t.Fatal("want the innocent sequence's replay, and no step beside it")
	}
	s.Commit(replay, nil)
	for _, suspect := range []*Sequence{innocent, poison} {
		step := s.Plan(budget)
		if !slices.Equal(step.Sequences, []*Sequence{suspect}) || !s.Plan(budget).IsEmpty() {
			t.Fatalf("want a step of request %d, and none beside it", suspect.rank.Request)
		}
		s.Commit(step, make([]wire.Token, step.Rows))
	}
}

func TestS10FourKillsAtOnePlaceOfALongPromptProveNothing(t *testing.T) {
	if guilty, _ := failAt(t, 8000, func(_, to, failures int) bool { return to > 3000 && failures < 4 }); guilty {
		t.Error("the sequence is blamed")
	}
}

func TestLargeBiasesAreSpreadOverSteps(t *testing.T) {
	s := New(Config{MaxSequences: 256, Pages: 1000})
	choices := addChoices(s, 1, 1, 2, 0, 128)
	choices[0].spec.Params.Bias = make([]wire.Bias, 50_000)
	for range 200 {
		step := s.Plan(Budget{Tokens: 2048, Streams: 2048, StreamWork: 2048, Work: 2048})
		if step.Rows > 3 {
			t.Fatalf("a step carries %d copies of the biases", step.Rows)
		}
		s.Commit(step, make([]wire.Token, step.Rows))
	}
	if slices.ContainsFunc(choices, func(q *Sequence) bool { return q.Generated() == 0 }) {
		t.Error("a choice never got its turn")
	}
}
