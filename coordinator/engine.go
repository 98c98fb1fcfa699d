package coordinator

import (
	"context"
	"errors"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/lockstep/lockstep/coordinator/internal/dispatch"
	"github.com/lockstep/lockstep/coordinator/internal/observe"
	"github.com/lockstep/lockstep/coordinator/internal/pages"
	"github.com/lockstep/lockstep/coordinator/internal/request"
)

// engine is the step loop as the HTTP routes see it. It runs on their goroutines.
type engine struct {
	loop     *loop
	watchdog *watchdog
	observer *observe.Observer
	rootKey  pages.Key
	lastID   atomic.Uint64
	// debug serves the routes under /debug/.
	debug http.Handler
}

// submission is a new request on its way to the loop.
type submission struct {
	stream *stream
	record *observe.Request
}

// Health implements request.Engine, without a turn of the loop, so that a refusal costs next to nothing.
func (e *engine) Health() error {
	if stuck := e.watchdog.stuck.Load(); stuck != nil {
		return stuck
	}
	if refusal := e.loop.refusal.Load(); refusal != nil {
		return refusal
	}
	return nil
}

// Admit implements request.Engine.
func (e *engine) Admit() error {
	err := e.Health()
	if refusal, ok := errors.AsType[*request.Unavailable](err); ok {
		e.observer.Refused(refusal)
	}
	return err
}

// Submit implements request.Engine.
func (e *engine) Submit(ctx context.Context, r *request.Request) (request.Stream, error) {
	if err := e.Admit(); err != nil {
		return nil, err
	}
	arrived := time.Now()
	job := dispatch.NewJob(e.lastID.Add(1), r, e.rootKey)
	s := newStream(e.loop.inbox, job)
	e.loop.post(submission{s, e.observer.Arrive(ctx, job, arrived)})
	select {
	case refusal := <-s.admitted:
		if refusal != nil {
			return nil, refusal
		}
		return s, nil
	case <-e.loop.life.Done():
		return nil, e.loop.ending()
	}
}

// Longest implements relay.Route.
func (e *engine) Longest() int { return int(e.loop.world.longest.Load()) }

// stopLoop ends the streams with a cause, and reports whether the loop has stopped. One that is stuck is left behind.
func (e *engine) stopLoop(cause error) bool {
	e.loop.world.end(cause)
	if e.watchdog.stuck.Load() != nil {
		return false
	}
	select {
	case <-e.loop.stopped:
		return true
	case <-time.After(e.watchdog.stallTimeout):
		return false
	}
}

// onLoop runs read on the loop, unless that is stuck.
func (e *engine) onLoop(read func()) error {
	if stuck := e.watchdog.stuck.Load(); stuck != nil {
		return stuck
	}
	return e.loop.ask(read)
}
