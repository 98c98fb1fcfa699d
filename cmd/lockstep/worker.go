package main

import (
	"context"
	"errors"
	"io"
	"os"
	"time"

	"github.com/spf13/cobra"

	"github.com/lockstep/lockstep/worker"
)

func newWorkerCommand() *cobra.Command {
	var cfg worker.Config
	var cluster clusterFlags
	var drainTimeout time.Duration
	cmd := &cobra.Command{
		Use:         "worker --nats URL",
		Short:       "Join a server as a rank or a spare, before or after it starts",
		Example:     "  LOCKSTEP_TOKEN=... lockstep worker --nats nats://coordinator:4222",
		Args:        cobra.NoArgs,
		Annotations: map[string]string{"signals": "own"},
		RunE: func(cmd *cobra.Command, _ []string) (err error) {
			if cfg.NATS = cluster.transport(); cfg.NATS.URL == "" {
				return errors.New("no --nats URL: `lockstep serve` prints the command that joins it")
			}
			if cfg.Log, err = cluster.logger(); err != nil {
				return err
			}
			if cfg.ChildID != "" {
				cfg.Log = cfg.Log.With("worker_pid", os.Getpid())
				go exitWithParent()
			}
			signalled := untilSignal(cmd.Context())
			cfg.Quit = signalled.Done()
			ctx, cancel := context.WithCancel(cmd.Context())
			defer cancel()
			context.AfterFunc(signalled, func() { time.AfterFunc(drainTimeout, cancel) })
			return worker.Run(ctx, cfg)
		},
	}
	flags := cmd.Flags()
	flags.SortFlags = false
	cluster.add(flags, "`URL` of the coordinator's NATS")
	flags.StringVar(&cfg.Model, "model", "", "this host's own copy of the weights, a `MODEL` as for serve; without it the coordinator sends them")
	flags.StringVar(&cfg.CacheDir, "cache-dir", "", "`folder` for weights that were sent (default: lockstep in the user's cache folder)")
	flags.StringVar(&cfg.Device, "device", "auto", "where it computes: cpu, vulkan:N, or auto for the first GPU that passes its self-test")
	flags.VarP(automatic{count[int]{&cfg.Threads}}, "threads", "t", "compute threads, up to the cores that it may use (default: all of those)")
	flags.StringVar(&cfg.LinkListen, "link-listen", "", "`HOST:PORT` for direct links (default: a free port on the address that reaches NATS)")
	flags.StringVar(&cfg.Role, "role", "", "decode or prefill, to join only that kind of group (default: either)")
	flags.StringVar(&cfg.HealthListen, "health-listen", "", "`HOST:PORT` at which /health and /ready answer a supervisor's probes (default: none)")
	durationVar(flags, &drainTimeout, "drain-timeout", 30*time.Second, "time that a successor gets after SIGTERM to take this worker's rank")
	flags.StringVar(&cfg.ChildID, "child", "", "the id that `serve` gave this worker, which ends when standard input closes")
	_ = flags.MarkHidden("child") // it was just added
	return cmd
}

// exitWithParent relies on the coordinator holding the other end of standard input for as long as it lives.
func exitWithParent() {
	_, _ = io.Copy(io.Discard, os.Stdin)
	os.Exit(exitFailure)
}
