package store

import (
	"context"
	"errors"
	"io"
	"slices"
	"strconv"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/lockstep/lockstep/internal/natsdial"
	"github.com/lockstep/lockstep/transport"
)

const mostPieceBytes = 256 << 10

// bucket is a JetStream stream, which drops its oldest messages to stay within its size. A record is in pieces, on the
// subjects KEY.0, KEY.1 and so on. The first piece is also the first to go, so a record that begins is whole.
type bucket struct {
	js             *natsdial.JetStream
	name, subjects string
	limit          int64
	isShared       bool
	stream         jetstream.Stream
}

func openBucket(ctx context.Context, name string, limit int64, isShared bool, locateNATS func() (transport.Config, error)) (*bucket, error) {
	cfg, err := locateNATS()
	if err != nil {
		return nil, err
	}
	b := &bucket{name: "lockstep-responses-" + name, subjects: "lockstep-responses." + name + ".", limit: limit, isShared: isShared}
	if b.js, err = natsdial.ConnectJetStream(natsdial.Config(cfg)); err != nil {
		return nil, err
	}
	if b.stream, err = b.ensureStream(ctx); err != nil {
		b.close()
		return nil, b.js.Explain(err)
	}
	return b, nil
}

// ensureStream changes only the size of a stream that exists, so that an operator can give it replicas.
func (b *bucket) ensureStream(ctx context.Context) (jetstream.Stream, error) {
	stream, err := b.js.Stream(ctx, b.name)
	switch {
	case errors.Is(err, jetstream.ErrStreamNotFound):
		// Direct reads stay off, since a replica could answer one before it has the record.
		config := jetstream.StreamConfig{
			Name: b.name, Subjects: []string{b.subjects + ">"}, Storage: jetstream.FileStorage, MaxBytes: b.limit, Discard: jetstream.DiscardOld,
		}
		if b.isShared {
			return b.js.CreateReplicated(ctx, config)
		}
		return b.js.CreateStream(ctx, config)
	case err == nil && stream.CachedInfo().Config.MaxBytes != b.limit:
		config := stream.CachedInfo().Config
		config.MaxBytes = b.limit
		return b.js.UpdateStream(ctx, config)
	}
	return stream, err
}

func (b *bucket) subject(key string, piece int) string {
	return b.subjects + key + "." + strconv.Itoa(piece)
}

func (b *bucket) put(ctx context.Context, key string, record []byte) error {
	// NATS sends a piece back in base64, within a message of the same limit.
	pieceBytes := min(int(b.js.Conn().MaxPayload())/2, mostPieceBytes)
	for i, piece := range slices.Collect(slices.Chunk(record, max(1, pieceBytes))) {
		_, err := b.js.Publish(ctx, b.subject(key, i), piece)
		if i == 0 && errors.Is(err, jetstream.ErrNoStreamResponse) {
			// NATS has come back without its files.
			if _, err = b.ensureStream(ctx); err == nil {
				_, err = b.js.Publish(ctx, b.subject(key, i), piece)
			}
		}
		if err != nil {
			return b.js.Explain(err)
		}
	}
	return nil
}

func (b *bucket) piece(ctx context.Context, key string, index int) ([]byte, error) {
	message, err := b.stream.GetLastMsgForSubject(ctx, b.subject(key, index))
	if errors.Is(err, jetstream.ErrMsgNotFound) || errors.Is(err, jetstream.ErrStreamNotFound) {
		return nil, ErrNotFound
	}
	if err != nil {
		return nil, err
	}
	return message.Data, nil
}

func (b *bucket) open(ctx context.Context, key string) (io.ReadCloser, error) {
	return io.NopCloser(&pieceReader{fetch: func(index int) ([]byte, error) { return b.piece(ctx, key, index) }}), nil
}

// pieceReader fetches each piece when it is needed. It never ends, since a record says how long it is.
type pieceReader struct {
	fetch  func(index int) ([]byte, error)
	next   int
	unread []byte
}

func (r *pieceReader) Read(out []byte) (n int, err error) {
	if len(r.unread) == 0 {
		if r.unread, err = r.fetch(r.next); err != nil {
			return 0, err
		}
		r.next++
	}
	n = copy(out, r.unread)
	r.unread = r.unread[n:]
	return n, nil
}

func (b *bucket) remove(ctx context.Context, key string) error {
	if _, err := b.piece(ctx, key, 0); err != nil {
		return err
	}
	return b.stream.Purge(ctx, jetstream.WithPurgeSubject(b.subjects+key+".*"))
}

func (b *bucket) close() { b.js.Close() }
