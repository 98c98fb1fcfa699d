package rig

import (
	"context"
	"log/slog"
	"net/http"
	"testing"

	"github.com/lockstep/lockstep/coordinator"
)

// ServeEmbedded runs a coordinator in the test's own process, which alone can choose its WorkerCommand or its Stores.
func ServeEmbedded(t *testing.T, cfg coordinator.Config) *Server {
	log := &Process{T: t}
	cfg.Log = slog.New(slog.NewTextHandler(log, nil))
	cfg.Listen = "127.0.0.1:0"
	cfg.ServedNames = []string{ModelName}
	cfg.StallDir = t.TempDir()
	ctx, stop := context.WithCancel(context.Background())
	ended := make(chan error, 1)
	go func() { ended <- coordinator.Run(ctx, cfg) }()
	t.Cleanup(func() {
		stop()
		if err := <-ended; err != nil || t.Failed() {
			t.Errorf("the coordinator ended with %v:\n%s", err, log.Output())
		}
	})
	s := &Server{Process: log, Client: http.DefaultClient}
	s.URL = s.Await(`listening\W+url\W+(http://[^\s"]+)`)[1]
	s.AwaitReady()
	return s
}
