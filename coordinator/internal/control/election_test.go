package control_test

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/lockstep/lockstep/coordinator/internal/cluster"
	"github.com/lockstep/lockstep/coordinator/internal/dispatch"
	"github.com/lockstep/lockstep/coordinator/internal/lease"
)

const callTimeout = 500 * time.Millisecond

var errNoAnswer = errors.New("JetStream did not answer")

// election is JetStream, and the coordinators that compete for the lease in it.
type election struct {
	sim   *sim
	nodes []*node
	// started counts the processes so far.
	started int

	entry       lease.Entry
	highestTerm uint64
	// Until then JetStream has no quorum. With losesReply, the next write is made but not answered.
	noQuorumUntil time.Time
	losesReply    bool

	// legacy is what the leader of legacyTerm has published as it handed over.
	legacy     []dispatch.GroupPages
	legacyTerm uint64
}

// node is a process of `serve --failover`, around the real lease.Elector. It does what the coordinator's candidate does.
type node struct {
	process
	elector *lease.Elector
	// loop is nil unless it believes that it leads.
	loop       *coordinator
	validUntil time.Time
	isRetiring bool
}

func (e *election) startNode() {
	e.started++
	n := &node{process: process{sim: e.sim}, elector: lease.NewElector(lease.Record{Holder: fmt.Sprint("node", e.started)})}
	e.nodes = append(e.nodes, n)
	n.after(e.sim.between(0, 300*time.Millisecond), n.campaign)
}

func (n *node) holdsLease() bool { return n.sim.now.Before(n.validUntil) }

func (n *node) campaign() {
	var workers cluster.Snapshot
	if n.loop != nil {
		workers = n.loop.plane.Cluster.Snapshot()
	}
	if n.isRetiring {
		n.retire(workers)
		return
	}
	n.call(n.elector.Next(n.sim.now, workers), func(wait time.Duration) {
		n.obey()
		n.after(wait, n.campaign)
	})
}

func (n *node) retire(workers cluster.Snapshot) {
	e := &n.sim.election
	if n.loop == nil {
		n.die()
		return
	}
	if !n.isIsolated() && n.sim.IntN(8) > 0 {
		e.legacy, e.legacyTerm = n.loop.plane.Dispatcher.Pages(), n.loop.term
	}
	n.endLoop()
	n.call(n.elector.Release(workers), func(time.Duration) { n.die() })
}

// call reaches the store after a while. A write can land even after its caller has given up.
func (n *node) call(call lease.Call, then func(wait time.Duration)) {
	w, e := n.sim, &n.sim.election
	done := func(took time.Duration, entry lease.Entry, failure error) {
		n.after(took, func() {
			wait, err := n.elector.Done(w.now, call, entry, failure)
			if err != nil {
				w.violate("%v", err)
			}
			then(wait)
		})
	}
	w.after(w.between(latency, 20*time.Millisecond), func() {
		switch {
		case w.nats.isAway() || n.isIsolated() || w.now.Before(e.noQuorumUntil):
			done(callTimeout, lease.Entry{}, errNoAnswer)
		case call.Write != nil && e.losesReply:
			e.losesReply = false
			w.count("lease writes unanswered")
			w.after(w.between(0, 3*time.Second), func() { _ = e.write(call) })
			done(callTimeout, lease.Entry{}, errNoAnswer)
		case call.Write != nil:
			err := e.write(call)
			done(latency, e.entry, err)
		default:
			done(latency, e.entry, nil)
		}
	})
}

func (e *election) write(call lease.Call) error {
	if call.Expected != e.entry.Revision {
		return errors.New("wrong last sequence")
	}
	e.entry = lease.Entry{Record: *call.Write, Revision: e.entry.Revision + 1}
	e.highestTerm = max(e.highestTerm, e.entry.Term)
	return nil
}

func (n *node) obey() {
	w, e := n.sim, &n.sim.election
	tenure, validUntil := n.elector.Tenure()
	if n.loop != nil && (tenure.Term != n.loop.term || !n.holdsLease()) {
		n.endLoop()
		n.elector.Lapse()
		return
	}
	n.validUntil = validUntil
	if n.loop != nil || tenure.Term == 0 {
		return
	}
	w.tally["terms"]++
	if len(w.loops) > 0 {
		w.tally["terms that began while another leader ran"]++
	}
	n.loop = w.startLoop(n, tenure)
	n.loop.isolatedUntil = n.isolatedUntil
	if tenure.IsTakeover {
		var event dispatch.TookOver
		if e.legacyTerm+1 == tenure.Term {
			event.Pages = e.legacy
		}
		n.loop.turn(event)
	}
	w.clients.resubmit()
}

func (n *node) endLoop() {
	if n.loop != nil {
		n.loop.isDead = true
		n.sim.loops = slices.DeleteFunc(n.sim.loops, func(c *coordinator) bool { return c == n.loop })
	}
	n.loop, n.validUntil = nil, time.Time{}
}

// die ends the process. A supervisor starts another.
func (n *node) die() {
	e := &n.sim.election
	n.endLoop()
	n.isDead = true
	e.nodes = slices.DeleteFunc(e.nodes, func(other *node) bool { return other == n })
	n.sim.after(n.sim.between(0, 4*time.Second), e.startNode)
}

func (e *election) isCalm() bool {
	isHarmed := func(n *node) bool { return n.isPaused || n.isIsolated() || n.isRetiring }
	return len(e.nodes) == e.sim.coordinators && !slices.ContainsFunc(e.nodes, isHarmed) && !e.sim.now.Before(e.noQuorumUntil)
}

// injectFault mostly strikes the leader.
func (e *election) injectFault() {
	w := e.sim
	n := w.coordinator.node
	if len(e.nodes) > 0 && (n.isDead || w.IntN(4) == 0) {
		n = e.nodes[w.IntN(len(e.nodes))]
	}
	if n.isDead || n.isPaused || n.isIsolated() {
		return
	}
	switch length := w.between(0, 3*lease.Duration); w.IntN(8) {
	case 0:
		w.count("coordinators killed")
		n.die()
	case 1, 2:
		w.count("coordinators stopped in order")
		n.isRetiring = true
	case 3, 4:
		n.pause(length)
	case 5:
		n.isolate(length)
	case 6:
		w.count("JetStream without a quorum")
		e.noQuorumUntil = w.now.Add(length)
	default:
		e.losesReply = true
	}
}

func (n *node) pause(length time.Duration) {
	w, loop := n.sim, n.loop
	n.isPaused = true
	if loop == nil {
		w.count("standbys paused")
	} else {
		w.pause(loop, length)
	}
	// The step loop wakes first, and has a moment in which to act on a lease that is gone.
	w.after(length+w.between(0, 100*time.Millisecond), n.resume)
}

func (n *node) isolate(length time.Duration) {
	w := n.sim
	w.count("coordinators cut off")
	n.isolatedUntil = w.now.Add(length)
	if n.loop != nil {
		n.loop.isolatedUntil = n.isolatedUntil
		n.loop.ownBreaks++
	}
	w.referee.noteOutage(n.isolatedUntil)
}
