package rank

import (
	"context"
	"errors"
	"time"

	"github.com/lockstep/lockstep/internal/wire"
	"github.com/lockstep/lockstep/transport"
)

// The coordinator may have to wait for a store before it answers.
const piecePatience = 10 * time.Second

// pieceLink carries the pieces of checkpoints over a connection of its own, which it makes when it is first used.
// It has one request under way at a time, so that NATS never holds more than a piece for each rank.
type pieceLink struct {
	nats transport.Config
	// turn is held for each request, and guards conn.
	turn chan struct{}
	conn *transport.Conn
}

func newPieceLink(nats transport.Config) pieceLink {
	return pieceLink{nats: nats, turn: make(chan struct{}, 1)}
}

func (l *pieceLink) ask(ctx context.Context, request *wire.PieceRequest) (data []byte, err error) {
	select {
	case l.turn <- struct{}{}:
		defer func() { <-l.turn }()
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	if l.conn == nil {
		if l.conn, err = transport.Dial(l.nats); err != nil {
			return nil, err
		}
	}
	frame := wire.EncodeOver(spare(&spareFrames), request)
	defer spareFrames.Put(&frame)
	reply, err := l.conn.Request(ctx, wire.PieceSubject, frame, piecePatience)
	if err != nil {
		return nil, err
	}
	piece, err := wire.Decode[wire.Piece](reply)
	if err != nil {
		return nil, err
	}
	if piece.Err != "" {
		return nil, errors.New(piece.Err)
	}
	return piece.Data, nil
}

// close comes after the last request.
func (l *pieceLink) close() {
	if l.conn != nil {
		l.conn.Close()
	}
}
