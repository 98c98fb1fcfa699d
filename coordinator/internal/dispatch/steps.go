package dispatch

import (
	"fmt"
	"slices"

	"github.com/lockstep/lockstep/coordinator/internal/sched"
	"github.com/lockstep/lockstep/internal/wire"
)

// sendSteps plans as many steps as a group can take.
func (d *Dispatcher) sendSteps(r *replica) {
	for r.canTakeStep() {
		if d.copyPages(r) {
			continue
		}
		d.drafter.propose(r)
		plan := r.scheduler.Plan(r.budget(d.now))
		if plan.Preempted > 0 {
			d.out.emit(Preempted{r.group, plan.Preempted})
		}
		for _, started := range plan.Started {
			d.start(d.jobs.find(started))
		}
		for _, lookup := range plan.Lookups {
			d.out.emit(LookUp{r.epoch, lookup, r.patience(lookup.First, len(lookup.Keys), lookup.IsHandedOver)})
		}
		for _, search := range plan.Searches {
			d.out.emit(Search{r.epoch, search, r.patience(search.First, search.End()-search.First, search.IsHandedOver)})
		}
		if plan.IsEmpty() {
			return
		}
		step := r.launch(plan, d.drafter.follows(), d.now)
		for i, q := range plan.Sequences {
			step.Jobs[i] = d.jobs[q.Rank().Request]
		}
		d.fleet.stepsInFlight++
		d.out.emit(step)
	}
}

// commit takes a result. One from a fenced epoch, or one that comes twice, is dropped. A missing one becomes a stall.
func (d *Dispatcher) commit(result *wire.Result) {
	r := d.fleet.byEpoch[result.Epoch]
	if r == nil || len(r.inFlight) == 0 || result.Number != r.inFlight[0].number {
		return
	}
	plan := r.inFlight[0].plan
	isForeign := func(t wire.Token) bool { return d.settings.Model.isOutsideVocabulary(t.ID) }
	if len(result.Tokens) != plan.Rows || slices.ContainsFunc(result.Tokens, isForeign) {
		d.out.emit(ResultDropped{fmt.Errorf("damaged frame: step %d is owed %d tokens of the vocabulary, and its result has %d",
			result.Number, plan.Rows, len(result.Tokens))})
		return
	}
	if !plan.OwesVectors(result.Vectors) {
		d.out.emit(ResultDropped{fmt.Errorf("damaged frame: the result of step %d has other vectors than it is owed", result.Number)})
		return
	}
	took := r.land(d.now)
	d.fleet.stepsInFlight--
	d.fleet.markChanged(r)
	pooled := sched.FinishPooled(plan, result.Vectors)
	outputs := append(r.scheduler.Commit(plan, result.Tokens), pooled...)
	if plan.Rows > 0 || r.layout.Ranks() == 1 {
		r.scheduler.Inventory.Settle()
	}
	d.out.emit(StepDone{r.group, plan.CachedTokens})
	for _, scheduled := range plan.Sequences {
		if q := d.jobs.find(scheduled); q != nil && q.Computed() > q.furthest {
			q.furthest = q.Computed()
			q.job.interruptions = 0
		}
	}
	for i := range outputs {
		// Another sequence of the request may just have failed it.
		if q := d.jobs.find(outputs[i].Sequence); q != nil {
			d.deliver(q, &outputs[i])
		}
	}
	took -= d.drafter.takeGuesses(r, plan, result.Guesses)
	r.learn(plan, took, d.now)
}
