package dispatch

import (
	"slices"
	"time"

	"github.com/lockstep/lockstep/coordinator/internal/sched"
)

// fleet holds the replicas, and keeps the counts that spare a turn from visiting them all.
type fleet struct {
	replicas []*replica
	// byEpoch has those that serve.
	byEpoch map[uint64]*replica
	// changed has those that may be able to take a step.
	changed []*replica

	// decoders counts, by state, the replicas that answer requests. Prefill groups alone finish nothing.
	decoders [replicaStates]int
	// freePlaces is how many more sequences those could run, as of the last turn.
	freePlaces    int
	stepsInFlight int
}

func newFleet(s *Settings) *fleet {
	f := &fleet{byEpoch: map[uint64]*replica{}}
	f.decoders[down] = s.Topology.Decoders
	for group := range s.Topology.Layouts {
		f.replicas = append(f.replicas, &replica{settings: s, group: group, isPrefill: s.Topology.IsPrefill(group)})
	}
	return f
}

func (f *fleet) setState(r *replica, state replicaState) {
	if !r.isPrefill {
		f.decoders[r.state]--
		f.decoders[state]++
	}
	r.state = state
	f.countPlaces(r)
}

func (f *fleet) countPlaces(r *replica) {
	f.freePlaces -= r.freePlaces
	r.freePlaces = 0
	if r.state == serving && !r.isPrefill {
		r.freePlaces = r.scheduler.Places() - r.scheduler.Load().Running
	}
	f.freePlaces += r.freePlaces
}

func (f *fleet) open(e GroupReady) {
	r := f.replicas[e.Group]
	r.startEpoch(e)
	f.byEpoch[e.Epoch] = r
	f.setState(r, serving)
}

// close ends a replica's epoch, and returns its unfinished sequences.
func (f *fleet) close(r *replica, next replicaState) (unfinished []*sched.Sequence) {
	if r.state == serving {
		unfinished = r.scheduler.Drain()
	}
	f.stepsInFlight -= len(r.inFlight)
	delete(f.byEpoch, r.epoch)
	f.setState(r, next)
	r.tenure = tenure{}
	return unfinished
}

// giveUpRegrouping stops taking requests for groups that should have been back by now.
func (f *fleet) giveUpRegrouping() {
	if f.decoders[regrouping] == 0 {
		return
	}
	for _, r := range f.replicas {
		if r.state == regrouping {
			f.setState(r, down)
		}
	}
}

func (f *fleet) markChanged(r *replica) {
	if !r.isChanged {
		r.isChanged = true
		f.changed = append(f.changed, r)
	}
}

// takeChanged yields each changed replica once, and then counts its places.
func (f *fleet) takeChanged(yield func(*replica) bool) {
	for len(f.changed) > 0 {
		r := f.changed[0]
		f.changed = f.changed[1:]
		r.isChanged = false
		goOn := yield(r)
		f.countPlaces(r)
		if !goOn {
			return
		}
	}
}

func (f *fleet) tick(now time.Time) {
	for _, r := range f.replicas {
		r.forgetSaves(func(s pendingSave) bool { return now.Sub(s.sentAt) > SavePatience })
	}
}

func (f *fleet) found(e Found) {
	if r := f.byEpoch[e.Epoch]; r != nil {
		r.scheduler.Loader.Found(e.Lookup, e.Pages, e.DraftPages)
		f.markChanged(r)
	}
}

func (f *fleet) searched(e Searched) {
	if r := f.byEpoch[e.Epoch]; r != nil {
		r.scheduler.Finder.Searched(e.Search.Search, e.Reach, e.Depth)
		f.markChanged(r)
	}
}

// transferred returns the transfer's replica, or nil if its epoch is over.
func (f *fleet) transferred(e Transferred) *replica {
	r := f.byEpoch[e.Epoch]
	if r != nil {
		r.scheduler.Finder.Transferred(e.ID, e.Err == nil)
		f.markChanged(r)
	}
	return r
}

func (f *fleet) saved(e Saved) {
	if r := f.byEpoch[e.Epoch]; r != nil {
		r.forgetSaves(func(s pendingSave) bool { return s.step <= e.Step })
	}
}

func (f *fleet) isSaving() bool {
	return slices.ContainsFunc(f.replicas, func(r *replica) bool {
		return r.state == serving && (r.isSaving(r.lastStep+1) || r.scheduler.IsSavingCheckpoints())
	})
}
