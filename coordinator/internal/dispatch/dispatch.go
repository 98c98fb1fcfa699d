// Package dispatch takes requests to their end: it admits them, places their sequences in groups, plans each
// group's steps, and replays what a stall interrupts.
//
// It is a pure state machine, with no clock, socket, goroutine or lock. Events come in, and effects go out.
// No event costs more for a long prompt or a hard grammar: such work leaves as an effect, and comes back as an event.
package dispatch

import (
	"time"

	"github.com/lockstep/lockstep/coordinator/internal/deploy"
	"github.com/lockstep/lockstep/coordinator/internal/request"
	"github.com/lockstep/lockstep/coordinator/internal/sched"
	"github.com/lockstep/lockstep/coordinator/internal/stall"
	"github.com/lockstep/lockstep/spec"
)

// Settings bound a Dispatcher. None has a default.
type Settings struct {
	Topology deploy.Topology
	Model    Model

	MaxSequences, MaxStepTokens int
	PrefixCache                 bool
	// TellsLabels has steps say what pages hold, for the sake of a later leader.
	TellsLabels bool
	// KeepsPassed is as in sched.Windows.
	KeepsPassed bool
	// SequenceCheckpoints is the most checkpoints that are kept along one sequence.
	SequenceCheckpoints int
	// Steps of up to ShiftThreshold tokens run tensor-parallel over the Ulysses ranks. It is negative if none do.
	ShiftThreshold   int
	PrefillThreshold int

	MaxQueue                      int
	MaxQueueWait, RecoveryTimeout time.Duration

	// Policy is nil without speculation, and Store without a store.
	Policy *spec.Policy
	Store  Store
}

// Model is what planning needs to know of the model.
type Model struct {
	Vocab, Context int
	// PageBytes is the size of a whole page, as it is stored.
	PageBytes int
	// StateBytes is the size of a whole checkpoint, and zero without recurrent state. StateDrafts is as in arch.Spec.
	StateBytes, StateDrafts int
	// Window is the size of the sliding window, for the groups that have windowed pages.
	Window int
	// PerPosition and PerScore are as in sched.Budget.
	PerPosition, PerScore float64
	HasDraftModel, HasMTP bool
}

func (m Model) isOutsideVocabulary(id int32) bool { return id < 0 || int(id) >= m.Vocab }

// Dispatcher is the state of all requests.
type Dispatcher struct {
	settings *Settings
	now      time.Time
	out      *outbox

	jobs      jobs
	admission admission
	fleet     *fleet
	placer    placer
	grammars  grammars
	drafter   drafter

	// recoveringAt is when recovery last made progress.
	recoveringAt time.Time
	stalls       int
}

// New returns a dispatcher whose groups are all down.
func New(settings Settings) *Dispatcher {
	d := &Dispatcher{settings: &settings, out: &outbox{}, jobs: jobs{}}
	d.fleet = newFleet(d.settings)
	d.admission = newAdmission(d.settings, d.fleet)
	d.placer = placer{fleet: d.fleet, prefillThreshold: settings.PrefillThreshold}
	d.grammars = grammars{out: d.out}
	d.drafter = drafter{
		policy: settings.Policy, model: settings.Model, keepsRecords: settings.Store != nil,
		jobs: d.jobs, grammars: &d.grammars, out: d.out,
	}
	return d
}

// Handle is the transition function. The effects that it returns are valid until the next call.
func (d *Dispatcher) Handle(now time.Time, event Event) []Effect {
	d.now = now
	clear(d.out.effects)
	d.out.effects = d.out.effects[:0]
	switch e := event.(type) {
	case Submitted:
		d.submit(e.Job)
	case Stopped:
		d.cancel(e.Job.sequences[e.Index], request.Stopped)
	case Abandoned:
		d.fail(e.Job, ErrAbandoned)
	case Outgrew:
		d.fail(e.Job, e.Err)
	case Answered:
		d.commit(e.Result)
	case Walked:
		d.walked(e.Job.sequences[e.Index], e.Walk)
	case Found:
		d.fleet.found(e)
	case Saved:
		d.fleet.saved(e)
	case Searched:
		d.fleet.searched(e)
	case Transferred:
		if r := d.fleet.transferred(e); r != nil {
			d.out.emit(CheckpointMoved{r.group, e.IsLoad, e.Err})
		}
	case Recalled:
		d.settings.Policy.Learn(e.Record)
	case GroupReady:
		d.fleet.open(e)
	case GroupFenced:
		d.fence(d.fleet.replicas[e.Group], e)
	case Rehearsed:
		d.fleet.rehearsed(e, now)
	case TookOver:
		d.recoveringAt = now
		d.fleet.takeOver(e.Pages)
	case StallExplained:
		d.explain(e.Report)
	case RecoveryProgressed:
		d.recoveringAt = now
	case Tick:
		d.admission.setOutage(e.Outage)
		d.fleet.tick(now)
	case Turn:
		d.turn()
	case Drain:
		d.admission.isDraining = true
	case Shutdown:
		for _, j := range d.jobs {
			d.fail(j, e.Err)
		}
	}
	return d.out.effects
}

func (d *Dispatcher) turn() {
	d.placer.finishHandovers()
	allExpired := d.expireWaits()
	allPlaced := d.placer.placeParked()
	for r := range d.fleet.takeChanged {
		d.sendSteps(r)
	}
	d.grammars.endTurn()
	if !allExpired || !allPlaced {
		d.out.emit(TurnAgain{})
	}
}

// Refusal is nil if a new request would be taken.
func (d *Dispatcher) Refusal() *request.Unavailable { return d.admission.refusal() }

// IsIdle reports that no request is open and no step is in flight.
func (d *Dispatcher) IsIdle() bool { return len(d.jobs) == 0 && d.fleet.stepsInFlight == 0 }

// IsDrained reports that a Drain is over: no request is open, and no page or checkpoint is on its way to the cache.
func (d *Dispatcher) IsDrained() bool {
	return d.admission.isDraining && len(d.jobs) == 0 && !d.fleet.isSaving()
}

// Flight says how far a group's steps have come.
func (d *Dispatcher) Flight(group int) stall.Flight { return d.fleet.replicas[group].flight() }

// Load reads a group's gauges, which are zero unless it serves.
func (d *Dispatcher) Load(group int) sched.Load {
	if r := d.fleet.replicas[group]; r.state == serving {
		return r.scheduler.Load()
	}
	return sched.Load{}
}

// Checkpoints counts those that a group holds.
func (d *Dispatcher) Checkpoints(group int) int {
	if r := d.fleet.replicas[group]; r.state == serving {
		return r.scheduler.Checkpoints()
	}
	return 0
}

// Pages says what the groups that serve hold. It stays true only if no further step is sent.
func (d *Dispatcher) Pages() (all []GroupPages) {
	for _, r := range d.fleet.replicas {
		if r.state == serving {
			all = append(all, r.pages())
		}
	}
	return all
}

// Unplaced counts the sequences that are in no group.
func (d *Dispatcher) Unplaced() int { return d.placer.unplaced }

// Requests counts those that are open.
func (d *Dispatcher) Requests() int { return len(d.jobs) }

// Speculation lists the drafters' totals.
func (d *Dispatcher) Speculation() []spec.Total {
	if d.settings.Policy == nil {
		return nil
	}
	return d.settings.Policy.Totals()
}

// Check verifies that no page or slot of a group is lost or held twice.
func (d *Dispatcher) Check(group int) error {
	if r := d.fleet.replicas[group]; r.state == serving {
		return r.scheduler.Check()
	}
	return nil
}
