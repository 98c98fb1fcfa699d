package e2e

import (
	"slices"
	"strings"
	"testing"

	"github.com/lockstep/lockstep/e2e/internal/rig"
	"github.com/lockstep/lockstep/internal/arch"
	"github.com/lockstep/lockstep/internal/engine/cpu"
	"github.com/lockstep/lockstep/internal/modeltest"
	"github.com/lockstep/lockstep/internal/testsize"
)

func TestOneAnswerOnARealModel(t *testing.T) {
	model := modeltest.SmolLM(t)
	const maxTokens = 10
	lengths := []int{40, 37, 21, 33, 1, 2, 5, 16, 17, 9, 3, 12, 7, 15, 4, 6, 8}
	requests := mix(maxTokens, lengths...)
	want := reference(t, model, "-q q8_0 --threads 2", requests...)

	t.Run("among 16 others, and again from the prefix cache", func(t *testing.T) {
		s := rig.Serve(t, model, "-q q8_0 --threads 2")
		rig.Same(t, s.Together(requests...), want)
		again := s.Together(requests[:4]...)
		if rig.Same(t, again, want[:4]); again[0].Cached != 32 {
			t.Errorf("%d tokens came from the cache, want 32", again[0].Cached)
		}
	})
	for name, flags := range map[string]string{
		"one thread": "--threads 1", "chunks of 7": "--max-num-batched-tokens 7", "chunks of 19": "--max-num-batched-tokens 19",
	} {
		t.Run(name, func(t *testing.T) {
			testsize.OnlyLong(t, "the next test varies this on a tiny model")
			rig.Same(t, rig.Serve(t, model, "-q q8_0 "+flags).Together(requests[:4]...), want[:4])
		})
	}
	t.Run("after preemption", func(t *testing.T) {
		// Each of these starts in one page and grows into a second. So two that run at once collide, whichever came first.
		var growing []rig.Request
		var wanted []rig.Answer
		for i, length := range lengths {
			if length <= arch.PageTokens && length+maxTokens-1 > arch.PageTokens {
				growing = append(growing, requests[i], requests[i])
				wanted = append(wanted, want[i], want[i])
			}
		}
		s := rig.Serve(t, model, "-q q8_0 --num-gpu-blocks-override 2")
		rig.Same(t, s.Together(growing...), wanted)
		if s.Status().Totals.Preemptions == 0 {
			t.Error("nothing was preempted")
		}
	})
	for _, isa := range cpu.ISAs() {
		t.Run(isa, func(t *testing.T) { // the shortest two, because the Go kernels are slow
			testsize.OnlyLong(t, "the next test varies this on a tiny model")
			rig.Same(t, rig.Serve(t, model, "LOCKSTEP_ISA="+isa+" -q q8_0").Together(requests[4:6]...), want[4:6])
		})
	}
}

func TestOneAnswerInEveryPrecision(t *testing.T) {
	model, requests := tiny(t), mix(20, 70, 1, 33, 16, 100, 5)
	for _, precision := range []string{"", "-q q8_0", "-q q4_0", "-q fp8"} {
		want := reference(t, model, precision, requests...)
		for _, isa := range cpu.ISAs() {
			t.Run(precision+" "+isa, func(t *testing.T) {
				s := rig.Serve(t, model, "LOCKSTEP_ISA="+isa+" --threads 3 --max-num-batched-tokens 23 --num-gpu-blocks-override 12 "+precision)
				rig.Same(t, s.Together(requests...), want)
			})
		}
	}
}

func TestC1PromptLogprobsAreWholeOnACacheHit(t *testing.T) {
	model, request := tiny(t), mix(4, 40)[0].With(rig.Request{"prompt_logprobs": 1, "stream": false, "stream_options": nil})
	want := reference(t, model, "", request)[0]
	got := rig.Serve(t, model, "").InTurn(request, request)
	rig.Same(t, got, []rig.Answer{want, want})
	if scored := strings.Count(want.PromptLogprobs, "}}"); !strings.HasPrefix(want.PromptLogprobs, "[null,") || scored != 39 {
		t.Errorf("want null and 39 entries, got %d in %.80s", scored, want.PromptLogprobs)
	}
}

func TestC2PromptsThatEndOnAPage(t *testing.T) {
	model, requests := tiny(t), mix(8, 16, 32, 33)
	want, s := reference(t, model, "", requests...), rig.Serve(t, model, "")
	for i, cached := range []int{0, 16, 32} {
		got := s.InTurn(requests[i], requests[i], requests[i])
		rig.Same(t, got, slices.Repeat(want[i:i+1], 3))
		if got[0].Cached != 0 || got[1].Cached != cached || got[2].Cached != cached {
			t.Errorf("prompt %d: %d, %d and %d cached tokens, want 0, %d and %[5]d", i, got[0].Cached, got[1].Cached, got[2].Cached, cached)
		}
	}
}

func TestCacheSaltKeepsTenantsApart(t *testing.T) {
	s, request := rig.Serve(t, tiny(t), rig.SteadyDrafts), mix(60, 40)[0].With(rig.Request{"temperature": 1, "cache_salt": "a"})
	got := s.InTurn(request, request, request.With(rig.Request{"cache_salt": "b"}))
	if same := got[1]; same.Cached != 32 || same.Accepted < 30 {
		t.Errorf("the same salt had %d cached and %d drafted tokens, want 32 and most", same.Cached, same.Accepted)
	}
	if other := got[2]; other.Cached != 0 || other.Accepted > 10 {
		t.Errorf("another salt had %d cached and %d drafted tokens", other.Cached, other.Accepted)
	}
}
