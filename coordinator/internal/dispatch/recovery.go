package dispatch

import (
	"fmt"
	"slices"

	"github.com/lockstep/lockstep/coordinator/internal/request"
	"github.com/lockstep/lockstep/internal/fault"
	"github.com/lockstep/lockstep/internal/report"
)

// A request that gets nowhere through this many stalls is failed, so that a crash loop cannot hold it for ever.
const maxInterruptions = 10

// interruption is what a stall has held up, from the fence until the stall is explained.
type interruption struct {
	jobs    []*Job
	accused []*sequence
}

// fence parks a group's sequences, which keep their tokens and are replayed wherever they go next.
func (d *Dispatcher) fence(r *replica, e GroupFenced) {
	cause := e.Cause
	d.recoveringAt = d.now
	r.keepPages(e)
	hadSuspect := cause != nil && canBeProvoked(cause.Cause) && r.strike()
	didWork := r.state == serving && r.hasAnswered
	next := down
	if cause == nil && !e.IsLost && r.state != down {
		next = regrouping
	}
	for _, scheduled := range d.fleet.close(r, next) {
		q := d.jobs.find(scheduled)
		q.replica = nil
		if cause != nil && q.IsGuilty() {
			q.state = accused
			r.interrupted.accused = append(r.interrupted.accused, q)
		} else {
			d.placer.park(q)
		}
	}
	if cause == nil {
		return
	}
	d.stalls++
	for q := range d.placer.allParked {
		j := q.job
		if j.lastStall == d.stalls {
			continue
		}
		j.lastStall = d.stalls
		r.interrupted.jobs = append(r.interrupted.jobs, j)
		// A request that still waits for its turn in a group that did work is held up by the queue, not by the stall.
		if !hadSuspect && (j.inQueue == nil || !didWork) {
			j.interruptions++
		}
	}
	for _, q := range r.interrupted.accused {
		if q.job.lastStall != d.stalls {
			q.job.lastStall = d.stalls
			r.interrupted.jobs = append(r.interrupted.jobs, q.job)
		}
	}
}

// canBeProvoked reports whether a request's tokens can lead to a fault with this cause.
func canBeProvoked(cause fault.Cause) bool {
	return slices.Contains([]fault.Cause{fault.ProcessGone, fault.Stuck, fault.Refused, fault.Mismatch, fault.DeviceFailed}, cause)
}

// explain fails the requests that have no hope, now that their error can say where the rank stopped.
func (d *Dispatcher) explain(s *report.Stall) {
	r := d.fleet.replicas[s.Group]
	held := r.interrupted
	r.interrupted = interruption{}
	d.out.emit(Interrupted{s, held.jobs})
	d.drafter.explain(&s.Error)
	for _, q := range held.accused {
		if q.state == accused {
			d.fail(q.job, &request.Unavailable{Err: &Poison{Strikes: q.Strikes(), Stall: &s.Error}})
		}
	}
	for _, j := range held.jobs {
		if j.interruptions >= maxInterruptions {
			d.fail(j, request.RetryLater(fmt.Errorf("recovery failed %d times in a row: %w", j.interruptions, &s.Error)))
		}
	}
}

// Poison is the error of a request that stops its group each time.
type Poison struct {
	Strikes int
	Stall   *fault.Error
}

func (p *Poison) Error() string {
	return fmt.Sprintf("this request stopped its workers %d times, also when it ran alone: %v", p.Strikes, p.Stall)
}

func (p *Poison) Unwrap() error { return p.Stall }
