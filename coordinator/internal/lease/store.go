package lease

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/lockstep/lockstep/internal/natsdial"
	"github.com/lockstep/lockstep/transport"
)

const (
	// A leader can lose two calls in a row and keep its lease.
	callTimeout = 500 * time.Millisecond
	// Making a replicated stream includes an election.
	setupTimeout = 2 * time.Second
)

// Store keeps the lease as the one message of a JetStream stream. One goroutine uses it.
type Store struct {
	js            *natsdial.JetStream
	name, subject string
	// stream is nil until it has been found.
	stream jetstream.Stream
}

// Open connects, and refuses a NATS that cannot keep a lease. One that cannot do so just now is accepted.
func Open(ctx context.Context, cfg transport.Config) (*Store, error) {
	js, err := natsdial.ConnectJetStream(natsdial.Config(cfg))
	if err != nil {
		return nil, err
	}
	name := cmp.Or(cfg.Cluster, "default")
	s := &Store{js: js, name: "lockstep-lease-" + name, subject: "lockstep." + name + ".lease"}
	err = js.Explain(s.find(ctx))
	if errors.Is(err, natsdial.ErrNoJetStream) || errors.Is(err, nats.ErrPermissionViolation) {
		s.Close()
		return nil, fmt.Errorf("--failover keeps its lease in JetStream: %w", err)
	}
	return s, nil
}

// Close ends the connection.
func (s *Store) Close() { s.js.Close() }

func (s *Store) find(ctx context.Context) (err error) {
	ctx, cancel := context.WithTimeout(ctx, setupTimeout)
	defer cancel()
	s.stream, err = s.js.Stream(ctx, s.name)
	if errors.Is(err, jetstream.ErrStreamNotFound) {
		// Direct reads stay off, since a replica could answer one with an old record.
		s.stream, err = s.js.CreateReplicated(ctx, jetstream.StreamConfig{
			Name: s.name, Subjects: []string{s.subject}, Storage: jetstream.FileStorage, MaxMsgsPerSubject: 1,
		})
	}
	if err != nil {
		s.stream = nil
	}
	return err
}

// Do makes a call.
func (s *Store) Do(ctx context.Context, call Call) (entry Entry, err error) {
	if s.stream == nil {
		if err := s.find(ctx); err != nil {
			return entry, s.js.Explain(err)
		}
	}
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	if call.Write == nil {
		entry, err = s.read(ctx)
	} else {
		entry.Revision, err = s.write(ctx, *call.Write, call.Expected)
	}
	return entry, s.js.Explain(err)
}

func (s *Store) read(ctx context.Context) (entry Entry, err error) {
	message, err := s.stream.GetLastMsgForSubject(ctx, s.subject)
	switch {
	case errors.Is(err, jetstream.ErrMsgNotFound):
		return entry, nil
	case errors.Is(err, jetstream.ErrStreamNotFound):
		// NATS has come back without its files.
		s.stream = nil
		return entry, err
	case err != nil:
		return entry, err
	}
	// A record that cannot be read has no holder, and is replaced once it has stood for long enough.
	_ = json.Unmarshal(message.Data, &entry.Record)
	entry.Revision = message.Sequence
	return entry, nil
}

func (s *Store) write(ctx context.Context, record Record, expected uint64) (revision uint64, err error) {
	// NATS sends a record back in base64, within a message of the same limit. A worker without a seat only loads again.
	const seatBytes = 256
	seats := record.Workers.Seats
	record.Workers.Seats = seats[:min(len(seats), int(s.js.Conn().MaxPayload())/seatBytes)]
	text, err := json.Marshal(record)
	if err != nil {
		return 0, err
	}
	receipt, err := s.js.Publish(ctx, s.subject, text, jetstream.WithExpectLastSequencePerSubject(expected), jetstream.WithRetryAttempts(0))
	if err != nil {
		return 0, err
	}
	return receipt.Sequence, nil
}
