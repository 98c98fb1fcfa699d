// Package session makes a worker's control decisions: when to join, which orders to obey, when to send a heartbeat,
// and which step to run next.
//
// It is pure. It has no clock, socket, goroutine or lock: time is an argument, and events and effects are values.
// The worker drives it from one select loop, and the coordinator's simulation drives it from a seed.
package session

import (
	"errors"
	"time"

	"github.com/lockstep/lockstep/internal/report"
	"github.com/lockstep/lockstep/internal/wire"
)

// HelloTimeout is how long a worker waits for the answer to a hello.
const HelloTimeout = time.Second

// A worker that is to quit waits for a coordinator's help only if it has heard a pulse within this many ticks.
const quitTicks = int(time.Second / wire.BeatInterval)

// State is where a worker is in its life.
type State uint8

// The states. A rank runs in Loading, Serving, Failed, Ending and Leaving.
const (
	Alone    State = iota // No coordinator has admitted the worker. It says hello at the next tick.
	Greeting              // It waits for the answer to a hello.
	Spare                 // It is admitted, and waits for an assignment.
	Loading               // Its rank loads weights and links to its peers.
	Serving               // Its rank runs steps.
	Failed                // Its rank has reported trouble, and waits for the fence.
	Ending                // Its epoch is fenced, and its rank has not stopped yet.
	Leaving               // It has left its coordinator, and its rank has not stopped yet.
	Exited                // It is done, and ignores all events.
)

func (s State) String() string {
	return [...]string{"alone", "greeting", "spare", "loading", "serving", "failed", "ending", "leaving", "exited"}[s]
}

// admitted reports whether the worker has a coordinator.
func (s State) admitted() bool { return s >= Spare && s <= Ending }

// inEpoch reports whether a rank runs that has not been told to stop.
func (s State) inEpoch() bool { return s >= Loading && s <= Failed }

// Machine is the control state of one worker process.
type Machine struct {
	state State
	// welcome is that of the coordinator that admitted the worker.
	welcome    wire.Welcome
	admittedAt report.Micros
	terms      terms
	// lastEpoch is the highest epoch that this coordinator has assigned or fenced. No epoch up to it may start.
	lastEpoch uint64
	// status is what heartbeats say about the worker and its epoch.
	status wire.Beat
	heart  heart

	helloSentAt   time.Time
	loggedWaiting bool
	effects       []Effect
}

// New returns the machine of the worker with this id. Its first tick is due at once.
func New(worker string) *Machine { return &Machine{status: wire.Beat{Worker: worker}} }

// State returns the current state.
func (m *Machine) State() State { return m.state }

// Epoch returns the epoch of the running rank, or zero if none runs.
func (m *Machine) Epoch() uint64 { return m.status.Epoch }

// IsReady reports that the worker is admitted, loads nothing and is not about to end.
func (m *Machine) IsReady() bool {
	return m.state.admitted() && m.state != Loading && !m.status.Leaving
}

// NextTick returns the time at which the machine needs a Tick. Any call of Handle may change it.
func (m *Machine) NextTick() time.Time { return m.heart.nextTick }

// Handle is the transition function. The effects that it returns are valid until the next call.
func (m *Machine) Handle(now time.Time, event Event) []Effect {
	m.effects = m.effects[:0]
	if m.state != Exited {
		m.state = m.next(now, event)
	}
	if m.state != Exited && m.status.Leaving && !m.awaitsSuccessor() {
		m.state = m.exit(nil)
	}
	return m.effects
}

// awaitsSuccessor reports whether a worker that is to quit has a rank which its coordinator can still hand over.
func (m *Machine) awaitsSuccessor() bool {
	return m.state.admitted() && m.state != Spare && m.welcome.HandsOver && m.heart.ticksWithoutPulse <= quitTicks
}

func (m *Machine) next(now time.Time, event Event) State {
	switch e := event.(type) {
	case Tick:
		return m.tick(now, e.Activity)
	case Welcomed:
		return m.welcomed(now, e.Welcome)
	case HelloFailed:
		return m.helloFailed(e.NoCoordinator)
	case Pulsed:
		return m.pulsed(now, e.Pulse, e.Activity)
	case Ordered:
		return m.ordered(now, e.Order)
	case Loaded:
		return m.loaded(now, e)
	case EpochFailed:
		return m.epochFailed(now, e)
	case EpochEnded:
		return m.epochEnded(now, e.Epoch)
	case Quit:
		return m.quit(now)
	case LinkLost:
		return m.exit(e.Err)
	}
	panic("session: unknown event")
}

func (m *Machine) tick(now time.Time, activity Activity) State {
	if now.Before(m.heart.nextTick) {
		return m.state
	}
	m.heart.nextTick = now.Add(wire.BeatInterval)
	m.terms.tick()
	if m.state == Alone || m.state == Greeting && now.Sub(m.helloSentAt) >= HelloTimeout {
		m.helloSentAt = now
		m.emit(SendHello{})
		return Greeting
	}
	if !m.state.admitted() {
		return m.state
	}
	m.heart.ticksWithoutPulse++
	if m.heart.ticksWithoutPulse > orphanTicks {
		return m.leave(now, LogLeft{"the coordinator has been silent for a minute"})
	}
	m.beat(now, activity)
	return m.state
}

func (m *Machine) welcomed(now time.Time, welcome wire.Welcome) State {
	if m.state != Greeting {
		return m.state
	}
	if !m.terms.admit(welcome.Term) {
		return Alone
	}
	if welcome.Refusal != "" {
		return m.exit(errors.New("refused by the coordinator: " + welcome.Refusal))
	}
	m.welcome = welcome
	m.admittedAt = report.At(now)
	m.lastEpoch = 0
	m.loggedWaiting = false
	m.heart.hear(now, wire.Pulse{})
	m.emit(LogJoined{})
	m.announce(now)
	return Spare
}

func (m *Machine) helloFailed(noCoordinator bool) State {
	if m.state != Greeting {
		return m.state
	}
	if noCoordinator && !m.loggedWaiting {
		m.loggedWaiting = true
		m.emit(LogWaiting{})
	}
	return Alone
}

func (m *Machine) pulsed(now time.Time, pulse wire.Pulse, activity Activity) State {
	switch {
	case !m.terms.admit(pulse.Term), !m.state.admitted():
	case pulse.Term > m.welcome.Term:
		return m.leave(now, LogNewLeader{pulse.Term})
	case pulse.Session == m.welcome.Session:
		m.heart.hear(now, pulse)
		if m.heart.resting() {
			m.beat(now, activity)
		}
	}
	return m.state
}

func (m *Machine) ordered(now time.Time, order wire.Order) State {
	switch {
	case !m.terms.admit(order.Term), !m.state.admitted():
		return m.state
	case order.Term > m.welcome.Term:
		return m.leave(now, LogNewLeader{order.Term})
	case order.Rejoin && m.hasRejoinedSince(now, order):
		return m.state
	case order.Rejoin:
		// This order comes from a coordinator that has replaced ours, so it carries another session.
		return m.leave(now, LogLeft{"the coordinator does not know this worker"})
	case order.Session != m.welcome.Session:
		return m.state
	case order.Assign != nil:
		return m.assigned(now, order.Assign)
	case order.Dump:
		m.emit(SendDump{m.heart.stamp(now, m.status)})
		return m.state
	default:
		return m.fenced(order.Fence)
	}
}

// hasRejoinedSince reports that an order to rejoin is late or repeated. Obeying it would end a healthy epoch.
func (m *Machine) hasRejoinedSince(now time.Time, order wire.Order) bool {
	// After the clock was set back, new heartbeats also look older than the admission.
	canCompare := order.Answers != 0 && m.admittedAt <= report.At(now)
	return canCompare && order.Answers < m.admittedAt
}

// assigned ignores an assignment that comes while a rank still runs, because the coordinator repeats it.
func (m *Machine) assigned(now time.Time, assignment *wire.Assignment) State {
	if m.state != Spare || assignment.Epoch <= m.lastEpoch {
		return m.state
	}
	m.lastEpoch = assignment.Epoch
	m.status.Epoch = assignment.Epoch
	m.emit(StartEpoch{assignment})
	m.announce(now)
	return Loading
}

func (m *Machine) fenced(epoch uint64) State {
	m.lastEpoch = max(m.lastEpoch, epoch)
	if !m.state.inEpoch() || m.status.Epoch > epoch {
		return m.state
	}
	m.emit(EndEpoch{m.status.Epoch})
	return Ending
}

func (m *Machine) loaded(now time.Time, e Loaded) State {
	if m.state != Loading || e.Epoch != m.status.Epoch {
		return m.state
	}
	m.status.Ready = true
	m.status.LinkFailure = e.LinkFailure
	m.status.SharesMemoryWith = e.SharesMemoryWith
	m.status.Labels = e.Labels
	m.announce(now)
	m.status.Labels = nil
	return Serving
}

func (m *Machine) epochFailed(now time.Time, e EpochFailed) State {
	if m.state != Loading && m.state != Serving || e.Epoch != m.status.Epoch {
		return m.state
	}
	m.status.Trouble = e.Trouble
	m.announce(now)
	return Failed
}

func (m *Machine) epochEnded(now time.Time, epoch uint64) State {
	if m.status.Epoch == 0 || epoch != m.status.Epoch {
		return m.state
	}
	m.status = wire.Beat{Worker: m.status.Worker, Leaving: m.status.Leaving}
	if m.state == Leaving {
		return Alone
	}
	m.announce(now)
	return Spare
}

// leave gives up the coordinator. The worker says hello again only once its rank has stopped.
func (m *Machine) leave(now time.Time, log Effect) State {
	m.emit(log)
	m.heart.wake(now)
	if m.state == Spare {
		return Alone
	}
	if m.state.inEpoch() {
		m.emit(EndEpoch{m.status.Epoch})
	}
	return Leaving
}

func (m *Machine) quit(now time.Time) State {
	m.status.Leaving = true
	if m.state.admitted() {
		m.announce(now)
	}
	return m.state
}

func (m *Machine) exit(err error) State {
	m.emit(Exit{err})
	return Exited
}

// beat sends a periodic heartbeat. Only a serving rank with nothing to do may rest.
func (m *Machine) beat(now time.Time, activity Activity) {
	m.heart.count(now, m.status.Ready && m.status.Trouble == nil, activity)
	beat := m.heart.stamp(now, m.status)
	beat.Resting = m.heart.resting()
	m.emit(SendBeat{beat})
}

// announce sends a heartbeat at once, because the worker's status has changed.
func (m *Machine) announce(now time.Time) {
	m.heart.wake(now)
	m.emit(SendBeat{m.heart.stamp(now, m.status)})
}

func (m *Machine) emit(effect Effect) { m.effects = append(m.effects, effect) }
