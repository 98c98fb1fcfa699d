package cluster

import (
	"fmt"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/lockstep/lockstep/e2e/internal/rig"
	"github.com/lockstep/lockstep/internal/fault"
	"github.com/lockstep/lockstep/internal/modeltest"
	"github.com/lockstep/lockstep/internal/report"
	"github.com/lockstep/lockstep/internal/testsize"
)

type signalCase struct {
	name        string
	signal      syscall.Signal
	cause       fault.Cause
	namedWithin time.Duration
}

var signalCases = []signalCase{
	{"SIGSTOP", syscall.SIGSTOP, fault.Frozen, frozenNamedWithin},
	{"SIGKILL", syscall.SIGKILL, fault.ProcessGone, killedNamedWithin},
}

// realRequests are 16 short streams: greedy and sampled, with penalties and with stop strings.
func realRequests() (requests []rig.Request) {
	for i := range 16 {
		requests = append(requests, rig.Request{
			"prompt": fmt.Sprintf("Chapter %d. The %s was", i+1, []string{"sea", "old king", "machine", "garden"}[i/4]), "max_tokens": 20, "seed": i,
		}.With([]rig.Request{
			{"temperature": 0},
			{"temperature": 0.9, "top_p": 0.95},
			{"temperature": 1.1, "top_k": 40, "presence_penalty": 0.8},
			{"temperature": 0.7, "stop": []string{". ", " of the"}},
		}[i%4]))
	}
	return requests
}

var realAnswers []rig.Answer

// realReference is the reference for realRequests on SmolLM2 at q8_0, computed once.
func realReference(t testing.TB) []rig.Answer {
	if realAnswers == nil {
		s := rig.Serve(t, modeltest.SmolLM(t), "-q q8_0 "+rig.Reference)
		defer s.Kill()
		realAnswers = s.Together(realRequests()...)
	}
	if !slices.ContainsFunc(realAnswers, func(a rig.Answer) bool { return a.Finish == "stop" }) {
		t.Fatal("no request meets a stop string")
	}
	return realAnswers
}

// interrupt causes a fault under 16 streams of the real model, and checks that they resume and end right.
func interrupt(t testing.TB, s *rig.Server, name string, namedWithin time.Duration, cause func()) report.Stall {
	t.Helper()
	want := realReference(t)
	flowing, ended := s.Background(realRequests()...)
	flowing()
	stall, took := provoke(s, cause)
	answers := ended()
	rig.Same(t, answers, want)
	var longest time.Duration
	for _, a := range answers {
		longest = max(longest, a.LongestGap)
	}
	reportTime(t, name+"-named", took, namedWithin)
	reportTime(t, name+"-pause", longest, resumedWithin)
	if len(stall.Requests) == 0 {
		t.Error("the fault met no request")
	}
	return stall
}

const shiftAt24 = "--ulysses-sequence-parallel-size 2 --enable-shift-parallel --shift-parallel-threshold 24"

func TestEitherRankIsNamedAndNoStreamIsLost(t *testing.T) {
	t.Run("tp 2", func(t *testing.T) { signalEitherRank(t, "-tp 2") })
	t.Run("shift", func(t *testing.T) {
		testsize.OnlyLong(t, "it repeats those faults in another layout")
		modes := map[bool]int{}
		for _, step := range signalEitherRank(t, shiftAt24).Steps(2048) {
			modes[step.Ulysses]++
		}
		if len(modes) != 2 {
			t.Errorf("want steps on both sides of the threshold, got %v", modes)
		}
	})
}

func signalEitherRank(t testing.TB, layout string) *rig.Server {
	realReference(t)
	s := rig.Serve(t, modeltest.SmolLM(t), "-q q8_0 --threads 1 "+layout)
	for _, c := range signalCases {
		for rank := range 2 {
			pids := rankPIDs(s)
			name := fmt.Sprintf("%s-rank%d", c.name, rank)
			stall := interrupt(t, s, name, c.namedWithin, func() { rig.Signal(t, pids[rank], c.signal) })
			blames(t, stall, rank, pids[rank], c.cause)
			s.AwaitReady()
			if now := rankPIDs(s); rig.Alive(pids[rank]) || now[1-rank] != pids[1-rank] {
				t.Errorf("the ranks were %v and are %v: want only rank %d replaced, and its process ended",
					pids, now, rank)
			}
		}
	}
	stallCount(t, s, 4)
	logCount(t, s.Process, "INFO loaded", 2+4) // The rank that waited keeps its weights.
	return s
}

func TestWorkersThatJoinedAreNamedToo(t *testing.T) {
	t.Parallel()
	for _, collectives := range testsize.Pick([]string{"nats"}, []string{"auto", "direct", "nats"}) {
		t.Run(collectives, func(t *testing.T) { signalJoinedWorkers(t, collectives) })
	}
}

func signalJoinedWorkers(t testing.TB, collectives string) {
	s := rig.Launch(t, tiny(t), "-tp 2 --local-workers 0 --collectives "+collectives)
	for range 4 {
		join(t, s, "")
	}
	s.AwaitReady()
	tr := tinyTraffic(t, s)
	var frozen int
	for rank, c := range signalCases {
		pid := rankPIDs(s)[rank]
		stall, took := provoke(s, func() { rig.Signal(t, pid, c.signal) })
		blames(t, stall, rank, pid, c.cause)
		reportTime(t, c.name+"-named", took, c.namedWithin)
		reportTime(t, c.name+"-pause", tr.awaitAnswers(), resumedWithin)
		if c.signal == syscall.SIGSTOP {
			frozen = pid
		}
	}

	// The frozen one wakes in the middle of a step of an old epoch, and becomes a spare that works.
	epoch := s.Status().Groups[0].Epoch
	rig.Signal(t, frozen, syscall.SIGCONT)
	rig.Eventually(t, rig.Patience, "the woken worker is heard", func() bool {
		spares := s.Status().Spares
		return len(spares) == 1 && spares[0].PID == frozen && spares[0].HeardAgo.Duration() < time.Second
	})
	tr.awaitAnswers()
	if s.Status().Groups[0].Epoch != epoch {
		t.Error("the woken worker ended the epoch")
	}
	provoke(s, func() { rig.Signal(t, rankPIDs(s)[1], syscall.SIGKILL) })
	s.AwaitReady()
	tr.awaitAnswers()
	if !slices.Contains(rankPIDs(s), frozen) {
		t.Error("the woken worker was not taken as a spare")
	}
	stallCount(t, s, 3)
}
