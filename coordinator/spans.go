package coordinator

import (
	"context"
	"errors"
	"io"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/trace"

	"github.com/lockstep/lockstep/internal/fault"
	"github.com/lockstep/lockstep/internal/report"
	"github.com/lockstep/lockstep/internal/telemetry/tracing"
)

// traceRequest starts a request's span, with the name and attributes that vLLM gives it.
func (l *loop) traceRequest(ctx context.Context, j *job) trace.Span {
	_, span := l.tracer.Start(ctx, "llm_request", trace.WithSpanKind(trace.SpanKindServer), trace.WithTimestamp(j.arrived))
	if first := &j.request.Sequences[0]; span.IsRecording() {
		span.SetAttributes(
			attribute.String("gen_ai.request.id", j.request.ID),
			attribute.Int("gen_ai.request.n", len(j.request.Sequences)),
			attribute.Int("gen_ai.request.max_tokens", first.MaxTokens),
			attribute.Float64("gen_ai.request.temperature", float64(first.Params.Temperature)),
			attribute.Float64("gen_ai.request.top_p", float64(first.Params.TopP)))
	}
	return span
}

// endSpan ends a request's span, and gives it a child for each stage that the request reached.
func (l *loop) endSpan(j *job, err error) {
	if !j.span.IsRecording() {
		return
	}
	now := time.Now()
	marks := []time.Time{j.arrived, j.started, j.firstToken, now}
	for i, stage := range []struct{ span, latency string }{
		{"queue", "time_in_queue"}, {"prefill", "time_in_model_prefill"}, {"decode", "time_in_model_decode"},
	} {
		if marks[i+1].IsZero() {
			marks[i+1] = now
		}
		if marks[i].Before(now) {
			_, child := l.tracer.Start(under(j.span), stage.span, trace.WithTimestamp(marks[i]))
			child.End(trace.WithTimestamp(marks[i+1]))
			j.span.SetAttributes(attribute.Float64("gen_ai.latency."+stage.latency, marks[i+1].Sub(marks[i]).Seconds()))
		}
	}
	prompt, completion := 0, 0
	for i, q := range j.sequences {
		if completion += q.Generated(); j.request.Sequences[i].Params.Choice == 0 {
			prompt += q.PromptLen()
		}
	}
	j.span.SetAttributes(
		attribute.Int("gen_ai.usage.prompt_tokens", prompt), attribute.Int("gen_ai.usage.completion_tokens", completion),
		attribute.Float64("gen_ai.latency.time_to_first_token", marks[2].Sub(j.arrived).Seconds()),
		attribute.Float64("gen_ai.latency.time_in_model_inference", now.Sub(marks[1]).Seconds()),
		attribute.Float64("gen_ai.latency.e2e", now.Sub(j.arrived).Seconds()))
	if errors.Is(err, io.ErrClosedPipe) {
		j.span.AddEvent("the client left")
	} else if err != nil {
		j.span.SetStatus(codes.Error, err.Error())
	}
	j.span.End(trace.WithTimestamp(now))
}

// traceStep starts a step's span if one of its requests is traced, and returns its context for the frame.
// A step serves many requests, so it is a trace of its own, linked with each in both directions.
func (l *loop) traceStep(f *flight) (traceparent string) {
	if !l.tracer.Enabled() {
		return ""
	}
	var traced []trace.Span
	var links []trace.Link
	for _, q := range f.Sequences {
		if span := l.sequences[q.ID].job.span; span.IsRecording() {
			traced, links = append(traced, span), append(links, trace.Link{SpanContext: span.SpanContext()})
		}
	}
	if traced == nil {
		return ""
	}
	_, f.span = l.tracer.Start(context.Background(), "step", trace.WithLinks(links...), trace.WithAttributes(
		attribute.Int("lockstep.group", f.record.Group), attribute.Int64("lockstep.epoch", int64(f.record.Epoch)),
		attribute.Int64("lockstep.step", int64(f.record.Number)), attribute.Int("lockstep.tokens", f.Tokens),
		attribute.Int("lockstep.sequences", len(f.Sequences)), attribute.Bool("lockstep.ulysses", f.record.Ulysses)))
	for _, span := range traced {
		span.AddLink(trace.Link{SpanContext: f.span.SpanContext()})
	}
	return tracing.Traceparent(f.span)
}

// abandon ends the span of a step that will not be answered.
func (f *flight) abandon(cause *fault.Error) {
	if f.span == nil {
		return
	}
	if cause != nil {
		f.span.SetStatus(codes.Error, cause.Error())
	}
	f.span.End()
}

// traceStall puts a span for the stalled rank into the trace of every request that it held up. The rank itself may never send one.
func (l *loop) traceStall(s *report.Stall, affected []*sequence) {
	since := s.Time
	for _, step := range s.Steps {
		if step.Stalled && step.Epoch == s.Epoch && step.Sent.Time().Before(since) {
			since = step.Sent.Time()
		}
	}
	seen := map[*job]bool{}
	for _, q := range affected {
		if seen[q.job] || !q.job.span.IsRecording() {
			continue
		}
		seen[q.job] = true
		_, span := l.tracer.Start(under(q.job.span), "stalled rank", trace.WithTimestamp(since), trace.WithAttributes(
			attribute.Int("lockstep.rank", s.Rank), attribute.String("lockstep.host", s.Host), attribute.Int("lockstep.pid", s.PID),
			attribute.Int64("lockstep.step", int64(s.Step)), attribute.Int("lockstep.layer", s.Layer),
			attribute.String("lockstep.phase", s.Phase.String()), attribute.String("lockstep.cause", string(s.Cause)),
			attribute.String("lockstep.report", s.ID)))
		span.SetStatus(codes.Error, s.Verdict)
		span.End(trace.WithTimestamp(s.Time))
	}
}

func under(span trace.Span) context.Context { return trace.ContextWithSpan(context.Background(), span) }
