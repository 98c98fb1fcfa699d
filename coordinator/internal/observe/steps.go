package observe

import (
	"cmp"
	"context"
	"slices"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/trace"

	"github.com/lockstep/lockstep/coordinator/internal/dispatch"
	"github.com/lockstep/lockstep/coordinator/internal/ledger"
	"github.com/lockstep/lockstep/coordinator/internal/stall"
	"github.com/lockstep/lockstep/internal/arch"
	"github.com/lockstep/lockstep/internal/fault"
	"github.com/lockstep/lockstep/internal/report"
	"github.com/lockstep/lockstep/internal/telemetry/tracing"
)

// A stall's report has this many of its group's steps.
const reportSteps = 32

// stepLog follows every step, for the flight recorders, the ledgers and traces.
type stepLog struct {
	tracer *tracing.Tracer
	keeper *ledger.Timekeeper
	groups []groupSteps
	// chunks is reused for each step.
	chunks []ledger.Chunk
}

type groupSteps struct {
	recorder stall.Recorder
	// inFlight is oldest first.
	inFlight []openStep
}

type openStep struct {
	record *report.Step
	// span is nil unless one of the step's requests is traced.
	span trace.Span
}

func (l *stepLog) sent(e dispatch.SendStep, requests map[*dispatch.Job]*Request) {
	step := openStep{record: &report.Step{
		Group: e.Group, Epoch: e.Frame.Epoch, Number: e.Frame.Number, Sent: report.At(time.Now()),
		Tokens: e.Plan.Tokens, Ulysses: e.Frame.Ulysses, Requests: make([]string, len(e.Jobs)),
	}}
	var traced []trace.Span
	for i, j := range e.Jobs {
		step.record.Requests[i] = j.Request.ID
		r := requests[j]
		l.chunks = append(l.chunks, ledger.Chunk{Stay: r.stay, Tokens: len(e.Plan.Chunks[i].Tokens)})
		if l.tracer.Enabled() && r.span.IsRecording() {
			traced = append(traced, r.span)
		}
	}
	l.keeper.StepSent(e.Group, l.chunks, len(e.Plan.Loads)*arch.PageTokens)
	l.chunks = slices.Delete(l.chunks, 0, len(l.chunks))
	if traced != nil {
		step.span = l.startSpan(step.record, traced)
		e.Frame.Traceparent = tracing.Traceparent(step.span)
	}
	g := &l.groups[e.Group]
	g.recorder.Sent(step.record)
	g.inFlight = append(g.inFlight, step)
}

// startSpan makes a step a trace of its own, because it serves many requests, and links it with each in both directions.
func (l *stepLog) startSpan(step *report.Step, requests []trace.Span) trace.Span {
	var links []trace.Link
	for _, request := range requests {
		links = append(links, trace.Link{SpanContext: request.SpanContext()})
	}
	_, span := l.tracer.Always.Start(context.Background(), "step", trace.WithLinks(links...), trace.WithAttributes(
		attribute.Int("lockstep.group", step.Group), attribute.Int64("lockstep.epoch", int64(step.Epoch)),
		attribute.Int64("lockstep.step", int64(step.Number)), attribute.Int("lockstep.tokens", step.Tokens),
		attribute.Int("lockstep.sequences", len(step.Requests)), attribute.Bool("lockstep.ulysses", step.Ulysses)))
	for _, request := range requests {
		request.AddLink(trace.Link{SpanContext: span.SpanContext()})
	}
	return span
}

// done ends a group's oldest step.
func (l *stepLog) done(group int, now time.Time) *report.Step {
	g := &l.groups[group]
	step := g.inFlight[0]
	g.inFlight = slices.Delete(g.inFlight, 0, 1)
	step.record.Paused, step.record.Holdup = l.keeper.StepDone(group)
	g.recorder.Done(step.record, report.At(now))
	if step.span != nil {
		step.span.End()
	}
	return step.record
}

// abandon ends the steps that will not be answered.
func (l *stepLog) abandon(group int, cause *fault.Error) {
	var culprit *report.Holdup
	if cause != nil && cause.Rank != fault.NoRank {
		culprit = &report.Holdup{Group: group, Rank: cause.Rank, Host: cause.Host, PID: cause.PID}
	}
	l.keeper.GroupFenced(group, culprit)
	for _, step := range l.groups[group].inFlight {
		if step.span == nil {
			continue
		}
		if cause != nil {
			step.span.SetStatus(codes.Error, cause.Error())
		}
		step.span.End()
	}
	l.groups[group].inFlight = nil
}

// addTo marks a group's steps in flight as stalled, and copies its last steps into the report.
func (l *stepLog) addTo(s *report.Stall) {
	g := &l.groups[s.Group]
	s.Requests = []string{}
	for _, step := range g.inFlight {
		step.record.Stalled = true
		s.Requests = append(s.Requests, step.record.Requests...)
	}
	slices.Sort(s.Requests)
	s.Requests = slices.Compact(s.Requests)
	s.Steps = g.recorder.Last(reportSteps, func(*report.Step) bool { return true })
}

func (l *stepLog) find(query stepQuery) report.Steps {
	found := report.Steps{Now: report.At(time.Now()), Steps: []report.Step{}}
	matches := func(step *report.Step) bool {
		return (query.step == 0 || step.Number == uint64(query.step)) && (query.request == "" || step.Serves(query.request))
	}
	for i := range l.groups {
		recorder := &l.groups[i].recorder
		if query.slowest > 0 {
			found.Steps = append(found.Steps, recorder.Slowest(query.slowest)...)
		} else {
			found.Steps = append(found.Steps, recorder.Last(query.last, matches)...)
		}
	}
	if query.brief {
		for i := range found.Steps {
			found.Steps[i].Requests = nil
		}
	}
	slices.SortStableFunc(found.Steps, func(a, b report.Step) int { return cmp.Compare(a.Sent, b.Sent) })
	return found
}
