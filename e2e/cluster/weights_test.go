package cluster

import (
	"net/http"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/lockstep/lockstep/coordinator"
	"github.com/lockstep/lockstep/e2e/internal/rig"
	"github.com/lockstep/lockstep/internal/files/checkpoint"
	"github.com/lockstep/lockstep/internal/modeltest"
)

const (
	// Without a token or a store, a server has only its own workers, and starts before it has hashed its weights.
	private = "LOCKSTEP_TOKEN= "
	// This shortens the time for which a server tries in vain to recover.
	givesUpSoon = " --recovery-timeout 2s"
	// A worker logs this when it cannot use the files on its own host.
	asksForWeights = "asks the coordinator for the weights"
)

func succeeds(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func contentOf(t *testing.T, path string) []byte {
	t.Helper()
	content, err := os.ReadFile(path)
	succeeds(t, err)
	return content
}

func weightsOf(model string) string { return filepath.Join(model, checkpoint.WeightsFile) }

// otherWeights returns a file's content with zeros in its last third, which leaves a valid model.
func otherWeights(t *testing.T, path string) []byte {
	content := contentOf(t, path)
	clear(content[len(content)/3*2:])
	return content
}

func overwrite(t *testing.T, path string) {
	succeeds(t, os.WriteFile(path, otherWeights(t, path), 0o644))
}

func overwriteKeepingTime(t *testing.T, path string) {
	before, err := os.Stat(path)
	succeeds(t, err)
	overwrite(t, path)
	succeeds(t, os.Chtimes(path, time.Time{}, before.ModTime()))
}

func truncate(t *testing.T, path string) { succeeds(t, os.Truncate(path, 100_000)) }
func touch(t *testing.T, path string)    { succeeds(t, os.Chtimes(path, time.Now(), time.Now())) }
func remove(t *testing.T, path string)   { succeeds(t, os.Remove(path)) }

// install puts a new file at the path, as a download or an upgrade does. Whoever has the old one open keeps it.
func install(t *testing.T, path string, content []byte) {
	succeeds(t, os.WriteFile(path+".new", content, 0o755))
	succeeds(t, os.Rename(path+".new", path))
}

// serveHashed starts a server, and waits until it has hashed this many files.
func serveHashed(t *testing.T, model, flags string, files int) *rig.Server {
	t.Helper()
	cache := t.TempDir()
	s := rig.Serve(t, model, "XDG_CACHE_HOME="+cache+" "+flags)
	rig.Eventually(t, rig.Patience, "the weights are hashed", func() bool {
		notes, _ := filepath.Glob(filepath.Join(cache, "lockstep", "digests", "*"))
		return len(notes) == files
	})
	return s
}

// restartRank kills the last rank's worker, and waits until another has taken its place.
func restartRank(t *testing.T, s *rig.Server) {
	t.Helper()
	pids := rankPIDs(s)
	victim := pids[len(pids)-1]
	rig.Signal(t, victim, syscall.SIGKILL)
	rig.Eventually(t, rig.Patience, "the rank has a new worker", func() bool {
		now := rankPIDs(s)
		return len(now) == len(pids) && !slices.Contains(now, victim)
	})
	s.AwaitReady()
}

func TestServerWhoseWeightsChangedAnswersRightOrExits(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		flags  string
		change func(*testing.T, string)
	}{
		"overwritten":                       {private + "-tp 2", overwrite},
		"overwritten with the time kept":    {private, overwriteKeepingTime},
		"truncated":                         {private + "-pp 2", truncate},
		"overwritten where others can join": {"-tp 2", overwriteKeepingTime},
	} {
		t.Run(name, func(t *testing.T) {
			model := tiny(t)
			s := serveHashed(t, model, c.flags+givesUpSoon, 1)
			c.change(t, weightsOf(model))
			answersRight(t, s)
			exitsAfterAKill(t, s, weightsOf(model))
		})
	}
}

// exitsAfterAKill sends requests for as long as the server lasts, and accepts no answer but the right one.
func exitsAfterAKill(t *testing.T, s *rig.Server, changed string) {
	t.Helper()
	want := tinyReference(t)
	rig.Signal(t, rankPIDs(s)[0], syscall.SIGKILL)
	rig.Eventually(t, rig.Patience, "the server exits", func() bool {
		if got := s.Stream(t.Context(), tinyRequests[0], nil); got.Err == nil {
			rig.Same(t, []rig.Answer{got}, want[:1])
		}
		return s.Ended()
	})
	if code := s.Wait(); code != 1 {
		t.Errorf("exit status %d, want 1", code)
	}
	contains(t, s.Await(`lockstep: the server cannot recover.*`)[0], changed+" has changed", "restart the server")
}

func TestChangedWeightsPoisonNoStore(t *testing.T) {
	model := tiny(t)
	original := contentOf(t, weightsOf(model))
	flags := "XDG_CACHE_HOME=" + t.TempDir() + " -tp 2 --kv-store file://" + t.TempDir() + givesUpSoon
	s := rig.Serve(t, model, flags)
	overwriteKeepingTime(t, weightsOf(model))
	exitsAfterAKill(t, s, weightsOf(model))

	// The next server must not take the changed file for the one whose checksum was noted.
	s = rig.Serve(t, model, flags)
	if reflect.DeepEqual(s.InTurn(tinyRequests...)[3].Output, tinyReference(t)[3].Output) {
		t.Fatal("the changed weights give the same answer, so they could poison nothing")
	}
	rig.Signal(t, s.PID, syscall.SIGTERM)
	s.Wait()

	install(t, weightsOf(model), original)
	answersRight(t, rig.Serve(t, model, flags))
}

func TestTouchedWeightsAreTheSameModel(t *testing.T) {
	copyOver := func(t *testing.T, path string) { install(t, path, contentOf(t, path)) }
	for name, c := range map[string]struct {
		flags  string
		change func(*testing.T, string)
	}{
		"touched":                       {private, touch},
		"touched where others can join": {"-tp 2", touch},
		"replaced by a copy":            {private + "-tp 2", copyOver},
	} {
		t.Run(name, func(t *testing.T) {
			model := tiny(t)
			s := serveHashed(t, model, c.flags, 1)
			c.change(t, weightsOf(model))
			restartRank(t, s)
			answersRight(t, s)
			logCount(t, s.Process, asksForWeights, 0)
		})
	}
}

func TestServerKeepsWeightsWhoseFileWasReplacedOrDeleted(t *testing.T) {
	replace := func(t *testing.T, path string) { install(t, path, otherWeights(t, path)) }
	for name, change := range map[string]func(*testing.T, string){"replaced": replace, "deleted": remove} {
		t.Run(name, func(t *testing.T) {
			model := tiny(t)
			s := serveHashed(t, model, private+"-tp 2", 1)
			change(t, weightsOf(model))
			restartRank(t, s)
			answersRight(t, s)
			s.Await(asksForWeights + ".*" + checkpoint.WeightsFile)
		})
	}
}

func TestChangedWeightsAreNotSent(t *testing.T) {
	model, cache := tiny(t), t.TempDir()
	original := contentOf(t, weightsOf(model))
	s := rig.Launch(t, model, "--local-workers 0")
	overwrite(t, weightsOf(model))
	worker := join(t, s, "--cache-dir "+cache)
	contains(t, worker.Await("the coordinator cannot send its weights.*")[0], weightsOf(model)+" has changed")
	rig.Eventually(t, rig.Patience, "/health names the file", func() bool {
		_, health := s.Get("/health")
		return strings.Contains(health, weightsOf(model))
	})
	if kept, _ := filepath.Glob(filepath.Join(cache, "weights", "*", "*")); len(kept) > 0 {
		t.Errorf("the worker has kept %d regions", len(kept))
	}
	succeeds(t, os.WriteFile(weightsOf(model), original, 0o644))
	s.AwaitReady()
	answersRight(t, s)
}

func TestWorkerWhoseOwnCopyChangedIsSentTheWeights(t *testing.T) {
	own := tiny(t)
	s := rig.Launch(t, tiny(t), "--local-workers 0 -tp 2")
	worker := join(t, s, "--model "+own)
	overwrite(t, weightsOf(own))
	join(t, s, "")
	s.AwaitReady()
	answersRight(t, s)
	contains(t, worker.Await(asksForWeights + ".*")[0], weightsOf(own)+" has changed")
}

func TestChangedDrafterIsNotLoaded(t *testing.T) {
	draftModel := func(t *testing.T) string { return modeltest.Tiny(t, modeltest.Shape{Layers: 1}) }
	speculator := func(t *testing.T) string {
		config, err := checkpoint.ReadConfig(tiny(t))
		succeeds(t, err)
		return modeltest.EchoSpeculator(t, config.Hidden, config.Vocab)
	}
	for name, create := range map[string]func(*testing.T) string{"a draft model": draftModel, "a speculator": speculator} {
		t.Run(name, func(t *testing.T) {
			drafter := create(t)
			s := serveHashed(t, tiny(t), private+`--speculative-config {"model":"`+drafter+`","num_speculative_tokens":2}`, 2)
			touch(t, weightsOf(drafter))
			restartRank(t, s)
			answersRight(t, s)
			logCount(t, s.Process, "did not load", 0)

			content := contentOf(t, weightsOf(drafter))
			content[len(content)-1] ^= 1
			succeeds(t, os.WriteFile(weightsOf(drafter), content, 0o644))
			restartRank(t, s)
			answersRight(t, s)
			contains(t, s.Await("did not load.*")[0], weightsOf(drafter)+" has changed")
		})
	}
}

// serveFromCopy starts a server of the tiny model from a copy of a binary, and returns the path of that copy.
func serveFromCopy(t *testing.T, binary string, environment ...string) (*rig.Server, string) {
	path := filepath.Join(t.TempDir(), "lockstep")
	install(t, path, contentOf(t, binary))
	command := []string{path, "serve", tiny(t), "--port", "0", "--served-model-name", rig.ModelName, "--stall-dir", t.TempDir()}
	s := &rig.Server{Process: rig.Start(t, append(environment, command...)...), Client: http.DefaultClient}
	s.URL = s.Await(`listening\W+url\W+(http://[^\s"]+)`)[1]
	s.AwaitReady()
	return s, path
}

func TestWorkersRestartAfterTheBinaryIsGone(t *testing.T) {
	if _, err := os.Stat("/proc/self/fd"); err != nil {
		t.Skip("only Linux can start a program that has been deleted")
	}
	replace := func(t *testing.T, path string) { install(t, path, []byte("#!/bin/sh\nexit 3\n")) }
	for name, change := range map[string]func(*testing.T, string){"replaced": replace, "deleted": remove} {
		t.Run(name, func(t *testing.T) {
			s, binary := serveFromCopy(t, rig.Binary)
			change(t, binary)
			restartRank(t, s)
			answersRight(t, s)
		})
	}
}

func TestChildAndCoordinatorMayBeOfDifferentReleases(t *testing.T) {
	released := rig.Released(t)
	for name, secret := range map[string]string{"private": "", "where others can join": token} {
		t.Run("a new child, "+name, func(t *testing.T) {
			s, binary := serveFromCopy(t, released, "LOCKSTEP_TOKEN="+secret)
			install(t, binary, contentOf(t, rig.Binary))
			restartRank(t, s)
			answersRight(t, s)
			logCount(t, s.Process, asksForWeights, 0)
		})
		t.Run("a released child, "+name, func(t *testing.T) {
			cfg := coordinator.Config{Model: tiny(t), TensorParallel: 2, WorkerCommand: []string{released, "worker", "--log-level", "error"}}
			cfg.NATS.Token = secret
			s := rig.ServeEmbedded(t, cfg)
			restartRank(t, s)
			answersRight(t, s)
		})
	}
}
