package control_test

import (
	"fmt"
	"time"

	"github.com/lockstep/lockstep/coordinator/internal/cluster"
	"github.com/lockstep/lockstep/coordinator/internal/control"
	"github.com/lockstep/lockstep/coordinator/internal/deploy"
	"github.com/lockstep/lockstep/coordinator/internal/dispatch"
	"github.com/lockstep/lockstep/coordinator/internal/pages"
	"github.com/lockstep/lockstep/coordinator/internal/sched"
	"github.com/lockstep/lockstep/coordinator/internal/stall"
	"github.com/lockstep/lockstep/internal/arch"
	"github.com/lockstep/lockstep/internal/layout"
	"github.com/lockstep/lockstep/internal/report"
	"github.com/lockstep/lockstep/internal/session"
	"github.com/lockstep/lockstep/internal/wire"
	"github.com/lockstep/lockstep/spec"
)

const token, sessionID = "token", "session"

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

	knownBreaks uint64
	children    map[int]*worker
	store       map[pages.Key][]byte
	checkpoints *checkpointStore
	// ranks has, by epoch, the ranks that have been started.
	ranks   map[uint64][]*rank
	isUp    map[int]bool
	referee referee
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

func newCoordinator(w *sim) *coordinator {
	c := &coordinator{
		process: process{sim: w}, children: map[int]*worker{}, store: map[pages.Key][]byte{},
		ranks: map[uint64][]*rank{}, isUp: map[int]bool{}, referee: referee{sim: w},
	}
	longest := w.pages * arch.PageTokens
	requests := dispatch.Settings{
		Topology: w.topology, Model: dispatch.Model{Vocab: vocabulary, Context: longest, PageBytes: 4 * arch.PageTokens},
		MaxSequences: w.maxSequences, MaxStepTokens: w.maxStepTokens, PrefixCache: true, PrefillThreshold: 24,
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
		Model: facts{}, Session: sessionID, Token: token, Collectives: cluster.CollectivesNATS,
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
func (c *coordinator) Breaks() uint64                     { return c.sim.nats.breaks }

func (c *coordinator) tick() {
	c.turn(nil)
	c.after(stall.Tick, c.tick)
}

func (c *coordinator) pulse() {
	w := c.sim
	pulse := wire.Pulse{Session: sessionID, SentAt: report.At(w.now)}
	for _, k := range w.workers {
		k.receive(periodicFrame, func() { k.handle(session.Pulsed{Pulse: pulse, Activity: k.activity()}) })
	}
	w.nats.send(periodicFrame, nil, &c.process, func() { c.turn(cluster.LinkEchoed{}) })
	if c.knownBreaks != w.nats.breaks {
		c.knownBreaks = w.nats.breaks
		c.turn(cluster.LinkBroke{})
	}
	c.after(wire.PulseInterval, c.pulse)
}

func (c *coordinator) turn(event any) {
	if saved, ok := event.(savedPages); ok {
		for i, save := range saved.saves {
			c.store[save.Key] = saved.data[i]
		}
		event = saved.Saved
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
		c.referee.checkPages(c.plane.Dispatcher)
	}
}

func (c *coordinator) later(d time.Duration, event any) { c.after(d, func() { c.turn(event) }) }

func (c *coordinator) carryOut(effect any) {
	w := c.sim
	switch e := effect.(type) {
	case cluster.SendWelcome:
		e.Reply(e.Welcome)
	case cluster.SendOrder:
		k := w.everyone[e.Worker]
		k.receive(orderFrame, func() { k.handle(session.Ordered{Order: e.Order}) })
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
		c.isUp[e.Group] = e.Layout.Ranks() == w.topology.Layouts[e.Group].Ranks()
	case cluster.GroupFenced:
		c.isUp[e.Group] = false
	case cluster.ExplainStall:
		c.referee.checkBlame(e.Report)
		c.later(w.between(0, 250*time.Millisecond), cluster.StallExplained{Report: e.Report})
	case cluster.Exit:
		c.referee.checkExit(e.Err)
	case dispatch.SendStep:
		w.tally["steps"]++
		c.checkpoints.expect(e)
		for _, r := range c.ranks[e.Frame.Epoch] {
			r.receive(stepFrame, func() { r.takeStep(e) })
		}
	case dispatch.LookUp:
		c.lookUp(e)
	case dispatch.Search:
		c.checkpoints.search(e)
	case dispatch.TurnAgain:
		c.later(0, nil)
	case dispatch.Effect:
		w.clients.take(e)
	}
}

// probe answers as the worker's kernel and NATS would.
func (c *coordinator) probe(e cluster.Probe) {
	k := c.sim.everyone[e.Worker]
	found, took := cluster.Probed{Probe: e}, 300*time.Millisecond
	if k.isDead && !k.isCutOff() {
		found.IsGone, took = !c.sim.nats.isAway(), time.Millisecond
	}
	switch {
	case e.Address == "":
	case k.isDead || k.isCutOff():
		found.Reach = stall.Unreachable
	default:
		found.Reach = stall.Accepts
	}
	c.later(took, found)
}

func (c *coordinator) lookUp(e dispatch.LookUp) {
	found := dispatch.Found{LookUp: e}
	for _, key := range e.Lookup.Keys {
		if c.store[key] == nil {
			break
		}
		found.Pages = append(found.Pages, c.store[key])
		c.sim.tally["pages restored"]++
	}
	c.later(c.sim.between(0, 100*time.Millisecond), found)
}

// isWhole reports whether every group serves with all its ranks.
func (c *coordinator) isWhole() bool {
	for group := range c.sim.topology.Layouts {
		if !c.isUp[group] {
			return false
		}
	}
	return true
}
