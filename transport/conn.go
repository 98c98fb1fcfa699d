package transport

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"regexp"
	"sync/atomic"

	"github.com/nats-io/nats.go"

	"github.com/lockstep/lockstep/internal/natsdial"
)

// ErrUnreachable marks a failed Dial that may succeed later, unlike a refusal.
var ErrUnreachable = natsdial.ErrUnreachable

var clusterName = regexp.MustCompile(`^[A-Za-z0-9_-]{1,64}$`)

// Conn is one connection, which reconnects by itself. Its subjects are private to the cluster.
type Conn struct {
	nc     *nats.Conn
	prefix string
	id     string
	frames atomic.Uint64
	breaks atomic.Uint64
	closed chan struct{}
	denied chan error
}

// Dial connects once.
func Dial(cfg Config) (*Conn, error) { return dial(cfg) }

func dial(cfg Config, extra ...nats.Option) (*Conn, error) {
	cluster := cmp.Or(cfg.Cluster, "default")
	if !clusterName.MatchString(cluster) {
		return nil, fmt.Errorf("--cluster %q: use 1 to 64 letters, digits, _ and -", cluster)
	}
	c := &Conn{prefix: "lockstep." + cluster + ".", id: rand.Text(), closed: make(chan struct{}), denied: make(chan error, 1)}
	extra = append(extra,
		nats.DisconnectErrHandler(func(*nats.Conn, error) { c.breaks.Add(1) }),
		nats.ErrorHandler(func(_ *nats.Conn, _ *nats.Subscription, err error) {
			if denial := natsdial.Denial(natsdial.Config(cfg), err); denial != nil && len(c.denied) == 0 {
				c.denied <- denial
			}
		}),
		nats.ClosedHandler(func(*nats.Conn) { close(c.closed) }),
	)
	var err error
	if c.nc, err = natsdial.Connect(natsdial.Config(cfg), extra...); err != nil {
		return nil, err
	}
	return c, nil
}

// Breaks counts how often the connection was lost; frames can be lost with each. It never waits.
func (c *Conn) Breaks() uint64 { return c.breaks.Load() }

// LocalAddr can wait for a write in progress, so keep it off goroutines that watch deadlines.
func (c *Conn) LocalAddr() string { return c.nc.LocalAddr() }

// Encrypted reports whether the connection has TLS. Ask right after Dial: the client's answer races with a reconnect.
func (c *Conn) Encrypted() bool {
	_, err := c.nc.TLSConnectionState()
	return err == nil
}

// ReceivedBytes counts all that has arrived, pieces of unfinished frames included. It never waits.
func (c *Conn) ReceivedBytes() uint64 { return atomic.LoadUint64(&c.nc.InBytes) }

// Flush returns once the server has all that was published and subscribed.
func (c *Conn) Flush(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, natsdial.WriteTimeout)
	defer cancel()
	return c.nc.FlushWithContext(ctx)
}

// Closed is closed when the connection ends for good: by Close, or because its credentials stopped working.
func (c *Conn) Closed() <-chan struct{} { return c.closed }

// Denied gives an error that names the subject, when the server's permissions have forbidden a publish or a subscription.
func (c *Conn) Denied() <-chan error { return c.denied }

// Close ends the connection and its subscriptions.
func (c *Conn) Close() { c.nc.Close() }
