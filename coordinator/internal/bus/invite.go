package bus

import (
	"fmt"
	"log/slog"
	"strings"

	"github.com/lockstep/lockstep/coordinator/internal/children"
	"github.com/lockstep/lockstep/internal/host"
)

// JoinCommand starts a worker on another host. It leaves out the token.
func (b *Bus) JoinCommand() string {
	return strings.Join(append([]string{"lockstep worker --nats", b.joinURL}, children.NATSFlags(b.local)...), " ")
}

// Invite logs how the awaited workers join. If none is awaited and the user has chosen an address, it logs how a spare does.
func (b *Bus) Invite(log *slog.Logger, awaited int) {
	if awaited <= 0 && b.settings.Listen == "" {
		return
	}
	command := b.JoinCommand()
	switch {
	case b.settings.NATS.Token != "":
		command = "LOCKSTEP_TOKEN=<the cluster's token> " + command
	case b.local.Token != "":
		// The token was made up here, so there is no other way to learn it.
		command = "LOCKSTEP_TOKEN=" + b.local.Token + " " + command
	}
	if awaited <= 0 {
		log.Info("a spare worker can join with: " + command)
		return
	}
	log.Info(fmt.Sprintf("waiting for %s; start each with: %s", host.Plural(awaited, "worker"), command))
	if b.server != nil && host.IsLoopback(b.server.Addr().String()) {
		log.Info("only workers on this host can reach that address; for other hosts, start again with --nats-listen 0.0.0.0:4222 " +
			"(or LOCKSTEP_NATS_LISTEN=0.0.0.0:4222) and a LOCKSTEP_TOKEN of your choice, and run there: " +
			"LOCKSTEP_TOKEN=<that token> lockstep worker --nats nats://" + host.Name() + ":4222")
	}
}
