// Package logqueue keeps a blocked log destination, such as a full pipe, from blocking those who log.
package logqueue

import (
	"context"
	"log/slog"
	"sync/atomic"
	"time"
)

const (
	capacity     = 4096 // past it, lines are dropped and counted
	flushTimeout = time.Second
)

type entry struct {
	handler slog.Handler
	record  slog.Record
}

type queue struct {
	entries chan *entry
	dropped atomic.Int64
}

type handler struct {
	slog.Handler
	queue *queue
}

// New returns a logger that never blocks, over log or else the default one. Calling stop writes what is queued.
func New(log *slog.Logger) (queued *slog.Logger, stop func()) {
	if log == nil {
		log = slog.Default()
	}
	q := &queue{entries: make(chan *entry, capacity)}
	stopping, done := make(chan struct{}), make(chan struct{})
	go func() {
		defer close(done)
		for {
			select {
			case e := <-q.entries:
				_ = e.handler.Handle(context.Background(), e.record) // there is nowhere left to report it
				if n := q.dropped.Swap(0); n > 0 {
					log.Warn("log lines were dropped because the log's destination is too slow", "lines", n)
				}
			case <-stopping:
				if len(q.entries) == 0 {
					return
				}
			}
		}
	}()
	return slog.New(handler{log.Handler(), q}), func() {
		close(stopping)
		select {
		case <-done:
		case <-time.After(flushTimeout):
		}
	}
}

func (h handler) Handle(_ context.Context, record slog.Record) error {
	select {
	case h.queue.entries <- &entry{h.Handler, record.Clone()}:
	default:
		h.queue.dropped.Add(1)
	}
	return nil
}

func (h handler) WithAttrs(attrs []slog.Attr) slog.Handler {
	return handler{h.Handler.WithAttrs(attrs), h.queue}
}

func (h handler) WithGroup(name string) slog.Handler {
	return handler{h.Handler.WithGroup(name), h.queue}
}
