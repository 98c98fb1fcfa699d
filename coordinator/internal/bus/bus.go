// Package bus is the coordinator's side of NATS. It turns frames into events, and sends without making its caller wait.
package bus

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/lockstep/lockstep/coordinator/internal/cluster"
	"github.com/lockstep/lockstep/coordinator/internal/dispatch"
	"github.com/lockstep/lockstep/internal/host"
	"github.com/lockstep/lockstep/internal/wire"
	"github.com/lockstep/lockstep/transport"
)

// Past this backlog frames are dropped: orders are repeated, and a lost step is a stall.
const outboxFrames = 2048

// Settings say which NATS server to use. Without a URL, one is embedded at Listen.
type Settings struct {
	NATS   transport.Config
	Listen string
	// Fail is called when the bus is of no more use. It must end the context that Open was given.
	Fail func(error)

	// Term is that of the lease, and zero without failover. IsTakeover says that another leader has led until just now.
	Term       uint64
	IsTakeover bool
	// HoldsLease is asked before each frame, unless it is nil. Workers of the first release know no terms, so only this
	// keeps them from a leader that has been replaced.
	HoldsLease func() bool
}

// Bus has a connection each for control, steps and weights, so that bulk delays nothing else.
type Bus struct {
	settings Settings
	life     context.Context
	session  string
	started  time.Time

	// local is the connection as a worker on this host makes it, and joinURL is for other hosts.
	local   transport.Config
	joinURL string
	// server is nil unless it is embedded.
	server                 *transport.Server
	control, data, weights *transport.Conn

	orders, steps, copies outbox
	senders               sync.WaitGroup
	// receiver is nil until Serve.
	receiver atomic.Pointer[Receiver]
}

// outbox lets the loop send without waiting for a publish, which can block.
type outbox chan func() error

func (o outbox) send(publish func() error) {
	select {
	case o <- publish:
	default:
	}
}

// Open connects. The bus works until life ends, and must then be closed.
func Open(life context.Context, settings Settings) (*Bus, error) {
	b := &Bus{
		settings: settings, life: life, session: rand.Text(), started: time.Now(),
		local: settings.NATS, joinURL: settings.NATS.String(),
		orders: make(outbox, outboxFrames), steps: make(outbox, outboxFrames), copies: make(outbox, outboxFrames),
	}
	if err := b.connect(); err != nil {
		b.Close()
		return nil, err
	}
	return b, nil
}

func (b *Bus) connect() (err error) {
	dial := func() (*transport.Conn, error) { return transport.Dial(b.local) }
	if b.local.URL == "" {
		b.local.Token = cmp.Or(b.local.Token, rand.Text())
		b.server, err = transport.Serve(cmp.Or(b.settings.Listen, "127.0.0.1:0"), b.local.Token)
		if err != nil {
			return err
		}
		b.local.URL, b.joinURL = embeddedURLs(b.server.Addr().(*net.TCPAddr))
		dial = func() (*transport.Conn, error) { return b.server.Dial(b.local.Cluster) }
	}
	for _, conn := range []**transport.Conn{&b.control, &b.data, &b.weights} {
		if *conn, err = dial(); err != nil {
			return err
		}
	}
	return nil
}

// embeddedURLs are those by which this host and others reach a server.
func embeddedURLs(address *net.TCPAddr) (local, remote string) {
	if address.IP.IsUnspecified() {
		return fmt.Sprintf("nats://127.0.0.1:%d", address.Port), fmt.Sprintf("nats://%s:%d", host.Name(), address.Port)
	}
	return "nats://" + address.String(), "nats://" + address.String()
}

// Close waits for the senders, which end with the context that Open was given.
func (b *Bus) Close() {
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

// Session names this coordinator's process to its workers.
func (b *Bus) Session() string { return b.session }

// Started is when the bus was opened.
func (b *Bus) Started() time.Time { return b.started }

// Local is the connection as a worker on this host makes it.
func (b *Bus) Local() transport.Config { return b.local }

// IsEncrypted reports whether the connections use TLS.
func (b *Bus) IsEncrypted() bool { return b.control.Encrypted() }

// Breaks counts the losses of the connections that a step depends on.
func (b *Bus) Breaks() uint64 { return b.control.Breaks() + b.data.Breaks() }

// LocateStore names the server of a jetstream:// tier. The embedded server runs JetStream only once a tier asks for it.
func (b *Bus) LocateStore() (transport.Config, error) {
	if b.server == nil {
		return b.local, nil
	}
	return b.local, b.server.EnableJetStream(b.local.Cluster)
}

// SendStep broadcasts a step. Its frame can hold megabytes, so it is completed and encoded by the sender.
func (b *Bus) SendStep(step dispatch.SendStep) {
	b.steps.send(func() error {
		frame := *step.Frame
		frame.Chunks = step.Plan.FullChunks()
		return b.data.Publish(wire.StepSubject(frame.Epoch), wire.Encode(&frame))
	})
}

// SendCopy broadcasts a step that loads pages. It is for any goroutine.
func (b *Bus) SendCopy(frame *wire.Step) {
	b.copies.send(func() error { return b.weights.Publish(wire.StepSubject(frame.Epoch), wire.Encode(frame)) })
}

func (b *Bus) mayPublish() bool { return b.settings.HoldsLease == nil || b.settings.HoldsLease() }

// SendOrder publishes an order to one worker.
func (b *Bus) SendOrder(e cluster.SendOrder) {
	b.orders.send(func() error { return b.control.Publish(wire.OrderSubject(e.Worker), wire.Encode(e.Order)) })
}

func (b *Bus) sendAll(frames outbox, failed func()) {
	for {
		select {
		case publish := <-frames:
			if b.mayPublish() && publish() != nil {
				failed()
			}
		case <-b.life.Done():
			return
		}
	}
}
