package coordinator

import (
	"context"
	"net/http"
	"time"

	"github.com/lockstep/lockstep/coordinator/internal/dispatch"
	"github.com/lockstep/lockstep/coordinator/internal/relay"
	"github.com/lockstep/lockstep/coordinator/internal/served"
	"github.com/lockstep/lockstep/transport"
)

// backend computes the requests of the HTTP routes: in this process's own step loop, or in that of whichever coordinator leads.
type backend interface {
	relay.Route
	// Handler serves the routes under /debug/.
	http.Handler
	// running counts the sequences that groups are running.
	running() (int, error)
	// locateStore names the NATS of a jetstream:// store.
	locateStore() (transport.Config, error)

	// open comes once the routes are built, and before they are served.
	open(ctx context.Context, text *served.Text, resources relay.Resources) error
	// life ends when it can serve no more, and its cause says why.
	life() context.Context
	end(cause error)
	// drain prepares for the end. It reports whether other coordinators take the requests that this one no longer does.
	drain(patience context.Context) (hasPeers bool)
	close()
}

// sole is the backend without failover.
type sole struct {
	*engine
	cfg *Config
}

func (s sole) ServeHTTP(w http.ResponseWriter, r *http.Request) { s.debug.ServeHTTP(w, r) }
func (s sole) locateStore() (transport.Config, error)           { return s.loop.world.bus.LocateStore() }
func (s sole) life() context.Context                            { return s.loop.life }
func (s sole) end(cause error)                                  { s.loop.world.end(cause) }
func (s sole) close()                                           { stopEngine(s.engine) }

func (s sole) running() (int, error) {
	var count int
	if err := s.onLoop(func() { count = s.loop.plane.Status(s.loop.clock.Read(time.Now())).Running }); err != nil {
		return 0, err
	}
	return count, nil
}

func (s sole) open(ctx context.Context, _ *served.Text, _ relay.Resources) error {
	awaitJournal(ctx, s.loop.world.journal)
	return nil
}

// drain refuses new requests, and waits for those that were taken.
func (s sole) drain(patience context.Context) (hasPeers bool) {
	l := s.loop
	l.post(dispatch.Drain{})
	l.post(query{done: make(chan struct{}), read: func() {
		if open := l.plane.Dispatcher.Requests(); open > 0 {
			s.cfg.Log.Info("finishing running requests; a second signal ends them now", "requests", open, "timeout", s.cfg.DrainTimeout)
		}
	}})
	select {
	case <-l.drained:
	case <-patience.Done():
	}
	return false
}
