package store

import (
	"context"
	"net"
	"sync"
)

// lazy makes a client when it is first needed, and tries again at the next need if that fails.
type lazy[Client interface{ Close() }] struct {
	dial    func() (Client, error)
	dialing chan struct{}

	mu           sync.Mutex
	client       Client
	made, closed bool
}

func newLazy[Client interface{ Close() }](dial func() (Client, error)) *lazy[Client] {
	return &lazy[Client]{dial: dial, dialing: make(chan struct{}, 1)}
}

func (l *lazy[Client]) get(ctx context.Context) (none Client, _ error) {
	select {
	case l.dialing <- struct{}{}:
		defer func() { <-l.dialing }()
	case <-ctx.Done():
		return none, ctx.Err()
	}
	l.mu.Lock()
	client, made, closed := l.client, l.made, l.closed
	l.mu.Unlock()
	if closed {
		return none, net.ErrClosed
	} else if made {
		return client, nil
	}
	client, err := l.dial()
	if err != nil {
		return none, err
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.closed {
		client.Close()
		return none, net.ErrClosed
	}
	l.client, l.made = client, true
	return client, nil
}

// Close does not wait for a dial in progress.
func (l *lazy[Client]) Close() {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.made && !l.closed {
		l.client.Close()
	}
	l.closed = true
}
