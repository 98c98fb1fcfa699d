package cluster

import (
	"log/slog"
	"time"

	"github.com/lockstep/lockstep/coordinator/internal/stall"
	"github.com/lockstep/lockstep/internal/fault"
	"github.com/lockstep/lockstep/internal/layout"
	"github.com/lockstep/lockstep/internal/report"
	"github.com/lockstep/lockstep/internal/wire"
)

// Event is something that has happened to a worker or to NATS.
type Event interface{ clusterEvent() }

type (
	// Hello is a worker's request to join. Reply is only passed on, in SendWelcome.
	Hello struct {
		Hello *wire.Hello
		Reply func(wire.Welcome)
	}
	// Stranger is a client that the embedded NATS turned away before any hello.
	Stranger struct{ Host string }
	// Beat is a worker's heartbeat.
	Beat struct{ Beat *wire.Beat }
	// PortTested answers TestPort.
	PortTested struct {
		Worker string
		IsOpen bool
	}
	// Probed answers Probe. IsGone says that NATS has no listener for the worker any more.
	Probed struct {
		Probe
		Reach  stall.Reach
		IsGone bool
	}
	// ChildEnded follows each StartChild, and says how the process ended.
	ChildEnded struct{ Worker, Ending string }
	// LinkEchoed says that NATS has delivered the coordinator's own pulse.
	LinkEchoed struct{}
	// LinkBroke says that a connection to NATS broke, or that a step could not be published.
	LinkBroke struct{}
	// StallExplained answers ExplainStall.
	StallExplained struct{ Report *report.Stall }
	// ChildInspected answers InspectChild.
	ChildInspected struct {
		Worker    string
		IsStopped bool
	}
	// Drain is an operator's request. Reply is only passed on, in SendDrained.
	Drain struct {
		Drain *wire.Drain
		Reply func(wire.Drained)
	}
	// PagesCopied says that the workers of a Rehearsed have nearly all of their group's pages.
	PagesCopied struct {
		Group int
		Epoch uint64
	}
	// Supervise has all done that depends on time or membership. It is sent on every tick, and at once when IsDue.
	Supervise struct {
		Flight func(group int) stall.Flight
		// Breaks counts the losses so far of the connections that a step depends on.
		Breaks uint64
	}
)

// Effect is something that the caller must do or may record, in the order given.
type Effect interface{ clusterEffect() }

type (
	// SendWelcome answers a Hello.
	SendWelcome struct {
		Reply   func(wire.Welcome)
		Welcome wire.Welcome
	}
	// SendOrder asks for an order to be published. One that is lost is sent again.
	SendOrder struct {
		Worker string
		Order  wire.Order
	}
	// TestPort asks whether a new worker's port can be reached from here.
	TestPort struct{ Worker, Address string }
	// Probe asks why a worker has been silent since HeardAt. Address is empty if its port never could be reached.
	Probe struct {
		Worker, Address string
		HeardAt         time.Time
	}
	// StartChild asks for a local worker that joins under this id.
	StartChild struct {
		Worker string
		Slot   int
	}
	// KillChild asks for the process in a slot to be killed.
	KillChild struct{ Slot int }
	// InspectChild asks whether a local worker that is late to join has been stopped by a signal.
	InspectChild struct {
		Worker string
		Slot   int
	}
	// SendDrained answers a Drain.
	SendDrained struct {
		Reply   func(wire.Drained)
		Drained wire.Drained
	}

	// GroupReady says that every rank of an epoch listens for steps.
	GroupReady struct {
		Group            int
		Epoch            uint64
		Layout           layout.Layout
		Pages, KeepPages int
		Direct           bool
		// States counts the slots for running sequences' recurrent state, and Checkpoints the others.
		States, Checkpoints int
		WindowPages         int
		// Labels are those that all ranks have reported. KeepsPagesOf is the epoch whose pages they all still hold, or zero.
		Labels       wire.Labels
		KeepsPagesOf uint64
	}
	// ExplainStall asks for a report to be completed from the dumps of some workers. GroupFenced follows it.
	ExplainStall struct {
		Report *report.Stall
		// Workers has, by rank, the id of each worker that may be able to answer.
		Workers []string
	}
	// GroupFenced says that a group's epoch is over. Cause is nil if it re-forms for no fault.
	GroupFenced struct {
		Group int
		Cause *fault.Error
		// HasSuccessors says that some of its ranks go to the workers of the last Rehearsed. IsLost says that it has no workers left.
		HasSuccessors, IsLost bool
	}
	// Rehearsed says that the successors of some of a group's ranks have loaded their weights, in an epoch of their own,
	// and have run so many steps there. Epoch is zero if they have been given up.
	Rehearsed struct {
		Group           int
		Epoch, Finished uint64
	}
	// RecoveryProgressed says that a worker has joined, or is loading weights.
	RecoveryProgressed struct{}
	// StepAccounted is a rank's account of a step, by the coordinator's clock.
	StepAccounted struct {
		Group int
		Step  report.RankStep
		// Rank names the rank, and Straggler is as in report.Rank.
		Rank      report.Holdup
		Straggler float64
	}
	// HeldUp says that a rank has kept a step waiting for so long. It is repeated until the step is answered or stalls.
	HeldUp struct{ Rank report.Holdup }
	// ContextLowered says that the workers' memory holds only this many tokens of a sequence.
	ContextLowered struct{ Tokens int }
	// Exit ends the server, which cannot start or cannot recover.
	Exit struct{ Err error }
	// Log is a line for the log.
	Log struct {
		Level   slog.Level
		Message string
		Args    []any
	}
)

func (Hello) clusterEvent()          {}
func (Stranger) clusterEvent()       {}
func (Beat) clusterEvent()           {}
func (PortTested) clusterEvent()     {}
func (Probed) clusterEvent()         {}
func (ChildEnded) clusterEvent()     {}
func (LinkEchoed) clusterEvent()     {}
func (LinkBroke) clusterEvent()      {}
func (StallExplained) clusterEvent() {}
func (ChildInspected) clusterEvent() {}
func (Drain) clusterEvent()          {}
func (PagesCopied) clusterEvent()    {}
func (Supervise) clusterEvent()      {}

func (SendWelcome) clusterEffect()        {}
func (SendOrder) clusterEffect()          {}
func (TestPort) clusterEffect()           {}
func (Probe) clusterEffect()              {}
func (StartChild) clusterEffect()         {}
func (KillChild) clusterEffect()          {}
func (InspectChild) clusterEffect()       {}
func (SendDrained) clusterEffect()        {}
func (Rehearsed) clusterEffect()          {}
func (GroupReady) clusterEffect()         {}
func (ExplainStall) clusterEffect()       {}
func (GroupFenced) clusterEffect()        {}
func (RecoveryProgressed) clusterEffect() {}
func (StepAccounted) clusterEffect()      {}
func (HeldUp) clusterEffect()             {}
func (ContextLowered) clusterEffect()     {}
func (Exit) clusterEffect()               {}
func (Log) clusterEffect()                {}
