package rank

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/lockstep/lockstep/internal/arch"
	"github.com/lockstep/lockstep/internal/fault"
	"github.com/lockstep/lockstep/internal/session"
	"github.com/lockstep/lockstep/internal/telemetry/tracing"
	"github.com/lockstep/lockstep/internal/wire"
	"github.com/lockstep/lockstep/transport"
	"github.com/lockstep/lockstep/worker/internal/collective"
)

// The coordinator has at most one step in flight per pipeline stage, and one more.
// Past this backlog a step is dropped, which the next one's number shows.
const stepBacklog = 256

// A NATS node takes up to 1.1 s to try a route again, and the coordinator lets a rank link for 2 s.
const routeTimeout = 1500 * time.Millisecond

// epoch is a worker's time as one rank of one group.
type epoch struct {
	*wire.Assignment
	*Resources
	share  *share
	tracer *tracing.Tracer
	events chan<- session.Event
}

// run returns only when ctx has ended.
func (e *epoch) run(ctx context.Context) {
	spec := arch.Spec{
		Config: e.Config, Quantization: e.Quantization, KVFormat: e.KVFormat, Layout: e.Layout, Rank: e.Rank,
		Pages: e.Pages, WindowPages: e.WindowPages, States: e.States, StateDrafts: e.StateDrafts,
	}
	if err := e.check(spec); err != nil {
		e.fail(ctx, err)
		return
	}
	peers, err := collective.Join(e.Data, e.Assignment, e.Tracker, e.dropped)
	if err != nil {
		e.fail(ctx, err)
		return
	}
	defer peers.Close()
	steps := make(chan *wire.Step, stepBacklog)
	stop, err := e.Data.Subscribe(wire.StepSubject(e.Epoch), wire.MaxDataBytes, func(m transport.Message) { e.receive(m, steps) })
	if err != nil {
		e.fail(ctx, err)
		return
	}
	defer stop()
	stopEcho, err := e.Data.Echo(wire.RankEchoSubject(e.Epoch, e.Rank))
	if err != nil {
		e.fail(ctx, err)
		return
	}
	defer stopEcho()
	if err := e.prepare(ctx, spec, peers); err != nil {
		e.fail(ctx, err)
		return
	}
	x := &executor{epoch: e, peers: peers, ctx: ctx}
	e.fail(ctx, x.run(steps))
}

// fail reports trouble and waits for the fence. The links stay open meanwhile, so that no peer blames this rank.
func (e *epoch) fail(ctx context.Context, err error) {
	if ctx.Err() != nil {
		return
	}
	trouble, named := errors.AsType[*fault.Error](err)
	if !named {
		trouble = &fault.Error{Rank: e.Rank, Site: e.Tracker.Site(), Cause: fault.Refused, Detail: err.Error()}
		if trouble.Step > 0 && e.DeviceErr() != nil {
			trouble.Cause = fault.DeviceFailed
		}
	}
	e.Log.Warn("cannot go on in this epoch", "rank", e.Rank, "error", trouble)
	e.events <- session.EpochFailed{Epoch: e.Epoch, Trouble: trouble}
	<-ctx.Done()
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
	if m.Err != nil {
		e.dropped(m.Err)
		return
	}
	step, err := wire.Decode[wire.Step](m.Frame)
	if err != nil {
		e.dropped(err)
		return
	}
	if step.Epoch != e.Epoch {
		return
	}
	e.Tracker.Received(step.Number)
	select {
	case steps <- step:
	default:
	}
}

func (e *epoch) dropped(err error) { e.Log.Warn("dropped a frame", "error", err) }

// prepare links and loads side by side, and then says that the rank is ready.
func (e *epoch) prepare(ctx context.Context, spec arch.Spec, peers *collective.Peers) error {
	var linking sync.WaitGroup
	loaded := session.Loaded{Epoch: e.Epoch}
	if len(e.LinkAddresses) > 0 {
		linking.Go(func() {
			if err := peers.Link(ctx, e.Listener, e.Assignment); err != nil {
				loaded.LinkFailure = err.Error()
			}
			var whyNot map[int]error
			loaded.SharesMemoryWith, whyNot = peers.SharedMemory()
			for peer, reason := range whyNot {
				e.Log.Debug("a link stays on TCP", "rank", e.Rank, "peer", peer, "reason", reason)
			}
		})
	}
	err := e.share.loadModel(ctx, spec, e.Assignment)
	if err == nil {
		e.share.loadDrafter(ctx, e.Drafter)
		e.Tracker.Enter(fault.NoLayer, fault.Link)
		e.awaitRoutes(ctx)
	}
	linking.Wait()
	if err != nil {
		return err
	}
	if e.WantsLabels {
		loaded.Labels = e.share.holdings.Labels()
	}
	// A step must not be sent before NATS knows of this rank's subscriptions.
	for e.Data.Flush(ctx) != nil {
		select {
		case <-time.After(wire.BeatInterval):
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	e.Tracker.Enter(fault.NoLayer, fault.Idle)
	e.events <- loaded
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
		if rank != e.Rank && !e.IsRehearsal {
			asking.Go(func() { e.Data.AwaitEcho(ctx, wire.RankEchoSubject(e.Epoch, rank)) })
		}
	}
	e.Data.AwaitEcho(ctx, wire.EchoSubject)
	asking.Wait()
}
