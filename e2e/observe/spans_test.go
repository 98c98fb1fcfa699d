package observe

import (
	"context"
	"encoding/hex"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	collection "go.opentelemetry.io/proto/otlp/collector/trace/v1"
	otlp "go.opentelemetry.io/proto/otlp/trace/v1"
	"google.golang.org/grpc"
	"google.golang.org/protobuf/proto"

	"github.com/lockstep/lockstep/e2e/internal/rig"
	"github.com/lockstep/lockstep/internal/report"
)

const (
	callersTrace = "4bf92f3577b34da6a3ce929d0e0e4736"
	callersSpan  = "00f067aa0ba902b7"
	exportOften  = "OTEL_BSP_SCHEDULE_DELAY=20 "
)

// collector receives OTLP over gRPC and over HTTP.
type collector struct {
	collection.UnimplementedTraceServiceServer
	mu    sync.Mutex
	spans []*otlp.Span
}

func (c *collector) Export(_ context.Context, r *collection.ExportTraceServiceRequest) (*collection.ExportTraceServiceResponse, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, resource := range r.ResourceSpans {
		for _, scope := range resource.ScopeSpans {
			c.spans = append(c.spans, scope.Spans...)
		}
	}
	return &collection.ExportTraceServiceResponse{}, nil
}

func (c *collector) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	var request collection.ExportTraceServiceRequest
	if body, err := io.ReadAll(r.Body); err != nil || r.URL.Path != "/v1/traces" || proto.Unmarshal(body, &request) != nil {
		w.WriteHeader(http.StatusBadRequest)
		return
	}
	_, _ = c.Export(r.Context(), &request)
}

func listen(t *testing.T) net.Listener {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	check(t, err)
	t.Cleanup(func() { listener.Close() })
	return listener
}

func (c *collector) serveGRPC(t *testing.T) (flags string) {
	server, listener := grpc.NewServer(), listen(t)
	collection.RegisterTraceServiceServer(server, c)
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(server.Stop)
	return "--otlp-traces-endpoint grpc://" + listener.Addr().String()
}

func (c *collector) serveHTTP(t *testing.T) (environment string) {
	server := httptest.NewServer(c)
	t.Cleanup(server.Close)
	return "OTEL_EXPORTER_OTLP_PROTOCOL=http/protobuf OTEL_EXPORTER_OTLP_ENDPOINT=" + server.URL
}

// await waits for a span with this name, parent and attributes, each written as KEY=VALUE. An empty parent is any.
func (c *collector) await(t *testing.T, name string, parent []byte, attributes ...string) (found *otlp.Span) {
	t.Helper()
	rig.Eventually(t, rig.Patience, "a span "+name+" with "+strings.Join(attributes, " "), func() bool {
		c.mu.Lock()
		defer c.mu.Unlock()
		for _, found = range c.spans {
			if found.Name == name && (parent == nil || slices.Equal(found.ParentSpanId, parent)) && hasAll(found, attributes) {
				return true
			}
		}
		return false
	})
	return found
}

func hasAll(span *otlp.Span, attributes []string) bool {
	has := map[string]bool{}
	for _, a := range span.Attributes {
		has[a.Key+"="+a.Value.GetStringValue()], has[a.Key+"="+strconv.FormatInt(a.Value.GetIntValue(), 10)] = true, true
	}
	return !slices.ContainsFunc(attributes, func(attribute string) bool { return !has[attribute] })
}

func linksTo(from, to *otlp.Span) bool {
	return slices.ContainsFunc(from.Links, func(link *otlp.Span_Link) bool { return slices.Equal(link.SpanId, to.SpanId) })
}

func TestTheStalledRankIsInTheRequestsTrace(t *testing.T) {
	for name, serve := range map[string]func(*collector, *testing.T) string{"gRPC": (*collector).serveGRPC, "HTTP": (*collector).serveHTTP} {
		t.Run(name, func(t *testing.T) {
			var c collector
			s := rig.Serve(t, tiny(t), exportOften+serve(&c, t)+" "+drill)
			check(t, s.Stream(t.Context(), pastTheDrill, nil, "traceparent", "00-"+callersTrace+"-"+callersSpan+"-01", "X-Request-Id", "traced").Err)

			caller, _ := hex.DecodeString(callersSpan)
			request := c.await(t, "llm_request", caller, "gen_ai.request.id=traced", "gen_ai.usage.prompt_tokens=8", "gen_ai.usage.completion_tokens=40")
			for _, stage := range []string{"reading", "queue", "prefill", "decode"} {
				c.await(t, stage, request.SpanId)
			}
			l := s.Ledgers("id=traced")[0]
			c.await(t, "llm_request", caller, "lockstep.cause=rank", "lockstep.verdict="+l.Verdict, fmt.Sprintf("lockstep.time.rank_us=%d", l.Time[report.SlowRank]))
			stalled := c.await(t, "stalled rank", request.SpanId,
				"lockstep.rank=1", "lockstep.step=20", "lockstep.layer=2", "lockstep.phase=mlp-allreduce", "lockstep.cause=stuck_in_compute")
			if got := hex.EncodeToString(stalled.TraceId); got != callersTrace {
				t.Errorf("the stalled rank is in the trace %s, want the caller's", got)
			}
			if length := time.Duration(stalled.EndTimeUnixNano - stalled.StartTimeUnixNano); length < time.Second ||
				stalled.Status.Code != otlp.Status_STATUS_CODE_ERROR || !strings.Contains(stalled.Status.Message, verdict) {
				t.Errorf("the stalled rank's span lasts %v, with the status %v", length, stalled.Status)
			}
			if failed := c.await(t, "step", nil, "lockstep.step=20"); failed.Status.Code != otlp.Status_STATUS_CODE_ERROR {
				t.Errorf("the stalled step has the status %v", failed.Status)
			}

			step := c.await(t, "step", nil, "lockstep.step=5")
			if !linksTo(step, request) || !linksTo(request, step) {
				t.Error("the step and the request are not linked both ways")
			}
			for _, rank := range []string{"lockstep.rank=0", "lockstep.rank=1"} {
				span := c.await(t, "rank", step.SpanId, rank)
				c.await(t, "compute", span.SpanId, rank)
				c.await(t, "collective", span.SpanId, rank)
			}
		})
	}
}

func TestARequestThatItsCallerDoesNotSampleLeavesNoSpan(t *testing.T) {
	var c collector
	s := rig.Serve(t, tiny(t), exportOften+c.serveGRPC(t))
	check(t, s.Stream(t.Context(), pastTheDrill, nil, "traceparent", "00-"+callersTrace+"-"+callersSpan+"-00").Err)
	check(t, s.Stream(t.Context(), pastTheDrill.With(rig.Request{"max_tokens": 1}), nil, "traceparent", "damaged", "X-Request-Id", "second").Err)
	request := c.await(t, "llm_request", nil, "gen_ai.request.id=second")
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, span := range c.spans {
		if span.StartTimeUnixNano < request.StartTimeUnixNano {
			t.Errorf("a span %q is from before the sampled request", span.Name)
		}
	}
}

// Spans are exported once a minute here, so they arrive only if each process sends them as it stops.
func TestASampledRequestHasItsStepsThoughTheServerStopsAtOnce(t *testing.T) {
	var c collector
	s := rig.Serve(t, tiny(t), "OTEL_BSP_SCHEDULE_DELAY=60000 OTEL_TRACES_SAMPLER=parentbased_traceidratio OTEL_TRACES_SAMPLER_ARG=0.01 "+
		c.serveGRPC(t)+" -tp 2 "+rig.NoSpeculation)
	check(t, s.Stream(t.Context(), generating(1, 8, 5), nil, "traceparent", "00-"+callersTrace+"-"+callersSpan+"-01").Err)
	s.Stop()
	counts := map[string]int{}
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, span := range c.spans {
		counts[span.Name]++
	}
	if counts["llm_request"] != 1 || counts["step"] != 5 || counts["rank"] != 10 {
		t.Errorf("one request of five steps on two ranks left the spans %v", counts)
	}
}

// A collector that takes connections and never answers holds each export for its whole timeout, here far longer
// than the test's patience. With a queue of 8 spans, any wait for it would stop the streams.
func TestADeadCollectorHoldsNothingUp(t *testing.T) {
	model, closed := tiny(t), listen(t)
	closed.Close()
	long := pastTheDrill.With(rig.Request{"max_tokens": 200})
	want := rig.Serve(t, model, rig.Reference).InTurn(long)
	for name, address := range map[string]net.Addr{"silent": listen(t).Addr(), "closed": closed.Addr()} {
		t.Run(name, func(t *testing.T) {
			t.Parallel() // Most of the time goes to the wait for the collector when the server stops.
			s := rig.Serve(t, model, exportOften+"OTEL_BSP_MAX_QUEUE_SIZE=8 OTEL_BSP_EXPORT_TIMEOUT=900000 OTEL_EXPORTER_OTLP_TIMEOUT=900000 "+
				"-tp 2 --otlp-traces-endpoint "+address.String())
			rig.Same(t, s.InTurn(long), want)
			s.NoStall()
			s.Stop()
		})
	}
}
