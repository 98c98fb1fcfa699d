package main

import (
	"bytes"
	"fmt"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/spf13/cobra"

	"github.com/lockstep/lockstep/cmd/lockstep/internal/bench/benchtest"
	"github.com/lockstep/lockstep/cmd/lockstep/internal/bench/report"
)

func runClient(t testing.TB, cmd *cobra.Command, stdin, args string) (string, error) {
	var out, status bytes.Buffer
	cmd.SilenceUsage = true
	cmd.SetArgs(strings.Fields(args))
	cmd.SetIn(strings.NewReader(stdin))
	cmd.SetOut(&out)
	cmd.SetErr(&status)
	err := cmd.ExecuteContext(t.Context())
	return out.String(), err
}

func startClockwork(t *testing.T) (*benchtest.Server, string) {
	t.Setenv("LOCKSTEP_API_KEY", "")
	server := &benchtest.Server{Key: "secret"}
	listener := httptest.NewServer(server)
	t.Cleanup(listener.Close)
	return server, listener.URL
}

func TestBenchWritesEveryFormatOverLoopback(t *testing.T) {
	server, url := startClockwork(t)
	t.Chdir(t.TempDir())
	table, err := runClient(t, newBenchCommand(), "", "--url ours="+url+` --api-key secret --concurrency 1,2,4,…,16 --knee-time 0 --verify --extra-body {"top_k":3} --json r.json --csv r.csv --html r.html`)
	if err != nil {
		t.Fatal(err)
	}
	data, _ := os.ReadFile("r.json")
	result, err := report.Read(data)
	if err != nil || bytes.Contains(data, []byte("secret")) {
		t.Fatalf("got %v in %s", err, data)
	}
	if last := result.Servers[0].Levels[4]; result.Servers[0].Name != "ours" || last.InputTokens != 64*32 || last.OutputTokens != 64*30 || last.Verified != 8 {
		t.Errorf("got %s", data)
	}
	if fields := server.Requests()[9].Fields; fields["ignore_eos"] != true || fields["top_k"] != 3.0 || fields["temperature"] != nil {
		t.Errorf("sent %v", fields)
	}
	if again, err := runClient(t, newBenchCommand(), "", "--from r.json"); err != nil || again != table {
		t.Errorf("--from gave %v and:\n%s", err, again)
	}
	for _, format := range []string{"csv", "html"} {
		saved, _ := os.ReadFile("r." + format)
		if again, err := runClient(t, newBenchCommand(), "", "--from r.json --"+format+" -"); err != nil || again != string(saved) {
			t.Errorf("--from --%s gave %v and:\n%s", format, err, again)
		}
	}
}

func TestBenchRefusesBadInputBeforeAnyLoad(t *testing.T) {
	server, url := startClockwork(t)
	closed := httptest.NewServer(server)
	closed.Close()
	t.Chdir(t.TempDir())
	if err := os.WriteFile("chat.jsonl", []byte(`{"messages":[{"role":"user","content":"a"}]}`), 0o600); err != nil {
		t.Fatal(err)
	}
	for args, want := range map[string]string{
		"--json r.json":                                "pass --api-key",
		"--api-key wrong":                              "refused the key",
		"--api-key secret --url " + closed.URL:         "cannot reach " + closed.URL,
		"--api-key secret --url " + url:                "given twice",
		"--api-key secret --url ftp://a":               "not an HTTP address",
		"--api-key a --api-key b":                      "2 times for 1 servers",
		"--concurrency 1.5":                            "whole numbers",
		"--concurrency 8 --requests 4":                 "cannot keep 8 clients busy",
		"--concurrency 1 --request-rate 1":             "give one",
		"--prefix-len 32":                              "from 0 to 31",
		"--output-len 0":                               "--output-len is 0",
		"--duration -1s":                               "above zero",
		"--search":                                     "needs --slo",
		"--length-scale 0.5":                           "needs --workload",
		"--endpoint images":                            "completions, chat, messages",
		"--endpoint embeddings --output-len 5":         "no meaning for embeddings",
		"--endpoint completions --turns 2":             "--turns needs",
		"--input-len normal:5":                         "--input-len is normal:5",
		"--length-mix 5,5:1 --input-len 5":             "give one",
		"--burstiness 2":                               "needs --request-rate",
		"--header nonsense":                            "X-Team=blue",
		"--tolerance 5":                                "needs --baseline",
		"--records r.jsonl":                            "pass --api-key",
		"--extra-body [1]":                             "JSON object",
		`--extra-body {"stream":false}`:                `cannot set "stream"`,
		"--workload none.jsonl":                        "cannot read the workload",
		"--workload chat.jsonl --input-len 5":          "is for synthetic prompts",
		"--workload chat.jsonl --endpoint completions": "need --endpoint chat",
		"--workload chat.jsonl --json ./chat.jsonl":    "another flag names that file",
		"--html " + filepath.Join("none", "r.html"):    "--html",
		"--from r.json":                                "--url has no effect",
	} {
		if _, err := runClient(t, newBenchCommand(), "", "--url "+url+" "+args); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s gave %v, want %q", args, err, want)
		}
	}
	if files, _ := os.ReadDir("."); len(server.Requests()) != 0 || len(files) != 1 {
		t.Errorf("%d requests were sent, and the folder holds %v", len(server.Requests()), files)
	}
}

func TestChatSendsOnlyTheSamplingFlagsGiven(t *testing.T) {
	server, url := startClockwork(t)
	t.Setenv("LOCKSTEP_API_KEY", "secret")
	out, err := runClient(t, newChatCommand(), "hello\n", "--url "+url+" --temperature 0 --top-k 5 --max-tokens 2")
	if err != nil || len(strings.Fields(out)) != 2 {
		t.Fatalf("got %q, %v", out, err)
	}
	if fields := server.Requests()[0].Fields; fields["temperature"] != 0.0 || fields["top_k"] != 5.0 || fields["top_p"] != nil || fields["model"] != "clockwork" {
		t.Errorf("sent %v", fields)
	}
}

// BenchmarkKnownDelays reports how far the tester's figures are from the truth, over loopback and in real time.
func BenchmarkKnownDelays(b *testing.B) {
	const firstMs, stepMs, tokens = 200, 20, 30
	const latencyMs = firstMs + (tokens-1)*stepMs
	for _, clients := range []int{1, 16, 256} {
		b.Run(fmt.Sprint(clients), func(b *testing.B) {
			server := httptest.NewServer(&benchtest.Server{Prefill: firstMs * time.Millisecond, Step: stepMs * time.Millisecond})
			defer server.Close()
			text, err := runClient(b, newBenchCommand(), "", fmt.Sprintf("--url %s --concurrency %d --output-len %d --duration 10s --json -", server.URL, clients, tokens))
			result, readErr := report.Read([]byte(text))
			if err != nil || readErr != nil {
				b.Fatal(err, readErr)
			}
			level := result.Servers[0].Levels[0]
			for name, ratio := range map[string]float64{
				"rate": level.OutputRate / (1000.0 * tokens / latencyMs * float64(clients)),
				"ttft": level.TTFT.P50 / firstMs, "tpot": level.TPOT.P50 / stepMs, "latency": level.Latency.P50 / latencyMs,
			} {
				b.ReportMetric(100*(ratio-1), name+"-%")
			}
		})
	}
}
