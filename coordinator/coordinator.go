// Package coordinator serves the OpenAI API. It schedules steps, broadcasts them over NATS to its workers,
// and replaces a worker that stalls without losing a stream.
package coordinator

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"runtime/debug"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/lockstep/lockstep/coordinator/internal/api"
	"github.com/lockstep/lockstep/coordinator/internal/awake"
	"github.com/lockstep/lockstep/coordinator/internal/budget"
	"github.com/lockstep/lockstep/coordinator/internal/page"
	"github.com/lockstep/lockstep/coordinator/internal/served"
	"github.com/lockstep/lockstep/internal/host"
	"github.com/lockstep/lockstep/internal/telemetry/logqueue"
	"github.com/lockstep/lockstep/internal/telemetry/tracing"
)

const (
	drainPoll      = 5 * time.Millisecond
	headerTimeout  = 10 * time.Second
	idleTimeout    = 2 * time.Minute
	maxHeaderBytes = 64 << 10
	// Clients get this long to read the error that ends their stream.
	farewell = time.Second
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
	if err := cfg.complete(); err != nil {
		return err
	}
	defaults, err := api.NewDefaults(api.Options{
		GenerationOverrides: cfg.GenerationOverrides, ChatTemplateKwargs: cfg.ChatTemplateKwargs,
		ToolCallParser: cfg.ToolCallParser, ReasoningParser: cfg.ReasoningParser, MaxLogprobs: cfg.MaxLogprobs, Seed: cfg.Seed,
	})
	if err != nil {
		return err
	}
	uptime := new(awake.Clock)
	listener, secure, url, err := listen(cfg, uptime) // before the download, so that a port in use is known at once
	if err != nil {
		return err
	}
	defer listener.Close()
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
	l, err := newLoop(cfg, m, tracer, url, uptime)
	if err != nil {
		return err
	}
	if err := l.connect(ctx); err != nil {
		return err
	}
	if err := l.openCache(); err != nil {
		l.end(err)
		l.bus.close()
		return err
	}
	defer l.stop()
	l.start() // workers load while the tokenizer does
	t, err := m.LoadText(ctx, cfg.textSettings())
	if err != nil {
		return err
	}
	debug.FreeOSMemory() // the tokenizer's file
	host.ReleaseProgram()
	l.awaitJournal(ctx)
	memory := budget.New(l.kv.requestBytes)
	l.metrics.watch(memory)
	listener = memory.Listener(listener)
	if secure != nil {
		listener = tls.NewListener(listener, secure)
	}
	return l.serveHTTP(ctx, listener, api.New(api.Config{
		Memory: memory, Engine: l, Tokenizer: t.Tokenizer, Template: t.Template, Generation: t.Generation, Defaults: defaults,
		Names: cfg.ServedNames, Root: cfg.Model, MaxModelLen: l.kv.context, Longest: l.kv.longestSequence, Vocab: m.Config.Vocab,
		APIKeys: cfg.APIKeys, AllowedOrigins: cfg.AllowedOrigins, Version: host.Version(), Log: cfg.Log,
		Metrics: l.metrics.handler(), Debug: l.debugRoutes(), Page: page.Handler(),
	}))
}

func listen(cfg *Config, uptime *awake.Clock) (listener net.Listener, secure *tls.Config, url string, err error) {
	if cfg.CertFile != "" {
		certificate, err := tls.LoadX509KeyPair(cfg.CertFile, cfg.KeyFile)
		if err != nil {
			return nil, nil, "", fmt.Errorf("--ssl-certfile and --ssl-keyfile must be a PEM certificate and its key: %w", err)
		}
		secure = &tls.Config{Certificates: []tls.Certificate{certificate}, MinVersion: tls.VersionTLS12}
	}
	if listener, err = net.Listen("tcp", cfg.Listen); errors.Is(err, syscall.EADDRINUSE) {
		return nil, nil, "", fmt.Errorf("%s is already in use: stop what listens there, or choose another --port", cfg.Listen)
	} else if err != nil {
		return nil, nil, "", fmt.Errorf("%w: check --host and --port", err)
	}
	listener = uptime.Listener(listener)
	address := listener.Addr().String()
	if !isLoopback(address) && len(cfg.APIKeys) == 0 {
		cfg.Log.Warn("anyone who can reach this address can use the server; set --api-key", "address", address)
	}
	if secure != nil {
		return listener, secure, "https://" + address, nil
	}
	return listener, nil, "http://" + address, nil
}

// serveHTTP returns when ctx has ended and the requests have drained, or when the loop fails.
func (l *loop) serveHTTP(ctx context.Context, listener net.Listener, handler http.Handler) (err error) {
	var answering atomic.Int64
	counted := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		answering.Add(1)
		defer answering.Add(-1)
		handler.ServeHTTP(w, r)
	})
	server := &http.Server{
		Handler: l.uptime.Handler(counted), ReadHeaderTimeout: headerTimeout, IdleTimeout: idleTimeout, MaxHeaderBytes: maxHeaderBytes,
		ErrorLog: slog.NewLogLogger(l.log.Handler(), slog.LevelDebug), ConnState: budget.ConnState,
	}
	var serving sync.WaitGroup
	defer serving.Wait()
	serving.Go(func() {
		if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
			l.end(err)
		}
	})
	l.log.Info("listening", "url", l.url)
	select {
	case <-l.life.Done():
		err = context.Cause(l.life)
	case <-ctx.Done():
		deadline := time.Now().Add(l.cfg.DrainTimeout)
		l.drain()
		for answering.Load() > 0 && time.Now().Before(deadline) && l.life.Err() == nil { // a client may read more slowly than we compute
			pause(l.life, drainPoll)
		}
	}
	l.end(errShuttingDown)
	last, cancel := context.WithTimeout(context.Background(), farewell)
	defer cancel()
	_ = server.Shutdown(last) // what is still open then is closed below
	_ = server.Close()
	return err
}
