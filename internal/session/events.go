package session

import (
	"github.com/lockstep/lockstep/internal/fault"
	"github.com/lockstep/lockstep/internal/wire"
)

// Event is something that has happened to a worker.
type Event interface{ event() }

// Activity is what the rank is doing at the moment of an event. It decides whether the worker may rest.
type Activity struct {
	Phase    fault.Phase
	Progress uint64 // Progress is the counter that wire.Beat describes.
}

// Tick says that time has passed. A Tick before Machine.NextTick does nothing.
type Tick struct{ Activity Activity }

// Welcomed carries the coordinator's answer to a hello.
type Welcomed struct{ Welcome wire.Welcome }

// HelloFailed says that a hello will get no answer. Without this event, the hello is repeated after HelloTimeout.
type HelloFailed struct {
	// NoCoordinator is set if NATS said that nobody listens for hellos.
	NoCoordinator bool
}

// Pulsed carries a pulse from any coordinator.
type Pulsed struct {
	Pulse    wire.Pulse
	Activity Activity
}

// Ordered carries an order from any coordinator: an assignment, a fence, a request for a dump, or a request to rejoin.
type Ordered struct{ Order wire.Order }

// Loaded says that the rank has loaded its weights and listens for steps.
type Loaded struct {
	Epoch uint64
	// LinkFailure says why the rank has no direct link to some peer. It is empty if no link failed.
	LinkFailure string
	// SharesMemoryWith and Labels are as in wire.Beat.
	SharesMemoryWith []int
	Labels           wire.Labels
}

// EpochFailed says that the rank cannot go on. It keeps its links until it gets EndEpoch, so that no peer blames it.
type EpochFailed struct {
	Epoch   uint64
	Trouble *fault.Error
}

// EpochEnded answers EndEpoch: the rank has stopped, and has closed its links.
type EpochEnded struct{ Epoch uint64 }

// LinkLost says that the connection to NATS is closed for good. A connection that is being repaired is no event.
type LinkLost struct{ Err error }

// Quit asks the worker to end once its coordinator has given its rank to another.
type Quit struct{}

func (Quit) event()        {}
func (Tick) event()        {}
func (Welcomed) event()    {}
func (HelloFailed) event() {}
func (Pulsed) event()      {}
func (Ordered) event()     {}
func (Loaded) event()      {}
func (EpochFailed) event() {}
func (EpochEnded) event()  {}
func (LinkLost) event()    {}

// Effect is something that the caller must do, in the order given.
type Effect interface{ effect() }

// SendHello asks for a hello to be sent. The outcome comes back as Welcomed or HelloFailed.
type SendHello struct{}

// SendBeat asks for a heartbeat to be published. The caller first adds the rank's Position, Progress and Steps.
type SendBeat struct{ Beat wire.Beat }

// SendDump asks for a reply to the order that was just handled. The caller completes the beat as for SendBeat.
type SendDump struct{ Beat wire.Beat }

// StartEpoch asks for a rank to be started. It reports back with Loaded, EpochFailed and, at last, EpochEnded.
type StartEpoch struct{ Assignment *wire.Assignment }

// EndEpoch asks for the running rank to be stopped.
type EndEpoch struct{ Epoch uint64 }

// Exit ends the worker, and any rank that it runs. Err is nil after a Quit.
type Exit struct{ Err error }

// LogWaiting is given once each time the worker finds that there is no coordinator.
type LogWaiting struct{}

// LogJoined is given when a coordinator admits the worker.
type LogJoined struct{}

// LogLeft is given when the worker leaves its coordinator in order to join again.
type LogLeft struct{ Reason string }

// LogNewLeader is given instead if another coordinator has taken the lease.
type LogNewLeader struct{ Term uint64 }

func (SendHello) effect()    {}
func (SendBeat) effect()     {}
func (SendDump) effect()     {}
func (StartEpoch) effect()   {}
func (EndEpoch) effect()     {}
func (Exit) effect()         {}
func (LogWaiting) effect()   {}
func (LogJoined) effect()    {}
func (LogLeft) effect()      {}
func (LogNewLeader) effect() {}
