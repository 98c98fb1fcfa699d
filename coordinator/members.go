package coordinator

import (
	"context"
	"errors"
	"net"
	"slices"
	"syscall"
	"time"

	"github.com/lockstep/lockstep/coordinator/internal/stall"
	"github.com/lockstep/lockstep/internal/fault"
	"github.com/lockstep/lockstep/internal/report"
	"github.com/lockstep/lockstep/internal/wire"
	"github.com/lockstep/lockstep/transport"
)

const (
	probeTimeout = 300 * time.Millisecond
	orderRepeat  = 200 * time.Millisecond
	forgetAfter  = time.Minute

	// A worker keeps failing if it never serves for this long. Twice is put down to chance.
	goodService  = time.Second
	freeFailures = 2
	firstBackoff = 250 * time.Millisecond
)

// roster is the workers that the loop knows.
type roster struct {
	members  []*member // in order of joining
	children []*child
	refusals []report.Refusal
	failures map[string]backoff // by member.origin
}

// member is a worker that was admitted.
type member struct {
	stall.Rank
	hello  wire.Hello
	child  *child // nil for a worker that joined by itself
	origin string // stays the same when the process is replaced

	group     *group // the one that it is in or is kept for
	home      int    // its rank in the full layout, if it has had one; its weights are for that
	assigned  *wire.Assignment
	orderedAt time.Time
	fencedAt  time.Time
	readyAt   time.Time
	blamed    bool // and not idle since
	notBefore time.Time

	probing  bool
	portOpen bool // as seen from here when it joined

	clockOffset report.Micros // its clock less ours
	roundTrip   report.Micros // of the beat that gave the offset
}

// isWitness reports a worker that is left as it is, because the stall of its group is being recorded.
func (m *member) isWitness() bool { return m.group != nil && m.group.state == report.Fencing }

// isOverdue reports a worker that has missed two beats. It is probed, and is not given a rank.
func (m *member) isOverdue(now time.Time) bool {
	if m.Beat.Resting {
		return now.Sub(m.HeardAt) >= 2*wire.PulseInterval
	}
	return now.Sub(m.HeardAt) >= 2*wire.BeatInterval
}

type backoff struct {
	failures int
	until    time.Time
}

func (l *loop) member(id string) *member {
	if i := slices.IndexFunc(l.members, func(m *member) bool { return m.hello.Worker == id }); i >= 0 {
		return l.members[i]
	}
	return nil
}

func (l *loop) admit(h *wire.Hello) {
	if known := l.member(h.Worker); known != nil {
		// Its welcome was lost, or it has given up on a coordinator that was paused, and so on its epoch.
		if known.assigned != nil && known.Beat.Epoch == known.assigned.Epoch {
			l.fence(known.group, nil)
		}
		return
	}
	linkHost, _, _ := net.SplitHostPort(h.LinkAddress)
	m := &member{hello: *h, child: l.childWithID(h.Worker), origin: h.Host + " " + linkHost, home: fault.NoRank}
	m.HeardAt, m.ProgressAt, m.Beat.WaitingFor = l.now, l.now, fault.NoRank
	if m.child != nil {
		m.child.member, m.origin = m, m.child.origin()
		if seat := m.child.seat; seat != nil {
			m.home = seat.rank
			if g := l.groups[seat.group]; !g.isWhole() {
				m.group = g
			}
		}
	} else {
		l.log.Info("a worker joined", "host", h.Host, "pid", h.PID, "cpu", h.CPU, "isa", h.ISA, "threads", h.Threads)
	}
	m.notBefore = l.failures[m.origin].until
	l.members, l.recoveringAt = append(l.members, m), l.now
	l.helpers.Go(func() {
		// A loopback address of another host would be this host's own.
		if !isLoopback(h.LinkAddress) || h.Host == l.hostName {
			open := knock(l.life, h.LinkAddress) == nil
			l.post(func() { m.portOpen = open })
		}
	})
}

// hear takes a heartbeat.
func (l *loop) hear(beat *wire.Beat) {
	m := l.member(beat.Worker)
	if m == nil {
		if wire.ValidWorkerID(beat.Worker) {
			l.bus.orders.publish(wire.OrderSubject(beat.Worker), wire.Encode(wire.Order{Rejoin: true}))
		}
		return
	}
	changed := beat.Epoch != m.Beat.Epoch || beat.Ready != m.Beat.Ready || beat.Trouble != nil && m.Beat.Trouble == nil
	m.estimateClock(beat, report.At(time.Now()))
	m.Hear(beat, l.now)
	m.blamed = m.blamed && (beat.Epoch != 0 || m.isWitness())
	if m.assigned != nil && beat.Epoch == m.assigned.Epoch {
		if !beat.Ready && m.ProgressAt.Equal(l.now) {
			l.recoveringAt = l.now
		}
		l.account(m, beat.Steps)
	}
	if changed {
		l.supervise()
	}
}

// estimateClock works as NTP does, from the last pulse and this beat. The quickest round trip gives
// the best estimate; the bar rises slowly, so that a drifting clock is followed.
func (m *member) estimateClock(beat *wire.Beat, arrived report.Micros) {
	if beat.PulseSentAt == 0 {
		return
	}
	out, back := beat.PulseHeardAt-beat.PulseSentAt, arrived-beat.SentAt
	if m.roundTrip == 0 || out+back <= m.roundTrip {
		m.clockOffset, m.roundTrip = (out-back)/2, max(1, out+back)
	}
	m.roundTrip += 1 + m.roundTrip/64
}

// probeSilent finds out why a worker is silent. Whether NATS still has a listener for it, and whether
// its port still accepts, tell a dead process from a frozen one and from a lost link.
func (l *loop) probeSilent() {
	for _, m := range l.members {
		if m.probing || m.Gone != "" || !m.isOverdue(l.now) {
			continue
		}
		m.probing = true
		heardAt, portOpen := m.HeardAt, m.portOpen
		l.helpers.Go(func() {
			reach, gone := l.probe(&m.hello, portOpen)
			l.post(func() {
				if m.probing = false; !m.HeardAt.Equal(heardAt) {
					return
				}
				// A child's end is seen directly. And after a break, workers may not have found NATS again yet.
				if m.Reach = reach; gone && m.child == nil && (portOpen || l.now.Sub(l.natsBrokeAt) > l.cfg.StallTimeout) {
					m.Gone = "its connections are closed"
					l.supervise()
				}
			})
		})
	}
}

func (l *loop) probe(h *wire.Hello, portOpen bool) (reach stall.Reach, gone bool) {
	if portOpen {
		switch err := knock(l.life, h.LinkAddress); {
		case err == nil:
			pause(l.life, probeTimeout) // each knock takes a place in a frozen process's accept queue
			return stall.Accepts, false
		case !errors.Is(err, syscall.ECONNREFUSED):
			return stall.Unreachable, false
		}
		reach = stall.Unreachable
	}
	_, err := l.bus.control.Request(l.life, wire.OrderSubject(h.Worker), wire.Encode(wire.Order{}), probeTimeout)
	return reach, errors.Is(err, transport.ErrNoListener)
}

func knock(ctx context.Context, address string) error {
	conn, err := (&net.Dialer{Timeout: probeTimeout}).DialContext(ctx, "tcp", address)
	if err != nil {
		return err
	}
	return conn.Close()
}

func pause(ctx context.Context, d time.Duration) {
	select {
	case <-time.After(d):
	case <-ctx.Done():
	}
}

// forgetLost drops workers that are in no group and will not come back. One that does anyway is told to join again.
func (l *loop) forgetLost() {
	l.members = slices.DeleteFunc(l.members, func(m *member) bool {
		if m.assigned != nil || m.Gone == "" && l.now.Sub(m.HeardAt) < forgetAfter {
			return false
		}
		if m.child == nil {
			l.log.Info("a worker left", "host", m.hello.Host, "pid", m.hello.PID)
		}
		return true
	})
}

// repeatOrders brings each worker's epoch in line with the coordinator's view.
func (l *loop) repeatOrders() {
	for _, m := range l.members {
		order := wire.Order{Session: l.session}
		switch {
		case l.now.Sub(m.orderedAt) < orderRepeat || m.isWitness():
			continue
		case m.assigned != nil && m.Beat.Epoch == 0:
			order.Assign = m.assigned
		case m.Beat.Epoch != 0 && (m.assigned == nil || m.Beat.Epoch != m.assigned.Epoch):
			order.Fence = m.Beat.Epoch
		default:
			continue
		}
		m.orderedAt = l.now
		l.bus.orders.publish(wire.OrderSubject(m.hello.Worker), wire.Encode(order))
	}
}

// backOff notes a failure of the worker from an origin, and says when one from there may serve again.
// The delay stays under the recovery timeout, so that it alone fails no stream.
func (l *loop) backOff(origin string, served time.Duration) backoff {
	b := l.failures[origin]
	if served >= goodService || l.now.Sub(b.until) > forgetAfter {
		b.failures = 0
	}
	b.failures, b.until = b.failures+1, l.now
	if excess := b.failures - freeFailures; excess > 0 {
		delay := min(firstBackoff<<min(excess-1, 16), l.cfg.RecoveryTimeout/2)
		b.until = l.now.Add(delay)
		l.log.Warn("a worker keeps failing and is backed off", "worker", origin, "failures", b.failures, "for", delay)
	}
	l.failures[origin] = b
	return b
}
