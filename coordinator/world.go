package coordinator

import (
	"context"
	"io"
	"sync"
	"sync/atomic"
	"time"

	"github.com/lockstep/lockstep/coordinator/internal/budget"
	"github.com/lockstep/lockstep/coordinator/internal/bus"
	"github.com/lockstep/lockstep/coordinator/internal/cluster"
	"github.com/lockstep/lockstep/coordinator/internal/dispatch"
	"github.com/lockstep/lockstep/coordinator/internal/drill"
	"github.com/lockstep/lockstep/coordinator/internal/grammar"
	"github.com/lockstep/lockstep/coordinator/internal/observe"
	"github.com/lockstep/lockstep/coordinator/internal/paging"
	"github.com/lockstep/lockstep/internal/host"
	"github.com/lockstep/lockstep/internal/wire"
	"github.com/lockstep/lockstep/kvcache"
)

// A grammar's walk gets this much work beside the loop at once, about 20 ms. For more it waits its turn for a core.
const promptWalkWork = 2_000_000

// world carries out the effects of the state machines, on the loop. Whatever could wait or take long runs in a helper
// goroutine, which posts the outcome as an event.
type world struct {
	inbox
	end     context.CancelCauseFunc
	helpers sync.WaitGroup

	bus      *bus.Bus
	observer *observe.Observer
	cores    *budget.Cores
	drill    *drill.Drill
	// pager and checkpoints are nil without a store, and journal also without speculation.
	pager       *paging.Pager
	checkpoints *paging.Checkpoints
	journal     *kvcache.Journal

	copier *paging.Copier

	// runChild runs a local worker until it ends, and says how it did. children has each slot's process.
	runChild func(ctx context.Context, id string, slot int, pid *atomic.Int64) string
	children []childProcess
	// hasRegrouped is set when a group forms or ends.
	hasRegrouped bool

	streams map[*dispatch.Job]*stream
	// woken has the streams with output from this turn.
	woken []*stream
	// now is when this turn began.
	now time.Time
	// again asks the loop for another turn.
	again chan struct{}
	// longest is the longest sequence that memory holds. Other goroutines read it.
	longest atomic.Int64
}

type childProcess struct {
	kill context.CancelFunc
	pid  *atomic.Int64
}

// Breaks implements control.World.
func (w *world) Breaks() uint64 { return w.bus.Breaks() }

// ForCluster implements control.World.
func (w *world) ForCluster(effect cluster.Effect) {
	w.observer.Cluster(effect)
	switch e := effect.(type) {
	case cluster.SendWelcome:
		e.Reply(e.Welcome)
	case cluster.SendOrder:
		w.bus.SendOrder(e)
	case cluster.TestPort:
		w.helpers.Go(func() { w.post(w.bus.TestPort(e)) })
	case cluster.Probe:
		w.helpers.Go(func() { w.post(w.bus.Probe(e)) })
	case cluster.StartChild:
		w.startChild(e)
	case cluster.KillChild:
		w.children[e.Slot].kill()
	case cluster.InspectChild:
		pid := int(w.children[e.Slot].pid.Load())
		w.helpers.Go(func() { w.post(cluster.ChildInspected{Worker: e.Worker, IsStopped: host.IsStopped(pid)}) })
	case cluster.SendDrained:
		e.Reply(e.Drained)
	case cluster.GroupReady:
		w.hasRegrouped = true
	case cluster.GroupFenced:
		w.hasRegrouped = true
		w.copier.Forget(e.Group)
	case cluster.ExplainStall:
		w.helpers.Go(func() { w.explain(e) })
	case cluster.ContextLowered:
		w.longest.Store(int64(e.Tokens))
	case cluster.Exit:
		w.end(e.Err)
	}
}

// ForDispatch implements control.World.
func (w *world) ForDispatch(effect dispatch.Effect) {
	w.observer.Dispatch(effect, w.now)
	switch e := effect.(type) {
	case dispatch.Admitted:
		w.streams[e.Job].admitted <- nil
	case dispatch.Refused:
		w.streams[e.Job].admitted <- e.Reason
		delete(w.streams, e.Job)
	case dispatch.Started:
		if w.pager != nil && len(e.CachedKeys) > 0 {
			w.helpers.Go(func() { w.pager.Cache.Touch(e.CachedKeys) })
		}
	case dispatch.Output:
		s := w.streams[e.Job]
		s.add(e.Event)
		w.woken = append(w.woken, s)
	case dispatch.Ended:
		w.endStream(e)
	case dispatch.SendStep:
		w.sendStep(e)
	case dispatch.WalkGrammar:
		s := w.streams[e.Job]
		w.helpers.Go(func() { w.walk(s, e) })
	case dispatch.GrammarsGrew:
		if err := e.Job.Request.Memory.Extend(int64(e.Bytes), "following its grammar through a reply that nests so deep"); err != nil {
			w.helpers.Go(func() { w.post(dispatch.Outgrew{Job: e.Job, Err: err}) })
		}
	case dispatch.LookUp:
		w.helpers.Go(func() { w.post(w.pager.LookUp(w.life, e)) })
	case dispatch.Search:
		w.helpers.Go(func() { w.post(w.checkpoints.Search(w.life, e)) })
	case dispatch.Learned:
		w.journal.Append(e.Record)
	case dispatch.TurnAgain:
		signal(w.again)
	}
}

func (w *world) follow(s submission) {
	w.streams[s.stream.job] = s.stream
	w.observer.Follow(s.record)
}

func (w *world) endStream(e dispatch.Ended) {
	s := w.streams[e.Job]
	delete(w.streams, e.Job)
	if e.Err == nil {
		e.Err = io.EOF
	}
	s.end(e.Err)
	w.woken = append(w.woken, s)
}

func (w *world) wakeReaders() {
	for _, s := range w.woken {
		signal(s.wake)
	}
	clear(w.woken)
	w.woken = w.woken[:0]
}

func (w *world) sendStep(e dispatch.SendStep) {
	e.Frame.Drill = w.drill.At(e.Group, e.Frame)
	if len(e.Saves) > 0 {
		w.pager.Expect(e)
	}
	if e.Copy != nil {
		w.copier.Expect(e)
	}
	if len(e.Transfers) > 0 {
		w.checkpoints.Expect(w.life, e)
	}
	if used := e.Plan.UsedCheckpoints; w.checkpoints != nil && len(used) > 0 {
		w.helpers.Go(func() { w.checkpoints.Touch(used) })
	}
	w.bus.SendStep(e)
}

func (w *world) startChild(e cluster.StartChild) {
	ctx, kill := context.WithCancel(w.life)
	pid := new(atomic.Int64)
	w.children[e.Slot] = childProcess{kill, pid}
	w.helpers.Go(func() {
		defer kill()
		ending := w.runChild(ctx, e.Worker, e.Slot, pid)
		w.post(cluster.ChildEnded{Worker: e.Worker, Ending: ending})
	})
}

func (w *world) explain(e cluster.ExplainStall) {
	w.bus.CollectDumps(e)
	w.observer.AddStall(e.Report)
	w.post(cluster.StallExplained{Report: e.Report})
	w.observer.SaveStall(e.Report)
}

// walk finishes a grammar's walk. A request's walks run one at a time, so that its choices cannot take all the turns.
func (w *world) walk(s *stream, e dispatch.WalkGrammar) {
	s.walking.Lock()
	defer s.walking.Unlock()
	if s.life.Err() != nil {
		return
	}
	allowance := &grammar.Allowance{Left: promptWalkWork}
	if !e.Walk.Run(allowance) {
		if w.cores.Do(s.life, func() { e.Walk.Run(nil) }) != nil {
			return
		}
	}
	e.Walk.Prepare(allowance)
	w.post(dispatch.Walked{WalkGrammar: e})
}

// savePages takes a rank's part of the pages that a step saves. It runs on the bus's goroutine.
func (w *world) savePages(part *wire.Saved) {
	if step := w.copier.Add(part); step != nil {
		w.bus.SendCopy(step)
	}
	if w.pager == nil {
		return
	}
	isDone, err := w.pager.Save(part)
	if err != nil {
		w.observer.FrameDropped(wire.SavedSubject, err)
	}
	if isDone {
		w.post(dispatch.Saved{Epoch: part.Epoch, Step: part.Step})
	}
}

// movePiece answers a rank that moves a checkpoint.
func (w *world) movePiece(r *wire.PieceRequest) *wire.Piece {
	if w.checkpoints == nil {
		return &wire.Piece{Err: "the coordinator has no store"}
	}
	return w.checkpoints.Answer(r)
}
