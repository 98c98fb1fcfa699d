package e2e

import (
	"strings"
	"testing"

	"github.com/lockstep/lockstep/e2e/internal/rig"
	"github.com/lockstep/lockstep/internal/arch"
	"github.com/lockstep/lockstep/internal/modeltest"
)

const onlyMTP = ` -sc {"method":"mtp","enable_suffix_decoding":false}` + rig.SteadyDrafts

// inLearnedText asks for more of the sentences that the model knows, after prompts that span several pages.
func inLearnedText() []rig.Request {
	requests := mix(120, 1, 1, 1, 1, 1, 1)
	for i, r := range requests {
		r["prompt"] = strings.Repeat("a shepherd paints blue kettles. ", i) + "the miller"
	}
	return requests
}

func TestMTPHeadHasDraftsAcceptedAndChangesNoBit(t *testing.T) {
	model, _ := modeltest.TrainedMTP(t)
	requests := inLearnedText()
	want := reference(t, model, "", requests...)
	for name, flags := range map[string]string{
		"by default":      "",
		"one worker":      onlyMTP + "--max-num-batched-tokens 24",
		"tp 2":            onlyMTP + "-tp 2",
		"shift":           onlyMTP + shift,
		"pp 2":            onlyMTP + "-pp 2",
		"preempted":       onlyMTP + "--num-gpu-blocks-override 24",
		"llama-server's":  "--spec-type draft-mtp" + rig.SteadyDrafts,
		"in another file": speculate(`{"method":"mtp","model":%q,"enable_suffix_decoding":false}`, model),
	} {
		t.Run(name, func(t *testing.T) {
			s := rig.Serve(t, model, flags)
			rig.Same(t, s.InTurn(requests...), want)
			rig.Same(t, s.Together(requests...), want)
			s.AwaitIdle()
			d := drafter(t, s, "mtp")
			if t.Logf("%+v", d); d.Drafted == 0 || d.Accepted < d.Drafted/2 || d.Off != "" {
				t.Error("want most of the head's guesses accepted")
			}
		})
	}
}

func TestMTPHeadsPagesComeBackFromAStore(t *testing.T) {
	model, _ := modeltest.TrainedMTP(t)
	request := inLearnedText()[5]
	flags := onlyMTP + fileStore(t)
	first := rig.Serve(t, model, flags)
	want := first.InTurn(request)
	first.Stop()

	second := rig.Serve(t, model, flags)
	got := second.InTurn(request)
	rig.Same(t, got, want)
	pages := got[0].Cached / arch.PageTokens
	if hits := int(second.Metric("lockstep_kv_store_hits_total")); pages == 0 || hits < 2*pages {
		t.Errorf("%d pages were restored with %d hits, want one for the model's page and one for the head's", pages, hits)
	}
}

func TestRemoteWorkerIsSentTheMTPHead(t *testing.T) {
	model, _ := modeltest.TrainedMTP(t)
	s := rig.Launch(t, model, "--local-workers 0 --token secret"+onlyMTP)
	rig.Start(t, rig.Binary, "worker", "--nats", s.Await(`nats://\S+`)[0], "--token", "secret", "--cache-dir", t.TempDir())
	s.AwaitReady()
	s.InTurn(inLearnedText()...)
	if d := drafter(t, s, "mtp"); d.Accepted == 0 || d.Accepted < d.Drafted/2 {
		t.Errorf("%+v, want most of the head's guesses accepted", d)
	}
}

func TestMTPHeadThatStallsIsSwitchedOff(t *testing.T) {
	model, _ := modeltest.TrainedMTP(t)
	requests := inLearnedText()[:2]
	s := rig.Serve(t, model, "--stall-timeout 1s --inject step=5,phase=draft,action=stall")
	rig.Same(t, s.InTurn(requests...), reference(t, model, "", requests...))
	if d := drafter(t, s, "mtp"); d.Off == "" {
		t.Errorf("%+v, want it off", d)
	}
}

func TestMethodMTPNeedsAHead(t *testing.T) {
	s := rig.Start(t, rig.Binary, "serve", tiny(t), "--port", "0", "-sc", `{"method":"mtp"}`)
	if s.Wait() == 0 || !strings.Contains(s.Output(), "it has no MTP head") {
		t.Errorf("got %s", s.Output())
	}
}
