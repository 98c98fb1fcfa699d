package rig

import (
	"encoding/json"
	"io"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/lockstep/lockstep/internal/report"
)

// ModelName is the name under which a Server serves its model.
const ModelName = "test"

// Server is a running `lockstep serve`.
type Server struct {
	*Process
	URL      string
	StallDir string
	Client   *http.Client
}

// Serve starts a server on a free port and waits until every group is ready.
// Flags are separated by spaces, and leading NAME=VALUE words set the environment.
func Serve(t testing.TB, model, flags string) *Server {
	t.Helper()
	s := Launch(t, model, flags)
	s.AwaitReady()
	return s
}

// Launch is Serve for a server that may still wait for workers.
func Launch(t testing.TB, model, flags string) *Server {
	t.Helper()
	s := &Server{StallDir: t.TempDir(), Client: http.DefaultClient}
	words := strings.Fields(flags)
	first := slices.IndexFunc(append(words, "-"), func(word string) bool { return strings.HasPrefix(word, "-") })
	s.Process = Start(t, slices.Concat(words[:first],
		[]string{Binary, "serve", model, "--port", "0", "--served-model-name", ModelName, "--stall-dir", s.StallDir}, words[first:])...)
	s.URL = s.Await(`listening\W+url\W+(https?://[^\s"]+)`)[1]
	return s
}

// AwaitReady waits until every group serves with all of its ranks.
func (s *Server) AwaitReady() {
	s.T.Helper()
	Eventually(s.T, Patience, "every group is ready", func() bool {
		return !slices.ContainsFunc(s.Status().Groups, func(g report.Group) bool { return g.State != report.Ready || len(g.Ranks) < g.WantedRanks })
	})
}

// AwaitIdle waits until the server holds no sequence and no page.
func (s *Server) AwaitIdle() {
	s.T.Helper()
	Eventually(s.T, Patience, "the server is idle", func() bool {
		status := s.Status()
		return status.Running+status.Waiting == 0 && !slices.ContainsFunc(status.Groups, func(g report.Group) bool { return g.PagesInUse > 0 })
	})
}

// Stop ends the server as its operator would, which lets its pages and checkpoints reach the stores.
func (s *Server) Stop() {
	s.T.Helper()
	Signal(s.T, s.PID, syscall.SIGTERM)
	if code := s.Wait(); code != 0 {
		s.T.Errorf("exit code %d", code)
	}
}

// Get reads a route.
func (s *Server) Get(path string) (status int, body string) {
	s.T.Helper()
	response, err := s.Client.Get(s.URL + path)
	if err != nil {
		s.T.Fatal(err)
	}
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	if err != nil {
		s.T.Fatal(err)
	}
	return response.StatusCode, string(text)
}

func get[Body any](s *Server, path string) (body Body) {
	s.T.Helper()
	status, text := s.Get(path)
	if err := json.Unmarshal([]byte(text), &body); err != nil || status != http.StatusOK {
		s.T.Fatalf("GET %s: %d %s (%v)", path, status, text, err)
	}
	return body
}

// Status reads /debug/status.
func (s *Server) Status() report.Status { return get[report.Status](s, "/debug/status") }

// Stalls reads /debug/stalls.
func (s *Server) Stalls() []report.Stall { return get[report.Stalls](s, "/debug/stalls").Stalls }

// Ledgers reads /debug/requests with a query.
func (s *Server) Ledgers(query string) []report.Ledger {
	return get[report.Ledgers](s, "/debug/requests?"+query).Requests
}

// Steps reads up to the last n steps of each group.
func (s *Server) Steps(n int) []report.Step {
	return get[report.Steps](s, "/debug/steps?last="+strconv.Itoa(n)).Steps
}

// NoStall fails the test if the server has recorded one.
func (s *Server) NoStall() {
	s.T.Helper()
	for _, stall := range s.Stalls() {
		s.T.Errorf("a stall: %s", stall.Verdict)
	}
}

// Metric sums the series of a metric in /metrics.
func (s *Server) Metric(name string) (sum float64) {
	s.T.Helper()
	_, text := s.Get("/metrics")
	found := false
	for line := range strings.Lines(text) {
		if strings.HasPrefix(line, name+"{") || strings.HasPrefix(line, name+" ") {
			value, _ := strconv.ParseFloat(strings.TrimSpace(line[strings.LastIndexByte(line, ' '):]), 64)
			sum, found = sum+value, true
		}
	}
	if !found {
		s.T.Fatalf("/metrics has no %s", name)
	}
	return sum
}
