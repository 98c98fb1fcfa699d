package cluster

import (
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/lockstep/lockstep/e2e/internal/rig"
	"github.com/lockstep/lockstep/internal/modeltest"
)

// A rolling upgrade replaces workers one at a time, so for a while the two builds share a group.
func TestReleasedWorkerServesBesideANewOne(t *testing.T) {
	released := rig.Released(t)
	for name, c := range map[string]struct {
		flags    string
		binaries []string // by rank
	}{
		"as the first rank":    {"-tp 2", []string{released, rig.Binary}},
		"as the sampling rank": {"-tp 2", []string{rig.Binary, released}},
		"over NATS":            {"-tp 2 --collectives nats", []string{rig.Binary, released}},
		"in a pipeline":        {"-pp 2", []string{released, rig.Binary}},
		"with shift":           {shiftAt24, []string{rig.Binary, released}},
	} {
		t.Run(name, func(t *testing.T) {
			s := rig.Launch(t, tiny(t), "--local-workers 0 "+c.flags)
			var pids []int
			for _, binary := range c.binaries {
				pids = append(pids, joinBuild(t, s, binary).PID)
			}
			s.AwaitReady()
			if ranks := rankPIDs(s); !slices.Equal(ranks, pids) {
				t.Fatalf("the ranks are %v, want %v", ranks, pids)
			}
			memoryIsShared(t, s, "[[] []]")
			answersRight(t, s)
			s.NoStall()
		})
	}
	t.Run("until it is replaced under traffic", func(t *testing.T) { replaceReleasedWorkers(t, released) })
}

// It would ignore the assignment's format, and so give other bits and other pages.
func TestReleasedWorkerIsRefusedForAQuantizedKV(t *testing.T) {
	released := rig.Released(t)
	s := rig.Launch(t, tiny(t), "--local-workers 0 --kv-cache-dtype int8")
	worker := rig.Start(t, append([]string{released, "worker"}, strings.Fields(joinFlags(s))...)...)
	refused(t, worker, "needs a quantized KV cache, which the worker's release lacks")
}

func replaceReleasedWorkers(t *testing.T, released string) {
	s := rig.Launch(t, tiny(t), "-tp 2 --local-workers 0")
	old := []*rig.Process{joinBuild(t, s, released), joinBuild(t, s, released)}
	s.AwaitReady()
	tr := tinyTraffic(t, s)
	for _, worker := range old {
		replacement := join(t, s, "")
		rig.Signal(t, worker.PID, syscall.SIGTERM)
		rig.Eventually(t, rig.Patience, "the new worker has a rank", func() bool {
			return slices.Contains(rankPIDs(s), replacement.PID)
		})
		tr.awaitAnswers()
	}
}

// joinBuild is join for a worker of any build.
func joinBuild(t testing.TB, s *rig.Server, binary string) *rig.Process {
	t.Helper()
	command := []string{binary, "worker", "--threads", "1", "--cache-dir", t.TempDir()}
	worker := rig.Start(t, append(command, strings.Fields(joinFlags(s))...)...)
	worker.Await("joined")
	return worker
}

func TestReleasedWorkerIsRefusedForAModelWithRecurrentState(t *testing.T) {
	s := rig.Launch(t, modeltest.Tiny(t, modeltest.Shape{Hybrid: true}), "--local-workers 0")
	worker := rig.Start(t, append([]string{rig.Released(t), "worker"}, strings.Fields(joinFlags(s))...)...)
	if code := worker.Wait(); code != 1 || !strings.Contains(worker.Output(), "the model needs recurrent state, which the worker's release lacks") {
		t.Errorf("exit code %d", code)
	}
}
