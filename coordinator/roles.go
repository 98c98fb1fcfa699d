package coordinator

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/lockstep/lockstep/coordinator/internal/cluster"
	"github.com/lockstep/lockstep/coordinator/internal/relay"
	"github.com/lockstep/lockstep/coordinator/internal/stall"
)

// reign is a coordinator's time as the leader: one step loop, and the standbys' way to it.
type reign struct {
	term   uint64
	engine *engine
	server *relay.Server
	// closeRelay drops the standbys' links.
	closeRelay context.CancelFunc

	mu         sync.Mutex
	validUntil time.Time
}

func startReign(ctx context.Context, p *parts, t term, validUntil time.Time, server *relay.Server) (_ *reign, err error) {
	r := &reign{term: t.Term, server: server, validUntil: validUntil}
	t.holdsLease, t.standbys = r.holdsLease, server.Standbys
	if r.engine, err = startEngine(ctx, p, t); err != nil {
		return nil, err
	}
	server.Route, server.Debug = r.engine, r.engine.debug
	ctx, r.closeRelay = context.WithCancel(r.engine.loop.life)
	if err := server.Start(ctx, t.Term); err != nil {
		stopEngine(r.engine)
		return nil, err
	}
	return r, nil
}

// holdsLease is for any goroutine.
func (r *reign) holdsLease() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return time.Now().Before(r.validUntil)
}

// extend reports whether the reign goes on. One whose lease has ended, however briefly, may have dropped frames.
func (r *reign) extend(term uint64, validUntil time.Time) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	if term != r.term || !time.Now().Before(r.validUntil) {
		r.validUntil = time.Time{}
		return false
	}
	r.validUntil = validUntil
	return true
}

// failure is why the step loop can lead no more, or nil. A stuck one is not waited for, since a standby can take over.
func (r *reign) failure() error {
	if stuck := r.engine.watchdog.stuck.Load(); stuck != nil && r.hasStandby() {
		return stuck.Err
	}
	if err := context.Cause(r.engine.loop.life); !errors.Is(err, relay.ErrRouteLost) {
		return err
	}
	return nil
}

func (r *reign) workers() cluster.Snapshot { return *r.engine.loop.census.workers.Load() }

func (r *reign) hasStandby() bool { return len(r.server.Standbys()) > 0 }

// following is a coordinator's time as a standby of one term's leader, or of none if the term is zero.
type following struct {
	term    uint64
	cancel  context.CancelFunc
	running sync.WaitGroup
}

func startFollowing(ctx context.Context, p *parts, term uint64, standby *relay.Standby, router *relay.Router) *following {
	f := &following{term: term}
	ctx, f.cancel = context.WithCancel(ctx)
	if term > 0 {
		f.running.Go(func() { standby.Follow(ctx, term, router) })
	}
	// Without a step loop, nothing else would show that this process runs and is not paused.
	f.running.Go(func() {
		for ctx.Err() == nil {
			p.uptime.Now()
			p.observer.BeginTurn(time.Now())
			select {
			case <-time.After(stall.IdleTick / 2):
			case <-ctx.Done():
			}
		}
	})
	return f
}

func (f *following) stop() {
	f.cancel()
	f.running.Wait()
}
