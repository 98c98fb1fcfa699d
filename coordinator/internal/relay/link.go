package relay

import (
	"context"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"github.com/lockstep/lockstep/internal/wire"
	"github.com/lockstep/lockstep/transport"
)

const (
	heartbeatInterval = wire.PulseInterval
	// A link ends after this many heartbeats without a frame. They are counted, so that a process which was itself
	// paused does not give up when it wakes.
	silentHeartbeats = 15
	// A frame has no more than this many messages.
	mostMessages = 256
)

// link is one end of an ordered channel over NATS. Nothing is sent twice: after any loss the link ends, and the standby
// submits its requests again over a new one.
type link struct {
	id      linkID
	conn    *transport.Conn
	subject string
	// describe adds this end's state to a frame.
	describe func(*frame)

	life context.Context
	end  context.CancelFunc

	mu    sync.Mutex
	queue []message
	wake  chan struct{}

	// received belongs to the subscription's goroutine.
	received uint64
	silence  atomic.Int64
}

func newLink(ctx context.Context, id linkID, conn *transport.Conn, subject string, describe func(*frame)) *link {
	l := &link{id: id, conn: conn, subject: subject, describe: describe, wake: make(chan struct{}, 1)}
	l.life, l.end = context.WithCancel(ctx)
	return l
}

// send queues a message, and never waits. All that queues up during one publish shares the next.
func (l *link) send(m message) {
	l.mu.Lock()
	l.queue = append(l.queue, m)
	l.mu.Unlock()
	select {
	case l.wake <- struct{}{}:
	default:
	}
}

// take returns the messages of the next frame. A submission can be large, so it ends its frame.
func (l *link) take() (messages []message, hasMore bool) {
	// A wake for messages that this call takes would only cause an empty frame.
	select {
	case <-l.wake:
	default:
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	count := 0
	for count < min(len(l.queue), mostMessages) && (count == 0 || l.queue[count-1].Submit == nil) {
		count++
	}
	messages, l.queue = l.queue[:count:count], l.queue[count:]
	if len(l.queue) == 0 {
		l.queue = nil
	}
	return messages, l.queue != nil
}

// run publishes until the link ends.
func (l *link) run() {
	defer l.end()
	heartbeat := time.NewTicker(heartbeatInterval)
	defer heartbeat.Stop()
	isHeartbeat := true
	for number := uint64(1); l.life.Err() == nil; number++ {
		next, hasMore := frame{Link: l.id, Number: number}, false
		next.Messages, hasMore = l.take()
		if isHeartbeat {
			l.describe(&next)
		}
		if l.conn.Publish(l.subject, wire.Encode(&next)) != nil || isHeartbeat && l.silence.Add(1) > silentHeartbeats {
			return
		}
		if isHeartbeat = false; hasMore {
			continue
		}
		select {
		case <-l.wake:
			l.awaitOthers()
		case <-heartbeat.C:
			isHeartbeat = true
		case <-l.life.Done():
		}
	}
}

// awaitOthers yields for as long as the queue grows. A step wakes all its streams at once, and they then share a frame.
func (l *link) awaitOthers() {
	for queued, before := 0, -1; queued > before && queued < mostMessages; {
		runtime.Gosched()
		l.mu.Lock()
		before, queued = queued, len(l.queue)
		l.mu.Unlock()
	}
}

// accept reports whether a frame is the next. Any other ends the link.
func (l *link) accept(f *frame) bool {
	if f.Number != l.received+1 {
		l.end()
	}
	l.received++
	l.silence.Store(0)
	return l.life.Err() == nil
}
