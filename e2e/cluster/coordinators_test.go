package cluster

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/lockstep/lockstep/e2e/internal/rig"
	"github.com/lockstep/lockstep/internal/report"
)

const failoverFlags = " --failover --local-workers 0 "

func withJetStream(t testing.TB) string {
	return fmt.Sprintf("jetstream { store_dir: %q }\n", t.TempDir())
}

// coordinators is several of one cluster, on loopback.
type coordinators struct {
	t            testing.TB
	model, flags string
	nats         string

	mu  sync.Mutex
	all []*rig.Server
}

func newCoordinators(t testing.TB, model, flags string) *coordinators {
	return &coordinators{t: t, model: model, flags: flags, nats: "--nats " + startNATS(t, onLoopback+withToken+withJetStream(t)).url()}
}

// startPair returns a leader and its standby, which serve with one worker.
func startPair(t testing.TB, flags string) (c *coordinators, leader, standby *rig.Server) {
	c = newCoordinators(t, tiny(t), flags)
	leader = c.start("")
	startWorker(t, c.nats)
	leader.AwaitReady()
	return c, leader, c.start("")
}

// start returns once the new coordinator leads or stands by.
func (c *coordinators) start(flags string) *rig.Server {
	c.t.Helper()
	s := c.launch(flags)
	awaitRole(s)
	return s
}

func (c *coordinators) launch(flags string) *rig.Server {
	s := rig.Launch(c.t, c.model, c.nats+failoverFlags+c.flags+" "+flags)
	c.mu.Lock()
	defer c.mu.Unlock()
	c.all = append(c.all, s)
	return s
}

func (c *coordinators) living() []*rig.Server {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(c.all), func(s *rig.Server) bool { return s.Ended() })
}

func awaitRole(s *rig.Server) {
	s.T.Helper()
	rig.Eventually(s.T, rig.Patience, "the coordinator leads or stands by", func() bool {
		status := s.Status()
		isListed := slices.ContainsFunc(status.Standbys, func(c report.Coordinator) bool { return c.PID == s.PID })
		return isListed || status.Leader != nil && status.Leader.PID == s.PID && status.JoinCommand != ""
	})
}

func awaitLeader(s *rig.Server, pid int) {
	s.T.Helper()
	rig.Eventually(s.T, rig.Patience, fmt.Sprint("the leader is ", pid), func() bool {
		status := s.Status()
		return status.Leader != nil && status.Leader.PID == pid && status.Groups[0].State == report.Ready
	})
}

// client returns a server that stands for them all, with a client that goes on at another when one fails.
func (c *coordinators) client() *rig.Server {
	return &rig.Server{Process: &rig.Process{T: c.t}, URL: "http://any", Client: &http.Client{Transport: c}}
}

// RoundTrip asks the living coordinators in turn.
func (c *coordinators) RoundTrip(r *http.Request) (*http.Response, error) {
	response, err := c.send(r, "")
	if err == nil && strings.HasPrefix(response.Header.Get("Content-Type"), "text/event-stream") {
		response.Body = &resumingBody{coordinators: c, request: r, body: response.Body, events: bufio.NewReader(response.Body)}
	}
	return response, err
}

func (c *coordinators) send(r *http.Request, lastEvent string) (*http.Response, error) {
	for turn := time.Now().Nanosecond() / 1000; r.Context().Err() == nil; turn++ {
		if living := c.living(); len(living) > 0 {
			own := r.Clone(r.Context())
			own.URL.Host = strings.TrimPrefix(living[turn%len(living)].URL, "http://")
			if r.GetBody != nil {
				own.Body, _ = r.GetBody()
			}
			if lastEvent != "" {
				own.Header.Set("Last-Event-ID", lastEvent)
			}
			response, err := http.DefaultTransport.RoundTrip(own)
			if err == nil && (lastEvent == "" || response.StatusCode != http.StatusServiceUnavailable) {
				return response, nil
			} else if err == nil {
				_ = response.Body.Close()
			}
		}
		time.Sleep(10 * time.Millisecond)
	}
	return nil, r.Context().Err()
}

// resumingBody passes on whole events, and asks for the rest if its connection breaks.
type resumingBody struct {
	*coordinators
	request *http.Request
	body    io.Closer
	events  *bufio.Reader
	lastID  string
	unread  bytes.Buffer
}

func (b *resumingBody) Read(out []byte) (int, error) {
	for b.unread.Len() == 0 {
		e, err := readEvent(b.events)
		switch {
		case err == nil:
			b.lastID = e.id
			b.unread.WriteString("data: " + e.data + "\n\n")
			continue
		case errors.Is(err, io.EOF):
			return 0, err
		}
		_ = b.body.Close()
		response, err := b.send(b.request, b.lastID) //nolint:bodyclose // It takes the place of the broken body.
		if err != nil {
			return 0, err
		}
		b.body, b.events = response.Body, bufio.NewReader(response.Body)
	}
	return b.unread.Read(out)
}

func (b *resumingBody) Close() error { return b.body.Close() }

type event struct{ id, name, data string }

func readEvent(lines *bufio.Reader) (e event, err error) {
	for {
		line, err := lines.ReadString('\n')
		if err != nil {
			return e, err
		}
		switch key, value, _ := strings.Cut(strings.TrimSuffix(line, "\n"), ": "); {
		case key == "id":
			e.id = value
		case key == "event":
			e.name = value
		case key == "data":
			e.data = value
		case line == "\n" && e.data != "":
			return e, nil
		}
	}
}

// readEvents sends a request, and reads its stream until that ends or breaks. Each event is shown to onEvent, unless that is nil.
func readEvents(s *rig.Server, path string, r rig.Request, lastID string, onEvent func(count int)) (events []event, err error) {
	response, err := s.Post(s.T.Context(), path, r.With(rig.Request{"model": rig.ModelName, "stream": true}), "Last-Event-ID", lastID)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		body, _ := io.ReadAll(response.Body)
		return nil, fmt.Errorf("%d %s", response.StatusCode, body)
	}
	for lines := bufio.NewReader(response.Body); ; {
		e, err := readEvent(lines)
		if errors.Is(err, io.EOF) {
			return events, nil
		} else if err != nil {
			return events, err
		}
		if events = append(events, e); onEvent != nil {
			onEvent(len(events))
		}
	}
}
