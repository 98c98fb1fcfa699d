package cluster

import (
	"net/http"
	"slices"
	"strconv"
	"syscall"
	"testing"
	"time"

	"github.com/lockstep/lockstep/e2e/internal/rig"
	"github.com/lockstep/lockstep/internal/fault"
	"github.com/lockstep/lockstep/internal/report"
)

func kill(s *rig.Server, pid int) report.Stall {
	s.T.Helper()
	stall, _ := provoke(s, func() { rig.Signal(s.T, pid, syscall.SIGKILL) })
	return stall
}

func TestSpareTakesTheEmptyRank(t *testing.T) {
	s := rig.Launch(t, tiny(t), "-tp 2 --local-workers 0")
	join(t, s, "")
	survivor := join(t, s, "")
	s.AwaitReady()
	pids, spare, tr := rankPIDs(s), join(t, s, "").PID, tinyTraffic(t, s)
	kill(s, pids[0])
	tr.awaitAnswers()
	if got, want := rankPIDs(s), []int{spare, pids[1]}; !slices.Equal(got, want) {
		t.Errorf("the ranks are %v, want %v", got, want)
	}
	logCount(t, survivor, `layout="tp 2"`, 1)
	stallCount(t, s, 1)
}

func TestGroupSplitsOverThoseLeftAndGrowsBack(t *testing.T) {
	t.Parallel()
	for flags, layouts := range map[string][]string{
		"-tp 3":       {"one rank", "tp 2", "tp 3"},
		"-pp 2 -tp 2": {"one rank", "pp 2", "pp 2", "pp 2 × tp 2"},
	} {
		t.Run(flags, func(t *testing.T) {
			s := rig.Launch(t, tiny(t), flags+" --local-workers 0")
			for range layouts {
				join(t, s, "")
			}
			s.AwaitReady()
			tr := tinyTraffic(t, s)
			for left := len(layouts) - 1; left > 0; left-- {
				kill(s, rankPIDs(s)[0])
				awaitLayout(s, layouts[left-1])
				tr.awaitAnswers()
			}
			refusals := s.Status().Totals.Refused
			for _, layout := range layouts[1:] {
				join(t, s, "")
				awaitLayout(s, layout)
				tr.awaitAnswers()
			}
			if more := s.Status().Totals.Refused - refusals; more != 0 {
				t.Errorf("%d requests were refused while the group grew", more)
			}
			stallCount(t, s, len(layouts)-1)
		})
	}
}

func TestReplicaTakesOver(t *testing.T) { freezeOneReplica(t) }

func freezeOneReplica(t testing.TB) {
	s := rig.Launch(t, tiny(t), "-dp 2 --local-workers 0")
	join(t, s, "")
	join(t, s, "")
	s.AwaitReady()
	tr := tinyTraffic(t, s)
	stall, _ := provoke(s, func() { rig.Signal(t, rankPIDs(s)[0], syscall.SIGSTOP) })
	reportTime(t, "pause", tr.awaitAnswers(), resumedWithin)
	status := s.Status()
	if len(stall.Requests) == 0 || !status.Healthy || status.Totals.Refused != 0 || status.Groups[0].Breaker == "closed" || status.Groups[1].Breaker != "closed" {
		t.Errorf("want the requests %v moved, none refused, and only the first breaker open: %+v", stall.Requests, status)
	}
}

// unusedToken is in no prompt or answer of tinyRequests.
func unusedToken(t testing.TB) (id int) {
	for id = 128; slices.ContainsFunc(tinyReference(t), func(a rig.Answer) bool { return slices.Contains(a.Tokens, id) }); id++ {
	}
	return id
}

func TestWorkerThatKeepsFailingIsBackedOff(t *testing.T) {
	t.Parallel()
	crashAgainAndAgain(t)
}

// crashAgainAndAgain returns the time from a worker's third failure to its fourth.
func crashAgainAndAgain(t testing.TB) (waited time.Duration) {
	// The drill makes each new process crash in its first step, for as long as the request is sent.
	poison := unusedToken(t)
	s := rig.Serve(t, tiny(t), "--threads 1 --inject action=crash,token="+strconv.Itoa(poison))
	s.Stream(t.Context(), rig.Request{"prompt": []int{poison}}, nil)
	s.Await(`backed off.*failures=3 for=250ms(?s:.*)backed off.*failures=4 for=500ms`)
	stalls := s.Stalls()
	s.AwaitReady()
	answersRight(t, s)
	return stalls[3].Time.Sub(stalls[2].Time)
}

func TestPoisonRequestIsFailedAlone(t *testing.T) {
	for _, flags := range []string{"-tp 2", "-dp 2", "-pp 2"} {
		t.Run(flags, func(t *testing.T) {
			t.Parallel()
			poison := unusedToken(t)
			s := rig.Serve(t, tiny(t), flags+" --threads 1 --inject action=crash,token="+strconv.Itoa(poison))
			tr := tinyTraffic(t, s)
			// It comes first, because a chunk that succeeds before it starts the count of failed steps anew.
			a := s.Stream(t.Context(), rig.Request{"prompt": []int{poison, 40, 41}}, nil)
			if a.Err == nil || a.RetryAfter != "" || a.Finish != "" {
				t.Fatalf("want an error that invites no retry, got %+v", a)
			}
			contains(t, a.Err.Error(), "also when it ran alone", "rank 0")
			tr.awaitAnswers()
			tr.stop()
			s.AwaitIdle()
			stallCount(t, s, 4)
		})
	}
}

// loseEveryWorker checks what clients see when cut takes all workers away, at the default timeouts
// unless flags have changed them to this sum.
func loseEveryWorker(t testing.TB, s *rig.Server, timeouts time.Duration, cause fault.Cause, cut func()) {
	t.Helper()
	long := rig.Request{"prompt": rig.Tokens(0, 8), "max_tokens": 4000, "ignore_eos": true}
	flowing, ended := s.Background(long, long, long, long)
	flowing()
	start := time.Now()
	provoke(s, cut)

	var times []time.Duration
	for range 21 {
		sent := time.Now()
		a := s.Stream(t.Context(), long, nil)
		if times = append(times, a.Ended.Sub(sent)); a.Status != http.StatusServiceUnavailable || a.RetryAfter == "" {
			t.Fatalf("a new request got %d with Retry-After %q", a.Status, a.RetryAfter)
		}
		contains(t, a.Err.Error(), cause.Error(), `"cause":"`+string(cause))
	}
	slices.Sort(times)
	reportTime(t, "median-refusal", times[len(times)/2], 10*time.Millisecond)
	if status, body := s.Get("/health"); status != http.StatusServiceUnavailable {
		t.Errorf("/health: %d %s", status, body)
	}

	var last time.Duration
	for _, a := range ended() {
		if last = max(last, a.Ended.Sub(start)); a.Err == nil || a.Finish != "" {
			t.Fatalf("a stream ended with finish reason %q and the error %v", a.Finish, a.Err)
		}
		contains(t, a.Err.Error(), "error event: recovery made no progress", cause.Error(), "waiting for workers")
	}
	reportTime(t, "last-error", last, timeouts+time.Second)
}

func TestWithNoWorkerLeftClientsAreToldAndServiceResumes(t *testing.T) { freezeEveryWorker(t) }

func freezeEveryWorker(t testing.TB) {
	s := rig.Launch(t, tiny(t), "-tp 2 --local-workers 0 --stall-timeout 1s --recovery-timeout 1s")
	workers := []*rig.Process{join(t, s, ""), join(t, s, "")}
	s.AwaitReady()
	loseEveryWorker(t, s, 2*time.Second, fault.Frozen, func() {
		for _, worker := range workers {
			rig.Signal(t, worker.PID, syscall.SIGSTOP)
		}
	})
	join(t, s, "")
	awaitLayout(s, "one rank")
	answersRight(t, s)
}
