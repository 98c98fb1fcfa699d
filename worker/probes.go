package worker

import (
	"fmt"
	"net"
	"net/http"
	"sync/atomic"
	"time"
)

const probeTimeout = 5 * time.Second

// probes answers a supervisor's questions over HTTP.
type probes struct {
	isReady atomic.Bool
	// server is nil if there is no address.
	server *http.Server
}

func (p *probes) listen(address string) error {
	if address == "" {
		return nil
	}
	listener, err := net.Listen("tcp", address)
	if err != nil {
		return fmt.Errorf("--health-listen: %w", err)
	}
	routes := http.NewServeMux()
	routes.HandleFunc("GET /health", func(http.ResponseWriter, *http.Request) {})
	routes.HandleFunc("GET /ready", func(w http.ResponseWriter, _ *http.Request) {
		if !p.isReady.Load() {
			http.Error(w, "the worker has not joined, is loading weights, or is leaving", http.StatusServiceUnavailable)
		}
	})
	p.server = &http.Server{Handler: routes, ReadTimeout: probeTimeout, WriteTimeout: probeTimeout}
	// Serve ends with close, and a failure before that shows as a probe without an answer.
	go func() { _ = p.server.Serve(listener) }()
	return nil
}

func (p *probes) close() {
	if p.server != nil {
		_ = p.server.Close()
	}
}
