package store

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/lockstep/lockstep/internal/natsdial"
)

const (
	piecesHeader  = "Lockstep-Pieces" // "ID COUNT"
	headerRoom    = 1024
	maxPieceBytes = 1 << 20
)

// bucket is two streams, so that pages cannot push a journal out. NATS keeps each to its size by dropping its oldest messages.
// (A JetStream KV bucket refuses writes when it is full.)
//
// An entry is the message on the subject of its key. One that is too large for a message is in pieces on KEY.ID.0 and so on,
// and the message on KEY, which is written last, names them.
type bucket struct {
	*lazy[*natsdial.JetStream]
	pages, journals stream
}

type stream struct {
	name, subjects string
	size           int64
	handle         atomic.Pointer[streamHandle] // nil until it is found, and after a failure
}

type streamHandle struct {
	jetstream.Stream
	js    *natsdial.JetStream
	sized bool
}

func newBucket(name string, size int64, locate LocateNATS) *bucket {
	dial := func() (*natsdial.JetStream, error) {
		cfg, err := locate()
		if err != nil {
			return nil, err
		}
		return natsdial.ConnectJetStream(cfg)
	}
	part := func(kind string, size int64) stream {
		return stream{name: "lockstep-kv-" + kind + "-" + name, subjects: "lockstep-kv." + name + "." + kind + ".", size: size}
	}
	return &bucket{newLazy(dial), part("pages", size-size/JournalShare), part("journals", size/JournalShare)}
}

func (b *bucket) streamOf(key string) *stream {
	if IsJournal(key) {
		return &b.journals
	}
	return &b.pages
}

// with calls use on a stream, or returns ErrMiss if there is none. Only a writer makes a stream or changes its size.
func (b *bucket) with(ctx context.Context, s *stream, writing bool, use func(*streamHandle) error) (err error) {
	handle := s.handle.Load()
	if handle == nil || writing && !handle.sized {
		if handle, err = b.find(ctx, s, writing); err != nil {
			return err
		}
		s.handle.Store(handle)
	}
	if err = use(handle); err != nil && !errors.Is(err, ErrMiss) {
		s.handle.Store(nil)
		return handle.js.Explain(err)
	}
	return err
}

func (b *bucket) find(ctx context.Context, s *stream, writing bool) (*streamHandle, error) {
	js, err := b.get(ctx)
	if err != nil {
		return nil, err
	}
	if !js.Conn().IsConnected() {
		return nil, natsdial.ErrUnreachable
	}
	found, err := js.Stream(ctx, s.name)
	switch absent := errors.Is(err, jetstream.ErrStreamNotFound); {
	case absent && !writing:
		return nil, ErrMiss
	case absent:
		found, err = js.CreateStream(ctx, jetstream.StreamConfig{
			Name: s.name, Subjects: []string{s.subjects + ">"}, Storage: jetstream.FileStorage,
			MaxBytes: s.size, Discard: jetstream.DiscardOld, MaxMsgsPerSubject: 1, AllowDirect: true,
		})
	case err == nil && writing && found.CachedInfo().Config.MaxBytes != s.size:
		config := found.CachedInfo().Config
		config.MaxBytes = s.size
		found, err = js.UpdateStream(ctx, config)
	}
	if err != nil {
		return nil, fmt.Errorf("stream %s of %d bytes: %w", s.name, s.size, js.Explain(err))
	}
	return &streamHandle{found, js, writing}, nil
}

func (h *streamHandle) message(ctx context.Context, subject string) (*jetstream.RawStreamMsg, error) {
	message, err := h.GetLastMsgForSubject(ctx, subject)
	if errors.Is(err, jetstream.ErrMsgNotFound) {
		return nil, ErrMiss
	}
	return message, err
}

func (b *bucket) Get(ctx context.Context, key string) (value []byte, err error) {
	s := b.streamOf(key)
	err = b.with(ctx, s, false, func(h *streamHandle) error {
		head, err := h.message(ctx, s.subjects+key)
		if err != nil {
			return err
		}
		if value = head.Data; head.Header.Get(piecesHeader) == "" {
			return nil
		}
		if value, err = h.join(ctx, s.subjects+key, head.Header.Get(piecesHeader)); errors.Is(err, ErrMiss) {
			_ = h.DeleteMsg(ctx, head.Sequence) // its pieces were evicted, and it must not keep the key from a new Put
		}
		return err
	})
	return value, err
}

func (h *streamHandle) join(ctx context.Context, subject, pieces string) ([]byte, error) {
	var id string
	var count int
	if _, err := fmt.Sscan(pieces, &id, &count); err != nil || !validKey.MatchString(id) {
		return foreign, nil
	}
	var parts [][]byte
	for i, size := 0, 0; i < count && size < MaxValueBytes; i++ {
		piece, err := h.message(ctx, fmt.Sprintf("%s.%s.%d", subject, id, i))
		if err != nil {
			return nil, err
		}
		parts, size = append(parts, piece.Data), size+len(piece.Data)
	}
	return bytes.Join(parts, nil), nil
}

func (b *bucket) Put(ctx context.Context, key string, value []byte) error {
	s := b.streamOf(key)
	return b.with(ctx, s, true, func(h *streamHandle) (err error) {
		head := &nats.Msg{Subject: s.subjects + key, Data: value}
		if limit := min(int(h.js.Conn().MaxPayload()), maxPieceBytes) - headerRoom; len(value) > limit {
			if _, err := h.message(ctx, head.Subject); !errors.Is(err, ErrMiss) {
				return err
			}
			if head, err = h.putPieces(ctx, head.Subject, value, limit); err != nil {
				return err
			}
		}
		_, err = h.js.PublishMsg(ctx, head, jetstream.WithExpectLastSequencePerSubject(0))
		if refusal, ok := errors.AsType[*jetstream.APIError](err); ok && slices.Contains(keyTaken, refusal.ErrorCode) {
			return nil
		}
		return err
	})
}

// keyTaken are the codes for a wrong last sequence: a stream with replicas can give the second.
var keyTaken = []jetstream.ErrorCode{jetstream.JSErrCodeStreamWrongLastSequence, 10164}

// putPieces returns the message that names them. Pieces that no message names are evicted in their turn.
func (h *streamHandle) putPieces(ctx context.Context, subject string, value []byte, limit int) (*nats.Msg, error) {
	id, count := strings.ToLower(rand.Text()), 0
	for piece := range slices.Chunk(value, limit) {
		if _, err := h.js.Publish(ctx, fmt.Sprintf("%s.%s.%d", subject, id, count), piece); err != nil {
			return nil, err
		}
		count++
	}
	return &nats.Msg{Subject: subject, Header: nats.Header{piecesHeader: {fmt.Sprint(id, " ", count)}}}, nil
}

func (b *bucket) Delete(ctx context.Context, key string) error {
	s := b.streamOf(key)
	err := b.with(ctx, s, false, func(h *streamHandle) error {
		head, err := h.message(ctx, s.subjects+key)
		if err != nil {
			return err
		}
		if head.Header.Get(piecesHeader) != "" {
			err = h.Purge(ctx, jetstream.WithPurgeSubject(s.subjects+key+".>"))
		}
		return errors.Join(err, h.Purge(ctx, jetstream.WithPurgeSubject(s.subjects+key)))
	})
	if errors.Is(err, ErrMiss) {
		return nil
	}
	return err
}

// List gives each entry the mean size of its stream's entries: NATS would have to read them all to tell more.
func (b *bucket) List(ctx context.Context) (items []Item, _ error) {
	for _, s := range []*stream{&b.pages, &b.journals} {
		handle, err := b.find(ctx, s, false) // one of its own, since Info changes it
		if errors.Is(err, ErrMiss) {
			continue
		} else if err != nil {
			return nil, err
		}
		info, err := handle.Info(ctx, jetstream.WithSubjectFilter(s.subjects+"*"))
		if err != nil {
			return nil, err
		}
		for subject := range info.State.Subjects {
			items = append(items, Item{Key: strings.TrimPrefix(subject, s.subjects), Bytes: int64(info.State.Bytes) / int64(len(info.State.Subjects))})
		}
	}
	return items, nil
}
