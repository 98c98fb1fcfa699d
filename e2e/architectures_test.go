package e2e

import (
	"testing"

	"github.com/lockstep/lockstep/e2e/internal/rig"
	"github.com/lockstep/lockstep/internal/modeltest"
)

func TestExpertsAndSwiftKVKeepTheirAnswerWithDraftsAndStoredPages(t *testing.T) {
	for name, shapes := range map[string]struct{ target, draft modeltest.Shape }{
		"experts": {modeltest.Shape{Layers: 12, Experts: 7}, modeltest.Shape{Layers: 1, Experts: 3}},
		"swiftkv": {modeltest.Shape{Layers: 12, LateLayers: 8}, modeltest.Shape{Layers: 1, LateLayers: 1}},
	} {
		t.Run(name, func(t *testing.T) {
			model, store := modeltest.Tiny(t, shapes.target), " -q fp8"+fileStore(t)
			scored := mix(2, 40)[0].With(rig.Request{"prompt_logprobs": 1, "stream": false, "stream_options": nil})
			requests := []rig.Request{guessable()[1], guessable()[0], scored}
			want := reference(t, model, "-q fp8", requests...)
			for i, run := range []struct{ drafter, flags string }{
				{"arctic", shift + arctic(t, "")},
				{"draft_model", "-pp 2 -tp 2" + speculate(`{"method":"draft_model","model":%q}`, modeltest.Tiny(t, shapes.draft))},
			} {
				s := rig.Serve(t, model, run.flags+store)
				got := s.InTurn(requests...)
				rig.Same(t, got, want)
				if i > 0 && got[0].Cached == 0 {
					t.Errorf("%s found none of the other layout's pages", run.flags)
				}
				again := s.InTurn(requests[0])
				if rig.Same(t, again, want[:1]); again[0].Cached == 0 {
					t.Errorf("%s: no prefix hit", run.flags)
				}
				if s.AwaitIdle(); drafter(t, s, run.drafter).Accepted == 0 {
					t.Errorf("%s: no draft was accepted", run.flags)
				}
				s.Stop()
			}
		})
	}
}
