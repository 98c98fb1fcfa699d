// Package worker runs one rank: it joins a coordinator over NATS, loads its share of the model and executes steps.
// It sees tokens, never text, and decides nothing.
package worker

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"time"

	"github.com/lockstep/lockstep/internal/arch"
	"github.com/lockstep/lockstep/internal/engine/cpu"
	"github.com/lockstep/lockstep/internal/files/checkpoint"
	"github.com/lockstep/lockstep/internal/files/hub"
	"github.com/lockstep/lockstep/internal/host"
	"github.com/lockstep/lockstep/internal/telemetry/logqueue"
	"github.com/lockstep/lockstep/internal/wire"
	"github.com/lockstep/lockstep/transport"
	"github.com/lockstep/lockstep/worker/internal/collective"
	"github.com/lockstep/lockstep/worker/internal/track"
)

// Config describes one worker. Fields may be added; zero always means the default.
type Config struct {
	NATS transport.Config // the coordinator's; it needs a URL

	// Model is this host's own copy of the weights, as a folder, a GGUF file or a hub name.
	// Without one, the coordinator sends the worker its share, which is kept under CacheDir.
	Model    string
	CacheDir string // by default "lockstep" in the user's cache folder

	Threads int // at most, and by default, the cores that the process may use
	// LinkListen is the HOST:PORT for direct links: by default a free port, on the address that reaches NATS.
	LinkListen string
	Role       string // decode or prefill, to join only such a group; by default either

	Log *slog.Logger // by default slog.Default
}

const (
	// Assembly cannot be preempted, so heartbeats and NATS need processors that no compute thread holds.
	spareProcs   = 2
	maxThreads   = 1024
	dialInterval = 200 * time.Millisecond
)

// Run serves until ctx ends, through any number of coordinators, and then returns nil. It returns an error
// if the worker is refused. It raises GOMAXPROCS above the number of threads.
func Run(ctx context.Context, cfg Config) error {
	log, stopLog := logqueue.New(cfg.Log)
	defer stopLog()
	w := &worker{cfg: cfg, log: log, tracker: track.New(), changed: make(chan struct{}, 1)}
	defer w.close()
	err := w.open(ctx)
	if err == nil {
		err = w.serve(ctx)
	}
	if ctx.Err() != nil {
		return nil
	}
	return err
}

// worker is what outlives an epoch.
type worker struct {
	cfg   Config
	log   *slog.Logger
	hello wire.Hello

	// Heartbeats have a connection of their own, so that tensors cannot delay them.
	control, data *transport.Conn
	listener      *collective.Listener

	files   *checkpoint.Checkpoint // nil without its own weights
	pool    *cpu.Pool
	tracker *track.Tracker
	changed chan struct{} // asks for a heartbeat now

	// loaded belongs to the running epoch's goroutine, and between epochs to the control loop.
	loaded *share
}

func (w *worker) open(ctx context.Context) error {
	if w.cfg.NATS.URL == "" {
		return errors.New("no NATS URL: give the one that the coordinator has logged")
	}
	isa, err := cpu.ISA()
	if err != nil {
		return err
	}
	threads := cmp.Or(w.cfg.Threads, host.DefaultThreads())
	if threads < 1 || threads > maxThreads {
		return fmt.Errorf("--threads %d: use 1 to %d", threads, maxThreads)
	}
	if cores := host.DefaultThreads(); threads > cores {
		w.log.Info("--threads is lowered to the cores that this worker may use", "asked", threads, "threads", cores)
		threads = cores
	}
	id := cmp.Or(host.ChildID(ctx), rand.Text())
	if !wire.ValidWorkerID(id) {
		return fmt.Errorf("worker id %q: use 1 to 64 letters, digits, _ and -", id)
	}
	if role := w.cfg.Role; role != "" && role != wire.DecodeRole && role != wire.PrefillRole {
		return fmt.Errorf("--role %q: use decode or prefill", role)
	}
	w.hello = wire.Hello{
		Worker: id, Proof: wire.Proof(w.cfg.NATS.Token, id), Version: host.Version(), Role: w.cfg.Role,
		OldestProtocol: wire.OldestProtocol, Protocol: wire.Protocol, Arithmetic: arch.ArithmeticVersion,
		Host: host.Name(), PID: os.Getpid(), CPU: host.CPUName(), ISA: isa, Threads: threads,
		TensorTypes: arch.TensorTypes(),
	}
	if err := w.openWeights(ctx); err != nil {
		return err
	}
	if w.control, err = w.dial(ctx); err != nil {
		return err
	}
	if w.data, err = w.dial(ctx); err != nil {
		return err
	}
	if err := w.listen(); err != nil {
		return err
	}
	runtime.GOMAXPROCS(max(runtime.GOMAXPROCS(0), threads+spareProcs))
	w.pool = cpu.NewPool(threads)
	return nil
}

func (w *worker) openWeights(ctx context.Context) error {
	if w.cfg.CacheDir == "" {
		base, err := os.UserCacheDir()
		if err != nil {
			base = os.TempDir()
		}
		w.cfg.CacheDir = filepath.Join(base, "lockstep")
	}
	if w.cfg.Model == "" {
		return nil
	}
	path, err := hub.Resolve(ctx, w.cfg.Model, hub.Options{Progress: os.Stderr})
	if err != nil {
		return err
	}
	if w.files, err = checkpoint.Open(path); err != nil {
		return err
	}
	stamp, err := w.files.Stamp()
	if digest, known := strings.CutPrefix(os.Getenv(wire.KnownWeightsVariable), stamp+" "); known || err != nil {
		w.hello.Digest = digest
		return err
	}
	w.hello.Digest, err = w.files.Digest()
	return err
}

// dial waits for NATS, because a worker may start before its coordinator.
func (w *worker) dial(ctx context.Context) (*transport.Conn, error) {
	for first := true; ; first = false {
		conn, err := transport.Dial(w.cfg.NATS)
		if !errors.Is(err, transport.ErrUnreachable) {
			return conn, err
		}
		if first {
			w.log.Info("waiting for NATS", "error", err)
		}
		select {
		case <-time.After(dialInterval):
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

func (w *worker) listen() (err error) {
	reachable := netip.AddrFrom4([4]byte{127, 0, 0, 1})
	if local, err := netip.ParseAddrPort(w.control.LocalAddr()); err == nil {
		reachable = local.Addr()
	}
	if w.listener, err = collective.Listen(cmp.Or(w.cfg.LinkListen, net.JoinHostPort(reachable.String(), "0"))); err != nil {
		return err
	}
	if bound := w.listener.Addr().Addr().Unmap(); !bound.IsUnspecified() {
		reachable = bound
	}
	w.hello.LinkAddress = netip.AddrPortFrom(reachable, w.listener.Addr().Port()).String()
	return nil
}

func (w *worker) close() {
	w.unload()
	for _, conn := range []*transport.Conn{w.control, w.data} {
		if conn != nil {
			conn.Close()
		}
	}
	if w.listener != nil {
		w.listener.Close()
	}
	if w.pool != nil {
		w.pool.Close()
	}
	if w.files != nil {
		_ = w.files.Close()
	}
}

func (w *worker) dropped(err error) { w.log.Warn("dropped a frame", "error", err) }
