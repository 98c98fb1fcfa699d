package transport

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/lockstep/lockstep/internal/natsdial"
)

// ErrNoListener says that nothing is subscribed to a request's subject.
var ErrNoListener = errors.New("nobody is listening")

const (
	maxFrameBytes = 256 << 20
	// A frame over max_payload travels as pieces with this header: "FRAME OFFSET TOTAL".
	pieceHeader     = "Lockstep-Piece"
	pieceHeaderRoom = 256
	// Progress shows piece by piece, so one must cross a slow link well within a stall timeout.
	maxPieceBytes = 256 << 10
	// Past this many unfinished frames on a subscription, the oldest is dropped.
	maxUnfinished = 64
	// Past this backlog on a subscription, NATS drops frames.
	maxPendingFrames = 1 << 16
)

// Message is a received frame, or the reason why one was dropped.
type Message struct {
	Frame []byte
	Err   error

	conn  *Conn
	reply string
}

// Reply answers a Request, and does nothing for a frame that was only published.
func (m Message) Reply(frame []byte) error {
	if m.reply == "" {
		return nil
	}
	return m.conn.publish(m.reply, "", frame)
}

// Publish sends a frame, which may be reused on return. It fails while the connection is down.
func (c *Conn) Publish(subject string, frame []byte) error {
	return c.publish(c.prefix+subject, "", frame)
}

func (c *Conn) publish(subject, reply string, frame []byte) error {
	if len(frame) > maxFrameBytes {
		return fmt.Errorf("a frame of %d bytes is over the limit of %d", len(frame), maxFrameBytes)
	}
	room := min(max(int(c.nc.MaxPayload()), natsdial.MinPayload)-pieceHeaderRoom, maxPieceBytes)
	if len(frame) <= room {
		return c.nc.PublishMsg(&nats.Msg{Subject: subject, Reply: reply, Data: frame})
	}
	number := c.frames.Add(1)
	for offset := 0; offset < len(frame); offset += room {
		err := c.nc.PublishMsg(&nats.Msg{
			Subject: subject, Reply: reply, Data: frame[offset:min(offset+room, len(frame))],
			Header: nats.Header{pieceHeader: {fmt.Sprintf("%s.%d %d %d", c.id, number, offset, len(frame))}},
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// Subscribe calls handle with each frame of at most maxBytes, in order and from one goroutine, until stop.
func (c *Conn) Subscribe(subject string, maxBytes int, handle func(Message)) (stop func(), err error) {
	pieces := assembler{maxBytes: maxBytes}
	sub, err := c.nc.Subscribe(c.prefix+subject, func(msg *nats.Msg) {
		if frame, whole, err := pieces.add(msg); whole || err != nil {
			handle(Message{Frame: frame, Err: err, conn: c, reply: msg.Reply})
		}
	})
	if err != nil {
		return nil, err
	}
	stop = func() { _ = sub.Unsubscribe() } // fails only on a closed connection
	return stop, sub.SetPendingLimits(maxPendingFrames, 2*maxFrameBytes)
}

// Request sends a frame and waits for its reply. It gives up when no piece of that arrives for as long as patience.
func (c *Conn) Request(ctx context.Context, subject string, frame []byte, patience time.Duration) ([]byte, error) {
	return c.request(ctx, subject, frame, patience, false)
}

// Fetch is Request for a connection that carries only replies. It waits on for as long as anything arrives:
// on a slow link the reply may be behind others, and asking again would only lengthen that queue.
func (c *Conn) Fetch(ctx context.Context, subject string, frame []byte, patience time.Duration) ([]byte, error) {
	return c.request(ctx, subject, frame, patience, true)
}

func (c *Conn) request(ctx context.Context, subject string, frame []byte, patience time.Duration, queues bool) ([]byte, error) {
	inbox := fmt.Sprintf("%sreply.%s.%d", c.prefix, c.id, c.frames.Add(1))
	sub, err := c.nc.SubscribeSync(inbox)
	if err != nil {
		return nil, err
	}
	defer func() { _ = sub.Unsubscribe() }()
	if err := c.publish(c.prefix+subject, inbox, frame); err != nil {
		return nil, err
	}
	pieces := assembler{maxBytes: maxFrameBytes}
	for {
		before := c.ReceivedBytes()
		pieceCtx, cancel := context.WithTimeout(ctx, patience)
		msg, err := sub.NextMsgWithContext(pieceCtx)
		cancel()
		switch {
		case errors.Is(err, nats.ErrNoResponders):
			return nil, ErrNoListener
		case queues && errors.Is(err, context.DeadlineExceeded) && ctx.Err() == nil && c.ReceivedBytes() != before:
			continue
		case err != nil:
			return nil, err
		}
		if reply, whole, err := pieces.add(msg); whole || err != nil {
			return reply, err
		}
	}
}

// assembler joins pieces. It allocates for the bytes that arrive, never for the size that they claim.
type assembler struct {
	maxBytes   int
	unfinished []partial // oldest first
}

type partial struct {
	id     string
	pieces [][]byte
	size   int
}

func (a *assembler) add(msg *nats.Msg) (frame []byte, whole bool, err error) {
	id, offset, total := "", 0, len(msg.Data)
	if header := msg.Header.Get(pieceHeader); header != "" {
		if _, err := fmt.Sscan(header, &id, &offset, &total); err != nil || offset < 0 || total < 0 || len(msg.Data) == 0 || len(msg.Data) > total-offset {
			return nil, false, fmt.Errorf("damaged frame: its piece header is %.80q", header)
		}
	}
	if total > a.maxBytes {
		if offset > 0 {
			return nil, false, nil // reported with its first piece
		}
		return nil, false, fmt.Errorf("oversized frame: %d bytes, where the limit is %d", total, a.maxBytes)
	}
	if len(msg.Data) == total {
		return msg.Data, true, nil
	}
	p := partial{id: id}
	if i := slices.IndexFunc(a.unfinished, func(p partial) bool { return p.id == id }); i >= 0 {
		p = a.unfinished[i]
		a.unfinished = slices.Delete(a.unfinished, i, i+1)
	}
	if p.size != offset {
		return nil, false, fmt.Errorf("damaged frame: bytes %d to %d of %d were lost", p.size, offset, total)
	}
	if p.pieces, p.size = append(p.pieces, msg.Data), p.size+len(msg.Data); p.size == total {
		return bytes.Join(p.pieces, nil), true, nil
	}
	if len(a.unfinished) == maxUnfinished {
		a.unfinished = slices.Delete(a.unfinished, 0, 1)
	}
	a.unfinished = append(a.unfinished, p)
	return nil, false, nil
}
