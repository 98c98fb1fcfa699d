package cluster

import (
	"crypto/hmac"
	"fmt"
	"slices"

	"github.com/lockstep/lockstep/internal/host"
	"github.com/lockstep/lockstep/internal/wire"
)

// drainState says whether an operator has asked for a worker to be relieved. It lasts as long as the worker's process.
type drainState uint8

const (
	notDrained     drainState = iota
	drained                   // It keeps a rank until a spare can take that.
	drainedByForce            // It loses its rank also if there is none.
)

func (m *member) name() string { return fmt.Sprintf("%s:%d", m.hello.Host, m.hello.PID) }

// drain marks the workers that a request names, and says how far they have come.
func (r *roster) drain(d *wire.Drain) (answer wire.Drained) {
	if !hmac.Equal(d.Proof, wire.Proof(r.Token, d.Target)) {
		return wire.Drained{Refusal: wire.WrongDrainToken}
	}
	var named []*member
	lacking := 0
	for _, m := range r.members {
		switch isNamed := slices.Contains([]string{m.hello.Worker, m.hello.Host, m.name()}, d.Target); {
		case m.Gone != "":
		case isNamed && m.state == ranked && !m.isLeaving():
			named = append(named, m)
			lacking++
		case isNamed:
			named = append(named, m)
		case m.state != ranked && !m.isLeaving() && r.now.Since(m.HeardAt) < r.StallTimeout:
			lacking--
		}
	}
	switch {
	case named == nil:
		answer.Refusal = fmt.Sprintf("no worker is %.80q: give a host, or HOST:PID, as `lockstep status` shows them", d.Target)
	case lacking > 0 && !d.Force:
		answer.Refusal = fmt.Sprintf("%s would have no successor: start a spare first, or add --force", host.Plural(lacking, "rank"))
	default:
		answer = markDrained(named, d.Force)
	}
	return answer
}

func markDrained(workers []*member, isForced bool) (answer wire.Drained) {
	for _, m := range workers {
		m.drain = max(m.drain, drained)
		if isForced {
			m.drain = drainedByForce
		}
		if m.assignment == nil && m.Beat.Epoch == 0 {
			answer.Free = append(answer.Free, m.name())
		} else {
			answer.Busy = append(answer.Busy, m.name())
		}
	}
	return answer
}
