package coordinator

import (
	"context"
	"crypto/hmac"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/lockstep/lockstep/coordinator/internal/cluster"
	"github.com/lockstep/lockstep/coordinator/internal/dispatch"
	"github.com/lockstep/lockstep/coordinator/internal/lease"
	"github.com/lockstep/lockstep/coordinator/internal/relay"
	"github.com/lockstep/lockstep/internal/report"
	"github.com/lockstep/lockstep/internal/wire"
	"github.com/lockstep/lockstep/transport"
)

const (
	// legacySubject carries a legacy to all standbys.
	legacySubject = "legacy"
	// For this long after a legacy, the lease is read at the shorter interval.
	hurryTime, hurriedPoll = time.Second, 5 * time.Millisecond
	// A trouble with the lease is logged no more often than this.
	complaintInterval = 10 * time.Second
)

// legacy is what a leader that hands over knows of the workers' pages. Workers of the first release cannot say that themselves.
type legacy struct {
	Term  uint64                `json:"term"`
	Pages []dispatch.GroupPages `json:"pages"`

	heardAt time.Time
}

// candidate carries the elector's calls to the store, and has this process lead or follow as the elector says.
type candidate struct {
	parts   *parts
	store   *lease.Store
	standby *relay.Standby
	router  *relay.Router

	// These belong to run. At most one of reign and following is set.
	elector   *lease.Elector
	resources relay.Resources
	reign     *reign
	following *following
	// closing has the worlds of earlier reigns, which may still be writing to their stores.
	closing      sync.WaitGroup
	complainedAt time.Time

	// leader is the last that the lease has named, or nil.
	leader       atomic.Pointer[report.Leader]
	legacy       atomic.Pointer[legacy]
	wake         chan struct{}
	resignations chan transport.Message
}

func newCandidate(p *parts, store *lease.Store, standby *relay.Standby, router *relay.Router) *candidate {
	return &candidate{parts: p, store: store, standby: standby, router: router, wake: make(chan struct{}, 1), resignations: make(chan transport.Message, 1)}
}

// retire keeps it from taking the lease, and has it hand over one that it holds. It is for any goroutine.
func (c *candidate) retire() {
	c.standby.Abstains.Store(true)
	signal(c.wake)
}

// run returns when ctx ends, or with the reason why this coordinator cannot go on.
func (c *candidate) run(ctx context.Context, settings map[string]string, resources relay.Resources) error {
	c.elector = lease.NewElector(lease.Record{Holder: c.standby.ID, Leader: report.Leader{Coordinator: c.standby.Process}, Settings: settings})
	c.resources = resources
	defer c.closing.Wait()
	defer c.stopFollowing()
	defer func() { c.resign(context.Cause(ctx)) }()
	if err := c.subscribe(); err != nil {
		return err
	}
	for {
		wait, err := c.campaign(ctx)
		if err != nil {
			return err
		}
		select {
		case <-time.After(wait):
		case <-c.wake:
		case m := <-c.resignations:
			c.answerResignation(m)
		case err := <-c.standby.Conn.Denied():
			return err
		case <-c.standby.Conn.Closed():
			return fmt.Errorf("NATS at %s no longer accepts the token or credentials: restart with current ones", c.parts.cfg.NATS)
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}

func (c *candidate) subscribe() error {
	_, legacyErr := c.standby.Conn.Subscribe(legacySubject, wire.MaxDataBytes, func(m transport.Message) {
		if left, err := wire.Decode[legacy](m.Frame); err == nil {
			left.heardAt = time.Now()
			c.legacy.Store(left)
			signal(c.wake)
		}
	})
	_, resignErr := c.standby.Conn.Subscribe(wire.ResignSubject, wire.MaxControlBytes, func(m transport.Message) {
		select {
		case c.resignations <- m:
		default:
		}
	})
	return errors.Join(legacyErr, resignErr)
}

// campaign makes one call, and says how long to wait before the next.
func (c *candidate) campaign(ctx context.Context) (wait time.Duration, err error) {
	var workers cluster.Snapshot
	if c.reign != nil {
		if err := c.reign.failure(); err != nil {
			return 0, err
		}
		workers = c.reign.workers()
	}
	isRetiring := c.standby.Abstains.Load()
	if isRetiring && c.reign != nil && c.reign.hasStandby() {
		c.resign(relay.ErrRouteLost)
	}
	c.elector.IsReluctant = isRetiring
	call := c.elector.Next(time.Now(), workers)
	entry, failure := c.store.Do(ctx, call)
	if wait, err = c.elector.Done(time.Now(), call, entry, failure); err != nil {
		return 0, err
	}
	if failure != nil && call.Write == nil && ctx.Err() == nil && time.Since(c.complainedAt) > complaintInterval {
		c.complainedAt = time.Now()
		c.parts.cfg.Log.Warn("cannot read the lease; nobody leads for long without a majority of JetStream's nodes", "error", failure)
	}
	if left := c.legacy.Load(); left != nil && time.Since(left.heardAt) < hurryTime && c.reign == nil {
		wait = min(wait, hurriedPoll)
	}
	return wait, c.obey(ctx)
}

// obey starts and ends reigns as the elector says.
func (c *candidate) obey(ctx context.Context) error {
	tenure, validUntil := c.elector.Tenure()
	leader, isOther := c.elector.Leader()
	if leader.Term > 0 {
		c.leader.Store(&leader)
	}
	if c.reign != nil && !c.reign.extend(tenure.Term, validUntil) {
		c.parts.cfg.Log.Warn("the lease has ended, so this coordinator stops leading", "term", c.reign.term)
		c.endReign(relay.ErrRouteLost)
		if tenure.Term > 0 {
			c.elector.Lapse()
			return nil
		}
	}
	switch {
	case c.reign != nil:
	case tenure.Term > 0:
		return c.startReign(ctx, tenure, validUntil)
	case isOther:
		c.follow(ctx, &leader)
	default:
		c.follow(ctx, nil)
	}
	return nil
}

func (c *candidate) startReign(ctx context.Context, tenure lease.Tenure, validUntil time.Time) (err error) {
	c.stopFollowing()
	// A leader that has answered was alive, even if it never renewed its lease while this process watched.
	tenure.IsTakeover = tenure.IsTakeover || c.router.HasRouted()
	t := term{Tenure: tenure, regrouped: c.wake}
	if left := c.legacy.Swap(nil); left != nil && left.Term+1 == tenure.Term && time.Since(left.heardAt) < lease.Duration {
		t.pages = left.Pages
	}
	c.parts.cfg.Log.Info("this coordinator leads", "term", tenure.Term)
	c.reign, err = startReign(ctx, c.parts, t, validUntil, &relay.Server{Resources: c.resources, Conn: c.standby.Conn, Token: c.standby.Token})
	switch {
	case err == nil:
		c.router.Use(c.reign.engine)
	case tenure.IsTakeover:
		c.parts.cfg.Log.Warn("cannot begin to lead, and tries again", "error", err)
		c.elector.Lapse()
		return nil
	}
	return err
}

// endReign reports whether the step loop has stopped, so that its state can be read.
func (c *candidate) endReign(cause error) (hasStopped bool) {
	r := c.reign
	c.reign = nil
	c.router.Use(nil)
	if hasStopped = r.engine.stopLoop(cause); hasStopped {
		c.parts.observer.EndTerm()
	}
	c.closing.Go(func() { closeWorld(r.engine.loop.world) })
	return hasStopped
}

// resign stops leading, if it does, and tells the standbys all that they need to go on at once.
func (c *candidate) resign(cause error) {
	r := c.reign
	if r == nil {
		return
	}
	// Whatever ends this process, the standbys' requests go on with the next leader.
	r.closeRelay()
	ctx, cancel := context.WithTimeout(context.Background(), lease.Duration)
	defer cancel()
	workers := r.workers()
	if c.endReign(cause) {
		plane := r.engine.loop.plane
		workers = plane.Cluster.Snapshot()
		// Without the legacy, the next leader asks the workers or computes their pages again.
		if c.standby.Conn.Publish(legacySubject, wire.Encode(legacy{Term: r.term, Pages: plane.Dispatcher.Pages()})) == nil {
			_ = c.standby.Conn.Flush(ctx)
		}
	}
	call := c.elector.Release(workers)
	entry, failure := c.store.Do(ctx, call)
	// If the release has failed, the lease expires.
	_, _ = c.elector.Done(time.Now(), call, entry, failure)
	c.parts.cfg.Log.Info("this coordinator has handed over the lease", "term", r.term)
}

// answerResignation serves `lockstep drain --leader`. Standbys leave it to the leader.
func (c *candidate) answerResignation(m transport.Message) {
	asked, err := wire.Decode[wire.Drain](m.Frame)
	var answer wire.Drained
	switch {
	case c.reign == nil || err != nil:
		return
	case !hmac.Equal(asked.Proof, wire.Proof(c.standby.Token, asked.Target)):
		answer.Refusal = wire.WrongDrainToken
	case !c.reign.hasStandby():
		answer.Refusal = "the leader has no standby: start another `lockstep serve --failover` first"
	default:
		c.resign(relay.ErrRouteLost)
		answer.Free = []string{fmt.Sprintf("%s:%d", c.standby.Process.Host, c.standby.Process.PID)}
	}
	// Without the reply, the command says that it has had none.
	_ = m.Reply(wire.Encode(answer))
}

// follow routes requests to a leader, or with nil to none.
func (c *candidate) follow(ctx context.Context, leader *report.Leader) {
	var term uint64
	if leader != nil {
		term = leader.Term
	}
	if c.following != nil && c.following.term == term {
		return
	}
	c.stopFollowing()
	if leader != nil {
		c.parts.cfg.Log.Info("standing by", "leader_host", leader.Host, "leader_pid", leader.PID, "term", term)
	}
	c.following = startFollowing(ctx, c.parts, term, c.standby, c.router)
}

func (c *candidate) stopFollowing() {
	if c.following != nil {
		c.following.stop()
		c.following = nil
	}
}
