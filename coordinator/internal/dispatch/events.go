package dispatch

import (
	"time"

	"github.com/lockstep/lockstep/coordinator/internal/grammar"
	"github.com/lockstep/lockstep/coordinator/internal/pages"
	"github.com/lockstep/lockstep/coordinator/internal/request"
	"github.com/lockstep/lockstep/coordinator/internal/sched"
	"github.com/lockstep/lockstep/internal/fault"
	"github.com/lockstep/lockstep/internal/layout"
	"github.com/lockstep/lockstep/internal/report"
	"github.com/lockstep/lockstep/internal/wire"
)

// Event is something that has happened to a request or a group.
type Event interface{ dispatchEvent() }

type (
	// Submitted brings a new request. The answer is Admitted or Refused.
	Submitted struct{ Job *Job }
	// Stopped ends one sequence, because its text met a stop string.
	Stopped struct {
		Job   *Job
		Index int
	}
	// Abandoned says that a request's client has left.
	Abandoned struct{ Job *Job }
	// Outgrew says that there is no memory for what GrammarsGrew has asked.
	Outgrew struct {
		Job *Job
		Err error
	}
	// Answered brings a step's result.
	Answered struct{ Result *wire.Result }
	// Walked answers WalkGrammar, once the walk is done.
	Walked struct{ WalkGrammar }
	// Found answers LookUp with the leading pages that the stores had.
	Found struct {
		LookUp
		Pages, DraftPages [][]byte
	}
	// Saved says that the pages which an epoch's steps up to one save have reached the cache, or never will.
	Saved struct{ Epoch, Step uint64 }
	// Searched answers Search with the number of leading pages that there are, and the depth of a checkpoint or zero.
	Searched struct {
		Search
		Reach, Depth int
	}
	// Transferred follows each of a step's Transfers, once. Err is nil if every rank has moved all its pieces.
	Transferred struct {
		Epoch, ID uint64
		IsLoad    bool
		Err       error
	}
	// Recalled brings a record that this or another coordinator has Learned.
	Recalled struct{ Record []byte }

	// GroupReady starts a group's epoch.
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
	// GroupFenced ends it. Cause is nil if the group re-forms for no fault, and else StallExplained follows.
	GroupFenced struct {
		Group int
		Cause *fault.Error
		// HasSuccessors says that some of its ranks go to the workers of the last Rehearsed. IsLost says that it has no workers left.
		HasSuccessors, IsLost bool
	}
	// Rehearsed says that workers in an epoch of their own are ready for a group's pages, and have loaded so many steps
	// of them. Epoch is zero if there are no such workers any more.
	Rehearsed struct {
		Group           int
		Epoch, Finished uint64
	}
	// TookOver comes before any group is ready, if another leader has served until just now. Requests then wait for the
	// groups, and are not refused. Pages has what that leader knew the groups to hold, if it has said so.
	TookOver struct{ Pages []GroupPages }
	// StallExplained brings the finished report of a stall.
	StallExplained struct{ Report *report.Stall }
	// RecoveryProgressed says that a worker has joined, or is loading weights.
	RecoveryProgressed struct{}

	// Tick says that time has passed. Outage explains it to clients if no group serves.
	Tick struct{ Outage error }
	// Turn follows each batch of events. Only then are steps planned, so that a burst of arrivals shares its first step.
	Turn struct{}
	// Drain refuses all later requests.
	Drain struct{}
	// Shutdown fails every request.
	Shutdown struct{ Err error }
)

// Effect is something that the caller must do or may record, in the order given.
type Effect interface{ dispatchEffect() }

// Transfer is a checkpoint that is to reach the stores or the ranks within Patience.
type Transfer struct {
	sched.Transfer
	Patience time.Duration
}

// Choice names one sequence of a request, and the group under which it is counted.
type Choice struct {
	Job   *Job
	Index int
	Group int
}

type (
	// Admitted says that a request was taken. Ended follows, once.
	Admitted struct{ Job *Job }
	// Refused says that it was not.
	Refused struct {
		Job    *Job
		Reason *request.Unavailable
	}
	// Started says that a sequence has left the queue, and which of its pages were cached.
	Started struct {
		Choice
		CachedTokens int
		CachedKeys   []pages.Key
	}
	// Output is what a step added to a sequence, and how its draft fared.
	Output struct {
		Choice
		Event             request.Event
		Drafter           string
		Drafted, Accepted int
	}
	// Finished says that a sequence has ended.
	Finished struct {
		Choice
		Reason    request.Finish
		Generated int
	}
	// Ended says that a request has. Err is nil if all its sequences came to their end.
	Ended struct {
		Job *Job
		Err error
	}

	// SendStep asks for a step to be broadcast. The frame's chunks must first be replaced by Plan.FullChunks.
	SendStep struct {
		Group  int
		Layout layout.Layout
		Frame  *wire.Step
		Plan   *sched.Step
		// Jobs has the request of each chunk.
		Jobs []*Job
		// Saves describes the pages of Frame.Save. If there are any, the answer is Saved.
		Saves []sched.Save
		// Transfers describes those of the frame.
		Transfers []Transfer
		// Copy, if it is not nil, is to be sent once its Load has been filled with the pages of Frame.Save.
		Copy *wire.Step
	}
	// PagesCopied says that the workers of Rehearsed have nearly all of a group's pages.
	PagesCopied struct {
		Group int
		Epoch uint64
	}
	// CheckpointMoved says how a transfer has ended.
	CheckpointMoved struct {
		Group  int
		IsLoad bool
		Err    error
	}
	// StepDone says that a group's oldest step was answered.
	StepDone struct{ Group, CachedTokens int }
	// ResultDropped says that a result was damaged.
	ResultDropped struct{ Err error }
	// Preempted counts the sequences that gave up their pages.
	Preempted struct{ Group, Sequences int }
	// Interrupted lists the requests that a stall held up.
	Interrupted struct {
		Report *report.Stall
		Jobs   []*Job
	}

	// WalkGrammar asks for a costly walk to be finished beside the loop. Only its sequence waits.
	WalkGrammar struct {
		Job   *Job
		Index int
		Walk  *grammar.Walk
	}
	// GrammarsGrew asks for a request to be charged more for its grammar's states. It goes on unless Outgrew follows.
	GrammarsGrew struct {
		Job   *Job
		Bytes int
	}
	// LookUp asks the stores for pages, for no longer than Patience.
	LookUp struct {
		Epoch    uint64
		Lookup   sched.Lookup
		Patience time.Duration
	}
	// Search asks the stores for a checkpoint, for no longer than Patience.
	Search struct {
		Epoch    uint64
		Search   sched.Search
		Patience time.Duration
	}
	// Learned is a record of speculation, to be kept in the stores.
	Learned struct{ Record []byte }
	// DrafterFailed says that the neural drafter is switched off.
	DrafterFailed struct{ Reason string }
	// TurnAgain asks for another Turn without waiting for an event, because work was put off.
	TurnAgain struct{}
)

func (Submitted) dispatchEvent()          {}
func (Stopped) dispatchEvent()            {}
func (Abandoned) dispatchEvent()          {}
func (Outgrew) dispatchEvent()            {}
func (Answered) dispatchEvent()           {}
func (Walked) dispatchEvent()             {}
func (Found) dispatchEvent()              {}
func (Saved) dispatchEvent()              {}
func (Searched) dispatchEvent()           {}
func (Transferred) dispatchEvent()        {}
func (Recalled) dispatchEvent()           {}
func (GroupReady) dispatchEvent()         {}
func (GroupFenced) dispatchEvent()        {}
func (StallExplained) dispatchEvent()     {}
func (RecoveryProgressed) dispatchEvent() {}
func (Rehearsed) dispatchEvent()          {}
func (TookOver) dispatchEvent()           {}
func (Tick) dispatchEvent()               {}
func (Turn) dispatchEvent()               {}
func (Drain) dispatchEvent()              {}
func (Shutdown) dispatchEvent()           {}

func (Admitted) dispatchEffect()        {}
func (Refused) dispatchEffect()         {}
func (Started) dispatchEffect()         {}
func (Output) dispatchEffect()          {}
func (Finished) dispatchEffect()        {}
func (Ended) dispatchEffect()           {}
func (SendStep) dispatchEffect()        {}
func (PagesCopied) dispatchEffect()     {}
func (StepDone) dispatchEffect()        {}
func (ResultDropped) dispatchEffect()   {}
func (Preempted) dispatchEffect()       {}
func (Interrupted) dispatchEffect()     {}
func (WalkGrammar) dispatchEffect()     {}
func (GrammarsGrew) dispatchEffect()    {}
func (LookUp) dispatchEffect()          {}
func (Search) dispatchEffect()          {}
func (CheckpointMoved) dispatchEffect() {}
func (Learned) dispatchEffect()         {}
func (DrafterFailed) dispatchEffect()   {}
func (TurnAgain) dispatchEffect()       {}

// outbox collects the effects of one event.
type outbox struct{ effects []Effect }

func (o *outbox) emit(effect Effect) { o.effects = append(o.effects, effect) }
