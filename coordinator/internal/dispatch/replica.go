package dispatch

import (
	"slices"
	"time"

	"github.com/lockstep/lockstep/coordinator/internal/sched"
	"github.com/lockstep/lockstep/coordinator/internal/stall"
	"github.com/lockstep/lockstep/internal/layout"
	"github.com/lockstep/lockstep/internal/wire"
	"github.com/lockstep/lockstep/spec"
)

type replicaState uint8

const (
	down       replicaState = iota // It has not started, or has stalled.
	regrouping                     // It re-forms for no fault, so requests queue for it instead of being refused.
	serving
	replicaStates
)

// replica is one group's copy of the model, as far as requests are concerned. Package cluster knows its workers.
type replica struct {
	settings  *Settings
	group     int
	isPrefill bool

	state      replicaState
	isChanged  bool
	freePlaces int
	tenure
	interrupted interruption

	// What follows outlives an epoch.
	lastStep   uint64
	answeredAt time.Time
	pace       sched.Pace
	costs      spec.Costs
	loadSpeed  loadSpeed
	// kept is what the ranks held when the last epoch ended without a fault.
	kept GroupPages
}

// tenure is a replica's state in one epoch. It is zero unless the replica serves.
type tenure struct {
	epoch       uint64
	layout      layout.Layout
	direct      bool
	scheduler   *sched.Scheduler
	hasAnswered bool
	// inFlight has the steps that were sent and not answered, oldest first.
	inFlight []sentStep
	saves    []pendingSave
	copying  pageCopy
}

type sentStep struct {
	plan   *sched.Step
	number uint64
	sentAt time.Time
}

func (r *replica) startEpoch(e GroupReady) {
	s := r.settings
	scheduler := sched.New(sched.Config{
		MaxSequences: s.MaxSequences, Pages: e.Pages, KeepPages: e.KeepPages, PrefixCache: s.PrefixCache, Saves: s.Store != nil,
		HasMTP: s.Model.HasMTP, Held: r.takeKept(e), TellsLabels: s.TellsLabels,
		States:  sched.States{Sequences: e.States, Checkpoints: e.Checkpoints, PerSequence: s.SequenceCheckpoints, Drafts: s.Model.StateDrafts},
		Windows: sched.Windows{Tokens: s.Model.Window, Pages: e.WindowPages, KeepsPassed: s.KeepsPassed},
	})
	r.tenure = tenure{epoch: e.Epoch, layout: e.Layout, direct: e.Direct, scheduler: scheduler}
	r.pace.MaxTokens = s.MaxStepTokens
	r.pace.Stages = e.Layout.Stages
	r.pace.PerPosition = s.Model.PerPosition
	r.pace.PerScore = s.Model.PerScore
}

// canTakeStep allows one step for each stage, and in a pipeline one more that waits for the first.
func (r *replica) canTakeStep() bool {
	depth := 1
	if r.layout.Stages > 1 {
		depth = r.layout.Stages + 1
	}
	return r.state == serving && len(r.inFlight) < depth
}

// launch numbers a planned step, and puts it in flight. If follow is set, the MTP head computes it too.
func (r *replica) launch(plan *sched.Step, follow bool, now time.Time) SendStep {
	r.lastStep++
	r.inFlight = append(r.inFlight, sentStep{plan, r.lastStep, now})
	frame := &wire.Step{
		Epoch: r.epoch, Number: r.lastStep, Chunks: plan.Chunks, Load: plan.Loads, Direct: r.direct,
		Abandon: plan.Abandon, Copies: plan.Copies, Follow: follow, Labels: r.scheduler.Inventory.TakeNew(),
		Ulysses: r.layout.Sequence > 1 && plan.Tokens > r.settings.ShiftThreshold,
	}
	if r.settings.Model.HasMTP && !follow {
		// A head that is switched off has not written its pages.
		plan.Saves = slices.DeleteFunc(plan.Saves, func(save sched.Save) bool { return save.Draft })
	}
	saves := r.admitSaves(plan.Saves, now)
	for _, save := range saves {
		frame.Save = append(frame.Save, save.Page)
	}
	step := SendStep{Group: r.group, Layout: r.layout, Frame: frame, Plan: plan, Jobs: make([]*Job, len(plan.Sequences)), Saves: saves}
	for _, t := range plan.Transfers {
		frame.Transfers = append(frame.Transfers, t.Transfer)
		step.Transfers = append(step.Transfers, Transfer{t, r.transferPatience(t)})
	}
	return step
}

// land takes the oldest step out of flight, and returns how long the group worked on it.
func (r *replica) land(now time.Time) time.Duration {
	// In a pipeline a step's turn starts when the one before it is answered.
	took := min(now.Sub(r.inFlight[0].sentAt), now.Sub(r.answeredAt))
	r.inFlight = slices.Delete(r.inFlight, 0, 1)
	r.answeredAt = now
	r.hasAnswered = true
	return took
}

// learn takes the cost of a step that was answered.
func (r *replica) learn(plan *sched.Step, took time.Duration, now time.Time) {
	if len(plan.Loads) > 0 {
		r.loadSpeed.observe(plan, r.settings.Model.PageBytes, took, now)
		return
	}
	if took > 0 && plan.Rows == plan.Tokens && plan.Rows > 0 {
		r.costs.ObserveStep(plan.Work(r.pace.PerPosition), took)
	}
	r.pace.Observe(plan, max(took, time.Microsecond))
}

// strike casts suspicion on the sequences in flight, and reports whether one of them was already running alone.
func (r *replica) strike() (hadSuspect bool) {
	struck := map[*sched.Sequence]bool{}
	for _, step := range r.inFlight {
		for _, q := range step.plan.Sequences {
			if !struck[q] {
				struck[q] = true
				hadSuspect = hadSuspect || q.IsIsolated()
				q.Strike()
			}
		}
	}
	return hadSuspect
}

func (r *replica) flight() stall.Flight {
	f := stall.Flight{Last: r.lastStep, AnsweredAt: r.answeredAt}
	if len(r.inFlight) > 0 {
		f.Oldest = r.inFlight[0].number
		f.SentAt = r.inFlight[0].sentAt
	}
	return f
}
