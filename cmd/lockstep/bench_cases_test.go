package main

import (
	"encoding/json"
	"errors"
	"net/http"
	"net/http/httptest"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/lockstep/lockstep/cmd/lockstep/internal/bench/benchtest"
	"github.com/lockstep/lockstep/cmd/lockstep/internal/bench/report"
)

func mustBench(t *testing.T, args string) string {
	t.Helper()
	text, err := runClient(t, newBenchCommand(), "", args+" --concurrency 1 --warmup 0")
	if err != nil {
		t.Fatalf("%s: %v", args, err)
	}
	return text
}

func TestL1ARecordsLimitAndFieldsReachTheServerAndItsRecord(t *testing.T) {
	server, url := startClockwork(t)
	file := writeFile(t, `{"prompt":"a","output_tokens":7,"top_k":1,"temperature":2}`+"\n"+`{"prompt":"b","output_tokens":900}`)
	text := mustBench(t, "--api-key secret --temperature 1 --records - --url "+url+" --workload "+file)
	first, second := server.Requests()[1], server.Requests()[2]
	if first.MaxTokens != 7 || first.Fields["top_k"] != 1.0 || first.Fields["temperature"] != 1.0 || second.MaxTokens != 900 || second.Fields["top_k"] != nil {
		t.Errorf("sent %v and %v", first.Fields, second.Fields)
	}
	var counts []int
	for line := range strings.Lines(text) {
		var record report.Record
		if err := json.Unmarshal([]byte(line), &record); err != nil {
			t.Fatal(err)
		}
		counts = append(counts, record.Prompt, record.OutputTokens, len(record.Gaps))
	}
	if !slices.Equal(counts, []int{1, 7, 6, 2, 900, 899}) {
		t.Errorf("the records are %s", text)
	}
}

func TestL3AnAddressMayHaveAnyBasePathOrAWholeRoute(t *testing.T) {
	for _, c := range []struct{ base, given, route string }{
		{"/api/v3", "/api/v3", "completions"},
		{"/api/v3", "/api/v3/chat/completions", "chat/completions"},
		{"/v1beta/openai", "/v1beta/openai/", "completions"},
		{"/deployments/a", "/deployments/a?api-version=1", "completions"},
		{"/proxy/v2/v1", "/proxy/v2", "completions"},
		{"/proxy/v1", "/proxy", "completions"},
		{"", "/chat/completions", "chat/completions"},
	} {
		server := &benchtest.Server{}
		listener := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if r.URL.Path != c.base+"/models" && r.URL.Path != c.base+"/"+c.route {
				http.NotFound(w, r)
				return
			}
			r.URL.Path = "/v1" + strings.TrimPrefix(r.URL.Path, c.base)
			server.ServeHTTP(w, r)
		}))
		t.Cleanup(listener.Close)
		if text := mustBench(t, "--requests 2 --url "+listener.URL+c.given); !strings.Contains(text, "Completed: 2 of 2") {
			t.Errorf("%s: %s", c.given, text)
		}
	}
}

func TestL4HeadersAreSentAndTheirValuesAreNotReported(t *testing.T) {
	server, url := startClockwork(t)
	text := mustBench(t, "--api-key secret --requests 1 --json - --header X-Team=blue -H x-pair:a=b --url "+url)
	if header := server.Requests()[1].Header; header.Get("X-Team") != "blue" || header.Get("X-Pair") != "a=b" {
		t.Errorf("sent %v", header)
	}
	if !strings.Contains(text, "X-Team") || strings.Contains(text, "blue") {
		t.Error(text)
	}
}

func TestL5SavedRunsAreCompared(t *testing.T) {
	_, url := startClockwork(t)
	t.Chdir(t.TempDir())
	live := "--api-key secret --requests 2 --url " + url
	saved, err := report.Read([]byte(mustBench(t, live+" --json -")))
	if err != nil {
		t.Fatal(err)
	}
	for name, rate := range map[string]float64{"a.json": 1e12, "b.json": 5e11} {
		saved.Servers[0].Levels[0].OutputRate = rate
		text, _ := json.Marshal(saved)
		if err := os.WriteFile(name, text, 0o600); err != nil {
			t.Fatal(err)
		}
	}
	for _, c := range []struct {
		args, shown string
		want        error
	}{
		{"--from a.json --from b.json --html c.html --json c.json", "regression: throughput went from", report.Regressed},
		{"--from c.json", "b.json ÷ a.json", report.Regressed},
		{"--from b.json --from a.json", "2.00×", nil},
		{"--from a.json --from b.json --tolerance 60", "Regressions: 0", nil},
		{live + " --concurrency 1 --baseline a.json --json d.json", "this run ÷ a.json", report.Regressed},
		{"--from d.json", "Completed: 2 of 2", nil},
	} {
		if text, err := runClient(t, newBenchCommand(), "", c.args); !errors.Is(err, c.want) || !strings.Contains(text, c.shown) {
			t.Errorf("%s gave %v and:\n%s", c.args, err, text)
		}
	}
}

func TestSyntheticTurnsCarryTheirHistory(t *testing.T) {
	server, url := startClockwork(t)
	mustBench(t, "--api-key secret --requests 1 --turns 3 --input-len 4 --output-len 1-2 --url "+url)
	last := server.Requests()[3].Messages
	if len(last) != 5 || last[3].Role != "assistant" || last[2].Content == last[4].Content || len(strings.Fields(last[4].Content)) != 4 {
		t.Errorf("the last turn was %v", last)
	}
}
