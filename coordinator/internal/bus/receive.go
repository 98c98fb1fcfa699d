package bus

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"os"
	"time"

	"github.com/lockstep/lockstep/coordinator/internal/cluster"
	"github.com/lockstep/lockstep/internal/host"
	"github.com/lockstep/lockstep/internal/report"
	"github.com/lockstep/lockstep/internal/wire"
	"github.com/lockstep/lockstep/transport"
)

// Receiver takes what arrives, decoded. Its functions are called on the bus's goroutines, and may wait.
type Receiver struct {
	Cluster func(cluster.Event)
	Result  func(*wire.Result)
	Saved   func(*wire.Saved)
	// Piece answers a rank that moves a checkpoint. Each call has its own goroutine, and a rank asks for one at a time.
	Piece func(*wire.PieceRequest) *wire.Piece
	// Weights answers a worker that has no copy of its own. The reply is encoded before the next call.
	Weights func(*wire.WeightsRequest) wire.Weights
	// Dropped is told of each frame that is damaged or too large.
	Dropped func(subject string, err error)
}

// Serve makes sure that no other coordinator has the cluster's name, and then starts to receive and to send.
func (b *Bus) Serve(ctx context.Context, r Receiver) error {
	if err := subscribe(&r, b.control, wire.PulseSubject, wire.MaxControlBytes, b.hearPulse); err != nil {
		return err
	}
	if b.server == nil && !b.settings.IsTakeover {
		select {
		case <-time.After(5 * wire.PulseInterval / 2):
		case <-b.life.Done():
			return context.Cause(b.life)
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	b.receiver.Store(&r)
	if err := b.subscribeAll(ctx, &r); err != nil {
		return fmt.Errorf("NATS at %s: %w", b.local, err)
	}
	b.senders.Go(func() { b.sendAll(b.orders, func() {}) })
	b.senders.Go(func() { b.sendAll(b.copies, func() {}) })
	b.senders.Go(func() { b.sendAll(b.steps, func() { r.Cluster(cluster.LinkBroke{}) }) })
	b.senders.Go(func() { b.pulse(&r) })
	return nil
}

// subscribeAll takes hellos last, so that no worker joins before its frames can be received.
func (b *Bus) subscribeAll(ctx context.Context, r *Receiver) error {
	result := func(frame *wire.Result, _ transport.Message) { r.Result(frame) }
	saved := func(frame *wire.Saved, _ transport.Message) { r.Saved(frame) }
	beat := func(frame *wire.Beat, _ transport.Message) { r.Cluster(cluster.Beat{Beat: frame}) }
	weights := func(frame *wire.WeightsRequest, m transport.Message) {
		// If the reply is lost, the worker asks again.
		_ = m.Reply(wire.Encode(r.Weights(frame)))
	}
	piece := func(frame *wire.PieceRequest, m transport.Message) {
		// If the reply is lost, the transfer fails, which is a miss.
		go func() { _ = m.Reply(wire.Encode(r.Piece(frame))) }()
	}
	hello := func(frame *wire.Hello, m transport.Message) {
		reply := func(welcome wire.Welcome) { b.orders.send(func() error { return m.Reply(wire.Encode(welcome)) }) }
		r.Cluster(cluster.Hello{Hello: frame, Reply: reply})
	}
	drain := func(frame *wire.Drain, m transport.Message) {
		reply := func(drained wire.Drained) { b.orders.send(func() error { return m.Reply(wire.Encode(drained)) }) }
		r.Cluster(cluster.Drain{Drain: frame, Reply: reply})
	}
	// Only a leader asks for labels, which can make a beat large.
	maxBeatBytes := wire.MaxControlBytes
	if b.settings.Term > 0 {
		maxBeatBytes = wire.MaxDataBytes
	}
	_, echoErr := b.data.Echo(wire.EchoSubject)
	return cmp.Or(
		echoErr,
		subscribe(r, b.data, wire.ResultSubject, wire.MaxDataBytes, result),
		subscribe(r, b.weights, wire.WeightsSubject, wire.MaxControlBytes, weights),
		subscribe(r, b.weights, wire.SavedSubject, wire.MaxDataBytes, saved),
		subscribe(r, b.weights, wire.PieceSubject, wire.MaxDataBytes, piece),
		b.data.Flush(ctx),
		b.weights.Flush(ctx),
		subscribe(r, b.control, wire.BeatSubject, maxBeatBytes, beat),
		subscribe(r, b.control, wire.DrainSubject, wire.MaxControlBytes, drain),
		subscribe(r, b.control, wire.HelloSubject, wire.MaxControlBytes, hello),
	)
}

// subscribe decodes a subject's frames until the connection is closed.
func subscribe[Frame any](r *Receiver, conn *transport.Conn, subject string, maxBytes int, handle func(*Frame, transport.Message)) error {
	_, err := conn.Subscribe(subject, maxBytes, func(m transport.Message) {
		if m.Err != nil {
			r.Dropped(subject, m.Err)
			return
		}
		frame, err := wire.Decode[Frame](m.Frame)
		if err != nil {
			r.Dropped(subject, err)
			return
		}
		handle(frame, m)
	})
	return err
}

// NextPulse fires at the same moments for all who wait on it, so that an idle process wakes once for them all.
func (b *Bus) NextPulse() <-chan time.Time {
	return time.After(wire.PulseInterval - time.Since(b.started)%wire.PulseInterval)
}

// pulse tells the workers that the coordinator lives, and watches the connections.
func (b *Bus) pulse(r *Receiver) {
	pulse := wire.Pulse{Session: b.session, Host: host.Name(), PID: os.Getpid(), Started: report.At(b.started), Term: b.settings.Term}
	var knownBreaks uint64
	for {
		pulse.SentAt = report.At(time.Now())
		if b.mayPublish() {
			// A failure shows as a missing echo.
			_ = b.control.Publish(wire.PulseSubject, wire.Encode(pulse))
		}
		select {
		case <-b.NextPulse():
		case err := <-b.control.Denied():
			b.settings.Fail(err)
		case err := <-b.data.Denied():
			b.settings.Fail(err)
		case err := <-b.weights.Denied():
			b.settings.Fail(err)
		case <-b.control.Closed():
			b.settings.Fail(fmt.Errorf("NATS at %s no longer accepts the token or credentials: restart with current ones", b.local))
			return
		case <-b.life.Done():
			return
		}
		if breaks := b.Breaks(); breaks != knownBreaks {
			knownBreaks = breaks
			r.Cluster(cluster.LinkBroke{})
		}
		if b.server != nil {
			reportStrangers(r, b.server.Refused())
		}
	}
}

func reportStrangers(r *Receiver, refused <-chan net.Addr) {
	for range len(refused) {
		if address, ok := (<-refused).(*net.TCPAddr); ok {
			r.Cluster(cluster.Stranger{Host: address.IP.String()})
		}
	}
}

// hearPulse takes this coordinator's own pulse as proof that NATS works. Of two coordinators, the younger gives way,
// unless the lease decides between them.
func (b *Bus) hearPulse(pulse *wire.Pulse, _ transport.Message) {
	switch r := b.receiver.Load(); {
	case pulse.Session == b.session:
		r.Cluster(cluster.LinkEchoed{})
	case pulse.Term > 0 && b.settings.Term > 0:
	case pulse.Session != "" && (r == nil || pulse.Started < report.At(b.started)):
		b.settings.Fail(fmt.Errorf("the cluster %q on %s already has a coordinator (pid %d on host %q): stop it, choose another --cluster, or give both --failover",
			cmp.Or(b.local.Cluster, "default"), b.settings.NATS, pulse.PID, pulse.Host))
	}
}
