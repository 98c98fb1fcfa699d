package control_test

import (
	"cmp"
	"container/heap"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/lockstep/lockstep/coordinator/internal/cluster"
	"github.com/lockstep/lockstep/coordinator/internal/deploy"
	"github.com/lockstep/lockstep/coordinator/internal/lease"
	"github.com/lockstep/lockstep/coordinator/internal/pages"
	"github.com/lockstep/lockstep/internal/arch"
	"github.com/lockstep/lockstep/internal/layout"
)

const (
	stallTimeout    = time.Second
	recoveryTimeout = 5 * time.Second
)

// shape is the server that one run simulates.
type shape struct {
	topology            deploy.Topology
	remoteWorkers       int
	pages, maxSequences int
	maxStepTokens       int
	hasStore, drafts    bool
	// states and checkpoints count slots, and are zero for a model without recurrent state.
	states, checkpoints int
	// windowPages is zero for a model without a sliding window.
	windowPages int
	// coordinators is zero without failover.
	coordinators int
}

func randomShape(r *rand.Rand) shape {
	layouts := []layout.Layout{
		layout.Single(), {Stages: 1, Tensor: 2, Sequence: 1}, {Stages: 1, Tensor: 1, Sequence: 2},
		{Stages: 2, Tensor: 1, Sequence: 1}, {Stages: 3, Tensor: 1, Sequence: 1},
	}
	s := shape{pages: 8 + r.IntN(24), maxSequences: 1 + r.IntN(8), maxStepTokens: 16 + r.IntN(64), hasStore: r.IntN(2) == 0, drafts: r.IntN(2) == 0}
	switch r.IntN(3) {
	case 0:
		s.states, s.checkpoints = 1+r.IntN(8), 1+r.IntN(12)
	case 1:
		s.windowPages = min(s.pages, arch.WindowSpan(windowTokens)+r.IntN(12))
	}
	s.topology.Decoders = 1 + r.IntN(2)
	decoding := layouts[r.IntN(len(layouts))]
	for range s.topology.Decoders {
		s.topology.Layouts = append(s.topology.Layouts, decoding)
	}
	if s.hasStore && r.IntN(3) == 0 {
		s.topology.Layouts = append(s.topology.Layouts, layouts[r.IntN(2)])
	}
	workers := s.topology.Workers() + r.IntN(2)
	s.topology.LocalWorkers = r.IntN(workers + 1)
	if r.IntN(2) == 0 {
		s.coordinators, s.topology.LocalWorkers = 2+r.IntN(2), 0
	}
	s.remoteWorkers = workers - s.topology.LocalWorkers
	return s
}

// sim is a world without sockets or clocks: coordinators, their workers, NATS and clients, moved by a queue of timed actions.
type sim struct {
	*rand.Rand
	shape
	now     time.Time
	agenda  agenda
	planned int

	nats network
	// coordinator is the step loop that started last, and loops has all that run.
	coordinator *coordinator
	loops       []*coordinator
	election    election
	clients     clients
	referee     referee
	// ranks has, by epoch, the ranks that have been started, and terms the term that started them.
	ranks map[uint64][]*rank
	terms map[uint64]uint64
	// These are the stores.
	store        map[pages.Key][]byte
	storedStates map[pages.Key][]int32
	// workers has those whose process lives, and everyone has all that ever did.
	workers  []*worker
	everyone map[string]*worker

	tally tally
	// violation is the first rule that was broken.
	violation error
}

// tally counts what has happened, to show that the runs reach what they are meant to test.
type tally map[string]int

func newSim(random *rand.Rand, s shape) *sim {
	w := &sim{Rand: random, shape: s, now: time.Now(), everyone: map[string]*worker{}, tally: tally{}}
	w.nats.sim = w
	w.clients = newClients(w)
	w.referee.sim, w.election.sim = w, w
	w.ranks, w.terms = map[uint64][]*rank{}, map[uint64]uint64{}
	w.store, w.storedStates = map[pages.Key][]byte{}, map[pages.Key][]int32{}
	if s.coordinators == 0 {
		w.startLoop(nil, lease.Tenure{})
	}
	for range s.coordinators {
		w.election.startNode()
	}
	for w.coordinator == nil {
		w.runUntil(time.Minute, func() bool { return w.coordinator != nil })
	}
	for range s.remoteWorkers {
		w.startRemoteWorker()
	}
	return w
}

func (w *sim) violate(format string, args ...any) {
	if w.violation == nil {
		w.violation = fmt.Errorf("at %s: %s", w.now.Format("04:05.000"), fmt.Sprintf(format, args...))
	}
}

func (w *sim) trace(what any) {
	if !*isTraced || what == nil {
		return
	}
	if e, ok := what.(cluster.Beat); ok {
		what = fmt.Sprintf("beat of %s in epoch %d, progress %d: %v", e.Beat.Worker, e.Beat.Epoch, e.Beat.Progress, e.Beat.Site)
	}
	fmt.Printf("%s %T %+v\n", w.now.Format("04:05.000"), what, what)
}

func (w *sim) between(least, most time.Duration) time.Duration {
	return least + time.Duration(w.Int64N(int64(most-least)))
}

func (w *sim) after(d time.Duration, do func()) {
	w.planned++
	heap.Push(&w.agenda, &action{w.now.Add(d).UnixNano(), w.planned, do})
}

// runUntil reports whether the goal was reached within so much simulated time.
func (w *sim) runUntil(limit time.Duration, goal func() bool) bool {
	for end := w.now.Add(limit).UnixNano(); w.violation == nil && w.agenda[0].at < end; {
		next := heap.Pop(&w.agenda).(*action)
		w.now = w.now.Add(time.Duration(next.at - w.now.UnixNano()))
		next.do()
		if goal() {
			return true
		}
	}
	return false
}

type action struct {
	at    int64
	order int
	do    func()
}

type agenda []*action

func (a agenda) Len() int      { return len(a) }
func (a agenda) Swap(i, j int) { a[i], a[j] = a[j], a[i] }
func (a *agenda) Push(x any)   { *a = append(*a, x.(*action)) }
func (a agenda) Less(i, j int) bool {
	return cmp.Or(cmp.Compare(a[i].at, a[j].at), a[i].order-a[j].order) < 0
}

func (a *agenda) Pop() any {
	last := (*a)[len(*a)-1]
	*a = (*a)[:len(*a)-1]
	return last
}

// process is something that can be paused. What reaches it meanwhile is handled when it goes on.
type process struct {
	sim      *sim
	isPaused bool
	isDead   bool
	backlog  []func()
	// isolatedUntil is when a coordinator gets NATS back.
	isolatedUntil time.Time
}

func (p *process) isIsolated() bool { return p.sim.now.Before(p.isolatedUntil) }

func (p *process) run(do func()) {
	switch {
	case p.isDead:
	case p.isPaused:
		p.backlog = append(p.backlog, do)
	default:
		do()
	}
}

func (p *process) after(d time.Duration, do func()) { p.sim.after(d, func() { p.run(do) }) }

func (p *process) resume() {
	backlog := p.backlog
	p.isPaused, p.backlog = false, nil
	for _, do := range backlog {
		p.run(do)
	}
}
