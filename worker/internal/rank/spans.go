package rank

import (
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/trace"

	"github.com/lockstep/lockstep/internal/report"
	"github.com/lockstep/lockstep/internal/telemetry/tracing"
)

// A step has hundreds of phases and there are hundreds of steps a second, so only these get spans of their
// own: the longest compute phase, the longest collective, and any collective that waited this long.
const notableWait = 2 * time.Millisecond

// traceStep makes the rank's spans after the fact, from its recorded segments, once the result has left.
func traceStep(tracer *tracing.Tracer, parent string, step report.RankStep, segments []report.Segment) {
	if parent == "" || !tracer.Enabled() {
		return
	}
	rank := attribute.Int("lockstep.rank", step.Rank)
	ctx, span := tracer.Always.Start(tracing.Parent(parent), "rank", trace.WithTimestamp(step.Start.Time()), trace.WithAttributes(rank,
		attribute.Int64("lockstep.step", int64(step.Step)),
		attribute.Int64("lockstep.compute_us", int64(step.End-step.Start-step.Waited)),
		attribute.Int64("lockstep.waited_us", int64(step.Waited)),
		attribute.Int64("lockstep.sent_bytes", step.SentBytes)))
	longest := map[bool]report.Segment{}
	for _, s := range segments {
		if s.Length() > longest[s.Phase.IsCollective()].Length() {
			longest[s.Phase.IsCollective()] = s
		}
	}
	for _, s := range segments {
		name, notable := "compute", s == longest[false]
		if s.Phase.IsCollective() {
			name, notable = "collective", step.Exchanges > 0 && (s == longest[true] || s.Length().Duration() >= notableWait)
		}
		if notable {
			_, child := tracer.Always.Start(ctx, name, trace.WithTimestamp(s.Start.Time()), trace.WithAttributes(rank,
				attribute.Int("lockstep.layer", s.Layer), attribute.String("lockstep.phase", s.Phase.String())))
			child.End(trace.WithTimestamp(s.End.Time()))
		}
	}
	span.End(trace.WithTimestamp(step.End.Time()))
}
