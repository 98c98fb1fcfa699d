package coordinator

import (
	"fmt"
	"slices"
	"time"

	"go.opentelemetry.io/otel/trace"

	"github.com/lockstep/lockstep/coordinator/internal/sched"
	"github.com/lockstep/lockstep/internal/report"
	"github.com/lockstep/lockstep/internal/wire"
	"github.com/lockstep/lockstep/transport"
)

// flight is a step that was sent and not yet answered.
type flight struct {
	*sched.Step
	record *report.Step
	sentAt time.Time  // by the loop's clock
	span   trace.Span // nil unless one of its requests is traced
}

// depth is how many steps may be in flight: one for each stage, and in a pipeline one more that waits for the first.
func (g *group) depth() int {
	if g.layout.Stages == 1 {
		return 1
	}
	return g.layout.Stages + 1
}

// dispatch broadcasts as many steps as the group can take.
func (l *loop) dispatch(g *group) {
	for g.state == report.Ready && len(g.inFlight) < g.depth() {
		l.draft(g)
		step := g.sched.Plan(l.budget(g))
		l.noteStarts(g, step)
		for _, r := range step.Restores {
			l.restore(g, r)
		}
		if step.IsEmpty() {
			return
		}
		g.lastStep++
		frame := wire.Step{
			Epoch: g.epoch, Number: g.lastStep, Chunks: step.Chunks, Direct: g.direct, Save: l.save(g, step.Saves), Load: step.Loads,
			Ulysses: g.layout.Sequence > 1 && (!l.cfg.ShiftParallel || step.Tokens > l.cfg.ShiftThreshold),
		}
		f := &flight{Step: step, sentAt: l.now, record: &report.Step{
			Group: g.index, Epoch: g.epoch, Number: frame.Number, Sent: report.At(time.Now()),
			Tokens: step.Tokens, Ulysses: frame.Ulysses, Requests: make([]string, len(step.Sequences)),
		}}
		for i, q := range step.Sequences {
			f.record.Requests[i] = l.sequences[q.ID].job.request.ID
		}
		frame.Drill, frame.Traceparent = l.drill.at(g.index, &frame), l.traceStep(f)
		if subject := wire.StepSubject(g.epoch); len(frame.Load) > 0 { // megabytes, which the loop should not spend its time on
			l.bus.steps.send(func(conn *transport.Conn) error { return conn.Publish(subject, wire.Encode(&frame)) })
		} else {
			l.bus.steps.publish(subject, wire.Encode(&frame))
		}
		g.recorder.Sent(f.record)
		g.inFlight = append(g.inFlight, f)
	}
}

// commit takes a result. One from a fenced epoch, or one that comes twice, is dropped; a missing one becomes a stall.
func (l *loop) commit(result *wire.Result) {
	i := slices.IndexFunc(l.groups, func(g *group) bool { return g.epoch == result.Epoch && len(g.inFlight) > 0 })
	if i < 0 || result.Number != l.groups[i].inFlight[0].record.Number {
		return
	}
	g := l.groups[i]
	f := g.inFlight[0]
	outside := func(t wire.Token) bool { return l.model.IsOutsideVocabulary(t.ID) }
	if len(result.Tokens) != f.Rows || slices.ContainsFunc(result.Tokens, outside) {
		l.dropFrame(wire.ResultSubject, fmt.Errorf("damaged frame: step %d is owed %d tokens of the vocabulary, and its result has %d",
			result.Number, f.Rows, len(result.Tokens)))
		return
	}
	now := time.Now()
	g.inFlight = slices.Delete(g.inFlight, 0, 1)
	g.recorder.Done(f.record, report.At(now))
	// In a pipeline a step's turn starts when the one before it is answered.
	took := min(l.now.Sub(f.sentAt), l.now.Sub(g.answeredAt))
	g.answeredAt = l.now
	l.metrics.observeStep(g.index, f.Tokens, now.Sub(f.record.Sent.Time()))
	l.totals.Steps++
	if f.span != nil {
		f.span.End()
	}
	for _, output := range g.sched.Commit(f.Step, result.Tokens) {
		if q := l.sequences[output.Sequence.ID]; q != nil { // unless another of its request has just failed
			l.judged(q, &output)
			if l.emit(q, output.Event, now); g.prefill && l.sequences[q.ID] != nil {
				l.leavePrefill(q)
			}
		}
	}
	l.learnCosts(g, f.Step, result.Guesses, took)
	for _, q := range f.Sequences {
		if q := l.sequences[q.ID]; q != nil && q.Computed() > q.furthest {
			q.furthest, q.strikes, q.interruptions, q.Alone = q.Computed(), 0, 0, false
		}
	}
}

// account files a rank's accounts of the steps that it has finished.
func (l *loop) account(m *member, steps []report.RankStep) {
	g := m.group
	for _, step := range steps {
		step.Rank = m.assigned.Rank
		g.recorder.Account(step.Less(m.clockOffset))
		if g.stragglers.Observe(step) {
			l.log.Warn(fmt.Sprintf("rank %d on host %s is a straggler: it computes %.1f times as long as the others; give it less with --tensor-split",
				step.Rank, m.hello.Host, g.stragglers.Ratio(step.Rank)), "group", g.index)
		}
	}
}
