package observe

import (
	"context"
	"time"

	"go.opentelemetry.io/otel/trace"

	"github.com/lockstep/lockstep/coordinator/internal/dispatch"
	"github.com/lockstep/lockstep/internal/telemetry/tracing"
)

// Request is the record of one request, from its arrival to its end.
type Request struct {
	job    *dispatch.Job
	tracer *tracing.Tracer
	span   trace.Span
	timings
	sequences []timings
	generated int
}

// timings are zero until the thing has happened.
type timings struct{ arrived, started, firstToken, lastToken time.Time }

func (t *timings) noteOutput(now time.Time) {
	t.lastToken = now
	if t.firstToken.IsZero() {
		t.firstToken = now
	}
}

// Arrive starts a request's record, and its span under the one in ctx. It is for any goroutine.
func (o *Observer) Arrive(ctx context.Context, j *dispatch.Job, arrived time.Time) *Request {
	r := &Request{job: j, tracer: o.settings.Tracer, timings: timings{arrived: arrived}, sequences: make([]timings, len(j.Request.Sequences))}
	r.startSpan(ctx)
	return r
}

// Follow must be given a request's record before the request is submitted.
func (o *Observer) Follow(r *Request) { o.requests[r.job] = r }

func promptTokens(c dispatch.Choice) int { return len(c.Job.Request.Sequences[c.Index].Prompt) }

func (o *Observer) started(e dispatch.Started, now time.Time) {
	r := o.requests[e.Job]
	r.sequences[e.Index] = timings{arrived: r.arrived, started: now}
	if r.started.IsZero() {
		r.started = now
	}
	o.totals.CachedTokens += int64(e.CachedTokens)
	g := &o.metrics.groups[e.Group]
	g.queued.Observe(now.Sub(r.arrived).Seconds())
	g.cacheQueries.Add(float64(promptTokens(e.Choice)))
	g.cacheHits.Add(float64(e.CachedTokens))
}

func (o *Observer) output(e dispatch.Output, now time.Time) {
	r := o.requests[e.Job]
	t := &r.sequences[e.Index]
	g := &o.metrics.groups[e.Group]
	if t.firstToken.IsZero() {
		o.totals.PromptTokens += int64(promptTokens(e.Choice))
		g.promptTokens.Add(float64(promptTokens(e.Choice)))
		g.firstToken.Observe(now.Sub(t.arrived).Seconds())
		g.prefill.Observe(now.Sub(t.started).Seconds())
	} else {
		g.interToken.Observe(now.Sub(t.lastToken).Seconds())
	}
	if e.Drafted > 0 {
		g.observeDraft(e.Drafter, e.Drafted, e.Accepted)
	}
	g.generatedTokens.Add(float64(len(e.Event.Tokens)))
	o.totals.GeneratedTokens += int64(len(e.Event.Tokens))
	r.generated += len(e.Event.Tokens)
	t.noteOutput(now)
	r.noteOutput(now)
}

func (o *Observer) finished(e dispatch.Finished) {
	g := &o.metrics.groups[e.Group]
	g.finished.WithLabelValues(string(e.Reason)).Inc()
	if e.Reason != dispatch.Aborted {
		g.observeEnd(o.requests[e.Job].sequences[e.Index], promptTokens(e.Choice), e.Generated)
	}
}
