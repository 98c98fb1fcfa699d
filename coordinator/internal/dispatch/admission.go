package dispatch

import (
	"container/list"
	"errors"
	"fmt"
	"time"

	"github.com/lockstep/lockstep/coordinator/internal/request"
	"github.com/lockstep/lockstep/internal/host"
)

var (
	// ErrShuttingDown is what requests are told during a Drain.
	ErrShuttingDown = errors.New("the server is shutting down")
	// ErrQueuedTooLong ends a request that did not start within MaxQueueWait.
	ErrQueuedTooLong = errors.New("the server is overloaded")
)

// admission decides whether a request is taken, and holds those of which no sequence has started.
type admission struct {
	fleet      *fleet
	maxQueue   int
	isDraining bool
	// queue holds jobs, oldest first.
	queue list.List

	shuttingDown, outage, queueFull *request.Unavailable
}

func newAdmission(s *Settings, f *fleet) admission {
	queueFull := request.RetryLater(fmt.Errorf("the server is overloaded: its queue of %s (--max-queue) is full", host.Plural(s.MaxQueue, "request")))
	queueFull.Overloaded = true
	return admission{
		fleet: f, maxQueue: s.MaxQueue, queueFull: queueFull,
		shuttingDown: request.RetryLater(ErrShuttingDown), outage: request.RetryLater(errors.New("the server is starting")),
	}
}

func (a *admission) setOutage(reason error) { a.outage = request.RetryLater(reason) }

func (a *admission) refusal() *request.Unavailable {
	switch {
	case a.isDraining:
		return a.shuttingDown
	case a.fleet.decoders[serving]+a.fleet.decoders[regrouping] == 0:
		return a.outage
	case a.queue.Len() >= a.maxQueue+a.fleet.freePlaces:
		return a.queueFull
	}
	return nil
}

func (a *admission) enqueue(j *Job, now time.Time) {
	j.queuedAt = now
	j.inQueue = a.queue.PushBack(j)
}

func (a *admission) dequeue(j *Job) {
	if j.inQueue != nil {
		a.queue.Remove(j.inQueue)
		j.inQueue = nil
	}
}

// queuedSince returns the oldest request if it was queued at that time or before, and else nil.
func (a *admission) queuedSince(t time.Time) *Job {
	if first := a.queue.Front(); first != nil && !first.Value.(*Job).queuedAt.After(t) {
		return first.Value.(*Job)
	}
	return nil
}
