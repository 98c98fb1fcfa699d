package cluster

import (
	"maps"
	"slices"
	"time"

	"github.com/lockstep/lockstep/internal/host"
)

const (
	orderRepeat = 200 * time.Millisecond
	forgetAfter = time.Minute

	// A worker keeps failing if it never serves for this long. Twice is put down to chance.
	goodService  = time.Second
	freeFailures = 2
	firstBackoff = 250 * time.Millisecond
)

// roster is the workers that were admitted.
type roster struct {
	*scope
	// members are in order of joining.
	members []*member
	byID    map[string]*member
	// backoffs are by member.origin.
	backoffs map[string]backoff
}

type backoff struct {
	failures int
	until    time.Time
}

func newRoster(s *scope) roster {
	return roster{scope: s, byID: map[string]*member{}, backoffs: map[string]backoff{}}
}

func (r *roster) add(m *member) {
	m.notBefore = r.backoffs[m.origin].until
	r.members = append(r.members, m)
	r.byID[m.hello.Worker] = m
	// A loopback address of another host would be this host's own.
	if !host.IsLoopback(m.hello.LinkAddress) || m.hello.Host == r.Host {
		r.emit(TestPort{m.hello.Worker, m.hello.LinkAddress})
	}
}

func (r *roster) idle() (idle []*member) {
	for _, m := range r.members {
		if m.isIdle(r.now) {
			idle = append(idle, m)
		}
	}
	return idle
}

func (r *roster) portTested(e PortTested) {
	if m := r.byID[e.Worker]; m != nil {
		m.isPortOpen = e.IsOpen
	}
}

// probeSilent finds out why a worker is silent. Whether NATS still has a listener for it, and whether
// its port still accepts, tell a dead process from a frozen one and from a lost link.
func (r *roster) probeSilent() {
	for _, m := range r.members {
		if m.isProbed || m.Gone != "" || !m.isOverdue(r.now) {
			continue
		}
		m.isProbed = true
		probe := Probe{Worker: m.hello.Worker, HeardAt: m.HeardAt}
		if m.isPortOpen {
			probe.Address = m.hello.LinkAddress
		}
		r.emit(probe)
	}
}

// probed reports whether the worker is found to be gone.
func (r *roster) probed(e Probed) bool {
	m := r.byID[e.Worker]
	if m == nil {
		return false
	}
	m.isProbed = false
	if !m.HeardAt.Equal(e.HeardAt) {
		return false
	}
	m.Reach = e.Reach
	// A child's end is seen directly. And after a break, workers may not have found NATS again yet.
	if e.IsGone && m.child == nil && (e.Address != "" || r.now.Since(r.link.brokeAt) > r.StallTimeout) {
		m.Gone = "its connections are closed"
	}
	return m.Gone != ""
}

// forgetLost drops workers that have no rank and will not come back. One that does anyway is told to join again.
func (r *roster) forgetLost() {
	r.members = slices.DeleteFunc(r.members, func(m *member) bool {
		if m.state == ranked || m.Gone == "" && r.now.Since(m.HeardAt) < forgetAfter {
			return false
		}
		if m.child == nil {
			r.info("a worker left", "host", m.hello.Host, "pid", m.hello.PID)
		}
		delete(r.byID, m.hello.Worker)
		return true
	})
	maps.DeleteFunc(r.backoffs, func(_ string, b backoff) bool { return r.now.Since(b.until) > forgetAfter })
}

func (r *roster) repeatOrders() {
	for _, m := range r.members {
		order, isDue := m.dueOrder()
		if !isDue || r.now.Since(m.orderedAt) < orderRepeat || m.isBeingDumped() {
			continue
		}
		m.orderedAt = r.now.Awake
		order.Session = r.Session
		r.order(m.hello.Worker, order)
	}
}

// backOff notes a failure of the worker from an origin, and says when one from there may serve again.
// The delay stays under the recovery timeout, so that it alone fails no stream.
func (r *roster) backOff(origin string, served time.Duration) backoff {
	b := r.backoffs[origin]
	if served >= goodService {
		b.failures = 0
	}
	b.failures++
	b.until = r.now.Awake
	if excess := b.failures - freeFailures; excess > 0 {
		delay := min(firstBackoff<<min(excess-1, 16), r.RecoveryTimeout/2)
		b.until = b.until.Add(delay)
		r.warn("a worker keeps failing and is backed off", "worker", origin, "failures", b.failures, "for", delay)
	}
	r.backoffs[origin] = b
	return b
}
