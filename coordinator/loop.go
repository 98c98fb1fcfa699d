package coordinator

import (
	"context"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/lockstep/lockstep/coordinator/internal/cluster"
	"github.com/lockstep/lockstep/coordinator/internal/control"
	"github.com/lockstep/lockstep/coordinator/internal/dispatch"
	"github.com/lockstep/lockstep/coordinator/internal/relay"
	"github.com/lockstep/lockstep/coordinator/internal/request"
	"github.com/lockstep/lockstep/coordinator/internal/stall"
)

const (
	// Past this backlog those who post to the loop wait, for as long as the watchdog lets the loop live.
	inboxSize = 4096
	// A turn takes events for this long at most, so that a flood of them cannot hold back the next step.
	batchTime = 5 * time.Millisecond
)

// inbox is how other goroutines reach the step loop.
type inbox struct {
	// life ends with the server, and its cause is why.
	life   context.Context
	events chan any
}

// query reads the loop's state for another goroutine.
type query struct {
	read func()
	done chan struct{}
}

// post gives the loop a cluster.Event, a dispatch.Event, a submission or a query, unless the server ends first.
func (in inbox) post(event any) {
	// Helpers fail when the server stops, which is no news. A select that has both cases ready would pick either.
	if in.life.Err() != nil {
		return
	}
	select {
	case in.events <- event:
	case <-in.life.Done():
	}
}

// ask runs read on the loop, and waits for it.
func (in inbox) ask(read func()) error {
	q := query{read, make(chan struct{})}
	in.post(q)
	select {
	case <-q.done:
		return nil
	case <-in.life.Done():
		return in.ending()
	}
}

// ending is what requests are told once the server has ended.
func (in inbox) ending() error { return request.RetryLater(context.Cause(in.life)) }

// loop is the step loop. It carries events to the state machines, which decide everything, and their effects to the world.
// It never waits for a client, a worker, NATS, the disk or the log.
type loop struct {
	inbox
	plane  *control.Plane
	world  *world
	census *census

	clock    stall.Clock
	tickedAt time.Time
	isIdle   bool
	ticker   *time.Ticker

	// These are for other goroutines. The refusal is nil while requests are taken.
	refusal          atomic.Pointer[request.Unavailable]
	turns            atomic.Uint64
	drained, stopped chan struct{}
}

func newLoop(in inbox, plane *control.Plane, w *world, c *census) *loop {
	l := &loop{inbox: in, plane: plane, world: w, census: c, drained: make(chan struct{}, 1), stopped: make(chan struct{})}
	l.refusal.Store(request.RetryLater(plane.Cluster.Outage()))
	return l
}

// start returns after the first turn, so that nobody is refused for want of it.
func (l *loop) start() {
	l.ticker = time.NewTicker(stall.Tick)
	l.turn(nil)
	go l.run()
}

func (l *loop) run() {
	defer close(l.stopped)
	defer l.ticker.Stop()
	for {
		select {
		case event := <-l.events:
			l.turn(event)
		case <-l.ticker.C:
			l.turn(nil)
		case <-l.world.again:
			l.turn(nil)
		case <-l.life.Done():
			l.world.observer.BeginTurn(time.Now())
			l.plane.ToDispatch(l.clock.Read(time.Now()), dispatch.Shutdown{Err: l.ending()})
			l.world.wakeReaders()
			return
		}
	}
}

func (l *loop) turn(first any) {
	// A leader without its lease can send nothing, and would blame the ranks for that.
	if holds := l.census.term.holdsLease; holds != nil && !holds() {
		l.world.end(relay.ErrRouteLost)
		return
	}
	now := l.clock.Read(time.Now())
	l.world.now = now.Wall
	l.world.observer.BeginTurn(now.Wall)
	l.handle(now, first)
	for len(l.events) > 0 && time.Since(now.Wall) < batchTime {
		l.handle(now, <-l.events)
	}
	isTick := now.Since(l.tickedAt) >= stall.Tick
	l.plane.EndTurn(now, isTick)
	// The readers come after the next step has been sent, so that the workers start first.
	l.world.wakeReaders()
	l.world.observer.EndTurn(l.plane.Dispatcher)
	l.refusal.Store(l.plane.Dispatcher.Refusal())
	if l.plane.Dispatcher.IsDrained() {
		signal(l.drained)
	}
	if isTick {
		l.tickedAt = now.Awake
		l.world.observer.SetGauges(l.plane.Dispatcher)
	}
	if l.world.hasRegrouped || now.Since(l.census.takenAt) >= censusInterval {
		l.world.observer.Count(l.census.take(l.plane, now))
	}
	if l.world.hasRegrouped {
		l.world.hasRegrouped = false
		signal(l.census.term.regrouped)
	}
	l.setTicker(isTick)
	l.turns.Add(1)
	l.world.observer.Turned(time.Since(now.Wall))
}

func (l *loop) handle(now stall.Moment, event any) {
	switch e := event.(type) {
	case nil:
	case dispatch.Event:
		l.plane.ToDispatch(now, e)
	case cluster.Event:
		l.plane.ToCluster(now, e)
	case submission:
		l.world.follow(e)
		l.plane.ToDispatch(now, dispatch.Submitted{Job: e.stream.job})
	case query:
		e.read()
		close(e.done)
	default:
		panic(fmt.Sprintf("the step loop cannot handle a %T", event))
	}
}

// setTicker slows the ticker while the server is idle. Wake-ups are most of what it costs then, and its own pulse
// mostly comes first and stands in for the ticker.
func (l *loop) setTicker(hasTicked bool) {
	wasIdle := l.isIdle
	l.isIdle = l.plane.IsIdle()
	switch {
	case l.isIdle && hasTicked:
		l.ticker.Reset(stall.IdleTick)
	case !l.isIdle && (hasTicked || wasIdle):
		l.ticker.Reset(stall.Tick)
	}
}

// signal wakes the one goroutine that waits on a channel with room for one, now or later.
func signal(wake chan<- struct{}) {
	select {
	case wake <- struct{}{}:
	default:
	}
}
