package main

import (
	"cmp"
	"fmt"
	"log/slog"
	"os"
	"strings"

	"github.com/spf13/pflag"

	"github.com/lockstep/lockstep/transport"
)

// clusterFlags are those that `serve` and `worker` share.
type clusterFlags struct {
	nats                transport.Config
	logFormat, logLevel string
}

func (c *clusterFlags) add(flags *pflag.FlagSet, natsUsage string) {
	c.addConnection(flags, natsUsage)
	flags.StringVar(&c.logFormat, "log-format", "text", "text or json")
	flags.StringVar(&c.logLevel, "log-level", "info", "debug, info (with a line for each request), warn or error")
}

func (c *clusterFlags) addConnection(flags *pflag.FlagSet, natsUsage string) {
	flags.StringVar(&c.nats.URL, "nats", "", natsUsage+" (env LOCKSTEP_NATS)")
	flags.StringVar(&c.nats.Cluster, "cluster", "", "`name` that keeps deployments on one NATS apart (default \"default\")")
	flags.StringVar(&c.nats.Token, "token", "", "the cluster's `secret` (env LOCKSTEP_TOKEN, which other users cannot read)")
	flags.StringVar(&c.nats.CredentialsFile, "nats-creds", "", "NATS credentials `file`")
	flags.StringVar(&c.nats.NKeyFile, "nats-nkey", "", "`file` with a NATS user's nkey seed")
	flags.StringVar(&c.nats.CAFile, "nats-ca", "", "PEM `file` of the authority that signed NATS's certificate")
	flags.StringVar(&c.nats.CertFile, "nats-cert", "", "PEM `file` of a client certificate for NATS")
	flags.StringVar(&c.nats.KeyFile, "nats-key", "", "PEM `file` of that certificate's key")
}

func (c *clusterFlags) addJetStream(flags *pflag.FlagSet) {
	flags.StringVar(&c.nats.JetStreamDomain, "nats-js-domain", "", "`name` of the JetStream domain to use, as from a leaf node (default: the server's own)")
}

// transport reads the environment here, so that --help never prints a secret as a default.
func (c *clusterFlags) transport() transport.Config {
	cfg := c.nats
	cfg.URL, cfg.Token = cmp.Or(cfg.URL, os.Getenv("LOCKSTEP_NATS")), cmp.Or(cfg.Token, os.Getenv("LOCKSTEP_TOKEN"))
	return cfg
}

func (c *clusterFlags) logger() (*slog.Logger, error) {
	var level slog.Level
	name := strings.NewReplacer("warning", "warn", "critical", "error").Replace(strings.ToLower(c.logLevel))
	if err := level.UnmarshalText([]byte(name)); err != nil {
		return nil, fmt.Errorf("--log-level %q: use debug, info, warn or error", c.logLevel)
	}
	switch c.logFormat {
	case "json":
		return slog.New(slog.NewJSONHandler(os.Stderr, &slog.HandlerOptions{Level: level})), nil
	case "text":
		slog.SetLogLoggerLevel(level)
		return slog.Default(), nil
	}
	return nil, fmt.Errorf("--log-format %q: use text or json", c.logFormat)
}
