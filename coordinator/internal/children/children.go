// Package children runs a coordinator's local workers as processes.
package children

import (
	"context"
	"errors"
	"io"
	"log/slog"
	"os"
	"os/exec"
	"runtime"
	"strconv"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/lockstep/lockstep/coordinator/internal/deploy"
	"github.com/lockstep/lockstep/internal/host"
	"github.com/lockstep/lockstep/transport"
)

// Launcher holds what all of a server's local workers are started with. It may run many at once.
type Launcher struct {
	// Command starts `lockstep worker`. Flags are added to it.
	Command Command
	// NATS is the connection as a worker on this host makes it.
	NATS transport.Config

	// ModelPath is empty for dummy weights.
	ModelPath string

	// Stderr receives the workers' logs.
	Stderr io.Writer
	// Log is the server's own.
	Log *slog.Logger

	// Farewell is how long a worker gets to send its last spans when the server stops. With zero it is killed at once.
	Farewell time.Duration
}

// Run starts a worker that joins under id, and waits for it. Cancelling ctx kills it, and a cause other than that
// means that the server stops.
// The result says how it ended or why it did not start, as in "signal: killed". Meanwhile pid has the process's id.
func (l Launcher) Run(ctx context.Context, id string, place deploy.Placement, device string, pid *atomic.Int64) (ending string) {
	args := append(NATSFlags(l.NATS), "--child", id, "--threads", strconv.Itoa(place.Threads))
	if device != "" {
		args = append(args, "--device", device)
	}
	if l.ModelPath != "" {
		args = append(args, "--model", l.ModelPath)
	}
	cmd := l.Command.with(ctx, args)
	// Other users can read a command line, and these two can hold secrets.
	cmd.Env = append(os.Environ(), "LOCKSTEP_NATS="+l.NATS.URL, "LOCKSTEP_TOKEN="+l.NATS.Token)
	cmd.Stderr = l.Stderr
	cmd.SysProcAttr = host.ChildAttributes()
	cmd.WaitDelay = l.Farewell
	cmd.Cancel = func() error {
		if l.Farewell == 0 || errors.Is(context.Cause(ctx), context.Canceled) {
			return cmd.Process.Kill()
		}
		return cmd.Process.Signal(syscall.SIGTERM)
	}
	// The worker ends when this pipe closes, which it does however the coordinator ends.
	if _, err := cmd.StdinPipe(); err != nil {
		return err.Error()
	}
	// The kernel kills the worker when the thread that started it ends, so that thread must last.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	if err := l.start(cmd, place.Nodes); err != nil {
		return err.Error()
	}
	pid.Store(int64(cmd.Process.Pid))
	if err := cmd.Wait(); err != nil {
		return err.Error()
	}
	return "exit status 0"
}

// start has the process inherit its nodes from the calling thread, so that they hold for its every thread and page.
func (l Launcher) start(cmd *exec.Cmd, nodes []host.Node) error {
	if len(nodes) == 0 {
		return cmd.Start()
	}
	release, err := host.Confine(nodes)
	if err != nil {
		l.Log.Warn("a local worker may run on any NUMA node, because it could not be kept on its own", "error", err)
		return cmd.Start()
	}
	defer release()
	return cmd.Start()
}

// NATSFlags are a worker's flags for a connection. They leave out the URL and the token, which can hold secrets.
func NATSFlags(cfg transport.Config) (flags []string) {
	for _, flag := range [][2]string{
		{"--cluster", cfg.Cluster}, {"--nats-creds", cfg.CredentialsFile}, {"--nats-nkey", cfg.NKeyFile},
		{"--nats-ca", cfg.CAFile}, {"--nats-cert", cfg.CertFile}, {"--nats-key", cfg.KeyFile},
	} {
		if flag[1] != "" {
			flags = append(flags, flag[0], flag[1])
		}
	}
	return flags
}
