package e2e

import (
	"flag"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/lockstep/lockstep/e2e/internal/rig"
	"github.com/lockstep/lockstep/internal/modeltest"
	"github.com/lockstep/lockstep/internal/report"
)

var update = flag.Bool("update", false, "write the golden store if it is missing")

func fileStore(t *testing.T) string { return " --kv-store file://" + t.TempDir() + " " }

func wantCached(t *testing.T, what string, a rig.Answer, tokens int) {
	t.Helper()
	if a.Cached != tokens {
		t.Errorf("%s: %d cached tokens, want %d", what, a.Cached, tokens)
	}
}

func TestStoredPagesServeEveryLayoutAndNoOtherModel(t *testing.T) {
	model, store, request := tiny(t), fileStore(t), mix(8, 200)[0]
	want, writer := reference(t, model, "", request), rig.Serve(t, model, "-tp 2"+store)
	wantCached(t, "cold", writer.InTurn(request)[0], 0)
	writer.Stop()
	for _, flags := range []string{"", "-tp 3", "-pp 2 " + shift, "LOCKSTEP_ISA=generic"} {
		s := rig.Serve(t, model, flags+store)
		got := s.InTurn(request)
		rig.Same(t, got, want)
		wantCached(t, flags, got[0], 192)
		s.Kill()
	}
	otherWeights := edited(t, "model.safetensors", func(s string) string { return s[:len(s)-2] + "\x00\x00" })
	otherConfig := edited(t, "config.json", func(s string) string {
		return strings.Replace(s, "{", `{"rope_scaling":{"rope_type":"linear","factor":2},`, 1)
	})
	wantCached(t, "other weights", rig.Serve(t, otherWeights, store).InTurn(request)[0], 0)
	wantCached(t, "another config", rig.Serve(t, otherConfig, store).InTurn(request)[0], 0)
	wantCached(t, "another quantization", rig.Serve(t, model, "-q q8_0"+store).InTurn(request)[0], 0)
	wantCached(t, "another salt", rig.Serve(t, model, store).InTurn(request.With(rig.Request{"cache_salt": "x"}))[0], 0)
}

// The folder pins the keys and the contents of pages. A change to either needs a migration or a new version of the arithmetic.
func TestStoreOfVersion1StillHits(t *testing.T) {
	const golden = "testdata/store.v1"
	model, request := modeltest.Tiny(t, modeltest.Shape{Layers: 2, Heads: 2, KVHeads: 1}), mix(8, 33)[0]
	if _, err := os.Stat(golden); err != nil && *update {
		dir, _ := filepath.Abs(golden)
		s := rig.Serve(t, model, "--kv-store file://"+dir+" "+rig.NoSpeculation)
		s.InTurn(request)
		s.Stop()
	}
	dir := t.TempDir()
	if err := os.CopyFS(dir, os.DirFS(golden)); err != nil {
		t.Fatal(err)
	}
	got := rig.Serve(t, model, "--kv-store file://"+dir).InTurn(request)
	rig.Same(t, got, reference(t, model, "", request))
	wantCached(t, golden, got[0], 32)
}

func computedTokens(s *rig.Server, group int) (tokens int) {
	for _, step := range s.Steps(2048) {
		if step.Group == group {
			tokens += step.Tokens
		}
	}
	return tokens
}

// deep is a model whose pages cost far more to compute than to move, on any machine.
var deep = modeltest.Shape{Layers: 4, Hidden: 512, MLP: 2048, KVHeads: 1}

func TestRecoveryAndPreemptionUseStoredPages(t *testing.T) {
	model, requests := modeltest.Tiny(t, deep), mix(60, 300, 300)
	want := reference(t, model, "-q q8_0", requests...)
	for name, flags := range map[string]string{"recovery": "--inject step=30,action=crash", "preemption": "--num-gpu-blocks-override 40"} {
		s := rig.Serve(t, model, "-q q8_0 --kv-store memory:// "+rig.NoSpeculation+" "+flags)
		rig.Same(t, s.ThroughFault(requests...), want)
		if totals := s.Status().Totals; totals.Stalls+totals.Preemptions == 0 || s.Status().Tiers[0].Hits == 0 || computedTokens(s, 0) > 720+64 {
			t.Errorf("%s: %d tokens computed for 720, with %+v and %+v", name, computedTokens(s, 0), totals, s.Status().Tiers)
		}
	}
}

// awaitSaved waits until a server that starts on a copy of a file store drafts most of a request's answer, and none of it
// for another tenant. A server drafts less while the machine is busy, which is another reason to try again.
func awaitSaved(t *testing.T, model, dir string, request rig.Request, accepted int) {
	t.Helper()
	rig.Eventually(t, rig.Patience, "the store has what the server learned", func() bool {
		snapshot := t.TempDir()
		if os.CopyFS(snapshot, os.DirFS(dir)) != nil {
			return false // A file was renamed during the copy.
		}
		s := rig.Serve(t, model, "--kv-store file://"+snapshot)
		defer s.Kill()
		answers := s.InTurn(request.With(rig.Request{"cache_salt": "other"}), request)
		if answers[0].Accepted > 100 {
			t.Errorf("another salt had %d tokens accepted", answers[0].Accepted)
		}
		return 10*answers[1].Accepted >= 9*accepted
	})
}

func TestSpeculationSurvivesARestartAndAKill(t *testing.T) {
	model, dir := modeltest.Tiny(t, targetShape), t.TempDir()
	store := "--kv-store file://" + dir
	for i, signal := range []syscall.Signal{syscall.SIGTERM, syscall.SIGKILL} {
		request := mix(400, 20)[0].With(rig.Request{"temperature": 1.5, "seed": i})
		s := rig.Serve(t, model, store)
		if cold := s.InTurn(request)[0].Accepted; cold > 100 {
			t.Errorf("a new answer had %d tokens accepted", cold)
		}
		var repeated int
		rig.Eventually(t, rig.Patience, "the answer is drafted when it is repeated", func() bool {
			repeated = s.InTurn(request)[0].Accepted
			return repeated >= 250
		})
		if signal == syscall.SIGTERM {
			s.Stop()
		} else {
			awaitSaved(t, model, dir, request, repeated)
			s.Kill()
		}
		awaitSaved(t, model, dir, request, repeated)
	}
}

func TestTwoCoordinatorsLoseNoneOfEachOthersCorpus(t *testing.T) {
	model, store := tiny(t), fileStore(t)
	requests := mix(80, slices.Repeat([]int{20}, 12)...)
	for i := range requests {
		requests[i] = requests[i].With(rig.Request{"temperature": 1.5})
	}
	a, b := rig.Serve(t, model, store), rig.Serve(t, model, store)
	_, fromA := a.Background(requests[:6]...)
	want := b.Together(requests[6:]...)
	want = append(fromA(), want...)
	a.Stop()
	b.Stop()
	got := rig.Serve(t, model, store+rig.SteadyDrafts).InTurn(requests...)
	rig.Same(t, got, want)
	for i, answer := range got {
		if answer.Accepted < 40 {
			t.Errorf("only %d tokens of answer %d were drafted", answer.Accepted, i)
		}
	}
}

func TestDraftModelsPagesAreStoredToo(t *testing.T) {
	model, flags := modeltest.Tiny(t, targetShape), fileStore(t)+draftModel(t, "")
	request := mix(8, 100)[0].With(rig.Request{"logit_bias": rig.Request{"97": 50}})
	s := rig.Serve(t, model, flags)
	want := s.InTurn(request)
	s.Stop()
	s = rig.Serve(t, model, flags)
	before := s.Status().Tiers[0].Hits
	got := s.InTurn(request)
	if rig.Same(t, got, want); s.Status().Tiers[0].Hits-before != 12 || got[0].Accepted == 0 {
		t.Errorf("%+v with %d accepted, want hits for 6 pages of each model", s.Status().Tiers, got[0].Accepted)
	}
}

func TestPrefillGroupComputesLongPrompts(t *testing.T) {
	model, requests := tiny(t), mix(12, 600, 20, 300)
	want := reference(t, model, "", requests...)
	s := rig.Serve(t, model, "--prefill-replicas 1 --prefill-layout tp=2,pp=2 "+rig.NoSpeculation)
	got := s.Together(requests...)
	rig.Same(t, got, want)
	wantCached(t, "a prompt that was only handed over", got[0], 0)
	if prefill, decode := computedTokens(s, 1), computedTokens(s, 0); prefill != 900 || decode != 8+20+12+3*11 {
		t.Errorf("the prefill group computed %d tokens, and the decode group %d", prefill, decode)
	}
	s.AwaitIdle()
}

func TestDecodeGroupComputesWhatPrefillFailsToHandOver(t *testing.T) {
	model, requests := tiny(t), mix(12, 600)
	want := reference(t, model, "", requests...)
	silent, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer silent.Close()
	for name, flags := range map[string]string{
		"it crashes": "--inject group=1,step=2,action=crash", "its store is silent": "--kv-store redis://" + silent.Addr().String(), "it never joins": "--local-workers 1",
	} {
		t.Run(name, func(t *testing.T) {
			s := rig.Launch(t, model, "--prefill-replicas 1 "+flags)
			if s.Await(`ready .*group=0`); name != "it never joins" {
				s.AwaitReady()
			}
			rig.Same(t, s.InTurn(requests...), want)
		})
	}
}

func TestARMPrefillFeedsThisCPUsDecode(t *testing.T) {
	arm, qemu := rig.ForARM64(t)
	model, requests := tiny(t), mix(12, 70)
	s := rig.Launch(t, model, "-q q8_0 --prefill-replicas 1 --prefill-threshold 32 --local-workers 1 --token secret --stall-timeout 20s "+rig.NoSpeculation)
	rig.Start(t, qemu, arm, "worker", "--role", "prefill", "--nats", s.Await(`nats://\S+`)[0], "--token", "secret", "--cache-dir", t.TempDir())
	s.AwaitReady()
	rig.Same(t, s.InTurn(requests...), reference(t, model, "-q q8_0", requests...))
	isas := func(g report.Group) string { return g.Ranks[0].ISA }
	if groups := s.Status().Groups; computedTokens(s, 1) != 70 || computedTokens(s, 0) != 6+11 {
		t.Errorf("%s computed %d tokens, and %s %d", isas(groups[1]), computedTokens(s, 1), isas(groups[0]), computedTokens(s, 0))
	}
}
