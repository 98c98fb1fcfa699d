// Package relay lets any coordinator answer requests while one of them leads.
//
// A Router gives the HTTP routes one request.Engine across changes of the leader. It keeps each request's tokens, and
// submits them again when its way to the leader is lost. A Client is that way over NATS, and a Server is its other end.
package relay

import (
	"context"
	"errors"
	"fmt"
	"io"
	"sync"
	"time"

	"github.com/lockstep/lockstep/coordinator/internal/dispatch"
	"github.com/lockstep/lockstep/coordinator/internal/ledger"
	"github.com/lockstep/lockstep/coordinator/internal/request"
	"github.com/lockstep/lockstep/internal/report"
)

// ErrRouteLost ends the streams of a Route that leads nowhere any more.
var ErrRouteLost = errors.New("the way to the leading coordinator was lost")

var errNoLeader = errors.New("no coordinator leads: one takes the lease once NATS and a majority of JetStream's nodes answer")

const (
	retryInterval = 100 * time.Millisecond
	// A request that gets no token from this many leaders in a row is failed, since it may be what ends them.
	maxLosses = 10
)

// Route leads to the step loop of one term, in this process or in another.
type Route interface {
	request.Engine
	// Longest is how many tokens of a sequence the workers' memory holds.
	Longest() int
}

// Router implements request.Engine. It is safe for concurrent use.
type Router struct {
	life context.Context
	// patience is how long requests wait for a leader.
	patience time.Duration

	mu    sync.Mutex
	route Route
	// changed is closed when the route is replaced.
	changed chan struct{}
	// lostAt is when it last had a route, and zero if it never has.
	lostAt    time.Time
	isClosing bool
}

// NewRouter returns a router without a route. The end of life fails every request with its cause.
func NewRouter(life context.Context, patience time.Duration) *Router {
	return &Router{life: life, patience: patience, changed: make(chan struct{})}
}

// Use replaces the route, with nil for none.
func (r *Router) Use(route Route) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.route != nil {
		r.lostAt = time.Now()
	}
	r.route = route
	close(r.changed)
	r.changed = make(chan struct{})
}

// Route returns the present one, or nil.
func (r *Router) Route() Route {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.route
}

// HasRouted reports whether it has ever had a route.
func (r *Router) HasRouted() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.route != nil || !r.lostAt.IsZero()
}

// AnnounceClosing has Health fail from now on. Requests are still served, since a proxy sends them until it has noticed.
func (r *Router) AnnounceClosing() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.isClosing = true
}

// Health implements request.Engine. It holds through a change of leader, or a proxy would drop all coordinators at once.
func (r *Router) Health() error {
	r.mu.Lock()
	defer r.mu.Unlock()
	switch {
	case r.isClosing:
		return request.RetryLater(dispatch.ErrShuttingDown)
	case r.route != nil:
		return r.route.Health()
	}
	return r.outage()
}

// Admit implements request.Engine.
func (r *Router) Admit() error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.route != nil {
		return r.route.Admit()
	}
	return r.outage()
}

func (r *Router) outage() error {
	if r.lostAt.IsZero() || time.Since(r.lostAt) > r.patience {
		return request.RetryLater(errNoLeader)
	}
	return nil
}

// Submit implements request.Engine.
func (r *Router) Submit(ctx context.Context, asked *request.Request) (request.Stream, error) {
	s := &stream{router: r, values: context.WithoutCancel(ctx), progress: NewProgress(asked), deadline: time.Now().Add(r.patience)}
	if err := s.connect(ctx); err != nil {
		return nil, err
	}
	return s, nil
}

// await returns a route other than one that was lost.
func (r *Router) await(ctx context.Context, lost Route, deadline time.Time) (Route, error) {
	for {
		r.mu.Lock()
		route, changed := r.route, r.changed
		r.mu.Unlock()
		if route != nil && route != lost {
			return route, nil
		}
		ledger.From(ctx).SetPhase(report.Recovery)
		select {
		case <-changed:
		case <-time.After(time.Until(deadline)):
			return nil, request.RetryLater(fmt.Errorf("after %v, %w", r.patience, errNoLeader))
		case <-r.life.Done():
			return nil, request.RetryLater(context.Cause(r.life))
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

// stream is a request across its routes.
type stream struct {
	router *Router
	// values has the request's ledger and trace.
	values   context.Context
	progress *Progress

	// inner is nil while the request is with no leader. It then waits until the deadline for another route than the lost one.
	inner       request.Stream
	route, lost Route
	deadline    time.Time
	losses      int
}

// connect submits what remains of the request.
func (s *stream) connect(ctx context.Context) error {
	for {
		rest := s.progress.Remainder()
		if len(rest.Sequences) == 0 {
			return io.EOF
		}
		var err error
		if s.route, err = s.router.await(ctx, s.lost, s.deadline); err != nil {
			return err
		}
		s.inner, err = s.route.Submit(s.values, rest)
		refusal, _ := errors.AsType[*request.Unavailable](err)
		switch {
		case err == nil:
			s.progress.Taken()
			return nil
		case errors.Is(err, ErrRouteLost):
			s.lost = s.route
		case rest.IsResumed && refusal != nil && refusal.RetryAfter > 0 && time.Now().Before(s.deadline):
			time.Sleep(retryInterval)
		default:
			return err
		}
		if err := ctx.Err(); err != nil {
			return err
		}
	}
}

// Next implements request.Stream.
func (s *stream) Next(ctx context.Context) ([]request.Event, error) {
	for {
		if s.inner == nil {
			if err := s.connect(ctx); err != nil {
				return nil, err
			}
		}
		events, err := s.inner.Next(ctx)
		for i := range events {
			s.progress.Note(&events[i])
			s.losses = 0
		}
		if !errors.Is(err, ErrRouteLost) {
			return events, err
		}
		if s.losses++; s.losses >= maxLosses {
			return nil, request.RetryLater(fmt.Errorf("%w %d times before the next token", ErrRouteLost, s.losses))
		}
		s.inner.Close()
		s.inner, s.lost = nil, s.route
		s.deadline = time.Now().Add(s.router.patience)
	}
}

// Stop implements request.Stream.
func (s *stream) Stop(index int) {
	if own, isSubmitted := s.progress.Stop(index); isSubmitted && s.inner != nil {
		s.inner.Stop(own)
	}
}

// Close implements request.Stream.
func (s *stream) Close() {
	if s.inner != nil {
		s.inner.Close()
	}
	ledger.From(s.values).SetPhase(report.Replying)
}
