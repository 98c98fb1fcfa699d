package worker

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/lockstep/lockstep/internal/host"
	"github.com/lockstep/lockstep/internal/session"
	"github.com/lockstep/lockstep/internal/telemetry/tracing"
	"github.com/lockstep/lockstep/internal/wire"
	"github.com/lockstep/lockstep/transport"
	"github.com/lockstep/lockstep/worker/internal/rank"
)

// Past this backlog control frames are dropped; the coordinator repeats them.
const controlBacklog = 64

// Heartbeats repeat a reading of the process's memory for this long.
const memoryInterval = 2 * time.Second

// controller is the goroutine that talks to the coordinator. It decides nothing and never computes:
// it carries events to the session's machine, and carries out the effects.
type controller struct {
	*worker
	machine *session.Machine
	runner  *rank.Runner
	// order is the message of the last order, to which a dump is the reply.
	order transport.Message

	tracer         *tracing.Tracer
	tracesEndpoint string

	residentBytes int64
	measuredAt    time.Time
}

// serve returns when ctx ends or the machine gives up.
func serve(ctx context.Context, w *worker) error {
	c := &controller{worker: w, machine: session.New(w.hello.Worker), runner: rank.NewRunner(w.Resources)}
	defer c.stop()
	orders, stopOrders, err := c.inbox(wire.OrderSubject(w.hello.Worker))
	if err != nil {
		return err
	}
	defer stopOrders()
	pulses, stopPulses, err := c.inbox(wire.PulseSubject)
	if err != nil {
		return err
	}
	defer stopPulses()
	tick := time.NewTimer(0)
	defer tick.Stop()
	quit := w.cfg.Quit
	for c.machine.State() != session.Exited {
		var event session.Event
		select {
		case <-tick.C:
			event = session.Tick{Activity: c.activity()}
		case c.order = <-orders:
			event = c.decodeOrder(c.order)
		case m := <-pulses:
			event = c.decodePulse(m)
		case event = <-c.runner.Events():
			if _, hasEnded := event.(session.EpochEnded); hasEnded && c.DeviceErr() != nil {
				return c.DeviceErr()
			}
		case <-w.control.Closed():
			err := fmt.Errorf("NATS at %s no longer accepts this worker: start it with the cluster's current token", w.cfg.NATS)
			event = session.LinkLost{Err: err}
		case err := <-w.control.Denied():
			event = session.LinkLost{Err: err}
		case err := <-w.Data.Denied():
			event = session.LinkLost{Err: err}
		case <-quit:
			quit = nil
			event = session.Quit{}
		case <-ctx.Done():
			return ctx.Err()
		}
		for event != nil {
			if event, err = c.handle(ctx, event); err != nil {
				return err
			}
		}
		w.probes.isReady.Store(c.machine.IsReady())
		tick.Reset(time.Until(c.machine.NextTick()))
	}
	return nil
}

// handle carries out the effects of one event. If one of them is a hello, it returns the outcome as the next event.
func (c *controller) handle(ctx context.Context, event session.Event) (next session.Event, err error) {
	for _, effect := range c.machine.Handle(time.Now(), event) {
		switch e := effect.(type) {
		case session.SendHello:
			next = c.sayHello(ctx)
		case session.SendBeat:
			// A missing beat is itself the signal.
			_ = c.control.Publish(wire.BeatSubject, wire.Encode(c.complete(e.Beat)))
		case session.SendDump:
			// If the reply is lost, the stall report does without it.
			_ = c.order.Reply(wire.Encode(wire.Dump{Beat: c.complete(e.Beat), Segments: c.Tracker.Segments(), Stacks: host.Stacks()}))
		case session.StartEpoch:
			c.runner.Start(ctx, e.Assignment, c.tracerFor(e.Assignment.TracesEndpoint))
		case session.EndEpoch:
			c.runner.Stop()
		case session.LogWaiting:
			c.Log.Info("waiting for a coordinator", "nats", c.cfg.NATS.String(), "cluster", c.cfg.NATS.Cluster)
		case session.LogJoined:
			c.Log.Info("joined", "nats", c.cfg.NATS.String(), "device", c.hello.Device, "isa", c.hello.ISA, "threads", c.hello.Threads)
		case session.LogLeft:
			c.Log.Warn("leaving the cluster, to join it again", "reason", e.Reason)
		case session.LogNewLeader:
			c.Log.Info("another coordinator leads", "term", e.Term)
		case session.Exit:
			return nil, e.Err
		}
	}
	return next, nil
}

// sayHello waits for the answer, so that an order which follows the welcome closely cannot overtake it.
// A worker that has not been admitted has nothing else to do.
func (c *controller) sayHello(ctx context.Context) session.Event {
	hello := c.hello
	if c.GPU == nil {
		hello.FreeBytes = host.FreeBytes() + c.runner.LoadedBytes()
	}
	reply, err := c.control.Request(ctx, wire.HelloSubject, wire.Encode(hello), session.HelloTimeout)
	if err != nil {
		return session.HelloFailed{NoCoordinator: errors.Is(err, transport.ErrNoListener)}
	}
	welcome, err := wire.Decode[wire.Welcome](reply)
	if err != nil {
		c.dropped(err)
		return session.HelloFailed{}
	}
	return session.Welcomed{Welcome: *welcome}
}

func (c *controller) inbox(subject string) (<-chan transport.Message, func(), error) {
	messages := make(chan transport.Message, controlBacklog)
	stop, err := c.control.Subscribe(subject, wire.MaxControlBytes, func(m transport.Message) {
		if m.Err != nil {
			c.dropped(m.Err)
			return
		}
		select {
		case messages <- m:
		default:
		}
	})
	return messages, stop, err
}

// decodeOrder returns nil for a damaged frame.
func (c *controller) decodeOrder(m transport.Message) session.Event {
	order, err := wire.Decode[wire.Order](m.Frame)
	if err != nil {
		c.dropped(err)
		return nil
	}
	return session.Ordered{Order: *order}
}

// decodePulse returns nil for a damaged frame.
func (c *controller) decodePulse(m transport.Message) session.Event {
	pulse, err := wire.Decode[wire.Pulse](m.Frame)
	if err != nil {
		c.dropped(err)
		return nil
	}
	return session.Pulsed{Pulse: *pulse, Activity: c.activity()}
}

func (c *controller) dropped(err error) { c.Log.Warn("dropped a frame", "error", err) }

func (c *controller) activity() session.Activity {
	return session.Activity{Phase: c.Tracker.Site().Phase, Progress: c.progress()}
}

func (c *controller) progress() uint64 {
	return c.Pool.Progress() + c.Tracker.Moves() + c.Data.ReceivedBytes()
}

// complete adds to a heartbeat what only the rank knows.
func (c *controller) complete(beat wire.Beat) wire.Beat {
	beat.Position, beat.Steps = c.Tracker.Report()
	beat.Progress = c.progress()
	if time.Since(c.measuredAt) > memoryInterval {
		c.residentBytes, c.measuredAt = host.ResidentBytes(), time.Now()
	}
	beat.ResidentBytes = c.residentBytes
	return beat
}

// tracerFor keeps one exporter for as long as coordinators name the same endpoint.
func (c *controller) tracerFor(endpoint string) *tracing.Tracer {
	if c.tracer != nil && endpoint == c.tracesEndpoint {
		return c.tracer
	}
	c.closeTracer()
	tracer, err := tracing.New("lockstep-worker", endpoint, c.Log)
	if err != nil {
		c.Log.Warn("this worker exports no spans", "error", err)
		tracer = tracing.Off()
	}
	c.tracer = tracer
	c.tracesEndpoint = endpoint
	return tracer
}

func (c *controller) closeTracer() {
	if c.tracer != nil {
		c.tracer.Close()
	}
}

func (c *controller) stop() {
	c.runner.Close()
	c.closeTracer()
}
