package control_test

import (
	"fmt"
	"time"

	"github.com/lockstep/lockstep/coordinator/internal/cluster"
	"github.com/lockstep/lockstep/coordinator/internal/control"
	"github.com/lockstep/lockstep/coordinator/internal/deploy"
	"github.com/lockstep/lockstep/coordinator/internal/dispatch"
	"github.com/lockstep/lockstep/coordinator/internal/lease"
	"github.com/lockstep/lockstep/coordinator/internal/sched"
	"github.com/lockstep/lockstep/coordinator/internal/stall"
	"github.com/lockstep/lockstep/internal/arch"
	"github.com/lockstep/lockstep/internal/layout"
	"github.com/lockstep/lockstep/internal/report"
	"github.com/lockstep/lockstep/internal/session"
	"github.com/lockstep/lockstep/internal/wire"
	"github.com/lockstep/lockstep/spec"
)

const token = "token"

// coordinator is a process around the real control.Plane. It does what the step loop does.
type coordinator struct {
	process
	plane    *control.Plane
	clock    stall.Clock
	tickedAt time.Time
	// effects are carried out after the turn, so that busy is the time of the plane alone.
	effects []any
	busy    time.Duration
	// isMeasured turns off the checks, and the sleeps that move the breakers' clock in a synctest bubble.
	isMeasured bool

	// node is nil, and term zero, without failover.
	node    *node
	term    uint64
	session string

	// ownBreaks counts those of this coordinator's connection alone, and earlierBreaks those from before it connected.
	knownBreaks, ownBreaks, earlierBreaks uint64
	children                              map[int]*worker
	checkpoints                           *checkpointStore
	isUp                                  map[int]bool
}

type savedPages struct {
	dispatch.Saved
	saves []sched.Save
	data  [][]byte
}

// facts stands for the model and for the cache's estimates.
type facts struct{ stateBytes int64 }

func (facts) Bytes(layout.Layout, int) (weights, page int64)          { return 1 << 20, 1 << 10 }
func (facts) LayerPageBytes(layout.Layout, int) int64                 { return 1 << 10 }
func (facts) DrafterFor(layout.Layout, int, bool) *wire.Drafter       { return nil }
func (facts) MissingTypes([]string) []string                          { return nil }
func (f facts) StateBytes(layout.Layout, int) int64                   { return f.stateBytes }
func (f facts) LayerStateBytes(layout.Layout, int) int64              { return f.stateBytes }
func (facts) MissingCapabilities([]string) []string                   { return nil }
func (facts) Window() int                                             { return windowTokens }
func (facts) WindowBytes(layout.Layout, int) (page, windowPage int64) { return 1 << 9, 1 << 9 }
func (facts) HasRoom(int) bool                                        { return true }
func (facts) Estimate(int, int) (time.Duration, bool)                 { return time.Microsecond, true }

func (w *sim) startLoop(n *node, tenure lease.Tenure) *coordinator {
	c := &coordinator{
		process: process{sim: w}, node: n, term: tenure.Term, session: fmt.Sprint("session", tenure.Term), earlierBreaks: w.nats.breaks,
		children: map[int]*worker{}, isUp: map[int]bool{},
	}
	w.coordinator, w.loops = c, append(w.loops, c)
	longest := w.pages * arch.PageTokens
	requests := dispatch.Settings{
		Topology: w.topology, Model: dispatch.Model{Vocab: vocabulary, Context: longest, PageBytes: 4 * arch.PageTokens},
		MaxSequences: w.maxSequences, MaxStepTokens: w.maxStepTokens, PrefixCache: true, PrefillThreshold: 24, TellsLabels: n != nil,
		MaxQueue: 16, MaxQueueWait: 20 * time.Second, RecoveryTimeout: recoveryTimeout,
	}
	if w.hasStore {
		requests.Store = facts{}
	}
	if w.drafts {
		requests.Policy, _ = spec.NewPolicy(spec.PolicyConfig{SuffixTokens: 8})
	}
	workers := cluster.Settings{
		Topology: w.topology, KV: deploy.KV{Context: longest, Longest: longest, Pages: w.pages, KeepPages: w.pages / 2}, MemoryUtilization: 1, MaxWorkers: 1 << 20,
		Model: facts{}, Session: c.session, Token: token, Collectives: cluster.CollectivesNATS,
		Term: tenure.Term, Predecessor: tenure.Predecessor, IsTakeover: tenure.IsTakeover,
		StallTimeout: stallTimeout, RecoveryTimeout: recoveryTimeout,
	}
	if w.states > 0 {
		requests.Model.StateBytes, requests.Model.StateDrafts, requests.SequenceCheckpoints = stateBytes, stateDrafts, 5
		workers.Model, workers.Assignment.StateDrafts = facts{stateBytes}, stateDrafts
		workers.KV.Sequences, workers.KV.Checkpoints, workers.KV.Slots = w.states, w.checkpoints, w.states+w.checkpoints
	}
	requests.Model.Window, workers.KV.WindowPages = windowTokens, w.windowPages
	c.checkpoints = newCheckpointStore(c)
	c.plane = &control.Plane{Cluster: cluster.New(workers, c.clock.Read(w.now)), Dispatcher: dispatch.New(requests), World: c}
	c.after(0, c.tick)
	c.after(0, c.pulse)
	return c
}

func (c *coordinator) ForCluster(effect cluster.Effect)   { c.effects = append(c.effects, effect) }
func (c *coordinator) ForDispatch(effect dispatch.Effect) { c.effects = append(c.effects, effect) }
func (c *coordinator) Breaks() uint64                     { return c.sim.nats.breaks - c.earlierBreaks + c.ownBreaks }

// mayPublish is the bus's check of the lease, and then whether NATS can be reached.
func (c *coordinator) mayPublish() bool {
	if c.node != nil && !c.node.holdsLease() {
		c.sim.tally["frames that a deposed leader held back"]++
		return false
	}
	return !c.isIsolated()
}

func (c *coordinator) tick() {
	c.turn(nil)
	c.after(stall.Tick, c.tick)
}

func (c *coordinator) pulse() {
	w := c.sim
	pulse := wire.Pulse{Session: c.session, SentAt: report.At(w.now), Term: c.term}
	if c.mayPublish() {
		for _, k := range w.workers {
			k.receive(periodicFrame, func() { k.handle(session.Pulsed{Pulse: pulse, Activity: k.activity()}) })
		}
		w.nats.send(periodicFrame, nil, &c.process, func() { c.turn(cluster.LinkEchoed{}) })
	}
	if c.knownBreaks != c.Breaks() {
		c.knownBreaks = c.Breaks()
		c.turn(cluster.LinkBroke{})
	}
	c.after(wire.PulseInterval, c.pulse)
}

func (c *coordinator) turn(event any) {
	if c.node != nil && !c.node.holdsLease() {
		c.sim.tally["turns that a deposed leader skipped"]++
		return
	}
	if saved, ok := event.(savedPages); ok {
		for i, save := range saved.saves {
			c.sim.store[save.Key] = saved.data[i]
		}
		event = saved.Saved
	}
	if copied, ok := event.(*wire.Step); ok {
		if c.sim.terms[copied.Epoch] == c.term {
			c.sendStep(dispatch.SendStep{Frame: copied, Plan: &sched.Step{}})
		}
		return
	}
	now := c.clock.Read(c.sim.now)
	isTick := now.Since(c.tickedAt) >= stall.Tick
	if isTick {
		c.tickedAt = now.Awake
	}
	if isTick && !c.isMeasured {
		time.Sleep(time.Until(c.sim.now))
	}
	start := time.Now()
	switch e := event.(type) {
	case dispatch.Event:
		c.plane.ToDispatch(now, e)
	case cluster.Event:
		c.plane.ToCluster(now, e)
	}
	c.plane.EndTurn(now, isTick)
	c.busy += time.Since(start)
	c.sim.trace(event)
	effects := c.effects
	c.effects = nil
	for _, effect := range effects {
		c.sim.trace(effect)
		c.carryOut(effect)
	}
	if !c.isMeasured {
		c.sim.referee.checkPages(c.plane.Dispatcher)
	}
}

func (c *coordinator) later(d time.Duration, event any) { c.after(d, func() { c.turn(event) }) }

func (c *coordinator) carryOut(effect any) {
	w := c.sim
	switch e := effect.(type) {
	case cluster.SendWelcome:
		if c.mayPublish() {
			e.Reply(e.Welcome)
		}
	case cluster.SendOrder:
		c.sendOrder(e)
	case cluster.SendDrained:
		e.Reply(e.Drained)
	case cluster.TestPort:
		k := w.everyone[e.Worker]
		c.later(latency, cluster.PortTested{Worker: e.Worker, IsOpen: !k.isDead && !k.isCutOff()})
	case cluster.Probe:
		c.probe(e)
	case cluster.StartChild:
		c.children[e.Slot] = w.startWorker(e.Worker, true)
	case cluster.KillChild:
		c.children[e.Slot].die("signal: killed")
	case cluster.GroupReady:
		if w.windowPages > 0 {
			w.tally[fmt.Sprint("groups with windowed pages: ", e.WindowPages > 0)]++
		}
		w.tally["pages taken over from workers"] += len(e.Labels)
		if e.KeepsPagesOf != 0 {
			w.tally["epochs that kept their pages"]++
		}
		c.isUp[e.Group] = e.Layout.Ranks() == w.topology.Layouts[e.Group].Ranks()
	case cluster.GroupFenced:
		c.isUp[e.Group] = false
		if e.HasSuccessors {
			w.tally["ranks handed over"]++
		}
	case cluster.ExplainStall:
		c.sim.referee.checkBlame(e.Report)
		c.later(w.between(0, 250*time.Millisecond), cluster.StallExplained{Report: e.Report})
	case cluster.Exit:
		c.sim.referee.checkExit(e.Err)
	case dispatch.SendStep:
		w.tally["steps"]++
		c.checkpoints.expect(e)
		c.sendStep(e)
	case dispatch.LookUp:
		c.lookUp(e)
	case dispatch.Search:
		c.checkpoints.search(e)
	case dispatch.TurnAgain:
		c.later(0, nil)
	case dispatch.Effect:
		// Clients follow the newest leader.
		if c == w.coordinator {
			w.clients.take(e)
		}
	}
}

func (c *coordinator) sendOrder(e cluster.SendOrder) {
	if e.Order.Assign != nil {
		c.sim.terms[e.Order.Assign.Epoch] = c.term
	}
	if k := c.sim.everyone[e.Worker]; c.mayPublish() {
		k.receive(orderFrame, func() { k.handle(session.Ordered{Order: e.Order}) })
	}
}

func (c *coordinator) sendStep(e dispatch.SendStep) {
	w := c.sim
	if !c.mayPublish() {
		return
	}
	if granted := w.election.highestTerm; c.term < granted {
		w.violate("the leader of term %d sends a step after term %d has begun", c.term, granted)
	}
	for _, r := range w.ranks[e.Frame.Epoch] {
		r.receive(stepFrame, func() { r.takeStep(e) })
	}
}

// probe answers as the worker's kernel and NATS would.
func (c *coordinator) probe(e cluster.Probe) {
	k := c.sim.everyone[e.Worker]
	found, took := cluster.Probed{Probe: e}, 300*time.Millisecond
	if k.isDead && !k.isCutOff() {
		found.IsGone, took = !c.sim.nats.isAway() && !c.isIsolated(), time.Millisecond
	}
	switch {
	case e.Address == "":
	case k.isDead || k.isCutOff() || c.isIsolated():
		found.Reach = stall.Unreachable
	default:
		found.Reach = stall.Accepts
	}
	c.later(took, found)
}

func (c *coordinator) lookUp(e dispatch.LookUp) {
	found := dispatch.Found{LookUp: e}
	for _, key := range e.Lookup.Keys {
		if c.sim.store[key] == nil {
			break
		}
		found.Pages = append(found.Pages, c.sim.store[key])
		c.sim.tally["pages restored"]++
	}
	c.later(c.sim.between(0, 100*time.Millisecond), found)
}

// isWhole reports whether every group serves with all its ranks.
func (c *coordinator) isWhole() bool {
	if c.isDead {
		return false
	}
	for group := range c.sim.topology.Layouts {
		if !c.isUp[group] {
			return false
		}
	}
	return true
}
