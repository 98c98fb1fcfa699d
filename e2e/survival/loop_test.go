package survival

import (
	"slices"
	"syscall"
	"testing"

	"github.com/lockstep/lockstep/e2e/internal/rig"
	"github.com/lockstep/lockstep/internal/modeltest"
)

// everyPlace has as many sequences as a group runs at once.
var everyPlace = rig.Request{"prompt": []string{"One", "Two"}, "n": 128, "stream": true}

func TestCostlyGrammarHoldsOnlyItsOwnRequest(t *testing.T) {
	for name, fields := range map[string]object{
		"with the longest token": {"temperature": 0, "logit_bias": object{longToken: 100}},
		"with sampled tokens":    {"temperature": 1, "seed": 1},
	} {
		t.Run(name, func(t *testing.T) {
			s := rig.Serve(t, tiny(t), "")
			others := startBystanders(s)
			costly := newCrowd(s)
			request := everyPlace.With(fields).With(object{"max_tokens": 200, "guided_regex": manyStates(200)})
			costly.start(encode(request))
			awaitRunning(s, costly)
			others.awaitAnswers()
			costly.leave()
			others.stop()
			if costly.count(served, abandoned) != 1 {
				t.Errorf("the costly request was not taken: %v", costly)
			}
			survived(s)
		})
	}
}

// awaitRunning waits until more sequences run than the bystanders have, or a request of the crowd has ended.
func awaitRunning(s *rig.Server, c *crowd) {
	s.T.Helper()
	rig.Eventually(s.T, rig.Patience, "the costly request runs", func() bool { return s.Status().Running > 2 || c.ended() > 0 })
}

func TestNoRequestHoldsAGroupWhileOthersWait(t *testing.T) {
	for name, c := range map[string]struct {
		flags  string
		isFull func(*rig.Server) bool
	}{
		"every place": {"", func(s *rig.Server) bool { return s.Status().Running == 256 }},
		"every page": {"--num-gpu-blocks-override 520", func(s *rig.Server) bool {
			return s.Status().Totals.Preemptions > 0
		}},
	} {
		t.Run(name, func(t *testing.T) {
			s := rig.Serve(t, tiny(t), c.flags)
			want := s.InTurn(smallRequest)
			costly := newCrowd(s)
			costly.start(encode(everyPlace.With(object{"max_tokens": 8000, "ignore_eos": true})))
			rig.Eventually(t, rig.Patience, "the group is full", func() bool { return costly.ended() > 0 || c.isFull(s) })
			rig.Same(t, s.InTurn(smallRequest), want)
			if status := s.Status(); status.Running+status.Waiting < 256 {
				t.Errorf("the small request was served only when %d sequences were left", status.Running+status.Waiting)
			}
			costly.leave()
			survived(s)
		})
	}
}

func TestLongPromptIsNotBlamedForWorkersThatAreKilled(t *testing.T) {
	const kills = 4
	// In steps this small the prompt takes 500 of them, so each kill finds it unfinished.
	model := modeltest.Tiny(t, modeltest.Shape{Context: contextTokens})
	s := rig.Serve(t, model, "--max-num-batched-tokens 16 --max-num-seqs 16 "+rig.Reference)
	long := rig.Request{"prompt": rig.Tokens(1, 8000), "max_tokens": 4, "seed": 1, "request_id": "long"}
	_, answers := s.Background(long)
	for kill := range kills {
		s.AwaitReady()
		before := s.Status().Totals.Steps
		rig.Eventually(t, rig.Patience, "the prompt makes progress", func() bool { return s.Status().Totals.Steps >= before+10 })
		rig.Signal(t, s.Status().Groups[0].Ranks[0].PID, syscall.SIGKILL)
		rig.Eventually(t, rig.Patience, "the kill is reported", func() bool { return len(s.Stalls()) > kill })
	}
	got := answers()
	rig.Same(t, got, s.InTurn(long))
	for i, stall := range s.Stalls() {
		if !slices.Contains(stall.Requests, "long") {
			t.Errorf("kill %d met the requests %v, want the long one", i, stall.Requests)
		}
	}
}
