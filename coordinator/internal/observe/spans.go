package observe

import (
	"context"
	"errors"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/trace"

	"github.com/lockstep/lockstep/coordinator/internal/dispatch"
	"github.com/lockstep/lockstep/internal/report"
)

// startSpan uses the name and the attributes that vLLM gives a request's span.
func (r *Request) startSpan(ctx context.Context) {
	_, r.span = r.tracer.Start(ctx, "llm_request", trace.WithSpanKind(trace.SpanKindServer), trace.WithTimestamp(r.arrived))
	if !r.span.IsRecording() {
		return
	}
	asked := r.job.Request
	first := &asked.Sequences[0]
	r.span.SetAttributes(
		attribute.String("gen_ai.request.id", asked.ID),
		attribute.Int("gen_ai.request.n", len(asked.Sequences)),
		attribute.Int("gen_ai.request.max_tokens", first.MaxTokens),
		attribute.Float64("gen_ai.request.temperature", float64(first.Params.Temperature)),
		attribute.Float64("gen_ai.request.top_p", float64(first.Params.TopP)))
}

// endSpan also gives the span a child for each stage that the request reached.
func (r *Request) endSpan(err error, now time.Time) {
	if !r.span.IsRecording() {
		return
	}
	marks := []time.Time{r.arrived, r.started, r.firstToken, now}
	for i, stage := range []struct{ span, latency string }{
		{"queue", "time_in_queue"}, {"prefill", "time_in_model_prefill"}, {"decode", "time_in_model_decode"},
	} {
		if marks[i].IsZero() {
			break
		}
		end := marks[i+1]
		if end.IsZero() {
			end = now
		}
		r.startChild(stage.span, trace.WithTimestamp(marks[i])).End(trace.WithTimestamp(end))
		r.span.SetAttributes(attribute.Float64("gen_ai.latency."+stage.latency, end.Sub(marks[i]).Seconds()))
	}
	prompt := 0
	for _, q := range r.job.Request.Sequences {
		if q.Params.Choice == 0 {
			prompt += len(q.Prompt)
		}
	}
	orNow := func(t time.Time) time.Time {
		if t.IsZero() {
			return now
		}
		return t
	}
	r.span.SetAttributes(
		attribute.Int("gen_ai.usage.prompt_tokens", prompt),
		attribute.Int("gen_ai.usage.completion_tokens", r.generated),
		attribute.Float64("gen_ai.latency.time_to_first_token", orNow(r.firstToken).Sub(r.arrived).Seconds()),
		attribute.Float64("gen_ai.latency.time_in_model_inference", now.Sub(orNow(r.started)).Seconds()),
		attribute.Float64("gen_ai.latency.e2e", now.Sub(r.arrived).Seconds()))
	if errors.Is(err, dispatch.ErrAbandoned) {
		r.span.AddEvent(err.Error())
	} else if err != nil {
		r.span.SetStatus(codes.Error, err.Error())
	}
	r.span.End(trace.WithTimestamp(now))
}

// traceStall puts a span for the stalled rank into the request's trace. The rank itself may never send one.
func (r *Request) traceStall(s *report.Stall) {
	if !r.span.IsRecording() {
		return
	}
	since := s.Time
	for _, step := range s.Steps {
		if step.Stalled && step.Epoch == s.Epoch && step.Sent.Time().Before(since) {
			since = step.Sent.Time()
		}
	}
	span := r.startChild("stalled rank", trace.WithTimestamp(since), trace.WithAttributes(
		attribute.Int("lockstep.rank", s.Rank), attribute.String("lockstep.host", s.Host), attribute.Int("lockstep.pid", s.PID),
		attribute.Int64("lockstep.step", int64(s.Step)), attribute.Int("lockstep.layer", s.Layer),
		attribute.String("lockstep.phase", s.Phase.String()), attribute.String("lockstep.cause", string(s.Cause)),
		attribute.String("lockstep.report", s.ID)))
	span.SetStatus(codes.Error, s.Verdict)
	span.End(trace.WithTimestamp(s.Time))
}

func (r *Request) startChild(name string, options ...trace.SpanStartOption) trace.Span {
	_, child := r.tracer.Start(trace.ContextWithSpan(context.Background(), r.span), name, options...)
	return child
}
