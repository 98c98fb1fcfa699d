package transport

import (
	"context"
	"time"
)

const echoPatience, echoRetry = 500 * time.Millisecond, 5 * time.Millisecond

// Echo answers AwaitEcho on a subject, until stop.
func (c *Conn) Echo(subject string) (stop func(), err error) {
	return c.Subscribe(subject, 0, func(m Message) { _ = m.Reply(nil) }) // the other side asks again
}

// AwaitEcho reports whether a subject's Echo answers before ctx ends. An answer shows that each of the two
// connections reaches what the other had subscribed to by then. Flush cannot show that in a NATS cluster,
// where a node drops frames until it has a route to the subscriber's node and has heard of the subscription.
func (c *Conn) AwaitEcho(ctx context.Context, subject string) bool {
	for {
		if _, err := c.Request(ctx, subject, nil, echoPatience); err == nil {
			return true
		}
		select {
		case <-time.After(echoRetry):
		case <-ctx.Done():
			return false
		}
	}
}
