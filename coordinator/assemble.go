package coordinator

import (
	"context"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/lockstep/lockstep/coordinator/internal/awake"
	"github.com/lockstep/lockstep/coordinator/internal/budget"
	"github.com/lockstep/lockstep/coordinator/internal/bus"
	"github.com/lockstep/lockstep/coordinator/internal/children"
	"github.com/lockstep/lockstep/coordinator/internal/cluster"
	"github.com/lockstep/lockstep/coordinator/internal/control"
	"github.com/lockstep/lockstep/coordinator/internal/deploy"
	"github.com/lockstep/lockstep/coordinator/internal/dispatch"
	"github.com/lockstep/lockstep/coordinator/internal/lease"
	"github.com/lockstep/lockstep/coordinator/internal/observe"
	"github.com/lockstep/lockstep/coordinator/internal/paging"
	"github.com/lockstep/lockstep/coordinator/internal/served"
	"github.com/lockstep/lockstep/coordinator/internal/stall"
	"github.com/lockstep/lockstep/internal/host"
	"github.com/lockstep/lockstep/internal/report"
	"github.com/lockstep/lockstep/internal/telemetry/tracing"
	"github.com/lockstep/lockstep/internal/wire"
	"github.com/lockstep/lockstep/kvcache"
)

// A server waits this long for what speculation has learned before, and then takes the rest as it comes.
const journalPatience = 2 * time.Second

// parts are what a process keeps for all its step loops. Without failover it has only one.
type parts struct {
	cfg      *Config
	model    *served.Model
	kv       deploy.KV
	observer *observe.Observer
	uptime   *awake.Clock
	cores    *budget.Cores
}

// term is one step loop's time as the leader. It is zero without failover.
type term struct {
	lease.Tenure
	holdsLease func() bool
	standbys   func() []report.Coordinator
	// regrouped is signalled when the lease should be renewed at once, to say where the workers are now.
	regrouped chan<- struct{}
	// pages has what the last leader knew the groups to hold, if it has handed over.
	pages []dispatch.GroupPages
}

// startEngine builds the step loop and all around it, and starts it. The engine must be stopped.
func startEngine(ctx context.Context, p *parts, t term) (*engine, error) {
	cfg, m := p.cfg, p.model
	policy, err := m.NewPolicy(p.kv.RequestBytes)
	if err != nil {
		return nil, fmt.Errorf("--speculative-config: %w", err)
	}
	w := &world{
		observer: p.observer, cores: p.cores, copier: &paging.Copier{Model: m}, children: make([]childProcess, cfg.LocalWorkers),
		streams: map[*dispatch.Job]*stream{}, again: make(chan struct{}, 1),
	}
	w.events = make(chan any, inboxSize)
	w.life, w.end = context.WithCancelCause(context.Background())
	w.longest.Store(int64(p.kv.Longest))
	if t.IsTakeover && t.Predecessor.Longest > 0 {
		w.longest.Store(int64(min(p.kv.Longest, t.Predecessor.Longest)))
	}
	if t.IsTakeover {
		w.post(dispatch.TookOver{Pages: t.pages})
	}
	if err := openWorld(ctx, w, cfg, m, t); err != nil {
		w.end(err)
		closeWorld(w)
		return nil, err
	}
	if w.pager != nil && policy != nil {
		w.journal = w.pager.OpenJournal(func(record []byte) { w.post(dispatch.Recalled{Record: record}) })
	}
	var clock stall.Clock
	plane := &control.Plane{
		Cluster:    cluster.New(cfg.clusterSettings(m, p.kv, w.bus, t.Tenure), clock.Read(time.Now())),
		Dispatcher: dispatch.New(cfg.dispatchSettings(m, p.kv, policy, w.pager)),
		World:      w,
	}
	e := &engine{
		loop: newLoop(w.inbox, plane, w, &census{term: t}), observer: p.observer, rootKey: m.RootKey(),
		watchdog: &watchdog{stallTimeout: cfg.StallTimeout, recoveryTimeout: cfg.RecoveryTimeout, uptime: p.uptime},
	}
	e.loop.census.workers.Store(&t.Predecessor)
	e.debug = p.observer.DebugRoutes(e.onLoop, func() report.Status { return describe(e.loop, cfg) })
	if !t.IsTakeover {
		w.bus.Invite(cfg.Log, cfg.topology().Workers()-cfg.LocalWorkers)
	}
	w.helpers.Go(func() { e.watchdog.watch(e.loop) })
	e.loop.start()
	return e, nil
}

// openWorld connects to NATS and to the stores.
func openWorld(ctx context.Context, w *world, cfg *Config, m *served.Model, t term) (err error) {
	if w.drill, err = cfg.drill(m); err != nil {
		return err
	}
	settings := bus.Settings{NATS: cfg.NATS, Listen: cfg.NATSListen, Fail: w.end, Term: t.Term, IsTakeover: t.IsTakeover, HoldsLease: t.holdsLease}
	if w.bus, err = bus.Open(w.life, settings); err != nil {
		return err
	}
	command := children.Hold(w.life, cfg.WorkerCommand)
	launcher := cfg.launcher(command, w.bus.Local(), m)
	if w.observer.IsTracing() {
		launcher.Farewell = 2 * tracing.FlushTimeout
	}
	w.runChild = childRunner(launcher, cfg)
	if cfg.hasStore() {
		cache, err := kvcache.Open(kvcache.Config{URLs: cfg.StoreURLs, Stores: cfg.Stores, NATS: w.bus.LocateStore, Log: cfg.Log})
		if err != nil {
			return err
		}
		w.pager = &paging.Pager{Cache: cache, Model: m}
		w.checkpoints = &paging.Checkpoints{Cache: cache, Model: m, Ended: func(e dispatch.Transferred) { w.post(e) }}
		w.observer.WatchCache(cache)
	}
	return w.bus.Serve(ctx, bus.Receiver{
		Cluster: func(event cluster.Event) {
			if hello, ok := event.(cluster.Hello); ok {
				hello.Hello.Digest = m.NameFor(w.life, hello.Hello.Digest)
			}
			w.post(event)
		},
		Result:  func(result *wire.Result) { w.post(dispatch.Answered{Result: result}) },
		Saved:   w.savePages,
		Piece:   w.movePiece,
		Weights: m.WeightsSender(w.life),
		Dropped: w.observer.FrameDropped,
	})
}

func childRunner(launcher children.Launcher, cfg *Config) func(context.Context, string, int, *atomic.Int64) string {
	topology := cfg.topology()
	machine := deploy.Machine{Cores: host.DefaultThreads(), Nodes: host.Nodes(), HasMemoryPolicy: host.HasMemoryPolicy()}
	placements, whyFree := topology.Place(machine, cfg.Threads)
	if whyFree != nil {
		cfg.Log.Info("local ranks may run on any NUMA node", "reason", whyFree)
	}
	for slot, p := range placements {
		if len(p.Nodes) > 0 {
			cfg.Log.Info("a local worker stays on its NUMA nodes", "worker", slot, "nodes", p.NodeIDs(), "threads", p.Threads)
		}
	}
	return func(ctx context.Context, id string, slot int, pid *atomic.Int64) string {
		return launcher.Run(ctx, id, placements[slot], topology.Device(slot), pid)
	}
}

// closeWorld comes after the world's life has ended.
func closeWorld(w *world) {
	w.helpers.Wait()
	if w.pager != nil {
		w.pager.Cache.Close()
	}
	if w.bus != nil {
		w.bus.Close()
	}
}

// stopEngine ends the loop and all that it started.
func stopEngine(e *engine) {
	e.stopLoop(dispatch.ErrShuttingDown)
	closeWorld(e.loop.world)
}

func awaitJournal(ctx context.Context, journal *kvcache.Journal) {
	if journal == nil {
		return
	}
	select {
	case <-journal.Loaded():
	case <-time.After(journalPatience):
	case <-ctx.Done():
	}
}

// describe returns what /debug/status shows. It must run on the loop.
func describe(l *loop, cfg *Config) report.Status {
	status := l.plane.Status(l.clock.Read(time.Now()))
	l.census.addCoordinators(&status)
	status.Version = host.Version()
	status.Started = l.world.bus.Started()
	status.JoinCommand = l.world.bus.JoinCommand()
	status.MaxQueue = cfg.MaxQueue
	status.Settings = cfg.shownSettings()
	l.world.observer.Describe(&status)
	return status
}
