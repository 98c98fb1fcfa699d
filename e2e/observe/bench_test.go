package observe

import (
	"encoding/json"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/lockstep/lockstep/e2e/internal/rig"
)

func TestAWorkerFrozenInMidSweepIsANamedStall(t *testing.T) {
	s, dir := rig.Serve(t, tiny(t), "-tp 2"), t.TempDir()
	saved, page := filepath.Join(dir, "report.json"), filepath.Join(dir, "report.html")
	sweep := rig.Start(t, rig.Binary, "bench", "--url", s.URL, "--concurrency", "1,2,4,8,16", "--duration", "1s", "--knee-time=0", "--verify=2", "--json", saved, "--html", page)
	sweep.Await("concurrency 1: ")
	rig.Signal(t, s.Status().Groups[0].Ranks[1].PID, syscall.SIGSTOP)
	const requestsFailed, stalled = 2, 4 // new requests are refused while the group re-forms
	if code := sweep.Wait(); code&^requestsFailed != stalled {
		t.Errorf("exit code %d, want that of a stall", code)
	}
	sweep.Await(`concurrency \d+: stall: rank 1 on host .* its process is frozen`)

	var result struct {
		Servers []struct {
			Levels []struct {
				Requests, Completed int
				Failures            []struct{ Kind string }
				Stalls              []struct{ Rank int } `json:"server_stalls"`
			}
		}
	}
	text, err := os.ReadFile(saved)
	check(t, err)
	check(t, json.Unmarshal(text, &result))
	levels, stalls := result.Servers[0].Levels, 0
	for _, level := range levels {
		stalls += len(level.Stalls)
		for _, failure := range level.Failures {
			if failure.Kind != "unavailable" {
				t.Errorf("a request ended as %s", failure.Kind)
			}
		}
	}
	if last := levels[len(levels)-1]; len(levels) != 5 || stalls != 1 || last.Completed < 16 {
		t.Errorf("the sweep did not go on after one stall: %+v", levels)
	}

	t.Run("the page names it", func(t *testing.T) {
		b := openBrowser(t)
		b.visit("file://" + page)
		b.await("body", "its process is frozen")
		b.screenshot("bench-report")
		b.checkSelfContained("file://" + page)
	})
}

func TestTheDashboardAsksOnlyForMetricsAndLabelsThatExist(t *testing.T) {
	s := rig.Serve(t, tiny(t), "--inject rank=0,step=2,action=crash"+rig.SteadyDrafts)
	s.InTurn(pastTheDrill.With(rig.Request{"ignore_eos": false, "structured_outputs": rig.Request{"choice": []string{"forced text is a draft"}}}))
	_, metrics := s.Get("/metrics")
	var dashboard struct {
		Panels []struct{ Targets []struct{ Expr string } }
	}
	text, err := os.ReadFile("../../docs/grafana.json")
	check(t, err)
	check(t, json.Unmarshal(text, &dashboard))
	names, grouping, queries := regexp.MustCompile(`(?:vllm:|lockstep_)\w+`), regexp.MustCompile(`by \((\w+)\)`), 0
	for _, panel := range dashboard.Panels {
		for _, target := range panel.Targets {
			queries++
			want := `(?m)^` + strings.Join(names.FindAllString(target.Expr, 1), "") + `\{`
			if label := grouping.FindStringSubmatch(target.Expr); label != nil && label[1] != "instance" { // Prometheus adds that one
				want += `.*\b` + label[1] + `="`
			}
			for _, name := range names.FindAllString(target.Expr, -1) {
				if !strings.Contains(metrics, "\n"+name+"{") || !regexp.MustCompile(want).MatchString(metrics) {
					t.Errorf("/metrics cannot answer %s", target.Expr)
				}
			}
		}
	}
	if queries == 0 {
		t.Error("the dashboard has no queries")
	}
}
