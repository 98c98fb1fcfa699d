package coordinator

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	"go.opentelemetry.io/otel/trace"

	"github.com/lockstep/lockstep/coordinator/internal/drafting"
	"github.com/lockstep/lockstep/coordinator/internal/grammar"
	"github.com/lockstep/lockstep/coordinator/internal/pages"
	"github.com/lockstep/lockstep/coordinator/internal/request"
	"github.com/lockstep/lockstep/coordinator/internal/sched"
)

// intake is the requests that the loop holds.
type intake struct {
	sequences map[uint64]*sequence // unfinished, by id
	lastID    uint64
	queue     []*job      // those of which no sequence has started, oldest first
	parked    []*sequence // those that no group can take now
	handovers []handover
	woken     []*job // those with output since the last delivery

	recoveringAt time.Time     // when recovery last made progress
	drained      chan struct{} // set when the server stops taking requests, and signalled when it has none
}

// job is a request that was admitted.
type job struct {
	request   *request.Request
	sequences []*sequence
	live      int
	out       *stream
	span      trace.Span
	queuedAt  time.Time // by the loop's clock
	timings
}

// timings are in real time, and zero until the thing has happened.
type timings struct{ arrived, started, firstToken, lastToken time.Time }

// sequence is a scheduler's sequence with what the loop knows of it.
type sequence struct {
	*sched.Sequence
	job     *job
	index   int
	group   *group // nil while it is parked
	grammar *grammar.State
	drafts  *drafting.Sequence // nil until it starts, and without speculation
	timings

	furthest      int // tokens ever computed; getting further clears the two below
	strikes       int // failed steps that it was in
	interruptions int
}

// Submit implements request.Engine.
func (l *loop) Submit(ctx context.Context, r *request.Request) (request.Stream, error) {
	if err := l.Admit(); err != nil {
		return nil, err
	}
	j := &job{request: r, live: len(r.Sequences), timings: timings{arrived: time.Now()}}
	j.out = &stream{loop: l, job: j, wake: make(chan struct{}, 1)}
	j.span = l.traceRequest(ctx, j)
	root := pages.Salted(l.rootKey, r.CacheSalt)
	for i := range r.Sequences {
		spec := &r.Sequences[i]
		q := &sequence{Sequence: sched.NewSequence(spec, r.Priority, root), job: j, index: i, timings: j.timings}
		if spec.Grammar != nil {
			q.grammar, q.Mask = new(*spec.Grammar), spec.Grammar.Mask()
		}
		j.sequences = append(j.sequences, q)
	}
	var refusal *request.Unavailable
	if err := l.call(func() { refusal = l.accept(j) }); err != nil {
		return nil, err
	}
	if refusal != nil {
		l.countRefusal(refusal)
		l.endSpan(j, refusal)
		return nil, refusal
	}
	return j.out, nil
}

func (l *loop) accept(j *job) *request.Unavailable {
	if refusal := l.health(); refusal != nil {
		return refusal
	}
	l.totals.Requests++
	j.queuedAt, l.queue = l.now, append(l.queue, j)
	for _, q := range j.sequences {
		l.lastID++
		q.ID, l.sequences[l.lastID] = l.lastID, q
		l.place(q)
	}
	return nil
}

func (l *loop) noteStarts(g *group, step *sched.Step) {
	l.totals.Preemptions += int64(step.Preempted)
	l.metrics.groups[g.index].preemptions.Add(float64(step.Preempted))
	for _, started := range step.Started {
		q := l.sequences[started.ID]
		if q.started = time.Now(); q.job.started.IsZero() {
			q.job.started = q.started
			l.dequeue(q.job)
		}
		l.totals.CachedTokens += int64(q.Cached())
		l.metrics.observeStart(q)
		if l.startDrafts(q); l.cache != nil {
			l.cache.Touch(q.CachedKeys())
		}
	}
}

func (l *loop) dequeue(j *job) {
	if i := slices.Index(l.queue, j); i >= 0 {
		l.queue = slices.Delete(l.queue, i, i+1)
	}
}

// emit hands a step's output to its request.
func (l *loop) emit(q *sequence, event request.Event, now time.Time) {
	j := q.job
	if q.firstToken.IsZero() {
		l.totals.PromptTokens += int64(q.PromptLen())
	}
	l.totals.GeneratedTokens += int64(len(event.Tokens))
	l.metrics.observeOutput(q, len(event.Tokens), now)
	q.noteOutput(now)
	j.noteOutput(now)
	event.Index = q.index
	j.out.put(&event, nil)
	l.woken = append(l.woken, j)
	if event.Finish != "" {
		l.finish(q, event.Finish)
	} else if q.grammar != nil {
		l.constrain(q, event)
	}
}

func (t *timings) noteOutput(now time.Time) {
	if t.lastToken = now; t.firstToken.IsZero() {
		t.firstToken = now
	}
}

// constrain moves a sequence's grammar on. A mask that takes long is computed off the loop, and holds up that sequence alone.
func (l *loop) constrain(q *sequence, event request.Event) {
	for _, token := range event.Tokens {
		next, allowed := q.grammar.Next(token.ID)
		if !allowed {
			l.fail(q.job, &request.Unavailable{Err: fmt.Errorf("the model drew token %d, which the grammar forbids: its logits are not numbers, or every allowed token is banned", token.ID)})
			return
		}
		*q.grammar = next
	}
	var forced []int32
	if q.drafts != nil {
		forced = q.grammar.ForcedTokens()
		q.drafts.Forced(forced)
	}
	mask, known := q.grammar.QuickMask()
	if q.Mask, q.Held = mask, !known; q.Held {
		state := *q.grammar
		l.helpers.Go(func() {
			mask := state.Mask()
			for _, token := range forced { // so that the next step can check them
				state, _ = state.Next(token)
				state.Mask()
			}
			l.post(func() { q.Mask, q.Held = mask, false })
		})
	}
}

// deliver wakes the readers. It comes after the next step has been sent, so that the workers start first.
func (l *loop) deliver() {
	for _, j := range l.woken {
		select {
		case j.out.wake <- struct{}{}:
		default:
		}
	}
	clear(l.woken)
	l.woken = l.woken[:0]
}

// aborted is the finish of a sequence whose client left, or that failed.
const aborted request.Finish = "abort"

func (l *loop) cancel(q *sequence, reason request.Finish) {
	if l.sequences[q.ID] == nil {
		return
	}
	if q.group != nil {
		q.group.sched.Cancel(q.Sequence)
	} else {
		l.parked = slices.DeleteFunc(l.parked, func(other *sequence) bool { return other == q })
	}
	l.finish(q, reason)
}

func (l *loop) finish(q *sequence, reason request.Finish) {
	delete(l.sequences, q.ID)
	l.finishDrafts(q)
	l.metrics.observeFinish(q, reason)
	if q.job.live--; q.job.live == 0 && reason != aborted {
		l.conclude(q.job, io.EOF)
	}
}

// fail ends a request that has not ended.
func (l *loop) fail(j *job, err error) {
	if j.live == 0 {
		return
	}
	for _, q := range j.sequences {
		l.cancel(q, aborted)
	}
	l.conclude(j, err)
}

func (l *loop) conclude(j *job, err error) {
	if j.started.IsZero() {
		l.dequeue(j)
	}
	j.out.put(nil, err)
	l.woken = append(l.woken, j)
	if errors.Is(err, io.EOF) {
		err = nil
	}
	l.endSpan(j, err)
}

func (l *loop) failAll(err error) {
	for _, q := range l.sequences {
		l.fail(q.job, err)
	}
	l.deliver()
}
