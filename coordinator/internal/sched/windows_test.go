package sched

import (
	"slices"
	"testing"

	"github.com/lockstep/lockstep/coordinator/internal/request"
	"github.com/lockstep/lockstep/internal/arch"
)

func newWindowedServer(t *testing.T, windows Windows) *server {
	windows.Tokens = 128
	return &server{t: t, sched: New(Config{MaxSequences: 32, Pages: 1 << 14, KeepPages: 1 << 14, PrefixCache: true, Windows: windows})}
}

func TestLongSequenceGetsOnWithOneWindowOfPagesAndIsFoundAgain(t *testing.T) {
	s := newWindowedServer(t, Windows{Pages: arch.WindowSpan(128)})
	s.serve(1, request.Sequence{Prompt: words(1, 5000), MaxTokens: 300})
	if got := s.serve(1, request.Sequence{Prompt: slices.Concat(words(1, 5000), make([]int32, 295), words(2, 10))}); got > 10+arch.PageTokens {
		t.Errorf("%d tokens were computed", got)
	}
}

func TestOnlyWindowsBeforeForksOutlastTheirSequenceByDefault(t *testing.T) {
	for _, keepsPassed := range []bool{false, true} {
		s := newWindowedServer(t, Windows{Pages: 1000, KeepsPassed: keepsPassed})
		s.serve(1, request.Sequence{Prompt: words(0, 5000), Forks: []int{1000}})
		if kept := s.sched.windows.pool.Published(); (kept > 2*arch.WindowSpan(128)) != keepsPassed {
			t.Errorf("%d windowed pages are kept", kept)
		}
		if got := s.serve(1, request.Sequence{Prompt: append(words(0, 1000), words(1, 10)...)}); got > 10+arch.PageTokens {
			t.Errorf("%d tokens were computed after the fork", got)
		}
		for i, isHit := range []bool{keepsPassed, true} {
			if got := s.serve(1, request.Sequence{Prompt: append(words(0, 3000), words(uint64(2+i), 500)...)}); (got <= 500+arch.PageTokens) != isHit {
				t.Errorf("prompt %d that parts elsewhere computed %d tokens", i, got)
			}
		}
	}
}

func TestBurstComputesALongSharedBeginningAtMostTwiceBehindAWindow(t *testing.T) {
	var burst []request.Sequence
	for i := range uint64(10) {
		burst = append(burst, request.Sequence{Prompt: append(words(0, 2000), words(1+i, 600)...)})
	}
	if got := newWindowedServer(t, Windows{Pages: 1000}).serve(1, burst...); got > 2*2000+10*(600+arch.PageTokens) {
		t.Errorf("%d tokens were computed", got)
	}
}
