package e2e

import (
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/lockstep/lockstep/e2e/internal/rig"
	"github.com/lockstep/lockstep/internal/modeltest"
	"github.com/lockstep/lockstep/internal/report"
	"github.com/lockstep/lockstep/internal/testsize"
)

const shift = "--ulysses-sequence-parallel-size 2 --enable-shift-parallel --shift-parallel-threshold 8"

// SmolLM2 has 9 query heads over 3 KV heads. The one-token prompt, sent alone, makes steps with fewer tokens than ranks.
func TestEveryLayoutGivesOneWorkersAnswer(t *testing.T) {
	model, requests := modeltest.SmolLM(t), mix(5, 1, 19, 3, 6)
	want := reference(t, model, "-q q8_0", requests...)
	layouts := map[string]string{
		"tp 2": "-tp 2", "tp 3": "-tp 3", "tp 4": "-tp 4", "uneven": "-tp 2 --tensor-split 3,1",
		"Ulysses 2": "--ulysses-sequence-parallel-size 2", "Ulysses 3": "--ulysses-sequence-parallel-size 3",
		"Ulysses 2 × tp 2": "--ulysses-sequence-parallel-size 2 -tp 2", "shift": shift,
		"pp 2": "-pp 2", "pp 2 × tp 2": "-pp 2 -tp 2", "dp 2": "-dp 2",
	}
	transports := []string{"direct", "nats"}
	for i, name := range slices.Sorted(maps.Keys(layouts)) {
		flags := layouts[name]
		for _, collectives := range testsize.Pick(transports[i%2:][:1], transports) {
			t.Run(name+" over "+collectives, func(t *testing.T) {
				s := rig.Serve(t, model, "-q q8_0 --collectives "+collectives+" "+flags)
				rig.Same(t, append(s.InTurn(requests[0]), s.Together(requests[1:]...)...), want)
				s.NoStall()
				if g := s.Status().Groups[0]; len(g.Ranks) > 1 && (g.Collectives != collectives || g.Ranks[0].SharesMemoryWith != nil) {
					t.Errorf("collectives went over %s, and through memory to %v", g.Collectives, g.Ranks[0].SharesMemoryWith)
				}
				checkModes(t, flags, s.Steps(100))
			})
		}
	}
}

func checkModes(t *testing.T, flags string, steps []report.Step) {
	t.Helper()
	has := func(match func(report.Step) bool) bool { return slices.ContainsFunc(steps, match) }
	if got, want := has(func(s report.Step) bool { return s.Ulysses }), strings.Contains(flags, "ulysses"); got != want {
		t.Errorf("a Ulysses step ran: %v", got)
	}
	if got, want := has(func(s report.Step) bool { return !s.Ulysses }), !strings.Contains(flags, "ulysses") || flags == shift; got != want {
		t.Errorf("a tensor-parallel step ran: %v", got)
	}
	if got, want := has(func(s report.Step) bool { return s.Group == 1 }), strings.Contains(flags, "-dp"); got != want {
		t.Errorf("a second group ran: %v", got)
	}
}

func TestGPT2InSeveralLayoutsAtOnce(t *testing.T) {
	model, requests := modeltest.GPT2(t), mix(4, 1, 19, 3)
	s := rig.Serve(t, model, "-q q8_0 -pp 2 "+shift)
	rig.Same(t, s.Together(requests...), reference(t, model, "-q q8_0", requests...))
}

func TestAsManyRanksAsHeads(t *testing.T) {
	model, requests := tiny(t), mix(6, 1, 40)
	rig.Same(t, rig.Serve(t, model, "-tp 9").Together(requests...), reference(t, model, "", requests...))
}

func TestReplicasAreChosenByCachedPrefix(t *testing.T) {
	s, requests := rig.Serve(t, tiny(t), "-dp 2"), mix(200, 300, 300)
	s.Together(requests...)
	for i, a := range s.InTurn(requests[1], requests[0]) {
		if a.Cached != 288 {
			t.Errorf("repeat %d had %d cached tokens, want 288", i, a.Cached)
		}
	}
}
