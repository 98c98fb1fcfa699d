package coordinator

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"net/http"
	"os"
	"sync"
	"time"

	"github.com/lockstep/lockstep/coordinator/internal/dispatch"
	"github.com/lockstep/lockstep/coordinator/internal/lease"
	"github.com/lockstep/lockstep/coordinator/internal/relay"
	"github.com/lockstep/lockstep/coordinator/internal/served"
	"github.com/lockstep/lockstep/internal/host"
	"github.com/lockstep/lockstep/internal/report"
	"github.com/lockstep/lockstep/transport"
)

const (
	// Requests wait for a leader for this many recovery timeouts, since NATS may have to elect its own first.
	leaderlessTimeouts = 3
	// After /health has begun to fail, proxies get this long to notice before the port closes.
	closingNotice = time.Second

	statusURI = "/debug/status"
)

var errLeaderless = errors.New("no leading coordinator answers just now")

// failover is the backend of one coordinator among several. Its candidate decides where the router leads.
type failover struct {
	*relay.Router
	parts     *parts
	candidate *candidate
	started   time.Time

	ctx       context.Context
	cancel    context.CancelCauseFunc
	campaigns sync.WaitGroup
}

func thisProcess() report.Coordinator { return report.Coordinator{Host: host.Name(), PID: os.Getpid()} }

func newFailover(p *parts, election *lease.Store) (backend, error) {
	conn, err := transport.Dial(p.cfg.NATS)
	if err != nil {
		return nil, err
	}
	f := &failover{parts: p, started: time.Now()}
	f.ctx, f.cancel = context.WithCancelCause(context.Background())
	f.Router = relay.NewRouter(f.ctx, leaderlessTimeouts*p.cfg.RecoveryTimeout)
	standby := &relay.Standby{Conn: conn, ID: rand.Text(), Token: p.cfg.NATS.Token, Process: thisProcess()}
	f.candidate = newCandidate(p, election, standby, f.Router)
	return f, nil
}

func (f *failover) locateStore() (transport.Config, error) { return f.parts.cfg.NATS, nil }
func (f *failover) life() context.Context                  { return f.ctx }
func (f *failover) end(cause error)                        { f.cancel(cause) }

func (f *failover) open(_ context.Context, text *served.Text, resources relay.Resources) error {
	settings := agreedSettings(f.parts, text)
	f.campaigns.Go(func() { f.end(f.candidate.run(f.ctx, settings, resources)) })
	return nil
}

// drain has a leader hand over as soon as it has a standby. Its own streams then go on through that one.
func (f *failover) drain(patience context.Context) (hasPeers bool) {
	f.parts.cfg.Log.Info("handing over and finishing running requests; a second signal ends them now", "timeout", f.parts.cfg.DrainTimeout)
	f.AnnounceClosing()
	f.candidate.retire()
	select {
	case <-time.After(closingNotice):
	case <-patience.Done():
	}
	return true
}

func (f *failover) close() {
	f.end(dispatch.ErrShuttingDown)
	f.campaigns.Wait()
	f.candidate.standby.Conn.Close()
}

// Longest implements relay.Route.
func (f *failover) Longest() int {
	if route := f.Route(); route != nil {
		return route.Longest()
	}
	return f.parts.kv.Longest
}

// inspect reads one of the leader's routes under /debug/.
func (f *failover) inspect(ctx context.Context, uri string) (status int, body []byte, err error) {
	switch route := f.Route().(type) {
	case *engine:
		return relay.Inspect(route.loop.life, route.debug, uri)
	case *relay.Client:
		return route.Inspect(ctx, uri)
	}
	return 0, nil, errLeaderless
}

// ServeHTTP shows what the leader knows, whichever coordinator is asked.
func (f *failover) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if status, body, err := f.inspect(r.Context(), r.URL.RequestURI()); err == nil {
		w.Header().Set("Content-Type", "application/json")
		w.WriteHeader(status)
		_, _ = w.Write(body) // This fails only when the client has left.
		return
	}
	f.parts.observer.DebugRoutes(func(read func()) error {
		if r.URL.Path != statusURI {
			return errLeaderless
		}
		read()
		return nil
	}, f.leaderlessStatus).ServeHTTP(w, r)
}

func (f *failover) leaderlessStatus() report.Status {
	cfg := f.parts.cfg
	status := report.Status{
		Version: host.Version(), Model: cfg.ServedNames[0], Started: f.started, Now: report.At(time.Now()), MaxQueue: cfg.MaxQueue,
		Problem: errLeaderless.Error(), Degraded: []string{errLeaderless.Error()}, Leader: f.candidate.leader.Load(),
		Settings: cfg.shownSettings(), Spares: []report.Worker{}, Refusals: []report.Refusal{},
	}
	for group, full := range cfg.topology().Layouts {
		status.Groups = append(status.Groups, report.Group{
			Group: group, State: report.Waiting, Breaker: "closed", Layout: full.String(), WantedRanks: full.Ranks(), Ranks: []report.Rank{},
		})
	}
	return status
}

// running is zero while nobody leads.
func (f *failover) running() (int, error) {
	var status report.Status
	if _, body, err := f.inspect(f.ctx, statusURI); err == nil {
		err = json.Unmarshal(body, &status)
		return status.Running, err
	}
	return 0, nil
}
