// Package transport says how a coordinator and its workers reach each other, which is over NATS.
package transport

import "github.com/lockstep/lockstep/internal/natsdial"

// Config says how to reach a cluster's NATS. Fields may be added; zero always means the default.
type Config struct {
	URL     string // one server, or several separated by commas
	Cluster string // keeps deployments on one NATS apart; "default" if empty
	Token   string // the secret that a coordinator and its workers share

	CredentialsFile string // a NATS .creds file
	CAFile          string // PEM roots for the server's certificate, if not the system's
	CertFile        string // a PEM client certificate
	KeyFile         string // its PEM key
}

// String is the URL without any secret in it.
func (cfg Config) String() string { return natsdial.Config(cfg).String() }
