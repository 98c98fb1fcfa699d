package control_test

import "time"

const latency = 200 * time.Microsecond

type frameKind int

const (
	// A single heartbeat or pulse that goes astray is no reason to blame anyone.
	periodicFrame frameKind = iota
	orderFrame
	stepFrame
	partFrame
	resultFrame
	savedFrame
	pieceFrame
	frameKinds
)

type mishap int

const (
	noMishap mishap = iota
	lost
	late
	repeated
)

// network is NATS. It treats frames worse than the real one does: a late frame is overtaken by those after it.
type network struct {
	sim *sim
	// armed has what will happen to the next frame of each kind.
	armed [frameKinds]mishap
	// While it is down, frames are lost. While it is frozen, they wait.
	downUntil, frozenUntil time.Time
	// breaks counts the coordinator's lost connections.
	breaks uint64
}

func (n *network) isDown() bool { return n.sim.now.Before(n.downUntil) }

func (n *network) isAway() bool { return n.isDown() || n.sim.now.Before(n.frozenUntil) }

// send carries a frame to or from a worker, whose fault it is if the frame goes astray. Without one it is the coordinator's own.
func (n *network) send(kind frameKind, via *worker, to *process, deliver func()) {
	w := n.sim
	if n.isDown() || to.isIsolated() || via != nil && via.isCutOff() {
		return
	}
	delay := latency + max(0, n.frozenUntil.Sub(w.now))
	if fate := n.armed[kind]; fate != noMishap && via != nil {
		n.armed[kind] = noMishap
		w.tally["faults"]++
		w.tally[[]string{lost: "frames lost", late: "frames late", repeated: "frames repeated"}[fate]]++
		if fate == repeated {
			to.after(delay, deliver)
		}
		delay += w.between(0, 2*stallTimeout)
		if kind != periodicFrame && kind != savedFrame && kind != pieceFrame && fate != repeated {
			via.missedFrameAt = w.now
		}
		if fate == lost {
			return
		}
	}
	to.after(delay, deliver)
}
