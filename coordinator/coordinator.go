// Package coordinator serves the OpenAI API. It schedules steps, broadcasts them over NATS to its workers,
// and replaces a worker that stalls without losing a stream.
//
// This package only puts the parts together and carries events between them. See docs/architecture.md for what decides what.
package coordinator

import (
	"context"
	"errors"
	"runtime/debug"

	"github.com/lockstep/lockstep/coordinator/internal/api"
	"github.com/lockstep/lockstep/coordinator/internal/api/responses/store"
	"github.com/lockstep/lockstep/coordinator/internal/budget"
	"github.com/lockstep/lockstep/coordinator/internal/deploy"
	"github.com/lockstep/lockstep/coordinator/internal/observe"
	"github.com/lockstep/lockstep/coordinator/internal/served"
	"github.com/lockstep/lockstep/coordinator/internal/statuspage"
	"github.com/lockstep/lockstep/internal/host"
	"github.com/lockstep/lockstep/internal/report"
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
	observer := observe.New(cfg.observerSettings(kv, tracer, port.url))
	e, err := startEngine(ctx, cfg, m, kv, observer, port.uptime)
	if err != nil {
		return err
	}
	defer stopEngine(e)
	var responses *store.Store
	if cfg.ResponsesStore != "" {
		if responses, err = store.Open(ctx, cfg.responsesSettings(), e.loop.world.bus.LocateStore); err != nil {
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
	w := e.loop.world
	awaitJournal(ctx, w.journal)
	memory := budget.New(kv.RequestBytes)
	observer.WatchMemory(memory)
	routes := api.New(api.Config{
		Engine: e, Memory: memory, Cores: w.cores, Tokenizer: text.Tokenizer, Template: text.Template, Generation: text.Generation, Defaults: defaults,
		Names: cfg.ServedNames, Root: cfg.Model, MaxModelLen: kv.Context, Vocab: m.Config.Vocab,
		Longest:   func() int { return int(w.longest.Load()) },
		Responses: responses, Slots: cfg.MaxSequences * cfg.DataParallel, Busy: e.running,
		Model: m.Config, Embedder: m.Embedder,
		APIKeys: cfg.APIKeys, AllowedOrigins: cfg.AllowedOrigins, Version: host.Version(), Log: cfg.Log,
		Ledgers: observer.Ledgers(), Metrics: observer.Metrics(), Page: statuspage.Handler(),
		Debug: observer.DebugRoutes(e.onLoop, func() report.Status { return describe(e.loop, cfg) }),
	})
	return port.serve(ctx, routes, memory, e.loop)
}
