// Package lease decides which of a cluster's coordinators leads.
//
// The lease is one record in JetStream, which is only ever replaced by compare-and-swap. Its holder counts it as valid
// for Duration from when it sent its last write. Another coordinator replaces it only after it has seen that write stand
// for longer. So no two hold it at once, whatever their clocks say, as long as those run at about the same rate.
package lease

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/lockstep/lockstep/coordinator/internal/cluster"
	"github.com/lockstep/lockstep/internal/report"
)

const (
	// Duration is how long one write keeps the lease.
	Duration = 2 * time.Second
	// The margin covers clocks that run at different rates, and a frame that was on its way out as the lease ended.
	expiry = Duration + Duration/10

	renewInterval, pollInterval = 250 * time.Millisecond, 100 * time.Millisecond
	// recordVersion is that of the stored format.
	recordVersion = 1
)

// Record is the lease as it is stored. Keys may be added.
type Record struct {
	Version int `json:"version"`
	// Holder is unique to a process.
	Holder string `json:"holder"`
	report.Leader
	// IsReleased says that the holder has stopped leading, so that nobody needs to wait.
	IsReleased bool `json:"released,omitempty"`
	// Settings has, by name, what all coordinators must agree on.
	Settings map[string]string `json:"settings"`
	Workers  cluster.Snapshot  `json:"workers"`
}

// Entry is a record with the number that the store gave to its write. It is zero if the store has none.
type Entry struct {
	Record
	Revision uint64
}

// Call is one use of the store: a read, or a write that fails unless the store's revision is Expected.
type Call struct {
	Write    *Record
	Expected uint64
	sentAt   time.Time
}

// Tenure is one time as leader.
type Tenure struct {
	Term uint64
	// Predecessor is what the last leader has left. IsTakeover says that it has led until just now.
	Predecessor cluster.Snapshot
	IsTakeover  bool
}

// Elector is one coordinator's part in the election. It is a pure state machine: its caller makes each Call that Next
// returns, and reports the outcome to Done.
type Elector struct {
	self Record
	// IsReluctant has it take the lease only when no other has for a while. A coordinator that is about to end still
	// needs a leader for its own streams.
	IsReluctant bool

	// seen is the last entry that it knows of, and seenAt when it first learned of that.
	seen        Entry
	seenAt      time.Time
	highestTerm uint64
	// hasSeenLeader says that the entry has changed while it watched.
	hasSeenLeader bool
	// mustRead is set while seen may be out of date for a reason of its own.
	mustRead bool

	// tenure is zero unless it leads.
	tenure     Tenure
	validUntil time.Time
}

// NewElector is for the process that a record names.
func NewElector(self Record) *Elector {
	self.Version = recordVersion
	return &Elector{self: self, mustRead: true}
}

// Tenure is zero unless it leads. It may send frames only before validUntil.
func (e *Elector) Tenure() (_ Tenure, validUntil time.Time) { return e.tenure, e.validUntil }

// Leader returns the last holder that it knows of, and reports whether that is another one, which may still lead.
func (e *Elector) Leader() (_ report.Leader, isOther bool) {
	isOther = e.seen.Revision > 0 && e.seen.Holder != e.self.Holder && !e.seen.IsReleased
	return e.seen.Leader, isOther && e.differences() == nil
}

// Next returns the call to make now. The workers are left in the lease for the next leader.
func (e *Elector) Next(now time.Time, workers cluster.Snapshot) Call {
	e.lapse(now)
	own := e.self
	switch {
	case e.mustRead:
		return Call{}
	case e.tenure.Term > 0:
		own.Term, own.Workers = e.tenure.Term, workers
	case e.isFree(now):
		own.Term = e.highestTerm + 1
		if e.differences() == nil {
			own.Workers = e.seen.Workers
		}
	default:
		return Call{}
	}
	return Call{Write: &own, Expected: e.seen.Revision, sentAt: now}
}

// Release ends its tenure, and returns the call that tells the others. It must have stopped sending frames.
func (e *Elector) Release(workers cluster.Snapshot) Call {
	own := e.self
	own.Term, own.Workers, own.IsReleased = e.tenure.Term, workers, true
	e.tenure = Tenure{}
	return Call{Write: &own, Expected: e.seen.Revision}
}

func (e *Elector) isFree(now time.Time) bool {
	isEmpty := e.seen.Revision == 0 && e.highestTerm == 0
	isOwn := e.seen.Holder == e.self.Holder
	switch waited := now.Sub(e.seenAt); {
	case isEmpty, isOwn && !e.seen.IsReleased:
		return true
	case e.IsReluctant, isOwn, e.differences() != nil:
		// A standby that wants the lease, and has the same settings, gets it first.
		return waited >= expiry+Duration/2
	default:
		return e.seen.IsReleased || waited >= expiry
	}
}

// Lapse ends its tenure without telling the others. It then tries for the next term.
func (e *Elector) Lapse() { e.tenure = Tenure{} }

func (e *Elector) lapse(now time.Time) {
	if !now.Before(e.validUntil) {
		e.tenure = Tenure{}
	}
}

// Done takes a call's outcome: the entry that was read, or the revision that was written. It says how long to wait before
// the next call. Its error says that this coordinator does not belong to the one that leads.
func (e *Elector) Done(now time.Time, call Call, entry Entry, failure error) (wait time.Duration, err error) {
	e.lapse(now)
	isFirst := e.seenAt.IsZero()
	switch {
	case failure != nil:
		// A write may have been made all the same.
		e.mustRead = true
		return pollInterval / 2, nil
	case call.Write != nil:
		e.wrote(now, call, entry.Revision)
		return renewInterval, nil
	case isFirst || entry.Revision != e.seen.Revision || entry.Holder != e.seen.Holder:
		e.see(now, entry)
		e.hasSeenLeader = !isFirst
		if different := e.differences(); different != nil && e.hasSeenLeader && !entry.IsReleased {
			return 0, fmt.Errorf("--failover: the leader (pid %d on host %q) is set up otherwise: %s. Give all coordinators the same, "+
				"or choose another --cluster", entry.PID, entry.Host, strings.Join(different, "; "))
		}
	}
	e.mustRead = false
	if e.tenure.Term > 0 || e.isFree(now) {
		return 0, nil
	}
	return pollInterval, nil
}

func (e *Elector) see(now time.Time, entry Entry) {
	e.seen, e.seenAt = entry, now
	e.highestTerm = max(e.highestTerm, entry.Term)
	if entry.Holder != e.self.Holder || entry.Term != e.tenure.Term {
		e.tenure = Tenure{}
	}
}

func (e *Elector) wrote(now time.Time, call Call, revision uint64) {
	isNewTerm := call.Write.Term > e.highestTerm
	e.see(now, Entry{*call.Write, revision})
	if isNewTerm {
		e.tenure = Tenure{Term: call.Write.Term, Predecessor: call.Write.Workers, IsTakeover: e.hasSeenLeader}
	}
	e.hasSeenLeader = true
	e.validUntil = call.sentAt.Add(Duration)
	e.lapse(now)
}

// differences compares only the settings that both releases know.
func (e *Elector) differences() (all []string) {
	for _, name := range slices.Sorted(maps.Keys(e.self.Settings)) {
		if theirs, isKnown := e.seen.Settings[name]; isKnown && theirs != e.self.Settings[name] {
			all = append(all, fmt.Sprintf("%s is %q there and %q here", name, theirs, e.self.Settings[name]))
		}
	}
	return all
}
