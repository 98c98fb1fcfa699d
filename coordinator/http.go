package coordinator

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/lockstep/lockstep/coordinator/internal/awake"
	"github.com/lockstep/lockstep/coordinator/internal/budget"
	"github.com/lockstep/lockstep/coordinator/internal/dispatch"
	"github.com/lockstep/lockstep/coordinator/internal/ledger"
	"github.com/lockstep/lockstep/internal/host"
)

const (
	drainPoll      = 5 * time.Millisecond
	headerTimeout  = 10 * time.Second
	idleTimeout    = 2 * time.Minute
	maxHeaderBytes = 64 << 10
	// Clients get this long to read the error that ends their stream.
	farewell = time.Second
	// A connection that was accepted just before the port closed gets this long to bring its request.
	lastRequestTime = 200 * time.Millisecond
)

// httpPort is where clients connect.
type httpPort struct {
	listener net.Listener
	// secure is nil for plain HTTP.
	secure       *tls.Config
	url          string
	uptime       *awake.Clock
	drainTimeout time.Duration
	log          *slog.Logger
	// answering counts the requests whose handlers run.
	answering atomic.Int64
	// isClosing has each answer close its connection, so that the client's next request can go elsewhere.
	isClosing atomic.Bool
}

func listen(cfg *Config) (*httpPort, error) {
	p := &httpPort{url: "http://", uptime: new(awake.Clock), drainTimeout: cfg.DrainTimeout, log: cfg.Log}
	if cfg.CertFile != "" {
		certificate, err := tls.LoadX509KeyPair(cfg.CertFile, cfg.KeyFile)
		if err != nil {
			return nil, fmt.Errorf("--ssl-certfile and --ssl-keyfile must be a PEM certificate and its key: %w", err)
		}
		p.secure = &tls.Config{Certificates: []tls.Certificate{certificate}, MinVersion: tls.VersionTLS12}
		p.url = "https://"
	}
	listener, err := net.Listen("tcp", cfg.Listen)
	if errors.Is(err, syscall.EADDRINUSE) {
		return nil, fmt.Errorf("%s is already in use: stop what listens there, or choose another --port", cfg.Listen)
	}
	if err != nil {
		return nil, fmt.Errorf("%w: check --host and --port", err)
	}
	address := listener.Addr().String()
	if !host.IsLoopback(address) && len(cfg.APIKeys) == 0 {
		cfg.Log.Warn("anyone who can reach this address can use the server; set --api-key", "address", address)
	}
	p.listener = p.uptime.Listener(listener)
	p.url += address
	return p, nil
}

// serve returns when ctx has ended and the requests have drained, or when the backend fails.
func (p *httpPort) serve(ctx context.Context, routes http.Handler, memory *budget.Budget, b backend) (err error) {
	listener := memory.Listener(p.listener)
	if p.secure != nil {
		listener = tls.NewListener(listener, p.secure)
	}
	counted := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		p.answering.Add(1)
		defer p.answering.Add(-1)
		if p.isClosing.Load() {
			w.Header().Set("Connection", "close")
		}
		routes.ServeHTTP(w, r)
	})
	server := &http.Server{
		Handler: p.uptime.Handler(counted), ReadHeaderTimeout: headerTimeout, IdleTimeout: idleTimeout, MaxHeaderBytes: maxHeaderBytes,
		ErrorLog: slog.NewLogLogger(p.log.Handler(), slog.LevelDebug), ConnState: budget.ConnState, ConnContext: ledger.ConnContext,
	}
	var serving sync.WaitGroup
	defer serving.Wait()
	serving.Go(func() {
		if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) && !errors.Is(err, net.ErrClosed) {
			b.end(err)
		}
	})
	p.log.Info("listening", "url", p.url)
	select {
	case <-b.life().Done():
		err = context.Cause(b.life())
	case <-ctx.Done():
		p.drain(b, listener)
	}
	b.end(dispatch.ErrShuttingDown)
	last, cancel := context.WithTimeout(context.Background(), farewell)
	defer cancel()
	// What is still open after that is closed by force.
	_ = server.Shutdown(last)
	_ = server.Close()
	return err
}

// drain waits a while for the requests that were taken.
func (p *httpPort) drain(b backend, listener net.Listener) {
	patience, cancel := context.WithTimeout(b.life(), p.drainTimeout)
	defer cancel()
	if hasPeers := b.drain(patience); hasPeers {
		// Every proxy sends a request elsewhere if its connection is refused, and few do so after a 503.
		p.isClosing.Store(true)
		_ = listener.Close()
		time.Sleep(lastRequestTime)
	}
	// A client may read more slowly than the ranks compute.
	for p.answering.Load() > 0 && patience.Err() == nil {
		time.Sleep(drainPoll)
	}
}
