// Package tracing exports OpenTelemetry spans over OTLP. Spans leave through a bounded queue that
// drops when full, so a dead collector holds nothing up.
package tracing

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"net/url"
	"os"
	"strings"
	"sync/atomic"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracegrpc"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracehttp"
	"go.opentelemetry.io/otel/propagation"
	"go.opentelemetry.io/otel/sdk/resource"
	sdk "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/trace"
	"go.opentelemetry.io/otel/trace/noop"
)

// FlushTimeout is the longest that Close waits for the collector.
const FlushTimeout = time.Second

// Tracer makes spans. One that is not Enabled makes spans that do nothing.
type Tracer struct {
	trace.Tracer
	// Always makes spans whatever the sampler says. It is for the work of requests that were sampled already, which
	// a second draw would mostly drop.
	Always   trace.Tracer
	provider *sdk.TracerProvider
}

// Off is a tracer that is not Enabled.
func Off() *Tracer { return &Tracer{Tracer: noop.Tracer{}, Always: noop.Tracer{}} }

// New exports to endpoint, or else to where the standard OTEL_ variables say, or else nowhere.
func New(service, endpoint string, log *slog.Logger) (*Tracer, error) {
	configured := cmp.Or(endpoint, os.Getenv("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT"), os.Getenv("OTEL_EXPORTER_OTLP_ENDPOINT")) != ""
	if !configured || strings.EqualFold(os.Getenv("OTEL_SDK_DISABLED"), "true") || os.Getenv("OTEL_TRACES_EXPORTER") == "none" {
		return Off(), nil
	}
	exporter, err := newExporter(endpoint)
	if err != nil {
		return nil, err
	}
	identity, err := resource.New(context.Background(),
		resource.WithAttributes(attribute.String("service.name", service)),
		resource.WithHost(), resource.WithProcessPID(), resource.WithFromEnv())
	if err != nil {
		return nil, fmt.Errorf("OTEL_RESOURCE_ATTRIBUTES: %w", err)
	}
	queue := sdk.WithSpanProcessor(sdk.NewBatchSpanProcessor(&quietExporter{SpanExporter: exporter, log: log}))
	provider := sdk.NewTracerProvider(sdk.WithResource(identity), queue)
	// This one shares the queue, so closing the first closes both.
	always := sdk.NewTracerProvider(sdk.WithResource(identity), queue, sdk.WithSampler(sdk.AlwaysSample()))
	return &Tracer{Tracer: provider.Tracer("lockstep"), Always: always.Tracer("lockstep"), provider: provider}, nil
}

// newExporter speaks gRPC unless the variables ask for HTTP, as vLLM does.
func newExporter(endpoint string) (sdk.SpanExporter, error) {
	if endpoint != "" {
		if endpoint = strings.Replace(endpoint, "grpc://", "http://", 1); !strings.Contains(endpoint, "://") {
			endpoint = "http://" + endpoint
		}
		if u, err := url.Parse(endpoint); err != nil || u.Hostname() == "" || u.Scheme != "http" && u.Scheme != "https" {
			return nil, fmt.Errorf("--otlp-traces-endpoint %q: write it as http://HOST:PORT or https://HOST:PORT", endpoint)
		}
	}
	protocol := cmp.Or(os.Getenv("OTEL_EXPORTER_OTLP_TRACES_PROTOCOL"), os.Getenv("OTEL_EXPORTER_OTLP_PROTOCOL"), "grpc")
	switch {
	case protocol == "grpc" && endpoint == "":
		return otlptracegrpc.New(context.Background())
	case protocol == "grpc":
		return otlptracegrpc.New(context.Background(), otlptracegrpc.WithEndpointURL(endpoint))
	case protocol == "http/protobuf" && endpoint == "":
		return otlptracehttp.New(context.Background())
	case protocol == "http/protobuf":
		if strings.Count(strings.TrimSuffix(endpoint, "/"), "/") == 2 { // no path
			endpoint = strings.TrimSuffix(endpoint, "/") + "/v1/traces"
		}
		return otlptracehttp.New(context.Background(), otlptracehttp.WithEndpointURL(endpoint))
	}
	return nil, fmt.Errorf("OTLP protocol %q is not supported: set OTEL_EXPORTER_OTLP_TRACES_PROTOCOL to grpc or http/protobuf", protocol)
}

// quietExporter logs once when exports start to fail, where the SDK would print every failure.
type quietExporter struct {
	sdk.SpanExporter
	log     *slog.Logger
	failing atomic.Bool
}

func (e *quietExporter) ExportSpans(ctx context.Context, spans []sdk.ReadOnlySpan) error {
	err := e.SpanExporter.ExportSpans(ctx, spans)
	if wasFailing := e.failing.Swap(err != nil); err != nil && !wasFailing {
		e.log.Warn("spans are dropped until the collector answers", "error", err)
	}
	return nil
}

// Enabled reports whether spans go anywhere.
func (t *Tracer) Enabled() bool { return t.provider != nil }

// Close sends what is queued, briefly.
func (t *Tracer) Close() {
	if t.Enabled() {
		ctx, cancel := context.WithTimeout(context.Background(), FlushTimeout)
		defer cancel()
		_ = t.provider.Shutdown(ctx) // fails only for a dead collector, which is already logged
	}
}

// Traceparent writes a span's context for a frame. It is empty unless the span is sampled.
func Traceparent(span trace.Span) string {
	if !span.SpanContext().IsSampled() {
		return ""
	}
	carrier := propagation.MapCarrier{}
	propagation.TraceContext{}.Inject(trace.ContextWithSpan(context.Background(), span), carrier)
	return carrier.Get("traceparent")
}

// Parent reads what Traceparent wrote.
func Parent(traceparent string) context.Context {
	return propagation.TraceContext{}.Extract(context.Background(), propagation.MapCarrier{"traceparent": traceparent})
}
