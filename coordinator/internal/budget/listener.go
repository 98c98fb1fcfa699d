package budget

import (
	"crypto/tls"
	"net"
	"net/http"
	"sync/atomic"
)

const (
	// A connection has a goroutine and two buffers.
	connectionBytes = 20 << 10
	// Each byte of a head takes this many at most, when it is all headers of a few letters, which a map holds.
	bytesPerHeadByte = 24
)

// Listener makes each connection an Arrival while it waits for a request, and charges it for the head that it sends.
// It goes beneath TLS, and the server's ConnState must be this package's.
func (b *Budget) Listener(inner net.Listener) net.Listener { return &listener{inner, b} }

type listener struct {
	net.Listener
	budget *Budget
}

func (l *listener) Accept() (net.Conn, error) {
	inner, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	return &connection{Conn: inner, budget: l.budget}, nil
}

// ConnState is for the http.Server that serves a Listener. While a request is answered, its Account pays instead.
func ConnState(conn net.Conn, state http.ConnState) {
	if secure, ok := conn.(*tls.Conn); ok {
		conn = secure.NetConn()
	}
	c, ok := conn.(*connection)
	if !ok {
		return
	}
	c.stopWaiting()
	if state == http.StateNew || state == http.StateIdle {
		c.startWaiting()
	}
}

type connection struct {
	net.Conn
	budget  *Budget
	waiting atomic.Pointer[Arrival] // nil while a request is answered
}

func (c *connection) startWaiting() {
	hangUp := func() { _ = c.Close() } // the server's next read fails, and it drops the connection
	arrival := c.budget.Arrive("a connection", hangUp)
	c.waiting.Store(arrival)
	if arrival.Add(connectionBytes) != nil {
		hangUp()
	}
}

func (c *connection) stopWaiting() {
	arrival := c.waiting.Swap(nil)
	if arrival != nil {
		arrival.Close()
	}
}

// NetConn is the connection beneath, as for a tls.Conn.
func (c *connection) NetConn() net.Conn { return c.Conn }

func (c *connection) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	arrival := c.waiting.Load()
	if arrival == nil || n == 0 {
		return n, err
	}
	refusal := arrival.Add(bytesPerHeadByte * int64(n))
	if refusal != nil && c.waiting.Load() == arrival {
		return 0, &net.OpError{Op: "read", Net: "tcp", Err: refusal}
	}
	return n, err
}

// CloseWrite lets net/http end its answer in good order when it leaves a body unread.
func (c *connection) CloseWrite() error {
	if half, ok := c.Conn.(interface{ CloseWrite() error }); ok {
		return half.CloseWrite()
	}
	return nil
}
