package generate

import (
	"context"
	"errors"
	"io"
	"time"

	"github.com/lockstep/lockstep/coordinator/internal/request"
)

// A write that takes longer than this is to a slow client.
const slowWrite = 50 * time.Millisecond

// backlog reads the engine's stream on a request's behalf while its handler waits for a slow client. The engine
// never waits, so the events that it has made would otherwise pile up without being charged.
type backlog struct {
	stream request.Stream
	meter  *replyMeter
	// isTokenwise has next return at most one token of each choice.
	isTokenwise bool

	timer *time.Timer
	// stop ends collect, which then closes stopped.
	stop    context.CancelFunc
	stopped chan struct{}

	// These belong to collect while it runs, and else to the handler.
	events []request.Event
	bytes  int64
	err    error
}

// during runs write, and collects events if that is slow.
func (b *backlog) during(ctx context.Context, write func() error) error {
	if b.timer == nil {
		b.arm(ctx)
	} else {
		b.timer.Reset(slowWrite)
	}
	defer b.disarm()
	return write()
}

func (b *backlog) arm(ctx context.Context) {
	ctx, b.stop = context.WithCancel(ctx)
	b.stopped = make(chan struct{})
	b.timer = time.AfterFunc(slowWrite, func() {
		defer close(b.stopped)
		b.collect(ctx)
	})
}

func (b *backlog) disarm() {
	if !b.timer.Stop() {
		b.stop()
		<-b.stopped
		b.timer = nil
	}
}

func (b *backlog) collect(ctx context.Context) {
	for b.err == nil && ctx.Err() == nil {
		events, err := b.stream.Next(ctx)
		if err != nil {
			if !errors.Is(err, ctx.Err()) {
				b.err = err
			}
			return
		}
		b.add(events)
	}
}

func (b *backlog) add(events []request.Event) {
	var bytes int64
	for i := range events {
		bytes += backlogBytes(&events[i])
	}
	b.bytes += bytes
	b.events = append(b.events, events...)
	if b.err = b.meter.add(bytes); b.err != nil {
		b.events = nil
		b.stream.Close()
	}
}

// next is the stream's Next, after all that was collected. The caller must remove the bytes from the meter.
func (b *backlog) next(ctx context.Context) (events []request.Event, bytes int64, err error) {
	events, bytes, err = b.nextOfAll(ctx)
	if !b.isTokenwise {
		return events, bytes, err
	}
	if events, b.events = cutAfterOneToken(events); len(b.events) > 0 {
		b.bytes, bytes = bytes, 0
	}
	return events, bytes, err
}

// cutAfterOneToken cuts events before the first that could be a second token of some choice.
func cutAfterOneToken(events []request.Event) (head, tail []request.Event) {
	for i, e := range events {
		if i > 0 && e.Index <= events[i-1].Index {
			return events[:i:i], events[i:]
		}
		if len(e.Tokens) > 1 {
			events[i].Tokens, events[i].Prompt = e.Tokens[1:], nil
			e.Tokens, e.Finish = e.Tokens[:1], ""
			return append(events[:i:i], e), events[i:]
		}
	}
	return events, nil
}

// hasMore reports whether next would not wait.
func (b *backlog) hasMore() bool { return len(b.events) > 0 }

func (b *backlog) nextOfAll(ctx context.Context) (events []request.Event, bytes int64, err error) {
	events, bytes, err = b.events, b.bytes, b.err
	b.events = nil
	b.bytes = 0
	if len(events) > 0 {
		return events, bytes, nil
	}
	if err == nil {
		events, err = b.stream.Next(ctx)
	}
	if errors.Is(err, io.EOF) {
		err = errUnfinished
	}
	return events, bytes, err
}
