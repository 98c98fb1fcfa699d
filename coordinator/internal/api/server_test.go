package api_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tidwall/gjson"
	"go.opentelemetry.io/otel/trace"

	"github.com/lockstep/lockstep/coordinator/internal/api"
	"github.com/lockstep/lockstep/coordinator/internal/request"
	"github.com/lockstep/lockstep/internal/fault"
)

var (
	frozen = &request.Unavailable{RetryAfter: 1500 * time.Millisecond, Err: fmt.Errorf("recovering: %w", &fault.Error{
		Rank: 1, Host: "b", PID: 9, Site: fault.Site{Step: 7, Layer: 2, Phase: fault.MLP}, Cause: fault.Frozen,
	})}
	queueFull = &request.Unavailable{Overloaded: true, RetryAfter: time.Second, Err: errors.New("the queue is full")}
)

func expectStatus(t *testing.T, w *httptest.ResponseRecorder, status int, header ...string) gjson.Result {
	t.Helper()
	if w.Code != status {
		t.Errorf("status %d, want %d: %s", w.Code, status, w.Body)
	}
	for i := 0; i < len(header); i += 2 {
		if got := w.Header().Get(header[i]); got != header[i+1] {
			t.Errorf("%s is %q, want %q", header[i], got, header[i+1])
		}
	}
	return gjson.Parse(w.Body.String())
}

func TestSmallRoutes(t *testing.T) {
	f := setup(t)
	get := func(path string, status int) gjson.Result {
		return expectStatus(t, f.do(http.MethodGet, path, ""), status)
	}
	expect(t, get("/v1/models", 200), "object", `"list"`, "data.#.id", `["org/smol","alias"]`, "data.0.root", `"hub"`, "data.0.max_model_len", "1024")
	expect(t, get("/v1/models/org/smol", 200), "object", `"model"`)
	expect(t, get("/v1/models/other", 404), "error.param", `"model"`)
	expect(t, get("/version", 200), "version", `"1.2.3"`)
	expect(t, get("/ping", 200), "status", `"ok"`)
	expect(t, get("/v1/images/generations", 404), "error.type", `"NotFoundError"`)
	expect(t, get("/metrics", 404), "error.code", "404")
	expect(t, expectStatus(t, f.do(http.MethodGet, chats, ""), 405, "Allow", "POST"), "error.code", "405")
	expect(t, expectStatus(t, f.do(http.MethodPost, chats, `{"model":"other"}`), 404), "error.param", `"model"`)
	expectStatus(t, f.do(http.MethodPost, chats, "\ufeff\r\n{"+hello+`,"unknown":1,"suffix":"","best_of":1}`+"\r\n"), 200)
}

func TestHealthNamesTheFaultButIgnoresAFullQueue(t *testing.T) {
	f := setup(t)
	f.unhealthy = frozen
	expect(t, expectStatus(t, f.do(http.MethodGet, "/health", ""), 503, "Retry-After", "2"), "error.message", asJSON(frozen.Error()),
		"error.fault", `{"rank":1,"host":"b","pid":9,"step":7,"layer":2,"phase":"mlp","cause":"frozen"}`)
	f.unhealthy = &request.Unavailable{Err: errors.New("gone for good")}
	expectStatus(t, f.do(http.MethodGet, "/health", ""), 503)
	f.unhealthy = queueFull
	expectStatus(t, f.do(http.MethodGet, "/health", ""), 200)
}

func TestAFailureBeforeAnyOutputGetsItsStatusEvenInAStream(t *testing.T) {
	for _, c := range []struct {
		err        error
		status     int
		retryAfter string
	}{{queueFull, 429, "1"}, {frozen, 503, "2"}, {&request.Unavailable{Err: errors.New("no retry helps")}, 500, ""}, {io.EOF, 500, ""}} {
		f := setup(t)
		for _, when := range []*error{&f.unhealthy, &f.refusal, &f.failure} {
			*when = c.err
			w := f.do(http.MethodPost, chats, `{"stream":true,`+hello+`}`)
			expect(t, expectStatus(t, w, c.status, "Retry-After", c.retryAfter, "Content-Type", "application/json"), "error.code", asJSON(c.status))
			*when = nil
		}
	}
}

func TestAnUnhealthyEngineRefusesBeforeThePromptIsRendered(t *testing.T) {
	f := setup(t, withTemplate(`{{ raise_exception('rendered') }}`))
	f.unhealthy = queueFull
	expectStatus(t, f.do(http.MethodPost, chats, "{"+hello+"}"), 429)
}

func TestAFailureInMidStreamIsAnErrorEventAndNeverAStop(t *testing.T) {
	f := setup(t)
	f.failAfter, f.failure = 1, frozen
	events := f.events(chats, hello)
	expect(t, events[len(events)-1], "error.code", "503", "error.fault.rank", "1")
	if text, finish := joined(events, "choices.0.delta.content"), joined(events, "choices.0.finish_reason"); text != "Hi" || finish != "" {
		t.Errorf("streamed %q, then %q", text, finish)
	}
	expectStatus(t, f.do(http.MethodPost, chats, "{"+hello+"}"), 503)
}

func TestRequestIDAndTraceReachTheEngine(t *testing.T) {
	f := setup(t)
	const traceID = "4bf92f3577b34da6a3ce929d0e0e4736"
	w := f.do(http.MethodPost, chats, `{"request_id":"body",`+hello+`}`, "X-Request-Id", "header", "traceparent", "00-"+traceID+"-00f067aa0ba902b7-01")
	expect(t, expectStatus(t, w, 200, "X-Request-Id", "header"), "id", `"chatcmpl-header"`)
	if s := f.last(); s.request.ID != "header" || trace.SpanContextFromContext(s.ctx).TraceID().String() != traceID {
		t.Errorf("the engine got id %q and trace %v", s.request.ID, trace.SpanContextFromContext(s.ctx))
	}
	expectStatus(t, f.do(http.MethodPost, chats, `{"request_id":"body",`+hello+`}`), 200, "X-Request-Id", "body")
	w = f.do(http.MethodPost, chats, "{"+hello+"}")
	if id := f.last().request.ID; len(id) != 32 || w.Header().Get("X-Request-Id") != id {
		t.Errorf("the request was given %q and the client told %q", id, w.Header().Get("X-Request-Id"))
	}
}

func TestTheKeyGuardsAllButProbesMetricsAndThePage(t *testing.T) {
	ok := http.HandlerFunc(func(http.ResponseWriter, *http.Request) {})
	f := setup(t, func(cfg *api.Config) {
		cfg.APIKeys, cfg.Metrics, cfg.Debug, cfg.Page = []string{"one", "two"}, ok, ok, ok
	})
	for _, path := range []string{"/", "/health", "/ping", "/version", "/metrics"} {
		expectStatus(t, f.do(http.MethodGet, path, ""), 200)
	}
	for _, path := range []string{completions, chats, responses, "/tokenize", "/detokenize", "/v1/models", "/v1/models/alias", "/debug/status"} {
		for _, wrong := range []string{"", "Bearer ", "Bearer on", "Bearer onetwo", "Basic one", "one"} {
			expectStatus(t, f.do(http.MethodPost, path, "{}", "Authorization", wrong), 401, "WWW-Authenticate", "Bearer")
		}
	}
	expectStatus(t, f.do(http.MethodGet, "/debug/status", "", "Authorization", "Bearer one"), 200)
	expectStatus(t, f.do(http.MethodPost, chats, "{"+hello+"}", "Authorization", "bearer two"), 200)
}

func TestOtherSitesPagesAreKeptOutUnlessAllowed(t *testing.T) {
	const site, allow = "https://app.test", "Access-Control-Allow-Origin"
	body := "{" + hello + "}"
	f := setup(t)
	expectStatus(t, f.do(http.MethodOptions, chats, "", "Origin", site), 403, allow, "")
	expectStatus(t, f.do(http.MethodPost, chats, body, "Origin", site, "Content-Type", "text/plain"), 403, allow, "")
	expectStatus(t, f.do(http.MethodGet, "/v1/models", "", "Origin", site), 200, allow, "")
	expectStatus(t, f.do(http.MethodPost, "http://own.test"+chats, body, "Origin", "http://own.test"), 200)

	f = setup(t, func(cfg *api.Config) { cfg.AllowedOrigins, cfg.APIKeys = []string{site}, []string{"key"} })
	expectStatus(t, f.do(http.MethodOptions, chats, "", "Origin", site, "Access-Control-Request-Headers", "authorization"),
		204, allow, site, "Access-Control-Allow-Headers", "authorization")
	expectStatus(t, f.do(http.MethodPost, chats, body, "Origin", site), 401, allow, site)
	expectStatus(t, f.do(http.MethodPost, chats, body, "Origin", site, "Authorization", "Bearer key"), 200, allow, site, "Vary", "Origin")
	expectStatus(t, f.do(http.MethodOptions, chats, "", "Origin", "https://other.test"), 403, allow, "")
}

func TestLogsHoldNoneOfTheClientsText(t *testing.T) {
	var log bytes.Buffer
	f := setup(t, func(cfg *api.Config) {
		cfg.Log = slog.New(slog.NewJSONHandler(&log, &slog.HandlerOptions{Level: slog.LevelDebug}))
	})
	f.say("secret")
	f.do(http.MethodPost, completions, `{"prompt":"secret"}`)
	f.do(http.MethodPost, chats, `{"messages":"secret"}`)
	f.do(http.MethodGet, "/secret", "")
	if strings.Count(log.String(), "\n") != 3 || strings.Contains(log.String(), "secret") {
		t.Errorf("the log is\n%s", &log)
	}
}

// oneConnection is a listener in memory, so that deadlines run on synctest's clock.
type oneConnection struct {
	conn   chan net.Conn
	closed sync.Once
}

func (l *oneConnection) Accept() (net.Conn, error) {
	if conn, ok := <-l.conn; ok {
		return conn, nil
	}
	return nil, net.ErrClosed
}

func (l *oneConnection) Close() error   { l.closed.Do(func() { close(l.conn) }); return nil }
func (l *oneConnection) Addr() net.Addr { return &net.TCPAddr{} }

// dial serves one connection, and sends on it a request that claims missing more bytes than it has.
func (f *fixture) dial(t *testing.T, body string, missing int) net.Conn {
	client, accepted := net.Pipe()
	listener := &oneConnection{conn: make(chan net.Conn, 1)}
	listener.conn <- accepted
	server := &http.Server{Handler: f.handler}
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(func() {
		client.Close()
		_ = server.Shutdown(context.Background())
	})
	must(fmt.Fprintf(client, "POST %s HTTP/1.1\r\nHost: a\r\nContent-Length: %d\r\n\r\n%s", chats, len(body)+missing, body))
	return client
}

func TestAClientThatLeavesClosesItsStreamAtOnce(t *testing.T) {
	for _, streamed := range []bool{false, true} {
		f := setup(t)
		synctest.Test(t, func(t *testing.T) {
			f.failAfter, f.failure, f.hanging = 1, errHang, make(chan struct{}, 1)
			client := f.dial(t, fmt.Sprintf(`{"n":2,"stream":%t,%s}`, streamed, hello), 0)
			go func() { _, _ = io.Copy(io.Discard, client) }()
			<-f.hanging
			time.Sleep(time.Hour) // no deadline cuts a slow answer short
			select {
			case <-f.last().closed:
				t.Fatal("the stream was closed while its client waited")
			default:
			}
			start := time.Now()
			client.Close()
			if <-f.last().closed; time.Since(start) != 0 {
				t.Errorf("the stream was closed after %v", time.Since(start))
			}
		})
	}
}

func TestAClientThatStopsReadingIsDroppedAtTheDeadline(t *testing.T) {
	f := setup(t)
	synctest.Test(t, func(t *testing.T) {
		start := time.Now()
		f.dial(t, `{"stream":true,`+hello+`}`, 0)
		synctest.Wait()
		if <-f.last().closed; time.Since(start) != 30*time.Second {
			t.Errorf("the stream was closed after %v", time.Since(start))
		}
	})
}

func TestABodyThatNeverEndsGets408(t *testing.T) {
	f := setup(t)
	synctest.Test(t, func(t *testing.T) {
		start := time.Now()
		answer := make([]byte, 1024)
		must(f.dial(t, "{", 9).Read(answer))
		if !bytes.HasPrefix(answer, []byte("HTTP/1.1 408")) || time.Since(start) != time.Minute {
			t.Errorf("after %v: %s", time.Since(start), answer)
		}
	})
}
