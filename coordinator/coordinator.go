// Package coordinator serves the OpenAI API. It schedules steps, broadcasts them over NATS to its workers,
// and replaces a worker that stalls without losing a stream.
//
// This package only puts the parts together and carries events between them. See docs/architecture.md for what decides what.
package coordinator

import (
	"context"
	"errors"
	"runtime"
	"runtime/debug"

	"github.com/lockstep/lockstep/coordinator/internal/api"
	"github.com/lockstep/lockstep/coordinator/internal/api/responses/store"
	"github.com/lockstep/lockstep/coordinator/internal/budget"
	"github.com/lockstep/lockstep/coordinator/internal/deploy"
	"github.com/lockstep/lockstep/coordinator/internal/lease"
	"github.com/lockstep/lockstep/coordinator/internal/observe"
	"github.com/lockstep/lockstep/coordinator/internal/relay"
	"github.com/lockstep/lockstep/coordinator/internal/served"
	"github.com/lockstep/lockstep/coordinator/internal/statuspage"
	"github.com/lockstep/lockstep/internal/host"
	"github.com/lockstep/lockstep/internal/telemetry/logqueue"
	"github.com/lockstep/lockstep/internal/telemetry/tracing"
)

// Run serves until ctx ends, lets running requests finish, and returns nil. No worker that it started outlives it.
func Run(ctx context.Context, cfg Config) error {
	var stopLog func()
	cfg.Log, stopLog = logqueue.New(cfg.Log)
	defer stopLog()
	if err := run(ctx, &cfg); err != nil && (ctx.Err() == nil || !errors.Is(err, ctx.Err())) {
		return err
	}
	return nil
}

func run(ctx context.Context, cfg *Config) error {
	if err := cfg.Check(); err != nil {
		return err
	}
	if err := cfg.complete(); err != nil {
		return err
	}
	defaults, err := api.NewDefaults(cfg.apiOptions())
	if err != nil {
		return err
	}
	// This comes before the download, so that a port in use is known at once.
	port, err := listen(cfg)
	if err != nil {
		return err
	}
	defer port.listener.Close()
	var election *lease.Store
	if cfg.Failover {
		if election, err = lease.Open(ctx, cfg.NATS); err != nil {
			return err
		}
		defer election.Close()
	}
	tracer, err := tracing.New("lockstep", cfg.TracesEndpoint, cfg.Log)
	if err != nil {
		return err
	}
	defer tracer.Close()
	m, err := served.Open(ctx, cfg.modelSettings())
	if err != nil {
		return err
	}
	defer m.Close()
	if err := cfg.splitLayers(m.Config.Layers); err != nil {
		return err
	}
	if err := cfg.fitPooling(m); err != nil {
		return err
	}
	kv, err := deploy.PlanKV(cfg.topology(), cfg.memory(m))
	if err != nil {
		return err
	}
	cfg.logMootFlags(m)
	return serve(ctx, port, &parts{
		cfg: cfg, model: m, kv: kv, observer: observe.New(cfg.observerSettings(kv, tracer, port.url)),
		uptime: port.uptime, cores: budget.NewCores(runtime.GOMAXPROCS(0)),
	}, election, defaults)
}

func startBackend(ctx context.Context, p *parts, election *lease.Store) (backend, error) {
	if election != nil {
		return newFailover(p, election)
	}
	e, err := startEngine(ctx, p, term{})
	return sole{e, p.cfg}, err
}

func serve(ctx context.Context, port *httpPort, p *parts, election *lease.Store, defaults api.Defaults) error {
	cfg, m := p.cfg, p.model
	b, err := startBackend(ctx, p, election)
	if err != nil {
		return err
	}
	defer b.close()
	var responses *store.Store
	if cfg.ResponsesStore != "" {
		if responses, err = store.Open(ctx, cfg.responsesSettings(), b.locateStore); err != nil {
			return err
		}
		defer responses.Close()
	}
	// The workers load their weights meanwhile.
	text, err := m.LoadText(ctx, cfg.textSettings())
	if err != nil {
		return err
	}
	// Reading the tokenizer's file has left much garbage.
	debug.FreeOSMemory()
	host.ReleaseProgram()
	m.HashInBackground(ctx)
	memory := budget.New(p.kv.RequestBytes)
	p.observer.WatchMemory(memory)
	routes := api.New(api.Config{
		Engine: b, Memory: memory, Cores: p.cores, Tokenizer: text.Tokenizer, Template: text.Template, Generation: text.Generation, Defaults: defaults,
		Names: cfg.ServedNames, Root: cfg.Model, MaxModelLen: p.kv.Context, Vocab: m.Config.Vocab, Longest: b.Longest,
		IsResumable: cfg.Failover, Responses: responses, Slots: cfg.MaxSequences * cfg.DataParallel, Busy: b.running,
		Model: m.Config, Embedder: m.Embedder,
		APIKeys: cfg.APIKeys, AllowedOrigins: cfg.AllowedOrigins, Version: host.Version(), Log: cfg.Log,
		Ledgers: p.observer.Ledgers(), Answered: p.observer.Answered, Metrics: p.observer.Metrics(), Page: statuspage.Handler(), Debug: b,
	})
	resources := relay.Resources{Memory: memory, Cores: p.cores, Ledgers: p.observer.Ledgers(), Vocabulary: routes.Vocabulary}
	if err := b.open(ctx, &text, resources); err != nil {
		return err
	}
	return port.serve(ctx, routes, memory, b)
}
