// Package control joins the coordinator's two state machines. Package cluster knows the workers, package dispatch
// knows the requests, and each learns here what it needs of the other. The step loop and the simulation both drive a Plane.
package control

import (
	"github.com/lockstep/lockstep/coordinator/internal/cluster"
	"github.com/lockstep/lockstep/coordinator/internal/dispatch"
	"github.com/lockstep/lockstep/coordinator/internal/stall"
	"github.com/lockstep/lockstep/internal/report"
)

// World carries out effects. It must not call the Plane from within these methods.
type World interface {
	ForCluster(cluster.Effect)
	ForDispatch(dispatch.Effect)
	// Breaks counts the losses so far of the connections that a step depends on.
	Breaks() uint64
}

// Plane is the coordinator's whole state, for one goroutine. Events go through its methods, and its fields are for reading.
type Plane struct {
	Cluster    *cluster.Cluster
	Dispatcher *dispatch.Dispatcher
	World      World

	// copied waits for the end of the turn, since a machine's effects are valid only until it is called again.
	copied []cluster.PagesCopied
}

// ToCluster handles an event of the workers or of NATS.
func (p *Plane) ToCluster(now stall.Moment, event cluster.Event) {
	for _, effect := range p.Cluster.Handle(now, event) {
		p.World.ForCluster(effect)
		switch e := effect.(type) {
		case cluster.GroupReady:
			p.ToDispatch(now, dispatch.GroupReady(e))
		case cluster.GroupFenced:
			p.ToDispatch(now, dispatch.GroupFenced(e))
		case cluster.Rehearsed:
			p.ToDispatch(now, dispatch.Rehearsed(e))
		case cluster.RecoveryProgressed:
			p.ToDispatch(now, dispatch.RecoveryProgressed{})
		}
	}
	if explained, ok := event.(cluster.StallExplained); ok {
		p.ToDispatch(now, dispatch.StallExplained(explained))
	}
}

// ToDispatch handles an event of a request or a step.
func (p *Plane) ToDispatch(now stall.Moment, event dispatch.Event) {
	for _, effect := range p.Dispatcher.Handle(now.Awake, event) {
		p.World.ForDispatch(effect)
		if e, ok := effect.(dispatch.PagesCopied); ok {
			p.copied = append(p.copied, cluster.PagesCopied(e))
		}
	}
}

// EndTurn follows each batch of events, and plans the steps that they allow. A tick must come every stall.Tick,
// or every stall.IdleTick while IsIdle.
func (p *Plane) EndTurn(now stall.Moment, isTick bool) {
	if isTick || p.Cluster.IsDue() {
		p.ToCluster(now, cluster.Supervise{Flight: p.Dispatcher.Flight, Breaks: p.World.Breaks()})
		p.ToDispatch(now, dispatch.Tick{Outage: p.Cluster.Outage()})
	}
	p.ToDispatch(now, dispatch.Turn{})
	for _, e := range p.copied {
		p.ToCluster(now, e)
	}
	p.copied = nil
}

// IsIdle reports that there is no request, and that every group is ready for one.
func (p *Plane) IsIdle() bool { return p.Dispatcher.IsIdle() && p.Cluster.IsSettled() }

// Status describes the groups, their workers and their load.
func (p *Plane) Status(now stall.Moment) report.Status {
	status := report.Status{Now: report.At(now.Wall), Healthy: true, Waiting: p.Dispatcher.Unplaced()}
	p.Cluster.Describe(&status, now, p.Dispatcher.Flight)
	for i := range status.Groups {
		load := p.Dispatcher.Load(i)
		g := &status.Groups[i]
		g.Running = load.Running
		g.Waiting = load.Waiting
		g.PagesInUse = load.PagesInUse
		g.WindowPagesInUse = load.WindowPagesInUse
		g.CheckpointsKept = p.Dispatcher.Checkpoints(i)
		status.Running += load.Running
		status.Waiting += load.Waiting
	}
	for _, total := range p.Dispatcher.Speculation() {
		status.Speculation = append(status.Speculation, report.Drafter(total))
	}
	if problem := p.Dispatcher.Refusal(); problem != nil && !problem.Overloaded {
		status.Healthy = false
		status.Problem = problem.Error()
	}
	return status
}
