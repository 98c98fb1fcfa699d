package report

import (
	"bytes"
	"encoding/csv"
	"encoding/json"
	"errors"
	"flag"
	"io"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/lockstep/lockstep/cmd/lockstep/internal/client"
)

var update = flag.Bool("update", false, "write the golden files")

func figuresAt(tokensPerS float64) Figures {
	spread := &Spread{Mean: tokensPerS / 10, P50: tokensPerS / 10, P90: tokensPerS / 8, P99: tokensPerS / 4, Max: tokensPerS}
	return Figures{
		Seconds: 2, Requests: 10, Completed: 10, Good: 10, InputTokens: 320, OutputTokens: 300,
		RequestRate: 5, Goodput: 5, InputRate: 160, OutputRate: tokensPerS, TTFT: spread, TPOT: spread, ITL: spread, Latency: spread,
	}
}

// example uses every field, with text wherever a server or a user chooses it.
func example(text string) *Report {
	slo := &SLO{TTFT: 500, TPOT: 50, ITL: 100, Latency: 2000, Percent: 99}
	troubled := figuresAt(210)
	troubled.Completed, troubled.Good, troubled.Verified, troubled.Mismatches = 7, 6, 2, []string{text}
	troubled.Failures = []Failure{{client.Refused, 2, text}, {client.Stalled, 1, text}}
	troubled.Stalls = []Stall{{ID: "1", Time: "2026-01-02T03:04:06Z", Cause: "frozen", Rank: 1, Host: text, Verdict: text}}
	troubled.SendLag, troubled.Refusal, troubled.CacheHits, troubled.DraftAcceptance = &Spread{Max: 1}, &Spread{P99: 2}, new(0.25), new(0.5)
	cut := Figures{Requests: 1, Failures: []Failure{{client.Queued, 1, text}}, CutShort: text}

	first, second := Server{Name: text, URL: "http://a", Model: text}, Server{Name: "peer", URL: "http://b", Model: "m"}
	first.Add(NewLevel(1, []Figures{figuresAt(100)}, slo))
	first.Add(NewLevel(2, []Figures{figuresAt(200)}, slo))
	first.Add(NewLevel(4, []Figures{troubled}, slo))
	second.Add(NewLevel(1, []Figures{figuresAt(40), cut}, slo))
	second.Add(NewLevel(2, []Figures{figuresAt(80)}, slo))
	first.Version, first.Settings = text, map[string]string{"max-num-seqs": text}
	third := Server{Name: "ledgers", URL: "http://c", Model: "m"}
	for i, rate := range []float64{100, 200, 204} {
		rounds := []Figures{figuresAt(rate), figuresAt(rate + 1)}
		rounds[0].Time = map[string]float64{"decode": 20, "queue_seqs": float64(30 * i * i)}
		third.Add(NewLevel(float64(i+1), rounds, slo))
	}
	return &Report{
		Version: Version, Tester: "v2", Started: time.Date(2026, 1, 2, 3, 4, 5, 0, time.UTC), Notes: []string{text}, Servers: []Server{first, second, third},
		Settings: Settings{Workload: text, OutputLen: 30, Route: client.Chat, Axis: Concurrency, Seed: 7, Rounds: 1, Fields: map[string]any{"ignore_eos": true}, SLO: slo},
	}
}

func written(t *testing.T, write func(io.Writer) error) string {
	var out bytes.Buffer
	if err := write(&out); err != nil {
		t.Fatal(err)
	}
	return out.String()
}

func TestGoldenFiles(t *testing.T) {
	if *update {
		r := example("text")
		for name, write := range map[string]func(io.Writer) error{"v1-knee.json": r.WriteJSON, "v1-knee.csv": r.WriteCSV, "v1-knee.txt": r.WriteTable} {
			if err := os.WriteFile("testdata/"+name, []byte(written(t, write)), 0o644); err != nil {
				t.Fatal(err)
			}
		}
	}
	stored, _ := os.ReadFile("testdata/v1-knee.json")
	read, err := Read(stored)
	if err != nil {
		t.Fatal(err)
	}
	for _, r := range []*Report{example("text"), read} {
		for name, write := range map[string]func(io.Writer) error{"v1-knee.json": r.WriteJSON, "v1-knee.csv": r.WriteCSV, "v1-knee.txt": r.WriteTable} {
			if want, _ := os.ReadFile("testdata/" + name); written(t, write) != string(want) {
				t.Errorf("%s differs:\n%s", name, written(t, write))
			}
		}
	}
	if got := read.Err(); !errors.Is(got, Outcome(2+4+8+16)) {
		t.Errorf("the outcome is %v", got)
	}
}

func TestAReportOfTheFirstReleaseOpensWithItsFigures(t *testing.T) {
	stored, _ := os.ReadFile("testdata/v1.json")
	r, err := Read(stored)
	if err != nil {
		t.Fatal(err)
	}
	storedCSV, _ := os.ReadFile("testdata/v1.csv")
	was, _ := csv.NewReader(bytes.NewReader(storedCSV)).ReadAll()
	is, _ := csv.NewReader(strings.NewReader(written(t, r.WriteCSV))).ReadAll()
	// Its knee rested on a level with a stall.
	was[2][slices.Index(was[0], "knee")] = "false"
	if !slices.EqualFunc(was, is, func(a, b []string) bool { return slices.Equal(a, b[:len(a)]) }) {
		t.Errorf("got %q, want it to start with %q", is, was)
	}
	if text := written(t, r.WriteTable); !strings.Contains(text, "Knee: unknown (at the highest load measured, 4, the server stalled)") {
		t.Error(text)
	}
}

func TestARecordKeepsItsFormat(t *testing.T) {
	record := Record{
		Version: RecordVersion, Server: "a", Load: 2, Round: 1, Prompt: 3, Turn: 1, ID: "b", Sent: time.Date(2026, 1, 2, 3, 4, 5, 0, time.UTC),
		SendLag: 1, TTFT: new(2.0), TPOT: new(3.0), Latency: 8, Gaps: []float64{2, 4}, MaxTokens: 3, InputTokens: 32, CachedTokens: new(16),
		OutputTokens: 3, Finish: "length", Failure: client.Broken, Error: "c",
	}
	got := written(t, func(w io.Writer) error { return json.NewEncoder(w).Encode(record) })
	if want, _ := os.ReadFile("testdata/record-v1.jsonl"); got != string(want) {
		t.Errorf("got %s", got)
	}
}

func TestReadRefusesWhatItCannotShow(t *testing.T) {
	for data, want := range map[string]string{
		`{"prompt":"a"}`: "not a report", `{"version":2,"servers":1}`: "upgrade",
		`{"version":1,"servers":1}`: "damaged", `{"version":1,"servers":[{"levels":[{}]}]}`: "damaged",
	} {
		if _, err := Read([]byte(data)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("Read(%s) gave %v", data, err)
		}
	}
}

func TestServerTextStaysText(t *testing.T) {
	r := example("=1+1,\"\n</title><script>alert(1)</script>\x1b[2J")
	page := written(t, r.WriteHTML)
	for _, unwanted := range []string{"<script", "ZgotmplZ", "NaN", "Inf", "src=", "href="} {
		if strings.Contains(page, unwanted) {
			t.Errorf("the page has %q", unwanted)
		}
	}
	if plots := strings.Count(page, "<svg"); plots != 9 || !strings.Contains(page, "&lt;script&gt;") {
		t.Errorf("the page has %d plots, or lost the text", plots)
	}
	rows, err := csv.NewReader(strings.NewReader(written(t, r.WriteCSV))).ReadAll()
	if err != nil || len(rows) != 9 || slices.ContainsFunc(slices.Concat(rows...), func(cell string) bool { return strings.HasPrefix(cell, "=") }) {
		t.Errorf("got %q, %v", rows, err)
	}
	if strings.Contains(written(t, r.WriteTable), "\x1b") {
		t.Error("an escape reached the terminal")
	}
}

func TestEveryDotIsInsideItsPlot(t *testing.T) {
	for _, rates := range [][]float64{{}, {0}, {5}, {0, 0.004, 3}, {1, 1000, 1e7}, {300, 300}} {
		r := &Report{Servers: []Server{{}}}
		for i, rate := range rates {
			r.Servers[0].Add(NewLevel(float64(i+1), []Figures{figuresAt(rate)}, nil))
		}
		for _, p := range r.plots() {
			for _, c := range p.Curves {
				if slices.ContainsFunc(c.Dots, func(d dot) bool {
					return !(d.X >= plotLeft && d.X <= plotRight && d.Y >= plotTop && d.Y <= plotBottom)
				}) {
					t.Errorf("rates %v, %s: %+v", rates, p.Title, c.Dots)
				}
			}
		}
	}
}

func TestPercentilesInterpolateAsNumPyDoes(t *testing.T) {
	if got := *NewSpread([]float64{400, 0, 100, 300, 200}); got != (Spread{200, 200, 360, 396, 400}) {
		t.Errorf("got %+v", got)
	}
}

func TestRoundsGiveMediansSumsAndTheMax(t *testing.T) {
	l := NewLevel(1, []Figures{figuresAt(900), figuresAt(100), figuresAt(120)}, nil)
	if l.OutputRate != 120 || l.TTFT.P99 != 30 || l.TTFT.Max != 900 || l.Completed != 30 {
		t.Errorf("got %+v", l)
	}
}

func TestThereIsNoKneeWhileThroughputRises(t *testing.T) {
	var s Server
	for i, rate := range []float64{100, 200, 400} {
		s.Add(NewLevel(float64(i+1), []Figures{figuresAt(rate)}, nil))
	}
	if s.Knee != nil {
		t.Errorf("a knee at %g", *s.Knee)
	}
}
