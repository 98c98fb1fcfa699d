package worker

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/lockstep/lockstep/internal/fault"
	"github.com/lockstep/lockstep/internal/host"
	"github.com/lockstep/lockstep/internal/report"
	"github.com/lockstep/lockstep/internal/telemetry/tracing"
	"github.com/lockstep/lockstep/internal/wire"
	"github.com/lockstep/lockstep/transport"
)

const (
	helloPatience = time.Second
	// Without a pulse for this many heartbeats a worker leaves its epoch, which bounds every wait in it.
	// Counting beats instead of time means that a worker which was itself frozen does not give up at once.
	orphanBeats = int(time.Minute / wire.BeatInterval)
	// Past this backlog control frames are dropped; the coordinator repeats them.
	controlBacklog = 64
	// A rank that has been idle for this many beats rests: it beats only in answer to a pulse, or when one is late.
	beatsBeforeRest = 10
	latePulse       = wire.PulseInterval + wire.BeatInterval/2
)

// control is the state of the goroutine that talks to the coordinator. It never computes.
type control struct {
	*worker
	session   string // the coordinator's; empty until it has admitted this worker
	waiting   bool   // has logged that there is no coordinator
	lastEpoch uint64 // the highest assigned or fenced in this session
	epoch     *epoch // nil between epochs

	pulse             wire.Pulse
	pulseHeardAt      report.Micros
	beatsWithoutPulse int

	ticker    *time.Ticker
	progress  uint64 // as of the last beat
	idleBeats int

	tracer         *tracing.Tracer
	tracesEndpoint string
}

func (w *worker) serve(ctx context.Context) error {
	orders, stopOrders, err := w.inbox(wire.OrderSubject(w.hello.Worker))
	if err != nil {
		return err
	}
	defer stopOrders()
	pulses, stopPulses, err := w.inbox(wire.PulseSubject)
	if err != nil {
		return err
	}
	defer stopPulses()
	c := &control{worker: w, ticker: time.NewTicker(wire.BeatInterval)}
	defer c.stop()
	for err = c.tick(ctx); err == nil; {
		var ended chan struct{}
		if c.epoch != nil {
			ended = c.epoch.ended
		}
		select {
		case <-c.ticker.C:
			err = c.tick(ctx)
		case m := <-orders:
			c.obey(ctx, m)
		case m := <-pulses:
			c.hear(m)
		case <-w.changed:
			c.sendBeat()
		case <-ended:
			c.epoch = nil
			c.sendBeat()
		case <-w.control.Closed():
			err = fmt.Errorf("NATS at %s no longer accepts this worker: start it with the cluster's current token", w.cfg.NATS)
		case <-ctx.Done():
			err = ctx.Err()
		}
	}
	return err
}

func (w *worker) inbox(subject string) (<-chan transport.Message, func(), error) {
	messages := make(chan transport.Message, controlBacklog)
	stop, err := w.control.Subscribe(subject, wire.MaxControlBytes, func(m transport.Message) {
		if m.Err != nil {
			w.dropped(m.Err)
			return
		}
		select {
		case messages <- m:
		default:
		}
	})
	return messages, stop, err
}

func (c *control) stop() {
	c.ticker.Stop()
	if c.epoch != nil {
		c.epoch.cancel()
		<-c.epoch.ended
	}
	if c.tracer != nil {
		c.tracer.Close()
	}
}

func (c *control) tick(ctx context.Context) error {
	if c.session == "" {
		if c.epoch != nil {
			return nil // still leaving it
		}
		return c.join(ctx)
	}
	if c.beatsWithoutPulse++; c.beatsWithoutPulse > orphanBeats {
		c.leave("the coordinator has been silent for a minute")
	}
	c.sendBeat()
	return nil
}

// join fails only for a refusal; whatever else goes wrong, the next tick tries again.
func (c *control) join(ctx context.Context) error {
	hello := c.hello
	if hello.FreeBytes = host.FreeBytes(); c.loaded != nil {
		hello.FreeBytes += c.loaded.spec.WeightBytes()
	}
	reply, err := c.control.Request(ctx, wire.HelloSubject, wire.Encode(hello), helloPatience)
	if err != nil {
		if !c.waiting && errors.Is(err, transport.ErrNoListener) {
			c.waiting = true
			c.log.Info("waiting for a coordinator", "nats", c.cfg.NATS.String(), "cluster", c.cfg.NATS.Cluster)
		}
		return nil
	}
	welcome, err := wire.Decode[wire.Welcome](reply)
	switch {
	case err != nil:
		c.dropped(err)
	case welcome.Refusal != "":
		return errors.New("refused by the coordinator: " + welcome.Refusal)
	default:
		c.session, c.waiting, c.lastEpoch, c.beatsWithoutPulse, c.pulse = welcome.Session, false, 0, 0, wire.Pulse{}
		c.pulseHeardAt = report.At(time.Now())
		c.log.Info("joined", "nats", c.cfg.NATS.String(), "isa", hello.ISA, "threads", hello.Threads)
		c.sendBeat()
	}
	return nil
}

func (c *control) leave(reason string) {
	c.log.Warn("leaving the cluster, to join it again", "reason", reason)
	if c.session = ""; c.epoch != nil {
		c.epoch.cancel()
	}
}

func (c *control) hear(m transport.Message) {
	pulse, err := wire.Decode[wire.Pulse](m.Frame)
	if err != nil {
		c.dropped(err)
	} else if pulse.Session == c.session {
		c.pulse, c.pulseHeardAt, c.beatsWithoutPulse = *pulse, report.At(time.Now()), 0
		if c.isResting() {
			c.sendBeat()
		}
	}
}

func (c *control) obey(ctx context.Context, m transport.Message) {
	order, err := wire.Decode[wire.Order](m.Frame)
	switch {
	case err != nil:
		c.dropped(err)
	case c.session == "":
	case order.Rejoin:
		c.leave("the coordinator does not know this worker")
	case order.Session != c.session:
	case order.Assign != nil:
		if c.epoch == nil && order.Assign.Epoch > c.lastEpoch {
			c.lastEpoch = order.Assign.Epoch
			c.epoch = c.startEpoch(ctx, order.Assign, c.tracerFor(order.Assign.TracesEndpoint))
			c.sendBeat()
		}
	case order.Dump:
		_ = m.Reply(wire.Encode(wire.Dump{Beat: c.beat(), Segments: c.tracker.Segments(), Stacks: host.Stacks()})) // the report does without
	default:
		c.lastEpoch = max(c.lastEpoch, order.Fence)
		if c.epoch != nil && c.epoch.Epoch <= order.Fence {
			c.epoch.cancel()
		}
	}
}

// tracerFor keeps one exporter for as long as coordinators name the same endpoint.
func (c *control) tracerFor(endpoint string) *tracing.Tracer {
	if c.tracer == nil || endpoint != c.tracesEndpoint {
		if c.tracer != nil {
			c.tracer.Close()
		}
		var err error
		if c.tracer, err = tracing.New("lockstep-worker", endpoint, c.log); err != nil {
			c.log.Warn("this worker exports no spans", "error", err)
			c.tracer = tracing.Off()
		}
		c.tracesEndpoint = endpoint
	}
	return c.tracer
}

func (c *control) beat() wire.Beat {
	var beat wire.Beat
	if c.epoch != nil {
		beat = c.epoch.state()
	}
	beat.Worker = c.hello.Worker
	beat.Position, beat.Steps = c.tracker.Report()
	beat.Progress = c.pool.Progress() + c.tracker.Moves() + c.data.ReceivedBytes()
	beat.SentAt, beat.PulseSentAt, beat.PulseHeardAt = report.At(time.Now()), c.pulse.SentAt, c.pulseHeardAt
	return beat
}

func (c *control) sendBeat() {
	beat, rested := c.beat(), c.isResting()
	if c.idleBeats++; !beat.Ready || beat.Trouble != nil || beat.Phase != fault.Idle || beat.Progress != c.progress || c.beatsWithoutPulse > 0 && rested {
		c.idleBeats, c.progress = 0, beat.Progress
	}
	if beat.Resting = c.isResting(); beat.Resting {
		c.ticker.Reset(latePulse)
	} else if rested {
		c.ticker.Reset(wire.BeatInterval)
	}
	if c.session != "" {
		_ = c.control.Publish(wire.BeatSubject, wire.Encode(beat)) // a missing beat is itself the signal
	}
}

func (c *control) isResting() bool { return c.idleBeats >= beatsBeforeRest }
