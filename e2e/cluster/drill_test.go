package cluster

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/lockstep/lockstep/e2e/internal/rig"
	"github.com/lockstep/lockstep/internal/fault"
	"github.com/lockstep/lockstep/internal/report"
)

const (
	ulysses2 = "--ulysses-sequence-parallel-size 2"
	overNATS = " --collectives nats"
	// quick shortens tests that wait for a stall and are not about how long that takes.
	quick = " --threads 1 --stall-timeout 1s "
)

func TestDrillIsReportedAtItsPlace(t *testing.T) {
	const step, none = 3, fault.NoLayer
	for _, c := range []struct {
		layout, action string
		rank, layer    int
		phase          fault.Phase
		cause          fault.Cause
		reported       fault.Phase // if not phase
	}{
		{"", "stall", 0, 2, fault.Attention, fault.Stuck, 0},
		{"-tp 2", "stall", 1, 2, fault.MLPAllReduce, fault.Stuck, 0},
		{"-tp 2" + overNATS, "stall", 0, 3, fault.QKV, fault.Stuck, 0},
		{"-tp 3", "stall", 2, none, fault.Sample, fault.Stuck, 0},
		{ulysses2, "stall", 0, 1, fault.HeadsAllToAll, fault.Stuck, 0},
		{"-pp 2", "stall", 0, none, fault.StageSend, fault.Stuck, 0},
		{"-pp 2 -tp 2", "stall", 2, 3, fault.AttentionOutput, fault.Stuck, 0},

		{"-tp 2", "crash", 0, 1, fault.AttentionAllReduce, fault.ProcessGone, 0},
		{"-tp 3" + overNATS, "crash", 1, 2, fault.MLPAllReduce, fault.ProcessGone, 0},
		{ulysses2 + " -tp 2", "crash", 3, 2, fault.TokensAllToAll, fault.ProcessGone, 0},
		{"-pp 2", "crash", 0, none, fault.StageSend, fault.ProcessGone, 0},
		// A dead rank cannot say where it was, so its place is the first collective that it did not send.
		{"-tp 2", "crash", 1, 2, fault.MLP, fault.ProcessGone, fault.MLPAllReduce},

		{"-tp 2", "drop", 1, 1, fault.MLPAllReduce, fault.FrameLost, 0},
		{"-tp 3" + overNATS, "drop", 0, 2, fault.AttentionAllReduce, fault.FrameLost, 0},
		{"-tp 2" + overNATS, "drop", 0, none, fault.LogitsGather, fault.FrameLost, 0},
		{"-pp 2" + overNATS, "drop", 0, none, fault.StageSend, fault.FrameLost, 0},

		{"-tp 2", "mismatch", 0, 3, fault.AttentionAllReduce, fault.Mismatch, 0},
		{ulysses2 + overNATS, "mismatch", 1, 1, fault.TokensAllToAll, fault.Mismatch, 0},
		{"-pp 2", "mismatch", 0, none, fault.StageSend, fault.Mismatch, 0},
	} {
		drill := fmt.Sprintf("action=%s,rank=%d,step=%d,phase=%s", c.action, c.rank, step, c.phase)
		if c.layer != none {
			drill += fmt.Sprintf(",layer=%d", c.layer)
		}
		t.Run(c.layout+" "+drill, func(t *testing.T) {
			t.Parallel()
			s := rig.Serve(t, tiny(t), c.layout+quick+"--inject "+drill)
			pids := rankPIDs(s)
			stall, _ := provoke(s, func() { rig.Same(t, s.ThroughFault(tinyRequests...), tinyReference(t)) })
			blames(t, stall, c.rank, pids[c.rank], c.cause)
			want := fault.Site{Step: step, Layer: c.layer, Phase: max(c.phase, c.reported)}
			if stall.Site != want || stall.PositionAge != 0 {
				t.Errorf("want %s in: %s", want, stall.Verdict)
			}
			s.AwaitReady()
			stallCount(t, s, 1)
		})
	}
}

func TestReportHoldsTheEvidenceAndOutlivesTheServer(t *testing.T) {
	t.Parallel()
	s := rig.Serve(t, tiny(t), "-tp 2"+quick+"--inject rank=1,step=5,layer=2,phase=mlp-allreduce")
	const prompt = "a private prompt"
	a := s.Stream(t.Context(), rig.Request{"prompt": prompt, "max_tokens": 200, "ignore_eos": true}, nil, "X-Request-Id", "the-request")
	if a.Err != nil {
		t.Fatal(a.Err)
	}
	s.Await(`stall: rank 1 on host \S+ stopped in step 5, layer 2, MLP all-reduce: it is alive but makes no progress .*; rank 0 waited \d`)
	var files []string
	rig.Eventually(t, rig.Patience, "the report is saved", func() bool {
		files, _ = filepath.Glob(filepath.Join(s.StallDir, "*.json"))
		return len(files) == 1
	})
	s.Kill()
	text, err := os.ReadFile(files[0])
	var stall report.Stall
	if err != nil || json.Unmarshal(text, &stall) != nil || strings.Contains(string(text), prompt) {
		t.Fatalf("want a report without the prompt, got %.300s (%v)", text, err)
	}
	contains(t, strings.Join(stall.Requests, " "), "the-request")
	if len(stall.Steps) != 5 || !stall.Steps[4].Stalled || len(stall.Steps[3].Ranks) != 2 {
		t.Errorf("want four steps that both ranks finished and a stalled fifth, got %+v", stall.Steps)
	}
	for rank, awaited := range []int{1, fault.NoRank} {
		if r := stall.Ranks[rank]; !r.Answered || r.Site != stall.Site || r.WaitingFor != awaited || len(r.Segments) == 0 || !strings.Contains(r.Stacks, "Forward") {
			t.Errorf("rank %d: answered %v, at %+v, with %d segments and %d bytes of stacks", rank, r.Answered, r.Position, len(r.Segments), len(r.Stacks))
		}
	}
}

func TestSlowRankIsAStragglerAndNoStall(t *testing.T) {
	t.Parallel()
	s := rig.Serve(t, tiny(t), "-tp 2 --threads 1 --inject action=slow,rank=1,step=1 "+rig.NoSpeculation)
	tinyTraffic(t, s)
	s.Await(`rank 1 on host \S+ is a straggler`)
	if ranks := s.Status().Groups[0].Ranks; ranks[0].Straggler != 0 {
		t.Errorf("rank 0, which waits, is called a straggler: %+v", ranks)
	}
	s.NoStall()
}
