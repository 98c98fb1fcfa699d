package collective

import (
	"context"
	"errors"
	"time"

	"github.com/lockstep/lockstep/internal/wire"
	"github.com/lockstep/lockstep/transport"
	"github.com/lockstep/lockstep/worker/internal/track"
)

const (
	// A peer runs ahead by at most the steps in flight. Past this, parts are dropped, which their numbers show.
	inboxParts    = 256
	retryInterval = 20 * time.Millisecond
)

// bus carries parts over NATS.
type bus struct {
	conn     *transport.Conn
	tracker  *track.Tracker
	subjects []string
	inboxes  []chan []byte // by sender
	frame    []byte
	stop     func()
}

func subscribe(conn *transport.Conn, a *wire.Assignment, tracker *track.Tracker, dropped func(error)) (*bus, error) {
	b := &bus{conn: conn, tracker: tracker}
	for rank := range a.Layout.Ranks() {
		b.subjects = append(b.subjects, wire.CollectiveSubject(a.Epoch, rank))
		b.inboxes = append(b.inboxes, make(chan []byte, inboxParts))
	}
	var err error
	b.stop, err = conn.Subscribe(b.subjects[a.Rank], wire.MaxDataBytes, func(m transport.Message) {
		h, ok := parseHeader(m.Frame)
		switch {
		case m.Err != nil:
			dropped(m.Err)
		case !ok || h.epoch != a.Epoch || h.from < 0 || h.from >= len(b.inboxes) || h.bytes != len(m.Frame)-headerBytes:
			dropped(errors.New("damaged frame: it is not a part of a collective of this epoch"))
		default:
			select {
			case b.inboxes[h.from] <- m.Frame:
			default:
			}
		}
	})
	return b, err
}

func (b *bus) exchange(ctx context.Context, peers []peer) error {
	for r := range peers {
		if send := &peers[r].send; len(send.data) > 0 {
			header := send.header.encode()
			b.frame = append(append(b.frame[:0], header[:]...), send.data...)
			b.tracker.Wait(r)
			if err := Publish(ctx, b.conn, b.subjects[r], b.frame); err != nil {
				return err
			}
		}
	}
	for r := range peers {
		if receive := &peers[r].receive; len(receive.data) > 0 {
			b.tracker.Wait(r)
			if err := b.receive(ctx, receive); err != nil {
				return err
			}
		}
	}
	return nil
}

func (b *bus) receive(ctx context.Context, into *part) error {
	for {
		select {
		case frame := <-b.inboxes[into.header.from]:
			if h, _ := parseHeader(frame); h.index < into.header.index {
				continue // sent again after a reconnect
			}
			if err := into.header.verify(frame); err != nil {
				return err
			}
			copy(into.data, frame[headerBytes:])
			return nil
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}

// Publish sends a frame of an epoch, trying again while NATS is down until the epoch ends.
func Publish(ctx context.Context, conn *transport.Conn, subject string, frame []byte) error {
	for conn.Publish(subject, frame) != nil {
		select {
		case <-time.After(retryInterval):
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
	return nil
}
