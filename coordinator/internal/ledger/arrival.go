package ledger

import (
	"context"
	"net"
	"syscall"
	"time"

	"github.com/lockstep/lockstep/internal/host"
)

type connKey struct{}

// ConnContext is for the http.Server whose requests get ledgers. A request that is sent while the coordinator is
// paused waits in the kernel, and only its connection can say for how long.
func ConnContext(ctx context.Context, conn net.Conn) context.Context {
	return context.WithValue(ctx, connKey{}, conn)
}

// unreadFor is how long ago a request's last bytes arrived, or zero if that is not known.
func unreadFor(ctx context.Context) time.Duration {
	conn := ctx.Value(connKey{})
	for {
		switch c := conn.(type) {
		case syscall.Conn:
			return host.SinceReceived(c)
		case interface{ NetConn() net.Conn }:
			conn = c.NetConn()
		default:
			return 0
		}
	}
}
