package dispatch

import (
	"fmt"
	"slices"

	"github.com/lockstep/lockstep/coordinator/internal/grammar"
	"github.com/lockstep/lockstep/coordinator/internal/request"
	"github.com/lockstep/lockstep/coordinator/internal/sched"
)

// One turn fails about this many sequences for having waited too long, and leaves the rest to the next.
const expiriesPerTurn = 4096

func (d *Dispatcher) submit(j *Job) {
	if reason := d.admission.refusal(); reason != nil && (!reason.Overloaded || !j.Request.IsResumed) {
		d.out.emit(Refused{j, reason})
		return
	}
	d.jobs[j.ID] = j
	d.admission.enqueue(j, d.now)
	d.out.emit(Admitted{j})
	for _, q := range j.sequences {
		d.placer.park(q)
	}
}

// start notes that a sequence has left the queue.
func (d *Dispatcher) start(q *sequence) {
	q.hasStarted = true
	d.admission.dequeue(q.job)
	d.drafter.start(q)
	d.out.emit(Started{q.choice(), q.Cached(), q.CachedKeys()})
}

// deliver passes on what a step added to a sequence, and prepares the sequence for the next.
func (d *Dispatcher) deliver(q *sequence, added *sched.Output) {
	var tokens []int32
	if q.drafts != nil || q.grammar != nil {
		tokens = make([]int32, len(added.Tokens))
		for i, token := range added.Tokens {
			tokens[i] = token.ID
		}
	}
	drafterName := d.drafter.advance(q, tokens, added)
	d.out.emit(Output{q.choice(), added.Event, drafterName, added.Drafted, added.Accepted})
	if added.Finish != "" {
		d.finish(q, added.Finish)
		return
	}
	if q.grammar != nil {
		if walk, done := d.grammars.walk(q, tokens); done {
			d.walked(q, walk)
		}
	}
	if q.state == placed && q.replica.isPrefill {
		d.placer.startHandover(q)
	}
}

// walked gives a sequence the mask for its next token.
func (d *Dispatcher) walked(q *sequence, walk *grammar.Walk) {
	if q.state == finished {
		return
	}
	if walk.Mask == nil {
		d.fail(q.job, &request.Unavailable{Err: fmt.Errorf("the model drew token %d, which the grammar forbids: "+
			"its logits are not numbers, or every allowed token is banned", walk.Tokens[0])})
		return
	}
	d.grammars.advance(q, walk.State)
	q.SetMask(walk.Mask)
	if q.drafts != nil {
		q.drafts.Forced(walk.Forced)
	}
	if q.state == placed {
		d.fleet.markChanged(q.replica)
	}
}

// cancel ends a sequence before the scheduler would.
func (d *Dispatcher) cancel(q *sequence, reason request.Finish) {
	if q.state == finished || d.jobs[q.job.ID] == nil {
		return
	}
	d.placer.remove(q)
	d.finish(q, reason)
}

func (d *Dispatcher) finish(q *sequence, reason request.Finish) {
	j := q.job
	d.out.emit(Finished{q.choice(), reason, q.Generated()})
	q.state = finished
	q.replica = nil
	d.grammars.release(q)
	j.unfinished--
	d.drafter.finish(q, d.now)
	if j.unfinished == 0 && reason != Aborted {
		d.end(j, nil)
	}
}

// fail ends a request, unless it has ended.
func (d *Dispatcher) fail(j *Job, err error) {
	if d.jobs[j.ID] == nil {
		return
	}
	// A scheduler removes the last of a request's sequences most cheaply.
	for _, q := range slices.Backward(j.sequences) {
		d.cancel(q, Aborted)
	}
	d.end(j, err)
}

func (d *Dispatcher) end(j *Job, err error) {
	delete(d.jobs, j.ID)
	d.admission.dequeue(j)
	d.out.emit(Ended{j, err})
}

// expireWaits fails the requests that have waited too long, and reports whether it got through them all.
func (d *Dispatcher) expireWaits() (done bool) {
	for left := expiriesPerTurn; left > 0; {
		j, err := d.overdue()
		if j == nil {
			return true
		}
		left -= len(j.sequences)
		d.fail(j, request.RetryLater(err))
	}
	return false
}

// overdue finds a request that has waited too long for its turn, or for a group to recover.
func (d *Dispatcher) overdue() (*Job, error) {
	maxWait, timeout := d.settings.MaxQueueWait, d.settings.RecoveryTimeout
	if j := d.admission.queuedSince(d.now.Add(-maxWait)); j != nil {
		return j, fmt.Errorf("%w: the request was queued for %v (--max-queue-wait) without starting", ErrQueuedTooLong, maxWait)
	}
	if d.fleet.decoders[serving] > 0 || d.now.Sub(d.recoveringAt) < timeout {
		return nil, nil
	}
	d.fleet.giveUpRegrouping()
	if q := d.placer.firstParked(); q != nil {
		return q.job, fmt.Errorf("recovery made no progress for %v: %w", timeout, d.admission.outage.Err)
	}
	return nil, nil
}
