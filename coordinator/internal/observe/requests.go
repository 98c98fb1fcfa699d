package observe

import (
	"context"
	"net/http"
	"time"

	"go.opentelemetry.io/otel/trace"

	"github.com/lockstep/lockstep/coordinator/internal/api/httpx"
	"github.com/lockstep/lockstep/coordinator/internal/dispatch"
	"github.com/lockstep/lockstep/coordinator/internal/ledger"
	"github.com/lockstep/lockstep/internal/report"
	"github.com/lockstep/lockstep/internal/telemetry/tracing"
)

// Request is the record of one request, for as long as the engine has it.
type Request struct {
	job          *dispatch.Job
	arrived      time.Time
	promptTokens int
	sequences    []timings

	ledger *ledger.Ledger
	stay   *ledger.Stay
	// ownsLedger is set if the request came without one.
	ownsLedger bool

	tracer *tracing.Tracer
	span   trace.Span
	// err is why it ended.
	err error
}

// timings are zero until the thing has happened.
type timings struct{ arrived, started, firstToken, lastToken time.Time }

func (t *timings) noteOutput(now time.Time) {
	t.lastToken = now
	if t.firstToken.IsZero() {
		t.firstToken = now
	}
}

// Arrive starts a request's record, with the ledger in ctx and a span under the one in ctx. It is for any goroutine.
func (o *Observer) Arrive(ctx context.Context, j *dispatch.Job, arrived time.Time) *Request {
	r := &Request{job: j, arrived: arrived, sequences: make([]timings, len(j.Request.Sequences)), ledger: ledger.From(ctx), tracer: o.settings.Tracer}
	if r.ledger == nil {
		r.ledger = o.ledgers.Open(ctx, "")
		r.ledger.Name(j.Request.ID)
		r.ownsLedger = true
	}
	for i := range j.Request.Sequences {
		if q := &j.Request.Sequences[i]; q.Params.Choice == 0 {
			r.promptTokens += len(q.Prompt)
		}
	}
	r.startSpan(ctx)
	return r
}

// Follow must be given a request's record before the request is submitted.
func (o *Observer) Follow(r *Request) {
	o.requests[r.job] = r
	if r.job.Request.IsResumed {
		r.ledger.ForgetPrompt()
	}
	r.stay = o.keeper.Follow(r.ledger, r.job.Request.ID, r.job, r.promptTokens)
}

func (r *Request) end(keeper *ledger.Timekeeper, err error) {
	r.err = err
	keeper.End(r.stay)
	switch {
	case !r.ownsLedger:
	case err == nil:
		r.ledger.Close(http.StatusOK)
	default:
		r.ledger.Close(httpx.ErrorOf(err).Status)
	}
}

func promptTokens(c dispatch.Choice) int { return len(c.Job.Request.Sequences[c.Index].Prompt) }

func (o *Observer) started(e dispatch.Started, now time.Time) {
	r := o.requests[e.Job]
	r.sequences[e.Index] = timings{arrived: r.arrived, started: now}
	o.keeper.Started(r.stay)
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
	added := report.Tokens{Generated: len(e.Event.Tokens), Drafted: e.Drafted, Accepted: e.Accepted}
	if t.firstToken.IsZero() && e.Job.Request.Sequences[e.Index].Params.Choice == 0 {
		added.Cached = e.Event.CachedTokens
	}
	r.stay.Output(added)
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
	t.noteOutput(now)
}

func (o *Observer) finished(e dispatch.Finished) {
	g := &o.metrics.groups[e.Group]
	g.finished.WithLabelValues(string(e.Reason)).Inc()
	if e.Reason != dispatch.Aborted {
		g.observeEnd(o.requests[e.Job].sequences[e.Index], promptTokens(e.Choice), e.Generated)
	}
}
