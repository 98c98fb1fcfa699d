package coordinator

import (
	"crypto/hmac"
	"fmt"
	"math"
	"net"
	"strings"
	"time"

	"github.com/lockstep/lockstep/internal/arch"
	"github.com/lockstep/lockstep/internal/host"
	"github.com/lockstep/lockstep/internal/report"
	"github.com/lockstep/lockstep/internal/wire"
	"github.com/lockstep/lockstep/transport"
)

const (
	keptRefusals = 32
	wrongToken   = "the worker's token is not the coordinator's: give both the same LOCKSTEP_TOKEN or --token"
)

// greet admits or refuses a worker, before any weight moves.
func (l *loop) greet(h *wire.Hello, m transport.Message) {
	welcome := wire.Welcome{Session: l.session, Refusal: l.refusal(h)}
	l.bus.orders.send(func(*transport.Conn) error { return m.Reply(wire.Encode(welcome)) })
	if welcome.Refusal != "" {
		l.refuse(h, welcome.Refusal)
		return
	}
	l.admit(h)
	l.supervise()
}

func (l *loop) refuse(h *wire.Hello, reason string) {
	l.log.Warn("refused a worker: "+reason, "host", h.Host, "pid", h.PID)
	l.refusals = append(l.refusals[max(0, len(l.refusals)+1-keptRefusals):],
		report.Refusal{Time: time.Now(), Host: h.Host, PID: h.PID, Reason: reason})
	if l.childWithID(h.Worker) != nil && !l.served {
		l.end(fmt.Errorf("a local worker cannot serve: %s", reason))
	}
}

// noteStrangers records the clients that the embedded NATS has turned away before any handshake. It runs off the loop.
func (l *loop) noteStrangers(refused <-chan net.Addr) {
	for range len(refused) {
		if address, ok := (<-refused).(*net.TCPAddr); ok {
			l.post(func() { l.refuse(&wire.Hello{Host: address.IP.String()}, wrongToken) })
		}
	}
}

// refusal names both sides' values and the fix. It is empty for a worker that can serve.
func (l *loop) refusal(h *wire.Hello) string {
	sameRelease := fmt.Sprintf("run the same release on both (the worker is %q, the coordinator %q)", h.Version, host.Version())
	least := int64(math.MaxInt64)
	for _, s := range l.cfg.seats() {
		least = min(least, l.bytesNeeded(s.layout, s.rank))
	}
	switch {
	case h.OldestProtocol > wire.Protocol || h.Protocol < wire.OldestProtocol:
		return fmt.Sprintf("the worker speaks protocol %d to %d and the coordinator %d to %d: %s",
			h.OldestProtocol, h.Protocol, wire.OldestProtocol, wire.Protocol, sameRelease)
	case !wire.ValidWorkerID(h.Worker) || !hmac.Equal(h.Proof, wire.Proof(l.bus.cfg.Token, h.Worker)):
		return wrongToken
	case h.Arithmetic != arch.ArithmeticVersion:
		return fmt.Sprintf("the worker has arithmetic version %d and the coordinator %d, so their answers would differ: %s",
			h.Arithmetic, arch.ArithmeticVersion, sameRelease)
	case len(l.model.MissingTypes(h.TensorTypes)) > 0:
		return fmt.Sprintf("the model needs %s, but the worker (%q with %q) computes only %q: choose another --quantization, or %s",
			strings.Join(l.model.MissingTypes(h.TensorTypes), ", "), h.CPU, h.ISA, strings.Join(h.TensorTypes, ", "), sameRelease)
	case h.Digest != "" && h.Digest != l.model.Digest:
		return fmt.Sprintf("the worker has the weights %.12q and the coordinator %.12q (%s): give it the same --model, or none to have them sent",
			h.Digest, l.model.Digest, l.cfg.Model)
	case h.Role == wire.PrefillRole && l.cfg.PrefillReplicas == 0:
		return "the worker has --role prefill and the coordinator no prefill group: leave that out, or serve with --prefill-replicas"
	case h.FreeBytes < least:
		return fmt.Sprintf("the worker has %s of memory free and the smallest rank needs %s: free some, or use --quantization, "+
			"a lower --max-model-len or a smaller share in --tensor-split", host.Size(h.FreeBytes), host.Size(least))
	case len(l.members) >= maxWorkers:
		return fmt.Sprintf("the coordinator already has its limit of %d workers", maxWorkers)
	}
	if known := l.member(h.Worker); known != nil && (known.hello.PID != h.PID || known.hello.Host != h.Host) {
		return fmt.Sprintf("the id %s belongs to pid %d on host %q: give this worker another", h.Worker, known.hello.PID, known.hello.Host)
	}
	return ""
}
