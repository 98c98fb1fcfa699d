// Package natsdial opens a NATS connection the way that all of Lockstep's are opened, and explains why that failed.
// Package transport builds on it, and so does the JetStream store, which needs the client library's own connection.
package natsdial

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net"
	"net/url"
	"os"
	"regexp"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
)

const (
	// WriteTimeout is how long a write to a stalled server may block before it fails.
	WriteTimeout = 2 * time.Second
	// PingInterval is the time between pings. They only clear away dead sockets: ranks are judged by their heartbeats.
	PingInterval = 2 * time.Second
	// MaxUnansweredPings is how many pings in a row may get no answer before the socket is closed.
	MaxUnansweredPings = 3
	// MinPayload is the smallest max_payload that a server may have.
	MinPayload = 16 << 10

	reconnectWait   = 100 * time.Millisecond
	reconnectJitter = 20 * time.Millisecond
)

// ErrUnreachable marks a failure to connect that may pass, unlike a refusal.
var ErrUnreachable = errors.New("cannot reach NATS")

// Config has the fields of transport.Config, which documents them, so that one converts to the other.
type Config struct {
	URL     string
	Cluster string
	Token   string

	CredentialsFile string
	CAFile          string
	CertFile        string
	KeyFile         string
	NKeyFile        string

	JetStreamDomain string
}

var userInfo = regexp.MustCompile(`[^/,]*@`)

// String returns the URL without any secret in it.
func (cfg Config) String() string { return userInfo.ReplaceAllString(cfg.URL, "") }

// Connect makes one attempt to connect. Once it has succeeded, the connection reconnects by itself for ever.
// The extra options override the usual ones.
func Connect(cfg Config, extra ...nats.Option) (*nats.Conn, error) {
	options, err := securityOptions(cfg)
	if err != nil {
		return nil, err
	}
	options = append(options,
		nats.Name("lockstep"),
		nats.MaxReconnects(-1),
		nats.ReconnectWait(reconnectWait),
		nats.ReconnectJitter(reconnectJitter, reconnectJitter),
		// A frame that cannot be sent now must fail, and not arrive late.
		nats.ReconnectBufSize(-1),
		nats.FlusherTimeout(WriteTimeout),
		nats.ReconnectOnFlusherError(),
		nats.PingInterval(PingInterval),
		nats.MaxPingsOutstanding(MaxUnansweredPings),
		// The default handler writes to stderr. What it reports, a dropped frame, shows in the frames' numbers.
		nats.ErrorHandler(func(*nats.Conn, *nats.Subscription, error) {}),
	)
	conn, err := connectEitherWay(cfg, append(options, extra...))
	if err != nil {
		return nil, explain(cfg, err)
	}
	if limit := conn.MaxPayload(); limit < MinPayload {
		conn.Close()
		return nil, fmt.Errorf("NATS at %s has max_payload %d: raise it to 65536 or more", cfg, limit)
	}
	return conn, nil
}

// startsWithTLS has the URLs whose servers were found to say nothing before the TLS handshake.
var startsWithTLS sync.Map

// connectEitherWay also reaches a server with handshake_first, which shows only by its silence.
func connectEitherWay(cfg Config, options []nats.Option) (*nats.Conn, error) {
	tlsFirst := append(slices.Clone(options), nats.TLSHandshakeFirst())
	if _, isKnown := startsWithTLS.Load(cfg.URL); isKnown {
		return nats.Connect(cfg.URL, tlsFirst...)
	}
	conn, err := nats.Connect(cfg.URL, options...)
	operation, isNetworkError := errors.AsType[*net.OpError](err)
	isSilent := isNetworkError && operation.Op == "read" && operation.Timeout() || errors.Is(err, io.EOF)
	wantsTLS := strings.Contains(cfg.URL, "tls://") || cfg.CAFile+cfg.CertFile != ""
	if !isSilent || !wantsTLS {
		return conn, err
	}
	if conn, err = nats.Connect(cfg.URL, tlsFirst...); err == nil {
		startsWithTLS.Store(cfg.URL, true)
	}
	return conn, err
}

// Denial explains an error of a connection if it is a violation of the user's permissions, and else returns nil.
func Denial(cfg Config, err error) error {
	if !errors.Is(err, nats.ErrPermissionViolation) {
		return nil
	}
	return fmt.Errorf("NATS at %s: %w: let its user publish and subscribe there; docs/cluster.md lists the subjects", cfg, err)
}

func securityOptions(cfg Config) ([]nats.Option, error) {
	var options []nats.Option
	switch {
	case cfg.CredentialsFile != "" && cfg.NKeyFile != "":
		return nil, errors.New("--nats-creds and --nats-nkey each name a user: give only one")
	case cfg.NKeyFile != "":
		option, err := nats.NkeyOptionFromSeed(cfg.NKeyFile)
		if err != nil {
			return nil, fmt.Errorf("--nats-nkey: %w: give a file with a user's seed, which starts with SU", err)
		}
		options = append(options, option)
	case cfg.CredentialsFile != "":
		if _, err := os.Stat(cfg.CredentialsFile); err != nil {
			return nil, fmt.Errorf("--nats-creds: %w", err)
		}
		options = append(options, nats.UserCredentials(cfg.CredentialsFile))
	case !strings.Contains(cfg.URL, "@"):
		options = append(options, nats.Token(cfg.Token))
	}
	if cfg.CAFile != "" {
		options = append(options, nats.RootCAs(cfg.CAFile))
	}
	if (cfg.CertFile == "") != (cfg.KeyFile == "") {
		return nil, errors.New("--nats-cert and --nats-key go together: give both")
	}
	if cfg.CertFile != "" {
		options = append(options, nats.ClientCert(cfg.CertFile, cfg.KeyFile))
	}
	return options, nil
}

// explain turns the client library's error into one that names the fix.
func explain(cfg Config, err error) error {
	_, badCertificate := errors.AsType[*tls.CertificateVerificationError](err)
	_, unknownAuthority := errors.AsType[x509.UnknownAuthorityError](err)
	_, badURL := errors.AsType[*url.Error](err)
	operation, isNetworkError := errors.AsType[*net.OpError](err)
	switch {
	case errors.Is(err, nats.ErrAuthorization) || strings.Contains(strings.ToLower(err.Error()), nats.AUTHORIZATION_ERR):
		return fmt.Errorf("NATS at %s refused the token or credentials: "+
			"set LOCKSTEP_TOKEN or --token to the cluster's token, or give --nats-creds or --nats-nkey", cfg)
	case badCertificate || unknownAuthority:
		return fmt.Errorf("NATS at %s: %w: give its authority with --nats-ca", cfg, err)
	case errors.Is(err, nats.ErrTLS) || isNetworkError && operation.Op == "remote error":
		return fmt.Errorf("NATS at %s: %w: if it asks for a client certificate, give --nats-cert and --nats-key", cfg, err)
	case badURL:
		// The error is left out, because its text would repeat a password.
		return errors.New("--nats is not a URL: write it as nats://HOST:PORT")
	case errors.Is(err, nats.ErrNoServers) || errors.Is(err, io.EOF) || isNetworkError:
		return fmt.Errorf("%w at %s: %w", ErrUnreachable, cfg, err)
	}
	return fmt.Errorf("NATS at %s: %w", cfg, err)
}
