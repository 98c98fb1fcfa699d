package natsdial

import (
	"cmp"
	"context"
	"errors"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

// ErrNoJetStream says that nothing answers JetStream's requests.
var ErrNoJetStream = errors.New("this NATS has no JetStream: start nats-server with -js, and check --nats-js-domain")

// A server that is not part of a cluster refuses replicas with this code.
const replicasNotSupported jetstream.ErrorCode = 10074

// JetStream is a connection to the JetStream of a Config.
type JetStream struct {
	jetstream.JetStream
	cfg Config
}

// ConnectJetStream is Connect for JetStream. It does not yet ask whether the server has that.
func ConnectJetStream(cfg Config) (*JetStream, error) {
	conn, err := Connect(cfg)
	if err != nil {
		return nil, err
	}
	js := &JetStream{cfg: cfg}
	if cfg.JetStreamDomain == "" {
		js.JetStream, err = jetstream.New(conn)
	} else {
		js.JetStream, err = jetstream.NewWithDomain(conn, cfg.JetStreamDomain)
	}
	if err != nil {
		conn.Close()
		return nil, err
	}
	return js, nil
}

// Close ends the connection.
func (js *JetStream) Close() { js.Conn().Close() }

// CreateReplicated makes a stream that outlives one node of a cluster. A single server gets one copy.
func (js *JetStream) CreateReplicated(ctx context.Context, config jetstream.StreamConfig) (jetstream.Stream, error) {
	config.Replicas = 3
	stream, err := js.CreateStream(ctx, config)
	if refusal, ok := errors.AsType[*jetstream.APIError](err); ok && refusal.ErrorCode == replicasNotSupported {
		config.Replicas = 1
		return js.CreateStream(ctx, config)
	}
	return stream, err
}

// Explain names the cause of a failed call, where the client library's error does not. A forbidden call only times out.
func (js *JetStream) Explain(err error) error {
	switch {
	case errors.Is(err, nats.ErrNoResponders), errors.Is(err, jetstream.ErrJetStreamNotEnabled), errors.Is(err, jetstream.ErrJetStreamNotEnabledForAccount):
		return ErrNoJetStream
	case errors.Is(err, context.DeadlineExceeded):
		return cmp.Or(Denial(js.cfg, js.Conn().LastError()), err)
	}
	return err
}
