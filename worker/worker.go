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
	"runtime"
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
	"github.com/lockstep/lockstep/worker/internal/rank"
	"github.com/lockstep/lockstep/worker/internal/track"
)

// Config describes one worker. Fields may be added; zero always means the default.
type Config struct {
	// NATS is the coordinator's. It needs a URL.
	NATS transport.Config

	// Model is this host's own copy of the weights, as a folder, a GGUF file or a hub name.
	// Without one, the coordinator sends the worker its share.
	Model string
	// CacheDir keeps the weights that were sent. Default: lockstep in the user's cache folder.
	CacheDir string

	// Device is cpu, vulkan:N, or auto for the first GPU that passes its self-test, if there is one. Default: auto.
	Device string
	// Threads counts the compute threads. Default, and at most: the cores that the process may use.
	Threads int
	// LinkListen is the HOST:PORT for direct links. Default: a free port on the address that reaches NATS.
	LinkListen string
	// Role is decode or prefill, to join only such a group. Default: either.
	Role string

	// HealthListen is a HOST:PORT at which GET /health says that the process lives, and GET /ready that it has joined
	// and loaded. Default: none.
	HealthListen string
	// Quit, once it is closed, has Run return as soon as the coordinator has given the worker's rank to another.
	Quit <-chan struct{}

	// ChildID is the value of --child, which a coordinator adds to its WorkerCommand to recognize the process that it
	// started. Leave it empty in any other worker, because an id must never be used twice.
	ChildID string

	// Log receives the worker's log. Default: slog.Default.
	Log *slog.Logger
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
	w := &worker{cfg: cfg, Resources: rank.Resources{Log: log, Tracker: track.New(), CacheDir: cfg.CacheDir, NATS: cfg.NATS}}
	defer w.close()
	opening, cancel := context.WithCancel(ctx)
	defer cancel()
	go func() {
		select {
		case <-cfg.Quit:
			cancel()
		case <-opening.Done():
		}
	}()
	err := w.open(opening)
	if err == nil {
		err = serve(ctx, w)
	}
	if opening.Err() != nil {
		return nil
	}
	return err
}

// worker is what the process holds open from its start to its end.
type worker struct {
	rank.Resources
	cfg   Config
	hello wire.Hello
	// control is the connection for heartbeats and orders. It is apart from Data, so that tensors cannot delay them.
	control *transport.Conn
	probes  probes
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
		w.Log.Info("--threads is lowered to the cores that this worker may use", "asked", threads, "threads", cores)
		threads = cores
	}
	id := cmp.Or(w.cfg.ChildID, rand.Text())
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
		TensorTypes: arch.TensorTypes(), Capabilities: wire.Capabilities(),
	}
	if err := w.probes.listen(w.cfg.HealthListen); err != nil {
		return err
	}
	if err := w.openDevice(); err != nil {
		return err
	}
	if err := w.openWeights(ctx); err != nil {
		return err
	}
	if w.control, err = w.dial(ctx); err != nil {
		return err
	}
	if w.Data, err = w.dial(ctx); err != nil {
		return err
	}
	if err := w.listen(); err != nil {
		return err
	}
	runtime.GOMAXPROCS(max(runtime.GOMAXPROCS(0), threads+spareProcs))
	w.Pool = cpu.NewPool(threads)
	return nil
}

func (w *worker) openWeights(ctx context.Context) (err error) {
	if w.CacheDir == "" {
		w.CacheDir = host.CacheDirOrTemp()
	}
	// A child is given the coordinator's own path. It compares the files with each assignment, which takes no hashing.
	if w.cfg.Model == "" || w.cfg.ChildID != "" {
		w.Model = w.cfg.Model
		return nil
	}
	if w.Model, err = hub.Resolve(ctx, w.cfg.Model, hub.Options{Progress: os.Stderr}); err != nil {
		return err
	}
	if w.Opened, err = checkpoint.Open(w.Model); err != nil {
		return err
	}
	w.hello.Digest, err = w.Opened.Files().Digest(ctx, checkpoint.Hashing{})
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
			w.Log.Info("waiting for NATS", "error", err)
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
	if w.Listener, err = collective.Listen(cmp.Or(w.cfg.LinkListen, net.JoinHostPort(reachable.String(), "0"))); err != nil {
		return err
	}
	if bound := w.Listener.Addr().Addr().Unmap(); !bound.IsUnspecified() {
		reachable = bound
	}
	w.hello.LinkAddress = netip.AddrPortFrom(reachable, w.Listener.Addr().Port()).String()
	return nil
}

func (w *worker) close() {
	w.probes.close()
	for _, conn := range []*transport.Conn{w.control, w.Data} {
		if conn != nil {
			conn.Close()
		}
	}
	if w.Listener != nil {
		w.Listener.Close()
	}
	if w.Pool != nil {
		w.Pool.Close()
	}
	if w.GPU != nil {
		w.GPU.Close()
	}
	if w.Opened != nil {
		_ = w.Opened.Close()
	}
}
