package cluster

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/lockstep/lockstep/e2e/internal/rig"
	"github.com/lockstep/lockstep/internal/modeltest"
	"github.com/lockstep/lockstep/internal/report"
)

func awaitLoadedSpare(s *rig.Server, pid int) {
	s.T.Helper()
	rig.Eventually(s.T, rig.Patience, "the spare has loaded weights", func() bool {
		return slices.ContainsFunc(s.Status().Spares, func(w report.Worker) bool { return w.PID == pid && w.Loaded })
	})
}

func drainWorker(s *rig.Server, pid int, more ...string) (output string, exitCode int) {
	target := fmt.Sprintf("%s:%d", s.Status().Groups[0].Ranks[0].Host, pid)
	return rig.Run(s.T, slices.Concat([]string{"drain", target}, strings.Fields(joinFlags(s)), more)...)
}

func TestO1WorkerLeavesOnceItsSuccessorHasTheWeightsAndThePages(t *testing.T) {
	requests := []rig.Request{longTinyRequests[0], longTinyRequests[2]}
	for name, c := range map[string]struct {
		shape      modeltest.Shape
		flags      string
		isReleased bool
	}{
		"a tensor shard":              {flags: "-tp 2"},
		"a stage":                     {flags: "-pp 2"},
		"with windowed pages":         {shape: modeltest.Shape{Window: 64, FullLayers: []int{1}}, flags: "-tp 2"},
		"drained, of the old release": {flags: "-tp 2", isReleased: true},
	} {
		t.Run(name, func(t *testing.T) {
			model, binary := modeltest.Tiny(t, c.shape), rig.Binary
			if c.isReleased {
				binary = rig.Released(t)
			}
			want := reference(t, model, "", requests...)
			s := rig.Launch(t, model, c.flags+" --local-workers 0 "+rig.NoSpeculation)
			joinBuild(t, s, binary)
			leaver := joinBuild(t, s, binary)
			s.AwaitReady()
			spare := join(t, s, "")
			awaitLoadedSpare(s, spare.PID)
			before := s.Status().Groups[0].Epoch
			tr := openTraffic(t, s, requests, want)
			rig.Eventually(t, rig.Patience, "the prompts are computed", func() bool { return s.Status().Totals.PromptTokens >= 800 })
			if c.isReleased {
				if output, code := drainWorker(s, leaver.PID); code != 0 || !strings.Contains(output, "can be stopped now") {
					t.Fatal(output)
				}
			}
			rig.Signal(t, leaver.PID, syscall.SIGTERM)
			if code := leaver.Wait(); code != 0 {
				t.Errorf("exit code %d", code)
			}
			s.AwaitReady()
			rig.Eventually(t, rig.Patience, "the new epoch has run steps", func() bool { return s.Steps(8)[0].Epoch > before })
			// The streams go on while the last pages are on their way, and a tiny model fills some in that time.
			if again, all := computedAgain(s, before), 2*400; again >= all {
				t.Errorf("%d tokens were computed again", again)
			}
			tr.stop()
			if ranks := rankPIDs(s); ranks[1] != spare.PID {
				t.Errorf("the ranks are %v", ranks)
			}
			s.NoStall()
		})
	}
}

func TestWorkerWithoutASuccessorLeavesWithoutAStall(t *testing.T) {
	s := rig.Launch(t, tiny(t), "-tp 2 --local-workers 0")
	first, second := join(t, s, ""), join(t, s, "")
	s.AwaitReady()
	tr := tinyTraffic(t, s)
	if output, code := drainWorker(s, first.PID); code != 1 || !strings.Contains(output, "start a spare first, or add --force") {
		t.Errorf("exit code %d: %s", code, output)
	}
	if output, code := drainWorker(s, 1); code != 1 || !strings.Contains(output, "no worker is") {
		t.Errorf("exit code %d: %s", code, output)
	}
	if output, code := drainWorker(s, first.PID, "--force"); code != 0 {
		t.Error(output)
	}
	awaitLayout(s, "one rank")
	tr.awaitAnswers()
	tr.stop()
	rig.Signal(t, second.PID, syscall.SIGTERM)
	second.Wait()
	rig.Eventually(t, rig.Patience, "the server says that it cannot serve", func() bool {
		code, _ := s.Get("/health")
		return code == http.StatusServiceUnavailable
	})
	s.NoStall()
}

func TestStragglerGivesItsRankToAFasterSpare(t *testing.T) {
	s := rig.Launch(t, modeltest.SmolLM(t), "-q q8_0 -tp 2 --local-workers 0 "+rig.NoSpeculation)
	flags := joinFlags(s) + " --model " + modeltest.SmolLM(t)
	startWorker(t, flags)
	slow := startWorker(t, flags, "LOCKSTEP_ISA=generic")
	s.AwaitReady()
	spare := startWorker(t, flags)
	spare.Await("joined")
	request := rig.Request{"prompt": "Hello", "max_tokens": 24, "temperature": 0, "ignore_eos": true}
	want := s.InTurn(request)
	rig.Eventually(t, rig.Patience, "the spare has the slow worker's rank", func() bool {
		rig.Same(t, s.InTurn(request), want)
		return slices.Contains(rankPIDs(s), spare.PID)
	})
	rig.Same(t, s.InTurn(request), want)
	if slices.Contains(rankPIDs(s), slow.PID) {
		t.Errorf("the ranks are %v", rankPIDs(s))
	}
	s.NoStall()
}
