package cluster

import (
	"crypto/hmac"
	"fmt"
	"strings"

	"github.com/lockstep/lockstep/internal/arch"
	"github.com/lockstep/lockstep/internal/host"
	"github.com/lockstep/lockstep/internal/report"
	"github.com/lockstep/lockstep/internal/wire"
)

const (
	keptRefusals = 32
	wrongToken   = "the worker's token is not the coordinator's: give both the same LOCKSTEP_TOKEN or --token"
)

// gate decides whether a worker can serve, before any weight moves, and remembers those that cannot.
type gate struct {
	*scope
	roster   *roster
	seating  *seating
	refusals []report.Refusal
}

// objection names both sides' values and the fix. It is empty for a worker that can serve.
func (g *gate) objection(h *wire.Hello) string {
	sameRelease := fmt.Sprintf("run the same release on both (the worker is %q, the coordinator %q)", h.Version, host.Version())
	missing := g.Model.MissingTypes(h.TensorTypes)
	incapable := g.Model.MissingCapabilities(h.Capabilities)
	leastBytes := g.seating.leastBytes(g.seating.keepsWindows(h))
	known := g.roster.byID[h.Worker]
	switch {
	case h.OldestProtocol > wire.Protocol || h.Protocol < wire.OldestProtocol:
		return fmt.Sprintf("the worker speaks protocol %d to %d and the coordinator %d to %d: %s",
			h.OldestProtocol, h.Protocol, wire.OldestProtocol, wire.Protocol, sameRelease)
	case !wire.ValidWorkerID(h.Worker) || !hmac.Equal(h.Proof, wire.Proof(g.Token, h.Worker)):
		return wrongToken
	case h.DeviceFailure != "":
		return h.DeviceFailure
	case h.Arithmetic != arch.ArithmeticVersion:
		return fmt.Sprintf("the worker has arithmetic version %d and the coordinator %d, so their answers would differ: %s",
			h.Arithmetic, arch.ArithmeticVersion, sameRelease)
	case len(incapable) > 0:
		return fmt.Sprintf("the model needs %s, which the worker's release lacks: %s", strings.Join(incapable, " and "), sameRelease)
	case len(missing) > 0:
		return fmt.Sprintf("the model needs %s, but the worker (%q with %q) computes only %q: choose another --quantization, or %s",
			strings.Join(missing, ", "), h.CPU, h.ISA, strings.Join(h.TensorTypes, ", "), sameRelease)
	case h.Digest != "" && h.Digest != g.Assignment.Digest:
		return fmt.Sprintf("the worker has the weights %.12q and the coordinator %.12q (%s): give it the same --model, or none to have them sent",
			h.Digest, g.Assignment.Digest, g.ModelName)
	case h.Role == wire.PrefillRole && !g.Topology.HasPrefill():
		return "the worker has --role prefill and the coordinator no prefill group: leave that out, or serve with --prefill-replicas"
	case g.seating.room(h) < leastBytes:
		return fmt.Sprintf("the worker has %s of memory free and the smallest rank needs %s: free some, or use --quantization, "+
			"a lower --max-model-len, or a smaller share in --tensor-split or --n-gpu-layers", host.Size(h.FreeBytes), host.Size(leastBytes+h.FreeBytes-g.seating.room(h)))
	case known == nil && len(g.roster.members) >= g.MaxWorkers:
		return fmt.Sprintf("the coordinator already has its limit of %d workers", g.MaxWorkers)
	case known != nil && (known.hello.PID != h.PID || known.hello.Host != h.Host):
		return fmt.Sprintf("the id %s belongs to pid %d on host %q: give this worker another", h.Worker, known.hello.PID, known.hello.Host)
	}
	return ""
}

func (g *gate) refuse(h *wire.Hello, reason string) {
	g.warn("refused a worker: "+reason, "host", h.Host, "pid", h.PID)
	kept := g.refusals[max(0, len(g.refusals)+1-keptRefusals):]
	g.refusals = append(kept, report.Refusal{Time: g.now.Wall, Host: h.Host, PID: h.PID, Reason: reason})
}
