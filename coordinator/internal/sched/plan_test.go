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
	q := NewSequence(&request.Sequence{Prompt: slices.Repeat([]int32{token}, length), MaxTokens: 100, PromptLogprobs: wire.NoLogprobs}, priority, pages.Key{})
	q.ID = id
	s.Add(q)
	return q
}

// run plans and commits a step, and writes each chunk as id:start+tokens.
func run(s *Scheduler) (chunks string) {
	const tokens = 64
	step := s.Plan(Budget{Tokens: tokens, Streams: tokens, Work: tokens})
	for i, c := range step.Chunks {
		chunks += fmt.Sprintf(" %d:%d+%d", step.Sequences[i].ID, c.Start, len(c.Tokens))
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
		"a right draft is computed once, and a wrong one again": {64, func(s *Scheduler) {
			q := add(s, 1, 1, 5, 0)
			run(s)
			q.Draft.Tokens = []int32{0, 0, 7, 0}
		}, []string{"1:5+5", "1:8+1"}},
		"a draft preempts nobody": {2, func(s *Scheduler) {
			q := add(s, 1, 1, 14, 0)
			add(s, 2, 2, 5, 0)
			run(s)
			q.Draft.Tokens = []int32{0, 0, 0}
		}, []string{"1:14+1 2:5+1"}},
		"a draft waits until a paused stream has caught up": {64, func(s *Scheduler) {
			q, paused := add(s, 1, 1, 5, 0), add(s, 2, 2, 5, 0)
			run(s)
			s.Remove(paused)
			s.Add(paused)
			q.Draft.Tokens = []int32{0, 0, 0}
		}, []string{"1:5+1 2:0+6", "1:6+1 2:6+1"}},
		"a draft does not wait for a new prompt": {64, func(s *Scheduler) {
			q := add(s, 1, 1, 5, 0)
			run(s)
			add(s, 2, 2, 5, 0)
			q.Draft.Tokens = []int32{0, 0, 0}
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
