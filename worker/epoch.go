package worker

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"runtime/debug"
	"sync"
	"time"

	"github.com/lockstep/lockstep/internal/arch"
	"github.com/lockstep/lockstep/internal/engine/model"
	"github.com/lockstep/lockstep/internal/engine/sample"
	"github.com/lockstep/lockstep/internal/fault"
	"github.com/lockstep/lockstep/internal/files/checkpoint"
	"github.com/lockstep/lockstep/internal/host"
	"github.com/lockstep/lockstep/internal/telemetry/tracing"
	"github.com/lockstep/lockstep/internal/wire"
	"github.com/lockstep/lockstep/transport"
	"github.com/lockstep/lockstep/worker/internal/collective"
	"github.com/lockstep/lockstep/worker/internal/weights"
)

// The coordinator has at most one step in flight per pipeline stage, and one more.
// Past this backlog a step is dropped, which the next one's number shows.
const stepBacklog = 256

// A NATS node takes up to 1.1 s to try a route again, and the coordinator lets a rank link for 2 s.
const routeTimeout = 1500 * time.Millisecond

// share is the loaded part of a model. It is kept for as long as assignments ask for the same one.
type share struct {
	spec    arch.Spec
	digest  string
	model   *model.Model
	sampler *sample.Sampler
	drafts  loadedDrafter
}

// epoch is a worker's time as one rank of one group.
type epoch struct {
	*wire.Assignment
	*worker
	tracer *tracing.Tracer
	cancel context.CancelFunc
	ended  chan struct{}

	mu     sync.Mutex
	status wire.Beat
}

func (w *worker) startEpoch(ctx context.Context, a *wire.Assignment, tracer *tracing.Tracer) *epoch {
	ctx, cancel := context.WithCancel(ctx)
	e := &epoch{Assignment: a, worker: w, tracer: tracer, cancel: cancel, ended: make(chan struct{}), status: wire.Beat{Epoch: a.Epoch}}
	w.tracker.Reset(a.FirstStep - 1)
	w.tracker.Enter(fault.NoLayer, fault.Load)
	go func() {
		defer close(e.ended)
		defer w.tracker.Reset(0)
		e.run(ctx)
	}()
	return e
}

func (e *epoch) state() wire.Beat {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.status
}

func (e *epoch) announce(change func(*wire.Beat)) {
	e.mu.Lock()
	change(&e.status)
	e.mu.Unlock()
	select {
	case e.changed <- struct{}{}:
	default:
	}
}

// fail reports trouble and waits for the fence. The links stay open meanwhile, so that no peer blames this rank.
func (e *epoch) fail(ctx context.Context, err error) {
	if ctx.Err() != nil {
		return
	}
	trouble, named := errors.AsType[*fault.Error](err)
	if !named {
		trouble = &fault.Error{Rank: e.Rank, Site: e.tracker.Site(), Cause: fault.Refused, Detail: err.Error()}
	}
	e.log.Warn("cannot go on in this epoch", "rank", e.Rank, "error", trouble)
	e.announce(func(b *wire.Beat) { b.Trouble = trouble })
	<-ctx.Done()
}

func (e *epoch) run(ctx context.Context) {
	spec := arch.Spec{Config: e.Config, Quantization: e.Quantization, Layout: e.Layout, Rank: e.Rank, Pages: e.Pages}
	if err := e.check(spec); err != nil {
		e.fail(ctx, err)
		return
	}
	peers, err := collective.Join(e.data, e.Assignment, e.tracker, e.dropped)
	if err != nil {
		e.fail(ctx, err)
		return
	}
	defer peers.Close()
	steps := make(chan *wire.Step, stepBacklog)
	stop, err := e.data.Subscribe(wire.StepSubject(e.Epoch), wire.MaxDataBytes, func(m transport.Message) { e.receive(m, steps) })
	if err != nil {
		e.fail(ctx, err)
		return
	}
	defer stop()
	stopEcho, err := e.data.Echo(wire.RankEchoSubject(e.Epoch, e.Rank))
	if err != nil {
		e.fail(ctx, err)
		return
	}
	defer stopEcho()
	if err := e.prepare(ctx, spec, peers); err != nil {
		e.fail(ctx, err)
		return
	}
	e.fail(ctx, (&executor{epoch: e, peers: peers, ctx: ctx}).run(steps))
}

func (e *epoch) check(spec arch.Spec) error {
	if err := spec.Check(); err != nil {
		return err
	}
	if len(e.LinkAddresses) != 0 && len(e.LinkAddresses) != e.Layout.Ranks() {
		return fmt.Errorf("its assignment has %d link addresses for %d ranks", len(e.LinkAddresses), e.Layout.Ranks())
	}
	return nil
}

func (e *epoch) receive(m transport.Message, steps chan<- *wire.Step) {
	step, err := (*wire.Step)(nil), m.Err
	if err == nil {
		step, err = wire.Decode[wire.Step](m.Frame)
	}
	if err != nil {
		e.dropped(err)
	} else if step.Epoch == e.Epoch {
		e.tracker.Received(step.Number)
		select {
		case steps <- step:
		default:
		}
	}
}

// prepare links and loads side by side, and then says that the rank is ready.
func (e *epoch) prepare(ctx context.Context, spec arch.Spec, peers *collective.Peers) error {
	var linking sync.WaitGroup
	var linkErr error
	if len(e.LinkAddresses) > 0 {
		linking.Go(func() { linkErr = peers.Link(ctx, e.listener, e.Assignment) })
	}
	err := e.load(ctx, spec)
	if err == nil {
		e.loadDrafter(ctx)
		e.tracker.Enter(fault.NoLayer, fault.Link)
		e.awaitRoutes(ctx)
	}
	if linking.Wait(); err != nil {
		return err
	}
	// A step must not be sent before NATS knows of this rank's subscriptions.
	for e.data.Flush(ctx) != nil {
		select {
		case <-time.After(wire.BeatInterval):
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	e.tracker.Enter(fault.NoLayer, fault.Idle)
	e.announce(func(b *wire.Beat) {
		if b.Ready = true; linkErr != nil {
			b.LinkFailure = linkErr.Error()
		}
	})
	return nil
}

// awaitRoutes waits until frames pass between this rank and the coordinator, and every other rank. Heartbeats do not
// show that: they have their own connections, which may be to other nodes of a NATS cluster.
// It then goes on in any case, since only the coordinator can tell whose fault a lasting silence is.
func (e *epoch) awaitRoutes(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, routeTimeout)
	defer cancel()
	var asking sync.WaitGroup
	for rank := range e.Layout.Ranks() {
		if rank != e.Rank {
			asking.Go(func() { e.data.AwaitEcho(ctx, wire.RankEchoSubject(e.Epoch, rank)) })
		}
	}
	e.data.AwaitEcho(ctx, wire.EchoSubject)
	asking.Wait()
}

func (e *epoch) load(ctx context.Context, spec arch.Spec) error {
	if e.loaded != nil && e.loaded.digest == e.Digest && reflect.DeepEqual(e.loaded.spec, spec) {
		return nil
	}
	e.unload()
	if need, free := spec.WeightBytes(), host.FreeBytes(); need > free {
		return fmt.Errorf("its share of the weights needs %s of memory and %s is free: use --quantization, more ranks or a smaller model",
			host.Size(need), host.Size(free))
	}
	var source checkpoint.Source = e.files
	if e.Digest == wire.DummyDigest {
		source = checkpoint.Dummy(e.Config)
	} else if e.files == nil {
		stored := spec
		stored.Quantization = ""
		remote := weights.NewRemote(e.data, e.Digest, e.cfg.CacheDir, stored.WeightBytes(), e.log)
		defer remote.LogTotals()
		source = remote
	}
	host.ReleaseProgram()
	started := time.Now()
	m, err := model.Load(ctx, spec, source, e.pool)
	if err != nil {
		return err
	}
	e.loaded = &share{spec: spec, digest: e.Digest, model: m, sampler: sample.New(e.Config, e.Layout, e.Rank, e.pool)}
	debug.FreeOSMemory() // the read buffers
	e.log.Info("loaded", "rank", e.Rank, "layout", e.Layout.String(), "weights", host.Size(spec.WeightBytes()),
		"took", time.Since(started).Round(time.Millisecond))
	return nil
}

func (w *worker) unload() {
	if w.loaded != nil {
		w.loaded.model.Close()
		w.loaded.drafts.unload()
		w.loaded = nil
	}
}
