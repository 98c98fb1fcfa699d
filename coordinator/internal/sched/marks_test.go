package sched

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/lockstep/lockstep/coordinator/internal/pages"
	"github.com/lockstep/lockstep/coordinator/internal/request"
	"github.com/lockstep/lockstep/internal/arch"
	"github.com/lockstep/lockstep/internal/wire"
)

// server runs requests to their end on a model with recurrent state. Every answer is a run of zeros.
type server struct {
	t      *testing.T
	sched  *Scheduler
	lastID uint64
}

func newServer(t *testing.T, checkpoints, perSequence int) *server {
	states := States{Sequences: 32, Checkpoints: checkpoints, PerSequence: perSequence}
	return &server{t: t, sched: New(Config{MaxSequences: 32, Pages: 1 << 14, KeepPages: 1 << 14, PrefixCache: true, States: states})}
}

// serve takes the requests at once, and returns how many tokens the steps have computed for them.
func (s *server) serve(choices int, requests ...request.Sequence) (computed int) {
	for _, asked := range requests {
		asked.PromptLogprobs, asked.MaxTokens = wire.NoLogprobs, max(1, asked.MaxTokens)
		prompt := NewPrompt(asked.Prompt, pages.Key{})
		s.lastID++
		for index := range choices {
			s.sched.Add(NewSequence(&asked, prompt, Rank{Request: s.lastID, Index: index}))
		}
	}
	for s.sched.Load() != (Load{}) {
		step := s.sched.Plan(Budget{Tokens: 300, Streams: 300, StreamWork: 300, Work: 300})
		s.sched.Commit(step, make([]wire.Token, step.Rows))
		if err := s.sched.Check(); err != nil || step.IsEmpty() {
			s.t.Fatalf("a step is empty, or: %v", err)
		}
		computed += step.Tokens
	}
	return computed
}

func words(seed uint64, n int) []int32 {
	random := rand.New(rand.NewPCG(seed, 0))
	tokens := make([]int32, n)
	for i := range tokens {
		tokens[i] = 1 + random.Int32N(1000)
	}
	return tokens
}

const twoPages = 2 * arch.PageTokens

func TestChoicesShareOneComputingOfTheirPrompt(t *testing.T) {
	if got := newServer(t, 8, 32).serve(8, request.Sequence{Prompt: words(1, 1000)}); got > 1000+7*arch.PageTokens {
		t.Errorf("8 choices computed %d tokens", got)
	}
}

func TestBurstComputesASharedBeginningOnceWithAForkAndTwiceWithout(t *testing.T) {
	for times, forks := range map[int][]int{1: {1000}, 2: nil} {
		var burst []request.Sequence
		for i := range uint64(10) {
			burst = append(burst, request.Sequence{Prompt: append(words(0, 1000), words(1+i, 100)...), Forks: forks})
		}
		if got := newServer(t, 32, 32).serve(1, burst...); got > times*1000+10*(100+arch.PageTokens) {
			t.Errorf("with the forks %v, %d tokens were computed", forks, got)
		}
	}
}

func TestPromptThatRepeatsAnAnswerResumesNearItsEnd(t *testing.T) {
	s := newServer(t, 8, 32)
	s.serve(1, request.Sequence{Prompt: words(1, 100), MaxTokens: 500})
	if kept := s.sched.Checkpoints(); kept != 2 {
		t.Errorf("%d checkpoints are kept, want that of the prompt and the last rolling one", kept)
	}
	if got := s.serve(1, request.Sequence{Prompt: slices.Concat(words(1, 100), make([]int32, 500), words(2, 10))}); got > 10+twoPages {
		t.Errorf("%d tokens were computed", got)
	}
}

func TestSecondQuestionOnALongTextResumesWithinAStride(t *testing.T) {
	s := newServer(t, 8, 32)
	for i, most := range []int{20_300, 300 + firstStride, 300 + twoPages} {
		if got := s.serve(1, request.Sequence{Prompt: append(words(0, 20_000), words(uint64(1+i), 300)...)}); got > most {
			t.Errorf("question %d computed %d tokens, want at most %d", i, got, most)
		}
	}
}

func TestForkOutlastsManyLaterTurnsInFewSlots(t *testing.T) {
	for name, s := range map[string]*server{"few slots": newServer(t, 4, 32), "few for a sequence": newServer(t, 64, 3)} {
		text := words(0, 500)
		for turn := range uint64(20) {
			s.serve(1, request.Sequence{Prompt: text, Forks: []int{500}})
			text = slices.Concat(text, words(1+turn, 100))
		}
		if got := s.serve(1, request.Sequence{Prompt: append(words(0, 500), words(99, 100)...)}); got > 100+twoPages {
			t.Errorf("%s: %d tokens were computed", name, got)
		}
	}
}

func TestSequenceKeepsNoMoreCheckpointsThanItsLimit(t *testing.T) {
	for limit := range 7 {
		s := newServer(t, 64, limit)
		text := words(0, 100)
		for turn := range uint64(12) {
			s.serve(1, request.Sequence{Prompt: text, MaxTokens: 70})
			if kept := s.sched.Checkpoints(); kept > limit || turn > 6 && kept < limit {
				t.Fatalf("%d checkpoints after turn %d, with a limit of %d", kept, turn, limit)
			}
			text = slices.Concat(text, make([]int32, 70), words(1+turn, 100))
		}
	}
}
