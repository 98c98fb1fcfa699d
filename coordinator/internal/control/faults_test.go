package control_test

import (
	"flag"
	"maps"
	"math/rand/v2"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/lockstep/lockstep/coordinator/internal/cluster"
	"github.com/lockstep/lockstep/internal/fault"
	"github.com/lockstep/lockstep/internal/session"
	"github.com/lockstep/lockstep/internal/testsize"
	"github.com/lockstep/lockstep/internal/wire"
)

var (
	wantedFaults = flag.Int("faults", testsize.Pick(faultsOfEveryKind, 10_000), "how many faults the simulation injects")
	isTraced     = flag.Bool("events", false, "print the simulation's faults, events and effects")
	firstSeed    = flag.Uint64("seed", 1, "the seed of the simulation's first run")
)

const (
	faultsPerRun = 50
	// Fewer faults, as when one run is replayed, need not come to every kind of event.
	faultsOfEveryKind = 4000
)

func TestNoFaultChangesAnAnswerLosesAPageOrBlamesTheWrongRank(t *testing.T) {
	total, broken := tally{}, 0
	for seed := *firstSeed; total["faults"] < *wantedFaults && broken < 5; seed++ {
		var w *sim
		synctest.Test(t, func(*testing.T) { w = simulate(seed) })
		if w.violation != nil {
			broken++
			t.Errorf("-seed %d, %+v: %v", seed, w.shape, w.violation)
		}
		for name, count := range w.tally {
			total[name] += count
		}
	}
	for _, name := range slices.Sorted(maps.Keys(total)) {
		t.Logf("%9d %s", total[name], name)
	}
	if *wantedFaults < faultsOfEveryKind {
		return
	}
	for _, name := range []string{
		"stalls: process_gone", "stalls: frozen", "stalls: stuck_in_compute", "stalls: link_lost", "stalls: frame_lost", "stalls: nats_down",
		"poison requests blamed", "drafts accepted", "pages restored", "preemptions", "requests abandoned",
		"checkpoints resumed from", "checkpoints restored", "checkpoints damaged",
		"groups with windowed pages: true", "groups with windowed pages: false",
		"ranks handed over", "pages copied to successors", "epochs that kept their pages", "pages taken over from workers", "requests resubmitted",
		"terms that began while another leader ran", "frames that a deposed leader held back", "turns that a deposed leader skipped",
	} {
		if total[name] == 0 && !t.Failed() {
			t.Errorf("the runs never came to: %s", name)
		}
	}
}

func TestSeedRepeatsItsRun(t *testing.T) {
	var tallies [2]tally
	for i := range tallies {
		synctest.Test(t, func(*testing.T) { tallies[i] = simulate(7).tally })
	}
	if !maps.Equal(tallies[0], tallies[1]) {
		t.Errorf("first %v, then %v", tallies[0], tallies[1])
	}
}

func simulate(seed uint64) *sim {
	random := rand.New(rand.NewPCG(seed, 0))
	w := newSim(random, randomShape(random))
	if !w.runUntil(time.Minute, func() bool { return w.coordinator.isWhole() }) {
		w.violate("the server did not start")
	}
	isStormy := true
	// In some runs faults come one at a time, and in others they pile up.
	gap := []time.Duration{200 * time.Millisecond, 600 * time.Millisecond, 3 * time.Second}[w.IntN(3)]
	w.repeat(&isStormy, gap, w.injectFault)
	w.repeat(&isStormy, time.Second, w.clients.arrive)
	w.runUntil(time.Hour, func() bool { return w.tally["faults"] >= faultsPerRun || w.referee.hasExited })
	isStormy = false
	w.nats.armed = [frameKinds]mishap{}
	w.election.losesReply = false
	w.checkRecovery()
	return w
}

func (w *sim) repeat(isOn *bool, longestGap time.Duration, do func()) {
	w.after(w.between(0, longestGap), func() {
		if *isOn {
			do()
			w.repeat(isOn, longestGap, do)
		}
	})
}

// checkRecovery runs after the last fault. Every request must end, every group must come back whole, and new requests must be served.
func (w *sim) checkRecovery() {
	c, calmSince := w.coordinator, w.now
	isCalm := func() bool {
		c = w.coordinator
		isHarmed := slices.ContainsFunc(w.workers, func(k *worker) bool { return k.isPaused || k.isStuck || k.isCutOff() })
		if isHarmed || !w.election.isCalm() || c.isPaused || w.nats.isAway() || !c.isWhole() || len(w.clients.open) > 0 {
			calmSince = w.now
		}
		return w.now.Sub(calmSince) > 3*stallTimeout || w.referee.hasExited
	}
	if !w.runUntil(5*time.Minute, isCalm) {
		w.violate("it has not recovered: %d requests are open, and the status is %+v", len(w.clients.open), c.plane.Status(c.clock.Read(w.now)))
	}
	if w.referee.hasExited {
		w.tally["servers that gave up"]++
		return
	}
	w.clients.mustServe = true
	for range 3 {
		w.clients.submit(w.clients.randomRequest())
	}
	if !w.runUntil(time.Minute, func() bool { return len(w.clients.open) == 0 && c.plane.IsIdle() }) {
		w.violate("new requests are not served")
	}
	if status := c.plane.Status(c.clock.Read(w.now)); status.Running+status.Waiting > 0 {
		w.violate("sequences are left over: %+v", status)
	}
	for group := range w.topology.Layouts {
		if held := c.plane.Dispatcher.Load(group).PagesInUse; held > 0 {
			w.violate("group %d has leaked %d pages", group, held)
		}
	}
}

// injectFault counts a frame's mishap only when it strikes.
func (w *sim) injectFault() {
	switch roll := w.IntN(100); {
	case roll < 15 && w.coordinators > 0:
		w.election.injectFault()
	case roll >= 45 && roll < 55 && len(w.workers) > 0:
		w.replace(w.workers[w.IntN(len(w.workers))])
	case roll < 55:
		w.nats.armed[w.IntN(int(frameKinds))] = mishap(1 + w.IntN(3))
	case roll < 84 && len(w.workers) > 0:
		w.harm(w.workers[w.IntN(len(w.workers))])
	case roll < 87 && len(w.workers) < w.topology.Workers()+3:
		w.count("workers joining")
		w.startRemoteWorker()
	case roll < 93:
		w.takeNATSAway()
	case roll < 99:
		w.pauseCoordinator()
	default:
		w.count("poison requests")
		r := w.clients.randomRequest()
		r.Sequences = r.Sequences[:1]
		r.Sequences[0].Prompt[w.IntN(len(r.Sequences[0].Prompt))] = poisonToken
		w.clients.submit(r)
	}
}

func (w *sim) count(fault string) {
	w.tally["faults"]++
	w.tally[fault]++
	w.trace(fault)
}

func (w *sim) harm(k *worker) {
	if k.isPaused || k.isCutOff() {
		return
	}
	if k.isChild && k.machine.State() < session.Spare {
		w.referee.spoiledStarts++
	}
	switch length := w.between(0, 3*stallTimeout); w.IntN(7) {
	case 0, 1, 2:
		w.count("workers killed")
		k.die("signal: killed")
	case 3, 4:
		w.count("workers frozen")
		k.isPaused, k.frozenUntil = true, w.now.Add(length)
		w.after(length, k.resume)
	case 5:
		w.count("workers cut off")
		k.cutOffUntil = w.now.Add(length)
	default:
		if k.rank != nil && !k.rank.isOver && k.rank.Phase != fault.Idle && k.rank.WaitingFor == fault.NoRank {
			w.count("workers stuck")
			k.isStuck = true
		}
	}
}

// replace stops a worker as an operator would. One of the first release must be drained first.
func (w *sim) replace(k *worker) {
	if k.isChild && k.machine.State() < session.Spare {
		w.referee.spoiledStarts++
	}
	if !k.isReleased() && w.IntN(3) > 0 {
		w.count("workers told to quit")
		k.run(func() { k.handle(session.Quit{}) })
		return
	}
	w.count("workers drained")
	request := &wire.Drain{Target: k.hello.Worker, Proof: wire.Proof(token, k.hello.Worker), Force: w.IntN(2) == 0}
	w.coordinator.later(0, cluster.Drain{Drain: request, Reply: func(wire.Drained) {}})
	w.after(w.between(0, 2*time.Second), func() { k.die("signal: terminated") })
}

func (w *sim) takeNATSAway() {
	if w.nats.isAway() {
		return
	}
	until := w.now.Add(w.between(0, 3*stallTimeout))
	if w.IntN(50) == 0 {
		until = until.Add(4 * recoveryTimeout)
	}
	if w.IntN(2) == 0 {
		w.count("NATS restarted")
		w.nats.downUntil = until
		w.nats.breaks++
	} else {
		w.count("NATS frozen")
		w.nats.frozenUntil = until
	}
	w.referee.noteOutage(until)
}

// pauseCoordinator now and then lasts so long that the workers give up on it.
func (w *sim) pauseCoordinator() {
	c := w.coordinator
	if c.isPaused || c.isDead || c.node != nil && c.node.isPaused {
		return
	}
	length := w.between(0, 4*stallTimeout)
	if w.IntN(200) == 0 {
		length += time.Minute
	}
	if c.node != nil {
		c.node.pause(length)
	} else {
		w.pause(c, length)
	}
}

func (w *sim) pause(c *coordinator, length time.Duration) {
	w.count("coordinator paused")
	c.isPaused = true
	w.referee.pauses = append(w.referee.pauses, pause{w.now, w.now.Add(length)})
	w.after(length, c.resume)
}
