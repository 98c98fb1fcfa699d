package trace

import (
	"bytes"
	"encoding/json"
	"io"
	"os"
	"strings"
	"testing"
	"unicode"

	utf "golang.org/x/text/encoding/unicode"

	"github.com/lockstep/lockstep/internal/fault"
	"github.com/lockstep/lockstep/internal/report"
)

const goldenReport = "../../../../internal/report/testdata/stall-v1.json"

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func readFile(t testing.TB, path string) string {
	text, err := os.ReadFile(path)
	check(t, err)
	return string(text)
}

func readGolden(t testing.TB) []report.Stall {
	stalls, err := ReadReports(goldenReport, nil)
	check(t, err)
	return stalls
}

func printed(t testing.TB, stalls []report.Stall, q Query) string {
	var out strings.Builder
	view, err := FindInReports(stalls, q)
	check(t, err)
	check(t, view.Print(&out))
	check(t, view.PrintStacks(&out))
	return out.String()
}

func TestAReportReadsTheSameHoweverItWasSaved(t *testing.T) {
	plain, want := readFile(t, goldenReport), readFile(t, "testdata/stall-v1.txt")
	wide, err := utf.UTF16(utf.LittleEndian, utf.UseBOM).NewEncoder().String(plain)
	check(t, err)
	for name, text := range map[string]string{
		"as written": plain, "by Notepad": "\uFEFF" + strings.ReplaceAll(plain, "\n", "\r\n"), "by PowerShell": wide,
		"from /debug/stalls": `{"stalls":[` + plain + `]}`,
	} {
		stalls, err := ReadReports("-", strings.NewReader(text))
		check(t, err)
		if got := printed(t, stalls, Query{}); got != want {
			t.Errorf("%s: got\n%s", name, got)
		}
	}
}

// twoSteps has a quick step of request a, and one of a and b in which rank 1 is slow.
func twoSteps() []report.Stall {
	slow := report.Segment{Layer: 3, Phase: fault.MLP, Start: 12_000, End: 32_000}
	return []report.Stall{{Steps: []report.Step{
		{Number: 1, Sent: 1000, Done: 9000, Tokens: 1, Requests: []string{"a"}, Ranks: []report.RankStep{{Start: 1000, End: 9000}}},
		{Number: 2, Sent: 10_000, Done: 42_000, Tokens: 2, Requests: []string{"a", "b"}, Ranks: []report.RankStep{
			{Rank: 0, Start: 10_000, End: 42_000, Waited: 24_000}, {Rank: 1, Start: 12_000, End: 42_000, Longest: slow},
		}},
	}}}
}

func TestASlowStepIsExplainedAndDrawnToScale(t *testing.T) {
	for _, q := range []Query{{Slowest: 1}, {Step: 2}, {Request: "chatcmpl-b"}, {Request: "a", Slowest: 1}, {Last: 1}} {
		got := printed(t, twoSteps(), q)
		for _, want := range []string{
			"step 2 took 32.0 ms for 2 tokens; rank 1 computed for 30.0 ms, 20.0 ms of it in layer 3, MLP; rank 0 waited 24.0 ms\n",
			"0     " + strings.Repeat("█", 8) + strings.Repeat("░", 24) + " ", "1       " + strings.Repeat("█", 30) + " ",
		} {
			if !strings.Contains(got, want) || strings.Contains(got, "\n1 ") {
				t.Errorf("%+v: want step 2 alone, with %q:\n%s", q, want, got)
			}
		}
	}
	if _, err := FindInReports(twoSteps(), Query{Step: 9}); err == nil || !strings.Contains(err.Error(), "steps 1 to 2, not 9") {
		t.Errorf("a missing step: %v", err)
	}
}

func TestStatusShowsAcceptanceByDrafter(t *testing.T) {
	var out strings.Builder
	check(t, PrintStatus(&out, &report.Status{Speculation: []report.Drafter{{Name: "suffix", Drafted: 200, Accepted: 150}, {Name: "unused"}}}, nil))
	if got := out.String(); !strings.Contains(got, "suffix: 150 of 200 tokens accepted (75%)") || strings.Contains(got, "unused") {
		t.Error(got)
	}
}

func TestAServersTextIsNeverAControlCode(t *testing.T) {
	const evil = "\x1b[2J\u009b\r\a\u202e"
	stalls := readGolden(t)
	s := &stalls[0]
	s.ID, s.Verdict, s.Layout, s.Cause, s.Stacks, s.Requests = evil, evil, evil, evil, evil, []string{evil}
	s.Ranks[0].Host, s.Ranks[0].Stacks = evil, evil
	worker := report.Worker{Host: evil, ISA: evil}
	var out strings.Builder
	check(t, PrintStatus(&out, &report.Status{
		Version: evil, Model: evil, Problem: evil, JoinCommand: evil, Spares: []report.Worker{worker},
		Refusals: []report.Refusal{{Host: evil, Reason: evil}}, Speculation: []report.Drafter{{Name: evil, Drafted: 1}},
		Groups: []report.Group{{State: evil, Breaker: evil, Layout: evil, Collectives: evil, Ranks: []report.Rank{{Worker: worker}}}},
	}, stalls))
	got := out.String() + printed(t, stalls, Query{})
	if strings.ContainsFunc(got, func(r rune) bool { return r != '\n' && !unicode.IsPrint(r) }) {
		t.Errorf("%q", got)
	}
}

// Perfetto drops a slice that overlaps another on its thread without lying within it.
func TestExportedSlicesNestAlsoWhenStepsOverlap(t *testing.T) {
	pipelined := twoSteps()
	pipelined[0].Steps[0].Done = 20_000
	for _, stalls := range [][]report.Stall{readGolden(t), pipelined} {
		view, err := FindInReports(stalls, Query{})
		check(t, err)
		var out bytes.Buffer
		check(t, view.Export(&out))
		var trace struct{ TraceEvents []event }
		if check(t, json.Unmarshal(out.Bytes(), &trace)); len(trace.TraceEvents) < 8 {
			t.Errorf("only %d events", len(trace.TraceEvents))
		}
		for _, a := range trace.TraceEvents {
			for _, b := range trace.TraceEvents {
				if end := a.Start + a.Length; a.Thread == b.Thread && a.Start < b.Start && b.Start < end && end < b.Start+b.Length {
					t.Errorf("%+v overlaps %+v", a, b)
				}
			}
		}
	}
}

func FuzzAnyReportThatIsReadCanBeShown(f *testing.F) {
	f.Add(readFile(f, goldenReport))
	f.Add(`{"version":1,"verdict":"v","cause":"coordinator_stuck","time":"2030-01-01T00:00:00Z","rank":-1,"stacks":"s"}`)
	f.Fuzz(func(t *testing.T, text string) {
		if stalls, err := ReadReports("-", strings.NewReader(text)); err == nil {
			printed(t, stalls, Query{Slowest: 2})
			printed(t, stalls, Query{})
			view, _ := FindInReports(stalls, Query{})
			check(t, view.Export(io.Discard))
		}
	})
}

func TestStatusSaysWhichLinksGoThroughSharedMemory(t *testing.T) {
	for want, peers := range map[string][][]int{
		"collectives direct, ":                                        {nil, nil},
		"collectives direct through shared memory, ":                  {{1}, {0}},
		"collectives direct with 1 of 3 links through shared memory,": {{2}, nil, {0}},
	} {
		group := report.Group{Collectives: "direct"}
		for _, shared := range peers {
			group.Ranks = append(group.Ranks, report.Rank{SharesMemoryWith: shared})
		}
		var out strings.Builder
		check(t, PrintStatus(&out, &report.Status{Groups: []report.Group{group}}, nil))
		if !strings.Contains(out.String(), want) {
			t.Errorf("%q is missing from:\n%s", want, &out)
		}
	}
}
