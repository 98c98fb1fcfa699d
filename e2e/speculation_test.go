package e2e

import (
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/lockstep/lockstep/e2e/internal/rig"
	"github.com/lockstep/lockstep/internal/modeltest"
	"github.com/lockstep/lockstep/internal/report"
	"github.com/lockstep/lockstep/internal/testsize"
)

// A step of this model costs several times a step of draftShape, so that a cost model finds the drafts worth making.
var (
	targetShape = modeltest.Shape{Layers: 12}
	draftShape  = modeltest.Shape{Layers: 1}
)

func speculate(format string, args ...any) string {
	return " -sc " + fmt.Sprintf(format, args...) + rig.SteadyDrafts
}

func draftModel(t *testing.T, more string) string {
	return speculate(`{"method":"draft_model","model":%q%s}`, modeltest.Tiny(t, draftShape), more)
}

func arctic(t *testing.T, more string) string {
	return speculate(`{"method":"arctic","model":%q%s}`, modeltest.EchoSpeculator(t, 96, 512), more)
}

// guessable are requests that mostly write "a", so that every drafter is often right and often wrong.
// They end in each way that a draft can run past.
func guessable() []rig.Request {
	requests := mix(70, 9, 30, 1, 17, 5, 12, 20)
	for i, r := range requests {
		requests[i] = r.With(rig.Request{"logit_bias": map[string]float64{"97": 9, "98": 7}})
	}
	requests[4]["stop"], requests[4]["temperature"] = "aaaaaaab", 1
	requests[5]["stop_token_ids"], requests[5]["min_tokens"] = []int{97}, 0
	requests[6]["stop_token_ids"], requests[6]["min_tokens"] = []int{98}, 25
	return requests
}

func drafter(t *testing.T, s *rig.Server, name string) report.Drafter {
	t.Helper()
	all := s.Status().Speculation
	i := slices.IndexFunc(all, func(d report.Drafter) bool { return d.Name == name })
	if i < 0 {
		t.Fatalf("no drafter %s among %v", name, all)
	}
	return all[i]
}

func TestNoDrafterChangesAnAnswerInAnyLayout(t *testing.T) {
	model, requests := modeltest.Tiny(t, targetShape), guessable()
	want := reference(t, model, "", requests...)
	configs := map[string]string{"suffix": rig.SteadyDrafts, "draft_model": draftModel(t, ""), "arctic": arctic(t, "")}
	layouts := map[string]string{"one worker": "", "tp 2": "-tp 2", "shift": shift, "pp 2": "-pp 2", "preempted": "--num-gpu-blocks-override 9"}
	for i, name := range slices.Sorted(maps.Keys(configs)) {
		for j, layout := range slices.Sorted(maps.Keys(layouts)) {
			if !testsize.Covers(i+j, 2) {
				continue
			}
			t.Run(name+" on "+layout, func(t *testing.T) {
				s := rig.Serve(t, model, layouts[layout]+configs[name])
				rig.Same(t, s.InTurn(requests...), want)
				rig.Same(t, s.Together(requests...), want)
				s.AwaitIdle()
				if d := drafter(t, s, name); d.Accepted == 0 || d.Accepted == d.Drafted || d.Off != "" {
					t.Errorf("%+v, want some right guesses and some wrong", d)
				}
			})
		}
	}
}

func TestDraftsAreCountedAlikeEverywhere(t *testing.T) {
	s := rig.Serve(t, modeltest.Tiny(t, targetShape), arctic(t, `,"enable_suffix_decoding":true`))
	var accepted, rejected float64
	for _, a := range s.InTurn(guessable()[:4]...) {
		accepted, rejected = accepted+float64(a.Accepted), rejected+float64(a.Rejected)
	}
	for metric, want := range map[string]float64{
		"vllm:spec_decode_num_accepted_tokens_total": accepted, "vllm:spec_decode_num_accepted_tokens_per_pos_total": accepted,
		"vllm:spec_decode_num_draft_tokens_total": accepted + rejected, "lockstep_draft_tokens_total": accepted + rejected,
	} {
		if got := s.Metric(metric); got != want || want == 0 {
			t.Errorf("%s is %v, and usage says %v", metric, got, want)
		}
	}
	if got := drafter(t, s, "suffix").Accepted + drafter(t, s, "arctic").Accepted; float64(got) != accepted {
		t.Errorf("the status has %d accepted tokens, and usage %v", got, accepted)
	}
}

func TestRepeatedAnswerOfARealModelIsDrafted(t *testing.T) {
	model := modeltest.SmolLM(t)
	request := rig.Request{"prompt": "Three rules of good bread:", "max_tokens": 40, "temperature": 0.8, "seed": 3, "ignore_eos": true}
	got := rig.Serve(t, model, "-q q8_0"+rig.SteadyDrafts).InTurn(request, request)
	if rig.Same(t, got, slices.Repeat(reference(t, model, "-q q8_0", request), 2)); got[1].Accepted < 20 {
		t.Errorf("only %d of 40 tokens were drafted", got[1].Accepted)
	}
}

func TestB1DraftModelAtEveryLength(t *testing.T) {
	// The answer starts as the draft model guesses, and strays as the penalty grows.
	model, request := modeltest.Tiny(t, targetShape), guessable()[0].With(rig.Request{"max_tokens": 128, "logit_bias": rig.Request{"97": 50}, "frequency_penalty": 1})
	for _, precision := range []string{"-q q4_0", "-q q8_0"} {
		want := reference(t, model, precision, request)
		for length := 1; length <= 8; length++ {
			s := rig.Serve(t, model, precision+draftModel(t, fmt.Sprintf(`,"num_speculative_tokens":%d`, length)))
			got := s.InTurn(request)
			longest := slices.MaxFunc(s.Steps(200)[1:], func(a, b report.Step) int { return a.Tokens - b.Tokens }).Tokens - 1
			if rig.Same(t, got, want); got[0].Accepted == 0 || longest > length {
				t.Errorf("%s, at most %d: %d accepted, and a draft of %d", precision, length, got[0].Accepted, longest)
			}
			s.Kill()
		}
	}
}

func TestB2PenaltiesCountTheDraftsBeforeThem(t *testing.T) {
	model := modeltest.SmolLM(t)
	var requests []rig.Request
	for _, penalty := range []float64{-2, 0.3, 2} {
		requests = append(requests, rig.Request{"prompt": strings.Repeat("red blue ", 20), "temperature": 0, "max_tokens": 24, "frequency_penalty": penalty})
	}
	s := rig.Serve(t, model, "-q q8_0"+rig.SteadyDrafts)
	if rig.Same(t, s.InTurn(requests...), reference(t, model, "-q q8_0", requests...)); drafter(t, s, "suffix").Accepted == 0 {
		t.Error("no draft was accepted")
	}
}

func TestB3GrammarDropsTheDraftsThatItForbids(t *testing.T) {
	model := tiny(t)
	schema := json.RawMessage(`{"type":"object","properties":{"a":{"type":"integer","minimum":0,"maximum":999},"a_long_second_key":{"type":"boolean"}},
		"required":["a","a_long_second_key"],"additionalProperties":false}`)
	requests := mix(200, 1, 1, 1, 1)
	for i, r := range requests {
		requests[i] = r.With(rig.Request{"prompt": strings.Repeat(`{"a":"x"}`, 10), "ignore_eos": false, "structured_outputs": rig.Request{"json": schema}})
	}
	want := reference(t, model, "", requests...)
	for _, flags := range []string{"", "-pp 2 -tp 2", "--inject step=4,action=crash"} {
		s := rig.Serve(t, model, flags+rig.SteadyDrafts)
		rig.Same(t, s.ThroughFault(requests...), want)
		if d := drafter(t, s, "grammar"); d.Accepted == 0 {
			t.Errorf("%q: forced text was not drafted: %+v", flags, d)
		}
	}
	for _, a := range want {
		var parsed struct{ A *int }
		if err := json.Unmarshal([]byte(a.Text), &parsed); err != nil || parsed.A == nil {
			t.Errorf("%q: %v", a.Text, err)
		}
	}
}

func TestB4NeuralDraftsAtEveryAnswerLength(t *testing.T) {
	model := modeltest.Tiny(t, targetShape)
	var requests []rig.Request
	for length := 1; length <= 50; length++ {
		requests = append(requests, guessable()[length%2].With(rig.Request{"max_tokens": length}))
	}
	s := rig.Serve(t, model, "-tp 2"+arctic(t, ""))
	if _, metrics := s.Get("/metrics"); strings.Contains(metrics, "NaN") || s.Metric("vllm:spec_decode_num_drafts_total") != 0 {
		t.Error("the metrics are not zero before any draft")
	}
	rig.Same(t, s.InTurn(requests...), reference(t, model, "", requests...))
	if s.NoStall(); drafter(t, s, "arctic").Accepted == 0 {
		t.Error("no draft was accepted")
	}
}

func TestB5DraftModelWithSwappedTokensIsRefused(t *testing.T) {
	draft := edited(t, "tokenizer.json", strings.NewReplacer(`"A":65`, `"A":66`, `"B":66`, `"B":65`).Replace)
	refused(t, `token 65 is "B" to the draft model and "A" to the model`, tiny(t), "-sc", fmt.Sprintf(`{"model":%q}`, draft))
}

func TestDrafterThatDoesNotFitIsRefusedWithBothValues(t *testing.T) {
	model := tiny(t)
	for want, config := range map[string]string{
		`vocabulary of 600 .* 512`:  fmt.Sprintf(`{"model":%q}`, modeltest.Tiny(t, modeltest.Shape{Vocab: 600})),
		`64.* 96`:                   fmt.Sprintf(`{"model":%q}`, modeltest.EchoSpeculator(t, 64, 512)),
		`300.* 512`:                 fmt.Sprintf(`{"method":"mlp_speculator","model":%q}`, modeltest.EchoSpeculator(t, 96, 300)),
		`is 4, .* at most 3`:        fmt.Sprintf(`{"model":%q,"num_speculative_tokens":4}`, modeltest.EchoSpeculator(t, 96, 512)),
		`method is "eagle".*suffix`: `{"method":"eagle"}`,
	} {
		refused(t, want, model, "-sc", config)
	}
}

func TestDrafterThatHangsIsSwitchedOff(t *testing.T) {
	model, request := modeltest.Tiny(t, targetShape), guessable()[0]
	s := rig.Serve(t, model, "--stall-timeout 1s --inject token=97,phase=draft"+arctic(t, ""))
	rig.Same(t, s.InTurn(request), reference(t, model, "", request))
	s.Await("the drafter failed and is switched off")
	if d := drafter(t, s, "arctic"); !strings.Contains(d.Off, "drafting") || len(s.Stalls()) != 1 {
		t.Errorf("%+v after %d stalls", d, len(s.Stalls()))
	}
}

func TestRemoteWorkerIsSentTheDrafter(t *testing.T) {
	model, requests := modeltest.Tiny(t, targetShape), guessable()[:2]
	want := reference(t, model, "", requests...)
	join := func(s *rig.Server) {
		rig.Start(t, rig.Binary, "worker", "--nats", s.Await(`nats://\S+`)[0], "--token", "secret", "--cache-dir", t.TempDir())
		s.AwaitReady()
	}
	for name, config := range map[string]string{"draft_model": draftModel(t, ""), "arctic": arctic(t, "")} {
		s := rig.Launch(t, model, "--local-workers 0 --token secret"+config)
		join(s)
		if rig.Same(t, s.InTurn(requests...), want); drafter(t, s, name).Accepted == 0 {
			t.Errorf("%+v", drafter(t, s, name))
		}
	}

	t.Run("and serves without one that cannot be read", func(t *testing.T) {
		dir := modeltest.EchoSpeculator(t, 96, 512)
		s := rig.Launch(t, model, "--local-workers 0 --token secret"+speculate(`{"model":%q}`, dir))
		if err := os.Truncate(filepath.Join(dir, "model.safetensors"), 100); err != nil {
			t.Fatal(err)
		}
		join(s)
		// Nothing is drafted for an answer of one token, and the failure is told all the same.
		s.InTurn(requests[0].With(rig.Request{"max_tokens": 1}))
		s.Await("the drafter failed and is switched off.*did not load")
		rig.Same(t, s.InTurn(requests...), want)
		s.NoStall()
	})
}
