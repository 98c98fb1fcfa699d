package control_test

import (
	"fmt"
	"slices"
	"time"

	"github.com/lockstep/lockstep/coordinator/internal/cluster"
	"github.com/lockstep/lockstep/internal/arch"
	"github.com/lockstep/lockstep/internal/fault"
	"github.com/lockstep/lockstep/internal/report"
	"github.com/lockstep/lockstep/internal/session"
	"github.com/lockstep/lockstep/internal/wire"
)

// worker is a process around the real session.Machine.
type worker struct {
	process
	hello   wire.Hello
	isChild bool
	machine *session.Machine
	tickAt  time.Time
	// rank is nil outside an epoch.
	rank     *rank
	progress uint64
	memory   memory
	// lastTerm is that of the last step that it has run.
	lastTerm uint64

	// These say what has been done to it, and so for what it may be blamed.
	cutOffUntil, frozenUntil, missedFrameAt time.Time
	isStuck                                 bool
}

func (w *sim) startWorker(id string, isChild bool) *worker {
	pid := len(w.everyone) + 1
	k := &worker{process: process{sim: w}, isChild: isChild, machine: session.New(id), hello: wire.Hello{
		Worker: id, Proof: wire.Proof(token, id), OldestProtocol: wire.OldestProtocol, Protocol: wire.Protocol,
		Arithmetic: arch.ArithmeticVersion, Host: fmt.Sprint("host", pid), PID: pid, FreeBytes: 1 << 40, LinkAddress: fmt.Sprintf("worker%d:1", pid),
	}}
	// The other workers are of the first release.
	if pid%5 > 0 {
		k.hello.Capabilities = wire.Capabilities()
	}
	w.workers = append(w.workers, k)
	w.everyone[id] = k
	k.after(w.between(20*time.Millisecond, 300*time.Millisecond), k.tick)
	return k
}

func (w *sim) startRemoteWorker() { w.startWorker(fmt.Sprint("remote", len(w.everyone)), false) }

func (k *worker) isCutOff() bool { return k.sim.now.Before(k.cutOffUntil) }

// die ends the process. A supervisor starts a remote worker again.
func (k *worker) die(ending string) {
	if k.isDead {
		return
	}
	w := k.sim
	k.isDead = true
	w.workers = slices.DeleteFunc(w.workers, func(other *worker) bool { return other == k })
	if k.isChild {
		w.coordinator.after(latency, func() { w.coordinator.turn(cluster.ChildEnded{Worker: k.hello.Worker, Ending: ending}) })
	} else {
		w.after(w.between(0, 2*time.Second), w.startRemoteWorker)
	}
}

func (k *worker) activity() session.Activity {
	return session.Activity{Phase: k.position().Phase, Progress: k.progress}
}

func (k *worker) position() report.Position {
	if k.rank == nil {
		return report.Position{Site: fault.Site{Layer: fault.NoLayer}, WaitingFor: fault.NoRank}
	}
	return k.rank.Position
}

func (k *worker) tick() { k.handle(session.Tick{Activity: k.activity()}) }

func (k *worker) isReleased() bool { return k.hello.Capabilities == nil }

// asItsRelease drops the keys that a worker of the first release does not know.
func (k *worker) asItsRelease(event session.Event) session.Event {
	if !k.isReleased() {
		return event
	}
	switch e := event.(type) {
	case session.Welcomed:
		e.Welcome.Term = 0
		return e
	case session.Pulsed:
		e.Pulse.Term = 0
		return e
	case session.Ordered:
		e.Order.Term = 0
		return e
	case session.Loaded:
		e.Labels = nil
		return e
	}
	return event
}

func (k *worker) handle(event session.Event) {
	for _, effect := range k.machine.Handle(k.sim.now, k.asItsRelease(event)) {
		k.carryOut(effect)
	}
	if due := k.machine.NextTick(); !due.Equal(k.tickAt) {
		k.tickAt = due
		k.after(max(0, due.Sub(k.sim.now)), func() {
			if k.tickAt.Equal(due) {
				k.tick()
			}
		})
	}
}

// tell reaches every step loop, also one that has lost its lease and does not know it.
func (k *worker) tell(kind frameKind, event any) {
	for _, c := range k.sim.loops {
		k.sim.nats.send(kind, k, &c.process, func() { c.turn(event) })
	}
}

func (k *worker) receive(kind frameKind, deliver func()) {
	k.sim.nats.send(kind, k, &k.process, deliver)
}

func (k *worker) carryOut(effect session.Effect) {
	switch e := effect.(type) {
	case session.SendHello:
		reply := func(welcome wire.Welcome) {
			k.receive(orderFrame, func() { k.handle(session.Welcomed{Welcome: welcome}) })
		}
		k.tell(orderFrame, cluster.Hello{Hello: &k.hello, Reply: reply})
	case session.SendBeat:
		e.Beat.Position, e.Beat.Progress = k.position(), k.progress
		k.tell(periodicFrame, cluster.Beat{Beat: &e.Beat})
	case session.StartEpoch:
		k.rank = startRank(k, e.Assignment)
	case session.EndEpoch:
		k.endEpoch(e.Epoch)
	case session.Exit:
		if e.Err != nil {
			k.sim.violate("%s exited: %v", k.hello.Worker, e.Err)
		}
		k.die("exit status 0")
	}
}

// endEpoch stops the rank. A real worker exits if its rank does not stop.
func (k *worker) endEpoch(epoch uint64) {
	k.rank.isOver = true
	if k.isStuck {
		k.after(2*time.Second, func() { k.die("exit status 1") })
		return
	}
	k.after(k.sim.between(0, 20*time.Millisecond), func() {
		k.rank = nil
		k.handle(session.EpochEnded{Epoch: epoch})
	})
}
