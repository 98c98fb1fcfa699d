package observe

import (
	"cmp"
	"context"
	"errors"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/trace"

	"github.com/lockstep/lockstep/coordinator/internal/dispatch"
	"github.com/lockstep/lockstep/internal/report"
)

// startSpan uses the name and the attributes that vLLM gives a request's span.
func (r *Request) startSpan(ctx context.Context) {
	_, r.span = r.tracer.Start(ctx, "llm_request", trace.WithSpanKind(trace.SpanKindServer), trace.WithTimestamp(r.ledger.Arrived()))
	if !r.span.IsRecording() {
		return
	}
	r.ledger.OnDone(r.endSpan)
	asked := r.job.Request
	first := &asked.Sequences[0]
	r.span.SetAttributes(
		attribute.String("gen_ai.request.id", asked.ID),
		attribute.Int("gen_ai.request.n", len(asked.Sequences)),
		attribute.Int("gen_ai.request.max_tokens", first.MaxTokens),
		attribute.Float64("gen_ai.request.temperature", float64(first.Params.Temperature)),
		attribute.Float64("gen_ai.request.top_p", float64(first.Params.TopP)))
}

// endSpan writes the complete ledger to the span, and gives it a child for each stage that the request reached.
func (r *Request) endSpan(l *report.Ledger) {
	at := func(offset report.Micros) trace.SpanEventOption {
		return trace.WithTimestamp(r.ledger.Arrived().Add(offset.Duration()))
	}
	orEnd := func(offset report.Micros) report.Micros { return cmp.Or(offset, l.Took) }
	latency := func(name string, took report.Micros) {
		r.span.SetAttributes(attribute.Float64("gen_ai.latency."+name, took.Duration().Seconds()))
	}
	r.startChild("reading", at(0)).End(at(orEnd(l.Submitted)))
	for _, stage := range []struct {
		span, latency string
		from, to      report.Micros
	}{
		{"queue", "time_in_queue", l.Submitted, l.Started},
		{"prefill", "time_in_model_prefill", l.Started, l.FirstToken},
		{"decode", "time_in_model_decode", l.FirstToken, l.Took},
	} {
		if stage.from > 0 {
			r.startChild(stage.span, at(stage.from)).End(at(orEnd(stage.to)))
			latency(stage.latency, orEnd(stage.to)-stage.from)
		}
	}
	latency("time_to_first_token", orEnd(l.FirstToken))
	latency("time_in_model_inference", l.Took-orEnd(l.Started))
	latency("e2e", l.Took)
	r.span.SetAttributes(
		attribute.Int("gen_ai.usage.prompt_tokens", l.Prompt), attribute.Int("gen_ai.usage.completion_tokens", l.Generated),
		attribute.String("lockstep.cause", l.Cause.String()), attribute.String("lockstep.verdict", l.Verdict))
	for cause, took := range l.Time {
		r.span.SetAttributes(attribute.Int64("lockstep.time."+cause.String()+"_us", int64(took)))
	}
	if errors.Is(r.err, dispatch.ErrAbandoned) {
		r.span.AddEvent(r.err.Error())
	} else if r.err != nil {
		r.span.SetStatus(codes.Error, r.err.Error())
	}
	r.span.End(at(l.Took))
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
