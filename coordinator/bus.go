package coordinator

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"net"
	"os"
	"sync"
	"time"

	"github.com/lockstep/lockstep/coordinator/internal/children"
	"github.com/lockstep/lockstep/internal/host"
	"github.com/lockstep/lockstep/internal/report"
	"github.com/lockstep/lockstep/internal/wire"
	"github.com/lockstep/lockstep/transport"
)

// Past this backlog the loop's frames are dropped: orders are repeated, and a lost step is a stall.
const outboxFrames = 1024

// bus is the coordinator's side of NATS. Control, steps and weights each have a connection, so that bulk delays nothing else.
type bus struct {
	cfg                    transport.Config // as local workers use it
	server                 *transport.Server
	control, data, weights *transport.Conn
	orders, steps          outbox
	encrypted              bool
	joinCommand            string
	senders                sync.WaitGroup
	region                 []byte // sendWeights's buffer
}

// outbox lets the loop send without waiting for a publish, which can block.
type outbox chan func(*transport.Conn) error

func (o outbox) send(publish func(*transport.Conn) error) {
	select {
	case o <- publish:
	default:
	}
}

func (o outbox) publish(subject string, frame []byte) {
	o.send(func(conn *transport.Conn) error { return conn.Publish(subject, frame) })
}

func openBus(cfg *Config) (_ *bus, err error) {
	b := &bus{cfg: cfg.NATS, orders: make(outbox, outboxFrames), steps: make(outbox, outboxFrames)}
	defer func() {
		if err != nil {
			b.close()
		}
	}()
	dial := func() (*transport.Conn, error) { return transport.Dial(b.cfg) }
	joinURL := b.cfg.String()
	if b.cfg.URL == "" {
		b.cfg.Token = cmp.Or(b.cfg.Token, rand.Text())
		if b.server, err = transport.Serve(cmp.Or(cfg.NATSListen, "127.0.0.1:0"), b.cfg.Token); err != nil {
			return nil, err
		}
		b.cfg.URL, joinURL = embeddedURLs(b.server.Addr().(*net.TCPAddr))
		dial = func() (*transport.Conn, error) { return b.server.Dial(b.cfg.Cluster) }
	}
	for _, conn := range []**transport.Conn{&b.control, &b.data, &b.weights} {
		if *conn, err = dial(); err != nil {
			return nil, err
		}
	}
	b.encrypted = b.control.Encrypted()
	b.joinCommand = "lockstep worker --nats " + joinURL
	for _, flag := range children.NATSFlags(b.cfg) {
		b.joinCommand += " " + flag
	}
	return b, nil
}

// embeddedURLs are those by which this host and others reach a server.
func embeddedURLs(address *net.TCPAddr) (local, remote string) {
	if address.IP.IsUnspecified() {
		return fmt.Sprintf("nats://127.0.0.1:%d", address.Port), fmt.Sprintf("nats://%s:%d", host.Name(), address.Port)
	}
	return "nats://" + address.String(), "nats://" + address.String()
}

// breaks counts the losses of the connections that a step depends on.
func (b *bus) breaks() uint64 { return b.control.Breaks() + b.data.Breaks() }

func (b *bus) close() {
	for _, conn := range []*transport.Conn{b.control, b.data, b.weights} {
		if conn != nil {
			conn.Close()
		}
	}
	b.senders.Wait()
	if b.server != nil {
		b.server.Close()
	}
}

// connect opens the bus, makes sure that the cluster's name is free, and routes frames to the loop.
func (l *loop) connect(ctx context.Context) (err error) {
	if l.bus, err = openBus(l.cfg); err != nil {
		return err
	}
	b := l.bus
	defer func() {
		if err != nil {
			l.end(err)
			b.close()
		}
	}()
	if err := subscribe(l, b.control, wire.PulseSubject, wire.MaxControlBytes, l.hearPulse); err != nil {
		return err
	}
	if b.server == nil {
		select {
		case <-time.After(5 * wire.PulseInterval / 2):
		case <-l.life.Done():
			return context.Cause(l.life)
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	_, echoErr := b.data.Echo(wire.EchoSubject)
	if err := cmp.Or(
		echoErr,
		subscribe(l, b.data, wire.ResultSubject, wire.MaxDataBytes, func(r *wire.Result, _ transport.Message) { l.post(func() { l.commit(r) }) }),
		subscribe(l, b.weights, wire.WeightsSubject, wire.MaxControlBytes, l.sendWeights),
		subscribe(l, b.weights, wire.SavedSubject, wire.MaxDataBytes, l.takeSaved),
		b.data.Flush(ctx), b.weights.Flush(ctx),
		subscribe(l, b.control, wire.BeatSubject, wire.MaxControlBytes, func(beat *wire.Beat, _ transport.Message) { l.post(func() { l.hear(beat) }) }),
		subscribe(l, b.control, wire.HelloSubject, wire.MaxControlBytes, func(h *wire.Hello, m transport.Message) { l.post(func() { l.greet(h, m) }) }),
	); err != nil {
		return fmt.Errorf("NATS at %s: %w", b.cfg, err)
	}
	b.senders.Go(func() { l.sendAll(b.orders, b.control, func() {}) })
	b.senders.Go(func() { l.sendAll(b.steps, b.data, func() { l.post(l.natsBroke) }) })
	b.senders.Go(l.pulse)
	return nil
}

// subscribe decodes a subject's frames off the loop, and drops those that are damaged. Closing the connection ends it.
func subscribe[Frame any](l *loop, conn *transport.Conn, subject string, maxBytes int, handle func(*Frame, transport.Message)) error {
	_, err := conn.Subscribe(subject, maxBytes, func(m transport.Message) {
		frame, err := (*Frame)(nil), m.Err
		if err == nil {
			frame, err = wire.Decode[Frame](m.Frame)
		}
		if err != nil {
			l.post(func() { l.dropFrame(subject, err) })
			return
		}
		handle(frame, m)
	})
	return err
}

func (l *loop) dropFrame(subject string, err error) {
	l.totals.DroppedFrames++
	l.log.Warn("dropped a frame", "subject", subject, "error", err)
}

func (l *loop) sendAll(frames outbox, conn *transport.Conn, failed func()) {
	for {
		select {
		case publish := <-frames:
			if publish(conn) != nil {
				failed()
			}
		case <-l.life.Done():
			return
		}
	}
}

// nextPulse fires at the same moments for all who wait on it, so that an idle process wakes once for them all.
func (l *loop) nextPulse() <-chan time.Time {
	return time.After(wire.PulseInterval - time.Since(l.started)%wire.PulseInterval)
}

// pulse also watches the connections.
func (l *loop) pulse() {
	b, breaks := l.bus, uint64(0)
	pulse := wire.Pulse{Session: l.session, Host: host.Name(), PID: os.Getpid(), Started: report.At(l.started)}
	for {
		pulse.SentAt = report.At(time.Now())
		_ = b.control.Publish(wire.PulseSubject, wire.Encode(pulse)) // its missing echo is the signal
		select {
		case <-l.nextPulse():
		case <-b.control.Closed():
			l.end(fmt.Errorf("NATS at %s no longer accepts the token or credentials: restart with current ones", b.cfg))
		case <-l.life.Done():
		}
		if l.life.Err() != nil {
			return
		}
		if now := b.breaks(); now != breaks {
			breaks = now
			l.post(l.natsBroke)
		}
		if b.server != nil {
			l.noteStrangers(b.server.Refused())
		}
	}
}

// hearPulse takes this coordinator's own pulse as proof that NATS works. Of two coordinators, the younger gives way.
func (l *loop) hearPulse(pulse *wire.Pulse, _ transport.Message) {
	switch {
	case pulse.Session == l.session:
		l.post(l.natsEchoed)
	case pulse.Session != "" && (l.turns.Load() == 0 || pulse.Started < report.At(l.started)):
		l.end(fmt.Errorf("the cluster %q on %s already has a coordinator (pid %d on host %q): stop it, or choose another --cluster",
			cmp.Or(l.cfg.NATS.Cluster, "default"), l.cfg.NATS, pulse.PID, pulse.Host))
	}
}

// sendWeights answers a worker that has no copy of its own.
func (l *loop) sendWeights(r *wire.WeightsRequest, m transport.Message) {
	var reply wire.Weights
	var err error
	switch rows, cols := r.Region.Rows.Len(), r.Region.Cols.Len(); {
	case l.model.Source(r.Digest) == nil:
		err = fmt.Errorf("it serves the weights %.12s, not %.12s", l.model.Digest, r.Digest)
	case rows > 0 && cols > wire.MaxDataBytes/8/rows:
		err = fmt.Errorf("%d × %d elements are too many for one frame", rows, cols)
	default:
		reply.DType, reply.Data, err = l.model.Source(r.Digest).Read(l.life, r.Region, l.bus.region)
		l.bus.region = reply.Data
	}
	if reply.SHA256 = wire.WeightsSum(reply.DType, reply.Data); err != nil {
		reply = wire.Weights{Err: err.Error()}
	}
	_ = m.Reply(wire.Encode(reply)) // the worker asks again
}

// locateStore names the server of a jetstream:// tier. The embedded server runs JetStream only once a tier asks for it.
func (b *bus) locateStore() (transport.Config, error) {
	if b.server == nil {
		return b.cfg, nil
	}
	return b.cfg, b.server.EnableJetStream(b.cfg.Cluster)
}
