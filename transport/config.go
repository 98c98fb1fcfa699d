// Package transport moves frames of any size over NATS, between a coordinator and its workers.
//
// [Dial] connects to a NATS server, and [Serve] embeds one. A frame that is larger than the server allows travels
// in pieces, which the receiver joins. Delivery is at most once, so whoever needs to notice a loss numbers the frames.
package transport

import "github.com/lockstep/lockstep/internal/natsdial"

// Config says how to reach a cluster's NATS. Fields may be added; zero always means the default.
type Config struct {
	// URL names one server, or several separated by commas.
	URL string
	// Cluster keeps deployments on one NATS apart. Default: "default".
	Cluster string
	// Token is the secret that a coordinator and its workers share.
	Token string

	// CredentialsFile is a NATS .creds file.
	CredentialsFile string
	// CAFile holds the PEM roots for the server's certificate. Default: the system's.
	CAFile string
	// CertFile holds a PEM client certificate.
	CertFile string
	// KeyFile holds that certificate's PEM key.
	KeyFile string
	// NKeyFile holds a user's nkey seed.
	NKeyFile string

	// JetStreamDomain is that of the JetStream to use, as from a leaf node. Default: the server's own.
	JetStreamDomain string
}

// String is the URL without any secret in it.
func (cfg Config) String() string { return natsdial.Config(cfg).String() }
