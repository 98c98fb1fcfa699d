package coordinator

import (
	"sync/atomic"
	"time"

	"github.com/lockstep/lockstep/coordinator/internal/cluster"
	"github.com/lockstep/lockstep/coordinator/internal/control"
	"github.com/lockstep/lockstep/coordinator/internal/stall"
	"github.com/lockstep/lockstep/internal/report"
)

// The workers are counted this often, and whenever a group forms or ends.
const censusInterval = 500 * time.Millisecond

// census counts the cluster's processes on the step loop, for the metrics and the lease, which must not wait for it.
type census struct {
	term    term
	takenAt time.Time
	// workers is empty without failover.
	workers atomic.Pointer[cluster.Snapshot]
}

func (c *census) take(plane *control.Plane, now stall.Moment) *report.Status {
	c.takenAt = now.Awake
	if c.term.Term > 0 {
		c.workers.Store(new(plane.Cluster.Snapshot()))
	}
	var status report.Status
	plane.Cluster.Describe(&status, now, plane.Dispatcher.Flight)
	c.addCoordinators(&status)
	return &status
}

func (c *census) addCoordinators(status *report.Status) {
	if c.term.Term == 0 {
		return
	}
	status.Leader = &report.Leader{Coordinator: thisProcess(), Term: c.term.Term}
	status.Standbys = c.term.standbys()
	if len(status.Standbys) == 0 {
		status.Degraded = append(status.Degraded, "the leader has no standby")
	}
}
